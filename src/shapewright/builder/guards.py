"""Nodes that make a model fail at run time outside its conditions, where it would not by itself."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from ..dims import Condition, Dim, Facts, Relation, product, symbols_of
from ..graph import Model, Node
from ..inference import Inference
from ..inference.conditions import shortest
from .builder import Builder

GUARD = "shapewright requires "
"""Begins a guard's name, which the runtime prints when it fails."""
CONDITIONS_KEY = "shapewright.conditions"


def _violation(facts: Facts, relation: Relation) -> Dim:
    """0 where `relation` holds, else positive."""
    gap = relation.left - relation.right
    if relation.sign == "<=":
        return facts.max(gap, 0)
    distance = facts.max(gap, -gap)
    return distance if relation.sign == "==" else facts.max(1 - distance, 0)


def _unenforced(inference: Inference, wanted: Iterable[Condition]) -> list[Condition]:
    own = inference.conditions()
    enforced = set(map(str, own))
    wanted = [condition for condition in wanted if str(condition) not in enforced]
    return [
        condition
        for condition in shortest(wanted)
        if not any(map(inference.facts.decide, condition.options))
        and set(map(str, shortest([*own, condition]))) != enforced
    ]


def place_guards(
    inference: Inference, wanted: Iterable[Condition], nonempty: Iterable[Condition] = ()
) -> None:
    """An input is reshaped to its own shape, by zeros that each guard first reshapes to their own length.

    Those of `nonempty` are guarded although only a size of 0 breaks them.
    """
    graph, facts = inference.model.graph, inference.facts
    missing = [*_unenforced(inference, wanted), *nonempty]
    if not missing:
        return
    names = frozenset[str]().union(*[condition.symbols for condition in missing])
    feeds = [value for value in graph.feeds if value.info.shape and not value.info.container]
    x = max(feeds, key=lambda value: (bool(value.uses), len(symbols_of(*value.info.dims) & names)))
    nodes, users = graph.take_nodes(), list(x.uses)
    if not users:  # the guards must lead to an output, or they would be dropped
        x, users, graph.nodes, nodes = graph.outputs[0], [graph.sink], nodes, []
    # With no facts, since what the graph's own nodes require must not fold a guard away.
    build = Builder(Inference(inference.model), graph)
    failures = [product([_violation(build.facts, option) for option in c.options]) for c in missing]
    lengths = [build.vector((x.info.rank + failure,)) for failure in failures]
    zeros = build.constant(np.zeros(x.info.rank, np.int64))
    for condition, length in zip(missing, lengths):
        zeros = build.op("Reshape", zeros, length)
        graph.nodes[-1].name = f"{GUARD}{condition}"
        facts.asker = condition.node
        facts.require(*condition.options)
    passed = build.op("Reshape", x, zeros)
    passed.info = x.info
    for node in users:
        node.set_inputs([passed if value is x else value for value in node.inputs])
    graph.nodes += nodes
    inference.model.tidy()


def against_emptiness(conditions: Iterable[Condition]) -> list[Condition]:
    """Those that a guard asks for and only a size of 0 breaks. A list of conditions leaves them out."""
    return [condition for condition in conditions if GUARD in condition.node and not shortest([condition])]


def credit_guards(inference: Inference, wanted: Sequence[Condition]) -> None:
    """Names the node that asked for each condition, where inference has found only its guard."""
    conditions = inference.facts.conditions
    for key, found in conditions.items():
        asked = next((c for c in wanted if c.symbols == found.symbols), None) if GUARD in found.node else None
        if asked is not None:
            conditions[key] = found._replace(node=asked.node)


def _guards(model: Model) -> list[Node]:
    return [node for node in model.graph.nodes if node.op == "Reshape" and node.name.startswith(GUARD)]


def has_guards(model: Model) -> bool:
    return bool(_guards(model))


def lift_guards(model: Model) -> None:
    """Removes the guards, so that a pass need not preserve them."""
    guards = _guards(model)
    for user in [user for guard in guards for user in guard.output.uses if user not in guards]:
        if user.op == "Reshape":
            user.output.replace_with(user.input(0))
    if guards:
        model.tidy()


def record_conditions(model: Model, conditions: Iterable[Condition]) -> None:
    """States them in the file, as one Python expression."""
    texts = [f"({c})" if len(c.options) > 1 else str(c) for c in conditions]
    model.metadata.pop(CONDITIONS_KEY, None)
    if texts:
        model.metadata[CONDITIONS_KEY] = " and ".join(texts)
