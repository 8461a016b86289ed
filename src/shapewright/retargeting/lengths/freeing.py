"""Finds what each baked size stands for, and edits the graph to compute it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ...builder import Builder, NeedsOpset, branch_nodes
from ...dims import Condition, Expr, Shape, at_most, equal, symbol, symbols_of
from ...errors import Refusal
from ...graph import Graph, Info, Node, Unknown
from ...inference import Inference, NodeError, start, taken_branch
from ..decisions import Decision, Policy
from . import indices, makers, nested, pools, positions, regrouping, resizing, windows  # noqa: F401 (they fill HANDLERS)
from .caches import review_positions
from .constants import open_axes, plan_rebuilds
from .outputs import review_outputs
from .roles import reached_from
from .scales import review_scales
from .solver import SizeSolver
from .unsharing import reshare, unshare


class FreedLengths(NamedTuple):
    inference: Inference
    decisions: list[Decision]
    guards: list[Condition]
    edited: list[Node]


def free_lengths(
    baked: Inference, shapes: Mapping[str, Shape | None], lengths: Mapping[str, int], policy: Policy
) -> FreedLengths:
    """Edits the model, inferred at its `baked` sizes, to take `shapes`. `lengths` are their baked values."""
    model = baked.model
    solver, copies = SizeSolver(baked, shapes, lengths, policy), set[Node]()
    solver.walk(model.graph)
    if solver.equations.coincidences and (copies := unshare(model)):
        solver = SizeSolver(baked, shapes, lengths, policy)
        solver.walk(model.graph)
    decisions = solver.decisions
    for name, size in lengths.items():
        if size < 2:
            unclear = f"reads `{name}`, which is {size} in the file, and so leaves no trace"
            decisions.guess(
                "trace",
                model.graph.nodes[0],
                unclear,
                ["follows the length as far as it can be seen"],
                symbol(name),
            )
    open_axes(solver)
    solver.settle()
    plan_rebuilds(solver)
    review_scales(solver)
    review_positions(solver)
    review_outputs(solver)
    if policy.exports:
        policy.exports.review(solver)
    branches = {
        node: branch for node in model.graph.walk() if node.op == "If" and (branch := taken_branch(node))
    }
    filled = [at_most(1, symbol(name)) for name in lengths if name not in solver.may_be_empty]
    inference = start(model, shapes, [*filled, *decisions.guards])
    _Editor(solver, branches).graph(Builder(inference, model.graph))
    reshare(model.graph, copies)
    model.tidy()
    inference.settle(model.graph)
    return FreedLengths(inference, decisions.made, list(decisions.guards.values()), list(solver.edits))


class _Editor:
    def __init__(self, solver: SizeSolver, branches: Mapping[Node, Graph]) -> None:
        self._solver, self._branches = solver, branches
        self._reached = reached_from(solver.baked.model.graph, solver.inputs) if branches else set()

    def graph(self, build: Builder) -> None:
        edits, pending = self._solver.edits, build.graph.take_nodes()[::-1]
        while pending:
            node = pending.pop()
            if node in self._branches:
                self._keep_branch(node)
                pending += branch_nodes(build, node, self._branches[node])[::-1]
                continue
            if node in edits:
                self._cross_check(build, node)
            try:
                for edit in edits.get(node, ()):
                    edit(build)
            except (Unknown, Refusal) as error:
                if isinstance(error, NeedsOpset | NodeError):
                    raise
                why = "has sizes that depend on data, so they cannot be rewritten"
                raise self._solver.decisions.refusal(
                    node, why, *map(symbol, self._solver.decisions.lengths)
                ) from None
            for inner in node.graphs.values():
                self._body(build, inner)
            build.keep(node)

    def _cross_check(self, build: Builder, node: Node) -> None:
        """An edit rests on the solver's sizes, which may miss a clamp that bites only far away."""
        solver, known = self._solver, build.facts.order.keys()
        for value in node.inputs:
            if value is not None and value in solver.infos:
                for real, solved in zip(value.info.shape or (), solver.infos[value].shape or ()):
                    solved = solver.resolve(solved)
                    if (
                        real != solved
                        and symbols_of(real, solved) <= known
                        and not build.facts.eq(real, solved)
                    ):
                        solver.decisions.guard(node, equal(real, solved))

    def _keep_branch(self, node: Node) -> None:
        """The other branch never ran at the baked size, so nothing is known of the numbers in it."""
        (condition,), decisions = node.input(0).info.data or (None,), self._solver.decisions
        if isinstance(condition, Expr):
            decisions.guard(node, equal(condition, int(self._branches[node] is node.graphs["then_branch"])))
        elif condition is None and node.input(0) in self._reached:
            raise decisions.refusal(node, "branches on the sizes in a way that cannot be followed")

    def _body(self, build: Builder, body: Graph) -> None:
        solver, known = self._solver, build.facts.order.keys()
        for value in body.inputs:
            info = solver.info(value)
            dims = info.shape and [solver.resolve(dim) for dim in info.shape]
            shape = dims and tuple(
                [d if getattr(d, "symbols", set()) <= known else build.facts.fresh() for d in dims]
            )
            value.info = Info(info.dtype, shape, container=info.container)  # type: ignore[arg-type]
        self.graph(build.inside(body))
