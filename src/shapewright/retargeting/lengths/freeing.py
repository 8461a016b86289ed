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
from .survey import Survey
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
    survey, copies = Survey(baked, shapes, lengths, policy), set[Node]()
    survey.walk(model.graph)
    if survey.equations.coincidences and (copies := unshare(model)):
        survey = Survey(baked, shapes, lengths, policy)
        survey.walk(model.graph)
    ledger = survey.ledger
    for name, size in lengths.items():
        if size < 2:
            unclear = f"is {size} in the file, where masks and reshapes leave no trace of it"
            ledger.guess(
                "trace", f"`{name}`", unclear, ["follows the length as far as it can be seen"], symbol(name)
            )
    open_axes(survey)
    survey.settle()
    plan_rebuilds(survey)
    review_scales(survey)
    review_positions(survey)
    review_outputs(survey)
    branches = {
        node: branch for node in model.graph.walk() if node.op == "If" and (branch := taken_branch(node))
    }
    filled = [at_most(1, symbol(name)) for name in lengths if name not in survey.may_be_empty]
    inference = start(model, shapes, [*filled, *ledger.guards])
    _Editor(survey, branches).graph(Builder(inference, model.graph))
    reshare(model.graph, copies)
    model.tidy()
    inference.settle(model.graph)
    return FreedLengths(inference, ledger.decisions, list(ledger.guards.values()), list(survey.edits))


class _Editor:
    def __init__(self, survey: Survey, branches: Mapping[Node, Graph]) -> None:
        self._survey, self._branches = survey, branches
        self._reached = reached_from(survey.baked.model.graph, survey.inputs) if branches else set()

    def graph(self, build: Builder) -> None:
        edits, pending = self._survey.edits, build.graph.take_nodes()[::-1]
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
                raise self._survey.ledger.refusal(
                    node, why, *map(symbol, self._survey.ledger.lengths)
                ) from None
            for inner in node.graphs.values():
                self._body(build, inner)
            build.keep(node)

    def _cross_check(self, build: Builder, node: Node) -> None:
        """An edit rests on the survey's sizes, which may miss a clamp that bites only far away."""
        survey, known = self._survey, build.facts.order.keys()
        for value in node.inputs:
            if value is not None and value in survey.infos:
                for real, solved in zip(value.info.shape or (), survey.infos[value].shape or ()):
                    solved = survey.equations.resolve(solved)
                    if (
                        real != solved
                        and symbols_of(real, solved) <= known
                        and not build.facts.eq(real, solved)
                    ):
                        survey.ledger.guard(node, equal(real, solved))

    def _keep_branch(self, node: Node) -> None:
        """The other branch never ran at the baked size, so nothing is known of the numbers in it."""
        (condition,), ledger = node.input(0).info.data or (None,), self._survey.ledger
        if isinstance(condition, Expr):
            ledger.guard(node, equal(condition, int(self._branches[node] is node.graphs["then_branch"])))
        elif condition is None and node.input(0) in self._reached:
            raise ledger.refusal(node, "branches on the sizes in a way that cannot be followed")

    def _body(self, build: Builder, body: Graph) -> None:
        survey, known = self._survey, build.facts.order.keys()
        for value in body.inputs:
            info = survey.info(value)
            dims = info.shape and [survey.equations.resolve(dim) for dim in info.shape]
            shape = dims and tuple(
                [d if getattr(d, "symbols", set()) <= known else build.facts.fresh() for d in dims]
            )
            value.info = Info(info.dtype, shape, container=info.container)  # type: ignore[arg-type]
        self.graph(build.inside(body))
