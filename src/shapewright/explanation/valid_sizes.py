"""Which sizes a model takes, in its branches too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..dims import Condition, Relation, at_most, symbol
from ..dims.examples import all_hold, closest
from ..dims.facts import is_rising
from ..graph import Graph, Node
from ..inference import Inference, NodeError
from ..inference.branching import forget_scopes, negated, only_dim, truth_of
from ..inference.conditions import of_inputs, shortest
from ..ops import has_trait


class Branch(NamedTuple):
    """A subgraph that some runs enter and others may not: a side of an If, or the body of a loop."""

    holder: Node
    name: str
    """That of the holder's attribute."""
    outer: Inference
    scope: Inference | None
    """None if it cannot run at the sizes that were inferred."""

    @property
    def graph(self) -> Graph:
        return self.holder.graphs[self.name]

    def __str__(self) -> str:
        return f"the {self.name.replace('_', ' ')} of {self.holder}"

    def retried(self) -> tuple[Inference, NodeError | None]:
        """Infers it again, and returns its scope with the error that stops it."""
        scope, truth = self.outer.branch(self.graph), condition_of(self.holder)
        if truth is not None:
            scope.facts.assume(negated(truth) if self.name == "else_branch" else truth)
        try:
            scope.graph(self.graph)
        except NodeError as error:
            return scope, error
        return scope, None


def condition_of(node: Node) -> Relation | None:
    """Returns where an If takes its then branch, or a Loop may take a turn, if sizes decide that."""
    if has_trait(node, "branches"):
        return truth_of(node.input(0))
    count = only_dim(node.optional_input(0)) if node.op == "Loop" else None
    return None if count is None else at_most(1, count)


def certain_graph(scope: Inference, node: Node) -> Graph | None:
    """Returns the branch that an If always takes at the sizes that were inferred."""
    return next((graph for graph in node.graphs.values() if scope.scopes.get(graph) is scope), None)


def branches_of(scope: Inference, node: Node) -> list[Branch]:
    names = sorted(node.graphs, key=lambda name: name != "then_branch")
    return [Branch(node, name, scope, scope.scopes.get(node.graphs[name])) for name in names]


def branches(scope: Inference, graph: Graph | None = None) -> Iterator[Branch]:
    """Yields every branch of the model, each before those that it holds."""
    for node in (graph or scope.model.graph).nodes:
        if not node.graphs:
            continue
        if (certain := certain_graph(scope, node)) is not None:
            yield from branches(scope, certain)
            continue
        for branch in branches_of(scope, node):
            yield branch
            if branch.scope is not None:
                yield from branches(branch.scope, branch.graph)


def failing_branches(inference: Inference) -> list[tuple[Branch, NodeError]]:
    """Returns the branches that cannot run at the sizes that were inferred, each with its error."""
    found = []
    for branch in [branch for branch in branches(inference) if branch.scope is None]:
        truth = condition_of(branch.holder)
        if truth is not None and branch.outer.facts.decide(truth) is False:
            continue  # a loop of no turns
        _, error = branch.retried()
        forget_scopes(inference, branch.graph)
        if error is not None:
            found.append((branch, error))
    return found


def branch_conditions(inference: Inference) -> list[tuple[Branch, list[Condition]]]:
    """Returns what each branch that the data may pick asks of the input dims, beyond what the model does."""
    required = inference.conditions()
    known, found = {condition.options for condition in required}, []
    for branch in branches(inference):
        truth = condition_of(branch.holder) if has_trait(branch.holder, "branches") else None
        by_sizes = truth is not None and Condition((truth,)).symbols.isdisjoint(inference.facts.opaque)
        own = [] if branch.scope is None or by_sizes else of_inputs(branch.scope.facts)
        if own and (more := [c for c in shortest([*required, *own]) if c.options not in known]):
            found.append((branch, more))
    return found


def safe_conditions(inference: Inference, sizes: Mapping[str, int]) -> list[Condition]:
    """Returns the model's conditions, and those of each branch that can be met too near `sizes`."""
    conditions = inference.conditions()
    for _, more in branch_conditions(inference):
        stricter = shortest([*conditions, *more])
        if all_hold(stricter, closest(stricter, sizes)):
            conditions = stricter
    return conditions


def with_no_empty_dim(conditions: Sequence[Condition], sizes: Mapping[str, int]) -> list[Condition]:
    """Adds that each dim of size 0 must be at least 1, since conditions are exact only from there on."""
    return [
        *conditions,
        *[Condition((at_most(1, symbol(name)),)) for name, size in sizes.items() if not size],
    ]


def is_cap(condition: Condition) -> bool:
    """Returns whether the condition is an upper limit, which any dim can only come closer to by growing."""
    return all(sign == "<=" and is_rising(left - right) for left, sign, right in condition.options)
