"""A shape compiler for ONNX models: free, pin, infer, simplify and explain shapes."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import InvalidModel, Mismatch, Refusal, ShapeError, ShapewrightError, TooComplex, UsageError

if TYPE_CHECKING:
    from . import dialects
    from .api import Result, infer, simplify

__version__ = "0.1.0"
__all__ = [
    "InvalidModel",
    "Mismatch",
    "Refusal",
    "Result",
    "ShapeError",
    "ShapewrightError",
    "TooComplex",
    "UsageError",
    "dialects",
    "infer",
    "simplify",
]


def __getattr__(name: str) -> object:
    """Imports late, so that `--help` and `dialects` do not pay for the rest."""
    if name == "dialects":
        return import_module(".dialects", __name__)
    if name in __all__:
        return getattr(import_module(".api", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
