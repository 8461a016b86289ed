"""The batches that one model frees of another."""

from __future__ import annotations

from ..dims import Expr
from ..errors import Refusal
from ..inference import Inference, infer, input_shapes
from ..inference.input_roles import is_length_name
from ..inference.rows import BatchPlace, Rows
from .batch import batch_axes
from .batch.plan import Plan
from .preparing import expose, prepare


def rows_between(baked: Inference, freed: Inference) -> list[Rows]:
    """Where the rows of each such batch should lie, as the graph of `baked` tells."""
    old = {value.name: value.info.shape or () for value in baked.model.graph.feeds}
    new = {value.name: value.info.shape or () for value in freed.model.graph.feeds}
    if old.keys() != new.keys() or old == new or any(len(old[key]) != len(new[key]) for key in old):
        return []
    found = []
    for axes in batch_axes(baked.model, input_shapes(baked.model)):
        pairs = {(old[key][axis], new[key][axis]) for key, axis in axes.items()}
        (size, dim), *others = pairs
        if others or not isinstance(size, int) or not isinstance(dim, Expr) or is_length_name(dim.name):
            continue
        model = baked.model.copy()
        prepare(model, ())
        model.tidy()
        expose(infer(model))
        inference = infer(model)
        try:
            plan = Plan(
                inference,
                {v: BatchPlace(axes[v.name]) for v in model.graph.feeds if v.name in axes},
                size,
                keep_states=True,
            )
        except Refusal:
            continue
        places = {port.name: plan.places[port] for port in model.graph.ports if port in plan.places}
        if dim.name and not any(place.ragged for place in places.values()):
            stated = [value.info.shape or () for value in freed.model.graph.outputs]
            for port, shape in zip(model.graph.ports, stated):
                if port.name in places and shape.count(dim) == 1 and places[port.name].axis >= 0:
                    places[port.name] = BatchPlace(shape.index(dim))
            found.append(Rows(dim.name, size, axes, places))
    return found
