"""Moves Transposes through the ops that do not care about the order of axes, to where they cancel.

A region is a connected set of such nodes. Flipping it means computing all its tensors with their axes in
another order: the Transposes at its edge go, and other edges get one. In

    Transpose -> Pad -> Add -> Relu -> Transpose
                        ^
             Transpose -+

the three middle nodes are flipped, and all three Transposes go. A region grows from each Transpose, one node
at a time, and is flipped at the extent where that saves the most.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from ..builder.constants import SHARED_ELEMENTS, dense
from ..builder.editing import made_by
from ..dims import Shape
from ..errors import Refusal
from ..graph import Node, Unknown, Value
from ..ops import Op, has_trait
from ..ops.elementwise import ARITHMETIC, COMPARISONS, UNARY
from ..ops.joining import padding
from ..ops.reductions import REDUCTIONS, reduced_axes
from .regions import is_quantized
from .resolve import runnable
from .rewrite_builder import RewriteBuilder
from .views import Perm, inverse, is_in_order, perm_of

SINK_TRANSPOSES = "sink-transposes"

_ELEMENTWISE = {*UNARY, *ARITHMETIC, *COMPARISONS, "Where", "Cast", "Clip", "PRelu", "IsNaN", "IsInf"}
_ALONG_AXES = {"Concat", "Split", "Slice", "Pad", "QuantizeLinear", "DequantizeLinear", "ArgMax", "ArgMin"}
_FLIPPABLE = {*_ELEMENTWISE, *_ALONG_AXES, *REDUCTIONS}
_PATIENCE = 8
"""A region stops growing once it costs this many Transposes more than at its best."""
_FORBIDDEN = 2


class _Flip(NamedTuple):
    """How one node runs in the other order."""

    operands: list[int]
    """The inputs that come in that order."""
    settings: dict[str, Any]
    perm: Perm
    """What takes its new outputs to the old ones."""


def sink_transposes(build: RewriteBuilder) -> list[Node]:
    """Flips the regions that save Transposes, in subgraphs too. Returns the new and changed nodes."""
    changed = []
    for node in build.graph.nodes:
        for subgraph in runnable(build, node.graphs.values()) if node.graphs else ():
            changed += sink_transposes(build.inside(subgraph))
    plans = _plans(build)
    return changed + _apply(build, plans) if plans else changed


def _plans(build: RewriteBuilder) -> dict[Node, tuple[Perm, _Flip]]:
    """Returns the nodes to flip. No two regions touch, so that each saves what it counted on."""
    plans: dict[Node, tuple[Perm, _Flip]] = {}
    own, seen, claimed = set(build.graph.nodes), set[tuple[Node, Perm]](), set[Node]()
    for node in build.graph.nodes:
        if node.op != "Transpose" or node.output.info.shape is None:
            continue
        perm = perm_of(node)
        for seed in node.output.uses:
            if seed.op not in _FLIPPABLE or (seed, perm) in seen:
                continue
            region = _Region(build, perm, own)
            flips = region.grow(seed)
            seen.update((member, perm) for member in region.flips)
            around = {other for member in flips for other in _neighbours(member, flips[member])}
            if claimed.isdisjoint(around):
                claimed |= around
                plans |= {member: (perm, flip) for member, flip in flips.items()}
    return plans


def _tensors(node: Node, flip: _Flip) -> list[Value]:
    return [*map(node.input, flip.operands), *node.outputs]


def _neighbours(node: Node, flip: _Flip) -> list[Node]:
    values = [value for value in _tensors(node, flip) if value.const is None]
    return [other for value in values for other in (value.producer, *value.uses) if other is not None]


class _Region:
    def __init__(self, build: RewriteBuilder, perm: Perm, own: Container[Node]) -> None:
        self._build, self._perm, self._own = build, perm, own
        self.flips: dict[Node, _Flip] = {}

    def grow(self, seed: Node) -> dict[Node, _Flip]:
        """Returns the extent at which the most Transposes go, or nothing if none do."""
        waiting, met, costs = deque([seed]), {seed}, dict[Value, int]()
        total = best = extent = 0
        while waiting and total <= best + _PATIENCE:
            node = waiting.popleft()
            flip = _flip(self._build, node, self._perm) if node in self._own else None
            if flip is None:
                continue
            self.flips[node] = flip
            for value in _tensors(node, flip):
                cost = self._cost(value)
                total, costs[value] = total + cost - costs.get(value, 0), cost
            if total < best:
                best, extent = total, len(self.flips)
            unmet = [other for other in dict.fromkeys(_neighbours(node, flip)) if other not in met]
            waiting += unmet
            met.update(unmet)
        return dict(list(self.flips.items())[:extent])

    def _cost(self, value: Value) -> int:
        """Returns how many more Transposes of `value` there are once the region is flipped."""
        outside = [user for user in value.uses if user not in self.flips]
        if value.producer not in self.flips:
            return self._cost_of_entering(value, is_shared=bool(outside))
        perm = self.flips[value.producer].perm
        if perm == self._perm:
            return self._cost_of_leaving(value, perm, outside)
        return self._cost_of_leaving(value, perm, list(value.uses)) + 2 * (len(outside) < len(value.uses))

    def _cost_of_entering(self, value: Value, is_shared: bool) -> int:
        node, shape = value.producer, _padded(value.info.dims, len(self._perm))
        if tensor := dense(value):
            return _FORBIDDEN if is_shared and tensor.size > SHARED_ELEMENTS else 0
        if node and node.op == "Transpose" and node in self._own and value.info.dims == shape:
            return int(is_shared) - (perm_of(node) == self._perm)
        if is_quantized(value):
            return _PATIENCE
        only_regroups = is_in_order(shape, inverse(self._perm))
        if only_regroups and node and has_trait(node, "regroups") and not is_shared:
            return 0
        return 1 if only_regroups or value.info.dims == shape else 2

    def _cost_of_leaving(self, value: Value, perm: Perm, users: list[Node]) -> int:
        if list(perm) == sorted(perm):
            return 0
        back = inverse(perm)
        transposes = [user for user in users if user.op == "Transpose" and user in self._own]
        gone = [user for user in transposes if perm_of(user) == back]
        others = [user for user in users if user not in transposes or _is_part_of_product(user, back)]
        if is_in_order(value.info.dims, back):
            others = [user for user in others if not has_trait(user, "regroups")]
        if others and is_quantized(value):
            return _PATIENCE
        return bool(others) - len(gone)


def _is_part_of_product(transpose: Node, back: Perm) -> bool:
    """Returns whether it is one that runtimes leave to the MatMul after it, and that would not cancel."""
    perm = perm_of(transpose)
    return perm != back and len(perm) > 2 and perm[:-2] == tuple(range(len(perm) - 2))


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _flip(build: RewriteBuilder, node: Node, perm: Perm) -> _Flip | None:
    """Returns how `node` takes operands whose axis `perm[a]` is its own axis `a`, if it can."""
    if node.op not in _FLIPPABLE or not node.inputs or build.model.opset < 7:
        return None
    try:
        if node.op in _ELEMENTWISE:
            return _flip_elementwise(node, perm)
        op = build.inference.call(node)
        return _flip_along_axes(op, perm) if op.input(0).rank == len(perm) else None
    except (Unknown, Refusal):
        return None


def _flip_elementwise(node: Node, perm: Perm) -> _Flip | None:
    if node.output.info.rank != len(perm):
        return None
    given = [(index, x) for index, x in enumerate(node.inputs) if x is not None]
    operands = [index for index, x in given if any(dim != 1 for dim in x.info.dims)]
    return _Flip(operands, {}, perm) if operands else None


def _flip_along_axes(op: Op, perm: Perm) -> _Flip | None:
    node, rank = op.node, len(perm)
    if node.op == "Concat" and all(x is not None and x.rank == rank for x in op.inputs):
        return _Flip(list(range(len(node.inputs))), {"axis": perm[op.axis(rank, 1)]}, perm)
    if node.op == "Split":
        return _Flip([0], {"axis": perm[op.axis(rank)]}, perm)
    if node.op == "Slice":
        axes = op.axes(rank, range(len(op.sizes("starts"))))
        return _Flip([0], {"axes": tuple([perm[axis] for axis in axes])}, perm)
    if node.op == "Pad":
        return _flip_pad(op, perm)
    if node.op in ("QuantizeLinear", "DequantizeLinear") and not op.attr("block_size"):
        is_per_axis = any(dim != 1 for dim in op.input(1).dims)
        return _Flip([0], {"axis": perm[op.axis(rank, 1)]} if is_per_axis else {}, perm)
    if node.op in (*REDUCTIONS, "ArgMax", "ArgMin") and not _is_in_normalization(op):
        return _flip_reduction(op, perm)
    return None


def _flip_pad(op: Op, perm: Perm) -> _Flip | None:
    op.dims("pads")  # all must be known
    widths = padding(op, len(perm))
    pads = tuple([widths.get(axis, (0, 0))[side] for side in (0, 1) for axis in inverse(perm)])
    return _Flip([0], {"pads": pads} | ({"axes": None} if op.has("axes") else {}), perm)


def _flip_reduction(op: Op, perm: Perm) -> _Flip | None:
    axes = sorted(perm[axis] for axis in reduced_axes(op, len(perm)))
    if not axes:
        return None
    settings = {"axis": axes[0]} if has_trait(op.node, "finds_positions") else {"axes": tuple(axes)}
    if op.attr("keepdims", 1):
        return _Flip([0], settings, perm)
    kept = [axis for axis in perm if axis not in axes]
    return _Flip([0], settings, tuple(map(sorted(kept).index, kept)))


def _is_in_normalization(op: Op) -> bool:
    """Runtimes fuse a spelled-out LayerNorm, but only over the last axis."""
    rank = op.input(0).rank
    if op.name != "ReduceMean" or not op.attr("keepdims", 1) or reduced_axes(op, rank) != [rank - 1]:
        return False
    return bool(made_by(op.node.input(0), "Pow")) or any(user.op == "Sub" for user in op.node.output.uses)


def _apply(build: RewriteBuilder, plans: dict[Node, tuple[Perm, _Flip]]) -> list[Node]:
    nodes = build.begin()
    untouched, flipped = set(nodes) - plans.keys(), set[Value]()
    for node in nodes:
        if node in plans:
            flipped.update(_apply_flip(build, node, *plans[node]))
        elif node.op == "Transpose" and node.input(0) in flipped:
            node.output.replace_with(_transposed(build, node.input(0), perm_of(node)))
            node.unlink()
        else:
            build.passed(node)
    return [node for node in build.graph.nodes if node not in untouched]


def _apply_flip(build: RewriteBuilder, node: Node, perm: Perm, flip: _Flip) -> list[Value]:
    """Returns what stands for the node's old outputs."""
    for index in flip.operands:
        x = node.input(index)
        x = build.reshape(x, _padded(x.info.dims, len(perm)))
        node.set_input(index, _transposed(build, x, inverse(perm)))
    build.cuts.pop(node, None)
    olds = node.outputs
    node.set_outputs([Value(build.model.fresh_name(f"{old.name}_transposed")) for old in olds])
    build.set(node, **flip.settings)
    build.keep(node)
    results = []
    for old, new in zip(olds, node.outputs):
        if old.info.shape is not None:
            new.info = old.info.with_shape(*[old.info.dims[axis] for axis in inverse(flip.perm)])
        results.append(build.transpose(new, flip.perm))
        old.replace_with(results[-1])
    return results


def _transposed(build: RewriteBuilder, x: Value, perm: Sequence[int]) -> Value:
    inner = made_by(x, "Transpose")
    if inner is None:
        return build.transpose(x, perm)
    return build.transpose(inner.input(0), [perm_of(inner)[axis] for axis in perm])
