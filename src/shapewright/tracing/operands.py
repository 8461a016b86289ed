"""Reads the arguments of NumPy's functions: arrays, sizes, shapes and types."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..dims import Dim, Expr, Shape, at_most
from ..graph import Value
from .arrays import Traced
from .memory import layout_of
from .sizes import Number, Size
from .symbolic import Symbolic, is_weak
from .tables import symbols_in
from .tape import build, element_type, tape, untraceable


def array_of(item: Any) -> Traced:
    if isinstance(item, Traced):
        return item.as_array()
    if isinstance(item, Number):
        return Traced(item.value, is_scalar=True)
    if symbols_in(item):
        return Traced(value_of(item))
    real = np.asarray(item)
    array = Traced(real, layout_of(real))
    array.memory.is_lent = True
    return array


def value_of(item: Any, dtype: Any = None) -> Value:
    """`item` converted to `dtype`, as NumPy would."""
    if isinstance(item, Symbolic) and item.known is None:
        if isinstance(item, Size) and dtype is not None and dtype.kind in "iu" and dtype.itemsize < 4:
            limits = np.iinfo(dtype)
            for relation in at_most(int(limits.min), item.dim), at_most(item.dim, int(limits.max)):
                tape().require(relation, f"a size that fits {dtype}")
        return cast(item.value, dtype)
    if isinstance(item, Symbolic) or not symbols_in(item):
        with np.errstate(all="ignore"):
            return tape().constant(np.asarray(item.known if isinstance(item, Symbolic) else item, dtype))
    if all(isinstance(part, Size) or type(part) is int for part in item):
        return cast(build().vector(dims_of(item)), dtype)
    dtype = dtype_of(item) if dtype is None else dtype
    parts = [value_of(part, dtype) for part in item]
    return build().concat([build().reshape(part, (1, *part.info.dims)) for part in parts], 0)


def cast(value: Value, dtype: Any) -> Value:
    return value if dtype is None else build().cast(value, element_type(dtype))


def dtype_of(item: Any) -> np.dtype[Any]:
    """The type that `np.asarray(item)` would have."""
    if isinstance(item, Number):
        return np.dtype(np.int64 if isinstance(item, Size) else np.float64)
    if isinstance(item, np.ndarray | np.generic):
        return item.dtype
    return np.result_type(*map(dtype_of, item)) if symbols_in(item) else np.asarray(item).dtype


def kind_of(item: Any) -> Any:
    """Its dtype; or `int` or `float` for a Python number, whose width does not count in a promotion."""
    dtype = np.dtype(int) if type(item) is int else dtype_of(item)
    return {"i": int, "f": float}.get(dtype.kind, dtype) if is_weak(item) else dtype


def common_type(*items: Any) -> np.dtype[Any]:
    return np.result_type(*[kind() if isinstance(kind, type) else kind for kind in map(kind_of, items)])


def dim_of(item: Any) -> Dim:
    if isinstance(item, Size):
        return item.tape.simple(item.dim)
    if isinstance(item, Traced) and item.known is None:
        entries = item.entries()
        if entries is None or len(entries) != 1:
            raise untraceable(
                f"a size or a bound is a {item!r}, which is no whole number that the shapes determine",
                "compute it from .shape with + - * // %, or select with np.where or an index array",
            )
        return tape().simple(entries[0])
    return item if isinstance(item, Expr) else operator.index(item)


def is_sequence(item: Any) -> bool:
    return isinstance(item, Sequence) or getattr(item, "ndim", 0) > 0


def dims_of(item: Any) -> Shape:
    """A shape, which may be spelled as one size."""
    return tuple(map(dim_of, item)) if is_sequence(item) else (dim_of(item),)


def sizes_of(item: Any) -> Shape:
    """`dims_of`, where none may be negative."""
    dims = dims_of(item)
    for dim in dims:
        tape().require(at_most(0, dim), "a size that is not negative")
    return dims


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """None means all of them."""
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)


def axis_of(axis: Any, rank: int) -> int:
    return axes_of(operator.index(axis), rank)[0]


def shape_of(value: Value) -> Shape:
    return tuple(map(tape().simple, value.info.dims))


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def require_option(name: str, given: object, *supported: object) -> None:
    if not any(type(given) is type(option) and given == option for option in supported):
        raise untraceable(
            f"cannot trace {name}={given!r}", f"the supported values are {', '.join(map(repr, supported))}"
        )
