"""Rewriting the dims in an info."""

from __future__ import annotations

from collections.abc import Callable

from ..dims import Dim, Expr
from ..graph import Info, Scalar, Scaled


def map_dims(info: Info, change: Callable[[Dim], Dim]) -> Info:
    """`info` with `change` applied to its shape, values, extent, length and items."""
    dtype, shape, data, container, items, extent, counting, length = info
    changed = shape and tuple(map(change, shape))
    if changed == shape and not (data or items or extent or length):
        return info
    return Info(
        dtype,
        changed,
        data and tuple([value if type(value) is int else _mapped(value, change) for value in data]),
        container,
        items and tuple([map_dims(item, change) for item in items]),
        extent and (change(extent[0]), change(extent[1])),
        counting,
        length and change(length),
    )


def _mapped(value: Scalar, change: Callable[[Dim], Dim]) -> Scalar:
    if isinstance(value, Scaled):
        dim = change(value.dim)
        return float(dim * value.factor) if isinstance(dim, int) else Scaled(dim, value.factor)
    return change(value) if isinstance(value, Expr) else value
