"""Runs an op in an element type for which onnxruntime has a kernel, with the result that NumPy gives."""

from __future__ import annotations

from typing import Any

from ..builder import NeedsOpset
from ..graph import Value, dtypes
from ..graph.dtypes import (
    BOOL,
    DOUBLE,
    FLOAT,
    FLOAT16,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
)
from .tape import build, untraceable

_COMMON = frozenset([FLOAT16, FLOAT, DOUBLE, INT32, INT64])
_WIDER = {BOOL: INT32, INT8: INT32, UINT8: INT32, INT16: INT32, UINT16: INT32, UINT32: INT64, UINT64: INT64}
_BITWISE = ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot")
_ALSO = {
    **dict.fromkeys(["Abs", "Sign", "Mod", *_BITWISE], dtypes.INTEGERS),
    **dict.fromkeys(
        ["Max", "Min", "Div", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"], frozenset([UINT64])
    ),
    **dict.fromkeys(["ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "Where"], frozenset([UINT8])),
    "Clip": frozenset([INT8, UINT8, UINT32, UINT64]),
    "Pad": frozenset([INT8, UINT8, UINT32, UINT64]),
    "Equal": frozenset([BOOL]),
    "Trilu": frozenset([BOOL]),
}
"""The types beyond the common ones that an op is given as they are."""
_ORDERING = frozenset(["ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "TopK", "Pow"])
"""The ops whose result changes if a uint64 is read as an int64."""
_OWN_TYPE = frozenset(
    ["IsNaN", "ArgMax", "ArgMin", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
)


def widened(op: str, value: Value) -> Value:
    dtype = value.info.dtype
    if op == "Trilu" and dtype in dtypes.INTEGERS:  # older releases lack even int32
        return build().cast(value, INT64)
    if dtype in _COMMON or dtype in _ALSO.get(op, ()):
        return value
    if dtype == UINT64 and op in _ORDERING:
        raise untraceable(f"onnxruntime has no {op} for uint64", "convert with .astype(np.int64) first")
    return build().cast(value, _WIDER[dtype])


def kernel(op: str, *inputs: Value, **settings: Any) -> Value:
    """All `inputs` have one type, but for the condition of a Where. So has a setting that is a Value."""
    builder, skip = build(), op == "Where"
    if op in _BITWISE and builder.model.opset < 18:
        raise NeedsOpset(18, f"the op {op}")
    settings = {name: widened(op, x) if isinstance(x, Value) else x for name, x in settings.items()}
    result = builder.op(op, *inputs[:skip], *[widened(op, x) for x in inputs[skip:]], **settings)
    return result if op in _OWN_TYPE else builder.cast(result, inputs[-1].info.dtype)
