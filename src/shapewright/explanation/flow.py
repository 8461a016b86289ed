"""The nodes in the order in which they run, and which of them carry data."""

from __future__ import annotations

from enum import IntEnum

from ..graph import Graph, Node, Value
from ..inference import Inference
from ..ops.call import small_count
from ..retargeting.batch.regions import SHAPE_READERS


class _Source(IntEnum):
    CONSTANTS = 0
    SIZES = 1
    DATA = 2


class Flow:
    def __init__(self, inference: Inference) -> None:
        self.inference, self.graph = inference, inference.model.graph
        self.nodes: list[Node] = []
        """Those of a subgraph that can run come before the node that holds it."""
        self.passed: dict[Value, Value] = {}
        """For an input of a loop's body, the value with which it starts."""
        self.constants: list[Value] = [value for value in self.graph.inputs if value.default is not None]
        self._sources = dict.fromkeys(self.graph.feeds, _Source.DATA)
        self._add(self.graph)

    def subgraphs(self, node: Node) -> list[Graph]:
        return [graph for graph in node.graphs.values() if graph in self.inference.scopes]

    def operands(self, node: Node) -> list[Value]:
        """Its inputs, and what its subgraphs return."""
        own = [value for value in node.inputs if value is not None]
        return own + [v for graph in self.subgraphs(node) for v in graph.outputs] if node.graphs else own

    def is_activation(self, value: Value) -> bool:
        """Neither shape arithmetic, nor something that a runtime can compute once."""
        source = self._sources.get(value)
        if source == _Source.SIZES:
            return value.info.shape is not None and small_count(value.info.shape) is None
        return source == _Source.DATA

    def _add(self, graph: Graph) -> None:
        sources = self._sources
        self.constants += graph.initializers
        for node in graph.nodes:
            if node.outputs and node.outputs[0].const is not None:
                self.constants.append(node.outputs[0])
                continue
            for inner in self.subgraphs(node):
                sources.update(dict.fromkeys(inner.inputs, _Source.DATA))
                self.passed |= {own: outer for own, outer in zip(inner.inputs, node.inputs) if outer}
                self._add(inner)
            self.nodes.append(node)
            source = max([sources.get(v, _Source.CONSTANTS) for v in self.operands(node)], default=None)
            if node.op.startswith("Random"):
                source = _Source.DATA
            if source:
                for value in node.outputs:
                    sources[value] = _Source.SIZES if node.op in SHAPE_READERS else source
