"""The rewrites that make a graph smaller."""

from .pipeline import simplified, simplify
from .table import FAMILIES, GUARDS, skipped

__all__ = ["FAMILIES", "GUARDS", "simplified", "simplify", "skipped"]
