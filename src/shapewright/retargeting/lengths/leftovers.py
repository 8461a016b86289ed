from ...dims import Dim
from ...graph import Node
from .choices import Site
from .sites import sizes
from .solver import SizeSolver


def settle_untied(solver: SizeSolver, node: Node, dim: Dim, what: str) -> None:
    shape = next((use.dims for use in solver.constants if dim in use.dims), ())
    sizes.settle_untied(solver, Site(node, "axis of a constant"), dim, what, shape)
