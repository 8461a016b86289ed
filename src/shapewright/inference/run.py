"""Inference of a whole model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..dims import Relation, Shape, symbols_of
from ..graph import Declared, Info, Model
from .engine import Inference
from .signature import input_shapes


def start(
    model: Model, shapes: Mapping[str, Shape | None] | None = None, given: Iterable[Relation] = ()
) -> Inference:
    """Sets the inputs' infos from `shapes`, else from the file. `given` is taken to be true."""
    inference = Inference(model)
    known = {**input_shapes(model), **(shapes or {})}
    order = inference.facts.order
    for value in model.graph.inputs:
        declared = value.declared or Declared(0, None)
        shape = None if declared.container else known[value.name]
        value.info = Info(declared.dtype, shape, container=declared.container)
        for dim in shape or ():
            for name in sorted(symbols_of(dim)):
                order.setdefault(name, len(order))
    for relation in given:
        inference.facts.assume(relation)
    return inference


def infer(
    model: Model, shapes: Mapping[str, Shape | None] | None = None, given: Iterable[Relation] = ()
) -> Inference:
    """Sets `info` on every value. Raises NodeError if no sizes can work."""
    inference = start(model, shapes, given)
    inference.graph(model.graph)
    inference.settle(model.graph)
    return inference
