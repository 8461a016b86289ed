"""Runs a result beside its original. A check raises Mismatch, or returns a record of what it did."""

from importlib import import_module
from typing import TYPE_CHECKING

from .equality import check_equal
from .records import FREED_MODEL, Check, Feeds, FreedDim, InferredModel, Sample, Verification
from .samples import load_sample, load_samples
from .sizes import shape_at, size_at
from .verdict import OUR_FAULT

if TYPE_CHECKING:
    from .alone import check_runs, check_sample
    from .decode_steps import check_decoding
    from .functions import check_function
    from .invariance import check_padding, check_prefix
    from .laws import Run, check_law
    from .rows import check_rows
    from .runner import Runner, run

__all__ = [
    "FREED_MODEL",
    "OUR_FAULT",
    "Check",
    "Feeds",
    "FreedDim",
    "InferredModel",
    "Run",
    "Runner",
    "Sample",
    "Verification",
    "check_decoding",
    "check_equal",
    "check_function",
    "check_law",
    "check_padding",
    "check_prefix",
    "check_rows",
    "check_runs",
    "check_sample",
    "load_sample",
    "load_samples",
    "run",
    "shape_at",
    "size_at",
]

if not TYPE_CHECKING:
    _HOMES = {
        "check_runs": ".alone",
        "check_sample": ".alone",
        "check_decoding": ".decode_steps",
        "check_function": ".functions",
        "check_padding": ".invariance",
        "check_prefix": ".invariance",
        "Run": ".laws",
        "check_law": ".laws",
        "check_rows": ".rows",
        "Runner": ".runner",
        "run": ".runner",
    }

    def __getattr__(name: str) -> object:
        """Imports late what most commands do not need."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)
