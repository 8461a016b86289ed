"""Chooses a strategy for each step: totals are added up backwards, and then taken greedily forwards.

Take `x[1, 6] -> Reshape -> [1, 1, 6] -> Softmax<axis=0>`. The Reshape can put the batch on axis 0 or on
axis 1 at no cost. The Softmax has no lane on axis 0, so going backwards, that place is charged the move
to axis 1. Going forwards, the Reshape sees this total and takes axis 1 at once.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from operator import add
from typing import NamedTuple

from ...dims import Shape, format_shape
from ...errors import Refusal
from ...graph import Node, Value
from ...inference.rows import BatchPlace
from .places import move_cost
from .strategies import Strategy

Costs = tuple[float, ...]
Options = Mapping[Value, Collection[BatchPlace]]

_HOPELESS = 1e9
"""Stands for an endless later cost, so that the error comes at the step that is at fault."""


class CannotBatch(Refusal):
    """The batch cannot pass a node."""

    def __init__(self, node: Node, why: str, hint: str = "") -> None:
        shapes = [f"{value.name}  {format_shape(value.info.shape)}" for value in node.inputs if value]
        hint = hint or "export the model again with a dynamic batch, or run it one baked batch at a time"
        super().__init__(f"cannot free the batch: {node} {why}", node=str(node), details=shapes, hint=hint)
        self.at = node


class Step(NamedTuple):
    """A node, or a point at which values cross a graph's edge."""

    node: Node
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]
    strategies: list[Strategy]
    follows: Value | None = None
    """The step that makes this value decides for both."""


def movable(value: Value) -> Shape | None:
    return None if value.info.container else value.info.shape


def choose(
    steps: Sequence[Step], options: Options, places: dict[Value, BatchPlace], baked: int
) -> tuple[dict[Value, Strategy], float]:
    """Fills `places`. Returns the strategy of each step, under its first output, and their cost.

    Repeated layers share their lists of strategies, so each distinct case is worked out once.
    """
    strategies, total = {}, 0.0
    known: dict[object, tuple[Strategy, float]] = {}
    for step, later in zip(steps, _totals(steps, options, baked)):
        given = [places.get(value) for value in step.inputs]  # type: ignore[arg-type]
        key = (id(step.strategies), later, *given)
        if key not in known:
            known[key] = _best(step, later, given, step.follows and places[step.follows], baked)
        strategy, cost = known[key]
        strategies[step.outputs[0]], total = strategy, total + cost
        places.update(zip(step.outputs, strategy.outputs))
    return strategies, total


def _best(
    step: Step, later: Costs, given: list[BatchPlace | None], forced: object, baked: int
) -> tuple[Strategy, float]:
    moves = [0 if not forced or strategy.outputs[0] == forced else math.inf for strategy in step.strategies]
    for index, (value, place) in enumerate(zip(step.inputs, given)):
        if value is not None and place is not None:
            moves = list(map(add, moves, _moves(step, index, value, place, baked)))
    costs = [move + min(cost, _HOPELESS) for move, cost in zip(moves, later)]
    best = costs.index(min(costs))
    if costs[best] == math.inf:
        raise CannotBatch(step.node, "gets the batch on axes that do not line up")
    return step.strategies[best], moves[best] + step.strategies[best].cost


def _moves(step: Step, index: int, value: Value, place: BatchPlace, baked: int) -> list[float]:
    return [
        move_cost(movable(value), place, strategy.inputs[index] or place, baked)
        for strategy in step.strategies
    ]


def _totals(steps: Sequence[Step], options: Options, baked: int) -> list[Costs]:
    """For each step and strategy, its own cost and the least that it causes later on."""
    later: dict[Value, Costs] = {}
    known: dict[object, tuple[Costs, list[tuple[int, Costs]]]] = {}
    totals = []
    for step in reversed(steps):
        after = [later.pop(value, None) for value in step.outputs]
        key = (id(step.strategies), *after)
        if key not in known:
            known[key] = _weigh(step, after, options, baked)
        own, shares = known[key]
        totals.append(own)
        for index, costs in shares:
            value = step.inputs[index]
            assert value is not None
            later[value] = tuple(map(add, later[value], costs)) if value in later else costs
    return totals[::-1]


def _weigh(
    step: Step, after: list[Costs | None], options: Options, baked: int
) -> tuple[Costs, list[tuple[int, Costs]]]:
    """The step's totals, and what each place of each batched input would cost."""
    own = [strategy.cost for strategy in step.strategies]
    for index, (output, costs) in enumerate(zip(step.outputs, after)):
        by_place = dict(zip(options[output], costs or ()))
        own = [
            total + by_place.get(strategy.outputs[index], 0) for total, strategy in zip(own, step.strategies)
        ]
    least = min(own)
    totals = tuple([round(total - least, 3) if least < math.inf else 0 for total in own])
    shares = [
        (index, tuple([min(map(add, totals, _moves(step, index, value, p, baked))) for p in options[value]]))
        for index, value in enumerate(step.inputs)
        if value is not None and value in options
    ]
    return totals, shares
