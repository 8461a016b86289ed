"""The rewrites that make a graph smaller."""

from .pipeline import simplified, simplify
from .table import FAMILIES, read_skipped

__all__ = ["FAMILIES", "read_skipped", "simplified", "simplify"]
