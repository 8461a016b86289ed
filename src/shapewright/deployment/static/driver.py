"""Simplifies and unrolls in turn, until nothing more becomes known."""

from __future__ import annotations

from collections.abc import Collection

from ...builder import promised
from ...errors import Refusal
from ...graph import Model
from ...simplifier import simplified
from ..cuts import tensors_of
from ..step import Step, finished, pin_hint, with_needed_opset
from .obstacles import require_static
from .scatters import replace_scatters
from .unroll import Unroller


def make_static(model: Model, names: Collection[str] | None = None, *, fold: bool = True) -> Step:
    """Gives a model with fixed shapes and no If, Loop, Scan, Shape, Size or sequence op, or refuses.

    `names` are the tensors of the user's own file, if earlier passes have added others: a refusal suggests
    a cut only at those. Without `fold` the model is taken to be simplified already.
    """
    known = set(tensors_of(model.graph)) if names is None else names
    return with_needed_opset(model, lambda own: _static(own, known, fold))


def _static(model: Model, names: Collection[str], fold: bool) -> Step:
    promised(model)  # fixed sizes need no guard
    inference = finished(model, [], None, fold)
    if pins := pin_hint(model):
        raise Refusal(
            "a static model needs fixed sizes for its inputs",
            details=[f"{value.name}  {value.info}" for value in model.graph.feeds[:6]],
            hint=f"pin them: {pins}",
        )
    unroller, scatters = Unroller(), 0
    while True:
        unrolled = unroller.unroll(inference)
        replaced = 0 if unrolled else replace_scatters(inference)
        if not unrolled and not replaced:
            break
        scatters += replaced
        inference = simplified(model, [])
    require_static(model, names, unroller.reasons)
    notes = unroller.notes()
    if scatters:
        notes.append(f"ScatterND nodes that assigned a slice, and are now Slices and a Concat: {scatters}")
    return Step(inference, notes)
