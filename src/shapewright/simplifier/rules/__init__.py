"""The rewrites, by family. Each is a function whose docstring is its law; the first that applies wins."""

from . import activations, arithmetic, broadcasts, layout, products, sequences, slices, weights

__all__ = ["activations", "arithmetic", "broadcasts", "layout", "products", "sequences", "slices", "weights"]
