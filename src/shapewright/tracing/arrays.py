"""The array that a traced function computes with."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..dims import Dim, Expr, Facts, Shape, format_shape, product, unequal
from ..graph import Array, Value, dtypes
from .memory import Layout, Lens, Memory, layout_of
from .sizes import size_of
from .symbolic import ARITHMETIC, Symbolic, call
from .tape import active_tape, tape, untraceable

_LIKE_FUNCTIONS = """all any argmax argmin argsort cumsum diagonal dot max mean min nonzero prod
ravel repeat round squeeze std sum swapaxes take trace var"""


class Traced(Symbolic):
    __slots__ = (
        "_base",
        "_real",
        "_replay",
        "_value",
        "_version",
        "is_scalar",
        "is_weak",
        "layout",
        "memory",
    )

    def __init__(
        self, content: Value | Array, layout: Layout = Layout.DENSE, is_scalar: bool = False
    ) -> None:
        """`content` is an array for one that NumPy itself works on, until traced values are written to it."""
        self._tape, self.layout, self.is_weak = tape(), layout, False
        self.is_scalar = is_scalar
        """Whether it stands for a NumPy scalar, which `+=` replaces and does not change."""
        self._value: Value | None = content if isinstance(content, Value) else None
        self._real: Array | None = None if isinstance(content, Value) else content
        self.memory, self._version = Memory(self._value, self._real), 0 if self._value else -1
        self._base: tuple[Traced, Lens] | None = None
        self._replay: Callable[[], Traced] | None = None

    def view_by(self, lens: Lens, layout: Layout) -> Traced:
        view = Traced(lens.read(self.value), layout)
        view.memory, view._version, view._base = self.memory, self.memory.version, (self, lens)
        return view

    def real_view(self, real: Array, replay: Callable[[], Traced]) -> Traced:
        """A view that NumPy made. `replay` traces it, once the memory holds traced values."""
        view = Traced(real, layout_of(real))
        view.memory, view._replay = self.memory, replay
        return view

    def is_view(self, base: Traced, key: object) -> bool:
        return self._base is not None and self._base[0] is base and self._base[1].key == key

    @property
    def known(self) -> Array | None:
        return None if self.memory.array is None else self._real

    def as_array(self) -> Traced:
        if self._replay is not None and self.memory.array is None:
            twin, self._replay = self._replay(), None
            self.memory, self._base, self.layout = twin.memory, twin._base, twin.layout
            self._value, self._version = twin._value, twin._version
        return self

    @property
    def value(self) -> Value:
        """Its elements as they are now."""
        if self.known is not None:
            return tape().constant(self.known)
        self.require_live()
        memory = self.as_array().memory
        memory.check()
        stale, array = [], self
        # While NumPy holds the memory, its writes are not counted, so no view is up to date.
        while array._base is not None and (memory.array is not None or array._version != memory.version):
            stale.append((array, array._base[1]))
            array = array._base[0].as_array()
        value = array._value if array._version == memory.version else memory.value
        value = value if array.known is None else array.value
        assert value is not None
        for view, lens in reversed(stale):
            value = view._value = lens.read(value)
            view._version = memory.version
        return value

    def store(self, value: Value) -> None:
        """Overwrites every element. `value` has the same shape and type."""
        self.memory.leave_numpy()
        array, whole = self.as_array(), value
        while array._base is not None:
            array, lens = array._base
            if lens.write is None:
                raise untraceable("cannot write to a read-only view", "write to a .copy() of it")
            whole = lens.write(array.as_array().value, whole)
        self.memory.write(whole)
        self._value, self._version = value, self.memory.version

    @property
    def dims(self) -> Shape:
        if self._real is not None:
            return tuple(self._real.shape)
        assert self._value is not None
        return tuple(map(self._tape.simple, self._value.info.dims))

    @property
    def dtype(self) -> np.dtype[Any]:
        if self._real is not None:
            return np.dtype(self._real.dtype)
        assert self._value is not None
        return dtypes.to_numpy(self._value.info.dtype)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(size_of, self.dims))

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Any:
        return size_of(product(self.dims))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def facts(self) -> Facts | None:
        """For `dialects.Reshape`."""
        return self._tape.facts if self._tape is active_tape() else None

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that `isinstance(x, np.ndarray)` takes the branch that it would
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def T(self) -> Any:
        return call(np.transpose, self)

    @property
    def mT(self) -> Any:
        return call(np.swapaxes, self, -1, -2)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return call(np.reshape, self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def clip(self, min: Any = None, max: Any = None, **kwargs: Any) -> Any:
        return call(np.clip, self, min, max, **kwargs)

    def fill(self, value: Any) -> None:
        self[...] = value

    def __getitem__(self, index: Any) -> Any:
        return call(operator.getitem, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        call(operator.setitem, self, index, value)

    def __getattr__(self, name: str) -> Any:
        member = None if name.startswith("_") else getattr(np.ndarray, name, None)
        if member is None:
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if callable(member):
            return partial(call, member, self)
        return getattr(self._lent(f"ndarray.{name}", "docs/trace.md lists what is supported"), name)

    def _lent(self, use: str, hint: str) -> Array:
        self.memory.is_lent = True
        return self._elements(use, hint)

    def _elements(self, use: str, hint: str) -> Array:
        if self.known is None:
            raise untraceable(
                f"{use} needs the values of a traced array, which only the model will have", hint
            )
        return self.known

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        hint = (
            "pass it only to NumPy's functions; convert with .astype, look up with np.asarray(table)[ids], "
            "and assign only into an array from np.zeros, np.empty or the like"
        )
        read = self._elements if copy else self._lent
        return np.array(read("a plain NumPy array or scalar", hint), dtype, copy=copy)

    def entries(self) -> tuple[Dim, ...] | None:
        """Its elements, if they are whole numbers that the sizes determine."""
        data: Any = self.value.info.data if self.dtype.kind in "biu" else None
        return data if data is not None and all(isinstance(x, int | Expr) for x in data) else None

    def __bool__(self) -> bool:
        if self.known is None and (entries := self.entries()) and len(entries) == 1:
            return self.tape.branch(unequal(entries[0], 0))
        return bool(self._elements("a branch", "compute both sides and choose with np.where"))

    def _number(self, use: str) -> Any:
        if self.known is None and not self.ndim and (entries := self.entries()):
            return size_of(entries[0])
        return self._elements(use, "keep it an array, and convert it with .astype")

    def __int__(self) -> int:
        return int(self._number("int()"))

    def __float__(self) -> float:
        return float(self._number("float()"))

    def __floor__(self) -> Any:
        return self._rounded(math.floor, "Floor")

    def __ceil__(self) -> Any:
        return self._rounded(math.ceil, "Ceil")

    def _rounded(self, function: Callable[[Any], int], op: str) -> Any:
        """Returns a float as a size, which the model computes in floats just as Python does."""
        if self.known is not None or self.ndim or self.dtype.kind != "f":
            return function(self._number(f"math.{function.__name__}()"))
        build = self.tape.build
        count = build.reshape(build.cast(build.op(op, self.value), dtypes.INT64), (1,))
        # A tensor with no elements carries the size, so that the model can read it as it reads any other.
        sizes = build.concat([build.numbers((0,)), count], 0)
        return size_of(build.op("ConstantOfShape", sizes).info.dims[1])

    def __index__(self) -> int:
        return operator.index(self._number("range(), or an index into a list or a plain array,"))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        if isinstance(length := self.dims[0], int):
            return length
        raise untraceable(
            f"a loop or len() needs the number itself, but the size {length} varies",
            "use x.shape[0] and whole-array operations, or give this dim a number in `inputs`",
        )

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __copy__(self) -> Any:
        return call(np.copy, self)

    def __deepcopy__(self, _memo: object) -> Any:
        return call(np.copy, self)

    def __reduce_ex__(self, protocol: Any, /) -> Any:
        return self._elements("pickle", "").__reduce_ex__(protocol)

    __hash__ = None  # type: ignore[assignment]

    def __format__(self, _spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"traced {self.dtype}{format_shape(self.dims)}" if self.known is None else repr(self.known)


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: call(function, self, *args, **kwargs)


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self, other: NotImplemented if self.is_scalar else call(ufunc, self, other, out=(self,))


for _name in _LIKE_FUNCTIONS.split():
    setattr(Traced, _name, _method(getattr(np, _name)))
for _name, _ufunc in ARITHMETIC.items():
    setattr(Traced, f"__i{_name}__", _in_place(_ufunc))
