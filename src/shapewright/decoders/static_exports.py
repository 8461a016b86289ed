"""Frees the lengths of a decoder that was exported with fixed ones."""

from __future__ import annotations

from collections.abc import Callable

from ..dims import Dim, Expr
from ..graph import Model
from ..inference import Shapes, input_shapes
from ..retargeting import Evidence, ModelSource, Resized, resize
from .ports import Roles, tokens_input, unused_name, with_size


def freed_decoder(
    model: Model, reopen: Callable[[], Model], roles: Roles, evidence: Evidence
) -> Resized | None:
    """Returns the model with names for its past and its new tokens, or None if it has them already.

    An export of one token shows nothing of what several would do. It keeps that size, unless the user
    lets us guess or gives another export.
    """
    shapes = input_shapes(model)
    tokens = tokens_input(model.graph, roles)
    caches = {name: role.axis or 0 for name, role in roles.items() if role.kind == "cache"}
    batch, seq = (shapes[tokens] or ())[:2]
    past = next((shapes[name] or ())[axis] for name, axis in caches.items())
    frees_seq = isinstance(seq, int) and (seq > 1 or evidence.assume or bool(evidence.references))
    frees_batch = isinstance(batch, int) and batch > 1
    if isinstance(past, Expr) and not frees_seq and not frees_batch:
        return None
    new_seq: Dim = unused_name("seq", shapes) if frees_seq else seq
    new_past: Dim = unused_name("past", shapes) if isinstance(past, int) else past
    wanted: Shapes = {name: with_size(shapes[name], axis, new_past) for name, axis in caches.items()}
    wanted[tokens] = with_size(shapes[tokens], 1, new_seq)
    for name, role in roles.items():
        shape = shapes[name] or ()
        if role.kind == "mask" and shape[-1] == past + seq and not _is_encoders(name, roles):
            wanted[name] = (*shape[:-1], new_past + new_seq)
        elif role.kind in ("positions", "index") and shape[-1:] == (seq,):
            wanted[name] = (*shape[:-1], new_seq)
    inputs = {name: shape for name, shape in wanted.items() if shape is not None}
    return resize(ModelSource(model, reopen, inputs), frees_batch or None, None, evidence)


def _is_encoders(name: str, roles: Roles) -> bool:
    """Where an encoder's mask happens to be as long as the decoder's, only its name tells them apart."""
    return "encoder" in name.lower() and any(role.kind == "encoder_cache" for role in roles.values())
