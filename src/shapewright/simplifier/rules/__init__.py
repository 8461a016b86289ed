"""The rewrites, by family. Each is a function whose docstring is its law; the first that applies wins."""

from . import (
    activations,
    arithmetic,
    attention,
    broadcasts,
    convolutions,
    layout,
    merging,
    normalizations,
    ordering,
    products,
    resampling,
    sequences,
    slices,
    weights,
)

__all__ = [
    "activations",
    "arithmetic",
    "attention",
    "broadcasts",
    "convolutions",
    "layout",
    "merging",
    "normalizations",
    "ordering",
    "products",
    "resampling",
    "sequences",
    "slices",
    "weights",
]
