"""What traced arrays and sizes share: Python's operators and NumPy's protocols, all sent to `dispatch`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ..graph import Array, Value
from .tape import Tape, active_tape, outside_trace

ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}


class Symbolic:
    __slots__ = ("_tape",)

    dispatcher: ClassVar[Callable[..., Any]]
    """Takes every call on a symbolic operand. dispatch.py sets it, since it builds the subclasses."""
    _tape: Tape
    is_weak = False
    """Whether it stands for a Python number, which takes the type of the array that it meets."""

    @property
    def tape(self) -> Tape:
        self.require_live()
        return self._tape

    def require_live(self) -> None:
        if self._tape is not active_tape():
            raise outside_trace()

    @property
    def known(self) -> Array | None:
        """Its elements, if no input has had a part in them."""
        return None

    @property
    def value(self) -> Value:
        """Its elements as they are now."""
        raise NotImplementedError

    def operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        """A Python operator. `self` is one of the operands."""
        if not all(isinstance(operand, _OPERANDS) for operand in operands):
            return NotImplemented
        result = call(ufunc, *operands)
        if all(map(is_weak, operands)):
            result.is_weak = True
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    def __divmod__(self, other: Any) -> Any:
        return self.operate(np.floor_divide, self, other), self.operate(np.remainder, self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return self.operate(np.floor_divide, other, self), self.operate(np.remainder, other, self)


_OPERANDS = (Symbolic, int, float, complex, np.ndarray, np.generic, list, tuple)


def is_weak(operand: object) -> bool:
    return type(operand) in (int, float, bool) or (isinstance(operand, Symbolic) and operand.is_weak)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return Symbolic.dispatcher(function, args, kwargs)


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: self.operate(ufunc, other, self)
    return lambda self, *other: self.operate(ufunc, self, *other)


for _name, _ufunc in (ARITHMETIC | _COMPARISONS | _UNARY).items():
    setattr(Symbolic, f"__{_name}__", _operator(_ufunc))
    if _name in ARITHMETIC:
        setattr(Symbolic, f"__r{_name}__", _operator(_ufunc, reflected=True))
