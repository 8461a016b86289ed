"""Passes that fit a model to a device or a server. Each may edit its model, and returns a `Step`."""

from .batch_first import put_batch_first
from .cuts import cut
from .fixed_inputs import defaults_note, fix_inputs
from .layouts import change_layout
from .rank import lower_rank
from .static import make_static
from .step import Step

__all__ = [
    "Step",
    "change_layout",
    "cut",
    "defaults_note",
    "fix_inputs",
    "lower_rank",
    "make_static",
    "put_batch_first",
]
