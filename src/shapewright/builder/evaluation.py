"""The value of one node whose inputs are constants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..graph import Array, Info, Node, Tensor, dtypes
from ..inference import Inference
from ..onnx_file import node_proto
from ..ops import RULES, Op
from ..ops.layout import REGROUPING
from .constants import LIGHT_ELEMENTS, derived, reshaped
from .emitter import is_static
from .kernels import KERNELS, TOTAL

RANDOM = frozenset(
    ["RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"]
) | {"Dropout"}
QUANTIZING = frozenset(["QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"])
QUANTIZING |= {f"com.microsoft.{op}" for op in QUANTIZING}

_MAX_COMPUTED = 1 << 22
"""The most elements that are computed at once, or that a node may make out of few."""
_MAX_READ = 1 << 24
_MAX_FOR_REFERENCE = 1 << 16
"""Much of onnx's reference evaluator loops in Python."""
_CHANGED_IN_13 = frozenset(["LogSoftmax", "Hardmax"])
"""The reference evaluator gives these their later meaning in every opset."""
_DISPUTED = frozenset(["Attention", "AveragePool", "LpPool"])
"""It and onnxruntime give different values for some settings of these."""


def is_repeatable(node: Node) -> bool:
    """Whether the node is a known function of its inputs, which a quantizer has not placed there."""
    return node.op in RULES and node.op not in RANDOM and node.op not in QUANTIZING and not node.graphs


def known_tensor(info: Info) -> Tensor | None:
    """The tensor whose every element inference has found to be a number."""
    data = info.data
    if data is None or info.container or not all(type(x) is int or type(x) is float for x in data):
        return None
    return Tensor.of(np.array(data, dtypes.to_numpy(info.dtype)).reshape(info.dims))


class _Call(Op):
    """A view of a node that outlives it."""

    __slots__ = ("_outputs",)
    _outputs: list[Info]

    @property
    def outputs(self) -> list[Info]:
        return self._outputs


def evaluate(inference: Inference, node: Node, inputs: Sequence[Tensor | None]) -> list[Tensor] | None:
    """The outputs, unless they are too costly or the node would fail. Weights are computed when written."""
    infos = [value.info for value in node.outputs]
    if node.domain or node.attrs.get("broadcast") or any(info.container or not info.dtype for info in infos):
        return None
    given = [tensor for tensor in inputs if tensor is not None]
    shapes: list[Any] = [info.shape for info in infos if info.shape is not None and is_static(info.shape)]
    is_sized, read = len(shapes) == len(infos), sum(tensor.size for tensor in given)
    if is_sized and (node.op in REGROUPING or node.op == "Identity"):
        return [reshaped(given[0], shapes[0])]
    made = sum(map(math.prod, shapes))
    if made > max(_MAX_COMPUTED, read) or not (is_sized or node.op in ("NonZero", "Unique", "Compress")):
        return None
    op = _Call(node, inference.call(node).inputs, inference.facts, inference.model.opset)
    op._outputs = infos
    types = {tensor.dtype for tensor in given} | {info.dtype for info in infos}
    kernel = KERNELS.get(node.op) if all(map(_is_plain, types)) else None
    is_total = node.op in TOTAL or (node.op == "Div" and infos[0].dtype in dtypes.FLOATS)
    if kernel and is_total and len(given) == len(inputs) and max(read, made) > LIGHT_ELEMENTS:
        return [
            derived(info.dtype, shape, lambda *xs, i=index: _listed(kernel(op, *xs))[i], *given)
            for index, (info, shape) in enumerate(zip(infos, shapes))
        ]
    if read > _MAX_READ or made > _MAX_COMPUTED:
        return None
    arrays = [None if tensor is None else tensor.array() for tensor in inputs]
    try:
        with np.errstate(all="ignore"):
            results = kernel(op, *arrays) if kernel else NotImplemented
            if results is NotImplemented:
                results = _by_reference(op, arrays) if max(read, made) <= _MAX_FOR_REFERENCE else []
            results = [np.asarray(x, dtypes.to_numpy(i.dtype)) for x, i in zip(_listed(results), infos)]
    except Exception:  # a node that fails here stays, and fails at run time as it did
        return None
    if len(results) < len(infos) or (is_sized and [x.shape for x in results] != shapes):
        return None
    return [Tensor.of(x) for x in results]


def _is_plain(dtype: int) -> bool:
    return dtypes.is_native(dtype) and dtype != dtypes.STRING


def _listed(results: Any) -> list[Array]:
    return results if isinstance(results, list) else [results]


def _by_reference(op: Op, arrays: list[Array | None]) -> list[Array]:
    is_trusted = op.name not in _DISPUTED and (op.opset >= 13 or op.name not in _CHANGED_IN_13)
    if not is_trusted or dtypes.STRING in [x.dtype for x in op.outputs]:
        return []
    from onnx import ValueInfoProto, helper
    from onnx.reference import ReferenceEvaluator

    proto = node_proto(op.node)
    feeds = {name: array for name, array in zip(proto.input, arrays) if array is not None}
    ports = [[ValueInfoProto(name=name) for name in names] for names in (feeds, proto.output)]
    graph = helper.make_graph([proto], "fold", ports[0], ports[1])
    return _listed(ReferenceEvaluator(graph, opsets={"": op.opset}).run(None, feeds))
