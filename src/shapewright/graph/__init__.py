"""A thin IR for ONNX."""

from . import dtypes
from .ir import NO_ATTRS, RETURN, Graph, Node, Value, clone_node
from .model import Model
from .tensor import Array, Tensor
from .types import UNKNOWN, Declared, Info, Scalar, Scaled, Unknown
from .walks import downstream, reads, upstream

__all__ = [
    "NO_ATTRS",
    "RETURN",
    "UNKNOWN",
    "Array",
    "Declared",
    "Graph",
    "Info",
    "Model",
    "Node",
    "Scalar",
    "Scaled",
    "Tensor",
    "Unknown",
    "Value",
    "clone_node",
    "downstream",
    "dtypes",
    "reads",
    "upstream",
]
