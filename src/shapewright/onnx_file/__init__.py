"""Reads and writes ONNX files. Large payloads stay on disk."""

from .atomic import reporting_failures
from .functions import inline_functions, instantiate, is_call
from .loading import has_training_info, load, paused_gc, source_path
from .protos import node_proto, to_bytes, to_proto
from .saving import output_path, runnable, save, save_together, write_whole
from .value_infos import declared_type

__all__ = [
    "declared_type",
    "has_training_info",
    "inline_functions",
    "instantiate",
    "is_call",
    "load",
    "node_proto",
    "output_path",
    "paused_gc",
    "reporting_failures",
    "runnable",
    "save",
    "save_together",
    "source_path",
    "to_bytes",
    "to_proto",
    "write_whole",
]
