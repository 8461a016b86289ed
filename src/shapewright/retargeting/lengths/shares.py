"""Counts along a moving axis that may be a share of it, as in `x[:, -(n // 4):]`."""

from __future__ import annotations

from ...dims import Dim
from ...graph import Node
from .solver import SizeSolver

_SMALL = 2
"""Up to this, a count is meant as it is written."""
_PARTS = (2, 3, 4, 5, 6, 8, 10, 16)


def may_be_share(solver: SizeSolver, node: Node, count: int, whole: Dim) -> bool:
    """Whether `count` is a simple fraction of the axis, and no fixed window of the model accounts for it."""
    size = solver.baked_value(whole)
    if count <= _SMALL or not solver.varies(whole):
        return False
    shares = {size // parts for parts in _PARTS} | {size * tenths // 10 for tenths in range(1, 10)}
    if count not in shares:
        return False
    # The tensor's own channels are no window along this axis.
    own = {dim for dim in solver.info(node.output).shape or () if isinstance(dim, int)}
    fixed = solver.window_sizes | (solver.fixed_sizes - own)
    return fixed.isdisjoint((count, count + 1, 2 * count, 2 * count + 1))


def doubt_share(solver: SizeSolver, node: Node, count: int, whole: Dim, verb: str) -> None:
    """For a count that can only be kept."""
    if may_be_share(solver, node, count, whole):
        unclear = f"{verb} {count} on an axis of {solver.baked_value(whole)}, which may be fixed or a share"
        solver.decisions.guess("share", node, unclear, [f"keeps the {count}"], whole)
