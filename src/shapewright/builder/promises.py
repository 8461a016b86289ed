"""The conditions that a file of ours has recorded, which must outlive any later edit."""

from __future__ import annotations

from ..dims import Condition, Expr
from ..graph import Model
from ..inference import Shapes, infer, size_refusal, sizes_of
from .guards import CONDITIONS_KEY, against_emptiness, has_guards, lift_guards


def promised(model: Model) -> list[Condition]:
    """The conditions outside which a file of ours must go on failing. Its guards are taken out."""
    if CONDITIONS_KEY not in model.metadata and not has_guards(model):
        return []
    inference = infer(model)
    lift_guards(model)
    return inference.conditions() + against_emptiness(inference.facts.conditions.values())


def carried(conditions: list[Condition], old: Shapes, new: Shapes) -> list[Condition]:
    """`conditions` on the dims of `old`, for the dims of `new`. Refuses if those cannot meet them."""
    values = {
        was.name: dim
        for key, shape in old.items()
        for was, dim in zip(shape or (), new.get(key) or ())
        if isinstance(was, Expr) and was.name
    }
    renamed = [condition.substituted(values) for condition in conditions]
    if any(not condition.symbols and not condition.holds({}) for condition in renamed):
        raise size_refusal(conditions, sizes_of(old, new), None)
    return [condition for condition in renamed if condition.symbols]
