"""Rewriting the dims in an info."""

from __future__ import annotations

from collections.abc import Callable

from ..dims import Dim, Expr
from ..graph import Info, Scalar, Scaled


def map_dims(info: Info, change: Callable[[Dim], Dim]) -> Info:
    """`info` with `change` applied to its shape, values, extent, length and items."""
    return Info(
        info.dtype,
        info.shape and tuple(map(change, info.shape)),
        info.data and tuple([_mapped(value, change) for value in info.data]),
        info.container,
        info.items and tuple([map_dims(item, change) for item in info.items]),
        info.extent and (change(info.extent[0]), change(info.extent[1])),
        info.counting,
        info.length and change(info.length),
    )


def _mapped(value: Scalar, change: Callable[[Dim], Dim]) -> Scalar:
    if isinstance(value, Scaled):
        dim = change(value.dim)
        return float(dim * value.factor) if isinstance(dim, int) else Scaled(dim, value.factor)
    return change(value) if isinstance(value, Expr) else value
