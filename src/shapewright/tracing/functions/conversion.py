"""Copies, changes of type, and questions about an array's shape or type."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays import Traced
from ..dispatch import traces
from ..memory import Layout
from ..operands import array_of, dtype_of, kind_of, require_option, value_of
from ..symbolic import Symbolic
from .layout import regrouped, view_or_copy


def _converted(a: Any, dtype: Any, order: Any, copy: bool | None) -> Traced:
    require_option("order", order, None, "K", "A", "C", "F")
    dtype = dtype_of(a) if dtype is None else np.dtype(dtype)
    layout = a.as_array().layout if isinstance(a, Traced) else Layout.DENSE
    scrambled = order == "F" or (layout is Layout.ANY and order != "C")
    if not copy and isinstance(a, Traced) and not a.is_scalar and a.dtype == dtype:
        if order not in ("C", "F") or (order == "C" and layout is Layout.DENSE):
            return a
        return view_or_copy(a, a.value, Layout.ANY if scrambled else Layout.DENSE)
    return Traced(value_of(a, dtype), Layout.ANY if scrambled else Layout.DENSE)


@traces(np.ndarray.astype, np.astype, blank=True)
def astype(x: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True) -> Traced:
    if not np.can_cast(dtype_of(x), dtype, casting):
        raise TypeError(
            f"cannot cast from {dtype_of(x)} to {np.dtype(dtype)} according to the rule {casting!r}"
        )
    result = _converted(x, dtype, order, copy)
    result.is_scalar = array_of(x).is_scalar
    return result


@traces(np.copy, blank=True)
def copy(a: Any, order: str = "K") -> Traced:
    return _converted(a, None, order, copy=True)


@traces(np.ndarray.copy, blank=True)
def copy_method(a: Any, order: str = "C") -> Traced:
    return astype(a, a.dtype, order)


@traces(np.array, blank=True)
def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: str = "K", ndmin: int = 0
) -> Traced:
    result = _converted(object, dtype, order, copy)
    return result if result.ndim >= ndmin else regrouped(result, (1,) * (ndmin - result.ndim) + result.dims)


@traces(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Traced:
    return _converted(a, dtype, order, copy)


@traces(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Traced:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@traces(np.result_type)
def result_type(*items: Any) -> np.dtype[Any]:
    kinds = [kind_of(item) if isinstance(item, Symbolic) else item for item in items]
    return np.result_type(
        *[kind() if kind is not item and isinstance(kind, type) else kind for kind, item in zip(kinds, items)]
    )


@traces(np.shape)
def shape(a: Any) -> tuple[Any, ...]:
    return array_of(a).shape


@traces(np.ndim)
def ndim(a: Any) -> int:
    return array_of(a).ndim


@traces(np.size)
def size(a: Any, axis: int | None = None) -> Any:
    return array_of(a).size if axis is None else array_of(a).shape[axis]
