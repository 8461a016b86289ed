"""Nodes that make a model fail at run time outside its conditions, in any runtime.

An input passes through `Expand(x, [k, k, 1, 1, ...])`, where `k` is 1 if the conditions hold and 2 if they do
not. A Squeeze then takes the first axis away, and fails at 2, and a Gather takes the second. No optimiser can
take that for a no-op, and all dims of `x` stay known behind it. The second axis is for OpenVINO, which turns
a Squeeze that leaves just one variable dim into a Reshape by -1.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, reduce

import numpy as np

from ..dims import Condition, Dim, Expr, Relation, symbols_of
from ..dims.expr import MAX_WEIGHT
from ..graph import Graph, Model, Node, Value, dtypes
from ..inference import Inference, infer
from ..inference.conditions import shortest
from ..ops import has_trait
from .builder import Builder
from .editing import made_by
from .opsets import INTRODUCED

GUARD = "shapewright requires "
"""Begins a guard's name, which the runtime prints when it fails."""
GUARDS = "guards"
"""The name by which users leave them out."""

_MAX_WEIGHT = MAX_WEIGHT // 4
"""The most atoms in the conditions of one guard, whose test holds each of them twice."""


def place_guards(
    inference: Inference,
    wanted: Iterable[Condition],
    nonempty: Iterable[Condition] = (),
    *,
    is_stale: bool = False,
) -> None:
    """Guards those of `wanted` that the model's own nodes do not enforce, and adds them to the facts.

    Those of `nonempty` are guarded although only a size of 0 breaks them. With `is_stale`, the graph has
    been rewritten since `inference`, and so may have lost a node that enforced a condition.
    """
    model, wanted = inference.model, list(wanted)
    current = inference
    if wanted and (is_stale or has_guards(model)):
        current = infer(model.copy(), {value.name: value.info.shape for value in model.graph.inputs})
    missing = [*_unenforced(current, wanted), *nonempty]
    if missing and GUARDS not in model.skipped:
        _add_guards(model, missing)
    for condition in missing:
        inference.facts.asker = condition.node
        inference.facts.require(*condition.options)


def _add_guards(model: Model, missing: Sequence[Condition]) -> None:
    graph = model.graph
    x = _carrier(graph, missing)
    nodes, users = graph.take_nodes(), list(x.uses)
    if x not in graph.inputs:
        users, graph.nodes, nodes = [graph.sink], nodes, []
    # With no facts, since what the graph's own nodes require must not fold a guard away.
    build = Builder(Inference(model), graph)
    groups = _grouped(missing)
    targets = [_target(build, group, x.info.rank) for group in groups]
    passed = x
    for group, target in zip(groups, targets):
        passed = _guarded(build, passed, target, GUARD + as_one(group))
        passed.info = x.info
    for node in users:
        node.set_inputs([passed if value is x else value for value in node.inputs])
    graph.nodes += nodes
    model.tidy()


def as_one(conditions: Iterable[Condition]) -> str:
    """Returns the text of an expression that holds where all of `conditions` do."""
    return " and ".join([f"({c})" if len(c.options) > 1 else str(c) for c in conditions])


def _unenforced(inference: Inference, wanted: Sequence[Condition]) -> list[Condition]:
    if not wanted:
        return []
    own = inference.conditions()
    enforced = set(map(str, own))
    missing = [
        condition
        for condition in shortest([condition for condition in wanted if str(condition) not in enforced])
        if not any(map(inference.facts.decide, condition.options))
        and set(map(str, shortest([*own, condition]))) != enforced
    ]
    lenient = {str(node) for node in inference.model.graph.walk() if _is_lenient(node)} if own else set()
    unchecked = [condition for condition in own if condition.node in lenient]
    return shortest([*missing, *unchecked]) if unchecked else missing


def _is_lenient(node: Node) -> bool:
    """Returns whether OpenVINO runs the node on where onnxruntime fails, as at an index past the end."""
    return has_trait(node, "gathers", "scatters") or (node.op == "Squeeze" and GUARD not in node.name)


def _carrier(graph: Graph, conditions: Sequence[Condition]) -> Value:
    """Returns the tensor to guard: an input whose values are read, so that the guard leads to an output."""
    names = frozenset[str]().union(*[condition.symbols for condition in conditions])

    def merit(value: Value) -> tuple[bool, bool, int]:
        is_read = not all(has_trait(user, "reads_shape") for user in value.uses)
        return is_read, not names.isdisjoint(symbols_of(*value.info.dims)), -value.info.rank

    def tensors(values: Iterable[Value]) -> list[Value]:
        return [x for x in values if x.uses and x.info.shape is not None and not x.info.container]

    return max(tensors(graph.feeds) or tensors(graph.outputs) or graph.feeds, key=merit)


def _grouped(conditions: Sequence[Condition]) -> list[list[Condition]]:
    """Returns the conditions in as few groups as the limit on an expression's size allows."""
    groups: list[list[Condition]] = [[]]
    total = 0
    for condition in conditions:
        sides = [side for option in condition.options for side in (option.left, option.right)]
        weight = sum(1 + side.weight for side in sides if isinstance(side, Expr))
        if groups[-1] and total + weight > _MAX_WEIGHT:
            groups, total = [*groups, []], 0
        groups[-1].append(condition)
        total += weight
    return groups


def _target(build: Builder, conditions: Sequence[Condition], rank: int) -> Value:
    """Returns `[k, k, 1, 1, ...]`, where `k` is 1 if all conditions hold and 2 otherwise."""
    either, both = partial(build.op, "Or"), partial(build.op, "And")
    broken = [reduce(both, [_is_broken(build, option) for option in c.options]) for c in conditions]
    k = build.op("Add", build.cast(reduce(either, broken), dtypes.INT64), build.numbers((1,)))
    return build.concat([k, k, build.numbers((1,) * rank)] if rank else [k, k], 0)


def _is_broken(build: Builder, relation: Relation) -> Value:
    left, sign, right = relation
    if sign == "!=":
        return build.op("And", _exceeds(build, left + 1, right), _exceeds(build, right + 1, left))
    if sign == "<=" or build.facts.le(right, left):
        return _exceeds(build, left, right)
    return build.op("Or", _exceeds(build, left, right), _exceeds(build, right, left))


def _exceeds(build: Builder, a: Dim, b: Dim) -> Value:
    """Returns `[a > b]`. Arithmetic by Abs would not do, since OpenVINO drops an Abs of sizes."""
    if build.model.opset < 9:  # Greater took only floats, in which a difference keeps its sign
        return build.op("Greater", build.cast(build.vector([a - b]), dtypes.FLOAT), np.zeros(1, np.float32))
    return build.op("Greater", build.vector([a]), build.vector([b]))


def _guarded(build: Builder, x: Value, target: Value, name: str) -> Value:
    if build.model.opset < INTRODUCED["Expand"]:
        copies = build.op("Tile", build.op("Unsqueeze", x, axes=(0, 1)), target)
    else:
        copies = build.op("Expand", x, target)
    checked = build.op("Squeeze", copies, axes=(0,))
    build.graph.nodes[-1].name = name
    return build.op("Gather", checked, build.scalar(0))


def against_emptiness(conditions: Iterable[Condition]) -> list[Condition]:
    """Returns those that a guard asks for and only a size of 0 breaks. Lists of conditions leave them out."""
    return [condition for condition in conditions if GUARD in condition.node and not shortest([condition])]


def credit_guards(inference: Inference, wanted: Sequence[Condition]) -> None:
    """Names the node that asked for each condition, where inference has found only its guard."""
    conditions = inference.facts.conditions
    for key, found in conditions.items():
        asked = next((c for c in wanted if c.symbols == found.symbols), None) if GUARD in found.node else None
        if asked is not None:
            conditions[key] = found._replace(node=asked.node)


def _guards(model: Model) -> list[Node]:
    return [node for node in model.graph.nodes if node.name.startswith(GUARD)]


def has_guards(model: Model) -> bool:
    return bool(_guards(model))


def lift_guards(model: Model) -> None:
    """Removes the guards, in every form that a release has written. The recorded conditions stay."""
    guards = _guards(model)
    for guard in guards:
        if guard.op == "Squeeze":
            _lift_squeeze(guard)
        elif guard.op == "Reshape":
            _lift_reshape(guard)
    if guards:
        model.tidy()


def _lift_squeeze(guard: Node) -> None:
    copies = made_by(guard.input(0), "Expand", "Tile")
    if copies is not None and copies.op == "Tile":
        copies = made_by(copies.input(0), "Unsqueeze")
    for user in list(guard.output.uses):
        if copies is not None and user.op == "Gather" and user.input(0) is guard.output:
            user.output.replace_with(copies.input(0))


def _lift_reshape(guard: Node) -> None:
    """Removes the first form: a Reshape of an input by zeros, which each guard reshaped to their length."""
    for user in list(guard.output.uses):
        if user.op == "Reshape" and user.input(1) is guard.output and not user.name.startswith(GUARD):
            user.output.replace_with(user.input(0))
