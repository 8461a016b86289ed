"""Choosing among elements: where, clip, triangles and sorting."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ...dims import at_most
from ...graph import Value
from ..arrays import Traced
from ..dispatch import FUNCTIONS, traces
from ..kernels import kernel, widened
from ..operands import axis_of, cast, common_type, dim_of, dtype_of, require_option, shape_of, value_of
from ..tape import build, tape

_MISSING = object()


@traces(np.where)
def where(condition: Any, x: Any = _MISSING, y: Any = _MISSING) -> Any:
    if x is _MISSING and y is _MISSING:
        return nonzero(condition)
    dtype = common_type(x, y)
    # Unlike a ufunc, `where` wraps a Python integer that the type cannot hold.
    x, y = (np.array(item).astype(dtype) if type(item) is int else item for item in (x, y))
    return kernel("Where", value_of(condition, np.dtype(bool)), value_of(x, dtype), value_of(y, dtype))


@traces(np.nonzero)
def nonzero(a: Any) -> tuple[Traced, ...]:
    return tuple(Traced(_positions(a)))


def _positions(a: Any) -> Value:
    mask = value_of(a, np.dtype(bool))
    if not mask.info.rank:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    return build().op("NonZero", mask)


@traces(np.argwhere)
def argwhere(a: Any) -> Value:
    return build().transpose(_positions(a), (1, 0))


@traces(np.flatnonzero)
def flatnonzero(a: Any) -> Traced:
    return nonzero(np.ravel(a))[0]


@traces(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Value:
    low, high = a_min if min is None else min, a_max if max is None else max
    if dtype_of(a).kind in "iu":  # a Python integer beyond the type's range limits nothing
        limits = np.iinfo(dtype_of(a))
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    given = {name: limit for name, limit in {"min": low, "max": high}.items() if limit is not None}
    dtype = common_type(Traced(value_of(a)), *given.values())
    x, values = value_of(a, dtype), {name: value_of(limit, dtype) for name, limit in given.items()}
    # A Clip's missing limit is the greatest finite number, which would clip an infinity.
    if len(values) == 2 and not any(limit.info.rank for limit in values.values()):
        return kernel("Clip", x, **values)
    for name, limit in values.items():
        x = kernel("Max" if name == "min" else "Min", x, limit)
    return x


@traces(np.nan_to_num)
def nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Value:
    if x.dtype.kind != "f":
        return value_of(x)
    most = np.finfo(x.dtype).max
    fills = nan, most if posinf is None else posinf, -most if neginf is None else neginf
    result = x
    for found, fill in zip((np.isnan(x), x == np.inf, x == -np.inf), fills):
        result = np.where(found, x.dtype.type(fill), result)
    return value_of(result)


def _triangle(upper: int, m: Any, k: Any = 0) -> Value:
    x = value_of(m)
    if x.info.rank == 1:
        x = build().expand(x, shape_of(x) * 2)
    return kernel("Trilu", x, k=dim_of(k) or None, upper=upper)


FUNCTIONS |= {np.tril: partial(_triangle, 0), np.triu: partial(_triangle, 1)}


def _sorted(part: int, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Value:
    """TopK keeps equal elements in their order, which every `kind` allows."""
    require_option("kind", kind, None, "quicksort", "mergesort", "heapsort", "stable")
    x = value_of(np.ravel(a) if axis is None else a)
    axis = axis_of(axis or 0, x.info.rank)
    tape().require(at_most(1, shape_of(x)[axis]), "an axis to sort that is not empty")
    values, indices = build().ops("TopK", 2, widened("TopK", x), k=(shape_of(x)[axis],), axis=axis, largest=0)
    return indices if part else cast(values, dtype_of(a))


FUNCTIONS |= {np.sort: partial(_sorted, 0), np.argsort: partial(_sorted, 1)}
