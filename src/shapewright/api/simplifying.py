"""`simplify`."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from ..builder import promised
from ..graph import Model
from ..inference import NodeError, explained
from ..onnx_file import paused_gc
from ..simplifier import simplified
from .inferring import unknown_op_notes
from .result import Result
from .sources import Progress, SampleSource, Source, opened, read_sample, subject

if TYPE_CHECKING:
    from ..report import Report


def simplify(
    model: Source, *, sample: SampleSource | None = None, verify: bool = True, progress: Progress = None
) -> Result:
    """The smallest graph that gives the same results at every size that `model` accepts."""
    with paused_gc():
        own = opened(model)
        samples, before = read_sample(sample, own), op_counts(own)
        if progress:
            progress("simplifying")
        try:
            inference = simplified(own, promised(own))
        except NodeError as error:
            raise explained(error, opened(model), None) from None
    verification = None
    if verify:
        from ..verification import Subject, check_equal, check_sample

        result = Subject(own, inference)
        verification = check_equal(subject(model), result, sample=samples, progress=progress)
        if samples:
            verification += check_sample(result, samples, progress=progress)

    def report(result: Result) -> Report:
        from ..report import Report, ports

        return Report(
            "simplify",
            *ports(own.graph),
            conditions=result.conditions,
            ops=compared(before, op_counts(own)),
            notes=unknown_op_notes(inference),
            verification=verification,
        )

    return Result(inference, report)


def op_counts(model: Model) -> Counter[str]:
    counts = Counter([node.op for node in model.graph.walk()])
    del counts["Constant"]
    return counts


def compared(before: Counter[str], after: Counter[str]) -> dict[str, tuple[int, int]]:
    return {op: (before[op], after[op]) for op in sorted({*before, *after})}
