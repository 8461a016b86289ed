"""The geometry of places. A shape here is the original's, which holds `baked` rows."""

from __future__ import annotations

import math
from functools import lru_cache

from ...dims import Dim, Shape, divide_exactly, product
from ...dims.factors import axes_at
from ...inference.rows import BatchPlace
from ...ops import NEW

RESHAPE_COST = 1
TRANSPOSE_COST = 100
NEW_PLACE = BatchPlace(NEW)

_cached = lru_cache(maxsize=1 << 14)


def padded(shape: Shape, place: BatchPlace) -> tuple[Shape, int]:
    """`shape` with the axes that `place` puts before it, and the batch's axis in that."""
    return ((1,) * -place.axis + shape, 0) if place.axis < 0 else (shape, place.axis)


def size_at(shape: Shape, axis: int) -> Dim:
    return 1 if axis < 0 else shape[axis]


def inner_size(shape: Shape, place: BatchPlace, baked: int) -> Dim | None:
    """The factor inside the batch on its axis. None if the axis cannot hold this place."""
    return divide_exactly(size_at(shape, place.axis), place.outer * baked)


@_cached
def batched_shape(shape: Shape, place: BatchPlace, baked: int, batch: Dim) -> Shape:
    inner = inner_size(shape, place, baked)
    assert inner is not None
    if place.ragged:
        return shape
    dims, axis = padded(shape, place)
    return (*dims[:axis], place.outer * batch * inner, *dims[axis + 1 :])


@_cached
def offset(shape: Shape, place: BatchPlace) -> Dim:
    """The product of everything before the batch. Places of equal offset differ by a Reshape."""
    if 0 in shape:  # an empty tensor has no order to keep
        return 1
    return product(shape[: max(place.axis, 0)]) * place.outer


@_cached
def places_at(shape: Shape, start: Dim, baked: int) -> tuple[BatchPlace, ...]:
    """Every place in `shape` whose offset is `start`."""
    if 0 in shape:
        return tuple(fronts(shape, baked))
    places = [BatchPlace(axis, outer) for axis, outer in axes_at(shape, start)]
    found = [place for place in places if inner_size(shape, place, baked) is not None]
    return (*found, NEW_PLACE) if start == 1 and baked == 1 else tuple(found)


def fronts(shape: Shape, baked: int) -> list[BatchPlace]:
    """The places that lead an axis."""
    places = [BatchPlace(axis) for axis in range(NEW, len(shape))]
    return [place for place in places if inner_size(shape, place, baked) is not None]


def move_cost(shape: Shape | None, source: BatchPlace, target: BatchPlace, baked: int) -> float:
    """`shape` is None for what cannot be reshaped, such as a sequence."""
    if source == target:
        return 0
    if shape is None or source.ragged or target.ragged:
        return math.inf
    if offset(shape, source) == offset(shape, target):
        return RESHAPE_COST
    return TRANSPOSE_COST if baked == 1 else math.inf
