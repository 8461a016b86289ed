"""What the nodes around a number say of its meaning: what they add up, and whether they hold coordinates."""

from __future__ import annotations

from collections.abc import Callable

from ...dims import Dim, product
from ...graph import Node, Value
from ...ops.elementwise import COMPARISONS, POINTWISE
from ...ops.layout import REGROUPING
from .solver import SizeSolver

SUMS = frozenset(["ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceLogSumExp"])
_PRODUCTS = frozenset(["MatMul", "Gemm", "Einsum", "com.microsoft.FusedMatMul"])
AVERAGING = frozenset(["Softmax", "GlobalAveragePool", "AveragePool"])
_MOVING = REGROUPING | {"Transpose", "Expand", "Tile", "Concat", "Slice", "Split", "Cast", "Identity"}
_PASSING = POINTWISE | _MOVING
_LINEAR = _MOVING | SUMS | {"Add", "Sub", "Mul", "Div", "Mod", "Neg", "Floor", "Clip", "Min", "Max", "Where"}
_INDEXING = {"ArgMax": 0, "ArgMin": 0, "TopK": 1, "NonZero": 0}
"""Each with the output that holds positions."""
_NEAR = 3
"""How many nodes may lie between a sum and the scale that belongs to it."""
_MAX_NEIGHBOURS = 8


def _before(node: Node) -> list[Node]:
    return [value.producer for value in node.inputs if value and value.producer]


def _after(node: Node) -> list[Node]:
    return [user for value in node.outputs for user in value.uses]


def _near(node: Node, neighbours: Callable[[Node], list[Node]], reach: int = _NEAR) -> list[Node]:
    found, frontier = [], [node]
    for _ in range(reach):
        near = [other for own in frontier for other in neighbours(own)[:_MAX_NEIGHBOURS]]
        found += near
        frontier = [other for other in near if other.op in _PASSING][:_MAX_NEIGHBOURS]
    return found


def summed(solver: SizeSolver, node: Node) -> list[Dim]:
    """The sizes that this node, and those close before and after it, add up over."""
    # A scale before a Softmax is a temperature.
    later = [other for other in _near(node, _after) if other.op != "Softmax"]
    return [dim for other in (node, *_near(node, _before), *later) for dim in added_up(solver, other)]


def head_sizes(solver: SizeSolver, node: Node) -> list[Dim]:
    """What the products after it contract. A query may be scaled before it is split into heads."""
    later = _near(node, _after, 2 * _NEAR)
    return [dim for other in later if other.op in _PRODUCTS for dim in added_up(solver, other)]


def added_up(solver: SizeSolver, node: Node) -> list[Dim]:
    """The sizes that `node` adds up over; of several, their product comes last."""
    if node.op not in SUMS and node.op not in _PRODUCTS and node.op not in AVERAGING:
        return []
    before, after = (list(solver.info(value).shape or ()) for value in (node.input(0), node.output))
    if node.op == "Softmax":
        return before[node.attrs.get("axis", -1) :][:1]
    if node.op_type.endswith(("MatMul", "Gemm")):
        return before[-2:-1] if node.attrs.get("transA") else before[-1:]
    for dim in after:
        if dim in before:
            before.remove(dim)
    return [*before, product(before)] if len(before) > 1 else before


def counted(node: Node) -> bool:
    """Whether it adds up the results of a comparison."""
    return node.op == "ReduceSum" and any(other.op in COMPARISONS for other in _near(node, _before))


def is_centred(node: Node) -> bool:
    """Whether its result is shifted by 1, to lie between -1 and 1."""
    shifted = (user for user in _after(node) if user.op in ("Add", "Sub"))
    return any(value and value.info.data in ((1.0,), (-1.0,)) for user in shifted for value in user.inputs)


def is_sampled(node: Node) -> bool:
    """Whether its result goes into a GridSample."""
    return any(user.op_type == "GridSample" for user in _near(node, _after, 2 * _NEAR))


def is_attended(node: Node) -> bool:
    return any(user.op in _PRODUCTS or "Attention" in user.op for user in _near(node, _after, 2 * _NEAR))


def masks_attention(node: Node) -> bool:
    return node.op in ("Where", "Add") and any(user.op == "Softmax" for user in _near(node, _after))


def coordinates(solver: SizeSolver) -> dict[Value, tuple[Dim, ...]]:
    """The values that are linear in positions along moving axes, each with the sizes of those axes."""
    equations = solver.equations

    def sizes(*dims: Dim) -> tuple[Dim, ...]:
        factors = [
            factor for dim in dims for piece in equations.pieces(dim) for factor in equations.factors(piece)
        ]
        return tuple({equations.resolve(factor): None for factor in factors if solver.varies(factor)})

    found = {value: sizes(*dims) for value, dims in solver.counting.items()}
    for node in solver.baked.model.graph.walk():
        if node.op in _INDEXING and len(node.outputs) > _INDEXING[node.op]:
            found[node.outputs[_INDEXING[node.op]]] = sizes(*solver.info(node.input(0)).shape or ())
        elif node.op == "Range":
            found[node.output] = sizes(*solver.info(node.output).shape or ())
        elif node.op in ("Gather", "GatherElements") and node.input(0) in found:
            found[node.output] = found[node.input(0)]
        elif node.op in _LINEAR and not found.keys().isdisjoint(node.inputs):
            dims = tuple({dim: None for value in node.inputs if value for dim in found.get(value, ())})
            found.update(dict.fromkeys(node.outputs, dims))
    return found
