"""`trace`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..inference.specs import Inputs
from ..tracing import DEFAULT_OPSET, export
from .result import Result
from .simplifying import compared, op_counts
from .sources import Progress

if TYPE_CHECKING:
    from ..report import Report


def trace(
    fn: Callable[..., Any],
    *examples: Any,
    inputs: Inputs | None = None,
    verify: bool = True,
    opset: int = DEFAULT_OPSET,
    progress: Progress = None,
) -> Result:
    """The ONNX model of a NumPy function. The dims that `inputs` names stay variable."""
    if progress:
        progress("tracing")
    inference, arrays, function = export(fn, examples, inputs, opset)
    model, verification = inference.model, None
    if verify:
        from ..verification import InferredModel, check_function

        verification = check_function(function, InferredModel(model, inference), arrays, progress=progress)

    def report(result: Result) -> Report:
        from ..report import Report, ports

        counts = op_counts(model)
        return Report(
            "trace",
            *ports(model.graph),
            conditions=result.conditions,
            ops=compared(counts, counts),
            verification=verification,
        )

    return Result(inference, report)
