"""Puts the weights of a Conv or a Gemm in its subgraph. onnxruntime does less for those from outside."""

from __future__ import annotations

from ..graph import Model, Value


def localize_weights(model: Model) -> None:
    """Moves each initializer that only those layers of one subgraph read into that subgraph."""
    if model.ir_version < 4:  # an initializer had to be an input too
        return
    outer, moved = set(model.graph.initializers), set[Value]()
    for graph in model.graph.subgraphs():
        layers = dict.fromkeys(node for node in graph.nodes if node.op in ("Conv", "Gemm"))
        for value in [value for node in layers for value in node.inputs[1:] if value in outer]:
            if value is not None and value not in moved and value.uses.keys() <= layers.keys():
                graph.initializers.append(value)
                moved.add(value)
    if moved:
        model.graph.initializers = [value for value in model.graph.initializers if value not in moved]
