"""Frees a baked batch: row i of the result is the original model on row i.

`plan` lists the ways in which each node can carry the batch, `search` picks the cheapest, and `rewrite`
edits the graph. `axes` finds the batch in the inputs, and `named` finds one that is named and yet baked.
"""

from .axes import batch_axes, require_signal
from .named import baked_batch, folding_node, leading_size
from .plan import varies_by_row
from .rewrite import FreedBatch, free_batch
from .search import CannotBatch

__all__ = [
    "CannotBatch",
    "FreedBatch",
    "baked_batch",
    "batch_axes",
    "folding_node",
    "free_batch",
    "leading_size",
    "require_signal",
    "varies_by_row",
]
