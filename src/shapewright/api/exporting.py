"""`export`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from .. import exporting
from ..graph import Array
from ..inference import Inputs
from ..report import Report, ports
from .inferring import unknown_op_notes
from .result import Result
from .sources import Progress


def export(
    model: Callable[..., Any],
    *examples: Any,
    inputs: Inputs | None = None,
    kwargs: Mapping[str, Any] | None = None,
    sizes: Mapping[str, tuple[int, int]] | None = None,
    exporter: Callable[[tuple[Array, ...], str], object] | None = None,
    opset: int | None = None,
    progress: Progress = None,
) -> Result:
    """Returns a dynamic ONNX model that was compared with `model` at sizes that no export had.

    `model` is called with `examples` and `kwargs`. `inputs` names their tensors, in order, and their dims.
    `sizes` gives the least and the greatest size of a dim. The result fails outside the checked range.
    A `torch.nn.Module` needs nothing more. For any other model, `exporter(arrays, path)` saves it as ONNX.
    """
    source = exporting.opened_source(model, examples, kwargs or {}, inputs, exporter, opset)
    inference, freed, notes, verification = exporting.export(source, inputs, sizes, progress)

    def report(result: Result) -> Report:
        return Report(
            "export",
            *ports(inference.model.graph),
            conditions=result.conditions,
            rewritten=sum((own.changes for own in freed), Counter[str]()),
            decisions=[decision for own in freed for decision in own.decisions],
            notes=[*notes, *unknown_op_notes(inference)],
            verification=verification,
        )

    return Result(inference, report)
