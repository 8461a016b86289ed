"""Does the work of an If or a Loop, whose subgraphs are too large to give to a runtime whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from ..graph import Array, Node, Value, dtypes
from .records import Feeds, Outputs

Subgraphs = Mapping[str, Callable[[Feeds], Outputs]]
"""By the name of its attribute, a function from a subgraph's own inputs to its outputs."""


def is_control_flow(node: Node) -> bool:
    return node.op == "If" or node.op == "Loop"


def run_control_flow(node: Node, inputs: Outputs, subgraphs: Subgraphs) -> Outputs:
    if node.op == "If":
        return subgraphs["then_branch" if inputs[0].item() else "else_branch"]({})
    body, (count, condition, *carried) = node.graphs["body"], inputs
    trips = math.inf if count is None else count.item()
    goes_on = condition is None or condition.item()
    steps: list[Outputs] = []
    while goes_on and len(steps) < trips:
        given = [_filled(body.inputs[0], len(steps)), _filled(body.inputs[1], True), *carried]
        condition, *outputs = subgraphs["body"]({value.name: own for value, own in zip(body.inputs, given)})
        goes_on, carried = condition.item(), outputs[: len(carried)]
        steps.append(outputs[len(carried) :])
    if not steps:
        return [*carried, *map(_no_steps, body.outputs[1 + len(carried) :])]
    return [*carried, *map(np.stack, zip(*steps))]


def _filled(value: Value, number: int) -> Array:
    """Some exporters declare the trip's number and the condition as vectors of one element."""
    dims = value.declared and value.declared.dims
    return np.full((1,) * len(dims or ()), number, dtypes.to_numpy(value.info.dtype))


def _no_steps(scanned: Value) -> Array:
    shape = [dim if isinstance(dim, int) else 0 for dim in scanned.info.shape or ()]
    return np.zeros((0, *shape), dtypes.to_numpy(scanned.info.dtype))
