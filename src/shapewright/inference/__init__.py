"""Shapes, the values of shape tensors, and the conditions that a model puts on its input dims."""

from . import loops
from .branching import taken_branch
from .engine import Inference
from .failures import NodeError
from .requests import Shapes, names_in, substituted, wanted_shapes
from .run import allowed_sizes, infer, start
from .signature import declaration, declare, input_shapes, unnamed_dim
from .specs import Inputs, asked_shapes

__all__ = [
    "Inference",
    "Inputs",
    "NodeError",
    "Shapes",
    "allowed_sizes",
    "asked_shapes",
    "declaration",
    "declare",
    "infer",
    "input_shapes",
    "loops",
    "names_in",
    "start",
    "substituted",
    "taken_branch",
    "unnamed_dim",
    "wanted_shapes",
]
