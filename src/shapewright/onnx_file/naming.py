"""The uniqueness of names that a file needs and the IR does not."""

from __future__ import annotations

from ..graph.ir import Graph, Node
from ..graph.model import Model


def separate_values(model: Model, graph: Graph, outer: tuple[set[str], ...] = ()) -> None:
    """Renames each value that has the name of another in its graph or in a graph around it."""
    values = graph.own_values()
    spelled = [value.name for value in values if value.name]
    names = set(spelled)
    model.names |= names
    if len(names) < len(spelled) or not all(map(names.isdisjoint, outer)):
        # The model's inputs and outputs have the first claim.
        ranked = dict.fromkeys([*graph.inputs, *([] if outer else graph.outputs), *values])
        names = set()
        for value in ranked:
            if value.name and any(value.name in taken for taken in (names, *outer)):
                value.rename(model.fresh_name(value.name))
            names.add(value.name)
    if outer:
        for port, value in zip(graph.ports, graph.outputs):
            port.name = value.name
    for node in graph.nodes:
        if node.graphs:
            for inner in node.graphs.values():
                separate_values(model, inner, (*outer, names))


def names_for_duplicates(nodes: list[Node]) -> dict[Node, str]:
    """onnxruntime rejects a graph in which two nodes share a name."""
    names = [node.name for node in nodes if node.name]
    taken = set(names)
    if len(taken) == len(names):
        return {}
    renamed: dict[Node, str] = {}
    counts: dict[str, int] = {}
    for node in nodes:
        name = node.name
        if name and name in counts:
            while name in taken:
                counts[node.name] += 1
                name = f"{node.name}_{counts[node.name]}"
            taken.add(name)
            renamed[node] = name
        counts.setdefault(node.name, 0)
    return renamed
