"""Gives a model other input shapes: frees the batch and lengths, and pins sizes."""

from .rows import Place, Rows

__all__ = ["Place", "Rows"]
