"""Ops that regroup, reorder or repeat elements. The batch pass carries the regrouping ones itself."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..dims import Dim, Shape, product
from ..errors import ShapeError
from ..graph import Info, Unknown
from .call import Op, elements, normal_axis, small_count
from .extents import extent_of
from .lanes import NEW, Lane, lane_rule, other_axes, setting
from .properties import describe_op
from .registry import Param, shape_rule
from .scalars import as_array, from_array, require_value
from .scaled import whole

REGROUPING = frozenset(["Reshape", "Flatten", "Squeeze", "Unsqueeze"])


describe_op("Reshape", traits="regroups", inputs="data size", attributes={"shape": "size"})
describe_op("Flatten", "Squeeze", "Unsqueeze", traits="regroups", inputs="data axis")


@shape_rule("Reshape", same_type=True, shape=Param(1, 5))
def reshape(op: Op, x: Info, *_: Info) -> Info:
    op.needs("shape")
    allowzero = bool(op.attr("allowzero"))
    # An entry that may be -1 at run time is as good as unknown.
    pattern = [
        None if size is None or (not isinstance(size, int) and _may_be_code(op, size)) else size
        for size in op.sizes("shape")
    ]
    if x.shape is not None and None not in pattern:
        return x.regrouped(op.reshape(x.shape, tuple(pattern), allowzero))  # type: ignore[arg-type]
    if x.shape is not None and pattern.count(None) == 1 and -1 not in pattern:
        others = [size for size in pattern if size is not None]
        if all(op.facts.lower(size) > 0 for size in others):
            return x.regrouped(op.reshape(x.shape, tuple([size or -1 for size in pattern]), allowzero))
    dims: list[Dim] = []
    for axis, size in enumerate(pattern):
        if size == 0 and not allowzero:
            size = x.shape[axis] if x.shape is not None else None
        dims.append(op.fresh() if size is None or size == -1 else size)
    return Info(x.dtype, tuple(dims), extent=x.extent)


def _may_be_code(op: Op, size: Dim) -> bool:
    least = op.facts.lower(size)
    return least < 1 and op.facts.upper(size) < (1 << 20 if least == -1 else 1)


@shape_rule("Flatten")
def flatten(op: Op, x: Info) -> Info:
    if x.shape is None:
        return Info(x.dtype, op.unknown_shape(2))
    axis = op.attr("axis", 1)
    if not -x.rank <= axis <= x.rank:
        raise ShapeError(f"has axis {axis}, which is outside rank {x.rank}")
    return x.regrouped((product(x.shape[:axis]), product(x.shape[axis:])))


@shape_rule("Squeeze", same_type=True, axes=Param(1, 13))
def squeeze(op: Op, x: Info, *_: Info | None) -> Info:
    axes = op.axes(x.rank)
    if not axes:
        verdicts = [op.facts.eq(dim, 1) for dim in x.dims]
        if None in verdicts:
            raise Unknown
        axes = [axis for axis, is_one in enumerate(verdicts) if is_one]
    for axis in axes:
        if x.dims[axis] != 1:
            require_value(op.facts, x.dims[axis], 1, f"size 1 on axis {axis}")
    return x.regrouped(tuple([dim for axis, dim in enumerate(x.dims) if axis not in axes]))


@shape_rule("Unsqueeze", same_type=True, axes=Param(1, 13))
def unsqueeze(op: Op, x: Info, *_: Info) -> Info:
    op.needs("axes")
    dims = list(x.dims)
    axes = op.axes(len(dims) + len(op.ints("axes")))
    if len(set(axes)) < len(axes):
        raise ShapeError("names an axis twice")
    for axis in sorted(axes):
        dims.insert(axis, 1)
    return x.regrouped(tuple(dims))


def permutation(op: Op, rank: int) -> tuple[int, ...]:
    return op.ints("perm", range(rank - 1, -1, -1))


describe_op("Transpose", traits="reorders")


@shape_rule("Transpose", same_type=True)
def transpose(op: Op, x: Info) -> Info:
    dims = op.shape_of(x, len(op.ints("perm"))) if op.has("perm") else x.dims
    perm = permutation(op, len(dims))
    if sorted(perm) != list(range(len(dims))):
        raise ShapeError(f"has perm {list(perm)}, which is no permutation")
    if x.data is not None:
        return from_array(x.dtype, as_array(x.data, dims).transpose(perm))
    return Info(x.dtype, tuple([dims[axis] for axis in perm]), extent=x.extent)


@lane_rule("Transpose")
def transpose_lanes(op: Op, x: Info) -> Iterator[Lane]:
    perm = permutation(op, x.rank)
    yield Lane((NEW,), (NEW,), edit=setting(perm=(0, *[axis + 1 for axis in perm])))
    for target, source in enumerate(perm):
        yield Lane((source,), (target,))


describe_op("Expand", traits="repeats", inputs="data size", positive=(1,))


@shape_rule("Expand", same_type=True, shape=Param(1))
def expand(op: Op, x: Info, _: Info) -> Info:
    sizes = op.sizes("shape")
    own = ((1,) * len(sizes) + x.dims)[len(x.dims) :]
    # Against a size above 1, an unknown entry can only be that size or 1.
    wanted = [
        1 if size is None and op.facts.lower(dim) > 1 else op.size(size) for size, dim in zip(sizes, own)
    ]
    shape = op.broadcast(x.dims, tuple(wanted))
    if x.data is not None and small_count(shape) is not None:
        return from_array(x.dtype, np.broadcast_to(as_array(x.data, x.dims), shape))  # type: ignore[arg-type]
    return Info(x.dtype, shape, extent=extent_of(x))


@lane_rule("Expand")
def expand_lanes(op: Op, x: Info, _: Info) -> Iterator[Lane]:
    shape = op.outputs[0].dims
    own = (1,) * (len(shape) - x.rank) + x.dims
    target: Shape = tuple([1 if dim == size else size for dim, size in zip(own, shape)])
    yield Lane((NEW - len(shape) + x.rank,), (NEW,))
    for axis in range(len(shape)):

        def resized(size: Dim, axis: int = axis) -> dict[str, Any]:
            return {"shape": (*target[:axis], 1 if own[axis] == shape[axis] else size, *target[axis + 1 :])}

        yield Lane((axis - len(shape) + x.rank,), (axis,), edit=resized)


describe_op("Tile", traits="repeats", inputs="data size axis", positive=(1,))


@shape_rule("Tile", same_type=True, repeats=Param(1))
def tile(op: Op, x: Info, *_: Info) -> Info:
    if op.opset < 6:
        times, axis = (whole(elements(op.input(index))[0]) for index in (1, 2))
        axis = normal_axis(op.number(axis), x.rank)
        repeats = [op.size(times) if other == axis else 1 for other in range(x.rank)]
    else:
        repeats = list(op.requested("repeats"))
    shape = tuple([dim * times for dim, times in zip(op.shape_of(x, len(repeats)), repeats)])
    if x.data is not None and small_count(shape):
        return from_array(x.dtype, np.tile(as_array(x.data, x.dims), repeats))  # type: ignore[arg-type]
    return Info(x.dtype, shape, extent=extent_of(x))


@lane_rule("Tile")
def tile_lanes(op: Op, x: Info, *_: Info) -> Iterator[Lane]:
    if op.opset < 6:
        raise Unknown
    repeats = op.dims("repeats")
    repeated = [axis for axis, times in enumerate(repeats) if times != 1]
    return other_axes(op, repeated, new=setting(repeats=(1, *repeats)))
