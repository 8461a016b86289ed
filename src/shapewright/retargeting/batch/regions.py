"""Where no lane fits, the smallest region around the node runs once for each row."""

from __future__ import annotations

from collections.abc import Collection

from ...dims import symbols_of
from ...graph import Graph, Node, Value, reads
from ...inference import Inference
from .modes import may_carry

REGION = "<rows>"
SHAPE_READERS = frozenset(["Shape", "Size"])


def outline(
    inference: Inference, graph: Graph, start: int, shared: Collection[str]
) -> dict[Node, list[Node]]:
    """Replaces a region that begins at `graph.nodes[start]` by one node. Returns that with its members.

    Rows can only be stacked where they agree in shape, so the region goes on until all its
    sizes are made of `shared` symbols.
    """
    later = graph.nodes[start:]
    region = {later[0]}
    while True:
        made = {value for node in region for value in node.outputs}
        grown = {node for node in later if node not in region and _belongs(inference, node, made, shared)}
        after = _descendants(later, region | grown)
        grown |= _ancestors([node for node in later if node in after], region | grown)
        if grown <= region:
            break
        region |= grown
    members = [node for node in later if node in region]
    inside = {inner for node in members for graph in node.graphs.values() for inner in _all_nodes(graph)}
    inputs = list({value: None for node in members for value in reads(node) if value not in made})
    outputs = [v for node in members for v in node.outputs if v.uses.keys() - region - inside]
    whole = Node(REGION, inputs, outputs)
    graph.nodes[start:] = [
        *[node for node in later if node not in after],
        whole,
        *[node for node in later if node in after and node not in region],
    ]
    return {whole: members}


def _all_nodes(graph: Graph) -> list[Node]:
    inner = [node for owner in graph.nodes for body in owner.graphs.values() for node in _all_nodes(body)]
    return [*graph.nodes, graph.sink, *inner]


def varies(value: Value, shared: Collection[str]) -> bool:
    """Whether rows may differ in the shape of `value`."""
    info = value.info
    return bool(info.container) or info.shape is None or any(s not in shared for s in symbols_of(*info.shape))


def _belongs(inference: Inference, node: Node, made: set[Value], shared: Collection[str]) -> bool:
    used = [value for value in reads(node) if value in made]
    if not used:
        return False
    if any(varies(value, shared) for value in used):
        return True
    batched = [index for index, value in enumerate(node.inputs) if value in made]
    return bool(batched) and node.op not in SHAPE_READERS and not may_carry(inference.call(node), batched)


def _descendants(nodes: list[Node], seeds: set[Node]) -> set[Node]:
    found, made = set(), set[Value]()
    for node in nodes:
        if node in seeds or any(value in made for value in reads(node)):
            found.add(node)
            made.update(node.outputs)
    return found


def _ancestors(nodes: list[Node], seeds: set[Node]) -> set[Node]:
    found, needed = set(), set[Value]()
    for node in reversed(nodes):
        if node in seeds or any(value in needed for value in node.outputs):
            found.add(node)
            needed.update(reads(node))
    return found
