"""Joins two models of one source by an If on a size."""

from __future__ import annotations

from collections.abc import Mapping

from ..builder import Builder, upgraded
from ..dims import Shape, symbol
from ..graph import Declared, Graph, Model, Node, Value
from ..inference import Inference, declare, infer, start
from ..onnx_file import inline_functions

_LEAST_SHARED = 16
"""Smaller constants stay in their branch, where a runtime can fold them."""


def joined(name: str, limit: int, below: Model, above: Model, shapes: Mapping[str, Shape]) -> Inference:
    """Returns a model that is `below` where the dim `name` is at most `limit`, and else `above`.

    Each weight is stored once.
    """
    opset = max(below.opset, above.opset)
    below, above = [side.copy() if side.opset == opset else upgraded(side, opset) for side in (below, above)]
    for side in below, above:
        inline_functions(side)
    model = above.copy()
    model.graph, model.opsets = Graph(above.graph.name), below.opsets | above.opsets
    feeds = {value.name: value for side in (below, above) for value in side.graph.feeds}
    inputs = {key: Value(key) for key in shapes if key in feeds}
    for key, value in inputs.items():
        dims = tuple([dim if isinstance(dim, int) else str(dim) for dim in shapes[key]])
        value.declared = Declared(feeds[key].info.dtype, dims)
    model.graph.inputs = list(inputs.values())
    names = [port.name for port in above.graph.ports]
    model.names = {*inputs, *names}

    build = Builder(start(model), model.graph)
    is_above = build.op("Greater", build.scalar(symbol(name)), build.scalar(limit))
    choice = Node("If", [is_above], [Value(key) for key in names])
    weights: dict[bytes, Value] = {}
    choice.graphs = {
        key: _branch(side.graph, names, model, inputs, weights)
        for key, side in (("then_branch", above), ("else_branch", below))
    }
    model.graph.nodes.append(choice)
    model.graph.initializers += weights.values()
    for value, port in zip(choice.outputs, choice.graphs["then_branch"].ports):
        model.graph.add_output(value, value.name)
        model.graph.ports[-1].declared = port.declared
    model.tidy()
    inference = infer(model)
    declare(model, inference.facts.opaque)
    return inference


def _branch(
    graph: Graph, outputs: list[str], model: Model, inputs: Mapping[str, Value], weights: dict[bytes, Value]
) -> Graph:
    """Turns a model's graph into a branch of `model`, which reads its `inputs` and its `weights`."""
    results = {port.name: value for port, value in zip(graph.ports, graph.outputs)}
    branch = Graph(model.fresh_name("branch"))
    branch.nodes = graph.take_nodes()
    for key in outputs:
        copy = Node("Identity", [results[key]], [Value(key)])
        branch.nodes.append(copy)
        branch.add_output(copy.output, key)
        branch.ports[-1].declared = Declared(results[key].info.dtype, None)
    graph.sink.unlink()
    for value in graph.feeds:
        value.replace_with(inputs[value.name])
    for value in graph.inputs:
        value.const, value.default = value.default, None
    for value in (*graph.initializers, *graph.inputs):
        if value.const is None:
            continue
        value.rename(model.fresh_name(value.name))
        if value.const.size < _LEAST_SHARED:
            branch.initializers.append(value)
        elif (first := weights.setdefault(value.const.digest(), value)) is not value:
            value.replace_with(first)
    for node in branch.walk():
        inner = [value for body in node.graphs.values() for value in (*body.inputs, *body.initializers)]
        for value in (*node.outputs, *inner):
            if value.name:
                value.rename(model.fresh_name(value.name))
    for body in (branch, *branch.subgraphs()):
        for port, value in zip(body.ports, body.outputs):
            port.name = value.name if value.producer in body.nodes else model.fresh_name(port.name)
    return branch
