"""Ops that gather or scatter single elements, or select them by value."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..dims import Dim, product
from ..errors import ShapeError
from ..graph import Info, Scalar, dtypes
from .call import Op, elements, normal_axis, small_count
from .lanes import NEW, Lane, along, lane_rule, other_axes, setting
from .properties import describe_op
from .registry import Param, microsoft, shape_rule
from .scalars import as_array, from_array
from .scaled import whole
from .slicing import require_indices


def _numbers(x: Info) -> bool:
    return x.data is not None and all(type(value) is int for value in x.data)


def _check_elementwise(op: Op, x: Info, indices: Info) -> int:
    axis = op.axis(x.rank)
    for other, (count, size) in enumerate(zip(op.shape_of(indices, x.rank), x.dims)):
        if other != axis:
            op.at_most(count, size, f"indices no longer than the data on axis {other}")
    require_indices(op, indices, x.dims[axis])
    return axis


describe_op("GatherElements", traits="gathers", inputs="table index")


@shape_rule("GatherElements", same_type=True)
def gather_elements(op: Op, x: Info, indices: Info) -> Info:
    if x.shape is not None:
        _check_elementwise(op, x, indices)
    if x.data and x.rank == 1 and _numbers(indices):
        return Info(x.dtype, indices.shape, tuple([x.data[index] for index in indices.data]))  # type: ignore[index, union-attr]
    return Info(x.dtype, indices.shape)


describe_op("ScatterElements", "Scatter", traits="scatters", inputs="data index data")


@shape_rule("ScatterElements", "Scatter", same_type=True)
def scatter_elements(op: Op, x: Info, indices: Info, updates: Info) -> Info:
    if x.shape is not None and indices.shape is not None:
        _check_elementwise(op, x, indices)
        op.same_shape(indices.shape, op.shape_of(updates, x.rank))
    return _scattered(op, x, indices, updates)


def _scattered(op: Op, x: Info, indices: Info, updates: Info) -> Info:
    """Follows `shape[i] = size`."""
    if not x.data or x.rank != 1 or not _numbers(indices) or op.attr("reduction", "none") != "none":
        return Info(x.dtype, x.shape)
    data: list[Scalar] = list(x.data)
    for index, value in zip(elements(indices), elements(updates)):
        data[index] = value  # type: ignore[index]
    return Info(x.dtype, x.shape, tuple(data))


@lane_rule("GatherElements", "ScatterElements", "Scatter")
def element_lanes(op: Op, x: Info, indices: Info, *_: Info) -> Iterator[Lane]:
    axis = op.axis(x.rank)
    partial = [other for other in range(x.rank) if not op.facts.eq(x.dims[other], indices.dims[other])]
    yield from other_axes(op, [axis, *partial], range(len(op.inputs)), new=setting(axis=axis + 1))
    if op.name == "GatherElements":
        yield Lane((None, axis), (axis,))


def _depth(op: Op, x: Info, indices: Info, skipped: int = 0) -> int:
    """How many axes each index tuple addresses."""
    depth = op.number(indices.dims[normal_axis(-1, indices.rank)])
    if skipped + depth > x.rank:
        raise ShapeError(f"has indices of {depth} coordinates for an input of rank {x.rank}")
    if depth == 1:
        require_indices(op, indices, x.dims[skipped])
    elif indices.data is not None:
        for axis in range(depth):
            column = Info(indices.dtype, indices.dims[:-1], indices.data[axis::depth])
            require_indices(op, column, x.dims[skipped + axis])
    return depth


describe_op("GatherND", *microsoft("GatherND"), traits="gathers", inputs="table index")


@shape_rule("GatherND", *microsoft("GatherND"), same_type=True)
def gather_nd(op: Op, x: Info, indices: Info) -> Info:
    shared = op.integer("batch_dims", 0)
    batch = op.same_shape(indices.dims[:shared], x.dims[:shared])
    shape = (*batch, *indices.dims[shared:-1], *x.dims[shared + _depth(op, x, indices, shared) :])
    if x.data and not shared and _numbers(indices) and small_count(shape):
        picks = np.moveaxis(as_array(elements(indices), indices.dims).astype(int), -1, 0)
        return from_array(x.dtype, as_array(x.data, x.dims)[tuple(picks)])
    return Info(x.dtype, shape)


@lane_rule("GatherND", *microsoft("GatherND"))
def gather_nd_lanes(op: Op, x: Info, indices: Info) -> Iterator[Lane]:
    shared, depth = op.integer("batch_dims", 0), op.number(indices.dims[-1])
    if op.opset >= 12:
        yield Lane((NEW, NEW), (NEW,), edit=setting(batch_dims=shared + 1))
    for axis in range(0 if shared else NEW, indices.rank - 1):
        yield Lane((axis if 0 <= axis < shared else None, axis), (axis,))
    for axis in range(shared + depth, x.rank):
        yield Lane((axis, None), (axis - shared - depth + indices.rank - 1,))


describe_op("ScatterND", traits="scatters", inputs="data index data")


@shape_rule("ScatterND", same_type=True)
def scatter_nd(op: Op, x: Info, indices: Info, updates: Info) -> Info:
    if x.shape is None or indices.shape is None or not isinstance(indices.dims[-1], int):
        return Info(x.dtype, x.shape)
    wanted = (*indices.dims[:-1], *x.dims[_depth(op, x, indices) :])
    op.same_shape(wanted, op.shape_of(updates, len(wanted)))
    return _scattered(op, x, indices, updates)


@lane_rule("ScatterND")
def scatter_nd_lanes(op: Op, x: Info, indices: Info, _: Info) -> Iterator[Lane]:
    depth = op.number(indices.dims[-1])
    for axis in range(depth, x.rank):
        yield Lane((axis, None, axis - depth + indices.rank - 1), (axis,))


describe_op("TensorScatter", traits="scatters", inputs="state data position")


@shape_rule("TensorScatter", same_type=True)
def tensor_scatter(op: Op, cache: Info, update: Info, _: Info | None = None) -> Info:
    axis = op.axis(cache.rank, -2)
    dims = op.shape_of(update, cache.rank)
    op.at_most(dims[axis], cache.dims[axis], "an update that fits in the cache")
    return Info(cache.dtype, op.same_shape(cache.dims, (*dims[:axis], cache.dims[axis], *dims[axis + 1 :])))


@lane_rule("TensorScatter")
def tensor_scatter_lanes(op: Op, cache: Info, *_: Info | None) -> Iterator[Lane]:
    yield along(op, {0: 0, 1: 0, 2: 0})
    yield from other_axes(op, [0, op.axis(cache.rank, -2)], (0, 1))


describe_op("OneHot", inputs="index size fill")


@shape_rule("OneHot", depth=Param(1))
def one_hot(op: Op, indices: Info, _: Info, values: Info) -> Info:
    if indices.shape is None:
        return Info(values.dtype)
    axis, depth = op.axis(indices.rank + 1, -1), op.size(whole(op.entries("depth")[0]))
    op.at_most(1, depth, "a positive depth")
    shape = (*indices.dims[:axis], depth, *indices.dims[axis:])
    if not (values.data and _numbers(indices) and small_count(shape)):
        return values.with_shape(*shape)
    # Exporters make the repeats of a Tile so, with a size as the value for "on".
    picks = as_array(elements(indices), indices.dims).astype(int)
    if op.opset >= 11:
        picks = np.where(picks < 0, picks + op.number(depth), picks)
    is_on = np.moveaxis(picks[..., None] == np.arange(op.number(depth)), -1, axis)
    return from_array(values.dtype, as_array(values.data, (2,))[is_on.astype(int)])


@lane_rule("OneHot")
def one_hot_lanes(op: Op, indices: Info, *_: Info) -> Iterator[Lane]:
    added = op.axis(indices.rank + 1, -1)
    yield along(op, {0: NEW}, NEW, edit=setting(axis=added + 1))
    for axis in range(indices.rank):
        yield along(op, {0: axis}, axis + (axis >= added))


describe_op("ReverseSequence", traits="reorders", inputs="data lengths")


@shape_rule("ReverseSequence")
def reverse_sequence(op: Op, x: Info, lengths: Info) -> Info:
    if x.shape is not None:
        op.equal(
            x.dims[op.axis(x.rank, 1, "batch_axis")], op.shape_of(lengths, 1)[0], "one length for each row"
        )
    return Info(x.dtype, x.shape)


@lane_rule("ReverseSequence")
def reverse_sequence_lanes(op: Op, x: Info, _: Info) -> Iterator[Lane]:
    batch = op.axis(x.rank, 1, "batch_axis")
    yield Lane((batch, 0), (batch,))
    yield from other_axes(op, [0, 1])


describe_op("NonZero", traits="finds_positions sized_by_values", inputs="condition")


@shape_rule("NonZero")
def non_zero(op: Op, x: Info) -> Info:
    if x.shape is None:
        return Info(dtypes.INT64, op.unknown_shape(2))
    if x.data is not None and x.rank and all(isinstance(value, int | float) for value in x.data):
        return from_array(dtypes.INT64, np.array(np.nonzero(as_array(x.data, x.dims))))
    total = product(x.dims)
    if x.extent and (op.facts.lower(x.extent[0]) > 0 or op.facts.upper(x.extent[1]) < 0):
        # TorchScript spells arange as the NonZero of ones.
        return Info(dtypes.INT64, (max(x.rank, 1), total), extent=(0, total - 1) if x.rank == 1 else None)
    return Info(dtypes.INT64, (max(x.rank, 1), op.fresh(total)))


describe_op("Compress", traits="gathers sized_by_values", inputs="data condition")


@shape_rule("Compress", same_type=True)
def compress(op: Op, x: Info, keep: Info) -> Info:
    dims = x.dims if op.has("axis") else (product(x.dims),)
    axis = op.axis(len(dims))
    size = dims[axis]
    count: Dim
    if keep.data is not None and _numbers(keep) and op.facts.le(len(keep.data), size):
        count = sum(map(bool, keep.data))
        if x.data is not None and len(dims) == 1:
            return Info(x.dtype, (count,), tuple([value for value, kept in zip(x.data, keep.data) if kept]))
    else:
        count = op.fresh(op.facts.min(size, product(op.shape_of(keep, 1))))
    return x.with_shape(*dims[:axis], count, *dims[axis + 1 :])


@lane_rule("Compress")
def compress_lanes(op: Op, x: Info, _: Info) -> Iterator[Lane]:
    if op.has("axis"):
        axis = op.axis(x.rank)
        yield from other_axes(op, [axis], new=setting(axis=axis + 1))


describe_op("Unique", traits="finds_positions sized_by_values")


@shape_rule("Unique")
def unique(op: Op, x: Info) -> list[Info]:
    dims = x.dims if op.has("axis") else (op.fresh() if x.shape is None else product(x.shape),)
    axis = op.axis(len(dims))
    distinct = (
        len(set(x.data)) if x.data is not None and _numbers(x) and len(dims) == 1 else op.fresh(dims[axis])
    )
    each = Info(dtypes.INT64, (distinct,))
    return [
        x.with_shape(*dims[:axis], distinct, *dims[axis + 1 :]),
        each,
        Info(dtypes.INT64, (dims[axis],)),
        each,
    ]


describe_op(
    "NonMaxSuppression",
    traits="finds_positions sized_by_values",
    inputs="coordinates data size setting setting",
)


@shape_rule("NonMaxSuppression", max_output_boxes_per_class=Param(2))
def non_max_suppression(op: Op, boxes: Info, scores: Info, *_: Info | None) -> Info:
    batch, classes, count = op.shape_of(scores, 3)
    op.same_shape(op.shape_of(boxes, 3), (batch, count, 4))
    (limit,) = op.sizes("max_output_boxes_per_class", (0,))
    most = batch * classes * (count if limit is None else op.facts.min(count, op.facts.max(limit, 0)))
    return Info(dtypes.INT64, (0 if most == 0 else op.fresh(most), 3))
