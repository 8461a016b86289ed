"""The step of `reshape` that changes sizes: it frees what is baked, and then pins what is asked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..builder import CONDITIONS_KEY, carried, lift_guards, place_guards, record_conditions, repair_legacy
from ..dims import symbols_of
from ..errors import Mismatch, Refusal, UsageError
from ..graph import Value
from ..inference import Inference, NodeError, declare, explained, infer, names_in, size_refusal, sizes_of
from ..simplifier import simplified
from .confirm import freed_and_checked
from .decisions import Unclear
from .evidence import Evidence
from .freeing import Freed
from .model_source import ModelSource
from .request import Request

if TYPE_CHECKING:
    from ..verification import Verification

_MOST_LISTED = 4


class Resized(NamedTuple):
    inference: Inference
    freed: Freed | None
    verification: Verification | None
    notes: Sequence[str] = ()
    pinned: bool = False
    unchanged: bool = False
    """Whether the model took these shapes already, so that only its ports were renamed."""


def resize(
    work: ModelSource,
    batch: bool | int | str | None,
    dims: Mapping[str, Any] | Sequence[str] | None,
    evidence: Evidence,
    traced_at: Mapping[str, int] | None = None,
) -> Resized:
    """Returns the model with the input shapes that `work`, `batch` and `dims` ask for.

    `traced_at` has the sizes at which the file was traced, for dims that it names.
    """
    read, request = partial(work.request, batch, dims, traced_at=traced_at), None
    try:
        request = read(thorough=False)
        try:
            request, outcome = _with_followers(work, request, partial(read, thorough=False), evidence)
        except NodeError:
            # A pin may have failed on a size that the file names and yet bakes inside.
            if (second := read(thorough=True)).hints == request.hints:
                raise
            request = second
            request, outcome = _with_followers(work, request, partial(read, thorough=True), evidence)
    except NodeError as error:
        raise explained(error, work.reopen(), request.baked if request else None) from None
    # Given symbolic shapes, onnxruntime makes fusions that are slower on the CPU.
    outcome.inference.model.states_symbols = False
    unchanged = not request.hints and not request.pins
    return outcome._replace(notes=_notes(work, request, outcome), pinned=request.pins, unchanged=unchanged)


def _with_followers(
    work: ModelSource, request: Request, read: Callable[..., Request], evidence: Evidence
) -> tuple[Request, Resized]:
    """If freeing is refused, tries again with the inputs that were left out following in their numbers."""
    try:
        return request, _reshaped(work, request, evidence)
    except Refusal as first:
        if not request.hints or isinstance(first, Mismatch):
            raise
        try:
            wider = read(follow_numbers=True)
            if wider.wanted != request.wanted:
                return wider, _reshaped(work, wider, evidence)
        except Unclear:
            raise  # the followers got further
        except (Refusal, UsageError):
            pass
        raise first from None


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
            refusal.hint += f"; {decision.hint or 'a --reference at that size can lift the bound'}"
            break
    raise refusal


def _notes(work: ModelSource, request: Request, outcome: Resized) -> list[str]:
    notes = _dynamic_parts(outcome.inference) if request.pins else []
    notes += request.notes
    for name, size in request.baked_names.items():
        notes.append(f"the file named `{name}`, but had it baked at {size} inside")
    if request.followers:
        notes.append(f"the graph ties {_listed(request.followers)} to the shapes asked for, so that follows")
    if outcome.freed:
        notes += outcome.freed.notes
    if work.frozen:
        notes.append(f"sizes depend on the defaults of {_listed(work.frozen)}, which are now constants")
    return notes


def _dynamic_parts(inference: Inference) -> list[str]:
    """Returns a note on what a pin has left dynamic, if anything."""
    graph, parts = inference.model.graph, []
    names = names_in({value.name: value.info.shape for value in graph.feeds})
    if names:
        parts.append(f"its inputs keep the dims {_listed(names)}")

    def is_open(value: Value) -> bool:
        shape = value.info.shape
        return not value.info.container and (shape is None or not symbols_of(*shape) <= set(names))

    outputs = [port.name for value, port in zip(graph.outputs, graph.ports) if is_open(value)]
    if outputs:
        parts.append(f"the inputs' shapes do not settle the size of {_listed(outputs)}")
    elif inner := next((n for n in graph.nodes if any(v.uses and is_open(v) for v in n.outputs)), None):
        parts.append(f"the inputs' shapes do not settle the size that {inner} gives")
    return [f"the model is not static: {', and '.join(parts)}"] if parts else []


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(f'"{name}"' for name in names[:_MOST_LISTED])
    return shown if len(names) <= _MOST_LISTED else f"{shown} and {len(names) - _MOST_LISTED} more"
