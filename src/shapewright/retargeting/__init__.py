"""Gives a model other input shapes: frees its batch and its lengths."""

from .comparing import rows_between
from .decisions import Decision, Policy, Unclear
from .freeing import Freed, free
from .preparing import prepare
from .request import Reader, Request
from .rows import Place, Rows

__all__ = [
    "Decision",
    "Freed",
    "Place",
    "Policy",
    "Reader",
    "Request",
    "Rows",
    "Unclear",
    "free",
    "prepare",
    "rows_between",
]
