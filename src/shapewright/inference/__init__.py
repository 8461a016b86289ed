"""Shapes, the values of shape tensors, and the conditions that a model puts on its input dims."""

from . import loops
from .branching import taken_branch
from .engine import Inference
from .failures import NodeError
from .run import infer, start
from .signature import declaration, declare, input_shapes, unnamed_dim

__all__ = [
    "Inference",
    "NodeError",
    "declaration",
    "declare",
    "infer",
    "input_shapes",
    "loops",
    "start",
    "taken_branch",
    "unnamed_dim",
]
