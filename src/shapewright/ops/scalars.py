"""Arithmetic on the elements of small tensors, as onnxruntime does it. None stands for unknown."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from ..dims import Dim, Expr, Facts, Shape
from ..graph import Array, Info, Scalar, Scaled, Tensor, dtypes
from .call import MAX_DATA

DIM = (int, Expr)

_MAX_FLOATS = 10
_MAX_INDICES = 1 << 18
_CHECKED_SIZES = 1 << 14
_WIDE_FLOATS = (dtypes.FLOAT, dtypes.DOUBLE)
_WIDE_INTEGERS = (dtypes.INT64, dtypes.INT32, dtypes.UINT64, dtypes.UINT32)


def info_of(tensor: Tensor) -> Info:
    dtype, shape = tensor.dtype, tensor.shape
    if dtype in _WIDE_INTEGERS or dtype == dtypes.BOOL:
        if tensor.size <= MAX_DATA:
            flat = tensor.array().ravel().tolist()
            return Info(dtype, shape, tuple(map(int, flat) if dtype == dtypes.BOOL else flat))
        if dtype != dtypes.BOOL and tensor.size <= _MAX_INDICES:
            array = tensor.array().ravel()
            low, high = int(array.min()), int(array.max())
            counting = high - low + 1 == array.size and bool((np.diff(array) == 1).all())
            return Info(dtype, shape, extent=(low, high), counting=counting)
    elif dtype in _WIDE_FLOATS and len(shape) < 2 and tensor.size <= _MAX_FLOATS:
        return Info(dtype, shape, tuple(tensor.array().ravel().tolist()))
    return Info(dtype, shape)


def as_array(data: tuple[Scalar, ...], shape: Shape) -> Array:
    """An object array, for moving elements about with NumPy."""
    return np.fromiter(data, object, len(data)).reshape(shape)


def from_array(dtype: int, array: Any) -> Info:
    array = array if isinstance(array, np.ndarray) else as_array((array,), ())
    return Info(dtype, array.shape, tuple(array.ravel().tolist()) if array.size <= MAX_DATA else None)


def rounded(value: Scalar, dtype: int) -> Scalar:
    """`value` as `dtype` holds it."""
    if isinstance(value, float) and dtype == dtypes.FLOAT:
        return float(np.float32(value)) if abs(value) < 3e38 or math.isinf(value) else None
    if isinstance(value, int) and dtype in dtypes.INTEGERS:
        low, high = _limits(dtype)
        return value if low <= value <= high else None
    return value


@lru_cache
def _limits(dtype: int) -> tuple[int, int]:
    limits = np.iinfo(dtypes.to_numpy(dtype))
    return limits.min, limits.max


def is_below(facts: Facts, a: Dim, b: Dim) -> Dim:
    """1 if `a < b`, else 0."""
    gap = facts.simplify(b - a)
    return int(gap > 0) if isinstance(gap, int) else facts.min(facts.max(gap, 0), 1)


def truncated(facts: Facts, top: Dim, bottom: Dim) -> Dim | None:
    """Integer Div rounds towards zero."""
    if bottom == 0:
        return None
    if facts.lower(bottom) < 0:
        return truncated(facts, -top, -bottom) if facts.upper(bottom) <= 0 else None
    if facts.lower(top) >= 0:
        return top // bottom
    if facts.upper(top) <= 0:
        return -(-top // bottom)
    return facts.max(top, 0) // bottom - facts.max(-top, 0) // bottom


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


def _same(facts: Facts, a: Dim, b: Dim) -> Dim:
    verdict = facts.eq(a, b)
    return 1 - is_below(facts, a, b) - is_below(facts, b, a) if verdict is None else int(verdict)


def _modulo(facts: Facts, a: Dim, b: Dim) -> Dim | None:
    if b == 0:
        return None
    # A roll's shift lies within one turn.
    near = (a + turns * b for turns in (0, 1, -1) if isinstance(b, Expr))
    return next((rest for rest in near if facts.le(0, rest) and facts.le(rest + 1, b)), a % b)


def _remainder(facts: Facts, a: Dim, b: Dim) -> Dim | None:
    quotient = truncated(facts, a, b)
    return None if quotient is None else a - b * quotient


def _power(_: Facts, a: Dim, b: Dim) -> Dim | None:
    return math.prod([a] * b) if isinstance(b, int) and 0 <= b <= 4 else None


ON_DIMS: dict[str, Callable[..., Scalar]] = {
    "Add": lambda _, a, b: a + b,
    "Sub": lambda _, a, b: a - b,
    "Mul": lambda _, a, b: a * b,
    "Div": truncated,
    "Mod": _modulo,
    "fmod": _remainder,
    "Pow": _power,
    "Min": Facts.min,
    "Max": Facts.max,
    "Neg": lambda _, a: -a,
    "Abs": lambda facts, a: facts.max(a, -a),
    "Relu": lambda facts, a: facts.max(a, 0),
    "Sign": lambda facts, a: facts.min(facts.max(a, -1), 1),
    "Equal": _same,
    "Less": is_below,
    "Greater": lambda facts, a, b: is_below(facts, b, a),
    "LessOrEqual": lambda facts, a, b: is_below(facts, a, b + 1),
    "GreaterOrEqual": lambda facts, a, b: is_below(facts, b, a + 1),
    "Not": lambda _, a: 1 - a,
    "And": Facts.min,
    "Or": Facts.max,
    "Xor": lambda facts, a, b: facts.max(a - b, b - a),
}
_ON_FLOATS: dict[str, Callable[..., Scalar]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: a / b if b else None,
    "Reciprocal": lambda a: 1 / a if a else None,
    "Neg": operator.neg,
    "Abs": abs,
    "Min": min,
    "Max": max,
    "Relu": lambda a: max(a, 0.0),
    "Sqrt": lambda a: math.sqrt(a) if a >= 0 else None,
    "Floor": lambda a: float(math.floor(a)),
    "Ceil": lambda a: float(math.ceil(a)),
    "Equal": lambda a, b: int(a == b),
    "Less": lambda a, b: int(a < b),
    "Greater": lambda a, b: int(a > b),
}
_ON_SCALED: dict[str, Callable[..., Scalar]] = {
    "Add": lambda a, b: _plus(a, b, 1),
    "Sub": lambda a, b: _plus(a, b, -1),
    "Mul": _times,
    "Div": lambda a, b: _times(a, b, divide=True),
    "Neg": lambda a: Scaled(-a.dim, a.factor),
    "Floor": lambda a: as_float(floor_of(a)),
    "Ceil": lambda a: as_float(-floor_of(Scaled(-a.dim, a.factor))),
}
COMPUTED = frozenset([*ON_DIMS, *_ON_FLOATS])


def as_float(dim: Dim) -> float | Scaled:
    return float(dim) if isinstance(dim, int) else Scaled(dim, Fraction(1))


def compute(facts: Facts, name: str, *args: Scalar) -> Scalar:
    """The elementwise op `name` on one element of each input."""
    kinds = set(map(type, args))
    if kinds <= {int, Expr}:
        return ON_DIMS[name](facts, *args) if name in ON_DIMS else None
    if kinds == {float}:
        finite = all(math.isfinite(arg) for arg in args)  # type: ignore[arg-type]
        return _ON_FLOATS[name](*args) if name in _ON_FLOATS and finite else None
    return _ON_SCALED[name](*args) if kinds <= {float, Scaled} and name in _ON_SCALED else None


def choose(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    if isinstance(condition, int):
        return a if condition else b
    if isinstance(condition, Expr) and isinstance(a, int | Expr) and isinstance(b, int | Expr):
        return b + condition * (a - b)
    return a if a == b else None


def cast(facts: Facts, value: Scalar, to: int) -> Scalar:
    if value is None:
        return None
    if to in _WIDE_FLOATS:
        return rounded(as_float(value) if isinstance(value, int | Expr) else value, to)
    if to == dtypes.BOOL:
        dim = (
            value.dim if isinstance(value, Scaled) else int(value != 0) if isinstance(value, float) else value
        )
        return 1 - _same(facts, dim, 0)
    if to not in _WIDE_INTEGERS:
        return None
    if isinstance(value, Scaled):
        return truncated(facts, value.dim * value.factor.numerator, value.factor.denominator)
    if isinstance(value, float):
        return rounded(int(value), to) if math.isfinite(value) else None
    return rounded(value, to)
