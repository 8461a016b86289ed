"""Inference of a whole model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..dims import Condition, Domain, Relation, Shape, symbols_of
from ..graph import Declared, Info, Model
from .conditions import implied
from .engine import Inference
from .signature import input_shapes


def start(
    model: Model, shapes: Mapping[str, Shape | None] | None = None, given: Iterable[Relation] = ()
) -> Inference:
    """Sets the inputs' infos from `shapes`, else from the file. `given` is taken to be true."""
    inference = Inference(model)
    known = {**input_shapes(model), **(shapes or {})}
    facts = inference.facts
    for value in model.graph.inputs:
        for dim in known[value.name] or ():
            for name in sorted(symbols_of(dim)):
                facts.order.setdefault(name, len(facts.order))
    for value in model.graph.inputs:
        declared = value.declared or Declared(value.default.dtype if value.default else 0, None)
        shape = known[value.name]
        if shape is not None and "sequence" in declared.container:
            facts.asker = f'input "{value.name}"'
            shape = tuple([dim if isinstance(dim, int) else facts.fresh("item") for dim in shape])
        value.info = Info(declared.dtype, shape, container=declared.container)
    for relation in given:
        facts.assume(relation)
    return inference


def infer(
    model: Model, shapes: Mapping[str, Shape | None] | None = None, given: Iterable[Relation] = ()
) -> Inference:
    """Sets `info` on every value. Raises NodeError if no sizes can work."""
    given = list(given)
    inference = start(model, shapes, given)
    inference.graph(model.graph)
    asked = list(inference.facts.conditions.values())
    learned = implied(inference.facts)
    if inference.first_loss is not None and _may_help(inference, asked[inference.first_loss :], learned):
        inference = _again(model, shapes, given, inference, learned)
    else:
        for relation in learned:
            inference.facts.assume(relation)
    inference.settle(model.graph)
    return inference


def _may_help(inference: Inference, late: list[Condition], learned: list[Relation]) -> bool:
    """Whether something was learned of the input dims only after a node had needed it."""
    inputs = inference.facts.order.keys()
    return bool(learned) or any(len(c.options) == 1 and c.symbols <= inputs for c in late)


def _again(
    model: Model,
    shapes: Mapping[str, Shape | None] | None,
    given: list[Relation],
    first: Inference,
    learned: list[Relation],
) -> Inference:
    """A second pass that knows from the start what the first one found."""
    inference = start(model, shapes, given)
    facts = inference.facts
    for key, condition in first.facts.conditions.items():
        if condition.symbols <= facts.order.keys():
            facts.conditions[key] = condition
            if len(condition.options) == 1:
                facts.assume(condition.options[0])
    for relation in learned:
        facts.assume(relation)
    inference.graph(model.graph)
    return inference


def allowed_sizes(inference: Inference, name: str) -> Domain:
    """What the conditions on `name` alone allow, as far as they are regular."""
    own = inference.conditions_on(name)
    regular = [condition for condition in own if Domain.of(name, [condition])]
    return Domain.of(name, regular) or Domain()
