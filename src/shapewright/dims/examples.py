"""Sizes at which to try a model out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .conditions import Condition
from .solving import nearest_sizes

_UNLIKELY = (37, 43, 53, 59, 61, 67, 71, 73)
"""Primes, so that they are not mistaken for one another or for a model's own sizes."""


def example_sizes(
    names: Sequence[str], conditions: Sequence[Condition], fixed: Mapping[str, int] | None = None
) -> dict[str, int]:
    """A size for each name that meets `conditions`, as far as moving one dim at a time can."""
    fixed = fixed or {}
    sizes = {name: _UNLIKELY[index % len(_UNLIKELY)] for index, name in enumerate(names)} | dict(fixed)
    for _ in range(2 * len(names)):
        moves = [
            (name, near)
            for name, near in nearest_sizes(conditions, sizes).items()
            if near and name not in fixed
        ]
        if not moves:
            break
        name, near = moves[-1]
        sizes[name] = max(near)
    return sizes
