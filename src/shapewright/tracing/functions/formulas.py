"""The ufuncs that ONNX lacks or defines otherwise, in terms of those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ...graph import Value
from ..arrays import Traced
from ..kernels import kernel, widened
from ..operands import cast
from ..tape import tape

Formula = Callable[..., Any]

_MAX_EXPONENT = 64


def _number(x: Traced) -> Any:
    """The one element of a constant scalar, else None."""
    tensor = x.value.const
    return tensor.array().item() if tensor is not None and not x.ndim else None


def _int_floor_divide(a: Traced, b: Traced) -> Value:
    top, bottom = widened("Div", a.value), widened("Div", b.value)
    extent = top.info.extent
    is_natural = a.dtype.kind == "u" or (
        extent is not None and tape().facts.lower(extent[0]) >= 0 and (_number(b) or 0) > 0
    )
    if not is_natural:  # ONNX's Div rounds toward zero, but its Mod has Python's sign
        top = kernel("Sub", top, kernel("Mod", top, bottom))
    return cast(kernel("Div", top, bottom), a.dtype)


def _int_power(a: Any, b: Traced) -> Any:
    """onnxruntime's Pow goes through float64, so it neither keeps every digit nor wraps around."""
    exponent = _number(b)
    if exponent is not None and exponent < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    if exponent is None or exponent > _MAX_EXPONENT:
        return kernel("Pow", a.value, b.value)
    squares = [a]
    while len(squares) < exponent.bit_length():
        squares.append(squares[-1] * squares[-1])
    factors = [square for bit, square in enumerate(squares) if exponent >> bit & 1]
    return reduce(np.multiply, factors) if factors else np.ones_like(a)


def _overshoots(rest: Any, b: Any) -> Any:
    """Where C's remainder has another sign than Python's."""
    sign = _number(b)
    return (rest * np.sign(b) < 0) if not sign else rest < 0 if sign > 0 else rest > 0


def _remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    return np.where(_overshoots(rest, b), rest + b, rest)


def _floor_divide(a: Any, b: Any) -> Any:
    """Not floor(a / b), which is one too large where the quotient rounds up to a whole number."""
    rest = np.fmod(a, b)
    whole = np.rint((a - rest) / b) - _overshoots(rest, b)
    return whole if _number(b) else np.where(b == 0, a / b, whole)


def _shift(a: Any, b: Any, leftwards: bool) -> Any:
    bits = a.itemsize * 8
    most = bits - 1 - (a.dtype.kind == "i")
    powers: Any = Traced(np.array([1 << n for n in range(bits)] + [0], np.uint64).astype(a.dtype))
    count: Any = _number(b)
    count = b.astype(np.int64) if count is None else count
    count = np.where(count < 0, bits, np.minimum(count, bits))
    if leftwards:
        return a * powers[count]
    beyond = -(a < 0).astype(a.dtype) if a.dtype.kind == "i" else 0
    return np.where(count > most, beyond, a // powers[np.minimum(count, most)])


def _log1p(x: Any) -> Any:
    """The quotient undoes the rounding of 1 + x."""
    u = 1 + x
    return np.where((u == 1) | (u == math.inf), x, np.log(u) * (x / (u - 1)))


def _expm1(x: Any) -> Any:
    return np.tanh(x / 2) * (np.exp(x) + 1)


def _logaddexp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(np.where(a == b, 0, -abs(a - b))))


def _arctan(x: Any) -> Any:
    """One step of Newton's method from the float32 result gives every digit."""
    x = np.clip(x, -1e30, 1e30)
    guess = np.arctan(x.astype(np.float32)).astype(np.float64)
    sin, cos = np.sin(guess), np.cos(guess)
    return guess + (x * cos - sin) / (cos + x * sin)


def _is_negative(x: Any) -> Any:
    return (x < 0) | (1 / x < 0)  # the second for -0.0


def _arctan2(y: Any, x: Any) -> Any:
    angle = np.arctan(np.where(y == 0, y, y / x))
    return np.where(_is_negative(x), np.where(_is_negative(y), angle - math.pi, angle + math.pi), angle)


def _arcsinh(x: Any) -> Any:
    size = abs(x)
    near = np.log1p(size + size * size / (1 + np.sqrt(1 + size * size)))
    return np.sign(x) * np.where(size > 1e100, np.log(size) + math.log(2), near)


def _hypot(a: Any, b: Any) -> Any:
    wide = a.astype(np.float64), b.astype(np.float64)
    return np.sqrt(wide[0] * wide[0] + wide[1] * wide[1]).astype(a.dtype)


_ANY: dict[str, Formula] = {
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "square": lambda x: x * x,
    "not_equal": lambda a, b: ~(a == b),
}
_FLOAT: dict[str, Formula] = {
    "reciprocal": lambda x: kernel("Reciprocal", x.value),
    "fmod": lambda a, b: kernel("Mod", a.value, b.value, fmod=1),
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "trunc": lambda x: np.sign(x) * np.floor(abs(x)),
    "isfinite": lambda x: abs(x) < math.inf,
    "isinf": lambda x: abs(x) == math.inf,
    "fmax": lambda a, b: np.where((a >= b) | np.isnan(b), a, b),
    "fmin": lambda a, b: np.where((a <= b) | np.isnan(b), a, b),
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: (np.log(x.astype(np.float64)) / math.log(2)).astype(x.dtype),
    "log10": lambda x: (np.log(x.astype(np.float64)) / math.log(10)).astype(x.dtype),
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "log1p": _log1p,
    "expm1": _expm1,
    "logaddexp": _logaddexp,
    "arctan2": _arctan2,
    "hypot": _hypot,
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
}
_WHOLE: dict[str, Formula] = {
    **dict.fromkeys(["floor", "ceil", "trunc"], lambda x: x),
    **dict.fromkeys(["isnan", "isinf"], lambda x: np.zeros_like(x, bool)),
    "isfinite": lambda x: np.ones_like(x, bool),
    "reciprocal": lambda x: x * (abs(x) == 1),
    "fmod": lambda a, b: a - Traced(kernel("Div", a.value, b.value)) * b,
    "remainder": lambda a, b: kernel("Mod", a.value, b.value),
    "floor_divide": _int_floor_divide,
    "power": _int_power,
    "fmax": np.maximum,
    "fmin": np.minimum,
    "left_shift": lambda a, b: _shift(a, b, leftwards=True),
    "right_shift": lambda a, b: _shift(a, b, leftwards=False),
}
FORMULAS = {(name, True): formula for name, formula in (_ANY | _FLOAT).items()}
"""By the ufunc's name, and whether its loop is on floats. Each gives an array or a Value."""
FORMULAS |= {(name, False): formula for name, formula in (_ANY | _WHOLE).items()}

IN_DOUBLE: dict[str, Formula] = {
    "tan": lambda x: np.sin(x) / np.cos(x),
    "sinh": lambda x: (_expm1(x) - _expm1(-x)) / 2,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "arctan": _arctan,
    "arcsin": lambda x: _arctan(x / np.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: 2 * _arctan(np.sqrt((1 - x) / (1 + x))),
    "arcsinh": _arcsinh,
    "arccosh": lambda x: _arcsinh(np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda x: (_log1p(x) - _log1p(-x)) / 2,
}
"""onnxruntime has these ops for float32 alone."""
