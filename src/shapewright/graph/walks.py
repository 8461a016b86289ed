"""Which values depend on which."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from .ir import Graph, Node, Value


def reads(node: Node) -> list[Value]:
    """Returns the node's inputs, and the outer values that its subgraphs use."""
    values = [value for value in node.inputs if value is not None]
    for graph in node.graphs.values() if node.graphs else ():
        values += graph.captures()
    return values


def downstream(
    graph: Graph, starts: Iterable[Value], through: Callable[[Node], bool] | None = None
) -> set[Value]:
    """Returns `starts` and every value of `graph` and its subgraphs that depends on one of them.

    Only nodes for which `through` holds pass a dependence on. A node with subgraphs passes it to
    all its outputs and to all inputs of its subgraphs.
    """
    reached = set(starts)
    _spread(graph, reached, through)
    return reached


def _spread(graph: Graph, reached: set[Value], through: Callable[[Node], bool] | None) -> None:
    for node in graph.nodes:
        if reached.isdisjoint(reads(node) if node.graphs else node.inputs):
            continue
        if through is None or through(node):
            reached.update(node.outputs)
            for inner in node.graphs.values() if node.graphs else ():
                reached.update(inner.inputs)
                _spread(inner, reached, through)


def upstream(ends: Iterable[Value], through: Callable[[Node], bool] | None = None) -> set[Value]:
    """Returns `ends` and every value that one of them depends on, by nodes for which `through` holds."""
    reached = set(ends)
    pending = list(reached)
    while pending:
        node = pending.pop().producer
        if node is None or (through is not None and not through(node)):
            continue
        for value in reads(node):
            if value not in reached:
                reached.add(value)
                pending.append(value)
    return reached
