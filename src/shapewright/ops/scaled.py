"""Sizes that pass through floats. A result is followed only where rounding cannot change it at any size.

A `Scaled` is one of two things. It is exact if float32 holds it, as it does `n / 4 + 1`. Or it is a quotient
that was rounded, such as `n / 3`: its floor and its ceiling are still those of the fraction, and nothing
else is known of it. Sizes, and products of sizes, are taken to be under 8 million; float32 itself skips
whole numbers from twice that on.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from ..dims import Atom, Dim, Expr, Facts, divide_exactly, product
from ..graph import Scalar, Scaled

_LARGEST_OFFSET = 1 << 18
"""Of the number that is added to a size."""
_LARGEST_SIDE = 1 << 16
"""Of an image."""
_LARGEST_FACTOR = 2.0**40


def as_float(dim: Dim) -> float | Scaled:
    return float(dim) if isinstance(dim, int) else Scaled(dim, Fraction(1))


def _is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


def _growth(dim: Dim) -> float:
    """Returns about how many times as large as a size `dim` can be."""
    if isinstance(dim, int):
        return 0 if abs(dim) <= _LARGEST_OFFSET else math.inf
    terms = [abs(weight) * math.prod(map(_atom_growth, atoms)) for atoms, weight in dim.terms]
    return max(_growth(dim.const), *terms)


def _atom_growth(atom: Atom) -> float:
    if atom.kind == "floor" and isinstance(atom.args[1], int):
        return _growth(atom.args[0]) / atom.args[1]
    return max(map(_growth, atom.args), default=1)


def _is_exact(value: Scaled) -> bool:
    top = value.dim * value.factor.numerator
    if not _is_power_of_two(value.factor.denominator):
        return False
    if isinstance(top, int):
        return float(np.float32(top)) == top
    shared = math.gcd(top.content, top.const)
    return _growth(divide_exactly(top, shared & -shared) or top) <= 2


def is_followed(value: Scaled) -> bool:
    """Returns whether the float has the floor and the ceiling of the fraction that it stands for."""
    if _is_power_of_two(value.factor.denominator):
        return _is_exact(value)
    return _growth(value.dim * value.factor.numerator) <= 1


def _followed(dim: Dim, factor: Fraction) -> Scalar:
    """Returns the result of a step in lowest terms, or None if rounding may have moved it too far."""
    if isinstance(dim, int):
        return float(dim * factor) if _is_power_of_two(factor.denominator) else None
    shared = math.gcd(dim.content, dim.const, factor.denominator)
    value = Scaled(divide_exactly(dim, shared) or dim, factor * shared)
    return value if is_followed(value) else None


def floor_of(value: Scaled) -> Dim:
    return value.dim * value.factor.numerator // value.factor.denominator


def whole(value: Scalar) -> Dim | None:
    if isinstance(value, Scaled):
        return floor_of(value) if value.factor.denominator == 1 and _is_exact(value) else None
    if isinstance(value, float):
        return int(value) if value.is_integer() else None
    return value


def _scaled(value: float | Scaled) -> Scaled | None:
    if isinstance(value, Scaled):
        return value
    is_short = abs(value) < _LARGEST_FACTOR and (value * 1024).is_integer()
    return Scaled(1, Fraction(value)) if is_short else None


def _times(a: Any, b: Any, divide: bool = False) -> Scalar:
    if isinstance(b, Scaled):
        if divide:
            return None
        a, b = b, a
    if isinstance(b, Scaled):
        return _followed(a.dim * b.dim, a.factor * b.factor) if _is_exact(a) and _is_exact(b) else None
    if not 1 / _LARGEST_FACTOR < abs(b) < _LARGEST_FACTOR:
        return None
    factor = 1 / Fraction(b) if divide else Fraction(b)
    keeps_digits = _is_power_of_two(abs(factor.numerator) * factor.denominator)
    return _followed(a.dim, a.factor * factor) if keeps_digits or _is_exact(a) else None


def _plus(a: Any, b: Any, sign: int) -> Scalar:
    adds_whole_number = any(isinstance(x, float) and x.is_integer() for x in (a, b))
    a, b = _scaled(a), _scaled(b)
    if a is None or b is None or not (adds_whole_number or (_is_exact(a) and _is_exact(b))):
        return None
    common = math.lcm(a.factor.denominator, b.factor.denominator)
    total = a.dim * int(a.factor * common) + sign * b.dim * int(b.factor * common)
    return _followed(total, Fraction(1, common))


def over_one_denominator(values: Sequence[Scalar]) -> tuple[list[Dim], int] | None:
    """Returns the numerators and their denominator, if floats hold all the values exactly."""
    parts = [_scaled(as_float(v) if isinstance(v, int | Expr) else v) for v in values if v is not None]
    known = [part for part in parts if part is not None and _is_exact(part)]
    if len(known) < len(values):
        return None
    common = math.lcm(*[x.factor.denominator for x in known])
    return [x.dim * int(x.factor * common) for x in known], common


def _divide(a: Any, b: Any) -> Scalar:
    both = over_one_denominator((a, b))
    quotient = both and divide_exactly(*both[0])
    return _times(a, b, divide=True) if quotient is None else _followed(quotient, Fraction(1))


def _root(a: Scaled) -> Scalar:
    """Returns the side of a square grid."""
    area = whole(a)
    if not isinstance(area, Expr) or area.const or len(area.terms) > 1:
        return None
    atoms, weight = area.terms[0]
    side = product([math.isqrt(abs(weight)), *[atom.expr for atom in atoms[::2] if _is_size(atom)]])
    return as_float(side) if side * side == area else None


def _is_size(atom: Atom) -> bool:
    return Facts().lower(atom.expr) >= 0


def _power(a: Any, b: Any) -> Scalar:
    if not isinstance(a, Scaled):
        return None
    return _root(a) if b == 0.5 else _times(a, a) if b == 2 else a if b == 1 else None


ON_SCALED: dict[str, Callable[..., Scalar]] = {
    "Add": lambda a, b: _plus(a, b, 1),
    "Sub": lambda a, b: _plus(a, b, -1),
    "Mul": _times,
    "Div": _divide,
    "Pow": _power,
    "Sqrt": _root,
    "Neg": lambda a: Scaled(-a.dim, a.factor),
    "Floor": lambda a: as_float(floor_of(a)),
    "Ceil": lambda a: as_float(-floor_of(Scaled(-a.dim, a.factor))),
}
"""Each takes operands that are followed."""


def scaled_size(size: Dim, scale: float | Scaled, is_image: bool) -> Dim | None:
    """Returns the floor of `size * scale` as float32 computes it, or None if no formula gives that."""
    if isinstance(scale, float) and isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    if isinstance(scale, float) and scale.is_integer():
        return size * int(scale)
    if isinstance(scale, float) and is_image and (factor := _image_factor(scale)):
        return size * factor.numerator // factor.denominator
    operands = as_float(size), scale
    if any(isinstance(x, Scaled) and not _is_exact(x) for x in operands):
        return None
    result = _times(*operands)
    return floor_of(result) if isinstance(result, Scaled) else None


@lru_cache(maxsize=1024)
def _image_factor(scale: float) -> Fraction | None:
    """Returns the fraction f for which float32 `n * scale` floors as `n * f` does, for an image's side n."""
    nice = Fraction(scale).limit_denominator(4096)
    if not 0 < nice < _LARGEST_SIDE:
        return None
    sides = np.arange(_LARGEST_SIDE)
    real = np.floor(sides.astype(np.float32) * np.float32(scale))
    return nice if (real == sides * nice.numerator // nice.denominator).all() else None
