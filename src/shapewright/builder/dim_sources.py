"""The places in a graph where a dim can be read at run time."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import MutableMapping
from operator import attrgetter
from typing import Any

from ..dims import Expr, Facts, Shape
from ..dims.expr import primitive
from ..graph import Graph, Value

_FUSED_WITH_USER = frozenset(
    ["Conv", "ConvTranspose", "MatMul", "Gemm", "BatchNormalization", "DequantizeLinear", "Pad", "Sigmoid"]
)
_op = attrgetter("op")


def table(outer: MutableMapping[Any, Any] | None) -> MutableMapping[Any, Any]:
    """A table that shows what `outer` holds and never writes to it."""
    return {} if outer is None else ChainMap({}, outer)


def _is_shy(value: Value) -> bool:
    """Whether one more use would keep a runtime from fusing it away."""
    if value.producer is None:
        return False
    return value.producer.op in _FUSED_WITH_USER or "QuantizeLinear" in map(_op, value.uses)


class Sources:
    """Tensors by their dims. The first to have a shape is used, since it is ready first."""

    def __init__(self, facts: Facts, outer: Sources | None) -> None:
        self._facts, self._outer = facts, outer
        self._noted: list[Value] = []
        self._indexed = 0
        self.tensors: MutableMapping[Shape, Value] = table(outer.tensors if outer else None)
        self.runs: MutableMapping[Shape, tuple[Shape, int]] = table(outer.runs if outer else None)
        """For adjacent dims, a shape that has them and where they start."""
        self.kin: MutableMapping[Expr, tuple[Expr, ...]] = table(outer.kin if outer else None)
        """The dims that are `c*p + k`, by `p`."""
        self.mentions: MutableMapping[str, tuple[Expr, ...]] = table(outer.mentions if outer else None)
        """The dims that hold each symbol."""
        self.note = self._noted.extend

    def update(self, entering: Graph | None = None) -> None:
        """Indexes what was noted, but for the results of the node that holds `entering`."""
        for value in self._noted[self._indexed :]:
            if entering and value.producer and entering in value.producer.graphs.values():
                break
            self._indexed += 1
            shape = value.info.shape
            if shape and Expr in map(type, shape) and value.name and not value.info.container:
                self._index(value, shape)

    def refresh(self) -> None:
        """Indexes everything again, in the forms that newer facts give."""
        scope: Sources | None = self
        while scope is not None:
            for shape, value in list(scope.tensors.items()):
                self._index(value, shape)
            scope = scope._outer

    def _index(self, value: Value, shape: Shape) -> None:
        shape = self._facts.simple_shape(shape)
        known = self.tensors.get(shape)
        if known is not None:
            if _is_shy(known) and not _is_shy(value):
                self.tensors[shape] = value
            return
        symbolic = [dim for dim in shape if isinstance(dim, Expr)]
        if not symbolic:
            return
        self.tensors[shape] = value
        for dim in symbolic:
            if (dim,) not in self.runs:
                self.kin[primitive(dim)] = (*self.kin.get(primitive(dim), ()), dim)
                for name in dim.symbols:
                    self.mentions[name] = (*self.mentions.get(name, ())[:16], dim)
        for start in range(len(shape)):
            for stop in range(len(shape), start, -1):
                if shape[start:stop] in self.runs:
                    break  # and so are the shorter ones
                self.runs[shape[start:stop]] = shape, start
