"""`reshape`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ..errors import UsageError
from ..inference import Inputs
from ..onnx_file import paused_gc
from ..report import Report, ports, signature
from ..retargeting import Evidence, ModelSource, resize
from .inferring import unknown_op_notes
from .result import Result
from .simplifying import compared, op_counts
from .sources import Progress, SampleSource, Source, opened, read_sample, subject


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
        own = opened(model)
        before, counts = signature(own.graph), op_counts(own)
        references = [] if reference is None else [subject(reference)]
        evidence = Evidence(
            partial(subject, model), references, read_sample(sample, own), assume, verify, progress
        )
        resized = resize(ModelSource(own, partial(opened, model), inputs), batch, dims, evidence)
    inference, freed, verification, notes, pins = resized
    notes = [*notes, *unknown_op_notes(inference)]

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
