"""`--layout`: reorders the axes of an input or an output."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..builder import promised
from ..builder.constants import derived
from ..dims import Dim, Shape, format_shape
from ..errors import UsageError
from ..graph import Array, Info, Model, Node, Value
from ..inference import Shapes, infer, input_shapes, unnamed_dim
from .options import Assignments, assignments
from .ports import redeclare, replace_input
from .step import Progress, Step, finished

if TYPE_CHECKING:
    from ..verification import InferredModel, Sample, Verification

_EXAMPLE = "--layout x=nchw:nhwc"


class Layout(NamedTuple):
    """One letter for each axis, before and after."""

    old: str
    new: str

    @property
    def perm(self) -> tuple[int, ...]:
        return tuple([self.old.index(letter) for letter in self.new])

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple([self.new.index(letter) for letter in self.old])

    def moved(self, axes: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([axes[axis] for axis in self.perm])


def change_layout(model: Model, layouts: Assignments, *, fold: bool = True) -> Step:
    """Gives each port in `layouts`, such as `x=nchw:nhwc`, the new order of its axes.

    Without `fold` the Transposes that cancel stay, for a later pass that needs the graph's shape arithmetic.
    """
    graph = model.graph
    inputs = {value.name: value for value in graph.inputs}
    names = dict.fromkeys([*inputs, *[port.name for port in graph.ports]])
    asked = {name: _read(name, x) for name, x in assignments(layouts, names, "port", _EXAMPLE).items()}
    kept, shapes = promised(model), input_shapes(model)
    infer(model)
    for index, (value, port) in enumerate(zip(graph.outputs, graph.ports)):
        if port.name in asked and port.name not in inputs:
            _require_fit(port.name, value.info, asked[port.name])
            _reorder_output(model, index, asked[port.name])
    for name, value in inputs.items():
        if name in asked:
            _require_fit(name, value.info, asked[name])
            shapes[name] = _reorder_input(model, value, asked[name], shapes)
    notes = [f'"{name}" is now {layout.new}, and was {layout.old}' for name, layout in asked.items()]
    return Step(finished(model, kept, shapes, fold), notes, partial(_law, asked), partial(_carry, asked))


def _read(name: str, given: Any) -> Layout:
    sides = re.split(r"\s*(?::|->|,)\s*", given.strip()) if isinstance(given, str) else given
    is_pair = isinstance(sides, Sequence) and len(sides) == 2
    if not is_pair or not all(isinstance(side, str) and side.isalpha() for side in sides):
        raise UsageError(
            f'cannot read {given!r} as the layouts of "{name}"',
            hint=f"give the old order and the new one, with a letter for each axis: {_EXAMPLE}",
        )
    old, new = (side.lower() for side in sides)
    if sorted(old) != sorted(new) or len(set(old)) != len(old):
        raise UsageError(
            f'"{new}" is no other order of the axes "{old}"', hint="both need the same letters, each once"
        )
    return Layout(old, new)


def _require_fit(name: str, info: Info, layout: Layout) -> None:
    if info.container:
        raise UsageError(f'"{name}" is no tensor, so it has no layout')
    if info.shape is not None and info.rank != len(layout.old):
        raise UsageError(
            f'"{name}" has {info.rank} axes, {format_shape(info.shape)}, but "{layout.old}" names '
            f"{len(layout.old)}",
            hint="give one letter for each axis",
        )


def _reorder_input(model: Model, old: Value, layout: Layout, shapes: Shapes) -> Shape:
    shape = shapes[old.name] or [unnamed_dim(old.name, axis, set()) for axis in range(len(layout.old))]
    default = old.default
    new = replace_input(model, old, layout.moved(shape))
    if default is not None:
        new.default = derived(
            default.dtype, layout.moved(default.shape), lambda x: x.transpose(layout.perm), default
        )
    model.graph.nodes.insert(0, Node("Transpose", [new], [old], {"perm": layout.inverse}))
    for index, port in enumerate(model.graph.ports):
        if port.name == new.name:  # an input that is also an output has one name, and so one layout
            model.graph.sink.set_input(index, new)
            redeclare(port, layout.moved(shape))
    return layout.moved(shape)


def _reorder_output(model: Model, index: int, layout: Layout) -> None:
    graph = model.graph
    port = graph.ports[index]
    node = Node(
        "Transpose", [graph.outputs[index]], [Value(model.fresh_name(port.name))], {"perm": layout.perm}
    )
    graph.nodes.append(node)
    graph.sink.set_input(index, node.output)
    dims = port.declared and port.declared.dims
    redeclare(port, layout.moved(dims) if dims and len(dims) == len(layout.old) else None)


def _law(
    asked: Mapping[str, Layout],
    before: InferredModel,
    after: InferredModel,
    samples: Sequence[Sample],
    progress: Progress,
) -> Verification:
    """The result equals the original, with those ports transposed."""
    from ..verification import check_law

    same_dims: list[tuple[Dim, Dim]] = []
    for name, old in before.shapes.items():
        same_dims += zip(
            asked[name].moved(old) if old and name in asked else old or (), after.shapes[name] or ()
        )
    return check_law(
        "equal to the original, transposed",
        before,
        after,
        expected=lambda run, feeds: _all_moved(asked, run(feeds)),
        actual=lambda run, feeds, _: run(_all_moved(asked, feeds)),
        same_dims=same_dims,
        sample=samples,
        progress=progress,
    )


def _moved(layout: Layout | None, array: Array) -> Array:
    return array.transpose(layout.perm).copy() if layout and array.ndim == len(layout.old) else array


def _all_moved(asked: Mapping[str, Layout], arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: _moved(asked.get(name), array) for name, array in arrays.items()}


def _carry(asked: Mapping[str, Layout], sample: Sample, before: InferredModel) -> Sample:
    names = before.output_names
    outputs = {index: _moved(asked.get(names[index]), array) for index, array in sample.outputs.items()}
    return sample._replace(inputs=_all_moved(asked, sample.inputs), outputs=outputs)
