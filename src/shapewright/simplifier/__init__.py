"""The rewrites that make a graph smaller."""

from .pipeline import simplified, simplify

__all__ = ["simplified", "simplify"]
