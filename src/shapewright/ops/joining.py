"""Ops that join, split or pad along axes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..dims import Dim, Expr, at_most, equal
from ..errors import ShapeError, TooComplex
from ..graph import Info, dtypes
from .call import Op, elements, small_count
from .lanes import Lane, lane_rule, other_axes, setting
from .properties import describe_op
from .registry import Param, shape_rule
from .scalars import as_array, from_array


def _rejoined(op: Op, total: Dim) -> Dim:
    """min(a, b) + max(a - b, 0) == a: the two sides of a cut make the whole."""
    for atoms, weight in total.terms if isinstance(total, Expr) and len(total.terms) > 1 else ():
        if len(atoms) == 1 and atoms[0].kind == "min" and len(atoms[0].args) == 2:
            for a, b in atoms[0].args, atoms[0].args[::-1]:
                other = total + weight * (a - op.facts.max(a - b, 0) - atoms[0].expr)
                if getattr(other, "weight", 0) < getattr(total, "weight", 0):
                    return _rejoined(op, other)
    return total


describe_op("Concat", traits="joins", inputs="data...")


@shape_rule("Concat")
def concat(op: Op, *inputs: Info) -> Info:
    dtype = max([x.dtype for x in inputs])
    ranked = [x for x in inputs if x.shape is not None]
    if not ranked:
        return Info(dtype)
    shapes = [x.dims for x in ranked]
    # onnxruntime skips the checks for an empty input.
    filled = [x for x, shape in zip(ranked, shapes) if 0 not in shape] or ranked[:1]
    dims = list(filled[0].dims)
    axis = op.axis(len(dims), 1)
    for x in filled[1:]:
        for index, dim in enumerate(op.shape_of(x, len(dims))):
            if index != axis and dim != dims[index]:
                dims[index] = op.equal(dims[index], dim, f"equal sizes on axis {index}")
    try:
        total = _rejoined(op, sum([shape[axis] for shape in shapes if len(shape) == len(dims)]))
    except TooComplex:
        total = op.fresh()
    dims[axis] = total if len(shapes) == len(inputs) else total + op.fresh()
    shape = tuple(dims)
    if small_count(shape) is None or all(x.data is None for x in inputs):
        return Info(dtype, shape)
    if axis == 0 or 0 in shape:
        return Info(dtype, shape, tuple([value for x in filled for value in elements(x)]))
    return from_array(dtype, np.concatenate([as_array(elements(x), x.dims) for x in filled], axis))


@lane_rule("Concat")
def concat_lanes(op: Op, *inputs: Info) -> Iterator[Lane]:
    axis = op.axis(inputs[0].rank, 1)
    return other_axes(op, [axis], range(len(inputs)), new=setting(axis=axis + 1))


def split_sizes(op: Op, whole: Dim) -> list[Dim]:
    count = op.output_count
    if op.has("split") and op.sizes("split"):
        sizes = [op.size(size) for size in op.sizes("split")]
        if len(sizes) != count:
            raise ShapeError(f"has {len(sizes)} sizes for {count} outputs")
        op.equal(whole, sum(sizes), "parts that add up to the axis")
        return sizes
    if not op.has("num_outputs"):
        op.multiple(whole, count, f"an axis that splits into {count} equal parts")
        return [whole // count] * count
    part = (whole + count - 1) // count
    last = op.facts.simplify(whole - part * (count - 1))
    op.at_most(0, last, f"an axis that is long enough for {count} parts")
    return [part] * (count - 1) + [last]


describe_op("Split", traits="cuts", inputs="data size", attributes={"split": "size"})


@shape_rule("Split", same_type=True, split=Param(1, 13))
def split(op: Op, x: Info, *_: Info | None) -> list[Info]:
    axis = op.axis(x.rank)
    sizes = split_sizes(op, x.dims[axis])
    if x.data is not None and all(isinstance(size, int) for size in sizes):
        parts = np.split(as_array(x.data, x.dims), np.cumsum(sizes)[:-1], axis)  # type: ignore[arg-type]
        return [from_array(x.dtype, part) for part in parts]
    return [x.with_shape(*x.dims[:axis], size, *x.dims[axis + 1 :]) for size in sizes]


@lane_rule("Split")
def split_lanes(op: Op, x: Info, *_: Info | None) -> Iterator[Lane]:
    axis = op.axis(x.rank)
    return other_axes(op, [axis], new=setting(axis=axis + 1))


def padding(op: Op, rank: int) -> dict[int, tuple[Dim | None, Dim | None]]:
    """What a Pad adds before and after each axis that it changes."""
    axes, pads = op.axes(rank, range(rank)), op.sizes("paddings" if op.opset < 2 else "pads")
    if len(pads) != 2 * len(axes):
        raise ShapeError(f"has {len(pads)} pads for {len(axes)} axes")
    return {axis: pair for axis, pair in zip(axes, zip(pads, pads[len(axes) :])) if pair != (0, 0)}


describe_op(
    "Pad",
    traits="pads",
    inputs="data size fill axis",
    attributes={"pads": "size", "paddings": "size", "value": "fill"},
)


@shape_rule("Pad", same_type=True, pads=Param(1, 11), value=Param(2, 11), axes=Param(3, 18))
def pad(op: Op, x: Info, *_: Info | None) -> Info:
    dims, mode = list(x.dims), op.attr("mode", "constant")
    pads = padding(op, x.rank)
    for axis, (before, after) in pads.items():
        if before is None or after is None:
            dims[axis] = op.fresh()
            continue
        if mode == "reflect":
            kept = dims[axis] + op.facts.min(before, 0) + op.facts.min(after, 0)
            # onnxruntime does not check an empty tensor. An input's own dim is left out, to keep the bound.
            others = [
                dim for other, dim in enumerate(x.dims) if other != axis and not getattr(dim, "name", "")
            ]
            fits = at_most(op.facts.max(before, after, 0) + 1, kept)
            empty = [equal(dim, 0) for dim in others]
            op.facts.require(fits, *empty, what="an axis longer than its reflected padding")
        if mode != "constant":
            op.at_most(1, dims[axis], "an axis that is not empty")
        dims[axis] = op.size(dims[axis] + before + after)
    if x.data and x.dtype == dtypes.INT64 and x.rank and mode == "constant" and small_count(tuple(dims)):
        widths: list[Any] = [pads.get(axis, (0, 0)) for axis in range(x.rank)]
        if all(isinstance(width, int) and width >= 0 for pair in widths for width in pair):
            padded = np.full(tuple(map(op.number, dims)), op.entries("value", (0,))[0], object)
            inside = tuple([slice(before, before + size) for (before, _), size in zip(widths, x.dims)])
            padded[inside] = as_array(x.data, x.dims)
            return from_array(x.dtype, padded)
    return x.with_shape(*dims)


@lane_rule("Pad")
def pad_lanes(op: Op, x: Info, *_: Info | None) -> Iterator[Lane]:
    padded = padding(op, x.rank)
    if op.has("axes"):
        new = setting(axes=tuple([axis + 1 for axis in op.axes(x.rank)]))
    else:
        pads = op.sizes("pads")
        new = setting(pads=(0, *pads[: x.rank], 0, *pads[x.rank :]))
    known = op.has("axes") or (op.opset > 1 and None not in op.sizes("pads"))
    return other_axes(op, padded, new=new if known else None)
