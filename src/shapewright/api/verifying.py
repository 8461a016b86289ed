"""`verify`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import Mismatch, Refusal
from ..inference import names_in
from ..inference.specs import asked_sizes
from ..report import Report, ports, signature
from ..retargeting import rows_between
from ..verification import OUR_FAULT, Verification, check_equal, check_rows, check_sample
from . import tflite
from .sources import Progress, SampleSource, Source, read_samples, subject


def verify(
    a: Source,
    b: Source,
    *,
    dims: Mapping[str, Any] | Sequence[str] | None = None,
    sample: SampleSource | Sequence[SampleSource] | None = None,
    progress: Progress = None,
) -> Report:
    """Raises Mismatch unless `b` gives the results of `a`. A batch that `b` frees is checked by row."""
    if tflite.is_tflite(a) or tflite.is_tflite(b):
        return tflite.verify(a, b, dims=dims, sample=sample, progress=progress)
    first, second = subject(a), subject(b)
    samples = read_samples(sample, first.model)
    sizes = asked_sizes(dims, dict.fromkeys(names_in(first.shapes) + names_in(second.shapes)))
    rows = rows_between(first.inference, second.inference)
    batches = {batch.name for batch in rows}
    try:
        if rows and not sizes.keys() - batches:
            verification = check_rows(first, second, rows, pinned=sizes, sample=samples, progress=progress)
        else:
            verification = check_equal(first, second, dims=sizes, sample=samples, progress=progress)
    except Mismatch as error:
        if error.hint == OUR_FAULT:  # here the second model is not of our making
            error.hint = "to find where they part, cut both at one tensor with `simplify --end`"
        raise
    verification += check_sample(second, samples, progress=progress)
    if verification.difference is None:
        reasons = verification.skipped or verification.notes
        raise Refusal(
            "the models could not be compared",
            details=reasons,
            hint="the first model must run here; if made-up inputs do not suit it, give --sample",
        )
    fixed = [
        name for name in names_in(second.shapes) if len({c.sizes.get(name) for c in verification.checks}) == 1
    ]
    if fixed and not names_in(first.shapes) and not sizes:
        note = f"the second model takes other sizes of {', '.join(fixed[:8])} too, which were not compared"
        verification += Verification(notes=(note,))
    return Report(
        "verify", *ports(second.model.graph, signature(first.model.graph), rows), verification=verification
    )
