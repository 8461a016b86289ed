"""Numbers that nobody would type, but that a short formula of a length gives to the last bit."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache

import numpy as np

from ...graph import Array

_LAST_BIT = 1.3e-7
"""Relative, in float32. It keeps the chance that a learned scalar fits some formula under 1 in 10,000."""
_TYPED_DIGITS = 3
_NEGLIGIBLE = 1e-30
"""Below this it is a guard against zero, and its powers would overflow."""
WHITE = 255
_FACTORS = (1, 2, 3, 4, 5, 10, 0.5, 0.25, 0.1, 0.01, 0.001, math.pi, 2 * math.pi, math.pi / 2)
_TRAINED_LENGTHS = tuple(2**power for power in range(5, 16))
_FAMILIAR = (2, 3, 5, 6, 10, math.pi, 2 * math.pi, math.pi / 2)

_CURVES: dict[str, Callable[[int], float]] = {
    "{}": float,
    "({} - 1)": lambda n: n - 1,
    "({} + 1)": lambda n: n + 1,
    "{}**2": lambda n: n * n,
    "({0}/({0} - 1))": lambda n: n / (n - 1),
    "log({})": math.log,
    "log({} + 1)": math.log1p,
    "log2({})": math.log2,
    "log10({})": math.log10,
}


def _close(a: float, b: float, tolerance: float = _LAST_BIT) -> bool:
    return abs(a - b) <= tolerance * abs(b)


def _is_typed(number: float) -> bool:
    """Whether it is whole, or has a few digits only."""
    return number % 1 == 0 or _close(number, float(f"{number:.{_TYPED_DIGITS}g}"))


def is_familiar(number: float, fixed: Collection[int]) -> bool:
    """Whether it is typed, or is a plain function of a well-known constant or of a `fixed` size."""
    if number < _NEGLIGIBLE or _is_typed(number) or _close(1 / number, WHITE):
        return True
    powers = (number**power for power in (1, -1, 2, -2, -4))
    return any(
        (round(base) in fixed and _close(base, round(base), 1e-6))
        or any(_close(base, n, 1e-6) for n in _FAMILIAR)
        for base in powers
    )


@lru_cache(maxsize=64)
def _formulas(size: int, channels: tuple[int, ...]) -> tuple[list[str], Array]:
    found = {}
    for factor in (*_FACTORS, *channels):
        times = f"{factor:.4g}*" * (factor != 1)
        for text, curve in _CURVES.items():
            found[times + text] = factor * curve(size)
            found[f"{factor:.4g}/{text}"] = factor / curve(size)
            found[f"1/({times}{text})"] = 1 / (factor * curve(size))
        for text, square in (f"{times}{{}}", factor * size), (f"{{}}/{factor:.4g}", size / factor):
            found[f"sqrt({text})"], found[f"1/sqrt({text})"] = square**0.5, square**-0.5
    for trained in _TRAINED_LENGTHS:
        found[f"{{}}/{trained}"], found[f"{trained}/{{}}"] = size / trained, trained / size
        found[f"log({{}})/log({trained})"] = math.log(size, trained)
    return list(found), np.array(list(found.values()))


def formula_for(number: float, sizes: Mapping[str, int], channels: Iterable[int]) -> tuple[str, str] | None:
    """A formula that gives `number`, and the key of `sizes` that it is a function of."""
    for name, size in sizes.items():
        texts, values = _formulas(size, tuple(channels))
        for index in np.flatnonzero(abs(values - number) <= _LAST_BIT * values):
            return texts[index].format(name if name.isidentifier() else f"({name})"), name
    return None


def formula_of_two(number: float, sizes: Mapping[str, int]) -> str | None:
    """The same for the two sides of an image."""
    (a, first), (b, second) = sizes.items()
    if not first or not second:
        return None
    found = {f"{a}/{b}": first / second, f"hypot({a}, {b})": math.hypot(first, second)}
    found |= {f"1/({text})": 1 / value for text, value in found.items()}
    return next((text for text, value in found.items() if _close(number, value)), None)
