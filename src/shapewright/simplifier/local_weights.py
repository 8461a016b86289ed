"""Puts the weights of a Conv in its subgraph, the only place where onnxruntime's optimiser looks for them."""

from __future__ import annotations

from ..graph import Graph, Model, Value


def localize_weights(model: Model) -> None:
    """Moves each initializer that only the Convs of one subgraph read into that subgraph."""
    if model.ir_version < 4:  # an initializer had to be an input too
        return
    outer, moved = set(model.graph.initializers), set[Value]()
    for graph in _subgraphs(model.graph):
        convs = dict.fromkeys(node for node in graph.nodes if node.op == "Conv")
        for value in [value for node in convs for value in node.inputs[1:] if value in outer]:
            if value is not None and value not in moved and value.uses.keys() <= convs.keys():
                graph.initializers.append(value)
                moved.add(value)
    if moved:
        model.graph.initializers = [value for value in model.graph.initializers if value not in moved]


def _subgraphs(graph: Graph) -> list[Graph]:
    inner = [subgraph for node in graph.nodes if node.graphs for subgraph in node.graphs.values()]
    return inner + [deeper for subgraph in inner for deeper in _subgraphs(subgraph)]
