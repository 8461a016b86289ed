"""Constant tensors, whose values stay on disk until they are needed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from . import dtypes

Array: TypeAlias = "np.ndarray[Any, Any]"

_KEPT_ELEMENTS = 1024


class Tensor:
    """An immutable constant. `compute` gives its value; large values are not kept."""

    __slots__ = ("_array", "_compute", "dtype", "shape")

    def __init__(self, dtype: int, shape: tuple[int, ...], compute: Callable[[], Array] | None) -> None:
        self.dtype, self.shape, self._compute = dtype, shape, compute
        self._array: Array | None = None

    @staticmethod
    def of(array: Array) -> Tensor:
        tensor = Tensor(dtypes.from_numpy(array.dtype), array.shape, None)
        tensor._array = array
        return tensor

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def array(self) -> Array:
        """The value. Callers must not write to it."""
        if self._array is not None:
            return self._array
        array = self._load()
        if array.size <= _KEPT_ELEMENTS:
            self._array = array
        return array

    def _load(self) -> Array:
        assert self._compute is not None
        return self._compute()

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        return Tensor(self.dtype, shape, lambda: self.array().reshape(shape))
