"""Sizes that pass through floats. A result is followed only where float32 rounding cannot change it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from ..dims import Atom, Dim, Expr, Facts, divide_exactly, product
from ..graph import Scalar, Scaled

_CHECKED_SIZES = 1 << 14


def as_float(dim: Dim) -> float | Scaled:
    return float(dim) if isinstance(dim, int) else Scaled(dim, Fraction(1))


@lru_cache(maxsize=1024)
def exact_factor(number: float, divide: bool = False, upwards: bool = True) -> Fraction | None:
    """The fraction f for which float32 `n * number` (or `n / number`) rounds as `n * f` does."""
    if not math.isfinite(number) or not number:
        return None
    nice = Fraction(number).limit_denominator(4096)
    if not nice or abs(nice) > 1 << 30:
        return None
    nice = 1 / nice if divide else nice
    sizes = np.arange(_CHECKED_SIZES)
    real = (operator.truediv if divide else operator.mul)(sizes.astype(np.float32), np.float32(number))
    top = sizes * nice.numerator
    agrees = np.floor(real) == top // nice.denominator
    if upwards:
        agrees &= np.ceil(real) == -(-top // nice.denominator)
    return nice if (_is_binary(nice) and nice in (number, 1 / number)) or agrees.all() else None


def _is_binary(factor: Fraction) -> bool:
    return not factor.denominator & (factor.denominator - 1)


def floor_of(value: Scaled) -> Dim:
    return value.dim * value.factor.numerator // value.factor.denominator


def whole(value: Scalar) -> Dim | None:
    if isinstance(value, Scaled):
        return floor_of(value) if value.factor.denominator == 1 else None
    if isinstance(value, float):
        return int(value) if value.is_integer() else None
    return value


def _scaled(value: float | Scaled) -> Scaled | None:
    if isinstance(value, Scaled):
        return value
    return Scaled(int(value * 1024), Fraction(1, 1024)) if (value * 1024) % 1 == 0 else None


def _times(a: Any, b: Any, divide: bool = False) -> Scalar:
    if isinstance(b, Scaled):
        if divide:
            return None
        a, b = b, a
    if isinstance(b, Scaled):
        both = _is_binary(a.factor) and _is_binary(b.factor)
        return Scaled(a.dim * b.dim, a.factor * b.factor) if both else None
    factor = exact_factor(b, divide)
    return Scaled(a.dim, a.factor * factor) if factor and _is_binary(a.factor) else None


def _plus(a: Any, b: Any, sign: int) -> Scalar:
    a, b = _scaled(a), _scaled(b)
    if a is None or b is None:
        return None
    integral = any(isinstance(x.dim, int) and (x.dim * x.factor).denominator == 1 for x in (a, b))
    if not integral and not (_is_binary(a.factor) and _is_binary(b.factor)):
        return None
    parts = [x.factor * x.dim if isinstance(x.dim, int) else x.factor for x in (a, b)]
    dims = [1 if isinstance(x.dim, int) else x.dim for x in (a, b)]
    common = math.lcm(*[part.denominator for part in parts])
    total = dims[0] * int(parts[0] * common) + sign * dims[1] * int(parts[1] * common)
    return total / common if isinstance(total, int) else Scaled(total, Fraction(1, common))


def over_one_denominator(values: Sequence[Scalar]) -> tuple[list[Dim], int] | None:
    """The numerators and their denominator, if floats hold all the values exactly."""
    parts = [_scaled(as_float(v) if isinstance(v, int | Expr) else v) for v in values if v is not None]
    known = [part for part in parts if isinstance(part, Scaled) and _is_binary(part.factor)]
    if len(known) < len(values):
        return None
    known = [Scaled(1, x.factor * x.dim) if isinstance(x.dim, int) else x for x in known]
    common = math.lcm(*[x.factor.denominator for x in known])
    return [x.dim * int(x.factor * common) for x in known], common


def _divide(a: Any, b: Any) -> Scalar:
    both = over_one_denominator((a, b))
    quotient = both and divide_exactly(*both[0])
    return _times(a, b, divide=True) if quotient is None else as_float(quotient)


def _root(a: Scaled) -> Scalar:
    """The side of a square grid."""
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
