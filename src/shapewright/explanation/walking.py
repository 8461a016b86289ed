"""Shapes as they are before later nodes' conditions simplify them, and the node that asks for each."""

from __future__ import annotations

from contextlib import suppress
from copy import copy
from itertools import islice
from typing import NamedTuple

from ..dims import Condition, Dim, Expr, symbols_of
from ..graph import Info, Model, Node, Scaled, Value
from ..inference import NodeError, Shapes, start


class Walk(NamedTuple):
    infos: dict[Value, Info]
    """Each is true at any size at which the nodes before it run."""
    checks: list[tuple[Node, Condition]]
    """In the order in which they are met. The node is one of the main graph."""


def walk(model: Model, shapes: Shapes) -> Walk:
    """Leaves the model's own infos as they were."""
    twins: dict[Value, Value] = {}
    scratch = copy(model)
    graph = scratch.graph = model.graph.clone(twins)
    inference = start(scratch, shapes)
    conditions, checks = inference.facts.conditions, []
    for value in graph.initializers:
        inference.constant(value)
    with suppress(NodeError):
        for node, twin in zip(model.graph.nodes, graph.nodes):
            known = len(conditions)
            inference.node(twin)
            if len(conditions) > known:
                added = list(islice(reversed(conditions.values()), len(conditions) - known))
                checks += [(node, condition) for condition in reversed(added)]
    return Walk({value: twin.info for value, twin in twins.items()}, checks)


class Step(NamedTuple):
    """A point at which a size changes."""

    node: Node | None
    """None at the input."""
    value: Value
    dim: Dim


def dims_with(name: str, info: Info) -> list[Dim]:
    """The sizes in a shape, or in a shape tensor's elements, that depend on the dim `name`."""
    elements = [item.dim if isinstance(item, Scaled) else item for item in info.data or ()]
    parts = [*(info.shape or ()), *elements, *(info.extent or ())]
    return [dim for dim in parts if isinstance(dim, Expr) and name in dim.symbols]


def path_to(value: Value, dim: Dim, name: str, infos: dict[Value, Info]) -> list[Step]:
    """How the input dim `name` becomes the size `dim` of `value`."""
    steps: list[Step] = []
    while (node := value.producer) is not None:
        operands = [*node.inputs, *[v for graph in node.graphs.values() for v in graph.outputs]]
        sources = [(v, own) for v in operands if v is not None for own in dims_with(name, infos[v])]
        if not sources:
            return [*steps, Step(node, value, dim)][::-1]
        source, before = max(
            sources, key=lambda pair: (pair[1] == dim, symbols_of(pair[1]) == symbols_of(dim))
        )
        if before != dim:
            steps.append(Step(node, value, dim))
        value, dim = source, before
    return [*steps, Step(None, value, dim)][::-1]
