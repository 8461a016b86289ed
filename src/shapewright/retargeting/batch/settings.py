"""Changes the sizes, axes and positions of a node that carries the batch."""

from __future__ import annotations

from ...builder import Builder
from ...dims import Dim, Shape
from ...graph import NO_ATTRS, Info, Node
from ...ops import RULES, Op
from ...ops.slicing import cuts
from .modes import Mode
from .moves import Mover


def adjust(mover: Mover, op: Op, mode: Mode) -> bool:
    """`op` is the node as it was in the original. Returns whether anything changed."""
    build, node, place, shape = mover.build, op.node, mode.outputs[0], op.outputs[0].shape
    wanted = None if shape is None else mover.shape(shape, place)
    before = _settings(node)

    def scaled(size: Dim) -> Dim:
        return size // mover.baked * mover.batch

    if mode.kind == "regroup" and wanted is not None:
        _regroup(build, node, wanted)
    elif mode.lane is not None and mode.lane.edit is not None:
        build.set(node, **mode.lane.edit(mover.batch if wanted is None else wanted[max(place.axis, 0)]))
    elif mode.kind == "along" and node.op == "Split" and op.has("split"):
        build.set(node, split=tuple([scaled(info.dims[place.axis]) for info in op.outputs]))
    elif mode.kind == "along" and node.op == "Slice":
        for cut in filter(None, cuts(op, op.input(0)).values()):
            build.set(node, starts=(scaled(cut.first),), ends=(scaled(cut.first + cut.count),))
    else:
        return False
    return before != _settings(node)


def _settings(node: Node) -> object:
    return node.op, node.attrs, [value and value.info.data for value in node.inputs[1:]]


def _regroup(build: Builder, node: Node, wanted: Shape) -> None:
    """A Flatten, Squeeze or Unsqueeze stays if it gives the wanted shape as it is."""
    if node.op != "Reshape":
        op, dims = build.inference.call(node), node.input(0).info.dims
        if node.op != "Squeeze" or {dims[axis] for axis in op.axes(len(dims))} == {1}:
            result = RULES[node.op](op, *op.inputs)
            if isinstance(result, Info) and result.shape == wanted:
                return
        node.op, node.attrs = "Reshape", NO_ATTRS
        node.set_inputs(node.inputs[:1])
    build.set_target(node, wanted)
