"""Splicing a decided If's branch into the graph around it."""

from __future__ import annotations

from ..graph import Graph, Node
from .builder import Builder


def branch_nodes(build: Builder, node: Node, branch: Graph) -> list[Node]:
    """Dissolves the If `node`. The caller keeps the returned nodes, in order, in its place."""
    # Sibling subgraphs may use the same names, which must not meet in one scope.
    for value in (*branch.initializers, *[value for inner in branch.nodes for value in inner.outputs]):
        if value.name:
            value.rename(build.model.fresh_name(value.name))
    for value in branch.initializers:
        build.inference.constant(value)
    build.graph.initializers += branch.initializers
    for old, new in zip(node.outputs, branch.outputs):
        old.replace_with(new)
    nodes = branch.take_nodes()
    node.unlink()
    return nodes
