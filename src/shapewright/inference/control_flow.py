"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

from ..graph import Graph, Info, Node
from .engine import NESTED, Inference


def taken_branch(node: Node) -> Graph | None:
    """The branch that an If always takes, if its condition is known."""
    data = node.input(0).info.data
    if not data or not isinstance(data[0], int):
        return None
    return node.graphs["then_branch" if data[0] else "else_branch"]


def if_(inference: Inference, node: Node) -> Sequence[Info]:
    taken = taken_branch(node)
    if taken is not None:
        inference.scopes[taken] = inference
        return inference.graph(taken)
    results = [inference.branch(graph).graph(graph) for graph in node.graphs.values()]
    return [a if a == b else Info(a.dtype) for a, b in zip(*results)]


NESTED["If"] = if_
