"""The model at the shapes in which its costs and its diagram are given."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from ..dims import Condition, Dim, Expr, substitute
from ..inference import Inference, NodeError, Shapes, infer, names_in
from .asking import Question, closest
from .fixed import Trial
from .flow import Flow
from .naming import Naming


class Scene(NamedTuple):
    own: Flow
    own_shapes: Shapes
    freed: Flow
    """The model after `reshape` has freed its `baked` dims. It is `own` if there are none."""
    baked: dict[str, int]
    conditions: list[Condition]
    """Those of `freed`."""
    sizes: dict[str, int]
    """For every dim of `freed`: the size asked about, else the baked one, else a typical one."""


def scene_of(own: Inference, naming: Naming, trial: Trial | None, question: Question | None) -> Scene:
    baked, asked = trial.baked if trial else {}, question.sizes if question else {}
    own_shapes, shapes, freed = naming.own, trial.shapes if trial else naming.own, trial and trial.inference
    if question is not None and (other := _with_asked(shapes, question, naming)) != shapes:
        with suppress(NodeError):
            within = _with_asked(own_shapes, question, naming)
            own, freed = infer(own.model.copy(), within), freed and infer(freed.model.copy(), other)
            own_shapes, shapes = within, other
    conditions, flow = (freed or own).conditions(), Flow(own)
    names = names_in({key: shapes[key] for key in naming.feeds})
    sizes = {name: naming.typical(name) for name in names} | baked
    sizes = closest(
        conditions, sizes | {name: asked[name] for name in names if name in asked}, [*asked, *baked]
    )
    return Scene(flow, own_shapes, Flow(freed) if freed else flow, baked, conditions, sizes)


def _with_asked(shapes: Shapes, question: Question, naming: Naming) -> Shapes:
    """`shapes`, with the question's own dim on each free axis whose size their names cannot give."""
    values = naming.baked | question.sizes

    def pick(dim: Dim, general: Dim, wanted: Dim) -> Dim:
        differs = isinstance(wanted, int) and substitute(dim, values) != wanted
        return general if isinstance(dim, Expr) and differs else dim

    return {
        key: question.general[key]
        if shape is None
        else tuple(map(pick, shape, question.general[key] or (), question.wanted[key] or ()))
        for key, shape in shapes.items()
    }
