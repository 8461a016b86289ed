"""Sizes as integer expressions, what is known of them, and the conditions that they must meet."""

from .conditions import Condition, Relation, at_most, equal, multiple, unequal
from .domains import Domain
from .examples import example_sizes
from .expr import Atom, Dim, Expr, divide_exactly, product, symbol, symbols_of
from .factors import axes_at, quotient, take_axis
from .facts import Facts
from .parse import parse_dim
from .solving import nearest_sizes, simplified
from .substitution import evaluate, substitute
from .text import format_shape

Shape = tuple[Dim, ...]

__all__ = [
    "Atom",
    "Condition",
    "Dim",
    "Domain",
    "Expr",
    "Facts",
    "Relation",
    "Shape",
    "at_most",
    "axes_at",
    "divide_exactly",
    "equal",
    "evaluate",
    "example_sizes",
    "format_shape",
    "multiple",
    "nearest_sizes",
    "parse_dim",
    "product",
    "quotient",
    "simplified",
    "substitute",
    "symbol",
    "symbols_of",
    "take_axis",
    "unequal",
]
