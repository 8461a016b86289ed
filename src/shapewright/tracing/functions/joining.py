"""Joining, splitting, repeating and padding."""

from __future__ import annotations

import operator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ...dims import Dim, at_most, multiple
from ...errors import ShapeError
from ...graph import Value
from ..arrays import Traced
from ..dispatch import FUNCTIONS, traces
from ..kernels import kernel
from ..operands import (
    array_of,
    axis_of,
    dims_of,
    dtype_of,
    is_sequence,
    replaced,
    require_option,
    shape_of,
    sizes_of,
    value_of,
)
from ..sizes import size_of
from ..tape import build, tape, untraceable
from .layout import at_least, expand_dims, flatten, stretched


@traces(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Value:
    arrays = [Traced(flatten(x)) for x in arrays] if axis is None else list(arrays)
    dtype = np.result_type(*map(dtype_of, arrays)) if dtype is None else np.dtype(dtype)
    values = [value_of(x, dtype) for x in arrays]
    return build().concat(values, axis_of(axis or 0, values[0].info.rank))


@traces(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Value:
    return concatenate([arr, values], axis)


@traces(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Value:
    return concatenate([expand_dims(x, axis) for x in arrays], axis, dtype=dtype)


def _stack_along(axis: int, tup: Any, *, dtype: Any = None) -> Value:
    arrays = [at_least({0: 2, 1: 1, 2: 3}[axis], x) for x in tup]
    return concatenate(arrays, min(axis, arrays[0].ndim - 1), dtype=dtype)


@traces(np.column_stack)
def column_stack(tup: Any) -> Value:
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in map(array_of, tup)], 1)


def _split(is_even: bool, ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    x = array_of(ary)
    axis = axis_of(axis, x.ndim)
    if is_sequence(indices_or_sections):
        bounds: list[Dim] = list(dims_of(indices_or_sections))
    else:
        count, size = operator.index(indices_or_sections), x.dims[axis]
        if count < 1:
            raise ShapeError("needs at least one section")
        if is_even:
            tape().require(multiple(size, count), "sections of equal size")
        longer = 0 if is_even else size % count
        bounds = [index * (size // count) + tape().facts.min(index, longer) for index in range(1, count)]
    edges = [None, *map(size_of, bounds), None]
    return [x[(*[slice(None)] * axis, slice(start, stop))] for start, stop in pairwise(edges)]


@traces(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Traced]:
    return _split(True, ary, indices_or_sections, min(1, ary.ndim - 1))


FUNCTIONS |= {
    np.vstack: partial(_stack_along, 0),
    np.hstack: partial(_stack_along, 1),
    np.dstack: partial(_stack_along, 2),
    np.split: partial(_split, True),
    np.array_split: partial(_split, False),
    np.vsplit: partial(_split, True, axis=0),
    np.dsplit: partial(_split, True, axis=2),
}


@traces(np.tile)
def tile(A: Any, reps: Any) -> Value:
    x, counts = value_of(A), sizes_of(reps)
    x = build().reshape(x, (1,) * (len(counts) - x.info.rank) + shape_of(x))
    counts = (1,) * (x.info.rank - len(counts)) + counts
    return kernel("Tile", x, repeats=counts) if set(counts) - {1} else x


@traces(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Value:
    x = flatten(a) if axis is None or not np.ndim(a) else value_of(a)
    axis, shape, counts = axis_of(axis or 0, x.info.rank), shape_of(x), sizes_of(repeats)
    size = shape[axis]
    if len(counts) == 1:
        x = build().reshape(x, replaced(shape, axis, size, 1))
        x = build().expand(x, replaced(shape, axis, size, counts[0]))
        return build().reshape(x, replaced(shape, axis, size * counts[0]))
    tape().facts.require_equal(size, len(counts), "one count for each element")
    if not all(isinstance(count, int) for count in counts):
        raise untraceable(
            "cannot trace numpy.repeat with several counts that vary", "concatenate the repeats"
        )
    return build().op("Gather", x, np.repeat(np.arange(len(counts)), np.array(counts, np.int64)), axis=axis)


@traces(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Value:
    x = value_of(a)
    if axis is None:
        return build().reshape(roll(Traced(flatten(a)), sum(dims_of(shift)), 0), shape_of(x))
    shifts, axes = dims_of(shift), [axis_of(each, x.info.rank) for each in dims_of(axis)]
    count = max(len(shifts), len(axes))
    for step, index in zip(shifts * (count // len(shifts)), axes * (count // len(axes)), strict=True):
        size = shape_of(x)[index]
        if isinstance(size, int) and isinstance(step, int):
            if cut := -step % (size or 1):
                x = build().concat(
                    [build().slice(x, index, cut, size), build().slice(x, index, 0, cut)], index
                )
        else:
            x = _gathered(x, index, _positions(-step, size - step) % size_of(tape().facts.max(size, 1)))
    return x


def _positions(start: Dim, stop: Dim) -> Any:
    return Traced(build().arange(start, stop))


def _gathered(x: Value, axis: int, positions: Traced) -> Value:
    return build().op("Gather", x, positions.value, axis=axis)


def _pairs(setting: Any, rank: int) -> list[tuple[Any, Any]]:
    """Before and after, for each axis."""
    rows = list(setting) if is_sequence(setting) else [setting]
    rows = [list(row) for row in rows] if is_sequence(rows[0]) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(f"needs one pair of widths or values, or one for each of the {rank} axes")
    return [(row[0], row[-1]) for row in rows * (rank // len(rows))]


@traces(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Value:
    require_option("mode", mode, "constant", "edge", "reflect", "symmetric", "wrap")
    x, dtype = value_of(array), dtype_of(array)
    if isinstance(pad_width, dict):
        by_axis = {axis_of(axis, x.info.rank): _pairs(width, 1)[0] for axis, width in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(x.info.rank)]
    widths = [sizes_of(pair) for pair in _pairs(pad_width, x.info.rank)]
    padded = {axis: pair for axis, pair in enumerate(widths) if pair != (0, 0)}
    pads = [pair[side] for side in (0, 1) for pair in widths]
    if not padded:
        return x
    if mode == "constant" and not is_sequence(constant_values):
        return kernel("Pad", x, pads=pads, value=value_of(array_of(constant_values), dtype))
    if mode == "constant":
        for axis, (pair, fills) in enumerate(zip(widths, _pairs(constant_values, x.info.rank))):
            before, after = (
                stretched(value_of(array_of(fill), dtype), replaced(shape_of(x), axis, width))
                for width, fill in zip(pair, fills)
            )
            x = build().concat([before, x, after], axis)
        return x
    for axis in padded:
        tape().require(at_most(1, shape_of(x)[axis]), "an axis to extend that is not empty")
    fits = all(
        tape().facts.le(width + 1, shape_of(x)[axis]) for axis, pair in padded.items() for width in pair
    )
    if mode == "edge" or (mode == "reflect" and fits):
        return kernel("Pad", x, pads=pads, mode=mode)
    for axis, (left, right) in padded.items():
        size = shape_of(x)[axis]
        period = {"wrap": size, "symmetric": 2 * size, "reflect": tape().facts.max(2 * size - 2, 1)}[mode]
        places = _positions(-left, size + right) % size_of(period)
        mirrored = size_of(period - (mode == "symmetric")) - places
        x = _gathered(x, axis, places if mode == "wrap" else np.minimum(places, mirrored))
    return x
