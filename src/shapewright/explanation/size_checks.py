"""What each node asks of the input dims, in the order in which a run meets it.

The page follows these steps to find the node that fails first at the sizes that are typed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from ..dims import Condition, Dim, Expr, Facts, Relation, at_most
from ..graph import Graph, Info, Model, Node, Value
from ..inference import Inference, NodeError, Shapes, start
from .valid_sizes import Branch, branches_of, certain_graph, condition_of


class Check(NamedTuple):
    node: Node
    condition: Condition
    """With no options if the node fails at every size."""


class Side(NamedTuple):
    """One subgraph of a fork."""

    branch: Branch
    steps: list[Step]


class Fork(NamedTuple):
    """An If or a loop."""

    node: Node
    truth: Relation | None
    """Where the first side is taken, if sizes decide that."""
    sides: list[Side]
    joined: dict[str, list[Dim]]
    """For each size that depends on the side taken, what it is on each side."""

    @property
    def is_required(self) -> bool:
        """Whether the run fails if no side can run. A Loop may end before its first turn."""
        return self.node.op != "Loop"


Step = Check | Fork


class SizeChecks:
    """Infers a model in a single pass, so that no shape is simplified by a later condition."""

    def __init__(self, model: Model, shapes: Shapes) -> None:
        self._least = cache(Facts().lower)
        with _borrowed(model.graph) as values:
            inference, failure = start(model, shapes), None
            try:
                inference.graph(model.graph)
            except NodeError as error:
                failure = error
            self.steps = self._steps(inference, model.graph, _by_node(inference), failure)
            self.infos: dict[Value, Info] = {value: value.info for value in values}
            """Each is true at any size at which the nodes before it run."""

    def checks(self, steps: Sequence[Step] | None = None) -> Iterator[Check]:
        """Yields every check, those in subgraphs too."""
        for step in self.steps if steps is None else steps:
            if isinstance(step, Check):
                yield step
            else:
                for side in step.sides:
                    yield from self.checks(side.steps)

    def _steps(
        self, scope: Inference, graph: Graph, asked: dict[str, list[Condition]], failure: NodeError | None
    ) -> list[Step]:
        steps: list[Step] = []
        signed: set[Dim] = set()
        for node in graph.nodes:
            inner = [other for body in node.graphs.values() for other in body.walk()] if node.graphs else []
            if asked:
                steps += [Check(node, condition) for condition in asked.get(str(node), ())]
            if failure is not None and (failure.at is node or failure.at in inner):
                return [*steps, Check(failure.at, Condition(()))]
            if node.graphs:
                steps += self._inner_steps(scope, node, inner, asked)
            for value in node.outputs:
                for dim in value.info.shape or ():
                    if dim not in signed:
                        signed.add(dim)
                        steps += [Check(node, Condition((at_most(0, dim),)))] if self._least(dim) < 0 else []
        return steps

    def _inner_steps(
        self, scope: Inference, node: Node, inner: list[Node], asked: dict[str, list[Condition]]
    ) -> list[Step]:
        if (certain := certain_graph(scope, node)) is not None:
            return self._steps(scope, certain, asked, None)
        # What a body asks of each turn, as its loop has passed it on.
        named = {str(other): other for other in inner} if len(node.graphs) == 1 else {}
        passed_on = [Check(named[c.node], c) for c in scope.facts.conditions.values() if c.node in named]
        return [*passed_on, self._fork(scope, node)]

    def _fork(self, scope: Inference, node: Node) -> Fork:
        branches, joined = branches_of(scope, node), {}
        if len(branches) == 2 and all(branch.scope for branch in branches):
            for outputs in zip(node.outputs, *[branch.graph.outputs for branch in branches]):
                for dim, *sides in zip(*[value.info.shape or () for value in outputs]):
                    if isinstance(dim, Expr) and dim.name in scope.facts.opaque and dim not in sides:
                        joined[dim.name] = sides
        return Fork(node, condition_of(node), list(map(self._side, branches)), joined)

    def _side(self, branch: Branch) -> Side:
        scope, failure = (branch.scope, None) if branch.scope else branch.retried()
        return Side(branch, self._steps(scope, branch.graph, _by_node(scope), failure))


@contextmanager
def _borrowed(graph: Graph) -> Iterator[list[Value]]:
    """Yields every value, and afterwards gives each its info back. That spares a copy of the graph.

    Meanwhile the nodes are numbered, since conditions name their node and a file's names may repeat.
    """
    nodes = list(graph.walk())
    graphs = [graph, *[inner for node in nodes if node.graphs for inner in node.graphs.values()]]
    values = [value for inner in graphs for value in (*inner.inputs, *inner.initializers)]
    values += [value for node in nodes for value in node.outputs]
    names, infos = [node.name for node in nodes], [value.info for value in values]
    try:
        for number, node in enumerate(nodes):
            node.name = str(number)
        yield values
    finally:
        for node, name in zip(nodes, names):
            node.name = name
        for value, info in zip(values, infos):
            value.info = info


def _by_node(scope: Inference) -> dict[str, list[Condition]]:
    asked = defaultdict(list)
    for condition in scope.facts.conditions.values():
        asked[condition.node].append(condition)
    return asked
