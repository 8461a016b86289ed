"""Frees lengths and image sizes, as far as the evidence tells what they do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ...dims import Condition, Shape, at_most, symbol
from ...errors import Refusal
from ...graph import Node
from ...inference import Inference, start
from ..decisions import Decision, Policy, Unclear
from . import sites  # noqa: F401 (it registers the handlers)
from .caches import review_positions
from .choices import Candidate, Site
from .edits import apply_edits
from .lookalikes import review_numbers
from .solver import SizeSolver
from .tables import fold_tables, open_axes, plan_rebuilds
from .unrolled import mark_unrolled
from .unsharing import reshare, unshare
from .windows import WindowedAttention


class FreedLengths(NamedTuple):
    inference: Inference
    decisions: list[Decision]
    guards: list[Condition]
    edited: list[Node]


def free_lengths(
    baked: Inference, shapes: Mapping[str, Shape | None], lengths: Mapping[str, int], policy: Policy
) -> FreedLengths:
    """Edits the model, inferred at its `baked` sizes, to take `shapes`. `lengths` are their baked values."""
    model, copies = baked.model, set[Node]()
    fold_tables(baked)
    windows = WindowedAttention(baked, restores=policy.exports is None)
    unrolled = mark_unrolled(baked)
    solver = SizeSolver(baked, shapes, lengths, policy, windows, unrolled)
    solver.walk(model.graph)
    if solver.equations.coincidences and (copies := unshare(model)):
        solver = SizeSolver(baked, shapes, lengths, policy, windows, unrolled)
        solver.walk(model.graph)
    decisions = solver.decisions
    try:
        _solve(solver)
    except Refusal as refusal:
        raise decisions.blamed(refusal) from None
    for decision in decisions.made:
        if decision.is_open and not (policy.tentative or decision.self_check):
            raise Unclear(decision)
    filled = [at_most(1, symbol(name)) for name in lengths if name not in solver.may_be_empty]
    inference = start(model, shapes, [*filled, *decisions.guards])
    apply_edits(solver, inference)
    reshare(model.graph, copies)
    model.tidy()
    inference.settle(model.graph)
    return FreedLengths(inference, decisions.made, list(decisions.guards.values()), list(solver.edits))


def _solve(solver: SizeSolver) -> None:
    """Decides every site that the walk left open, and plans the edits."""
    for name, size in solver.lengths.items():
        if size < 2:
            _doubt_short_length(solver, name, size)
    open_axes(solver)
    solver.settle()
    plan_rebuilds(solver)
    review_numbers(solver)
    review_positions(solver)
    if solver.policy.exports:
        solver.policy.exports.review(solver)


def _doubt_short_length(solver: SizeSolver, name: str, size: int) -> None:
    length = symbol(name)
    readers = (node for x in solver.inputs if length in (solver.info(x).shape or ()) for node in x.uses)
    node = min(readers, key=str, default=solver.baked.model.graph.sink)
    unclear = f"reads `{name}`, which is {size} in the file, where masks and reshapes leave no trace of it"
    hint = f"export the model with `{name}` above 1; --assume follows the length as far as it can be seen"
    follow = Candidate("follow", "follows the length as far as it can be seen")
    solver.ask(Site(node, "length"), "trace", unclear, [follow], length, hint=hint)
