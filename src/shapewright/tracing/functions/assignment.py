"""Writing to an array, and so to every view that shares its memory."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ...dims import Shape, equal, product
from ...graph import Value
from ..arrays import Traced
from ..dispatch import traces
from ..kernels import kernel
from ..operands import common_type, dtype_of, shape_of, value_of
from ..symbolic import is_weak
from ..tape import build, tape, untraceable
from .indexing import look_up, picks_of, spelled_out, view_of
from .layout import stretched


def _writable(target: Any) -> Traced:
    if not isinstance(target, Traced):
        raise untraceable(
            "cannot write traced values to a plain NumPy array",
            "write `a = a + x` for `a += x`, or assign into an array from np.zeros, np.empty or np.copy",
        )
    if target.is_scalar:
        raise TypeError(f"'numpy.{target.dtype}' object does not support item assignment")
    target.memory.leave_numpy()
    return target.as_array()


def _fitted(item: Any, dtype: np.dtype[Any], shape: Shape) -> Value:
    value = value_of(item, dtype)
    dims = shape_of(value)
    spare = max(len(dims) - len(shape), 0)
    for dim in dims[:spare]:
        tape().require(equal(dim, 1), "no more axes in the value than in its place")
    return stretched(build().reshape(value, dims[spare:]), shape)


@traces(operator.setitem)
def setitem(a: Any, index: Any, item: Any) -> None:
    x = _writable(a)
    if _is_mask(index) and np.ndim(item) == 0:
        mask = value_of(index)
        for size, wanted in zip(shape_of(mask), x.dims[: mask.info.rank], strict=True):
            tape().require(equal(size, wanted), "a mask of the array's own shape")
        mask = build().reshape(mask, shape_of(mask) + (1,) * (x.ndim - mask.info.rank))
        return x.store(kernel("Where", mask, value_of(item, x.dtype), x.value))
    entries = spelled_out(index, x.dims)
    picks = picks_of(entries)
    if picks is None:
        return x.store(_scattered(x, entries, item))
    # `x[i] += y` has written through the view `x[i]` already.
    if not (isinstance(item, Traced) and item.is_view(x, picks)):
        view = view_of(x, picks)
        view.store(_fitted(item, x.dtype, view.dims))


def _is_mask(index: Any) -> bool:
    return isinstance(index, np.ndarray) and index.dtype == bool


def _scattered(x: Traced, entries: list[Any], item: Any) -> Value:
    size = product(x.dims)
    places = look_up(build().reshape(build().arange(0, size), x.dims), entries)
    new, count = _fitted(item, x.dtype, shape_of(places)), product(shape_of(places))
    flat = [build().reshape(*pair) for pair in [(x.value, (size,)), (places, (count, 1)), (new, (count,))]]
    return build().reshape(build().op("ScatterND", *flat), x.dims)


@traces(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    x = _writable(dst)
    dtype = common_type(x, src) if is_weak(src) else dtype_of(src)
    if not np.can_cast(dtype, x.dtype, casting):
        raise TypeError(f"cannot cast from {dtype} to {x.dtype} according to the rule {casting!r}")
    new = _fitted(src, x.dtype, x.dims)
    x.store(new if where is True else kernel("Where", _fitted(where, np.dtype(bool), x.dims), new, x.value))
