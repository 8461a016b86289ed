"""A shape compiler for ONNX models: free, pin, infer, simplify and explain shapes."""

from __future__ import annotations

from importlib import import_module

from .errors import InvalidModel, Mismatch, Refusal, ShapeError, ShapewrightError, TooComplex, UsageError

TYPE_CHECKING = False  # spares `--help` the import of typing
if TYPE_CHECKING:
    from . import dialects
    from .api.explaining import explain
    from .api.exporting import export
    from .api.inferring import infer
    from .api.reshaping import reshape
    from .api.result import Result, Results
    from .api.simplifying import simplify
    from .api.tracing import trace
    from .api.verifying import verify
    from .explanation import Explanation
    from .graph import Info
    from .ops import Lane, cost_rule, describe_op, lane_rule, shape_rule
    from .report import Report

__version__ = "0.2.0"
__all__ = [
    "Explanation",
    "Info",
    "InvalidModel",
    "Lane",
    "Mismatch",
    "Refusal",
    "Report",
    "Result",
    "Results",
    "ShapeError",
    "ShapewrightError",
    "TooComplex",
    "UsageError",
    "cost_rule",
    "describe_op",
    "dialects",
    "explain",
    "export",
    "infer",
    "lane_rule",
    "reshape",
    "shape_rule",
    "simplify",
    "trace",
    "verify",
]

_HOMES = {
    "explain": ".api.explaining",
    "Explanation": ".explanation",
    "export": ".api.exporting",
    "infer": ".api.inferring",
    "reshape": ".api.reshaping",
    "simplify": ".api.simplifying",
    "trace": ".api.tracing",
    "verify": ".api.verifying",
    "Result": ".api.result",
    "Results": ".api.result",
    "Report": ".report",
    "Info": ".graph",
    "Lane": ".ops",
    "cost_rule": ".ops",
    "describe_op": ".ops",
    "lane_rule": ".ops",
    "shape_rule": ".ops",
}


def __getattr__(name: str) -> object:
    """Imports late, so that each use pays only for what it needs."""
    if name == "dialects":
        return import_module(".dialects", __name__)
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
