"""Runs the function once on traced arrays, and finishes the model that this records."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..builder import place_guards, record_conditions
from ..dims import Shape, simplified, symbols_of
from ..errors import ShapewrightError, UsageError
from ..graph import Array, Declared, Graph, Model, Value
from ..inference import Inference, declare
from ..inference.conditions import of_inputs
from ..inference.specs import Inputs
from ..onnx_file import paused_gc
from ..simplifier import simplify
from . import functions  # noqa: F401 (fills the table of functions)
from .arrays import Traced
from .interception import intercepting
from .operands import shape_of, value_of
from .places import failing_place, package_of
from .signature import input_dims, named_examples, named_outputs
from .tape import Tape, element_type

_IR_VERSIONS = {14: 7, 15: 8, 16: 8, 17: 8, 18: 8, 19: 9, 20: 9, 21: 10, 22: 10, 23: 11}


class Export(NamedTuple):
    inference: Inference
    examples: list[Array]
    function: Callable[..., Any]
    """The traced function, taking the arrays that the model takes."""


def traced_model(
    fn: Callable[..., Any], examples: Sequence[Any], inputs: Inputs | None, opset: int
) -> Export:
    if type(opset) is not int or opset not in _IR_VERSIONS:
        raise UsageError(
            f"cannot trace to opset {opset!r}", hint=f"choose from {min(_IR_VERSIONS)} to {max(_IR_VERSIONS)}"
        )
    arrays = named_examples(fn, examples)
    shapes, hints = input_dims(arrays, inputs)
    weak = [type(example) in (bool, int, float) for example in examples]
    model = Model(Graph(getattr(_innermost(fn), "__name__", "traced")), {"": opset}, _IR_VERSIONS[opset])
    for name, array in arrays.items():
        value = Value(model.fresh_name(name))
        spelled = tuple([dim if isinstance(dim, int) else str(dim) for dim in shapes[name]])
        value.declared = Declared(element_type(array.dtype), spelled)
        model.graph.inputs.append(value)

    tape = Tape(model, shapes, hints)
    tape.package = package_of(getattr(_innermost(fn), "__globals__", {"__name__": type(fn).__module__}))
    with paused_gc():
        _record(fn, tape, weak)
        inference = _finished(tape, shapes)

    def function(*feeds: Array) -> Any:
        return fn(*[feed.item() if is_weak else feed for feed, is_weak in zip(feeds, weak)])

    return Export(inference, list(arrays.values()), function)


def _finished(tape: Tape, shapes: Mapping[str, Shape]) -> Inference:
    model, conditions = tape.build.model, tape.inference.conditions()
    traced = [value.info.dims for value in model.graph.outputs]
    inference = simplify(model, shapes)
    nonempty = [branch for branch in tape.branches if not simplified([branch])]
    place_guards(inference, conditions, nonempty, is_stale=True)
    # The trace knew each condition from the start, so it has them and the shapes in plainer words.
    inference = Inference(model, inference.facts)
    inference.facts.conditions = {condition.options: condition for condition in of_inputs(tape.facts)}
    for value, shape in zip(model.graph.outputs, traced):
        if tape.facts.opaque.keys().isdisjoint(symbols_of(*shape)):
            value.info = value.info._replace(shape=shape)
    record_conditions(model, conditions)
    declare(model, inference.facts.opaque)
    return inference


def _innermost(fn: Any) -> Any:
    return _innermost(fn.func) if isinstance(fn, partial) else fn


def _record(fn: Callable[..., Any], tape: Tape, weak: list[bool]) -> None:
    graph = tape.build.graph
    try:
        with intercepting(fn, tape):
            arguments = [Traced(value, is_scalar=flag) for value, flag in zip(graph.inputs, weak)]
            for argument in arguments:
                argument.is_weak = argument.is_scalar
            returned = fn(*arguments)
            for name, item in named_outputs(returned, [value.name for value in graph.inputs]).items():
                value = value_of(item)
                value.info = value.info._replace(shape=shape_of(value))
                graph.add_output(value, name)
            tape.check_examples()
    except Exception as error:
        place, cause = failing_place(error), error
        if not isinstance(error, ShapewrightError) and tape.refused and tape.refused[0] == place:
            cause = tape.refused[1]
        if not isinstance(cause, ShapewrightError):
            raise
        cause.details = place.details() if place else []
        raise cause from None
    tape.build.model.names.update(port.name for port in graph.ports)
