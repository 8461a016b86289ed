"""ONNX element types, by their numbers in TensorProto.DataType."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

UNDEFINED, FLOAT, UINT8, INT8, UINT16, INT16, INT32, INT64, STRING, BOOL = range(10)
FLOAT16, DOUBLE, UINT32, UINT64, COMPLEX64, COMPLEX128, BFLOAT16 = range(10, 17)

INTEGERS = frozenset([UINT8, INT8, UINT16, INT16, INT32, INT64, UINT32, UINT64])
FLOATS = frozenset([FLOAT, FLOAT16, DOUBLE, BFLOAT16])

_NATIVE = {
    FLOAT: "float32",
    UINT8: "uint8",
    INT8: "int8",
    UINT16: "uint16",
    INT16: "int16",
    INT32: "int32",
    INT64: "int64",
    STRING: "object",
    BOOL: "bool",
    FLOAT16: "float16",
    DOUBLE: "float64",
    UINT32: "uint32",
    UINT64: "uint64",
    COMPLEX64: "complex64",
    COMPLEX128: "complex128",
}
_NUMBERS = {np.dtype(name): number for number, name in _NATIVE.items()}


@cache
def to_numpy(dtype: int) -> np.dtype[Any]:
    if dtype in _NATIVE:
        return np.dtype(_NATIVE[dtype])
    from onnx.helper import tensor_dtype_to_np_dtype  # slow to import, and rarely needed

    return np.dtype(tensor_dtype_to_np_dtype(dtype))


def from_numpy(dtype: np.dtype[Any]) -> int:
    if dtype in _NUMBERS:
        return _NUMBERS[dtype]
    from onnx.helper import np_dtype_to_tensor_dtype

    return int(np_dtype_to_tensor_dtype(dtype))


def name_of(dtype: int) -> str:
    return "?" if dtype == UNDEFINED else "string" if dtype == STRING else to_numpy(dtype).name


# The types after BFLOAT16 are four of fp8, three of 4 bits, one more fp8, two of 2 bits and two of 6.
BITS = {number: np.dtype(name).itemsize * 8 for number, name in _NATIVE.items() if number != STRING}
BITS |= dict(enumerate([16, 8, 8, 8, 8, 4, 4, 4, 8, 2, 2, 6, 6], BFLOAT16))


def is_native(dtype: int) -> bool:
    """Whether NumPy has the type by itself."""
    return dtype in _NATIVE
