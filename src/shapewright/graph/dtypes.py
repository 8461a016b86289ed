"""ONNX element types, by their numbers in TensorProto.DataType."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ..errors import InvalidModel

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
_EXTENDED = {
    BFLOAT16: ("bfloat16", 16),
    17: ("float8_e4m3fn", 8),
    18: ("float8_e4m3fnuz", 8),
    19: ("float8_e5m2", 8),
    20: ("float8_e5m2fnuz", 8),
    21: ("uint4", 4),
    22: ("int4", 4),
    23: ("float4_e2m1fn", 4),
    24: ("float8_e8m0fnu", 8),
    25: ("uint2", 2),
    26: ("int2", 2),
    27: ("float6_e2m3fn", 6),
    28: ("float6_e3m2fn", 6),
}
NAMES = (
    _NATIVE | {number: name for number, (name, _) in _EXTENDED.items()} | {UNDEFINED: "?", STRING: "string"}
)
_BY_NAME = {name: number for number, name in NAMES.items()}
BITS = {number: np.dtype(name).itemsize * 8 for number, name in _NATIVE.items() if number != STRING}
BITS |= {number: bits for number, (_, bits) in _EXTENDED.items()}


@cache
def to_numpy(dtype: int) -> np.dtype[Any]:
    if dtype in _NATIVE:
        return np.dtype(_NATIVE[dtype])
    import ml_dtypes  # rarely needed

    if dtype not in _EXTENDED or not hasattr(ml_dtypes, NAMES[dtype]):
        raise unknown(dtype)
    kind: np.dtype[Any] = np.dtype(getattr(ml_dtypes, NAMES[dtype]))
    return kind


@cache
def _little_endian(dtype: int) -> np.dtype[Any]:
    return to_numpy(dtype).newbyteorder("<")


def from_numpy(dtype: np.dtype[Any]) -> int:
    if dtype in _NUMBERS:
        return _NUMBERS[dtype]
    return STRING if dtype.kind in "SU" else _BY_NAME[dtype.name]


def packed(array: np.ndarray[Any, Any], dtype: int) -> np.ndarray[Any, Any]:
    """Returns the bytes of `raw_data`: little-endian, with narrow elements side by side from the low bit."""
    flat = np.ascontiguousarray(array, _little_endian(dtype)).ravel().view(np.uint8)
    if BITS[dtype] >= 8:
        return flat
    bits = np.unpackbits(flat[:, None], axis=1, count=BITS[dtype], bitorder="little")
    return np.packbits(bits, bitorder="little")


def unpacked(content: bytes, dtype: int, count: int) -> np.ndarray[Any, Any]:
    """Returns the `count` elements that `packed` has stored."""
    kind = to_numpy(dtype)
    if BITS[dtype] >= 8:
        return np.frombuffer(content, _little_endian(dtype)).astype(kind, copy=False)
    bits = np.unpackbits(np.frombuffer(content, np.uint8), count=count * BITS[dtype], bitorder="little")
    return np.packbits(bits.reshape(count, BITS[dtype]), axis=1, bitorder="little").reshape(-1).view(kind)


def name_of(dtype: int) -> str:
    return NAMES.get(dtype) or f"type {dtype}"


def is_native(dtype: int) -> bool:
    """Whether NumPy has the type by itself."""
    return dtype in _NATIVE


def unknown(dtype: int) -> InvalidModel:
    return InvalidModel(
        f"the model uses the unknown element type {dtype}",
        hint="if the type is new in ONNX, upgrade shapewright and ml_dtypes; else export the model again",
    )
