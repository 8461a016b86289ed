"""The ways to spell a change of shape. These are pure functions of dims."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..dims import Dim, Facts, Shape, divide_exactly, product
from .emitter import is_static


class Target(NamedTuple):
    pattern: Shape
    allowzero: bool


class Regrouping(NamedTuple):
    targets: list[Target]
    """The Reshape targets that are right at every size, empty ones included. The plainest come first."""
    plain: tuple[str, dict[str, Any]] | None
    """The Unsqueeze, Squeeze or Flatten that does it, if no target is a constant."""
    is_free: bool
    """Whether it takes no sizes at run time."""


def regrouping(facts: Facts, source: Shape | None, shape: Shape, opset: int) -> Regrouping:
    targets = []
    for target in _exact_targets(facts, source, shape, opset):
        if is_static(target.pattern):
            return Regrouping([target], None, True)
        targets.append(target)
    plain = None if source is None else _plain_regrouping(facts, source, shape)
    if plain and plain[0] == "Flatten" and opset < 9:  # until then it took only floats
        plain = None
    return Regrouping(targets, plain, plain is not None)


def copying(source: Shape | None, shape: Shape) -> Target:
    """`shape`, with 0 for each dim that the source has on the same axis."""
    own = (*(source or ()), *[None] * len(shape))
    return Target(
        tuple([0 if dim == old and type(dim) is not int else dim for dim, old in zip(shape, own)]), False
    )


def _exact_targets(facts: Facts, source: Shape | None, shape: Shape, opset: int) -> Iterator[Target]:
    may_be_empty = [axis for axis, dim in enumerate(shape) if facts.lower(dim) < 1]
    if not may_be_empty or opset >= 14:
        yield Target(shape, bool(may_be_empty))
    own, copied = (*(source or ()), *[None] * len(shape)), copying(source, shape).pattern
    # Without allowzero, an entry that turns out to be 0 copies the source's axis.
    if all(_is_empty_with(facts, shape[axis], own[axis]) for axis in may_be_empty):
        yield Target(copied, False)
    for hole, dim in enumerate(shape) if len(may_be_empty) < 2 else ():
        if (type(dim) is not int or not dim) and may_be_empty in ([], [hole]):
            for entries in copied, shape:
                yield Target((*entries[:hole], -1, *entries[hole + 1 :]), False)


def _is_empty_with(facts: Facts, dim: Dim, other: Dim | None) -> bool:
    """Whether `other` is 0 wherever `dim` is."""
    times = 1 if dim == other else None if other is None else divide_exactly(dim, other)
    return times is not None and facts.lower(times) >= 1


def _plain_regrouping(facts: Facts, source: Shape, shape: Shape) -> tuple[str, dict[str, Any]] | None:
    if axes := _added_ones(source, shape):
        return "Unsqueeze", {"axes": axes}
    if axes := _added_ones(shape, source):
        return "Squeeze", {"axes": axes}
    for axis in range(len(source) + 1) if len(shape) == 2 else ():
        if facts.eq(product(source[:axis]), shape[0]) and facts.eq(product(source[axis:]), shape[1]):
            return "Flatten", {"axis": axis}
    return None


def _added_ones(short: Shape, long: Shape) -> tuple[int, ...] | None:
    if len(long) - len(short) not in range(1, long.count(1) + 1):
        return None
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
