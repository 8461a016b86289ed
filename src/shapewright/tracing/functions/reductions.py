"""Reductions, running sums and the statistics that are built on them."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ...dims import at_most, product
from ...graph import Value
from ..arrays import Traced
from ..dispatch import FUNCTIONS, traces
from ..kernels import kernel
from ..operands import array_of, axes_of, axis_of, cast, dtype_of, require_option, shape_of, value_of
from ..sizes import size_of
from ..tape import build, tape


def _reduce(op: str, x: Value, axis: Any, keepdims: bool) -> Value:
    axes = sorted(axes_of(axis, x.info.rank)) if x.info.rank or axis not in (0, -1) else []
    return kernel(op, x, axes=axes, keepdims=int(keepdims)) if axes else x


def _require_elements(x: Value, axis: Any) -> None:
    for index in axes_of(axis, x.info.rank) if x.info.rank else ():
        tape().require(at_most(1, shape_of(x)[index]), "an axis to reduce that is not empty")


def _sum_type(a: Any, dtype: Any) -> np.dtype[Any]:
    wide = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(dtype_of(a).kind, dtype_of(a))
    return np.dtype(wide if dtype is None else dtype)


def _total(op: str, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    return _reduce(op, value_of(a, _sum_type(a, dtype)), axis, keepdims)


def _extreme(op: str, a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Value:
    x = value_of(a)
    if initial is None:
        _require_elements(x, axis)
    result = _reduce(op, x, axis, keepdims)
    return result if initial is None else kernel(op[-3:], result, value_of(initial, dtype_of(a)))


def _truth(op: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    """By counting, which is right for an empty axis too."""
    found = value_of(a, np.dtype(bool))
    found = found if op == "any" else build().op("Not", found)
    exists = cast(_reduce("ReduceSum", cast(found, np.int64), axis, keepdims), bool)
    return exists if op == "any" else build().op("Not", exists)


def _position(op: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    x = value_of(a)
    if axis is None or not x.info.rank:
        flat = _position(op, Traced(build().reshape(x, (product(shape_of(x)),))), 0)
        return build().reshape(flat, (1,) * x.info.rank * keepdims)
    _require_elements(x, axis)
    return kernel(op, x, axis=axis_of(axis, x.info.rank), keepdims=int(keepdims))


def _along_first_axis(reduction: Any, a: Any, axis: Any = 0, **settings: Any) -> Any:
    """A ufunc's method, whose default axis is 0."""
    return reduction(a, axis, **{name: x for name, x in settings.items() if x is not None})


_REDUCTIONS: list[tuple[Any, ...]] = [
    (partial(_total, "ReduceSum"), np.add, np.sum),
    (partial(_total, "ReduceProd"), np.multiply, np.prod),
    (partial(_extreme, "ReduceMax"), np.maximum, np.max, np.amax),
    (partial(_extreme, "ReduceMin"), np.minimum, np.min, np.amin),
    (partial(_truth, "any"), np.logical_or, np.any),
    (partial(_truth, "all"), np.logical_and, np.all),
]
for _recorder, _ufunc, *_functions in _REDUCTIONS:
    FUNCTIONS |= dict.fromkeys(_functions, _recorder)
    FUNCTIONS[_ufunc.reduce] = partial(_along_first_axis, _recorder)
FUNCTIONS |= {np.argmax: partial(_position, "ArgMax"), np.argmin: partial(_position, "ArgMin")}


@traces(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return _reduce("ReduceSum", cast(value_of(a, np.dtype(bool)), np.int64), axis, keepdims)


@traces(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def _floats(a: Any, dtype: Any = None) -> Any:
    if dtype is None:
        dtype = dtype_of(a) if dtype_of(a).kind == "f" else np.float64
    require_option("the kind of dtype", np.dtype(dtype).kind, "f")
    return Traced(value_of(a, np.dtype(dtype)))


@traces(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    x = _floats(a, dtype).value
    _require_elements(x, axis)  # NumPy gives NaN, and onnxruntime 0
    return _reduce("ReduceMean", x, axis, keepdims)


@traces(np.var)
def var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    x = _floats(a, dtype)
    squares = np.square(x - x.mean(axis, keepdims=True))
    if not ddof:
        return squares.mean(axis, keepdims=keepdims)
    count = size_of(product([x.dims[index] for index in axes_of(axis, x.ndim)]))
    return squares.sum(axis, keepdims=keepdims) / np.maximum(count - ddof, 0).astype(x.dtype)  # type: ignore[operator]


@traces(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@traces(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _floats(x)
    if len(axes_of(axis, x.ndim)) != 1:
        require_option("ord", ord, None, "fro")
    if ord in (None, 2, "fro"):
        return _reduce("ReduceL2", x.value, axis, keepdims) if x.ndim else abs(x)
    if ord in (math.inf, -math.inf):
        sizes = abs(x)
        return (
            sizes.max(axis, keepdims=keepdims, initial=0) if ord > 0 else sizes.min(axis, keepdims=keepdims)
        )
    if ord == 0:
        return (x != 0).sum(axis, x.dtype, keepdims=keepdims)
    return (abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord)


@traces(np.cumsum)
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Value:
    x = value_of(np.ravel(a) if axis is None or not np.ndim(a) else a, _sum_type(a, dtype))
    return kernel("CumSum", x, axis=axis_of(axis or 0, x.info.rank))


FUNCTIONS[np.add.accumulate] = partial(_along_first_axis, cumsum)


@traces(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1) -> Traced:
    x: Any = array_of(a)
    before = (slice(None),) * axis_of(axis, x.ndim)
    for _ in range(n):
        x = (np.not_equal if x.dtype == bool else np.subtract)(
            x[(*before, slice(1, None))], x[(*before, slice(-1))]
        )
    return array_of(x)
