"""Runs one node in onnxruntime, if that is installed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from types import ModuleType

from ..graph import Array, Declared, Graph, Model, Node, Tensor, Value, dtypes
from ..onnx_file import runnable
from ..ops import Op

_IR_VERSION = 7


def onnxruntime_module() -> ModuleType | None:
    """Returns onnxruntime, or None if it is not installed."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        return None
    module: ModuleType = onnxruntime
    return module


def run_node(op: Op, inputs: Sequence[Tensor | None]) -> list[Array]:
    """Returns the outputs of a node of the standard domain, or nothing if it cannot be run."""
    is_exchangeable = all(dtypes.is_native(x.dtype) and x.dtype != dtypes.STRING for x in op.outputs)
    runtime = onnxruntime_module() if is_exchangeable else None
    if runtime is None:
        return []
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with runnable(_alone(op, inputs)) as source:
        try:
            session = runtime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
            return list(session.run(None, {}))
        except Exception:  # its errors share no base class
            return []


def _alone(op: Op, inputs: Sequence[Tensor | None]) -> Model:
    graph = Graph("constant")
    # A stored tensor would be written as a reference to its file.
    tensors = [None if x is None else Tensor(x.dtype, x.shape, x.array) for x in inputs]
    values = [None if x is None else Value(f"x{i}", x) for i, x in enumerate(tensors)]
    graph.initializers = [value for value in values if value is not None]
    graph.nodes = [Node(op.name, values, [Value(f"y{i}") for i in range(op.output_count)], op.node.attrs)]
    for value, info in zip(graph.nodes[0].outputs, op.outputs):
        graph.add_output(value, value.name)
        graph.ports[-1].declared = Declared(info.dtype, None)
    return Model(graph, {"": op.opset}, _IR_VERSION)
