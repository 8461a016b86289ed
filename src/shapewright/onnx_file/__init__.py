"""Reads and writes ONNX files. Large payloads stay on disk."""

from .functions import inline_functions, instantiate, is_call
from .loading import load, paused_gc, source_path
from .protos import node_proto, to_proto
from .saving import runnable, save
from .value_infos import declared_type

__all__ = [
    "declared_type",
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
