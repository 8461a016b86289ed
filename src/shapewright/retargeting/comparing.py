"""The batches that one model frees of another."""

from __future__ import annotations

from ..dims import Expr, symbol
from ..errors import Refusal
from ..graph import Graph
from ..inference import Inference, infer, input_shapes
from ..inference.input_roles import is_length_name
from ..inference.rows import BatchPlace, Rows
from .batch import batch_axes, free_batch
from .preparing import expose, prepare


def rows_between(baked: Inference, freed: Inference) -> list[Rows]:
    """Returns where the rows of each such batch should lie, as the graph of `baked` tells."""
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
        expose(infer(model))
        try:
            rows = free_batch(infer(model), str(dim), size, axes).rows
        except Refusal:
            continue
        if dim.name and not any(place.ragged for place in rows.outputs.values()):
            found.append(rows._replace(outputs=_as_stated(rows, freed.model.graph, model.graph)))
    return found


def _as_stated(rows: Rows, theirs: Graph, ours: Graph) -> dict[str, BatchPlace]:
    """Returns the places of the outputs, on the axes where the other model has the batch."""
    places, batch = dict(rows.outputs), symbol(rows.name)
    for port, value in zip(ours.ports, theirs.outputs):
        shape = value.info.shape or ()
        if port.name in places and shape.count(batch) == 1 and places[port.name].axis >= 0:
            places[port.name] = BatchPlace(shape.index(batch))
    return places
