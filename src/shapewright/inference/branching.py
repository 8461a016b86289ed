"""If: each branch is inferred knowing that it was taken."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from ..dims import Condition, Dim, Expr, Relation, at_most, equal, unequal
from ..errors import TooComplex
from ..graph import Graph, Info, Node, Value
from ..ops import Malformed, has_trait
from ..ops.elementwise import relation_of
from ..ops.merging import merged
from .engine import NESTED, Inference
from .failures import NodeError

_BRANCHES = ("then_branch", "else_branch")


def taken_branch(node: Node) -> Graph | None:
    """The branch that an If always takes, if its condition is known."""
    data = node.input(0).info.data
    if not data or not isinstance(data[0], int):
        return None
    return node.graphs["then_branch" if data[0] else "else_branch"]


def negated(relation: Relation) -> Relation:
    left, sign, right = relation
    return at_most(right + 1, left) if sign == "<=" else (unequal if sign == "==" else equal)(left, right)


def only_dim(value: Value | None) -> Dim | None:
    """The one element of an integer or a boolean, if it is known."""
    data = value and value.info.data
    return data[0] if data and len(data) == 1 and isinstance(data[0], int | Expr) else None


def _passes_truth(node: Node) -> bool:
    return node.op == "Not" or has_trait(node, "identity", "regroups", "casts")


def truth_of(value: Value) -> Relation | None:
    """The relation between sizes that a boolean states, in the words of the comparison that made it."""
    flag, wanted = only_dim(value), True
    if flag is None:
        return None
    node = value.producer
    while node is not None and _passes_truth(node) and only_dim(node.inputs[0]) in (flag, 1 - flag):
        wanted ^= node.op == "Not"
        node = node.input(0).producer
    sides = [] if node is None else [side for side in map(only_dim, node.inputs) if side is not None]
    if node is not None and len(sides) == 2:
        relation = relation_of(node.op, *sides)
        if relation is not None:
            return relation if wanted else negated(relation)
    return equal(flag, 1)


def export(outer: Inference, conditions: Iterable[Condition], *unless: Relation) -> None:
    """Requires in `outer` what a subgraph asks for, but for when it does not run."""
    facts, asker = outer.facts, outer.facts.asker
    for condition in conditions:
        facts.asker = condition.node
        facts.require(*condition.options, *unless, what=f"what {condition.node} needs")
    facts.asker = asker


def forget_scopes(inference: Inference, graph: Graph) -> None:
    for unused in (graph, *graph.subgraphs()):
        inference.scopes.pop(unused, None)


def _always(inference: Inference, node: Node, graph: Graph) -> Sequence[Info]:
    for other in node.graphs.values():
        forget_scopes(inference, other)
    inference.scopes[graph] = inference
    return inference.graph(graph)


def if_(inference: Inference, node: Node) -> Sequence[Info]:
    graphs = [node.graphs[name] for name in _BRANCHES]
    if any(len(graph.outputs) != len(node.outputs) for graph in graphs):
        raise Malformed("has a branch with another number of outputs")
    if (taken := taken_branch(node)) is not None:
        return _always(inference, node, taken)
    facts, truth = inference.facts, truth_of(node.input(0))
    if truth is not None and (verdict := facts.decide(truth)) is not None:
        return _always(inference, node, graphs[not verdict])
    guards = [truth, truth and negated(truth)]
    scopes, results = [], []
    for graph, guard in zip(graphs, guards):
        scope = inference.branch(graph)
        if guard is not None:
            scope.facts.assume(guard)
        try:
            results.append(scope.graph(graph))
            scopes.append(scope)
        except NodeError as error:
            forget_scopes(inference, graph)
            if graph is graphs[1] and not scopes:
                raise
            if guard is not None:
                facts.asker = error.at
                facts.require(negated(guard))
    facts.asker = node
    if len(scopes) == 1:
        export(inference, scopes[0].facts.conditions.values())
        return results[0]
    own = [scope.facts.conditions for scope in scopes]
    export(inference, [condition for key, condition in own[0].items() if key in own[1]])
    for conditions, other in zip(own, guards[::-1]):
        if other is not None:
            export(inference, conditions.values(), other)
    merge = partial(_either, inference, scopes, only_dim(node.input(0)), {})
    return [merged(a, b, merge) for a, b in zip(*results)]


def _either(
    outer: Inference, scopes: list[Inference], flag: Dim | None, made: dict[object, Dim], a: Dim, b: Dim
) -> Dim:
    """A size that is `a` in the first branch and `b` in the second."""
    if scopes[1].facts.eq(a, b):
        return a
    if scopes[0].facts.eq(a, b):
        return b
    for sign, pick in (1, outer.facts.max), (-1, outer.facts.min):
        if scopes[0].facts.le(sign * b, sign * a) and scopes[1].facts.le(sign * a, sign * b):
            return pick(a, b)
    if flag is not None:
        with suppress(TooComplex):
            return b + flag * (a - b)
    if (a, b) not in made:
        made[a, b] = outer.facts.fresh("if", outer.facts.max(a, b))
    return made[a, b]


NESTED["If"] = if_
