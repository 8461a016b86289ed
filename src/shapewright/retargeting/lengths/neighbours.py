"""What the nodes around a number say of it: what they add up, and whether they hold coordinates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ...dims import Dim, product
from ...graph import Node, Value, dtypes, upstream
from ...ops import has_trait, inputs_holding
from .solver import SizeSolver

_REACH = 3
"""How many nodes may lie between a sum and the number that belongs to it."""
_MOST_NEIGHBOURS = 8


def near(node: Node, reach: int) -> list[Node]:
    """Returns the nodes up to `reach` steps later, or earlier if it is negative, by way of simple ones."""
    found, frontier = [], [node]
    for _ in range(abs(reach)):
        if reach > 0:
            others = [user for own in frontier for value in own.outputs for user in value.uses]
        else:
            others = [value.producer for own in frontier for value in own.inputs if value and value.producer]
        found += others[: 2 * _MOST_NEIGHBOURS]
        frontier = [own for own in others if has_trait(own, "elementwise", "moves_elements")][
            :_MOST_NEIGHBOURS
        ]
    return found


def around(node: Node) -> list[Node]:
    return [node, *near(node, -_REACH), *near(node, _REACH)]


def source_of(node: Node) -> Node | None:
    """Returns the node that computed the elements of the first input."""
    source = node.input(0).producer
    while source and has_trait(source, "regroups", "repeats", "casts", "identity"):
        source = source.input(0).producer
    return source


def added_up(solver: SizeSolver, node: Node | None) -> list[Dim]:
    """Returns the sizes of the axes that `node` adds up over."""
    if node is None or not has_trait(node, "sums", "averages", "attends"):
        return []
    before = list(map(solver.resolve, solver.shape(node.input(0))))
    if has_trait(node, "attends"):
        return [size // node.attrs.get("q_num_heads", node.attrs.get("num_heads", 1)) for size in before[-1:]]
    if has_trait(node, "softmax"):
        return before[node.attrs.get("axis", -1) :][:1]
    if has_trait(node, "multiplies_matrices") and node.op != "Einsum":
        return before[-2:-1] if node.attrs.get("transA") else before[-1:]
    for dim in map(solver.resolve, solver.shape(node.output)):
        if dim in before:
            before.remove(dim)
    return before


def summed_nearby(solver: SizeSolver, node: Node) -> list[Dim]:
    """Returns what this node and those close to it add up over: each count, and each of its axes."""
    # A scale before a Softmax is a temperature.
    later = [other for other in near(node, _REACH) if not has_trait(other, "softmax")]
    groups = [added_up(solver, other) for other in (node, *near(node, -_REACH), *later)]
    return [dim for group in groups if group for dim in (product(group), *group)]


def head_sizes(solver: SizeSolver, node: Node) -> list[Dim]:
    """Returns what the products after `node` contract. A query may be scaled before its heads split."""
    products = [other for other in near(node, 2 * _REACH) if has_trait(other, "multiplies_matrices")]
    return [dim for other in products for dim in added_up(solver, other)]


def coordinates(solver: SizeSolver) -> dict[Value, tuple[Dim, ...]]:
    """Returns the values that are linear in positions along varying axes, each with those axes' sizes."""
    equations = solver.equations

    def sizes(dims: Sequence[Dim]) -> tuple[Dim, ...]:
        factors = [
            factor for dim in dims for piece in equations.pieces(dim) for factor in equations.factors(piece)
        ]
        return tuple({solver.resolve(factor): None for factor in factors if solver.varies(factor)})

    def is_linear(node: Node) -> bool:
        return has_trait(node, "moves_elements", "casts", "adds", "scales", "rounds", "selects", "reduces")

    found = {value: sizes(dims) for value, dims in solver.counting.items()}
    sampled: dict[Value, dict[Dim, None]] = defaultdict(dict)
    for node in solver.baked.model.graph.walk():
        sources = [x for x in node.inputs[: 1 if has_trait(node, "gathers") else None] if x and x in found]
        if has_trait(node, "finds_positions"):
            positions = [value for value in node.outputs if value.info.dtype == dtypes.INT64]
            found.update(dict.fromkeys(positions, sizes(solver.shape(node.input(0)))))
        elif has_trait(node, "counts"):
            found[node.output] = sizes(solver.shape(node.output))
        elif sources and is_linear(node):
            found.update(dict.fromkeys(node.outputs, tuple({dim: None for x in sources for dim in found[x]})))
            if has_trait(node, "scales"):  # what divides positions is a size
                divisors = [
                    x
                    for x in node.inputs
                    if x and x.producer and x not in solver.roles.data and x not in found
                ]
                found.update({x: found[node.output] for x in divisors if x.const is None})
        elif has_trait(node, "resamples"):
            grids = [node.input(slot) for slot in inputs_holding(node, "coordinates")]
            for value in upstream(grids, is_linear):
                if value.const is None and value.info.dtype in dtypes.FLOATS:
                    sampled[value] |= dict.fromkeys(sizes(solver.shape(node.input(0))[2:]))
    return {value: tuple(dims) for value, dims in sampled.items()} | found
