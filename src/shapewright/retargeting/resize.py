"""The step of `reshape` that changes sizes: it frees what is baked, and then pins what is asked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..builder import CONDITIONS_KEY, carried, lift_guards, place_guards, record_conditions, repair_legacy
from ..errors import Refusal
from ..inference import Inference, NodeError, declare, explained, infer, names_in, size_refusal, sizes_of
from ..simplifier import simplified
from .confirm import Evidence, freed_and_checked
from .freeing import Freed
from .model_source import ModelSource
from .request import Request

if TYPE_CHECKING:
    from ..verification import Verification


class Resized(NamedTuple):
    inference: Inference
    freed: Freed | None
    verification: Verification | None
    notes: Sequence[str] = ()
    pinned: bool = False


def resize(
    work: ModelSource,
    batch: bool | int | str | None,
    dims: Mapping[str, Any] | Sequence[str] | None,
    evidence: Evidence,
) -> Resized:
    """Returns the model with the input shapes that `work`, `batch` and `dims` ask for."""
    request = None
    try:
        request = work.request(batch, dims, thorough=False)
        try:
            outcome = _reshaped(work, request, evidence)
        except NodeError:
            # A pin may have failed on a size that the file names and yet bakes inside.
            if request.hints or not (request := work.request(batch, dims, thorough=True)).hints:
                raise
            outcome = _reshaped(work, request, evidence)
    except NodeError as error:
        raise explained(error, work.reopen(), request.baked if request else None) from None
    return outcome._replace(notes=_notes(work, request, outcome), pinned=request.pins)


def _reshaped(work: ModelSource, request: Request, evidence: Evidence) -> Resized:
    say = evidence.progress or (lambda _: None)
    if not request.hints:
        say("pinning" if request.pins else "renaming")
        inference = _restated(work, request)
        return Resized(
            inference, None, evidence.against_source(inference, request) if evidence.verify else None
        )
    say("freeing " + ", ".join(request.hints))
    freed, verification = freed_and_checked(work, request, evidence)
    if not request.pins:
        return Resized(freed.inference, freed, verification)
    say("pinning")
    inference = _pinned(freed, request, keep_freed=evidence.verify)
    if evidence.verify and verification is not None:
        verification += evidence.against_freed(inference, freed)
    return Resized(inference, freed, verification)


def _restated(work: ModelSource, request: Request) -> Inference:
    """Nothing is baked, so the new shapes need only be stated."""
    kept, model = work.kept(request), work.take()
    if request.pins:
        return simplified(model, kept, request.wanted)
    repair_legacy(model, request.wanted)
    inference = infer(model, request.wanted)
    place_guards(inference, kept)
    if CONDITIONS_KEY in model.metadata:
        record_conditions(model, inference.conditions())
    declare(model, inference.facts.opaque)
    return inference


def _pinned(freed: Freed, request: Request, keep_freed: bool) -> Inference:
    conditions = freed.inference.conditions()
    model = freed.inference.model.copy() if keep_freed else freed.inference.model
    lift_guards(model)
    try:
        return simplified(model, carried(conditions, request.freed, request.wanted), request.wanted)
    except Refusal as error:
        sizes = sizes_of(request.freed, request.wanted)
        refusal = size_refusal(conditions, sizes, error if isinstance(error, NodeError) else None)
    broken = [c for c in conditions if c.symbols <= sizes.keys() and not c.holds(sizes)]
    for decision in freed.decisions:
        if decision.unclear and any(decision.dims & condition.symbols for condition in broken):
            refusal.details.append(f"{decision.node} {decision.unclear}")
            refusal.hint += (
                f"; {'--assume or ' * ('--assume' in decision.what)}a longer --reference lifts the bound"
            )
            break
    raise refusal


def _notes(work: ModelSource, request: Request, outcome: Resized) -> list[str]:
    notes = [*(outcome.freed.notes if outcome.freed else ())]
    if work.frozen:
        notes.append(f"sizes depend on the defaults of {', '.join(work.frozen[:3])}, which are now constants")
    if not request.hints and not request.pins:
        notes.append("the model took these shapes already, so its graph is unchanged")
    named = [name for name in names_in(work.named) if name in request.hints]
    return notes + [
        f"the file named `{name}`, but had it baked at {request.hints[name]} inside" for name in named
    ]
