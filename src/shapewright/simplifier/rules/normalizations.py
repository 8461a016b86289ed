"""LayerNorm and RMSNorm, as exporters spell them out.

Each becomes one op where the opset has it, and otherwise the spelling that runtimes fuse.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...builder.editing import made_by, orders, sole_producer
from ...builder.emitter import is_static
from ...graph import Node, Value, dtypes
from ...ops.reductions import reduced_axes
from ..rewrite_builder import RewriteBuilder
from ..table import rewrite
from .activations import base_of, shift_of

_MEANS = ("ReduceMean", "GlobalAveragePool")
_MAX_GAIN = 1 << 14


def _mean_of(build: RewriteBuilder, value: Value | None) -> tuple[Value, int] | None:
    """Returns the `x` of a mean over its last axes that keeps them, and the first of those axes."""
    node = made_by(value, *_MEANS)
    if node is None or not node.attrs.get("keepdims", 1):
        return None
    if node.op == "GlobalAveragePool":
        return node.input(0), 2
    rank = node.input(0).info.rank
    axes = reduced_axes(build.inference.call(node), rank)
    return (node.input(0), axes[0]) if axes and axes == list(range(axes[0], rank)) else None


def _mean_square_of(build: RewriteBuilder, value: Value) -> tuple[Value, int] | None:
    """Returns the `d` and the first axis of a `mean(d²)` that nothing else reads."""
    mean = _mean_of(build, value) if len(value.uses) == 1 else None
    d = mean and base_of(mean[0], 2)
    return (d, mean[1]) if mean and d else None


def _uncentred(build: RewriteBuilder, d: Value, axis: int) -> Value | None:
    """Returns the `x` of `d = x - mean(x)`."""
    sub = made_by(d, "Sub")
    return sub.input(0) if sub and _mean_of(build, sub.input(1)) == (sub.input(0), axis) else None


def _deviation_of(build: RewriteBuilder, value: Value) -> tuple[Value, int, float] | None:
    """Returns the `d`, the first axis and the ε of a `sqrt(mean(d²) + ε)` that nothing else reads."""
    root = sole_producer(value, "Sqrt")
    shifted = root and shift_of(root.input(0))
    square = shifted and _mean_square_of(build, shifted[0])
    return (*square, shifted[1]) if square and shifted else None


@rewrite("Sub", "Max", after=_MEANS)
def plain_variance(build: RewriteBuilder, node: Node) -> Value | None:
    """max(mean(d²) - mean(d)², 0) == mean(d²) for d == x - mean(x), whose own mean is 0."""
    square = _mean_square_of(build, node.input(0)) if len(node.inputs) == 2 else None
    if square is None or node.output.info.dtype != dtypes.FLOAT or not _uncentred(build, *square):
        return None
    if node.op == "Max":
        is_idle = build.fill(node.input(1)) == 0 and node.input(1).info.shape == ()
    else:
        is_idle = _mean_of(build, base_of(node.input(1), 2)) == square
    return node.input(0) if is_idle else None


@rewrite("Add", after=["Sub"])
def centre_first(build: RewriteBuilder, node: Node) -> Value | None:
    """x*k + (bias - mean(x)*k) == d*k + bias, where k is a gain over the deviation of d == x - mean(x)."""
    for first, second in orders(node):
        scaled, sub = sole_producer(first, "Mul"), sole_producer(second, "Sub")
        offset = sub and sole_producer(sub.input(1), "Mul")
        if scaled is None or sub is None or offset is None:
            continue
        for x, k in orders(scaled):
            ratio = made_by(k, "Div")
            found = ratio and _deviation_of(build, ratio.input(1))
            if not found or _uncentred(build, *found[:2]) is not x or k not in offset.inputs:
                continue
            if _mean_of(build, offset.input(int(offset.inputs[0] is k))) == (x, found[1]):
                return build.op("Add", build.op("Mul", found[0], k), sub.input(0))
    return None


@rewrite("Mul", after=["Div"])
def divide_first(build: RewriteBuilder, node: Node) -> Value | None:
    """d * (gain / deviation(d)) == d / deviation(d) * gain"""
    for d, other in orders(node):
        ratio = sole_producer(other, "Div")
        found = ratio and _deviation_of(build, ratio.input(1))
        if ratio and found and found[0] is d:
            return build.op("Mul", build.op("Div", d, ratio.input(1)), ratio.input(0))
    return None


@rewrite("Div", after=["Sqrt"])
def normalization(build: RewriteBuilder, node: Node) -> Value | None:
    """d / sqrt(mean(d²) + ε) == RMSNormalization(d), which is LayerNormalization(x) if d == x - mean(x)."""
    found = _deviation_of(build, node.input(1))
    if found is None or found[0] is not node.input(0):
        return None
    d, axis, epsilon = found
    shape: Any = d.info.dims[axis:]
    if not is_static(shape) or not 0 < math.prod(shape) <= _MAX_GAIN:
        return _by_instance(build, *found)
    x = _uncentred(build, d, axis)
    settings = {"axis": axis - d.info.rank, "epsilon": epsilon}
    if x and build.model.opset >= 17:
        return build.op("LayerNormalization", x, np.ones(shape, np.float32), **settings)
    if build.model.opset >= 23:
        return build.op("RMSNormalization", d, np.ones(shape, np.float32), **settings)
    if x and len(d.uses) == 2 and not _is_fusable(d) and build.model.opset >= 11:
        return _fusable(build, x, range(axis - d.info.rank, 0), epsilon)
    return None


def _by_instance(build: RewriteBuilder, d: Value, axis: int, epsilon: float) -> Value | None:
    """Returns the normalization of each channel over all later axes, however long they are."""
    x, channels = _uncentred(build, d, axis), d.info.dims[1] if axis == 2 else None
    if x is None or not isinstance(channels, int) or not 0 < channels <= _MAX_GAIN or build.model.opset < 6:
        return None
    gain = np.ones(channels, np.float32)
    return build.op("InstanceNormalization", x, gain, 0 * gain, epsilon=epsilon)


def _is_fusable(d: Value) -> bool:
    """Returns whether the LayerNorm that centres to `d` has a ReduceMean and a Pow."""
    centring = made_by(d, "Sub")
    has_power = any(user.op == "Pow" for user in d.uses)
    return has_power and centring is not None and made_by(centring.input(1), "ReduceMean") is not None


def _fusable(build: RewriteBuilder, x: Value, axes: range, epsilon: float) -> Value:
    d = build.op("Sub", x, build.op("ReduceMean", x, axes=axes))
    variance = build.op("ReduceMean", build.op("Pow", d, np.array(2, np.float32)), axes=axes)
    return build.op("Div", d, build.op("Sqrt", build.op("Add", variance, np.array(epsilon, np.float32))))


@rewrite("Mul", "Add", after=["LayerNormalization", "RMSNormalization"])
def gain_in_normalization(build: RewriteBuilder, node: Node) -> Value | None:
    """LayerNormalization(x, 1) * gain + bias == LayerNormalization(x, gain, bias)"""
    for y, other in orders(node):
        norm = sole_producer(y, "LayerNormalization", "RMSNormalization")
        if norm is None or len(norm.outputs) > 1 or norm.optional_input(2) or other.const is None:
            continue
        shape = norm.input(1).info.dims
        if other.info.rank > y.info.rank or other.info.dims != (1,) * (other.info.rank - len(shape)) + shape:
            continue
        if node.op == "Mul" and build.fill(norm.input(1)) == 1:
            return build.like(norm, norm.input(0), build.reshape(other, shape))
        if node.op == "Add" and norm.op == "LayerNormalization":
            return build.like(norm, norm.input(0), norm.input(1), build.reshape(other, shape))
    return None
