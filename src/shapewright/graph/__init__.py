"""A thin IR for ONNX, and the reading and writing of its files."""

from . import dtypes
from .functions import inline_functions, instantiate, is_call
from .ir import NO_ATTRS, RETURN, Graph, Node, Value, clone_node
from .loading import load, paused_gc, source_path
from .model import Model
from .protos import node_proto, to_proto
from .saving import runnable, save
from .tensor import Array, Tensor
from .types import UNKNOWN, Declared, Info, Scalar, Scaled, Unknown
from .value_infos import declared_type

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
    "declared_type",
    "dtypes",
    "inline_functions",
    "instantiate",
    "is_call",
    "load",
    "node_proto",
    "paused_gc",
    "runnable",
    "save",
    "source_path",
    "to_proto",
]
