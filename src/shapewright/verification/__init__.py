"""Runs a result beside its original. A check raises Mismatch, or returns a record of what it did."""

from .alone import check_runs
from .batches import check_rows
from .equality import check_equal
from .functions import check_function
from .laws import Run, check_law
from .lengths import check_padding, check_prefix
from .records import Check, Sample, Subject, Verification
from .running import Runner, run
from .samples import check_sample, load_sample, load_samples

__all__ = [
    "Check",
    "Run",
    "Runner",
    "Sample",
    "Subject",
    "Verification",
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
]
