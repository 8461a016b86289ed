"""Patterns, shapes and options as callers write them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from ..dims import Dim, Expr, Facts, Shape, at_most, format_shape, parse_dim, symbol, symbols_of
from ..errors import TooComplex, UsageError
from .grammar import DIALECTS

MAX_RANK = 256


def _is_scalar(value: object) -> bool:
    return not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0


def read_list(items: Any, what: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping | Set) or _is_scalar(items):
        raise UsageError(f"{what} must be a list, not {items!r}", hint='for example ["batch", 3, 4]')
    dims = list(islice(items, MAX_RANK + 1))
    if len(dims) > MAX_RANK:
        raise TooComplex(f"{what} has more than {MAX_RANK} entries")
    return dims


def read_dim(item: Any, what: str) -> Dim:
    """An integer of any type, text, a dim, or a tracer's size, which holds its dim as `.dim`."""
    if isinstance(item, str):
        return parse_dim(item)
    if not isinstance(item, bool):
        for dim in item, getattr(item, "dim", None):
            if isinstance(dim, int | Expr):
                return dim
        with suppress(TypeError):
            return operator.index(item)
    raise UsageError(f"{what} holds {item!r}, which is neither a whole number nor a name")


def read_pattern(pattern: Any) -> Shape:
    entries = [pattern] if _is_scalar(pattern) else read_list(pattern, "the pattern")
    return tuple(read_dim(entry, "the pattern") for entry in entries)


def read_shape(facts: Facts, shape: object) -> Shape:
    """An unnamed size, None or "?", is named for its axis."""
    items = read_list(shape, "the shape")
    unnamed = [item is None or (isinstance(item, str) and item == "?") for item in items]
    dims = [None if blank else read_dim(item, "the shape") for item, blank in zip(items, unnamed)]
    taken = symbols_of(*dims)
    sizes = []
    for axis, dim in enumerate(dims):
        if dim is None:
            name = f"axis_{axis}"
            while name in taken:
                name += "_"
            dim = symbol(name)
        if facts.upper(dim) < 0:
            raise UsageError(
                f"the shape has the negative size {dim} on axis {axis}",
                hint="give an unknown size as a name or None",
            )
        if facts.lower(dim) < 0:
            facts.assume(at_most(0, dim))
        sizes.append(dim)
    return tuple(sizes)


def read_options(dialect: str, options: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(dialect, str) or dialect not in DIALECTS:
        raise UsageError(f"there is no dialect {dialect!r}", hint=f"choose from {', '.join(DIALECTS)}")
    allowed = "input_order" if dialect == "ngraph-v0" else DIALECTS[dialect].flag
    read: dict[str, Any] = {}
    for name, value in options.items():
        if name != allowed:
            hint = f"its option is {allowed}" if allowed else "it has none"
            raise UsageError(f"the dialect {dialect} has no option {name}", hint=hint)
        if name != "input_order":
            if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
                raise UsageError(f"{name} must be True or False, not {value!r}")
            read[name] = bool(value)
        elif value is not None:
            read[name] = tuple(read_dim(axis, name) for axis in read_list(value, name))
            if symbols_of(*read[name]):
                raise UsageError(f"input_order must hold axis numbers, not {format_shape(read[name])}")
    return read
