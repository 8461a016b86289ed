"""Chooses a mode for each step: totals are added up backwards, and then taken greedily forwards."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from operator import add
from typing import NamedTuple

from ...dims import Shape, format_shape
from ...errors import Refusal
from ...graph import Node, Value
from ...inference.rows import Place
from .modes import Mode
from .places import move_cost

Costs = tuple[float, ...]
Options = Mapping[Value, Collection[Place]]

_HOPELESS = 1e9
"""Stands for an endless later cost, so that the error comes at the step that is at fault."""


class Stuck(Refusal):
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
    modes: list[Mode]
    follows: Value | None = None
    """The step that makes this value decides for both."""


def movable(value: Value) -> Shape | None:
    return None if value.info.container else value.info.shape


def choose(
    steps: Sequence[Step], options: Options, places: dict[Value, Place], baked: int
) -> tuple[dict[Value, Mode], float]:
    """Fills `places`. Returns the mode of each step, under its first output, and their cost.

    Repeated layers share their lists of modes, so each distinct case is worked out once.
    """
    modes, total = {}, 0.0
    known: dict[object, tuple[Mode, float]] = {}
    for step, later in zip(steps, _totals(steps, options, baked)):
        given = [places.get(value) for value in step.inputs]  # type: ignore[arg-type]
        key = (id(step.modes), later, *given)
        if key not in known:
            known[key] = _best(step, later, given, step.follows and places[step.follows], baked)
        mode, cost = known[key]
        modes[step.outputs[0]], total = mode, total + cost
        places.update(zip(step.outputs, mode.outputs))
    return modes, total


def _best(
    step: Step, later: Costs, given: list[Place | None], forced: object, baked: int
) -> tuple[Mode, float]:
    moves = [0 if not forced or mode.outputs[0] == forced else math.inf for mode in step.modes]
    for index, (value, place) in enumerate(zip(step.inputs, given)):
        if value is not None and place is not None:
            moves = list(map(add, moves, _moves(step, index, value, place, baked)))
    costs = [move + min(cost, _HOPELESS) for move, cost in zip(moves, later)]
    best = costs.index(min(costs))
    if costs[best] == math.inf:
        raise Stuck(step.node, "gets the batch on axes that do not line up")
    return step.modes[best], moves[best] + step.modes[best].cost


def _moves(step: Step, index: int, value: Value, place: Place, baked: int) -> list[float]:
    return [move_cost(movable(value), place, mode.inputs[index] or place, baked) for mode in step.modes]


def _totals(steps: Sequence[Step], options: Options, baked: int) -> list[Costs]:
    """For each step and mode, its own cost and the least that it causes later on."""
    later: dict[Value, Costs] = {}
    known: dict[object, tuple[Costs, list[tuple[int, Costs]]]] = {}
    totals = []
    for step in reversed(steps):
        after = [later.pop(value, None) for value in step.outputs]
        key = (id(step.modes), *after)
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
    own = [mode.cost for mode in step.modes]
    for index, (output, costs) in enumerate(zip(step.outputs, after)):
        by_place = dict(zip(options[output], costs or ()))
        own = [total + by_place.get(mode.outputs[index], 0) for total, mode in zip(own, step.modes)]
    least = min(own)
    totals = tuple([round(total - least, 3) if least < math.inf else 0 for total in own])
    shares = [
        (index, tuple([min(map(add, totals, _moves(step, index, value, p, baked))) for p in options[value]]))
        for index, value in enumerate(step.inputs)
        if value is not None and value in options
    ]
    return totals, shares
