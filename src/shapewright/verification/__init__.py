"""Runs a result beside its original. A check raises Mismatch, or returns a record of what it did."""

from .alone import check_runs, check_sample
from .decode_steps import check_decoding
from .equality import check_equal
from .functions import check_function
from .invariance import check_padding, check_prefix
from .laws import Run, check_law
from .records import FREED_MODEL, Check, Feeds, FreedDim, InferredModel, Sample, Verification
from .rows import check_rows
from .runner import Runner, run
from .samples import load_sample, load_samples
from .sizes import shape_at, size_at
from .verdict import OUR_FAULT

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
