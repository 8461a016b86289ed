"""`reshape`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..dims import Condition, Expr
from ..errors import Refusal, UsageError
from ..graph import Model, paused_gc
from ..inference import Inference, Inputs, NodeError, Shapes, asked_shapes, declare, infer, input_shapes
from ..report import Report, ports, signature
from ..retargeting import Freed, Reader, Request, prepare
from ..rewrites import CONDITIONS_KEY, place_guards, record_conditions, repair_legacy
from .confirming import Evidence, freed_and_checked
from .inferring import unknown_op_notes
from .result import Result
from .simplifying import compared, op_counts, promised, simplified
from .sources import (
    Progress,
    SampleSource,
    Source,
    explained,
    opened,
    read_sample,
    size_refusal,
    sizes_of,
    subject,
)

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
        job = _Job(model, inputs, progress)
        evidence = Evidence(model, reference, read_sample(sample, job.model), assume, verify, progress)
        for thorough in False, True:
            try:
                return job.run(Reader(job.model, job.fresh).read(inputs, batch, dims, thorough), evidence)
            except NodeError as error:
                # A pin may have failed on a size that the file names and yet bakes inside.
                if thorough or job.request is None or job.request.hints:
                    raise explained(error, model, job.request.baked if job.request else None) from None
                job.model = job.fresh()
    raise AssertionError


class _Job:
    def __init__(self, source: Source, inputs: Inputs | None, progress: Progress) -> None:
        self._source, self._say = source, progress or (lambda _: None)
        self.request: Request | None = None
        self.model = opened(source)
        self._before, self._counts = signature(self.model.graph), op_counts(self.model)
        self._named = input_shapes(self.model)
        self._asked = asked_shapes(inputs, self._named)
        self._prepare(self.model)

    def _prepare(self, model: Model) -> Model:
        try:
            self._promised = promised(model)
        except NodeError as error:
            raise explained(error, self._source, None) from None
        self._frozen = prepare(model, self._asked)
        return model

    def fresh(self) -> Model:
        return self._prepare(opened(self._source))

    def run(self, request: Request, evidence: Evidence) -> Result:
        self.request = request
        kept = _carried(self._promised, self._named, request.freed)
        freed, verification = None, None
        if request.hints:
            self._say("freeing " + ", ".join(request.hints))
            unused = [self.model]
            freed, verification = freed_and_checked(
                lambda: unused.pop() if unused else self.fresh(), request, kept, evidence
            )
            inference = freed.inference
        if request.pins:
            self._say("pinning")
            inference = self._pinned(freed, request, kept, keep_freed=evidence.verify)
        elif freed is None:
            repair_legacy(self.model, request.wanted)
            inference = infer(self.model, request.wanted)
            place_guards(inference, kept)
            if CONDITIONS_KEY in self.model.metadata:
                record_conditions(self.model, inference.conditions())
            declare(self.model, inference.facts.opaque)
        if evidence.verify and (request.pins or freed is None):
            verification = self._compared(freed, inference, evidence, verification)
        return Result(inference, lambda result: self._report(result, request, freed, inference, verification))

    def _pinned(
        self, freed: Freed | None, request: Request, kept: list[Condition], keep_freed: bool
    ) -> Inference:
        if freed is None:
            return simplified(self.model, kept, request.wanted)
        conditions = freed.inference.conditions()
        model = freed.inference.model.copy() if keep_freed else freed.inference.model
        promised(model)
        sizes = sizes_of(request.freed, request.wanted)
        try:
            kept = _carried(conditions if freed.lengths or kept else [], request.freed, request.wanted)
            return simplified(model, kept, request.wanted)
        except Refusal as error:
            refusal = size_refusal(conditions, sizes, error if isinstance(error, NodeError) else None)
            broken = {
                name
                for c in conditions
                if c.symbols <= sizes.keys() and not c.holds(sizes)
                for name in c.symbols
            }
            for decision in freed.decisions:
                if decision.dims & broken and decision.unclear:
                    refusal.details.append(f"{decision.node} {decision.unclear}")
                    way = (
                        "--assume or a longer --reference"
                        if "--assume" in decision.what
                        else "a longer --reference"
                    )
                    refusal.hint += f"; {way} lifts the bound"
                    break
            raise refusal from None

    def _compared(
        self, freed: Freed | None, inference: Inference, evidence: Evidence, earlier: Verification | None
    ) -> Verification:
        from ..verification import Subject, Verification, check_equal, check_sample

        result, sample, progress = Subject(inference.model, inference), evidence.sample, evidence.progress
        assert self.request is not None
        if freed is None:
            found = check_equal(
                subject(self._source, self.request.wanted), result, sample=sample, progress=progress
            )
            found += check_sample(result, sample, progress=progress) if sample else Verification()
            return found + evidence.against_reference(result)
        found = check_equal(
            Subject(freed.inference.model, freed.inference), result, sample=sample, progress=progress
        )
        checks = tuple([check._replace(kind="pinned, equal to the freed model") for check in found.checks])
        return (earlier or Verification()) + Verification(checks, found.runtime, found.skipped, found.notes)

    def _report(
        self,
        result: Result,
        request: Request,
        freed: Freed | None,
        inference: Inference,
        verification: Verification | None,
    ) -> Report:
        model = inference.model
        notes = [*(freed.notes if freed else ()), *unknown_op_notes(inference)]
        if self._frozen:
            notes.append(
                f"sizes depend on the defaults of {', '.join(self._frozen[:3])}, which are now constants"
            )
        if freed is None and not request.pins:
            notes.append("those dims were free already, and no size is baked inside")
        for name, size in request.hints.items():
            if any(
                isinstance(dim, Expr) and dim.name == name
                for shape in self._named.values()
                for dim in shape or ()
            ):
                notes.append(f"the file named `{name}`, but had it baked at {size} inside")
        return Report(
            "reshape",
            *ports(model.graph, self._before, freed.rows if freed else ()),
            conditions=result.conditions,
            rewritten=freed.changes if freed else {},
            decisions=freed.decisions if freed else (),
            ops=compared(self._counts, op_counts(model)) if request.pins else {},
            notes=notes,
            verification=verification,
        )


def _carried(conditions: list[Condition], old: Shapes, new: Shapes) -> list[Condition]:
    """`conditions` on the dims of `old`, for the dims of `new`. Refuses if those cannot meet them."""
    values = {
        was.name: dim
        for key, shape in old.items()
        for was, dim in zip(shape or (), new.get(key) or ())
        if isinstance(was, Expr) and was.name
    }
    carried = [condition.substituted(values) for condition in conditions]
    if any(not condition.symbols and not condition.holds({}) for condition in carried):
        raise size_refusal(conditions, sizes_of(old, new), None)
    return [condition for condition in carried if condition.symbols]
