"""A graph without its shape arithmetic: each size that a node reads is a placeholder that holds its dims."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..builder.builder import Builder, Operand
from ..builder.constants import SHARED_ELEMENTS, dense
from ..builder.editing import is_live
from ..builder.emitter import is_static
from ..builder.evaluation import known_tensor
from ..dims import Condition, Dim, Expr, Shape, equal, symbol, symbols_of
from ..errors import Refusal
from ..graph import Array, Graph, Info, Node, Tensor, Value, dtypes
from ..inference import Inference
from ..inference.conditions import shortest
from ..ops.slicing import Cut
from .resolve import runnable
from .rounding import Roundings

PLACEHOLDER = "<dims>"
"""The op of a node that is in no graph. Its inputs are the tensors that have its data-dependent dims."""

_MAX_SCANNED = 1 << 16


class Inexpressible(Refusal):
    """A rewrite would need a size that is not at hand. The driver takes it as declining."""


class RewriteBuilder(Builder):
    """The builder that rewrites use. Its emitter knows just the inputs, and adds no node."""

    checks_reshapes = False

    def __init__(self, inference: Inference, graph: Graph, outer: RewriteBuilder | None = None) -> None:
        super().__init__(inference, graph, outer)
        self.waiting: dict[Node, None] = {}
        """The nodes of this graph that the pass has not reached, the next one last."""
        self.cuts: dict[Node, dict[int, Cut]] = {}
        """What each Slice takes, which is slow to work out."""
        self.roundings: Roundings = outer.roundings if outer else Roundings(graph)
        self._outer = outer
        self._inner: dict[Graph, RewriteBuilder] = {}
        self._placeholders: dict[Info, Value] = {}
        self._anchors: dict[str, list[Value]] = {}
        self._from_inputs: dict[Dim, bool] = {}
        self._fills: dict[Tensor, Array | None] = outer._fills if outer else {}

    def inside(self, subgraph: Graph) -> RewriteBuilder:
        if subgraph not in self._inner:
            self._inner[subgraph] = super().inside(subgraph)
        return self._inner[subgraph]

    def begin(self) -> list[Node]:
        """Takes the nodes for a pass."""
        self._anchors.clear()
        return self.graph.take_nodes()

    def keep(self, node: Node, infer: bool = True) -> None:
        self.graph.nodes.append(node)
        if infer:
            self.inference.node(node)

    def passed(self, node: Node) -> None:
        """Puts a node back for good. Later ones may read data-dependent sizes from it."""
        self.graph.nodes.append(node)
        if not self.facts.opaque:
            return
        for value in node.outputs:
            for dim in value.info.shape or () if value.name and not value.info.container else ():
                if type(dim) is Expr and dim.name in self.facts.opaque:
                    self._anchors.setdefault(dim.name, []).append(value)

    def shape_of(self, x: Value) -> Shape | None:
        return x.info.shape

    def _is_from_inputs(self, dim: Dim) -> bool:
        if dim not in self._from_inputs:
            names = symbols_of(dim)
            is_compound = isinstance(dim, Expr) and not dim.name
            by_parts = is_compound and all(self._is_from_inputs(symbol(name)) for name in names)
            self._from_inputs[dim] = by_parts or super().can_emit(dim)
        return self._from_inputs[dim]

    def _anchor(self, name: str) -> Value | None:
        found = self._outer and self._outer._anchor(name)
        values = self._anchors.get(name, ())
        return found or next((value for value in values if value.producer and is_live(value.producer)), None)

    def _needs(self, dims: Sequence[Dim]) -> list[Value] | None:
        """The tensors, besides the inputs, from which `dims` can be computed."""
        others = [dim for dim in dims if type(dim) is Expr and not self._is_from_inputs(dim)]
        if not others:
            return None if self.model.opset < 7 else []
        names = sorted(symbols_of(*others))
        anchors = [self._anchor(name) for name in names if not self._is_from_inputs(symbol(name))]
        return None if None in anchors or self.model.opset < 7 else [value for value in anchors if value]

    def can_emit(self, dim: Dim) -> bool:
        return isinstance(dim, int) or self._needs([dim]) is not None

    def _placeholder(self, shape: Shape, dims: Shape) -> Value:
        needs = self._needs(dims)
        if needs is None:
            raise Inexpressible(f"the sizes {dims} are not at hand")
        info = Info(dtypes.INT64, shape, dims)
        value = self._placeholders.get(info)
        if value is None:
            value = self._placeholders[info] = Node(PLACEHOLDER, (), [Value(PLACEHOLDER)]).output
            value.info = info
        if needs and value.producer:
            value.producer.set_inputs(list(dict.fromkeys([*value.producer.inputs, *needs])))
        return value

    def vector(self, dims: Sequence[Dim]) -> Value:
        dims = self.simple(dims)
        return self.numbers(dims) if is_static(dims) else self._placeholder((len(dims),), dims)

    def scalar(self, dim: Dim, dtype: int = dtypes.INT64) -> Value:
        dims = self.simple([dim])
        return (
            super().scalar(dim, dtype) if is_static(dims) else self.cast(self._placeholder((), dims), dtype)
        )

    def cheapest(self, spellings: Sequence[Shape]) -> Shape:
        usable = (dims for dims in spellings if all(map(self.can_emit, dims)))
        return next(filter(is_static, spellings), None) or next(usable, spellings[0])

    def can_reshape(self, source: Shape | None, shape: Shape) -> bool:
        ways = self.regrouping(source, shape)
        return ways.is_free or any(all(map(self.can_emit, target.pattern)) for target in ways.targets)

    def set_target(self, node: Node, shape: Sequence[Dim]) -> None:
        if not self.can_reshape(node.input(0).info.shape, tuple(shape)):
            raise Inexpressible("no Reshape target is right for empty tensors")
        super().set_target(node, shape)

    def like(self, node: Node, *inputs: Operand, **settings: Any) -> Value:
        """A copy of a node with one output. `inputs` replace its first ones."""
        copy = self._node(node.op, 1, [*inputs, *node.inputs[len(inputs) :]])
        copy.attrs, copy.name, copy.origin = node.attrs, node.name, node.origin
        self.set(copy, **settings)
        self.keep(copy)
        return copy.output

    def always_equal(self, a: Dim, b: Dim) -> bool:
        """Returns whether two dims are equal at every size, if need be by trying each remainder."""
        a, b = self.simple((a, b))
        return a == b or (not is_static([a - b]) and not shortest([Condition((equal(a, b),))]))

    def may_round(self, node: Node) -> bool:
        """Returns whether the result of `node` may be computed in a way that rounds differently."""
        return not self.roundings.follow(node.output, angles=True)

    def fill(self, value: Value | None) -> Array | None:
        """The one number that all elements of a constant are."""
        tensor = dense(value)
        if tensor is None:
            return None
        if tensor not in self._fills:
            self._fills[tensor] = None
            if (
                0 < tensor.size <= _MAX_SCANNED
                and dtypes.is_native(tensor.dtype)
                and tensor.dtype != dtypes.STRING
            ):
                array = tensor.array()
                first = array.item(0)
                if tensor.size == 1 or (first == array.item(-1) and (array == first).all()):
                    self._fills[tensor] = np.array(first, array.dtype)
        return self._fills[tensor]

    def detach(self, folded: Mapping[Value, Tensor], sizes: set[Value]) -> None:
        """Makes each node read constants and placeholders in place of the arithmetic that computes them.

        `sizes` collects the values that inference knows and that can be had without their nodes.
        """
        replaceable: set[Info] = set()
        for node in self.begin():
            is_needed = bool(node.graphs)
            for value in node.outputs:
                if value in folded:
                    value.replace_with(self._stored(folded[value], value.name))
                elif value.info.data is not None and (
                    value.info in replaceable or self._is_replaceable(value)
                ):
                    replaceable.add(value.info)
                    sizes.add(value)
                else:
                    is_needed = True
            if is_needed and not sizes.isdisjoint(node.inputs):
                self._detach(node, sizes)
            for subgraph in runnable(self, node.graphs.values()) if node.graphs else ():
                self.inside(subgraph).detach(folded, sizes)
            self.passed(node)
        self._detach(self.graph.sink, sizes)

    def _stored(self, tensor: Tensor, stem: str) -> Value:
        """Each layer of a model may compute the same mask."""
        if not SHARED_ELEMENTS < tensor.size <= _MAX_SCANNED:
            return self.constant(tensor, stem)
        key = tensor.digest()
        if key not in self._constants:
            self._constants[key] = self.constant(tensor, stem)
        return self._constants[key]

    def _is_replaceable(self, value: Value) -> bool:
        data, info = value.info.data, value.info
        if data is None or info.container or value.const is not None:
            return False
        kinds = set(map(type, data))
        if kinds <= {int, float}:
            return True
        if not kinds <= {int, Expr}:
            return False
        dims = self.simple(data)  # type: ignore[arg-type]
        return is_static(dims) or (
            info.dtype == dtypes.INT64 and info.rank < 2 and self._needs(dims) is not None
        )

    def _detach(self, node: Node, sizes: set[Value]) -> None:
        for index, value in enumerate(node.inputs):
            # A subgraph has its own facts, by which an outer size may not be at hand.
            if value in sizes and value is not None and (self._outer is None or self._is_replaceable(value)):
                node.set_input(index, self._stand_in(value))

    def _stand_in(self, value: Value) -> Value:
        info: Any = value.info
        if info.dtype == dtypes.INT64 and info.rank == 1:
            return self.vector(info.data)
        data = tuple([self.facts.simplify(x) if type(x) is Expr else x for x in info.data])
        tensor = known_tensor(info._replace(data=data))
        return self.constant(tensor) if tensor else self._placeholder(info.shape, data)
