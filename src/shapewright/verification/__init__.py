"""Runs a result beside its original. A check raises Mismatch, or returns a record of what it did."""

from .alone import check_runs
from .batches import check_rows
from .equality import check_equal
from .functions import check_function
from .lengths import check_padding, check_prefix
from .records import Check, Sample, Subject, Verification
from .running import Runner, run
from .samples import check_sample, load_sample

__all__ = [
    "Check",
    "Runner",
    "Sample",
    "Subject",
    "Verification",
    "check_equal",
    "check_function",
    "check_padding",
    "check_prefix",
    "check_rows",
    "check_runs",
    "check_sample",
    "load_sample",
    "run",
]
