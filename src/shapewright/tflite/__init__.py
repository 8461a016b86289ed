"""Gives .tflite and .circle files other shapes, in their own format.

`view` presents each operator as its ONNX equivalent, by the table in `operators/`. The ordinary solver
decides the sizes, `patching` carries them back into the operators, and `writing` patches the file.
"""

from . import operators  # noqa: F401 (it fills the table)
from .checks import check_pair, check_resized
from .model import LiteModel
from .resizing import Resized, require_writable, resize, restate
from .runtime import LiteRT, RunFailed

__all__ = [
    "LiteModel",
    "LiteRT",
    "Resized",
    "RunFailed",
    "check_pair",
    "check_resized",
    "require_writable",
    "resize",
    "restate",
]
