"""Putting nodes in an order that can run."""

from __future__ import annotations

import heapq

from ..errors import InvalidModel
from .ir import Node


def sorted_nodes(nodes: list[Node]) -> list[Node]:
    """Each node comes as early as its inputs allow, but after the runnable ones that were before it."""
    places = {node: place for place, node in enumerate(nodes)}
    waits_for: list[set[int]] = []
    followers: list[list[int]] = [[] for _ in nodes]
    for place, node in enumerate(nodes):
        values = [*node.inputs, *(value for graph in node.graphs.values() for value in graph.captures())]
        waits_for.append({places[v.producer] for v in values if v is not None and v.producer in places})
        for producer in waits_for[place]:
            followers[producer].append(place)
    ready = [place for place, producers in enumerate(waits_for) if not producers]
    order = []
    while ready:
        place = heapq.heappop(ready)
        order.append(nodes[place])
        for follower in followers[place]:
            waits_for[follower].remove(place)
            if not waits_for[follower]:
                heapq.heappush(ready, follower)
    if len(order) < len(nodes):
        culprit = nodes[_on_cycle(waits_for)]
        raise InvalidModel(
            f"the graph has a cycle: {culprit} depends on its own output",
            node=str(culprit),
            hint="export the model again, or undo the edit that rewired this node",
        )
    return order


def _on_cycle(waits_for: list[set[int]]) -> int:
    place, seen = next(place for place, producers in enumerate(waits_for) if producers), set()
    while place not in seen:
        seen.add(place)
        place = min(waits_for[place])
    return place
