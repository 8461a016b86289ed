"""The ways to spell a change of shape. These are pure functions of dims."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..dims import Dim, Facts, Shape, product


class Target(NamedTuple):
    pattern: Shape
    allowzero: bool


def exact_targets(facts: Facts, source: Shape | None, shape: Shape, opset: int) -> Iterator[Target]:
    """The Reshape targets that give `shape` at every size, empty ones included. The plainest come first."""
    filled = [facts.lower(dim) >= 1 for dim in shape]
    if all(filled) or opset >= 14:
        yield Target(shape, not all(filled))
    own = (*(source or ()), *[None] * len(shape))
    copied = tuple(
        [0 if dim == old and (type(dim) is not int or not dim) else dim for dim, old in zip(shape, own)]
    )
    # Without allowzero, an entry that turns out to be 0 copies the source's axis.
    if all(is_filled or dim == old for is_filled, dim, old in zip(filled, shape, own)):
        yield Target(copied, False)
    for hole, dim in enumerate(shape):
        if (type(dim) is not int or not dim) and all(filled[:hole] + filled[hole + 1 :]):
            for entries in copied, shape:
                yield Target((*entries[:hole], -1, *entries[hole + 1 :]), False)


def plain_regrouping(facts: Facts, source: Shape, shape: Shape) -> tuple[str, dict[str, Any]] | None:
    """The Unsqueeze, Squeeze or Flatten that gives `shape`. These need no sizes."""
    if axes := _added_ones(source, shape):
        return "Unsqueeze", {"axes": axes}
    if axes := _added_ones(shape, source):
        return "Squeeze", {"axes": axes}
    for axis in range(len(source) + 1) if len(shape) == 2 else ():
        if facts.eq(product(source[:axis]), shape[0]) and facts.eq(product(source[axis:]), shape[1]):
            return "Flatten", {"axis": axis}
    return None


def _added_ones(short: Shape, long: Shape) -> tuple[int, ...] | None:
    axes: list[int] = []
    for axis, dim in enumerate(long):
        if short[axis - len(axes) :][:1] != (dim,):
            if dim != 1:
                return None
            axes.append(axis)
    return tuple(axes) if len(short) + len(axes) == len(long) else None


def expand_targets(source: Shape, shape: Shape) -> list[Shape]:
    """The Expand targets that give `shape`: a size that the source has already may be 1."""
    own: tuple[Dim, ...] = (1,) * (len(shape) - len(source)) + source
    sparse = tuple([1 if dim == old else dim for dim, old in zip(shape, own)])
    spare = next((axis for axis, dim in enumerate(sparse) if dim != 1), 0) if len(source) == len(shape) else 0
    return [sparse, shape, sparse[spare:], shape[spare:]]
