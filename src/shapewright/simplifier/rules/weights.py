"""Scales, biases, BatchNorm and padding that a Conv, ConvTranspose or Gemm can take into its weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...builder.constants import dense
from ...builder.editing import made_by, orders, sole_producer
from ...builder.emitter import is_static
from ...builder.evaluation import QUANTIZING
from ...dims import product
from ...graph import Array, Node, Unknown, Value, dtypes
from ...ops.joining import padding
from ...ops.layout import REGROUPING
from ...ops.windows import windows
from ..channels import (
    AFFINE,
    FLOATS,
    Affine,
    affine_of,
    bias_for,
    changed_weight,
    is_tame,
    numbers_of,
    own_weight,
)
from ..fusable import feeds_fusable_scores
from ..rewrite_builder import RewriteBuilder
from ..table import rewrite
from .activations import ends_gelu
from .arithmetic import scaling
from .layout import LAYOUT

_NORMS = ("BatchNormalization", "InstanceNormalization")
_LAYERS = ("Conv", "ConvTranspose", "Gemm", *_NORMS)
_MAX_STEPS = 4
_LARGEST_INPUT_SHIFT = 16
_EPSILON = np.full(1, 2.0**-10)
"""With a variance of 1 less this, a BatchNormalization divides by exactly 1."""


def _scaled(build: RewriteBuilder, weight: Value, scale: Array, axis: int, groups: int = 1) -> Value:
    """`weight` with each channel scaled. Axis 0 counts all its channels, and axis 1 those of one group."""
    shape: Any = weight.info.dims
    factors = scale.astype(np.float64 if weight.info.dtype == dtypes.DOUBLE else np.float32)
    if factors.size > 1:
        factors = factors.reshape((groups, -1, 1, 1) if axis == 0 else (groups, 1, -1, 1))
    return changed_weight(
        build, weight, lambda w: w.reshape(groups, shape[0] // groups, shape[1], -1) * factors
    )


@rewrite(*AFFINE, after=_LAYERS)
def fold_into_layer(build: RewriteBuilder, node: Node) -> Value | None:
    """(x @ w + b)*scale + shift == x @ (w*scale) + (b*scale + shift), for Conv and BatchNorm too."""
    if not any(map(dense, node.inputs)) or not any(sole_producer(x, *_LAYERS) for x in node.inputs[:2]):
        return None
    affine = affine_of(build, node)
    return affine and _into_layer(build, affine)


def _into_layer(build: RewriteBuilder, affine: Affine) -> Value | None:
    layer = sole_producer(affine.x, *_LAYERS)
    if layer is None or not is_tame(affine.scale, affine.shift):
        return None
    if len(layer.outputs) > 1 or any(made_by(value, *QUANTIZING) for value in layer.inputs):
        return None
    weight, old_bias, channels = layer.input(1), layer.optional_input(2), affine.x.info.dims[1]
    if not isinstance(channels, int) or (layer.op in _NORMS and weight.info.rank != 1):
        return None
    if layer.op == "Gemm" and affine.x.info.rank != 2:  # from opset 29, it keeps leading axes
        return None
    if layer.op in _NORMS and weight.info.dtype != layer.output.info.dtype:
        return None
    bias = np.zeros(channels) if old_bias is None else numbers_of(old_bias) * layer.attrs.get("beta", 1.0)
    if affine.scale is not None:
        bias = bias * affine.scale
        if layer.op in _NORMS:
            scale = affine.scale
            weight = changed_weight(build, weight, lambda gain: gain * scale)
        else:
            is_first = layer.op == "Conv" or layer.attrs.get("transB")
            weight = _scaled(build, weight, affine.scale, 0 if is_first else 1, layer.attrs.get("group", 1))
    if affine.shift is None and old_bias is None:
        return build.like(layer, layer.input(0), weight)
    bias = bias if affine.shift is None else bias + affine.shift
    return build.like(layer, layer.input(0), weight, bias_for(build, layer, bias), beta=None)


@rewrite("Mul", "Div", after=["MatMul", "Add"])
def scale_matmul_weight(build: RewriteBuilder, node: Node) -> Value | None:
    """(x @ w + b) * scale == x @ (w*scale) + b*scale"""
    if not any(map(_is_weighed, node.inputs)):
        return None
    affine = affine_of(build, node, node.output.info.rank - 1)
    return None if affine is None or feeds_fusable_scores(node.output) else _into_matmul(build, affine)


def _is_weighed(value: Value | None) -> bool:
    """Returns whether `value` is a private `x @ w` or `x @ w + b` with a stored `w`."""
    add = sole_producer(value, "Add")
    products = [sole_producer(x, "MatMul") for x in (add.inputs if add else [value])]
    return any(product and dense(product.input(1)) for product in products)


def _into_matmul(build: RewriteBuilder, outer: Affine) -> Value | None:
    if outer.scale is None or not is_tame(outer.scale):
        return None
    add = sole_producer(outer.x, "Add")
    inner = affine_of(build, add, outer.x.info.rank - 1) if add else Affine(outer.x, None, None)
    product = inner and sole_producer(inner.x, "MatMul")
    if inner is None or product is None or product.input(1).info.rank != 2:
        return None
    if made_by(product.input(0), *QUANTIZING):
        return None
    bias = None if inner.shift is None else bias_for(build, product, inner.shift * outer.scale)
    result = build.like(product, product.input(0), _scaled(build, product.input(1), outer.scale, 1))
    return build.op("Add", result, bias) if bias else result


@rewrite("Mul", "Div", after=LAYOUT)
def scale_before_layout(build: RewriteBuilder, node: Node) -> Value | None:
    """g(layer(x)) * k == g(layer(x) * k) for layout ops g, where the layer's weights then take k."""
    scaled = scaling(node)
    if scaled is None:
        return None
    (x, number), steps = scaled, list[Node]()
    while len(steps) < _MAX_STEPS and (step := sole_producer(x, *LAYOUT)):
        steps.append(step)
        x = step.input(0)
    if not sole_producer(x, "MatMul", "Add", *_LAYERS) or feeds_fusable_scores(node.output):
        return None
    affine = Affine(x, np.array([number]), None)
    result = _into_layer(build, affine) or _into_matmul(build, affine)
    for step in reversed(steps):
        result = result and build.like(step, result)
    return result


@rewrite("Add", "Mul", after=REGROUPING)
def fold_through_reshape(build: RewriteBuilder, node: Node) -> Value | None:
    """g(layer(x)) + c == g(layer(x) + c) for a regrouping g, where c has one entry for each channel."""
    for y, other in orders(node):
        regroup, dims = sole_producer(y, *REGROUPING), node.output.info.dims
        layer = regroup and sole_producer(regroup.input(0), "Conv", "ConvTranspose", "Gemm")
        if regroup is None or layer is None or dense(other) is None or y.info.dims != dims:
            continue
        spread = (1,) * (len(dims) - other.info.rank) + other.info.dims
        axes = [axis for axis, dim in enumerate(spread) if dim != 1]
        if not axes or spread[axes[0] : axes[-1] + 1] != dims[axes[0] : axes[-1] + 1]:
            continue
        if (product(dims[: axes[0]]), product(spread)) == layer.output.info.dims[
            :2
        ] and y.info.dtype in FLOATS:
            vector = numbers_of(other).reshape(-1)
            scale, shift = (vector, None) if node.op == "Mul" else (None, vector)
            result = _into_layer(build, Affine(layer.output, scale, shift))
            return result and build.like(regroup, result)
    return None


@rewrite("Conv", after=["Unsqueeze"])
def pad_after_unsqueeze(build: RewriteBuilder, node: Node) -> Value | None:
    """Unsqueeze(Pad(x)) == Pad(Unsqueeze(x)), where the Conv that follows then takes the padding."""
    unsqueeze = sole_producer(node.input(0), "Unsqueeze")
    pad = unsqueeze and sole_producer(unsqueeze.input(0), "Pad")
    if unsqueeze is None or pad is None:
        return None
    rank, widths = unsqueeze.output.info.rank, _zero_padding(build, pad)
    added = build.inference.call(unsqueeze).axes(rank)
    kept = [axis for axis in range(rank) if axis not in added]
    x = build.like(unsqueeze, pad.input(0))
    return _padded_in_place(build, node, x, {kept[axis]: width for axis, width in widths.items()})


@rewrite("Conv", after=AFFINE)
def fold_input_affine(build: RewriteBuilder, node: Node) -> Value | None:
    """Conv(x*scale + shift, w, b) == Conv(x, w*scale, b + sum(w*shift)). With a shift, it must not pad."""
    before = sole_producer(node.input(0), *AFFINE)
    affine = affine_of(build, before) if before and not ends_gelu(before) else None
    if affine is None or not is_tame(affine.scale, affine.shift) or node.output.info.dtype == dtypes.FLOAT16:
        return None
    if made_by(affine.x, *QUANTIZING):
        return None
    weight, bias, groups = node.input(1), node.optional_input(2), node.attrs.get("group", 1)
    tensor = own_weight(weight)
    if affine.shift is not None:
        # A large shift cancels against x, which loses digits once it is summed apart.
        if _is_padded(node) or np.abs(affine.shift).max(initial=0) > _LARGEST_INPUT_SHIFT:
            return None
        outputs, inputs = tensor.shape[:2]
        filters = tensor.array().reshape(groups, outputs // groups, inputs, -1)
        shift = np.broadcast_to(affine.shift, groups * inputs).reshape(groups, inputs)
        sums = np.einsum("goik,gi->go", filters, shift).reshape(-1)
        bias = bias_for(build, node, sums + (numbers_of(bias) if bias else 0))
    if affine.scale is not None:
        weight = _scaled(build, weight, affine.scale, 1, groups)
    return build.like(node, affine.x, weight, bias)


@rewrite("Add", "Sub", after=["Mul", "Div"])
def batch_normalization(build: RewriteBuilder, node: Node) -> Value | None:
    """x*scale + shift == BatchNormalization(x), which reads x once, in whatever layout a runtime keeps it."""
    if not any(map(dense, node.inputs)) or not any(sole_producer(x, "Mul", "Div") for x in node.inputs):
        return None
    if node.output.info.dtype != dtypes.FLOAT or node.output.info.rank < 3 or not build.may_round(node):
        return None
    outer = affine_of(build, node)
    step = sole_producer(outer.x, "Mul", "Div") if outer and outer.scale is None else None
    inner = affine_of(build, step) if step else None
    if outer is None or inner is None or inner.scale is None or outer.shift is None:
        return None
    channels, vectors = node.output.info.dims[1], [inner.scale, outer.shift, np.zeros(1), 1 - _EPSILON]
    if not isinstance(channels, int) or not is_tame(*vectors) or _ends_group_normalization(inner.x):
        return None
    # Two plain numbers may be part of an activation that a runtime knows.
    if inner.scale.size == outer.shift.size == 1 and not _lies_before_padding(node.output):
        return None
    arrays = [np.broadcast_to(vector, channels).astype(np.float32) for vector in vectors]
    return build.op("BatchNormalization", inner.x, *arrays, epsilon=_EPSILON.item())


def _ends_group_normalization(x: Value) -> bool:
    """Runtimes fuse a GroupNorm that is spelled out, with its Mul and its Add."""
    regroup = made_by(x, *REGROUPING)
    return regroup is not None and made_by(regroup.input(0), "InstanceNormalization") is not None


def _lies_before_padding(value: Value) -> bool:
    """Returns whether a Conv reads `value` that cannot take a shift into its bias."""
    return any(user.op == "Conv" and (len(value.uses) > 1 or _is_padded(user)) for user in value.uses)


def _is_padded(conv: Node) -> bool:
    return any(conv.attrs.get("pads", ())) or conv.attrs.get("auto_pad", "").startswith("SAME")


@rewrite("Conv", "AveragePool", after=["Pad"])
def pad_in_place(build: RewriteBuilder, node: Node) -> Value | None:
    """Conv(Pad(x, 0)) == Conv(x) with more padding; likewise an AveragePool that counts its padding."""
    pad = made_by(node.input(0), "Pad")
    return None if pad is None else _padded_in_place(build, node, pad.input(0), _zero_padding(build, pad))


def _zero_padding(build: RewriteBuilder, pad: Node) -> dict[int, Any]:
    """Returns the widths by axis of a Pad that adds zeros, and that no quantizer has marked."""
    if pad.attrs.get("mode", "constant") != "constant" or pad.attrs.get("value"):
        raise Unknown
    if made_by(pad.input(0), *QUANTIZING) or (pad.optional_input(2) and build.fill(pad.input(2)) != 0):
        raise Unknown
    return padding(build.inference.call(pad), pad.input(0).info.rank)


def _padded_in_place(build: RewriteBuilder, node: Node, x: Value, widths: dict[int, Any]) -> Value | None:
    if node.attrs.get("auto_pad", "").startswith("SAME"):
        return None
    rank = x.info.rank
    added: list[Any] = [widths.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(2, rank)]
    if 0 in widths or 1 in widths or not is_static(added) or min(added) < 0:
        return None
    own = node.attrs.get("pads") or [0] * len(added)
    pads, settings = tuple([a + b for a, b in zip(own, added)]), {}
    if node.op == "AveragePool":
        fits = all(width < size for width, size in zip(pads, node.attrs["kernel_shape"] * 2))
        counts_alike = node.attrs.get("count_include_pad") or not any(own)
        is_even = pads[: rank - 2] == pads[rank - 2 :]  # older releases of onnxruntime miscount any other
        if not (fits and counts_alike and is_even) or node.attrs.get("ceil_mode") or build.model.opset < 7:
            return None
        settings = {"count_include_pad": 1}
    return build.like(node, x, pads=pads, auto_pad=None, **settings)


@rewrite("Conv", after=["Pad"])
def pad_automatically(build: RewriteBuilder, node: Node) -> Value | None:
    """Conv(Pad(x)) == Conv(x, auto_pad=SAME_UPPER), where the Pad computes TensorFlow's widths."""
    pad = made_by(node.input(0), "Pad")
    if pad is None or _is_padded(node):
        return None
    x, widths = pad.input(0), _zero_padding(build, pad)
    if 0 in widths or 1 in widths:
        return None
    for axis, window in enumerate(windows(build.inference.call(node)), 2):
        size, (before, after) = x.info.dims[axis], widths.get(axis, (0, 0))
        # onnxruntime pads no dilated Conv by itself, and a short kernel would need a width below 0.
        if None in (before, after) or window.dilation != 1 or not build.facts.le(window.stride, window.reach):
            return None
        total = window.reach - 1 - (size - 1) % window.stride
        if not build.always_equal(before, total // 2) or not build.always_equal(before + after, total):
            return None
    return build.like(node, x, pads=None, auto_pad="SAME_UPPER")
