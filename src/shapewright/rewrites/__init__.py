"""The builder that all producers of graphs share, and the rewrites that make a graph smaller."""

from .branches import branch_nodes, inline_branch
from .builder import Builder
from .guards import (
    CONDITIONS_KEY,
    against_emptiness,
    credit_guards,
    has_guards,
    lift_guards,
    place_guards,
    record_conditions,
)
from .legacy import repair_legacy
from .opsets import NeedsOpset, upgraded
from .pipeline import simplify

__all__ = [
    "CONDITIONS_KEY",
    "Builder",
    "NeedsOpset",
    "against_emptiness",
    "branch_nodes",
    "credit_guards",
    "has_guards",
    "inline_branch",
    "lift_guards",
    "place_guards",
    "record_conditions",
    "repair_legacy",
    "simplify",
    "upgraded",
]
