"""Hides shapes inside an If from a runtime that would refuse to load the model if it knew them.

Pinning and folding make more shapes static. A runtime checks those as it loads the model, also in a branch
that is never taken. It cannot see through `Where(condition, sizes, sizes)`, which changes no value.
"""

from __future__ import annotations

import numpy as np

from ..builder.opsets import INTRODUCED
from ..graph import UNKNOWN, Graph, Model, Node, Tensor, Value, dtypes
from ..inference import Inference

_MARK = "shapewright hides shapes"
"""Begins the name of the first node that is added to a branch."""


def hide_shapes(inference: Inference) -> None:
    """Hides what a branch that cannot run reads, and before opset 11 what unlike branches return."""
    model = inference.model
    if not inference.scopes or model.opset < INTRODUCED["Where"]:
        return
    for node in [node for node in model.graph.walk() if node.op == "If"]:
        first, second = branches = list(node.graphs.values())
        live = [branch for branch in branches if branch in inference.scopes]
        if len(live) == 1:
            _hide_captures(model, node, second if live[0] is first else first)
        elif live and model.opset < 11:
            pairs = enumerate(zip(first.outputs, second.outputs))
            unlike = [index for index, (a, b) in pairs if a.info.shape != b.info.shape]
            _hide_outputs(model, node, first, unlike)
            _hide_outputs(model, node, second, unlike)


def _hide_captures(model: Model, node: Node, branch: Graph) -> None:
    inner = list(branch.walk())
    graphs = [branch, *branch.subgraphs()]
    for value in [value for owner in inner for value in owner.outputs]:
        value.info = UNKNOWN  # of an inference that stopped halfway
    for port in [port for graph in graphs for port in graph.ports if port.declared]:
        port.declared = port.declared and port.declared._replace(dims=None)
    if any(other.name.startswith(_MARK) for other in branch.nodes):
        return
    captured, nodes = branch.captures(), branch.take_nodes()
    flag = _flag(model, node, branch)
    hidden = {value: _hidden(model, branch, flag, value) for value in captured if _tells_shapes(value)}
    for user in (*inner, *[graph.sink for graph in graphs]):
        user.set_inputs([value and hidden.get(value, value) for value in user.inputs])
    branch.nodes += nodes
    model.tidy()


def _hide_outputs(model: Model, node: Node, branch: Graph, indices: list[int]) -> None:
    indices = [index for index in indices if not branch.outputs[index].info.container]
    if not indices:
        return
    flag = _flag(model, node, branch)
    for index in indices:
        port = branch.ports[index]
        branch.sink.set_input(index, _reshaped(model, branch, flag, branch.outputs[index]))
        port.declared = port.declared and port.declared._replace(dims=None)
    model.tidy()


def _tells_shapes(value: Value) -> bool:
    if value.const is not None:
        return value.const.dtype == dtypes.INT64 and len(value.const.shape) < 2
    return bool(value.info.shape) and not value.info.container


def _hidden(model: Model, branch: Graph, flag: Value, value: Value) -> Value:
    if value.const is not None:
        return _add(model, branch, "Where", flag, value, value)
    return _reshaped(model, branch, flag, value)


def _reshaped(model: Model, branch: Graph, flag: Value, value: Value) -> Value:
    shape = _add(model, branch, "Shape", value)
    return _add(model, branch, "Reshape", value, _add(model, branch, "Where", flag, shape, shape))


def _flag(model: Model, node: Node, branch: Graph) -> Value:
    """Returns the If's condition as a scalar."""
    no_axes = Value(model.fresh_name("no_axes"), Tensor.of(np.zeros(0, np.int64)))
    model.graph.initializers.append(no_axes)
    flag = _add(model, branch, "Reshape", node.input(0), no_axes)
    branch.nodes[-1].name = _MARK
    return flag


def _add(model: Model, branch: Graph, op: str, *inputs: Value) -> Value:
    """Appends a node without inferring it, so that the file does not state its shape."""
    branch.nodes.append(Node(op, inputs, [Value(model.fresh_name(op.lower()))]))
    return branch.nodes[-1].output
