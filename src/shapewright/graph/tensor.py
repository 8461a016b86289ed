"""Constant tensors, whose values stay on disk until they are needed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from . import dtypes, wire
from .spans import excerpt
from .types import Info

Array: TypeAlias = "np.ndarray[Any, Any]"

_KEPT_ELEMENTS = 1024
_SAMPLE_BYTES = 64


class Tensor:
    """An immutable constant. `compute` gives its value; large values are not kept."""

    __slots__ = ("_array", "_compute", "_content", "dtype", "info", "shape", "size")

    def __init__(self, dtype: int, shape: tuple[int, ...], compute: Callable[[], Array] | None) -> None:
        self.dtype, self.shape, self._compute = dtype, shape, compute
        self.size = math.prod(shape)
        self.info: Info | None = None
        """What inference knows of it, once it has looked."""
        self._array: Array | None = None
        self._content: bytes | None = None

    @staticmethod
    def of(array: Array) -> Tensor:
        tensor = Tensor(dtypes.from_numpy(array.dtype), array.shape, None)
        tensor._array = array
        return tensor

    @property
    def nbytes(self) -> int:
        """The size of its elements as ONNX packs them."""
        if self.dtype not in dtypes.BITS:
            return len(self.content())
        return (self.size * dtypes.BITS[self.dtype] + 7) // 8

    def array(self) -> Array:
        """The value. Callers must not write to it."""
        if self._array is not None:
            return self._array
        array = self._load()
        if array.size <= _KEPT_ELEMENTS:
            self._array = array
        return array

    def numbers(self) -> list[Any]:
        """Its elements, flat, as Python's own numbers."""
        return self.array().ravel().tolist()

    def _load(self) -> Array:
        assert self._compute is not None
        return self._compute()

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        return Tensor(self.dtype, shape, lambda: self.array().reshape(shape))

    def content(self) -> wire.Piece:
        """Its elements as `raw_data` holds them; for strings, its `string_data` fields."""
        if self._content is not None:
            return self._content
        if self.dtype == dtypes.STRING:
            items = self.array().flat
            return b"".join(wire.field(6, s) if isinstance(s, bytes) else wire.text(6, s) for s in items)
        if self._array is not None and self._array.size <= _KEPT_ELEMENTS:
            is_plain = self.dtype == dtypes.INT64 and self._array.dtype == "<i8"  # as most sizes and axes are
            self._content = self._array.tobytes() if is_plain else bytes(self._packed())
            return self._content
        return wire.Deferred(self.nbytes, self._packed)

    def _packed(self) -> bytes | memoryview:
        return dtypes.packed(self.array(), self.dtype).data

    def sample_key(self) -> tuple[int, tuple[int, ...], bytes]:
        """Equal for equal tensors. It reads only a few bytes of a stored one; `digest` settles a tie."""
        content = self.content()
        if isinstance(content, wire.Deferred):
            content = wire.joined([content])
        middle = max(0, (len(content) - _SAMPLE_BYTES) // 2)
        return self.dtype, self.shape, excerpt(content, middle, _SAMPLE_BYTES)

    def digest(self) -> bytes:
        """Equal just for tensors with the same type, shape and bits, however they are stored."""
        import hashlib

        state = hashlib.sha256(f"{self.dtype} {[int(size) for size in self.shape]}".encode())
        for chunk in wire.stream([self.content()]):
            state.update(chunk)
        return state.digest()
