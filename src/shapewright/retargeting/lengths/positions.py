from ...dims import Dim
from ...graph import Node
from .choices import Site
from .sites.slices import _places, anchored, rolled
from .solver import SizeSolver

__all__ = ["anchored"]


def readings_of(solver: SizeSolver, whole: Dim, position: int) -> dict[str, Dim]:
    places = sorted(_places(solver, whole, position), key=lambda p: ["start", "end", "share"].index(p.rule))
    return {own.what: own.formula for own in places}  # type: ignore[misc]


def rolled_by(solver: SizeSolver, node: Node, whole: Dim, position: int, fixed: Dim) -> Dim:
    return rolled(solver, Site(node, 1, 0), whole, position)
