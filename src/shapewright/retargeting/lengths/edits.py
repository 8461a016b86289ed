"""Applies the solver's edits to the graph, and infers each node anew on the way."""

from __future__ import annotations

from ...builder import Builder, NeedsOpset, branch_nodes
from ...dims import Expr, equal, symbol, symbols_of
from ...errors import Refusal
from ...graph import Graph, Info, Node, Unknown, downstream
from ...inference import Inference, NodeError, taken_branch
from ..decisions import Unclear
from .solver import SizeSolver


def apply_edits(solver: SizeSolver, inference: Inference) -> None:
    """Edits the whole model. A node that was added for the solver is dropped again if it stays idle."""
    _Editor(solver).graph(Builder(inference, inference.model.graph))


class _Editor:
    def __init__(self, solver: SizeSolver) -> None:
        self._solver, graph = solver, solver.baked.model.graph
        self._branches = {n: taken for n in graph.walk() if n.op == "If" and (taken := taken_branch(n))}
        self._added = {*solver.windows.restored, *solver.unrolled}
        self._reached = downstream(graph, solver.inputs) if self._branches else set()

    def graph(self, build: Builder) -> None:
        edits, pending = self._solver.edits, build.graph.take_nodes()[::-1]
        while pending:
            node = pending.pop()
            if node in self._branches:
                self._keep_branch(node)
                pending += branch_nodes(build, node, self._branches[node])[::-1]
            elif node in self._added and node not in edits:
                node.output.replace_with(node.input(0))
                node.unlink()
            else:
                if node in edits:
                    self._edit(build, node)
                for inner in node.graphs.values():
                    self._body(build, inner)
                build.keep(node)

    def _edit(self, build: Builder, node: Node) -> None:
        solver = self._solver
        self._cross_check(build, node)
        try:
            for edit in solver.edits[node]:
                edit(build)
        except (NeedsOpset, NodeError, Unclear):
            raise
        except (Unknown, Refusal):
            why = "has sizes that depend on data, so they cannot be rewritten"
            raise solver.decisions.refusal(node, why, *map(symbol, solver.lengths)) from None

    def _cross_check(self, build: Builder, node: Node) -> None:
        """Guards the solved sizes of the node's inputs, which may miss a clamp that bites only far away."""
        solver, known = self._solver, build.facts.order.keys()
        for value in node.inputs:
            if value is not None and value in solver.infos:
                for real, solved in zip(value.info.shape or (), map(solver.resolve, solver.shape(value))):
                    if (
                        real != solved
                        and symbols_of(real, solved) <= known
                        and not build.facts.eq(real, solved)
                    ):
                        solver.decisions.guard(node, equal(real, solved))

    def _keep_branch(self, node: Node) -> None:
        """Holds an If to the side that the export took. Nothing is known of the numbers in the other."""
        (condition,), decisions = node.input(0).info.data or (None,), self._solver.decisions
        if isinstance(condition, Expr):
            decisions.guard(node, equal(condition, int(self._branches[node] is node.graphs["then_branch"])))
        elif condition is None and node.input(0) in self._reached:
            raise decisions.refusal(node, "branches on the sizes in a way that cannot be followed")

    def _body(self, build: Builder, body: Graph) -> None:
        solver, known = self._solver, build.facts.order.keys()
        for value in body.inputs:
            info, dims = solver.info(value), map(solver.resolve, solver.shape(value))
            shape = tuple([dim if symbols_of(dim) <= known else build.facts.fresh() for dim in dims])
            value.info = Info(info.dtype, info.shape and shape, container=info.container)
        self.graph(build.inside(body))
