"""Tells when two values must hold the same elements, so that sizes that depend on them can be shared."""

from __future__ import annotations

from ..graph import Node, Value
from ..ops import RULES, has_trait

_DEPTH = 3
_WIDTH = 5


def recipe(node: Node, depth: int = _DEPTH) -> object:
    """Equal for two nodes only if they give the same results."""
    if (
        node.domain
        or node.graphs
        or node.op not in RULES
        or has_trait(node, "random")
        or node.op == "Dropout"
    ):
        return node
    return node.op, tuple(node.attrs.items()), *[value and _content(value, depth) for value in node.inputs]


def _may_copy(node: Node) -> bool:
    """Returns whether the node changes nothing if it keeps the type and the shape."""
    return has_trait(node, "identity", "regroups", "repeats", "casts")


def _content(value: Value, depth: int) -> object:
    info, node = value.info, value.producer
    if info.known:
        return info
    while node and _may_copy(node) and info.shape is not None and node.input(0).info[:2] == info[:2]:
        value = node.input(0)
        info, node = value.info, value.producer
    if node is None or not depth or value.const is not None or len(node.inputs) > _WIDTH:
        return value, info
    return recipe(node, depth - 1), node.outputs.index(value), info
