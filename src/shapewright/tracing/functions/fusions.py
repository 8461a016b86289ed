"""Activations that NumPy code must spell out, and that ONNX has as one op.

Sigmoid is not among them: onnxruntime's loses the small results that `1 / (1 + exp(-x))` keeps.
"""

from __future__ import annotations

from ...builder.editing import made_by
from ...graph import Value, dtypes
from ...ops.reductions import reduced_axes
from ..tape import build, tape


def fused(name: str, *values: Value) -> Value | None:
    """One node for the ufunc `name` and what leads up to it."""
    if values[0].info.dtype not in (dtypes.FLOAT, dtypes.DOUBLE):
        return None
    if name == "divide":
        return _softmax(*values)
    return (_relu(*values) or _relu(*values[::-1])) if name == "maximum" else None


def _is(value: Value, number: float) -> bool:
    return value.const is not None and not value.const.shape and value.const.array().item() == number


def _relu(x: Value, limit: Value) -> Value | None:
    """maximum(x, 0) == Relu(x)"""
    return build().op("Relu", x) if _is(limit, 0) else None


def _reduced_axis(value: Value, op: str, x: Value) -> int | None:
    """The one axis along which `value` is the reduction `op` of `x`, if it keeps that axis."""
    node = made_by(value, op)
    if node is None or node.input(0) is not x or not node.attrs.get("keepdims", 1):
        return None
    axes = reduced_axes(tape().inference.call(node), x.info.rank)
    return axes[0] if len(axes) == 1 else None


def _softmax(top: Value, bottom: Value) -> Value | None:
    """e / sum(e) == Softmax(x), where e == exp(x - max(x))."""
    exp, axis = made_by(top, "Exp"), _reduced_axis(bottom, "ReduceSum", top)
    shift = exp and made_by(exp.input(0), "Sub")
    if shift is None or axis is None or _reduced_axis(shift.input(1), "ReduceMax", shift.input(0)) != axis:
        return None
    return build().op("Softmax", shift.input(0), axis=axis)
