"""The one cutter of axes: a reshape groups adjacent factors, and cuts one where an axis ends inside it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from .expr import Dim, divide_exactly, product

Factor = TypeVar("Factor")


def quotient(top: Dim, bottom: Dim) -> Dim | None:
    """Returns `top / bottom` if that is exact."""
    if type(top) is int and type(bottom) is int:  # by far the commonest
        return None if not bottom or top % bottom else top // bottom
    return divide_exactly(top, bottom)


def take_axis(
    factors: deque[Factor],
    size: Dim,
    size_of: Callable[[Factor], Dim],
    cut: Callable[[Factor, Dim, Dim], tuple[Factor, Factor]],
) -> tuple[list[Factor], bool]:
    """Takes the leading `factors` that make an axis of `size`. Returns them, and whether they fit it.

    `cut(factor, outer, inner)` gives the two parts of a factor in which the axis ends.
    """
    taken: list[Factor] = []
    while size != 1:
        if not factors:
            return taken, False
        factor = factors.popleft()
        own = size_of(factor)
        if (rest := quotient(size, own)) is not None:
            taken.append(factor)
            size = rest
        elif (rest := quotient(own, size)) is not None:
            outer, inner = cut(factor, size, rest)
            factors.appendleft(inner)
            return [*taken, outer], True
        else:
            return [*taken, factor], False
    return taken, True


def axes_at(shape: Sequence[Dim], start: Dim) -> list[tuple[int, Dim]]:
    """Returns each axis in which a factor can begin that has `start` elements outside it.

    With each comes the part of the axis that lies outside that factor.
    """
    found = []
    for axis, size in enumerate(shape):
        outer = quotient(start, product(shape[:axis]))
        if outer is not None and quotient(size, outer) is not None:
            found.append((axis, outer))
    return found
