"""Scales, biases, BatchNorm and padding that a Conv, ConvTranspose or Gemm can take into its weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...builder.constants import LIGHT_ELEMENTS, dense, derived
from ...builder.editing import made_by, orders, sole_producer
from ...builder.emitter import is_static
from ...builder.evaluation import QUANTIZING
from ...dims import product
from ...graph import Array, Node, Tensor, Unknown, Value, dtypes
from ...ops.joining import padding
from ...ops.layout import REGROUPING
from ..fusable import feeds_fusable_scores
from ..rewrite_builder import RewriteBuilder
from ..table import rewrite
from .activations import ends_gelu
from .arithmetic import scaling
from .layout import LAYOUT

FLOATS = (dtypes.FLOAT, dtypes.DOUBLE, dtypes.FLOAT16)

_AFFINE = ("Mul", "Div", "Add", "Sub", "BatchNormalization")
_NORMS = ("BatchNormalization", "InstanceNormalization")
_LAYERS = ("Conv", "ConvTranspose", "Gemm", *_NORMS)
_MAX_STEPS = 4
_LARGEST_SCALE = 1e12
_LARGEST_INPUT_SHIFT = 16
_HALF_PRECISION = 2.0**-10


class Affine(NamedTuple):
    """`x*scale + shift`, each a vector with an entry for every channel or one for all. None does nothing."""

    x: Value
    scale: Array | None
    shift: Array | None


def _vector(value: Value | None) -> Array:
    tensor = dense(value)
    if tensor is None:
        raise Unknown
    return tensor.array().astype(np.float64)


def _affine(build: RewriteBuilder, node: Node, axis: int = 1) -> Affine | None:
    """What `node` does to each channel along `axis`."""
    if node.output.info.dtype not in FLOATS or build.model.opset < 7:
        return None
    if node.op == "BatchNormalization":
        return _normalization(node) if axis == 1 else None
    for x, other in orders(node)[: 1 if node.op == "Div" else 2]:
        if dense(other) is None or x.info.dims != node.output.info.dims:
            continue
        dims = (1,) * (x.info.rank - other.info.rank) + other.info.dims
        if x.info.rank > axis and all(dim == 1 for index, dim in enumerate(dims) if index != axis):
            vector = _vector(other).reshape(-1)
            if node.op in ("Mul", "Div"):
                with np.errstate(all="ignore"):
                    return Affine(x, vector if node.op == "Mul" else 1 / vector, None)
            if node.op == "Sub" and other is node.inputs[0]:
                return Affine(x, np.array([-1.0]), vector)
            return Affine(x, None, vector if node.op == "Add" else -vector)
    return None


def _normalization(node: Node) -> Affine | None:
    if any(value.name for value in node.outputs[1:]) or node.attrs.get("training_mode"):
        return None
    gain, bias, mean, variance = map(_vector, node.inputs[1:])
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
        return Affine(node.input(0), scale, bias - mean * scale) if scale.ndim == 1 else None


def _is_tame(*vectors: Array | None) -> bool:
    return all(vector is None or bool((np.abs(vector) < _LARGEST_SCALE).all()) for vector in vectors)


def own_weight(value: Value) -> Tensor:
    """A weight that can be replaced without storing it twice."""
    tensor = dense(value)
    if tensor is None or not tensor.size or (len(value.uses) > 1 and tensor.size > LIGHT_ELEMENTS // 16):
        raise Unknown
    return tensor


def _stored(build: RewriteBuilder, like: Value, compute: Callable[[Array], Array]) -> Value:
    """Returns `compute` of the weight `like`, in its type and shape."""
    old = own_weight(like)
    if old.dtype == dtypes.FLOAT16 and not _fits_half_precision(old.array(), compute):
        raise Unknown
    tensor = derived(old.dtype, old.shape, lambda weight: compute(weight).reshape(old.shape), old)
    return build.constant(tensor, like.name)


def _fits_half_precision(weight: Array, scale: Callable[[Array], Array]) -> bool:
    """Returns whether no scaled weight overflows, and none that matters loses digits by underflow."""
    with np.errstate(all="ignore"):
        exact = scale(weight.astype(np.float32)).reshape(weight.shape)
        lost = np.where(exact == 0, 0, np.abs(exact.astype(np.float16) / exact - 1))
        return bool((lost * np.abs(weight)).max() <= _HALF_PRECISION * np.abs(weight).max())


def _bias(build: RewriteBuilder, layer: Node, vector: Array) -> Value:
    with np.errstate(over="ignore"):
        array = vector.astype(dtypes.to_numpy(layer.output.info.dtype))
    if not np.isfinite(array).all():
        raise Unknown
    old = layer.optional_input(2)
    return build.constant(array, old.name if old else f"{layer.input(1).name}_bias")


def _scaled(build: RewriteBuilder, weight: Value, scale: Array, axis: int, groups: int = 1) -> Value:
    """`weight` with each channel scaled. Axis 0 counts all its channels, and axis 1 those of one group."""
    shape: Any = weight.info.dims
    factors = scale.astype(np.float64 if weight.info.dtype == dtypes.DOUBLE else np.float32)
    if factors.size > 1:
        factors = factors.reshape((groups, -1, 1, 1) if axis == 0 else (groups, 1, -1, 1))
    return _stored(build, weight, lambda w: w.reshape(groups, shape[0] // groups, shape[1], -1) * factors)


@rewrite(*_AFFINE, after=_LAYERS)
def fold_into_layer(build: RewriteBuilder, node: Node) -> Value | None:
    """(x @ w + b)*scale + shift == x @ (w*scale) + (b*scale + shift), for Conv and BatchNorm too."""
    if not any(sole_producer(value, *_LAYERS) for value in node.inputs[:2]):
        return None
    affine = _affine(build, node)
    return affine and _into_layer(build, affine)


def _into_layer(build: RewriteBuilder, affine: Affine) -> Value | None:
    layer = sole_producer(affine.x, *_LAYERS)
    if layer is None or not _is_tame(affine.scale, affine.shift):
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
    bias = np.zeros(channels) if old_bias is None else _vector(old_bias) * layer.attrs.get("beta", 1.0)
    if affine.scale is not None:
        bias = bias * affine.scale
        if layer.op in _NORMS:
            scale = affine.scale
            weight = _stored(build, weight, lambda gain: gain * scale)
        else:
            is_first = layer.op == "Conv" or layer.attrs.get("transB")
            weight = _scaled(build, weight, affine.scale, 0 if is_first else 1, layer.attrs.get("group", 1))
    if affine.shift is None and old_bias is None:
        return build.like(layer, layer.input(0), weight)
    bias = bias if affine.shift is None else bias + affine.shift
    return build.like(layer, layer.input(0), weight, _bias(build, layer, bias), beta=None)


@rewrite("Mul", "Div", after=["MatMul", "Add"])
def scale_matmul_weight(build: RewriteBuilder, node: Node) -> Value | None:
    """(x @ w + b) * scale == x @ (w*scale) + b*scale"""
    if not any(sole_producer(value, "MatMul", "Add") for value in node.inputs):
        return None
    affine = _affine(build, node, node.output.info.rank - 1)
    return None if affine is None or feeds_fusable_scores(node.output) else _into_matmul(build, affine)


def _into_matmul(build: RewriteBuilder, outer: Affine) -> Value | None:
    if outer.scale is None or not _is_tame(outer.scale):
        return None
    add = sole_producer(outer.x, "Add")
    inner = _affine(build, add, outer.x.info.rank - 1) if add else Affine(outer.x, None, None)
    product = inner and sole_producer(inner.x, "MatMul")
    if inner is None or product is None or product.input(1).info.rank != 2:
        return None
    if made_by(product.input(0), *QUANTIZING):
        return None
    bias = None if inner.shift is None else _bias(build, product, inner.shift * outer.scale)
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
            vector = _vector(other).reshape(-1)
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


@rewrite("Conv", after=_AFFINE)
def fold_input_affine(build: RewriteBuilder, node: Node) -> Value | None:
    """Conv(x*scale + shift, w, b) == Conv(x, w*scale, b + sum(w*shift)). With a shift, it must not pad."""
    before = sole_producer(node.input(0), *_AFFINE)
    affine = _affine(build, before) if before and not ends_gelu(before) else None
    if affine is None or not _is_tame(affine.scale, affine.shift) or node.output.info.dtype == dtypes.FLOAT16:
        return None
    if made_by(affine.x, *QUANTIZING):
        return None
    weight, bias, groups = node.input(1), node.optional_input(2), node.attrs.get("group", 1)
    tensor = own_weight(weight)
    if affine.shift is not None:
        is_padded = any(node.attrs.get("pads", ())) or node.attrs.get("auto_pad", "").startswith("SAME")
        # A large shift cancels against x, which loses digits once it is summed apart.
        if is_padded or np.abs(affine.shift).max(initial=0) > _LARGEST_INPUT_SHIFT:
            return None
        outputs, inputs = tensor.shape[:2]
        filters = tensor.array().reshape(groups, outputs // groups, inputs, -1)
        shift = np.broadcast_to(affine.shift, groups * inputs).reshape(groups, inputs)
        sums = np.einsum("goik,gi->go", filters, shift).reshape(-1)
        bias = _bias(build, node, sums + (_vector(bias) if bias else 0))
    if affine.scale is not None:
        weight = _scaled(build, weight, affine.scale, 1, groups)
    return build.like(node, affine.x, weight, bias)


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
