"""The nodes that compute a constant's law at run time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...builder import Builder
from ...dims import Dim
from ...graph import Array, Value, dtypes
from .laws import Steps, Waves


def _along(build: Builder, start: Dim, count: Dim, axis: int, rank: int, dtype: int = dtypes.INT64) -> Value:
    return build.reshape(build.arange(start, start + count, dtype=dtype), (count, *[1] * (rank - axis - 1)))


def _working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.int64 if dtype.kind in "iu" else np.float64 if dtype == np.float64 else np.float32)


def _least(array: Array) -> Array:
    """Size 1 on each axis along which it is uniform."""
    for axis in range(array.ndim):
        if (array == array.take([0], axis)).all():
            array = array.take([0], axis)
    return array


def spread(build: Builder, x: Value, shape: Sequence[Dim]) -> Value:
    """`x` at `shape`. An axis that was cut has its size already, though that is not yet proved."""
    own = (1,) * (len(shape) - x.info.rank) + x.info.dims
    return build.expand(x, [size if dim == 1 else 1 for dim, size in zip(own, shape)])


def _line(build: Builder, positions: Sequence[Value], line: Steps, dtype: np.dtype[Any]) -> Value:
    working = _working_type(dtype)
    terms = []
    for position, step in zip(positions, line.steps):
        position = build.cast(position, dtypes.from_numpy(working))
        terms.append(
            position if (step == 1).all() else build.op("Mul", position, _least(step).astype(working))
        )
    if line.base.any():
        terms.append(build.constant(_least(line.base).astype(working)))
    total = terms[0]
    for term in terms[1:]:
        total = build.op("Add", total, term)
    return build.cast(total, dtypes.from_numpy(dtype))


def stepped(line: Steps, axes: Mapping[int, Dim], start: Dim, dtype: np.dtype[Any], build: Builder) -> Value:
    return _line(
        build, [_along(build, start, dim, axis, line.base.ndim) for axis, dim in axes.items()], line, dtype
    )


def spanned(
    line: Steps, axis: int, dim: Dim, baked: int, fence: int, dtype: np.dtype[Any], build: Builder
) -> Value:
    """The same span in `dim - fence` steps. Without a fence, an offset of half a step shrinks with it."""
    step = line.steps[0]
    offset = (
        0.5 if not fence and np.allclose((2 * line.base / np.where(step, step, 1)) % 2, step != 0) else 0.0
    )
    positions = build.op(
        "Add", _along(build, 0, dim, axis, line.base.ndim, dtypes.FLOAT), np.array(offset, np.float32)
    )
    shares = build.op("Div", positions, build.scalar(build.facts.max(dim - fence, 1), dtypes.FLOAT))
    return _line(build, [shares], Steps(line.base - offset * step, [step * (baked - fence)]), dtype)


def banded(
    table: Array, line: Steps | None, axis: int, rows: Dim, columns: Dim, zero: Dim, build: Builder
) -> Value:
    """Entry `zero + column - row` of `table`, which goes on as a `line`, or with its outermost values."""
    rank = table.ndim + 1 if line else axis + 2
    index = build.op("Sub", _along(build, zero, columns, axis + 1, rank), _along(build, 0, rows, axis, rank))
    if line is not None:
        wider = Steps(np.expand_dims(line.base, axis), [np.expand_dims(line.steps[0], axis)])
        return _line(build, [index], wider, table.dtype)
    last = np.array(table.shape[axis] - 1, np.float32)  # old opsets clip only floats
    clipped = build.op("Min", build.op("Relu", build.cast(index, dtypes.FLOAT)), last)
    return build.op("Gather", table, build.cast(clipped, dtypes.INT64), axis=axis)


def waved(waves: Waves, axis: int, dim: Dim, dtype: np.dtype[Any], build: Builder) -> Value:
    positions = _along(build, 0, dim, axis, waves.phase.ndim)
    angles = _line(build, [positions], Steps(waves.phase, [waves.frequency]), np.dtype(np.float32))
    return build.cast(build.op("Sin", angles), dtypes.from_numpy(dtype))


def with_last(array: Array, axes: Mapping[int, Dim], build: Builder) -> Value:
    """The first entry at every position but the last."""
    for axis in axes:
        array = array.take([0, -1], axis)
    x = build.constant(array)
    for axis, dim in axes.items():
        index = build.op("Div", build.arange(1, dim + 1), build.scalar(dim))
        x = build.op("Gather", x, index, axis=axis)
    return x


def cut(array: Array, parts: Mapping[int, tuple[Dim, Dim]], build: Builder) -> Value:
    """`parts` has a start and a length for each axis."""
    x = build.constant(array, "table")
    for axis, (start, length) in parts.items():
        x = build.slice(x, axis, start, start + length)
    return x
