"""What a rule sees of its node: settings, inputs, and the facts to which it adds its needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..dialects import resolve_onnx
from ..dims import Dim, Expr, Facts, Shape, at_most, equal, format_shape, multiple
from ..dims.expr import flattened
from ..errors import ShapeError
from ..graph import Info, Node, Scalar, Unknown
from .registry import PARAMS

MAX_DATA = 128
"""The most elements of a tensor whose values are followed."""

_MAX_BROADCAST = 8
"""The most unrelated dims in one size. A sum of n inputs would otherwise cost n**3."""


class Malformed(Exception):
    """A node's inputs or attributes are not those of its op. The engine adds the node."""


class Op:
    """Results are cached by op, attributes and input infos, so a rule must read nothing else."""

    __slots__ = ("facts", "inputs", "name", "node", "opset")

    def __init__(self, node: Node, inputs: Sequence[Info | None], facts: Facts, opset: int) -> None:
        self.node, self.name, self.inputs, self.facts = node, node.op, inputs, facts
        self.opset = opset
        """The version of the node's own domain."""

    @property
    def output_count(self) -> int:
        return len(self.node.outputs)

    @property
    def outputs(self) -> list[Info]:
        """For lane rules."""
        return [value.info for value in self.node.outputs]

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attrs.get(name, default)

    def optional(self, index: int) -> Info | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def input(self, index: int) -> Info:
        """An input that is not optional."""
        given = self.optional(index)
        if given is None:
            raise Malformed(f"lacks input {index}")
        return given

    def _given(self, name: str) -> Info | None:
        param = PARAMS[self.name].get(name) if self.name in PARAMS else None
        if param is None or self.opset < param.since or param.index >= len(self.inputs):
            return None
        return self.inputs[param.index]

    def has(self, name: str) -> bool:
        return name in self.node.attrs or self._given(name) is not None

    def needs(self, *names: str) -> None:
        for name in names:
            if not self.has(name):
                raise Malformed(f'lacks its "{name}"')

    def entries(self, name: str, default: Sequence[Scalar] = ()) -> tuple[Scalar, ...]:
        """A setting, be it an attribute or an input. An entry that is unknown is None."""
        if self.name in PARAMS and (given := self._given(name)) is not None:
            return elements(given)
        value = self.node.attrs.get(name, default)
        return tuple(value) if isinstance(value, (tuple, list, range)) else (value,)

    def sizes(self, name: str, default: Sequence[Dim] = ()) -> tuple[Dim | None, ...]:
        """`entries` of a setting that holds integers."""
        return self.entries(name, default)  # type: ignore[return-value]

    def dims(self, name: str, default: Sequence[Dim] = ()) -> Shape:
        """A setting whose entries must all be known."""
        entries = self.entries(name, default)
        for entry in entries:
            if not isinstance(entry, (int, Expr)):
                raise Unknown
        return entries  # type: ignore[return-value]

    def ints(self, name: str, default: Sequence[int] = ()) -> tuple[int, ...]:
        """A setting whose entries must all be numbers."""
        entries = self.entries(name, default)
        for entry in entries:
            if not isinstance(entry, int):
                raise Malformed(f'needs whole numbers for "{name}"') if name in self.node.attrs else Unknown
        return entries  # type: ignore[return-value]

    def integer(self, name: str, default: int | None = None) -> int:
        """A setting that is one number. With no default, it must be given."""
        if self.name not in PARAMS and type(number := self.node.attrs.get(name, default)) is int:
            return number
        entries = self.ints(name, () if default is None else (default,))
        if len(entries) != 1:
            raise Malformed(f'needs one number for "{name}"')
        return entries[0]

    def positive(self, name: str, default: int | None = None) -> int:
        number = self.integer(name, default)
        if number < 1:
            raise Malformed(f'needs a positive "{name}", not {number}')
        return number

    def number(self, dim: Dim | None) -> int:
        """A dim that decides a rank."""
        if not isinstance(dim, int):
            raise Unknown
        return dim

    def size(self, size: Dim | None) -> Dim:
        """A size that an input's value gives."""
        if size is None:
            return self.fresh()
        self.at_most(0, size, "a size that is not negative")
        return self.facts.simplify(size)

    def requested(self, name: str, default: Sequence[Dim] = ()) -> Shape:
        """A setting that holds sizes, with a fresh dim for each unknown one."""
        return tuple([self.size(size) for size in self.sizes(name, default)])

    def axis(self, rank: int, default: int = 0, name: str = "axis") -> int:
        return normal_axis(self.integer(name, default), rank)

    def axes(self, rank: int, default: Sequence[int] = (), name: str = "axes") -> list[int]:
        return [normal_axis(axis, rank) for axis in self.ints(name, default)]

    def shape_of(self, x: Info, rank: int) -> Shape:
        """The dims of `x`, which must have `rank` of them."""
        if x.shape is None:
            return self.unknown_shape(rank)
        if len(x.shape) != rank:
            raise ShapeError(f"needs an input of rank {rank}, not {len(x.shape)}")
        return x.shape

    def fresh(self, at_most: Dim | None = None) -> Dim:
        """A size that the input shapes do not determine."""
        return self.facts.fresh(self.node.op_type.lower(), at_most)

    def unknown_shape(self, rank: int) -> Shape:
        return tuple([self.fresh() for _ in range(rank)])

    def equal(self, a: Dim, b: Dim, what: str = "equal sizes") -> Dim:
        return a if a == b else self.facts.require_equal(a, b, what)

    def same_shape(self, a: Shape, b: Shape) -> Shape:
        if len(a) != len(b):
            raise ShapeError(f"needs equal shapes, not {format_shape(a)} and {format_shape(b)}")
        return tuple([self.equal(left, right) for left, right in zip(a, b)])

    def at_most(self, a: Dim, b: Dim, what: str) -> None:
        if type(a) is not int or self.facts.lower(self.facts.simplify(b)) < a:
            self.facts.require(at_most(a, b), what=what)

    def multiple(self, dim: Dim, of: Dim, what: str) -> None:
        self.facts.require(multiple(dim, of), what=what)

    def broadcast_dims(self, a: Dim, b: Dim) -> Dim:
        """The size that two different dims, neither of them plainly 1, broadcast to."""
        facts = self.facts
        if facts.eq(a, b):
            return facts.require_equal(a, b)
        a, b = facts.simplify(a), facts.simplify(b)
        for whole, part in (a, b), (b, a):
            if part == 1 or set(flattened("broadcast", [part])) <= set(flattened("broadcast", [whole])):
                return whole
        facts.require(equal(a, b), equal(a, 1), equal(b, 1), what="sizes that broadcast")
        sizes = flattened("broadcast", [facts.simplify(a), facts.simplify(b)])
        return facts.broadcast(*sizes) if len(sizes) <= _MAX_BROADCAST else self.fresh()

    def broadcast(self, *shapes: Shape) -> Shape:
        result = shapes[0]
        for shape in shapes[1:]:
            if shape and shape != result[-len(shape) :]:
                gap = len(result) - len(shape)
                pairs = zip((1,) * -gap + result, (1,) * gap + shape)
                result = tuple(
                    [a if a == b or b == 1 else b if a == 1 else self.broadcast_dims(a, b) for a, b in pairs]
                )
        return result

    def stretch(self, shape: Shape, to: Shape) -> None:
        """Requires that `shape` broadcasts to `to`, one way only."""
        if len(shape) > len(to):
            raise ShapeError(f"cannot broadcast rank {len(shape)} to rank {len(to)}")
        for a, b in zip(reversed(shape), reversed(to)):
            if a != b and a != 1:
                self.stretch_dim(a, b)

    def stretch_dim(self, dim: Dim, to: Dim) -> None:
        self.facts.require(equal(dim, to), equal(dim, 1), what="sizes that broadcast")

    def reshape(self, shape: Shape, pattern: Shape, allowzero: bool) -> Shape:
        return resolve_onnx(self.facts, shape, pattern, allowzero)


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"has axis {axis}, which is outside rank {rank}")
    return axis % rank


def small_count(shape: Shape | None) -> int | None:
    """The number of elements, if it is a number within `MAX_DATA`."""
    if shape is None:
        return None
    count = 1
    for dim in shape:
        if not isinstance(dim, int):
            return None
        count *= dim
    return count if count <= MAX_DATA else None


def elements(x: Info) -> tuple[Scalar, ...]:
    """The elements of a small tensor, with None for each unknown one."""
    if x.data is not None:
        return x.data
    count = small_count(x.shape)
    if count is None:
        raise Unknown
    return (None,) * count
