"""`--set`: an input becomes a constant, and what follows from it is folded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..builder import Builder, carried, promised
from ..dims import Condition, Dim, Expr, Shape, equal, format_shape, symbol, symbols_of
from ..errors import Refusal, UsageError
from ..graph import Array, Model, Tensor, Value
from ..inference import NodeError, Shapes, infer, input_shapes, names_in, start, substituted
from .options import Assignments, assignments, texts
from .step import Feeds, Progress, Run, Step, finished, listed, with_needed_opset
from .values import read_value

if TYPE_CHECKING:
    from ..verification import InferredModel, Sample, Verification

DEFAULTS = "defaults"
_IR_WITH_CONSTANTS = 4
"""Before this IR version, a file lists every initializer as an input."""


def fix_inputs(model: Model, values: Assignments, *, fold: bool = True) -> Step:
    """Makes the inputs in `values` constants. The word `defaults` names every input that has an initializer.

    Without `fold` the rest of the graph stays as it is, for a later pass that needs its shape arithmetic.
    """
    shapes = input_shapes(model)
    arrays, fixes_defaults = _read(model, values, shapes)
    try:
        return with_needed_opset(model, lambda own: _fixed(own, shapes, arrays, fixes_defaults, fold))
    except NodeError as error:
        infer(model)  # which raises if the model is at fault, whatever the values
        given = listed(list(arrays)) or "its defaults"
        raise Refusal(
            f"the model cannot run with the value of {given}: {error.message}",
            node=error.node,
            details=error.details,
            hint="give another value, or other sizes for the remaining inputs",
        ) from None


def _fixed(
    model: Model, shapes: Shapes, arrays: Mapping[str, Array], fixes_defaults: bool, fold: bool
) -> Step:
    kept = promised(model)
    was_read = {value.name for value in model.graph.feeds if value.uses}
    sizes, ties = _sizes(arrays, shapes)
    new_shapes = substituted(shapes, sizes)
    kept = carried([*kept, *ties], shapes, new_shapes)
    defaults = [v for v in model.graph.inputs if fixes_defaults and v.default and v.name not in arrays]
    for value in defaults:
        _make_constant(model, value, value.default)
    _fix(model, arrays, new_shapes)
    model.ir_version = max(model.ir_version, _IR_WITH_CONSTANTS)

    left = {value.name: new_shapes[value.name] for value in model.graph.inputs}
    kept = [condition for condition in kept if condition.symbols <= set(names_in(left))]
    inference = finished(model, kept, left, fold)

    notes = [f'"{name}" is now {_described(array, new_shapes[name])}' for name, array in arrays.items()]
    if fixes_defaults:
        notes.append(f"inputs with a default that are now constants: {len(defaults)}")
    if pinned := [f"{name}={size}" for name, size in sizes.items() if name in names_in(_of(shapes, left))]:
        notes.append(f"the shapes of the values pin {', '.join(pinned)}")
    if idle := [value.name for value in model.graph.feeds if not value.uses and value.name in was_read]:
        notes.append(f"nothing reads {listed(idle)} any more")
    return Step(inference, notes, partial(_law, arrays), partial(_carry, arrays, frozenset(left)))


def defaults_note(model: Model) -> str | None:
    """Returns a note for `simplify` if weights that are also inputs keep it from folding them."""
    held = [value.name for value in model.graph.inputs if value.default is not None and value.uses]
    if not held:
        return None
    return (
        f"a caller may override the stored value of {listed(held, 2)}, so nothing was folded there; "
        f"--set {DEFAULTS} makes such inputs constants"
    )


def _read(model: Model, values: Assignments, shapes: Shapes) -> tuple[dict[str, Array], bool]:
    fixes_defaults = False
    if not isinstance(values, Mapping):
        given = texts(values, "--set")
        fixes_defaults = DEFAULTS in given
        values = [text for text in given if text != DEFAULTS]
    inputs = {value.name: value for value in model.graph.inputs}
    arrays = {}
    for name, content in assignments(values, inputs, "input", "--set sr=16000").items():
        declared, default = inputs[name].declared, inputs[name].default
        dtype = default.dtype if default else declared.dtype if declared and not declared.container else 0
        if not dtype:
            raise UsageError(f'the input "{name}" is not declared as a tensor, so it cannot be set')
        arrays[name] = read_value(name, content, dtype, shapes[name])
    return arrays, fixes_defaults


def _of(shapes: Shapes, names: Mapping[str, object]) -> Shapes:
    return {name: shapes[name] for name in names}


def _sizes(arrays: Mapping[str, Array], shapes: Shapes) -> tuple[dict[str, int], list[Condition]]:
    """Returns the size that the arrays give to each named dim, and what they ask of compound dims."""
    sizes: dict[str, int] = {}
    ties = []
    for name, array in arrays.items():
        for dim, size in zip(shapes[name] or (), array.shape):
            if isinstance(dim, Expr) and not dim.name:
                ties.append(Condition((equal(dim, size),), f'the value of "{name}"'))
            elif isinstance(dim, Expr) and sizes.setdefault(dim.name, size) != size:
                raise UsageError(
                    f'the value for "{name}" has {dim} = {size}, but another has {dim} = {sizes[dim.name]}'
                )
    lone = _lone_dims(arrays, shapes)
    for name in arrays:
        shape = shapes[name] or ()
        if len(shape) > 1 and (unsized := sorted(symbols_of(*shape).intersection(lone))):
            raise UsageError(
                f'one number cannot fill "{name}": no other input gives `{unsized[0]}`',
                hint="give a whole array, or first state its shape by the other inputs' dims with --input",
            )
    return dict.fromkeys(lone, 1) | sizes, ties


def _lone_dims(arrays: Mapping[str, Array], shapes: Shapes) -> list[str]:
    """Returns the dims that only inputs given one number have. In a vector, such a dim is 1."""
    sized = names_in(
        {name: shape for name, shape in shapes.items() if name not in arrays or arrays[name].ndim}
    )
    return [name for name in names_in(shapes) if name not in sized]


def _make_constant(model: Model, value: Value, tensor: Tensor | None) -> None:
    value.const, value.default, value.declared = tensor, None, None
    model.graph.initializers.append(value)


def _fix(model: Model, arrays: Mapping[str, Array], shapes: Shapes) -> None:
    """An input that one number fills, and whose sizes are free, takes them from the remaining inputs."""
    graph = model.graph
    filled: dict[Value, Shape] = {}
    for value in [value for value in graph.inputs if value.name in arrays]:
        array, shape = arrays[value.name], shapes[value.name] or ()
        if not array.ndim and shape:
            filled[value] = shape
        _make_constant(model, value, Tensor.of(array))
    graph.inputs = [value for value in graph.inputs if value.const is None]
    build = Builder(start(model, shapes), graph)
    nodes = graph.take_nodes()
    for value, shape in filled.items():
        value.replace_with(build.full(shape, arrays[value.name]))
    graph.nodes += nodes


def _described(array: Array, shape: Shape | None) -> str:
    if array.size != 1:
        return f"a constant of shape {format_shape(array.shape)}"
    number = str(array.reshape(-1)[0])
    number = number.lower() if array.dtype == bool else number
    return number if all(dim == 1 for dim in shape or ()) else f"{number} everywhere"


def _law(
    arrays: Mapping[str, Array],
    before: InferredModel,
    after: InferredModel,
    samples: Sequence[Sample],
    progress: Progress,
) -> Verification:
    """The result equals the original, when that is given `arrays`."""
    from ..verification import check_law

    defaults = {value.name: value.default.shape for value in before.model.graph.inputs if value.default}
    kept = {value.name for value in after.model.graph.inputs}

    def expected(run: Run, feeds: Feeds) -> Mapping[str, Any]:
        given = {name: content for name, content in feeds.items() if name in kept}
        for name, array in arrays.items():
            shape = feeds[name].shape if name in feeds else defaults[name]
            fills = not array.ndim and before.shapes.get(name, shape) is not None
            given[name] = np.full(shape, array) if fills else array
        return run(given)

    same_dims: list[tuple[Dim, Dim]] = []
    for name, old in before.shapes.items():
        same_dims += zip(old or (), arrays[name].shape if name in arrays else after.shapes[name] or ())
    same_dims += [(symbol(name), 1) for name in _lone_dims(arrays, before.shapes)]
    return check_law(
        "equal to the original with those values" if arrays else "equal to the original",
        before,
        after,
        expected=expected,
        actual=lambda run, feeds, _: run({name: feeds[name] for name in feeds if name in kept}),
        same_dims=same_dims,
        sample=samples,
        progress=progress,
    )


def _carry(
    arrays: Mapping[str, Array], left: frozenset[str], sample: Sample, before: InferredModel
) -> Sample:
    """The sample's outputs hold only if it has the values that were set."""
    gone = {name: content for name, content in sample.inputs.items() if name not in left}
    agrees = all(name in arrays and _is_value(content, arrays[name]) for name, content in gone.items())
    agrees = agrees and arrays.keys() <= gone.keys()
    inputs = {name: content for name, content in sample.inputs.items() if name in left}
    return sample._replace(inputs=inputs, outputs=sample.outputs if agrees else {})


def _is_value(content: Array, array: Array) -> bool:
    return np.array_equal(content, array) if array.ndim else bool((content == array).all())
