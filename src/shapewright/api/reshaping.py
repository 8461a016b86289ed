"""`reshape`: surgery first, then sizes, then the target."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..errors import UsageError
from ..graph import Model
from ..inference import Dims, Inputs
from ..onnx_file import paused_gc
from ..report import Report, ports, signature
from ..retargeting import Evidence, Freed
from . import tflite
from .inferring import unknown_op_notes
from .result import Result, Results
from .simplifying import compared, op_counts, simplify_stage
from .sizing import Sizing
from .sources import Progress, SampleSource, Source, listed
from .stages import Assignments, Names, Stage, Surgery, skipped_rewrites
from .variants import asked_variants

_UNCHANGED = (
    "the model took these shapes already, so its graph is unchanged; "
    "if a named dim is baked inside all the same, --traced-at NAME=SIZE frees it"
)


def reshape(
    model: Source,
    inputs: Inputs | None = None,
    *,
    batch: bool | int | str | None = None,
    dims: Dims | None = None,
    traced_at: Dims | None = None,
    reference: Source | Sequence[Source] | None = None,
    sample: SampleSource | Sequence[SampleSource] | None = None,
    assume: bool = False,
    assume_at: Names = None,
    interpolate: str | None = None,
    values: Assignments = None,
    start: Names = None,
    end: Names = None,
    layout: Assignments = None,
    batch_first: bool = False,
    static: bool = False,
    max_rank: int | None = None,
    cache: int | str | Sequence[int] | None = None,
    cache_output: str = "full",
    skip: Names = None,
    verify: bool = True,
    progress: Progress = None,
) -> Result:
    """Returns the model with the input shapes that you ask for. A name frees a dim, and a number pins it.

    `batch` is True, a name or a number for the batch of every input, and `dims` sets dims by name.
    With a list of sizes for a dim, the result is a `Results` that holds one model for each.
    `reference` and `sample` settle what one file leaves open, and `assume` applies guesses instead.
    `values`, `start`, `end` and `layout` change the inputs and outputs before the sizes change.
    `batch_first`, `static`, `max_rank` and `cache` fit the result to a server or a device.
    """
    if tflite.is_tflite(model):
        return tflite.reshape(**locals())
    if batch is None or batch is False:
        # A device needs the batch that the shapes give it, and a server a free one.
        batch = True if batch_first and not static and max_rank is None else None
    surgery, target = Surgery(values, start, end, layout), _Target(batch_first, static, max_rank)
    resizes = bool(inputs or dims or traced_at) or batch is not None
    if not (resizes or any(surgery) or target.is_asked or cache is not None):
        raise UsageError("no shape is asked for", hint="give --batch, --input NAME:SHAPE or --dim NAME=SIZE")
    variants = asked_variants(dims, cache, cache_output)
    with paused_gc():
        stage = Stage(model, skipped_rewrites(skip), verify, progress)
        own = stage.open()
        original = _Original(own)
        if static:
            target.tensor_names = set(own.names)
        # Folding would destroy the shape arithmetic that freeing reads, so then it waits.
        stage = surgery.apply(stage, own, listed(sample), fold=not resizes)
        evidence = Evidence(
            stage.subject,
            [surgery.of_reference(other) for other in listed(reference)],
            list(stage.samples),
            assume,
            verify,
            progress,
            assume_at=listed(assume_at),
            interpolate=interpolate,
        )
        sizing = Sizing(
            stage, evidence, None if any(surgery) else own, inputs, batch, traced_at, cache_output
        )
        results = []
        for variant in variants:
            sized, resized = sizing.apply(variant)
            freed, pinned = (resized.freed, resized.pinned) if resized else (None, False)
            if resizes and (values or layout) and not pinned:
                sized = simplify_stage(sized)
            done = target.apply(sized, freed, is_simplified=pinned)
            if batch_first and freed:
                freed = replace(freed, rows=[])  # the summary would give the axes that the batch had before
            if target.is_asked or not resizes:
                done = done.checked_on_samples()
            counted = pinned or any(surgery) or target.is_asked
            if resized and resized.unchanged and not counted and cache is None:
                done = replace(done, notes=[*done.notes, _UNCHANGED])
            results.append(Result(done.inference, partial(original.report, done, freed, counted)))
    if len(results) == 1:
        return results[0]
    return Results(results, [variant.named for variant in variants])


@dataclass
class _Target:
    batch_first: bool
    static: bool
    max_rank: int | None
    tensor_names: Collection[str] = ()
    """Those of the user's file, which are all that a hint may name."""

    @property
    def is_asked(self) -> bool:
        return self.batch_first or self.static or self.max_rank is not None

    def apply(self, stage: Stage, freed: Freed | None, is_simplified: bool) -> Stage:
        if not self.is_asked:
            return stage
        from .. import deployment

        if self.batch_first:
            rows = freed.rows if freed else ()
            stage = stage.apply("putting the batch first", partial(deployment.put_batch_first, rows=rows))
            is_simplified = False
        if self.static:
            stage = stage.apply(
                "making it static",
                partial(deployment.make_static, names=self.tensor_names, fold=not is_simplified),
            )
            is_simplified = True
        if self.max_rank is not None:  # last, since simplifying would merge its steps again
            stage = stage.apply(
                "lowering the rank",
                partial(deployment.lower_rank, max_rank=self.max_rank, fold=not is_simplified),
            )
        return stage


class _Original:
    """What the summary says of the model as it came."""

    def __init__(self, model: Model) -> None:
        self._signature, self._counts = signature(model.graph), op_counts(model)

    def report(self, stage: Stage, freed: Freed | None, counted: bool, result: Result) -> Report:
        model = stage.inference.model
        return Report(
            "reshape",
            *ports(model.graph, self._signature, freed.rows if freed else ()),
            conditions=result.conditions,
            rewritten=freed.changes if freed else {},
            decisions=freed.decisions if freed else (),
            ops=compared(self._counts, op_counts(model)) if counted else {},
            notes=[*stage.notes, *unknown_op_notes(stage.inference)],
            verification=stage.verification,
        )
