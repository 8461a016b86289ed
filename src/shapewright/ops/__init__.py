"""What is known of each operator, by family: its shape rule, its rule on small values, its lanes."""

from . import (
    creation,
    elementwise,
    indexing,
    joining,
    layout,
    normalization,
    products,
    quantization,
    recurrent,
    reductions,
    resampling,
    sampling,
    signals,
    slicing,
    windows,
)
from .call import MAX_DATA, Malformed, Op
from .lanes import NEW, Lane
from .registry import LANES, MULTIPLY_ADDS, PARAMS, RULES, SAME_TYPE, Param, lane_rule, shape_rule
from .sampling import RANDOM, is_random
from .scalars import info_of

__all__ = [
    "LANES",
    "MAX_DATA",
    "MULTIPLY_ADDS",
    "NEW",
    "PARAMS",
    "RANDOM",
    "RULES",
    "SAME_TYPE",
    "Lane",
    "Malformed",
    "Op",
    "Param",
    "creation",
    "elementwise",
    "indexing",
    "info_of",
    "is_random",
    "joining",
    "lane_rule",
    "layout",
    "normalization",
    "products",
    "quantization",
    "recurrent",
    "reductions",
    "resampling",
    "sampling",
    "shape_rule",
    "signals",
    "slicing",
    "windows",
]
