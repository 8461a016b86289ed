"""What is known of each operator, by family: its shape rule, its rule on small values, its lanes."""

from . import creation, elementwise, joining, layout, slicing
from .call import MAX_DATA, Op
from .lanes import NEW, Lane
from .registry import LANES, PARAMS, RULES, SAME_TYPE, Param, lane_rule, shape_rule
from .scalars import info_of

__all__ = [
    "LANES",
    "MAX_DATA",
    "NEW",
    "PARAMS",
    "RULES",
    "SAME_TYPE",
    "Lane",
    "Op",
    "Param",
    "creation",
    "elementwise",
    "info_of",
    "joining",
    "lane_rule",
    "layout",
    "shape_rule",
    "slicing",
]
