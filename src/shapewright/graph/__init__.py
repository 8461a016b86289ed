"""A thin IR for ONNX, and the reading and writing of its files."""

from . import dtypes
from .ir import NO_ATTRS, RETURN, Graph, Node, Value, clone_node
from .model import Model
from .tensor import Array, Tensor
from .types import UNKNOWN, Declared, Info, Scalar, Scaled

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
    "Value",
    "clone_node",
    "dtypes",
]
