"""Slice and Gather."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..dims import Dim, Expr, Facts, Shape, at_most, equal, product
from ..errors import ShapeError
from ..graph import Info, Unknown
from .call import Op, small_count
from .extents import extent_of, is_counting
from .lanes import NEW, Lane, lane_rule, setting
from .properties import describe_op
from .registry import Param, shape_rule
from .scalars import as_array, from_array, is_below

ENDLESS = 10**9
"""Exporters spell "to the end" with numbers from here up."""
TO_THE_END = (1 << 63) - 1


class Cut(NamedTuple):
    """What a Slice takes along one axis."""

    first: Dim
    count: Dim  # type: ignore[assignment]
    step: int


def _position(facts: Facts, index: Dim, size: Dim, before: int, after: Dim) -> Dim:
    """Where `index` points, maybe outside the axis. An endless one gives `before` or `after`."""
    if isinstance(index, int):
        if abs(index) >= ENDLESS and not isinstance(size, int):
            return after if index > 0 else before
        return index + size if index < 0 else index
    if facts.le(size - 1, index):  # negative only on an empty axis
        return index
    return index + size * is_below(facts, index, 0)


def cut(facts: Facts, size: Dim, start: Dim, end: Dim, step: int) -> Cut:
    if step == 0:
        raise ShapeError("has a step of 0")
    size = facts.simplify(size)
    if step > 0:
        computed = isinstance(start, Expr) or isinstance(end, Expr)
        start, end = _position(facts, start, size, 0, size), _position(facts, end, size, 0, size)
        first, stop = facts.min(facts.max(start, 0), size), facts.min(facts.max(end, 0), size)
        # As differences of their ends, the parts of a roll or a chunk add up to the whole again.
        telescopes = computed and facts.le(first, stop)
        spans: Shape = (stop - first,) if telescopes else (end - start, end, size - start, size)
    else:
        # onnxruntime reads these as "to the far end" in both directions.
        end = -1 if end in (TO_THE_END, (1 << 31) - 1) else _position(facts, end, size, -1, size - 1)
        start = facts.max(_position(facts, start, size, 0, size - 1), 0)
        first, spans = facts.min(start, size - 1), (start - end, start + 1, size - 1 - end, size)
    return Cut(first, facts.max((facts.min(*spans) + (abs(step) - 1)) // abs(step), 0), step)


def cuts(op: Op, x: Info) -> dict[int, Cut | None]:
    """The cut along each sliced axis; None where it depends on data."""
    starts, ends = op.sizes("starts"), op.sizes("ends")
    axes, steps = op.axes(x.rank, range(len(starts))), op.sizes("steps", (1,) * len(starts))
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ShapeError("has starts, ends, axes and steps of different lengths")
    return {
        axis: cut(op.facts, x.dims[axis], start, end, step)
        if start is not None and end is not None and isinstance(step, int)
        else None
        for axis, start, end, step in zip(axes, starts, ends, steps)
    }


describe_op(
    "Slice",
    traits="cuts",
    inputs="data position position axis size",
    attributes={"starts": "position", "ends": "position"},
    positive=(2, 4),
)


@shape_rule(
    "Slice", same_type=True, starts=Param(1, 10), ends=Param(2, 10), axes=Param(3, 10), steps=Param(4, 10)
)
def slice_(op: Op, x: Info, *_: Info | None) -> Info:
    op.needs("starts", "ends")
    dims = list(x.dims)
    try:
        taken = cuts(op, x)
    except Unknown:
        return x.with_shape(*[op.fresh(dim) for dim in dims])
    for axis, part in taken.items():
        dims[axis] = op.fresh(dims[axis]) if part is None else part.count
    if x.data is None or not all(part and all(isinstance(n, int) for n in part) for part in taken.values()):
        return _with_extent(x, tuple(dims), taken)
    numbers: dict[int, Any] = taken
    if x.rank == 1 and numbers:  # a part of a shape
        first, count, step = numbers[0]
        return Info(x.dtype, (count,), tuple([x.data[first + step * n] for n in range(count)]))
    array = as_array(x.data, x.dims)
    for axis, (first, count, step) in numbers.items():
        array = array.take(np.arange(count) * step + first, axis)
    return from_array(x.dtype, array)


def _with_extent(x: Info, shape: Shape, taken: dict[int, Cut | None]) -> Info:
    """Follows a stretch of positions, such as `position_ids[:, :seq]`."""
    extent = extent_of(x)
    if extent is None or extent[0] == extent[1]:
        return Info(x.dtype, shape, extent=extent)
    if not is_counting(x) or None in taken.values():
        return Info(x.dtype, shape)
    parts = [taken.get(axis) or Cut(0, size, 1) for axis, size in enumerate(x.dims)]
    low = high = extent[0]
    for axis, (first, count, step) in enumerate(parts):
        ends, stride = (first, first + (count - 1) * step), product(x.dims[axis + 1 :])
        low, high = low + ends[step < 0] * stride, high + ends[step > 0] * stride
    counting = sum(size != 1 for size in x.dims) < 2 and all(part.step == 1 for part in parts)
    return Info(x.dtype, shape, extent=(low, high), counting=counting)


@lane_rule("Slice")
def slice_lanes(op: Op, x: Info, *_: Info | None) -> Iterator[Lane]:
    taken = cuts(op, x)
    axes = list(taken)
    yield Lane((NEW,), (NEW,), edit=setting(axes=tuple([axis + 1 for axis in axes])))
    for axis, size in enumerate(x.dims):
        part = taken.get(axis)
        if axis not in taken:
            yield Lane((axis,), (axis,))
        elif part and part.step == 1 and op.facts.eq(part.count, size):
            whole = {"starts": 0, "ends": TO_THE_END}
            edited = {
                name: tuple([value if other == axis else old for other, old in zip(axes, op.dims(name))])
                for name, value in whole.items()
            }
            yield Lane((axis,), (axis,), edit=setting(**edited))


def require_indices(op: Op, indices: Info, size: Dim) -> None:
    """What is known of `indices` must lie within an axis of `size`."""
    known = [value for value in indices.data or () if isinstance(value, int)]
    ends: tuple[Any, ...] = (min(known), max(known)) if known else ()
    ends += tuple([value for value in indices.data or () if value is not None and type(value) is not int])
    for index in ends or indices.extent or ():
        empty = equal(product(indices.dims), 0)
        for relation in at_most(index + 1, size), at_most(-size, index):
            op.facts.require(relation, empty, what="indices inside the axis")


describe_op("Gather", traits="gathers", inputs="table index")


@shape_rule("Gather", same_type=True)
def gather(op: Op, x: Info, indices: Info) -> Info:
    axis = op.axis(x.rank)
    shape = (*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :])
    size, picks = x.dims[axis], indices.data
    if x.data is not None and picks and small_count(shape) and isinstance(size, int):
        numbers = [pick for pick in picks if isinstance(pick, int) and -size <= pick < size]
        if len(numbers) == len(picks):
            if x.rank == 1:
                return Info(x.dtype, shape, tuple([x.data[pick] for pick in numbers]))
            return Info(x.dtype, shape, tuple(as_array(x.data, x.dims).take(numbers, axis).flat))
    require_indices(op, indices, size)
    span, picked = extent_of(x), extent_of(indices)
    if span and picked and x.rank == 1 and is_counting(x) and op.facts.lower(picked[0]) >= 0:
        return Info(x.dtype, shape, extent=(span[0] + picked[0], span[0] + picked[1]))
    return Info(x.dtype, shape)


@lane_rule("Gather")
def gather_lanes(op: Op, x: Info, indices: Info) -> Iterator[Lane]:
    axis = op.axis(x.rank)
    yield Lane((NEW, None), (NEW,), edit=setting(axis=axis + 1))
    for other in range(x.rank):
        if other != axis:
            yield Lane((other, None), (other if other < axis else other + indices.rank - 1,))
    for other in range(NEW if axis == 0 else 0, indices.rank):
        yield Lane((None, other), (axis + other,))
