"""Adds nodes that do nothing at the baked sizes, for the solver to work on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...builder import Builder
from ...graph import Node, Value
from ...inference import Inference


class Insertion(NamedTuple):
    """`users` are to read what `emit` makes of `value`."""

    value: Value
    users: Sequence[Node]
    emit: Callable[[Builder, Value], Value]


def insert(baked: Inference, insertions: Sequence[Insertion]) -> None:
    """Makes each insertion in the main graph, just before the first of its users."""
    if not insertions:
        return
    graph, waiting, done = baked.model.graph, defaultdict(list), set[int]()
    for index, insertion in enumerate(insertions):
        for user in insertion.users:
            waiting[user].append(index)
    build = Builder(baked, graph)
    for node in (*graph.take_nodes(), graph.sink):
        for index in sorted(set(waiting.get(node, ())) - done):
            value, users, emit = insertions[index]
            new = emit(build, value)
            for user in users:
                user.set_inputs([new if own is value else own for own in user.inputs])
            done.add(index)
        if node is not graph.sink:
            build.keep(node, infer=False)
