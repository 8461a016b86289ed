"""The entries of `x.shape` that vary, and what Python's arithmetic makes of them."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..dims import Dim, Expr, Relation, at_most, equal, product, unequal
from ..graph import Value, dtypes
from .symbolic import Symbolic
from .tape import tape, untraceable

_MAX_DENOMINATOR = 1 << 10
_MAX_POWER = 16
_RELATIONS: dict[np.ufunc, Callable[[Dim, Dim], Relation]] = {
    np.equal: equal,
    np.not_equal: unequal,
    np.less_equal: at_most,
    np.less: lambda a, b: at_most(a + 1, b),
    np.greater_equal: lambda a, b: at_most(b, a),
    np.greater: lambda a, b: at_most(b + 1, a),
}


class Number(Symbolic):
    """The Python number `top / bottom`, where `bottom` is positive.

    It is no subclass of `int`, since Python would read an `int`'s value without asking.
    """

    __slots__ = ("bottom", "top")
    is_weak = True

    def __init__(self, top: Dim, bottom: Dim = 1) -> None:
        self._tape, self.top, self.bottom = tape(), top, bottom

    def operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        if ufunc in _RELATIONS and None not in (parts := [fraction(operand) for operand in operands]):
            (a, b), (c, d) = filter(None, parts)
            return self.tape.branch(_RELATIONS[ufunc](a * d, c * b))
        if any(isinstance(operand, list | tuple) for operand in operands):
            return NotImplemented
        result = _exactly(ufunc, *operands)
        return super().operate(ufunc, *operands) if result is None else result

    def __bool__(self) -> bool:
        return self.tape.branch(unequal(self.top, 0))

    def __floor__(self) -> Size | int:
        return size_of(self.top // self.bottom)

    def __ceil__(self) -> Size | int:
        return size_of((self.top + self.bottom - 1) // self.bottom)

    def _fixed(self, use: str, hint: str = "") -> Any:
        top, bottom = self.tape.simple(self.top), self.tape.simple(self.bottom)
        if isinstance(top, int) and isinstance(bottom, int):
            return top if isinstance(self, Size) else top / bottom
        raise untraceable(
            f"{use} needs the number itself, but the size {self} varies",
            f"{hint or 'compute with the size as it is'}, or give this dim a number in `inputs`",
        )

    def __int__(self) -> int:
        return int(self._fixed("int()", "drop the int(), with // for whole division"))

    def __float__(self) -> float:
        return float(self._fixed("float()", "write n * 1.0 or np.float32(n)"))

    def __hash__(self) -> int:
        return hash(self._fixed("a set, a dict or a cache", "compare it with == and keep it out of caches"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._fixed("a plain NumPy array or scalar", "write np.asarray(n, dtype)"), dtype)

    def __format__(self, _spec: str) -> str:
        return repr(self)

    def __copy__(self) -> Number:
        return self

    def __deepcopy__(self, _memo: object) -> Number:
        return self


class Size(Number):
    __slots__ = ()

    @property
    def dim(self) -> Dim:
        return self.top

    @property
    def value(self) -> Value:
        return self.tape.build.scalar(self.top)

    def __index__(self) -> int:
        hint = "use np.arange(n) and whole-array operations for a loop, or np.asarray(table)[:n] for a lookup"
        return int(self._fixed("range(), or an index into a list or a plain array,", hint))

    def __round__(self, _digits: None = None) -> Size:
        return self

    def __repr__(self) -> str:
        return str(self.top)


class Ratio(Number):
    """A float that is exact or rounded once, so that its floor and its order are those of the fraction."""

    __slots__ = ()

    @property
    def value(self) -> Value:
        build = self.tape.build
        top, bottom = (build.scalar(dim, dtypes.DOUBLE) for dim in (self.top, self.bottom))
        return build.op("Div", top, bottom)

    def __round__(self, digits: int | None = None) -> Any:
        if digits is not None:
            return round(self._fixed("round() to digits"), digits)
        # Halves go to the even neighbour: of the two roundings, that is the even one.
        up = (2 * self.top + self.bottom) // (2 * self.bottom)
        down = (2 * self.top + self.bottom - 1) // (2 * self.bottom)
        return size_of(up // 2 + (down + 1) // 2)

    def __index__(self) -> NoReturn:
        raise TypeError(f"{self} is a float, which cannot be a size or an index; use // to divide")

    def __repr__(self) -> str:
        return f"({self.top}) / ({self.bottom})"


numbers.Integral.register(Size)
numbers.Real.register(Ratio)


def size_of(dim: Dim) -> Size | int:
    dim = tape().simple(dim) if isinstance(dim, Expr) else dim
    return dim if isinstance(dim, int) else Size(dim)


def fraction(number: object) -> tuple[Dim, Dim] | None:
    """None for what is no Python number, and for a float with which arithmetic would round."""
    if isinstance(number, Number):
        number.require_live()
        return number.top, number.bottom
    if isinstance(number, int):
        return int(number), 1
    if type(number) is float and (number * _MAX_DENOMINATOR).is_integer():
        return number.as_integer_ratio()
    return None


def _exactly(ufunc: np.ufunc, *operands: Any) -> Any:
    """The result as a size or a ratio, or None if the model must compute it in floats."""
    parts = list(filter(None, map(fraction, operands)))
    if len(parts) < len(operands):
        return None
    if all(isinstance(operand, Size | int) for operand in operands):
        return _of_integers(ufunc, *[top for top, _ in parts])
    if len(parts) < 2 or not all(isinstance(d, int) and d.bit_count() == 1 for _, d in parts):
        return None
    (a, b), (c, d) = parts
    if ufunc is np.divide:
        return Ratio(*_over_positive(a * d, b * c))
    tops: dict[np.ufunc, Dim] = {np.add: a * d + c * b, np.subtract: a * d - c * b, np.multiply: a * c}
    return Ratio(tops[ufunc], b * d) if ufunc in tops else None


def _over_positive(top: Dim, bottom: Dim) -> tuple[Dim, Dim]:
    if bottom == 0:
        raise ZeroDivisionError("division by zero")
    if tape().facts.lower(bottom) < 0 and tape().branch(at_most(bottom, -1)):
        return -top, -bottom
    tape().require(at_most(1, bottom), "a divisor that is not 0")
    return top, bottom


def _of_integers(ufunc: np.ufunc, a: Dim, b: Dim = 0) -> Any:
    match ufunc.__name__:
        case "add" | "positive":
            return size_of(a + b)
        case "subtract":
            return size_of(a - b)
        case "multiply":
            return size_of(a * b)
        case "negative":
            return size_of(-a)
        case "invert":
            return size_of(-a - 1)
        case "absolute":
            return size_of(tape().facts.max(a, -a))
        case "divide":
            return Ratio(*_over_positive(a, b))
        case "floor_divide" | "remainder":
            top, bottom = _over_positive(a, b)
            return size_of(top // bottom if ufunc is np.floor_divide else a - b * (top // bottom))
        case "power" if isinstance(b, int) and b <= _MAX_POWER:
            return size_of(product([a] * b)) if b >= 0 else Size(a).operate(ufunc, Size(a), float(b))
        case "left_shift" if isinstance(b, int):
            return size_of(a * (1 << b))
        case "right_shift" if isinstance(b, int):
            return size_of(a // (1 << b))
        case "bitwise_and" if isinstance(b, int) and b >= 0 and (b + 1).bit_count() == 1:
            return size_of(a % (b + 1))
    return None
