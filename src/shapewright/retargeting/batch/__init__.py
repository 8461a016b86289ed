"""Frees a baked batch: row i of the result is the original model on row i."""

from .choosing import Stuck
from .finding import batch_axes, is_batch_name, is_length_name
from .freeing import FreedBatch, free_batch
from .hidden import hidden_batch, may_hide_batch
from .plan import varies_by_row

__all__ = [
    "FreedBatch",
    "Stuck",
    "batch_axes",
    "free_batch",
    "hidden_batch",
    "is_batch_name",
    "is_length_name",
    "may_hide_batch",
    "varies_by_row",
]
