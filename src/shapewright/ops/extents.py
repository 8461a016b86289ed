"""The least and the greatest element of integer tensors, which is what bounds an index."""

from __future__ import annotations

from collections.abc import Sequence

from ..dims import Dim, Expr, Facts
from ..graph import Info, dtypes

Extent = tuple[Dim, Dim]


def extent_of(x: Info) -> Extent | None:
    if not x.data or x.dtype not in dtypes.INTEGERS:
        return x.extent
    numbers = [value for value in x.data if isinstance(value, int)]
    if len(numbers) == len(x.data):
        return min(numbers), max(numbers)
    first = x.data[0]
    return (first, first) if isinstance(first, Expr) and len(set(x.data)) == 1 else None


def is_counting(x: Info) -> bool:
    if not x.data or not isinstance(first := x.data[0], int):
        return x.counting
    return x.data == tuple(range(first, first + len(x.data)))


def _are_independent(a: Info, b: Info) -> bool:
    """Whether every element of one meets every element of the other."""
    return all(1 in pair for pair in zip(reversed(a.dims), reversed(b.dims)))


def combined(facts: Facts, name: str, inputs: Sequence[Info]) -> tuple[Extent | None, bool]:
    """The extent of an elementwise op's result, and whether that counts up by one."""
    if len(inputs) != 2 or not (inputs[0].extent or inputs[1].extent):
        return None, False
    a, b = map(extent_of, inputs)
    if a is None or b is None or not (a[0] == a[1] or b[0] == b[1] or _are_independent(*inputs)):
        return None, False
    shifted = [is_counting(x) and set(other.dims) <= {1} for x, other in (inputs, inputs[::-1])]
    if name == "Add":
        return (a[0] + b[0], a[1] + b[1]), any(shifted)
    if name == "Sub":
        return (a[0] - b[1], a[1] - b[0]), shifted[0]
    if name in ("Min", "Max"):
        pick = facts.min if name == "Min" else facts.max
        return (pick(a[0], b[0]), pick(a[1], b[1])), False
    if facts.lower(a[0]) >= 0 and facts.lower(b[0]) >= (name == "Div"):
        if name == "Mul":
            return (a[0] * b[0], a[1] * b[1]), False
        if name == "Div":
            return (a[0] // b[1], a[1] // b[0]), False
    return None, False
