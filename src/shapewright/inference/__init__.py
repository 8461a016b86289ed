"""Shapes, the values of shape tensors, and the conditions that a model puts on its input dims."""

from . import loops
from .blame import explained, size_refusal, sizes_of
from .branching import taken_branch
from .engine import Inference
from .failures import NodeError
from .requests import Shapes, names_in, substituted, wanted_shapes
from .rows import BatchPlace, Rows
from .run import allowed_sizes, infer, start
from .shared_names import separate_shared_names
from .signature import declaration, declare, input_shapes, unnamed_dim
from .specs import Dims, Inputs, asked_shapes, size_variants

__all__ = [
    "BatchPlace",
    "Dims",
    "Inference",
    "Inputs",
    "NodeError",
    "Rows",
    "Shapes",
    "allowed_sizes",
    "asked_shapes",
    "declaration",
    "declare",
    "explained",
    "infer",
    "input_shapes",
    "loops",
    "names_in",
    "separate_shared_names",
    "size_refusal",
    "size_variants",
    "sizes_of",
    "start",
    "substituted",
    "taken_branch",
    "unnamed_dim",
    "wanted_shapes",
]
