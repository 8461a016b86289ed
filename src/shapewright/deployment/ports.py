"""Edits of a model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence

from ..dims import Dim, Expr, Shape
from ..graph import Model, Value


def redeclare(port: Value, dims: Sequence[Dim | str | None] | None) -> None:
    """Gives a port other axes. What the file said of the old ones goes, and its other notes stay."""
    if port.declared is not None:
        spelled = None if dims is None else tuple([str(d) if isinstance(d, Expr) else d for d in dims])
        port.declared = port.declared._replace(dims=spelled)
    if port.origin is not None:
        port.origin = port.origin._replace(declared=None, type=b"")


def replace_input(model: Model, old: Value, shape: Shape) -> Value:
    """Returns an input of `shape` that takes the name and the place of `old`. The caller computes `old`."""
    new = old.twin()
    new.default, new.info = None, old.info.with_shape(*shape)
    redeclare(new, shape)
    old.default = old.declared = old.origin = None
    old.rename(model.fresh_name(f"{old.name}_inner"))
    model.graph.inputs = [new if value is old else value for value in model.graph.inputs]
    return new
