"""What the rewrites of weights share: ops that scale and shift each channel, and new weights from old."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..builder.constants import LIGHT_ELEMENTS, dense, derived
from ..builder.editing import made_by, orders
from ..builder.evaluation import QUANTIZING
from ..graph import Array, Node, Tensor, Unknown, Value, dtypes
from ..ops.windows import Window, windows
from .rewrite_builder import RewriteBuilder

FLOATS = (dtypes.FLOAT, dtypes.DOUBLE, dtypes.FLOAT16)
AFFINE = ("Mul", "Div", "Add", "Sub", "BatchNormalization")

_LARGEST_SCALE = 1e12
_HALF_PRECISION = 2.0**-10


class Affine(NamedTuple):
    """`x*scale + shift`, each a vector with an entry for every channel or one for all. None does nothing."""

    x: Value
    scale: Array | None
    shift: Array | None


def numbers_of(value: Value | None) -> Array:
    tensor = dense(value)
    if tensor is None:
        raise Unknown
    return tensor.array().astype(np.float64)


def affine_of(build: RewriteBuilder, node: Node, axis: int = 1) -> Affine | None:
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
            vector = numbers_of(other).reshape(-1)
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
    gain, bias, mean, variance = map(numbers_of, node.inputs[1:])
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
        return Affine(node.input(0), scale, bias - mean * scale) if scale.ndim == 1 else None


def is_tame(*vectors: Array | None) -> bool:
    return all(vector is None or np.abs(vector).max(initial=0) < _LARGEST_SCALE for vector in vectors)


def own_weight(value: Value) -> Tensor:
    """A weight that can be replaced without storing it twice."""
    tensor = dense(value)
    if tensor is None or not tensor.size:
        raise Unknown
    # The driver holds what a subgraph reads from outside, by a node with no op.
    if tensor.size > LIGHT_ELEMENTS // 16 and sum(bool(user.op) for user in value.uses) > 1:
        raise Unknown
    return tensor


def changed_weight(build: RewriteBuilder, like: Value, compute: Callable[[Array], Array]) -> Value:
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


def bias_for(build: RewriteBuilder, layer: Node, vector: Array) -> Value:
    with np.errstate(over="ignore"):
        array = vector.astype(dtypes.to_numpy(layer.output.info.dtype))
    if not np.isfinite(array).all():
        raise Unknown
    old = layer.optional_input(2)
    return build.constant(array, old.name if old else f"{layer.input(1).name}_bias")


class Filter(NamedTuple):
    """A float32 Conv whose weights are stored, and can be replaced."""

    node: Node
    weight: Tensor
    windows: list[Window]
    """With the widths that `auto_pad` stands for."""

    @property
    def groups(self) -> int:
        return int(self.node.attrs.get("group", 1))

    @property
    def is_padded(self) -> bool:
        return any(window.before or window.after for window in self.windows)

    @property
    def is_pointwise(self) -> bool:
        """Whether it multiplies the channels of each position by one matrix."""
        is_single = all(window.kernel == window.stride == 1 for window in self.windows)
        return is_single and self.groups == 1 and not self.is_padded

    def bias(self) -> Array:
        given = self.node.optional_input(2)
        return numbers_of(given) if given else np.zeros(self.weight.shape[0])


def filter_of(build: RewriteBuilder, conv: Node) -> Filter:
    """Reads a Conv. It is Unknown if a quantizer has marked it, or if its padding depends on the size."""
    if conv.output.info.dtype != dtypes.FLOAT or made_by(conv.input(0), *QUANTIZING):
        raise Unknown
    weight, found = own_weight(conv.input(1)), []
    for window in windows(build.inference.call(conv)):
        reach = window.reach
        if not isinstance(reach, int) or (window.same and (window.stride > 1 or reach % 2 == 0)):
            raise Unknown
        found.append(window._replace(before=reach // 2, after=reach // 2) if window.same else window)
    return Filter(conv, weight, found)


def may_be_pointwise(conv: Node) -> bool:
    """Returns whether its kernel has one element, which is quick to see and rules out most Convs."""
    shape = conv.input(1).info.shape
    return shape is not None and all(size == 1 for size in shape[2:])
