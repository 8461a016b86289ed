"""The value of one node whose inputs are constants, as onnxruntime gives it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..graph import Array, Info, Node, Tensor, Value, dtypes
from ..inference import Inference
from ..ops import RULES, Op, has_trait
from ..ops.kernels import TOTAL, has_kernel, run_kernel
from .constants import LIGHT_ELEMENTS, derived, reshaped
from .emitter import is_static
from .runtime import run_node

QUANTIZING = frozenset(["QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"])
QUANTIZING |= {f"com.microsoft.{op}" for op in QUANTIZING}

_MAX_COMPUTED = 1 << 22
"""The most elements that are computed at once, or that a node may make out of few."""
_MAX_READ = 1 << 24


def is_repeatable(node: Node) -> bool:
    """Returns whether the node is a known function of its inputs, which a quantizer has not placed there."""
    if node.op not in RULES or node.op in QUANTIZING or node.graphs:
        return False
    return node.op != "Dropout" and not has_trait(node, "random")


def known_tensor(info: Info) -> Tensor | None:
    """Returns the tensor whose every element inference has found to be a number."""
    data = info.data
    if data is None or info.container or not all(type(x) is int or type(x) is float for x in data):
        return None
    return Tensor.of(np.array(data, dtypes.to_numpy(info.dtype)).reshape(info.dims))


def evaluate(
    inference: Inference, node: Node, inputs: Sequence[Tensor | None], to_the_bit: bool = False
) -> list[Tensor] | None:
    """Returns the outputs, unless they are too costly or the node would fail.

    An op with a kernel of ours is computed by that, and a weight only when it is written. Any other is run
    in onnxruntime, and so is one whose kernel may round differently, with `to_the_bit`.
    """
    infos = [value.info for value in node.outputs]
    if node.domain or node.attrs.get("broadcast") or any(info.container or not info.dtype for info in infos):
        return None
    given = [tensor for tensor in inputs if tensor is not None]
    shapes: list[Any] = [info.shape for info in infos if info.shape is not None and is_static(info.shape)]
    is_sized, read = len(shapes) == len(infos), sum(tensor.size for tensor in given)
    if is_sized and has_trait(node, "regroups", "identity"):
        return [reshaped(given[0], shapes[0])]
    made = sum(map(math.prod, shapes))
    if made > max(_MAX_COMPUTED, read) or not (is_sized or node.op in ("NonZero", "Unique", "Compress")):
        return None
    op = _detached(inference.call(node))
    by_kernel = has_kernel(op, to_the_bit)
    is_total = node.op in TOTAL or (node.op == "Div" and infos[0].dtype in dtypes.FLOATS)
    if by_kernel and is_total and len(given) == len(inputs) and max(read, made) > LIGHT_ELEMENTS:
        return [
            derived(info.dtype, shape, lambda *xs, i=index: run_kernel(op, xs)[i], *given)
            for index, (info, shape) in enumerate(zip(infos, shapes))
        ]
    if read > _MAX_READ or made > _MAX_COMPUTED:
        return None
    results = _computed(op, inputs, by_kernel)
    if len(results) < len(infos) or (is_sized and [x.shape for x in results] != shapes):
        return None
    return [Tensor.of(x) for x in results]


def _detached(op: Op) -> Op:
    """Returns a view of the node that later edits of the graph do not reach."""
    outputs = [Value("") for _ in op.node.outputs]
    for value, info in zip(outputs, op.outputs):
        value.info = info
    return Op(Node(op.name, (), outputs, op.node.attrs), op.inputs, op.facts, op.opset)


def _computed(op: Op, inputs: Sequence[Tensor | None], by_kernel: bool) -> list[Array]:
    """Returns nothing for a node that fails, so that it stays and fails at run time as it did."""
    try:
        results = run_kernel(op, [None if x is None else x.array() for x in inputs]) if by_kernel else []
    except (ArithmeticError, LookupError, ValueError, TypeError):
        return []
    return results or run_node(op, inputs)
