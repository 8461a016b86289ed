"""`simplify`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..builder import promised
from ..deployment import Step, defaults_note
from ..graph import Model
from ..onnx_file import paused_gc
from ..simplifier import simplified
from .inferring import unknown_op_notes
from .result import Result
from .sources import Progress, SampleSource, Source, listed
from .stages import Assignments, Names, Stage, Surgery, skipped_rewrites

if TYPE_CHECKING:
    from ..report import Report


def simplify(
    model: Source,
    *,
    values: Assignments = None,
    start: Names = None,
    end: Names = None,
    skip: Names = None,
    sample: SampleSource | Sequence[SampleSource] | None = None,
    verify: bool = True,
    progress: Progress = None,
) -> Result:
    """Returns the smallest graph that gives the same results at every size that `model` accepts.

    `values` fixes inputs, `start` and `end` cut the model, and `skip` leaves out rewrites.
    """
    surgery = Surgery(values, start, end)
    with paused_gc():
        stage = Stage(model, skipped_rewrites(skip), verify, progress)
        own = stage.open()
        before = op_counts(own)
        stage = surgery.apply(stage, own, listed(sample), fold=False)
        stage = simplify_stage(stage, None if any(surgery) else own).checked_on_samples()

    def report(result: Result) -> Report:
        from ..report import Report, ports

        made = stage.inference.model
        return Report(
            "simplify",
            *ports(made.graph),
            conditions=result.conditions,
            ops=compared(before, op_counts(made)),
            notes=[*stage.notes, *filter(None, [defaults_note(made)]), *unknown_op_notes(stage.inference)],
            verification=stage.verification,
        )

    return Result(stage.inference, report)


def simplify_stage(stage: Stage, model: Model | None = None) -> Stage:
    return stage.apply("simplifying", lambda own: Step(simplified(own, promised(own))), model)


def op_counts(model: Model) -> Counter[str]:
    counts = Counter([node.op for node in model.graph.walk()])
    del counts["Constant"]
    return counts


def compared(before: Counter[str], after: Counter[str]) -> dict[str, tuple[int, int]]:
    return {op: (before[op], after[op]) for op in sorted({*before, *after})}
