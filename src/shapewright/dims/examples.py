"""Sizes that meet conditions: some to try a model at, and the closest to any others."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from .conditions import Condition
from .solving import nearest_sizes

_MAX_HALVINGS = 64
_UNLIKELY = (37, 43, 53, 59, 61, 67, 71, 73)
"""Primes, so that they are not mistaken for one another or for a model's own sizes."""


class _Move(NamedTuple):
    name: str
    size: int
    distance: int
    order: int


def example_sizes(
    names: Sequence[str], conditions: Sequence[Condition], fixed: Mapping[str, int] | None = None
) -> dict[str, int]:
    """A size for each name that meets `conditions`, as far as moving one dim at a time can."""
    fixed = fixed or {}
    sizes = {name: _UNLIKELY[index % len(_UNLIKELY)] for index, name in enumerate(names)} | dict(fixed)
    return _moved_singly(conditions, sizes, fixed, lambda move: (-move.order, -move.size))


def all_hold(conditions: Sequence[Condition], sizes: Mapping[str, int]) -> bool:
    """Returns whether `sizes` meet every condition that they decide."""
    return all(c.holds(sizes) for c in conditions if c.symbols <= sizes.keys())


def closest(
    conditions: Sequence[Condition], sizes: Mapping[str, int], kept: Collection[str] = ()
) -> dict[str, int]:
    """Returns sizes near `sizes` that meet `conditions`, or else the best that moving single dims finds.

    Where no single dim can mend a condition, as for `past + seq <= 48` at 128 each, its dims are halved.
    The script of `explain`'s page does the same.
    """
    first = moved = _moved_singly(conditions, sizes, kept, _shortest_first)
    for _ in range(_MAX_HALVINGS):
        broken = [condition for condition in conditions if not all_hold([condition], moved)]
        if not broken:
            return moved
        names = {name for condition in broken for name in condition.symbols if name not in kept}
        halves = {name: moved[name] // 2 for name in names if moved[name] > 1}
        if not halves:
            break
        moved = _moved_singly(conditions, moved | halves, kept, _shortest_first)
    return first


def _shortest_first(move: _Move) -> tuple[int, ...]:
    return move.distance, -move.order, move.size


def _moved_singly(
    conditions: Sequence[Condition],
    sizes: Mapping[str, int],
    kept: Collection[str],
    rank: Callable[[_Move], tuple[int, ...]],
) -> dict[str, int]:
    """Makes the move of the least `rank`, until no single dim can mend a condition."""
    moved = dict(sizes)
    for _ in range(2 * len(moved)):
        moves = [
            _Move(name, size, abs(size - moved[name]), order)
            for order, (name, near) in enumerate(nearest_sizes(conditions, moved).items())
            for size in near
            if name not in kept
        ]
        if not moves:
            break
        move = min(moves, key=rank)
        moved[move.name] = move.size
    return moved
