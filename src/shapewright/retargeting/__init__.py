"""Gives a model other input shapes: frees its batch and its lengths, and pins them."""

from .comparing import rows_between
from .decisions import Decision, Policy, Unclear
from .evidence import Evidence
from .freeing import Freed, free
from .model_source import ModelSource
from .request import Request
from .resize import Resized, resize

__all__ = [
    "Decision",
    "Evidence",
    "Freed",
    "ModelSource",
    "Policy",
    "Request",
    "Resized",
    "Unclear",
    "free",
    "resize",
    "rows_between",
]
