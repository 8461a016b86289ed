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
from .survey import Survey, handles

_BLOCK = 8
"""Inputs are commonly padded to a multiple of this."""


def spatial(op: Op) -> tuple[Dim, ...]:
    dims = op.input(0).dims
    return dims[1:-1] if is_channels_last(op) else dims[2:]


def _keep_remainder(survey: Survey, node: Node, size: Dim, stride: int) -> None:
    """Frameworks work out "same" padding from the size's remainder by the stride."""
    if stride > 1 and survey.moves(size):
        survey.ledger.guard(node, equal(size % stride, survey.equations.hint(size) % stride))
        survey.ledger.note("bounded", node, "has padding that suits only the baked remainder", size)


def _may_be_same(survey: Survey, dim: Dim, window: Window) -> bool:
    """TensorFlow's converter spells "same" padding out, and at some sizes it comes out even."""
    model = survey.baked.model
    channels_last = any(user.attrs.get("perm") == (0, 3, 1, 2) for x in model.graph.inputs for user in x.uses)
    if window.same or not (channels_last or (model.origin and b"tf2onnx" in model.origin.notes)):
        return False
    size, reach = survey.equations.hint(dim), survey.equations.hint(window.reach)
    return window.before + window.after == max(reach - (size % window.stride or window.stride), 0)


@handles("ConvTranspose")
def conv_transpose(survey: Survey, op: Op) -> Info | None:
    """An output shape that is the input's times the stride is padding in disguise."""
    if not op.has("output_shape"):
        return None
    sizes, axes, hint = spatial(op), windows(op), survey.equations.hint
    wanted = op.ints("output_shape")[-len(axes) :]
    if any(hint(size) * window.stride != out for size, window, out in zip(sizes, axes, wanted)):
        raise Unknown
    spare = [hint(window.reach) - window.stride for window in axes]
    smaller = [max(total, 0) // 2 for total in spare]
    larger = [max(total, 0) - half for total, half in zip(spare, smaller)]
    pads = (*smaller, *larger) if op.attr("auto_pad") == "SAME_UPPER" else (*larger, *smaller)
    extra = tuple([max(-total, 0) for total in spare])
    edit = partial(Builder.set, output_shape=None, auto_pad=None, pads=pads, output_padding=extra)
    survey.edit_if(op.node, sizes, lambda build: edit(build, op.node))
    spread = [size * window.stride for size, window in zip(sizes, axes)]
    return op.input(0).with_shape(op.input(0).dims[0], op.outputs[0].dims[1], *spread)


@handles(*CONVOLUTIONS)
def convolution(survey: Survey, op: Op) -> None:
    for size, window in zip(spatial(op), windows(op)):
        if window.stride > 1 and (window.before != window.after or _may_be_same(survey, size, window)):
            survey.review(partial(_keep_remainder, survey, op.node, size, window.stride))


@handles("Pad")
def pad(survey: Survey, op: Op) -> None:
    dims = op.input(0).dims
    for axis, (before, after) in padding(op, len(dims)).items():
        if isinstance(before, int) and isinstance(after, int):
            survey.review(partial(_review_pad, survey, op.node, dims[axis], axis, before, after))


def _review_pad(survey: Survey, node: Node, dim: Dim, axis: int, before: int, after: int) -> None:
    if not survey.moves(dim):
        return
    sliding = [_window_along(survey, user, axis) for user in node.output.uses if user.op != "Shape"]
    fills = 0 < before + after < _BLOCK and not (survey.equations.hint(dim) + before + after) % _BLOCK
    if sliding and all(
        w and not w.before + w.after and 0 < before + after < survey.equations.hint(w.reach) for w in sliding
    ):
        for window in filter(None, sliding if before != after else ()):
            _keep_remainder(survey, node, dim, window.stride)
    elif (before != after and (before, after) != (1, 0)) or before in survey.lookalikes or fills:
        unclear = f"pads by {before} and {after}, which may be fixed or fill up to a size"
        survey.ledger.guess("pad", node, unclear, ["keeps the padding"], dim)
    else:
        doubt_share(survey, node, before, dim, "pads by")


def _window_along(survey: Survey, node: Node, axis: int) -> Window | None:
    """The window that next slides along `axis`."""
    if node.op == "Transpose" and len(node.output.uses) == 1 and "perm" in node.attrs:
        return _window_along(survey, next(iter(node.output.uses)), node.attrs["perm"].index(axis))
    if node.op not in CONVOLUTIONS and node.op not in POOLS:
        return None
    op = survey.baked.call(node)
    axes, first = windows(op), 1 if is_channels_last(op) else 2
    return axes[axis - first] if 0 <= axis - first < len(axes) else None
