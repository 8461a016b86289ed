"""Edits that keep every value's uses exact, so that a rewrite can ask who else reads a value."""

from __future__ import annotations

from ..graph import Graph, Node, Value, reads


def is_live(node: Node) -> bool:
    for value in node.outputs:  # noqa: SIM110 (three times as fast as any())
        if value.uses:
            return True
    return False


def release(node: Node | None) -> list[Value]:
    """Unlinks `node` if nothing reads it, and then whatever only it read. Returns what lost a use."""
    waiting, touched = [node], []
    while waiting:
        node = waiting.pop()
        if node is not None and node.outputs and not is_live(node):
            for value in reads(node):
                touched.append(value)
                waiting.append(value.producer)
            node.unlink()
    return touched


def made_by(value: Value | None, *ops: str) -> Node | None:
    """The producer of `value`, if it is one of `ops`."""
    node = None if value is None else value.producer
    return node if node is not None and node.op in ops else None


def sole_producer(value: Value | None, *ops: str) -> Node | None:
    """As `made_by`, if just one node reads `value`, so that the producer dies with that node."""
    node = value.producer if value is not None and len(value.uses) == 1 else None
    return node if node is not None and node.op in ops else None


def orders(node: Node) -> tuple[tuple[Value, Value], ...]:
    """The operands of a commutative node, both ways round."""
    a, b = node.input(0), node.input(1)
    return (a, b), (b, a)


def drop_dead(graph: Graph) -> None:
    kept = []
    for node in reversed(graph.nodes):
        if is_live(node):
            kept.append(node)
            for inner in node.graphs.values() if node.graphs else ():
                drop_dead(inner)
        else:
            node.unlink()
            node.outputs = ()  # with no cycle left, its memory is free at once
    graph.nodes = kept[::-1]
