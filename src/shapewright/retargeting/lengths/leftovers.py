"""Sizes that nothing ties to a length, and yet may be one."""

from __future__ import annotations

from ...dims import Dim, symbol
from ...graph import Node
from ...ops import PARAMS, Op
from .solver import SizeSolver, Stage

_SMALL = 4
_NO_SIZES = frozenset(["axes", "axis", "steps", "value", "min", "max"])


def untied(solver: SizeSolver, node: Node, size: int, what: str) -> Dim:
    """An unknown for a literal. Left open, it is a constant, unless a length has the same size."""
    dim = solver.equations.unknown(size)
    solver.default(Stage.UNTIED, dim, lambda: settle_untied(solver, node, dim, what))
    return dim


def settle_untied(solver: SizeSolver, node: Node, dim: Dim, what: str) -> None:
    size = solver.baked_value(dim)
    # As in a decoder that is fed all but the last position, or one that doubles the length.
    near = [dim for n in map(symbol, solver.decisions.lengths) for dim in (n - 1, n + 1, 2 * n, n // 2)]
    derived = [dim for dim in near if solver.baked_value(dim) == size > _SMALL]
    options: list[Dim] = [*dict.fromkeys([*solver.lookalikes.get(size, ())[:3], *derived]), size]
    chosen = 0
    if len(options) > 1:
        unclear = f"{what} {size}, which may be `{options[0]}` or a constant"
        readings = [f"takes the {size} for `{option}`" for option in options[:-1]] + [f"keeps the {size}"]
        chosen = solver.decisions.guess("size", node, unclear, readings, *options)
    solver.equations.equate(dim, options[chosen])


def review_literals(solver: SizeSolver, op: Op) -> None:
    """Refuses a node whose settings we cannot rewrite, if one of them equals a length."""
    names = [name for name in PARAMS.get(op.name, ()) if name not in _NO_SIZES]
    sizes = [entry for name in names if op.has(name) for entry in op.entries(name) if isinstance(entry, int)]

    def check() -> None:
        for size in sizes:
            for dim in solver.lookalikes.get(size, ()):
                raise solver.decisions.refusal(op.node, f"holds the size {size}, which may be `{dim}`", dim)

    solver.review(check)
