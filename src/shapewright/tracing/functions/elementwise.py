"""The ufuncs: NumPy chooses the types, and each is then one op or a formula."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...graph import Value, dtypes
from ..arrays import Traced
from ..dispatch import FUNCTIONS, traces
from ..kernels import kernel
from ..operands import cast, dtype_of, kind_of, require_option, value_of
from ..sizes import Size
from ..tape import build, untraceable
from .formulas import FORMULAS, IN_DOUBLE
from .fusions import fused

_SAME_NAME = "Add Sqrt Exp Log Sin Cos Tan Sinh Cosh Tanh Sign Floor Ceil Equal Less Greater IsNaN MatMul"
_OPS = {name.lower(): name for name in _SAME_NAME.split()} | {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "float_power": "Pow",
    "negative": "Neg",
    "absolute": "Abs",
    "fabs": "Abs",
    "maximum": "Max",
    "minimum": "Min",
    "rint": "Round",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_LOGIC = {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not"}
_BITS = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"}
_COMPARISONS = frozenset(["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"])


def _ufunc(ufunc: np.ufunc, *operands: Any, dtype: Any = None, casting: Any = "same_kind") -> Value:
    name, kinds = ufunc.__name__, list(map(kind_of, operands))
    if name in _LOGIC:
        return build().op(_LOGIC[name], *[value_of(x, np.dtype(bool)) for x in operands])
    if name in _COMPARISONS:
        kinds = _comparable(kinds, operands)
    elif all(isinstance(kind, type) for kind in kinds):
        kinds = list(map(np.dtype, kinds))
    signature: Any = {} if dtype is None else {"signature": (*[None] * ufunc.nin, np.dtype(dtype))}
    *loop, _ = ufunc.resolve_dtypes((*kinds, None), casting=casting, **signature)
    if name in _COMPARISONS and loop[0] != loop[1]:
        raise untraceable("cannot compare int64 with uint64", "convert one of them with .astype")
    return apply(name, *map(value_of, operands, loop))


def _comparable(kinds: list[Any], operands: tuple[Any, ...]) -> list[Any]:
    """A Python integer is compared by its value, even where the array's type cannot hold it."""
    for index, (kind, other) in enumerate(zip(kinds, kinds[::-1])):
        if kind is int and not isinstance(other, type) and other.kind in "iu" and other != np.uint64:
            limits, number = np.iinfo(other), operands[index]
            if type(number) is not int or not limits.min <= number <= limits.max:
                return [np.dtype(np.int64)] * 2
    return list(map(np.dtype, kinds)) if all(isinstance(kind, type) for kind in kinds) else kinds


def apply(name: str, *values: Value) -> Value:
    """The ufunc `name` on values that have the types of its loop."""
    dtype = values[0].info.dtype
    if name in _BITS:
        op = _BITS[name]
        return build().op(op, *values) if dtype == dtypes.BOOL else kernel(f"Bitwise{op}", *values)
    is_float = dtype in dtypes.FLOATS
    formula = FORMULAS.get((name, is_float)) or (IN_DOUBLE.get(name) if dtype == dtypes.DOUBLE else None)
    if formula is not None:
        result = formula(*map(Traced, values))
        return result if isinstance(result, Value) else value_of(result)
    return fused(name, *values) or kernel(_OPS[name], *values)


def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Value:
    rank = value_of(b).info.rank
    return _ufunc(ufunc, Traced(value_of(a))[(..., *[None] * rank)], Traced(value_of(b)))


for _name in {*_OPS, *_LOGIC, *_BITS, *[name for name, _ in FORMULAS]}:
    _function = getattr(np, _name)
    FUNCTIONS[_function] = partial(_ufunc, _function)
    if _function.nin == 2 and _function is not np.matmul:
        FUNCTIONS[_function.outer] = partial(_outer, _function)


def _in_math(ufunc: Callable[..., Any], x: Any) -> Traced:
    """`math`'s functions take one number, and give a Python float."""
    operand = Traced(value_of(x, np.dtype(float)))
    require_option("the rank of a number", operand.ndim, 0)
    result: Traced = ufunc(operand)
    result.is_weak = True
    return result


for _name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tanh"):
    FUNCTIONS[getattr(math, _name)] = partial(_in_math, getattr(np, _name))


@traces(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Value:
    dtype = dtype_of(a)
    if dtype.kind in "iu" and decimals >= 0:
        return value_of(a)
    x: Any = Traced(value_of(a, float if dtype.kind in "iu" else None))
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale
    return cast(rounded.value, rounded.dtype if dtype.kind == "b" else dtype)


@traces(np.isclose)
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    b = b * 1.0 if isinstance(b, Size) or dtype_of(b).kind != "f" else b
    return ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
