"""Where two lengths were equal, an optimiser may have merged the tensors that each of them had."""

from __future__ import annotations

from ...graph import Graph, Model, Node, Value, clone_node
from ...ops import has_trait

_MAX_COPIED = 32
"""The most nodes that are copied for one consumer."""


def unshare(model: Model) -> set[Node]:
    """Gives each consumer its own copy of a repeated or constant tensor. Returns the nodes concerned."""
    graph = model.graph
    cones: dict[Value, list[Node]] = {}
    for node in graph.nodes:
        made = [value for value in node.inputs if value is not None and value.const is None]
        is_light = has_trait(node, "elementwise", "moves_elements") and all(value in cones for value in made)
        if (
            (is_light or has_trait(node, "repeats", "creates"))
            and len(node.outputs) == 1
            and not has_trait(node, "random")
        ):
            nodes = list({other: None for value in made for other in cones.get(value, ())})
            if len(nodes) < _MAX_COPIED:
                cones[node.output] = [*nodes, node]
    inner = {node for cone in cones.values() for node in cone}
    copies = set()
    for node in graph.take_nodes():
        for slot, value in enumerate(node.inputs):
            if (
                node not in inner
                and value in cones
                and any(len(other.output.uses) > 1 for other in cones[value])
            ):
                twins: dict[Value, Value] = {}
                for original in cones[value]:
                    graph.nodes.append(copy := clone_node(original, twins))
                    copy.name = ""
                    copy.output.rename(model.fresh_name(original.output.name))
                    copies.add(copy)
                node.set_input(slot, twins[value])
        graph.nodes.append(node)
    model.tidy()
    return copies | inner if copies else set()


def reshare(graph: Graph, nodes: set[Node]) -> None:
    """Merges those of `nodes` that turned out alike after all."""
    seen: dict[object, Node] = {}
    for node in graph.nodes:
        if node in nodes:
            first = seen.setdefault((node.op, id(node.attrs), *node.inputs), node)
            if first is not node:
                node.output.replace_with(first.output)
