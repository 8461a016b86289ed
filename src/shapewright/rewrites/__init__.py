"""The builder that all producers of graphs share, and the rewrites that make a graph smaller."""

from .branches import branch_nodes, inline_branch
from .builder import Builder
from .legacy import repair_legacy
from .opsets import NeedsOpset, upgraded
from .pipeline import simplify

__all__ = ["Builder", "NeedsOpset", "branch_nodes", "inline_branch", "repair_legacy", "simplify", "upgraded"]
