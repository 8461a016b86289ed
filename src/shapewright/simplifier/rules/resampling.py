"""Upsampling and dilation that exporters spell by moving elements about."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from ...builder.editing import sole_producer
from ...dims import Dim
from ...dims.factors import take_axis
from ...graph import Node, Unknown, Value, dtypes
from ...ops.joining import padding
from ...ops.layout import REGROUPING
from ..rewrite_builder import RewriteBuilder
from ..table import rewrite
from ..views import inverse, perm_of
from .layout import LAYOUT
from .slices import taken_by

_MAX_STEPS = 10
_SWAP = (1, 0, 2, 3)


class _Factor(NamedTuple):
    """A part of an axis: a whole axis of the image, or the copies that an Expand made."""

    axis: int | None
    size: Dim


@rewrite(*REGROUPING, after=["Expand", "Transpose"])
def upsample(build: RewriteBuilder, node: Node) -> Value | None:
    """x.repeat(a, axis=2).repeat(b, axis=3) == Resize(x), by the nearest element."""
    if node.output.info.rank != 4 or node.output.info.dtype != dtypes.FLOAT or build.model.opset < 11:
        return None
    steps = [node]
    while len(steps) < _MAX_STEPS and (step := sole_producer(steps[0].input(0), "Expand", *LAYOUT)):
        steps.insert(0, step)
        x = step.input(0)
        if x.info.rank == 4 and any(other.op == "Expand" for other in steps):
            found = _repeats(_axes_after(x, steps))
            if found is not None:
                return _resized(build, x, *found)
    return None


def _axes_after(x: Value, steps: list[Node]) -> list[list[_Factor]]:
    """Returns the parts of each axis that `steps` make of `x`. Axes of size 1 have none."""
    axes = [[_Factor(axis, size)] if size != 1 else [] for axis, size in enumerate(x.info.dims)]
    for step in steps:
        shape = step.output.info.dims
        if step.op == "Transpose":
            axes = [axes[axis] for axis in perm_of(step)]
        elif step.op == "Expand" and len(shape) == len(axes):
            axes = [parts or ([] if size == 1 else [_Factor(None, size)]) for parts, size in zip(axes, shape)]
        else:
            factors = deque(factor for parts in axes for factor in parts)
            taken = [take_axis(factors, size, lambda factor: factor.size, _no_cut) for size in shape]
            if step.op == "Expand" or factors or not all(fits for _, fits in taken):
                raise Unknown
            axes = [parts for parts, _ in taken]
    return axes


def _no_cut(*_: object) -> tuple[_Factor, _Factor]:
    raise Unknown


def _repeats(axes: list[list[_Factor]]) -> tuple[list[int], dict[int, int]] | None:
    """Returns the image's axis behind each of `axes`, and the scales of the two that are repeated."""
    unused = [axis for axis in range(4) if all(part.axis != axis for parts in axes for part in parts)]
    perm, scales = [], {}
    for parts in axes:
        match parts:
            case [] if unused:
                perm.append(unused.pop(0))
            case [_Factor(int(axis), _)]:
                perm.append(axis)
            case [_Factor(int(axis), _), _Factor(None, int(times))] if times > 1:
                perm.append(axis)
                scales[axis] = times
            case _:
                return None
    return (perm, scales) if len(scales) == 2 else None


def _resized(build: RewriteBuilder, x: Value, perm: list[int], scales: dict[int, int]) -> Value:
    """Runtimes expect a Resize on the last two axes."""
    order = sorted(range(4), key=lambda axis: axis in scales)
    result = build.op(
        "Resize",
        build.transpose(x, order),
        roi=np.zeros(0, np.float32),
        scales=tuple([float(scales.get(axis, 1)) for axis in order]),
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    return build.transpose(result, [inverse(order)[axis] for axis in perm])


def _swapped(value: Value) -> Value:
    """Returns what `value` is with its first two axes swapped."""
    transpose = sole_producer(value, "Transpose")
    if transpose is None or perm_of(transpose) != _SWAP:
        raise Unknown
    return transpose.input(0)


@rewrite("DepthToSpace", after=["Transpose"])
def dilate(build: RewriteBuilder, node: Node) -> Value | None:
    """batch_to_space(Conv(space_to_batch(x))) == Conv(x) with dilations, which TensorFlow spells so."""
    conv = sole_producer(_swapped(node.input(0)), "Conv")
    split = conv and sole_producer(_swapped(conv.input(0)), "SpaceToDepth")
    block = node.attrs["blocksize"]
    if conv is None or split is None or split.attrs["blocksize"] != block:
        return None
    if any(other.attrs.get("mode", "DCR") != "DCR" for other in (node, split)) or not _is_plain(conv):
        return None
    if any(conv.attrs.get("pads", ())) or any(step != 1 for step in conv.attrs.get("dilations", ())):
        return None
    dilated = build.like(conv, build.transpose(split.input(0), _SWAP), dilations=(block, block))
    return build.transpose(dilated, _SWAP)


def _is_plain(conv: Node) -> bool:
    """Returns whether it has stride 1, and states its padding."""
    is_padded = conv.attrs.get("auto_pad", "").startswith("SAME")
    return not is_padded and all(stride == 1 for stride in conv.attrs.get("strides", ()))


@rewrite("Slice", after=["Conv"])
def crop_in_padding(build: RewriteBuilder, node: Node) -> Value | None:
    """Conv(Pad(x))[..., :n] == Conv(Pad(x)) with less padding at the end."""
    conv = sole_producer(node.input(0), "Conv")
    if conv is None or not _is_plain(conv):
        return None
    dims, taken = conv.output.info.dims, taken_by(build, node)
    if not taken or any(axis < 2 or cut.first != 0 or cut.step != 1 for axis, cut in taken.items()):
        return None
    rank, x = len(dims), conv.input(0)
    crops = [dims[axis] - taken[axis].count if axis in taken else 0 for axis in range(rank)]
    own = conv.attrs.get("pads") or (0,) * (2 * rank - 4)
    ends = [end - crop for end, crop in zip(own[rank - 2 :], crops[2:])]
    if _are_widths(ends):
        return build.like(conv, x, pads=(*own[: rank - 2], *ends), auto_pad=None)
    pad = sole_producer(x, "Pad")
    if pad is None or any(own) or build.inference.call(pad).has("axes"):
        return None
    build.inference.call(pad).dims("pads")  # all must be known
    widths: dict[int, Any] = padding(build.inference.call(pad), rank)
    starts, ends = ([widths.get(axis, (0, 0))[side] for axis in range(rank)] for side in (0, 1))
    ends = [_remaining(build, end, crop) for end, crop in zip(ends, crops)]
    return build.like(conv, build.like(pad, pads=(*starts, *ends))) if _are_widths(ends) else None


def _remaining(build: RewriteBuilder, width: Dim, crop: Dim) -> Dim:
    """Returns `width - crop`, as a number if it is one at every size, as where TensorFlow crops a pad."""
    rest, least = build.facts.simplify(width - crop), build.facts.lower(width)
    if isinstance(rest, int) or least < 0 or not build.always_equal(rest, int(least)):
        return rest
    return int(least)


def _are_widths(dims: list[Dim]) -> bool:
    return all(isinstance(dim, int) and dim >= 0 for dim in dims)
