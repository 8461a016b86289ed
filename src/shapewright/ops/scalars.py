"""Arithmetic on the elements of small tensors, as onnxruntime does it. None stands for unknown."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from ..dims import Dim, Expr, Facts, Relation, Shape, at_most, equal
from ..dims.expr import combine, flattened, from_term
from ..graph import Array, Info, Scalar, Scaled, Tensor, dtypes
from .call import MAX_DATA
from .scaled import ON_SCALED, as_float, is_followed, over_one_denominator, whole

DIM = (int, Expr)

_MAX_FLOATS = 10
_MAX_NEEDS = 64
_MAX_INDICES = 1 << 18
_WIDE_FLOATS = (dtypes.FLOAT, dtypes.DOUBLE)
_WIDE_INTEGERS = (dtypes.INT64, dtypes.INT32, dtypes.UINT64, dtypes.UINT32)


def info_of(tensor: Tensor) -> Info:
    dtype, shape = tensor.dtype, tensor.shape
    if dtype in _WIDE_INTEGERS or dtype == dtypes.BOOL:
        if tensor.size <= MAX_DATA:
            flat = tensor.numbers()
            return Info(dtype, shape, tuple(map(int, flat) if dtype == dtypes.BOOL else flat))
        if dtype != dtypes.BOOL and tensor.size <= _MAX_INDICES:
            array = tensor.array().ravel()
            low, high = int(array.min()), int(array.max())
            counting = high - low + 1 == array.size and bool((np.diff(array) == 1).all())
            return Info(dtype, shape, extent=(low, high), counting=counting)
    elif dtype in _WIDE_FLOATS and len(shape) < 2 and tensor.size <= _MAX_FLOATS:
        return Info(dtype, shape, tuple(tensor.numbers()))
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


def require_value(facts: Facts, dim: Dim, value: int, what: str) -> None:
    """Requires `dim == value`, in words that are free of the min and max by which a graph tests sizes.

    It undoes what `is_below` and guards compute: `min(max(n - 15, 1), 2) == 1` is `n <= 16`.
    """
    is_test = len(flattened("min", [dim])) > 1 or len(flattened("max", [dim])) > 1
    if facts.lower(dim) == value and (is_test or facts.upper(dim) == value + 1):
        for options in _not_above_zero(facts, dim - value):
            facts.require(*options, what=what)
    else:
        facts.require(equal(dim, value), what=what)


def _not_above_zero(facts: Facts, dim: Dim) -> list[list[Relation]]:
    """Returns `dim <= 0` as several needs, each of which is met by any one of its relations."""
    if len(parts := flattened("min", [dim])) > 1:
        ways = [_not_above_zero(facts, part) for part in parts if facts.lower(part) < 1]
        if math.prod(map(len, ways)) <= _MAX_NEEDS:
            return [list(itertools.chain(*choice)) for choice in itertools.product(*ways)]
    elif len(parts := flattened("max", [dim])) > 1:
        needs = [need for part in parts if not facts.le(part, 0) for need in _not_above_zero(facts, part)]
        return _with_equalities(needs)
    return [[(equal if facts.lower(dim) == 0 else at_most)(*_two_sides(dim))]]


def _with_equalities(needs: list[list[Relation]]) -> list[list[Relation]]:
    """Returns `needs`, with `a == b` in the place of `a <= b` and `b <= a`."""
    merged: list[list[Relation]] = []
    gaps: dict[Dim, int] = {}
    for need in needs:
        left, sign, right = need[0]
        if len(need) == 1 and sign == "<=":
            if right - left in gaps:
                merged[gaps[right - left]] = [equal(right, left)]
                continue
            gaps[left - right] = len(merged)
        merged.append(need)
    return merged


def _two_sides(dim: Dim) -> tuple[Dim, Dim]:
    """Returns `left` and `right` with `left - right == dim`. A remainder stays in one piece."""
    if isinstance(dim, int):
        return dim, 0
    if any(atom.args for atoms, _ in dim.terms for atom in atoms):
        return dim - dim.const, -dim.const
    left: Dim = sum(from_term(atoms, weight) for atoms, weight in dim.terms if weight > 0)
    return (left, left - dim) if left != 0 else (dim.const, dim.const - dim)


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
    "Pow": lambda a, b: math.sqrt(a) if b == 0.5 and a >= 0 else a * a if b == 2 else None,
    "Sqrt": lambda a: math.sqrt(a) if a >= 0 else None,
    "Floor": lambda a: float(math.floor(a)),
    "Ceil": lambda a: float(math.ceil(a)),
    "Equal": lambda a, b: int(a == b),
    "Less": lambda a, b: int(a < b),
    "Greater": lambda a, b: int(a > b),
}
_ORDERING = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
_SELECTING = ("Min", "Max", "Abs", "Relu", "fmod")
"""Scaling all their inputs scales their result."""
COMPUTED = frozenset([*ON_DIMS, *_ON_FLOATS])


def compute(facts: Facts, name: str, *args: Scalar) -> Scalar:
    """The elementwise op `name` on one element of each input."""
    kinds = set(map(type, args))
    if kinds <= {int, Expr}:
        if (
            name in ("Div", "Mod", "fmod")
            and isinstance(divisor := args[1], Expr)
            and facts.lower(divisor) == 0
        ):
            facts.require(at_most(1, divisor), what="a divisor that is not 0")
        return ON_DIMS[name](facts, *args) if name in ON_DIMS else None
    if kinds == {float}:
        finite = all(math.isfinite(arg) for arg in args)  # type: ignore[arg-type]
        return _ON_FLOATS[name](*args) if name in _ON_FLOATS and finite else None
    if name in _ORDERING and kinds == {float, Scaled} and 0.0 in args:  # no rounding changes a sign
        signs = [arg.dim * arg.factor.numerator if isinstance(arg, Scaled) else 0 for arg in args]
        return ON_DIMS[name](facts, *signs)
    if any(isinstance(arg, Scaled) and not is_followed(arg) for arg in args):
        return None
    if name == "Pow" and None not in args:  # its two types may differ
        base, power = (as_float(arg) if isinstance(arg, int | Expr) else arg for arg in args)
        result = ON_SCALED[name](base, power)
        return whole(result) if isinstance(args[0], int | Expr) else result
    if not kinds <= {float, Scaled}:
        return None
    if name in ON_SCALED:
        return ON_SCALED[name](*args)
    exact = over_one_denominator(args) if name in (*_ORDERING, *_SELECTING) else None
    if exact is None:
        return None
    result = ON_DIMS[name](facts, *exact[0])
    if name in _ORDERING or not isinstance(result, int | Expr):
        return result
    return result / exact[1] if isinstance(result, int) else Scaled(result, Fraction(1, exact[1]))


def choose(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    if isinstance(condition, int):
        return a if condition else b
    if isinstance(condition, Expr) and isinstance(a, int | Expr) and isinstance(b, int | Expr):
        for kind, gap in ("max", a - b), ("min", b - a):
            if condition == combine("min", [combine("max", [gap, 0]), 1]):
                return combine(kind, [a, b])  # type: ignore[arg-type]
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
        top, bottom = value.dim * value.factor.numerator, value.factor.denominator
        return truncated(facts, top, bottom) if is_followed(value) else None
    if isinstance(value, float):
        return rounded(int(value), to) if math.isfinite(value) else None
    return rounded(value, to)
