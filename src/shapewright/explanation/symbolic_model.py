"""The model with a name for each dim that can change: what the costs and the page are formulas of."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from ..dims import Condition, Dim, Expr, substitute
from ..dims.examples import closest
from ..inference import Inference, NodeError, Shapes, infer, names_in
from ..inference.dim_names import DimNames
from .fixed_dims import Trial
from .question import Question
from .run_order import RunOrder
from .valid_sizes import safe_conditions


class SymbolicModel(NamedTuple):
    own: RunOrder
    own_shapes: Shapes
    own_conditions: list[Condition]
    """With those of the branches, as far as they can all be met."""
    freed: RunOrder
    """The model after `reshape` has freed its `baked` dims. It is `own` if there are none."""
    freed_shapes: Shapes
    conditions: list[Condition]
    """As `own_conditions`, for `freed`."""
    baked: dict[str, int]
    sizes: dict[str, int]
    """For every dim of `freed`: the size asked about, else the baked one, else a typical one."""


def symbolic_model(names: DimNames, trial: Trial | None, question: Question | None) -> SymbolicModel:
    own, own_shapes = names.inference, names.own
    freed: Inference | None = trial.inference if trial else None
    baked, shapes = (trial.baked, trial.shapes) if trial else ({}, own_shapes)
    if question is not None and (other := _with_asked(shapes, question, names)) != shapes:
        with suppress(NodeError):
            within = _with_asked(own_shapes, question, names)
            own, freed = infer(own.model.copy(), within), freed and infer(freed.model.copy(), other)
            own_shapes, shapes = within, other
    typical = {name: names.typical(name) for name in names_in({key: shapes[key] for key in names.feeds})}
    typical |= baked
    asked = {name: size for name, size in (question.sizes if question else {}).items() if name in typical}
    order, own_conditions = RunOrder(own), safe_conditions(own, typical)
    conditions = safe_conditions(freed, typical) if freed else own_conditions
    sizes = closest(conditions, typical | asked, [*asked, *baked])
    freed_order = RunOrder(freed) if freed else order
    return SymbolicModel(order, own_shapes, own_conditions, freed_order, shapes, conditions, baked, sizes)


def _with_asked(shapes: Shapes, question: Question, names: DimNames) -> Shapes:
    """Returns `shapes`, with the question's own dim on each free axis whose size their names cannot give."""
    values = names.baked | question.sizes

    def pick(dim: Dim, general: Dim, wanted: Dim) -> Dim:
        differs = isinstance(wanted, int) and substitute(dim, values) != wanted
        return general if isinstance(dim, Expr) and differs else dim

    return {
        key: question.general[key]
        if shape is None
        else tuple(map(pick, shape, question.general[key] or (), question.wanted[key] or ()))
        for key, shape in shapes.items()
    }
