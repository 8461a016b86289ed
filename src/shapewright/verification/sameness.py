"""Tells by structure which values two models compute alike, so that those need no comparison."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from ..dims import Shape
from ..graph import Model, Node, Tensor, Value, dtypes
from ..onnx_file import is_call
from ..ops import has_trait
from .records import of_ops
from .stretches import can_be_passed
from .weights import SMALLEST_WEIGHT, place_in_file

ValuePair = tuple[Value, Value]
"""A value of the first model, and one of the second."""


def signature(node: Node, model: Model) -> Hashable:
    """Returns what is equal for two plain nodes that compute the same of the same inputs."""
    attributes = [
        (name, v.digest() if isinstance(v, Tensor) else v) for name, v in sorted(node.attrs.items())
    ]
    given = [value is not None for value in node.inputs]
    return node.op, model.opsets.get(node.domain), tuple(attributes), tuple(given), len(node.outputs)


def is_plain(node: Node, model: Model) -> bool:
    """Returns whether the node's signature says all that it does."""
    return not node.graphs and not is_call(model, node)


def same_constant(a: Tensor | None, b: Tensor | None) -> bool:
    if a is None or b is None or (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if a is b:
        return True
    if a.nbytes < SMALLEST_WEIGHT and dtypes.is_native(a.dtype) and a.dtype != dtypes.STRING:
        return a.array().tobytes() == b.array().tobytes()
    ours, theirs = place_in_file(a), place_in_file(b)
    if ours and theirs and (ours[0].identity, ours[1]) == (theirs[0].identity, theirs[1]):
        return True
    return a.sample_key() == b.sample_key() and a.digest() == b.digest()


def look_alike(a: Value, b: Value) -> bool:
    """Returns whether two values have one type, and shapes that differ at most in their names."""
    ours, theirs = a.info.shape, b.info.shape
    if ours is None or theirs is None or a.info.dtype != b.info.dtype:
        return False
    return ours == theirs or _numbers(ours) == _numbers(theirs)


def _numbers(shape: Shape) -> list[int | None]:
    return [dim if isinstance(dim, int) else None for dim in shape]


class Sameness:
    """Tells whether two models compute a pair of values by the same nodes, from the pairs that are `equal`.

    Where they part over two values of one name that no rounding can have touched, it `may_assume` those
    to be equal too. The caller must then show that the pairs in `assumed` are.
    """

    def __init__(
        self, ours: Model, theirs: Model, equal: Iterable[ValuePair], may_assume: bool = True
    ) -> None:
        self._models, self._may_assume = (ours, theirs), may_assume
        self._known = dict.fromkeys(equal, True)
        self._unrounded = {value for pair in self._known for value in pair}
        nodes = [*ours.graph.nodes, *theirs.graph.nodes] if may_assume else []
        for node in of_ops(nodes, lambda node: has_trait(node, "moves_elements", "casts")):
            if all(map(self._is_unrounded, node.inputs)):
                self._unrounded.update(node.outputs)
        self.assumed: list[ValuePair] = []

    def __call__(self, a: Value, b: Value) -> bool:
        known = self._known
        path = [] if (a, b) in known else [((a, b), self._operands(a, b))]
        while path:
            pair, operands = path[-1]
            while operands and known.get(operands[-1]):
                operands.pop()
            if operands and operands[-1] not in known:
                path.append((operands[-1], self._operands(*operands[-1])))
            else:
                known[pair] = operands == [] or (self._may_assume and self._assume(*pair))
                path.pop()
        return known[a, b]

    def _operands(self, a: Value, b: Value) -> list[ValuePair] | None:
        """Returns the pairs that must be the same for this one to be, or None if it cannot be."""
        if a.const is not None or b.const is not None:
            return [] if same_constant(a.const, b.const) else None
        node, other, (ours, theirs) = a.producer, b.producer, self._models
        if node is None or other is None or node.op != other.op:
            return None
        if not is_plain(node, ours) or not is_plain(other, theirs):
            return None
        if signature(node, ours) != signature(other, theirs) or node.outputs.index(a) != other.outputs.index(
            b
        ):
            return None
        return [(x, y) for x, y in zip(node.inputs, other.inputs) if x is not None and y is not None]

    def _is_unrounded(self, value: Value | None) -> bool:
        if value is None or value.const is not None or value in self._unrounded:
            return True
        return value.info.dtype in dtypes.INTEGERS or value.info.dtype == dtypes.BOOL

    def _assume(self, a: Value, b: Value) -> bool:
        is_computed = a.const is None and b.const is None
        if not (a.name == b.name and is_computed and look_alike(a, b) and can_be_passed(a)):
            return False
        if not (self._is_unrounded(a) and self._is_unrounded(b)):
            return False
        self.assumed.append((a, b))
        return True
