"""What the nodes around a number say of it: what they add up, and whether they hold coordinates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from ...dims import Dim, Shape, product
from ...graph import Node, Value, dtypes, upstream
from ...inference.element_flow import single_number
from ...ops import has_trait, inputs_holding
from .patterns import is_uniform
from .solver import SizeSolver

_REACH = 3
"""How many nodes may lie between a sum and the number that belongs to it."""
_MOST_NEIGHBOURS = 8


def _near(node: Node, reach: int) -> list[Node]:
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


def attention_after(node: Node) -> Node | None:
    """Returns the softmax or the attention that takes the node's result, entry by entry."""
    pending, seen = [node], {node}
    while pending:
        node = pending.pop(0)
        if has_trait(node, "softmax", "attends"):
            return node
        if has_trait(node, "elementwise", "regroups", "repeats", "cuts"):
            users = [user for user in node.output.uses if user not in seen]
            seen.update(users)
            pending += users
    return None


def _added_up(solver: SizeSolver, node: Node | None) -> list[Dim]:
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


class Neighbourhood:
    """What is near one node. All dims are resolved."""

    def __init__(self, solver: SizeSolver, node: Node, coordinates: Mapping[Value, tuple[Dim, ...]]) -> None:
        self._solver, self.node, self._coordinates = solver, node, coordinates

    @cached_property
    def shape(self) -> Shape:
        return tuple(map(self._solver.resolve, self._solver.shape(self.node.output)))

    @cached_property
    def source(self) -> Node | None:
        """The node that computed the elements of the first input."""
        source = self.node.input(0).producer
        while source and has_trait(source, "regroups", "repeats", "casts", "identity"):
            source = source.input(0).producer
        return source

    @cached_property
    def count(self) -> Dim:
        """How many numbers were added up to make each element of the first input."""
        return product(_added_up(self._solver, self.source))

    @cached_property
    def sums(self) -> list[Dim]:
        """What the node and those close to it add up over: each count, and each of its axes."""
        # A scale before a Softmax is a temperature.
        later = [other for other in _near(self.node, _REACH) if not has_trait(other, "softmax")]
        groups = [_added_up(self._solver, other) for other in (self.node, *_near(self.node, -_REACH), *later)]
        return [dim for group in groups if group for dim in (product(group), *group)]

    @property
    def head_sizes(self) -> list[Dim]:
        """What later products contract. A query may be scaled before it is split into heads."""
        later = [other for other in _near(self.node, 2 * _REACH) if has_trait(other, "multiplies_matrices")]
        return [dim for other in later for dim in _added_up(self._solver, other)]

    @property
    def limits(self) -> list[object]:
        """The numbers that the node and those close to it clip at."""
        close = (self.node, *_near(self.node, -_REACH), *_near(self.node, _REACH))
        clips = [other for other in close if has_trait(other, "selects")]
        return [n for clip in clips for n in (clip.attrs.get("max"), *map(single_number, clip.inputs))]

    @property
    def meets_a_logarithm(self) -> bool:
        starts = (self.node, *_near(self.node, -1))
        return any(
            other.op == "Log" for own in starts for other in (*_near(own, -_REACH), *_near(own, _REACH))
        )

    @property
    def is_centred(self) -> bool:
        """Whether its result is shifted by 1, to lie between -1 and 1."""
        return any(single_number(x) in (1, -1) for user in _near(self.node, 1) for x in user.inputs)

    @property
    def sampled_sides(self) -> list[Dim]:
        """The sizes that scale the grid of a sampler soon after it."""
        solver, later = self._solver, _near(self.node, 3 * _REACH)
        return [
            solver.resolve(side) - sampler.attrs.get("align_corners", 0)
            for sampler in later
            if inputs_holding(sampler, "coordinates")
            for side in solver.shape(sampler.input(0))[2:]
        ]

    @cached_property
    def axes(self) -> list[Dim]:
        """The sizes of the axes along which its numbers are positions."""
        solver, node = self._solver, self.node
        value = next((x for x in (node.output, *node.inputs) if x in self._coordinates), None)
        if value is None:
            return []
        axes = self._coordinates[value]
        array = solver.probe.array(value) if len(axes) > 1 and value not in solver.roles.data else None
        if array is None:
            return list(axes)
        # One side of a grid runs along one of its axes only.
        flat = [
            solver.resolve(dim) for axis, dim in enumerate(solver.shape(value)) if is_uniform(array, axis)
        ]
        return [dim for dim in axes if dim not in flat]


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
        if found.keys().isdisjoint(node.inputs) and not has_trait(
            node, "finds_positions", "counts", "resamples"
        ):
            continue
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
