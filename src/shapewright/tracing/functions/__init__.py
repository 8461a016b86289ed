"""NumPy's functions as ONNX nodes, by family. Importing this fills `dispatch.FUNCTIONS`."""

from . import (
    assignment,
    conversion,
    creation,
    elementwise,
    indexing,
    joining,
    layout,
    products,
    reductions,
    selection,
)

__all__ = [
    "assignment",
    "conversion",
    "creation",
    "elementwise",
    "indexing",
    "joining",
    "layout",
    "products",
    "reductions",
    "selection",
]
