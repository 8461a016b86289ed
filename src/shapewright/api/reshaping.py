"""`reshape`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import Refusal, UsageError
from ..graph import paused_gc
from ..inference import Inference, Inputs, NodeError, declare, infer, names_in
from ..report import Report, ports, signature
from ..retargeting import Freed, Request
from ..rewrites import CONDITIONS_KEY, lift_guards, place_guards, record_conditions, repair_legacy
from .confirming import Evidence, freed_and_checked
from .inferring import unknown_op_notes
from .result import Result
from .simplifying import compared, op_counts, simplified
from .sources import Progress, SampleSource, Source, explained, opened, read_sample, size_refusal, sizes_of
from .workpiece import Workpiece, carried

if TYPE_CHECKING:
    from ..verification import Verification


def reshape(
    model: Source,
    inputs: Inputs | None = None,
    *,
    batch: bool | int | str | None = None,
    dims: Mapping[str, Any] | Sequence[str] | None = None,
    assume: bool = False,
    reference: Source | None = None,
    sample: SampleSource | None = None,
    verify: bool = True,
    progress: Progress = None,
) -> Result:
    """The model with the input shapes that you ask for. A name frees a dim, and a number pins it.

    `batch` is True, a name or a number for the batch of every input, and `dims` sets dims by name.
    `assume` applies the guesses that one file cannot settle; `reference`, a second export, settles them.
    """
    if not inputs and not dims and (batch is None or batch is False):
        raise UsageError("no shape is asked for", hint="give --batch, --input NAME:SHAPE or --dim NAME=SIZE")
    with paused_gc():
        own, request = opened(model), None
        before, counts = signature(own.graph), op_counts(own)
        evidence = Evidence(model, reference, read_sample(sample, own), assume, verify, progress)
        try:
            work = Workpiece(own, lambda: opened(model), inputs)
            request = work.request(batch, dims, thorough=False)
            try:
                outcome = _reshaped(work, request, evidence)
            except NodeError:
                # A pin may have failed on a size that the file names and yet bakes inside.
                if request.hints or not (request := work.request(batch, dims, thorough=True)).hints:
                    raise
                outcome = _reshaped(work, request, evidence)
        except NodeError as error:
            raise explained(error, model, request.baked if request else None) from None
    inference, freed, verification = outcome
    notes, pins = _notes(work, request, outcome), request.pins

    def report(result: Result) -> Report:
        return Report(
            "reshape",
            *ports(inference.model.graph, before, freed.rows if freed else ()),
            conditions=result.conditions,
            rewritten=freed.changes if freed else {},
            decisions=freed.decisions if freed else (),
            ops=compared(counts, op_counts(inference.model)) if pins else {},
            notes=notes,
            verification=verification,
        )

    return Result(inference, report)


class _Outcome(NamedTuple):
    inference: Inference
    freed: Freed | None
    verification: Verification | None


def _reshaped(work: Workpiece, request: Request, evidence: Evidence) -> _Outcome:
    say = evidence.progress or (lambda _: None)
    if not request.hints:
        say("pinning" if request.pins else "renaming")
        inference = _restated(work, request)
        return _Outcome(
            inference, None, evidence.against_source(inference, request) if evidence.verify else None
        )
    say("freeing " + ", ".join(request.hints))
    freed, verification = freed_and_checked(work, request, evidence)
    if not request.pins:
        return _Outcome(freed.inference, freed, verification)
    say("pinning")
    inference = _pinned(freed, request, keep_freed=evidence.verify)
    if evidence.verify and verification is not None:
        verification += evidence.against_freed(inference, freed)
    return _Outcome(inference, freed, verification)


def _restated(work: Workpiece, request: Request) -> Inference:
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


def _notes(work: Workpiece, request: Request, outcome: _Outcome) -> list[str]:
    notes = [*(outcome.freed.notes if outcome.freed else ()), *unknown_op_notes(outcome.inference)]
    if work.frozen:
        notes.append(f"sizes depend on the defaults of {', '.join(work.frozen[:3])}, which are now constants")
    if not request.hints and not request.pins:
        notes.append("the model took these shapes already, so its graph is unchanged")
    named = [name for name in names_in(work.named) if name in request.hints]
    return notes + [
        f"the file named `{name}`, but had it baked at {request.hints[name]} inside" for name in named
    ]
