"""New arrays, whose sizes may vary."""

from __future__ import annotations

from fractions import Fraction
from functools import partial
from math import lcm
from typing import Any

import numpy as np

from ...dims import Dim, at_most
from ...graph import Value
from ..arrays import Traced
from ..dispatch import traces
from ..memory import Layout
from ..operands import array_of, cast, dim_of, dtype_of, require_option, sizes_of, value_of
from ..sizes import Number, size_of
from ..symbolic import Symbolic
from ..tape import build, element_type, tape, untraceable
from .layout import flatten, stretched


@traces(np.full, blank=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Traced:
    require_option("order", order, "C", "F")
    dims, fill = (
        sizes_of(shape),
        value_of(fill_value, dtype_of(fill_value) if dtype is None else np.dtype(dtype)),
    )
    is_uniform = fill.const is not None and not fill.info.rank
    value = build().full(dims, fill.const.array()) if fill.const and is_uniform else stretched(fill, dims)
    return Traced(value, Layout.DENSE if order == "C" else Layout.ANY)


@traces(np.full_like, blank=True)
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Traced:
    x = array_of(a)
    is_dense = order == "C" or (order != "F" and x.layout is not Layout.ANY)
    dtype = x.dtype if dtype is None else dtype
    return full(x.dims if shape is None else shape, fill_value, dtype, "C" if is_dense else "F")


def _filled(fill: int, shape: Any, dtype: Any = None, order: str = "C") -> Traced:
    return full(shape, fill, np.dtype(dtype), order)


def _filled_like(fill: int, a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Traced:
    return full_like(a, fill, dtype, order, shape=shape)


traces(np.zeros, np.empty, blank=True)(partial(_filled, 0))
traces(np.ones, blank=True)(partial(_filled, 1))
traces(np.zeros_like, np.empty_like, blank=True)(partial(_filled_like, 0))
traces(np.ones_like, blank=True)(partial(_filled_like, 1))


def _exact(number: Any) -> tuple[Dim, int]:
    """A limit or a step of `arange`, as a fraction."""
    if isinstance(number, Number) and isinstance(number.bottom, int):
        top, bottom = number.top, number.bottom
    elif isinstance(number, Symbolic) or dtype_of(number).kind != "f":
        top, bottom = dim_of(number), 1
    else:
        top, bottom = Fraction(float(number)).as_integer_ratio()
    if bottom > 1 << 10 or bottom.bit_count() != 1:
        raise untraceable(
            f"cannot trace numpy.arange with {number!r} and a variable size: rounding sets its length",
            "scale np.arange(n), or use np.linspace",
        )
    return top, bottom


@traces(np.arange, blank=True)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Value:
    if stop is None:
        start, stop = None, start
    limits = [0 if start is None else start, stop, 1 if step is None else step]
    natural = np.result_type(np.int64, *map(dtype_of, limits))
    fractions = list(map(_exact, limits))
    scale = lcm(*[bottom for _, bottom in fractions])
    first, last, stride = (top * (scale // bottom) for top, bottom in fractions)
    if not tape().branch(at_most(0, stride)):
        tape().require(at_most(stride, -1), "a step that is not 0")
    else:
        tape().require(at_most(1, stride), "a step that is not 0")
    if scale == 1:
        return build().arange(first, last, stride, element_type(natural if dtype is None else dtype))
    require_option("the kind of dtype for fractional steps", np.dtype(dtype).kind, "f")
    return value_of(Traced(build().arange(first, last, stride)) / scale, np.dtype(dtype))  # type: ignore[operator]


@traces(np.linspace, blank=True)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Value:
    (count,) = sizes_of(num)
    inner = np.result_type(*[x.dtype if hasattr(x, "dtype") else 1.0 for x in (start, stop, 1.0)])
    first, last = (Traced(value_of(x, inner)) for x in (start, stop))
    steps: Any = Traced(build().arange(0, count))[(..., *[None] * max(first.ndim, last.ndim))]
    intervals = size_of(tape().facts.max(count - bool(endpoint), 1))
    result = steps.astype(inner) * (np.subtract(last, first) / intervals) + first
    if endpoint:
        result = np.where(steps == intervals, last, result)
    return value_of(np.floor(result) if np.dtype(dtype).kind in "iu" else result, dtype and np.dtype(dtype))


def _diagonals(compare: Any, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Value:
    rows, columns = sizes_of((N, N if M is None else M))
    shifted = Traced(build().arange(dim_of(k), dim_of(k) + rows))[:, None]
    return cast(compare(shifted, Traced(build().arange(0, columns))).value, np.dtype(dtype))


traces(np.eye, blank=True)(partial(_diagonals, np.equal))
traces(np.tri, blank=True)(partial(_diagonals, np.greater_equal))


@traces(np.identity, blank=True)
def identity(n: Any, dtype: Any = None) -> Value:
    return _diagonals(np.equal, n, dtype=dtype)


@traces(np.meshgrid, blank=True)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Traced, ...]:
    require_option("indexing", indexing, "xy", "ij")
    require_option("copy", copy, True)
    vectors, axes = list(map(flatten, xi)), list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    shape = tuple([vectors[axis].info.dims[0] for axis in axes])
    lines = [
        build().reshape(vector, [dim if index == axis else 1 for index, dim in enumerate(shape)])
        for vector, axis in zip(vectors, axes)
    ]
    return tuple([Traced(line if sparse else build().expand(line, shape)) for line in lines])


@traces(np.indices, blank=True)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    lines = [Traced(build().arange(0, dim, 1, element_type(dtype))) for dim in sizes_of(dimensions)]
    grids = meshgrid(*lines, sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)
