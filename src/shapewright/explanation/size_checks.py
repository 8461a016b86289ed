"""What each node asks of the input dims, in the order in which a run meets it.

The page follows these steps to find the node that fails first at the sizes that are typed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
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

    label: str
    graph: Graph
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
    """Infers a copy of a model in a single pass, so that no shape is simplified by a later condition."""

    def __init__(self, model: Model, shapes: Shapes) -> None:
        twins: dict[Value, Value] = {}
        scratch = copy(model)
        graph = scratch.graph = model.graph.clone(twins)
        self._originals = dict(zip(graph.walk(), model.graph.walk()))
        for number, twin in enumerate(self._originals):
            twin.name = str(number)  # conditions name their node, and a file's names may repeat
        self._least = cache(Facts().lower)
        inference, failure = start(scratch, shapes), None
        try:
            inference.graph(graph)
        except NodeError as error:
            failure = error
        self.steps = self._steps(inference, graph, _by_node(inference), failure)
        self.infos: dict[Value, Info] = {value: twin.info for value, twin in twins.items()}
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
            inner = [other for body in node.graphs.values() for other in body.walk()]
            steps += [Check(self._originals[node], condition) for condition in asked.get(str(node), ())]
            if failure is not None and (failure.at is node or failure.at in inner):
                return [*steps, Check(self._originals[failure.at], Condition(()))]
            if (certain := certain_graph(scope, node)) is not None:
                steps += self._steps(scope, certain, asked, None)
            elif node.graphs:
                if len(node.graphs) == 1:  # what a body asks of each turn, as its loop has passed it on
                    named = {str(other): self._originals[other] for other in inner}
                    passed_on = [c for c in scope.facts.conditions.values() if c.node in named]
                    steps += [Check(named[condition.node], condition) for condition in passed_on]
                steps.append(self._fork(scope, node))
            for dim in [dim for value in node.outputs for dim in value.info.shape or ()]:
                if dim not in signed and self._least(dim) < 0:
                    signed.add(dim)
                    steps.append(Check(self._originals[node], Condition((at_most(0, dim),))))
        return steps

    def _fork(self, scope: Inference, node: Node) -> Fork:
        branches, joined = branches_of(scope, node), {}
        if len(branches) == 2 and all(branch.scope for branch in branches):
            for outputs in zip(node.outputs, *[branch.graph.outputs for branch in branches]):
                for dim, *sides in zip(*[value.info.shape or () for value in outputs]):
                    if isinstance(dim, Expr) and dim.name in scope.facts.opaque and dim not in sides:
                        joined[dim.name] = sides
        return Fork(self._originals[node], condition_of(node), list(map(self._side, branches)), joined)

    def _side(self, branch: Branch) -> Side:
        scope, failure = (branch.scope, None) if branch.scope else branch.retried()
        original = branch._replace(holder=self._originals[branch.holder])
        return Side(str(original), original.graph, self._steps(scope, branch.graph, _by_node(scope), failure))


def _by_node(scope: Inference) -> dict[str, list[Condition]]:
    asked = defaultdict(list)
    for condition in scope.facts.conditions.values():
        asked[condition.node].append(condition)
    return asked
