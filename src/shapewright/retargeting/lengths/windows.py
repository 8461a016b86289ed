"""Pads and convolutions, whose padding may have been worked out from the baked size."""

from __future__ import annotations

from functools import partial

from ...builder import Builder
from ...dims import Dim, equal
from ...graph import Info, Node, Unknown
from ...ops import Op
from ...ops.joining import padding
from ...ops.windows import CONVOLUTIONS, POOLS, Window, is_channels_last, windows
from .shares import doubt_share
from .solver import SizeSolver, handles

_BLOCK = 8
"""Inputs are commonly padded to a multiple of this."""


def spatial(op: Op) -> tuple[Dim, ...]:
    dims = op.input(0).dims
    return dims[1:-1] if is_channels_last(op) else dims[2:]


def _keep_remainder(solver: SizeSolver, node: Node, size: Dim, stride: int) -> None:
    """Frameworks work out "same" padding from the size's remainder by the stride."""
    if stride > 1 and solver.varies(size):
        solver.decisions.guard(node, equal(size % stride, solver.baked_value(size) % stride))
        solver.decisions.note("bounded", node, "has padding that suits only the baked remainder", size)


def _may_be_same(solver: SizeSolver, dim: Dim, window: Window) -> bool:
    """TensorFlow's converter spells "same" padding out, and at some sizes it comes out even."""
    model = solver.baked.model
    channels_last = any(user.attrs.get("perm") == (0, 3, 1, 2) for x in model.graph.inputs for user in x.uses)
    if window.same or not (channels_last or (model.origin and b"tf2onnx" in model.origin.notes)):
        return False
    size, reach = solver.baked_value(dim), solver.baked_value(window.reach)
    return window.before + window.after == max(reach - (size % window.stride or window.stride), 0)


@handles("ConvTranspose")
def conv_transpose(solver: SizeSolver, op: Op) -> Info | None:
    """An output shape that is the input's times the stride is padding in disguise."""
    if not op.has("output_shape"):
        return None
    sizes, axes, hint = spatial(op), windows(op), solver.baked_value
    wanted = op.ints("output_shape")[-len(axes) :]
    if any(hint(size) * window.stride != out for size, window, out in zip(sizes, axes, wanted)):
        raise Unknown
    spare = [hint(window.reach) - window.stride for window in axes]
    smaller = [max(total, 0) // 2 for total in spare]
    larger = [max(total, 0) - half for total, half in zip(spare, smaller)]
    pads = (*smaller, *larger) if op.attr("auto_pad") == "SAME_UPPER" else (*larger, *smaller)
    extra = tuple([max(-total, 0) for total in spare])
    edit = partial(Builder.set, output_shape=None, auto_pad=None, pads=pads, output_padding=extra)
    solver.edit_if(op.node, sizes, lambda build: edit(build, op.node))
    spread = [size * window.stride for size, window in zip(sizes, axes)]
    return op.input(0).with_shape(op.input(0).dims[0], op.outputs[0].dims[1], *spread)


@handles(*CONVOLUTIONS)
def convolution(solver: SizeSolver, op: Op) -> None:
    for size, window in zip(spatial(op), windows(op)):
        if window.stride > 1 and (window.before != window.after or _may_be_same(solver, size, window)):
            solver.review(partial(_keep_remainder, solver, op.node, size, window.stride))


@handles("Pad")
def pad(solver: SizeSolver, op: Op) -> None:
    dims = op.input(0).dims
    for axis, (before, after) in padding(op, len(dims)).items():
        if isinstance(before, int) and isinstance(after, int):
            solver.review(partial(_review_pad, solver, op.node, dims[axis], axis, before, after))


def _review_pad(solver: SizeSolver, node: Node, dim: Dim, axis: int, before: int, after: int) -> None:
    if not solver.varies(dim):
        return
    sliding = [_window_along(solver, user, axis) for user in node.output.uses if user.op != "Shape"]
    fills = 0 < before + after < _BLOCK and not (solver.baked_value(dim) + before + after) % _BLOCK
    if sliding and all(
        w and not w.before + w.after and 0 < before + after < solver.baked_value(w.reach) for w in sliding
    ):
        for window in filter(None, sliding if before != after else ()):
            _keep_remainder(solver, node, dim, window.stride)
    elif (before != after and (before, after) != (1, 0)) or before in solver.lookalikes or fills:
        unclear = f"pads by {before} and {after}, which may be fixed or fill up to a size"
        solver.decisions.guess("pad", node, unclear, ["keeps the padding"], dim)
    else:
        doubt_share(solver, node, before, dim, "pads by")


def _window_along(solver: SizeSolver, node: Node, axis: int) -> Window | None:
    """The window that next slides along `axis`."""
    if node.op == "Transpose" and len(node.output.uses) == 1 and "perm" in node.attrs:
        return _window_along(solver, next(iter(node.output.uses)), node.attrs["perm"].index(axis))
    if node.op not in CONVOLUTIONS and node.op not in POOLS:
        return None
    op = solver.baked.call(node)
    axes, first = windows(op), 1 if is_channels_last(op) else 2
    return axes[axis - first] if 0 <= axis - first < len(axes) else None
