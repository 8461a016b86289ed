"""The nodes in the order in which they run, and which of them carry data."""

from __future__ import annotations

from functools import cached_property

from ..graph import Graph, Node, Value, downstream
from ..inference import Inference
from ..ops import has_trait
from ..ops.call import small_count


class RunOrder:
    def __init__(self, inference: Inference) -> None:
        self.inference, self.graph = inference, inference.model.graph
        self.nodes: list[Node] = []
        """Those of a subgraph that can run come before the node that holds it."""
        self.passed: dict[Value, Value] = {}
        """For an input of a loop's body, the value with which it starts."""
        self.constants: list[Value] = [value for value in self.graph.inputs if value.default is not None]
        self._add(self.graph)

    @cached_property
    def _starts(self) -> list[Value]:
        one_of_each = {node.op: node for node in self.nodes}
        random = {op for op, node in one_of_each.items() if has_trait(node, "random")}
        return [*self.graph.feeds, *[v for node in self.nodes if node.op in random for v in node.outputs]]

    @cached_property
    def data(self) -> set[Value]:
        """The values that depend on the content of an input, or on chance."""
        return downstream(self.graph, self._starts, lambda node: not has_trait(node, "reads_shape"))

    @cached_property
    def _varying(self) -> set[Value]:
        return downstream(self.graph, self._starts)

    def subgraphs(self, node: Node) -> list[Graph]:
        return [graph for graph in node.graphs.values() if graph in self.inference.scopes]

    def operands(self, node: Node) -> list[Value]:
        """Returns the node's inputs, and what its subgraphs return."""
        own = [value for value in node.inputs if value is not None]
        return own + [v for graph in self.subgraphs(node) for v in graph.outputs] if node.graphs else own

    def is_activation(self, value: Value) -> bool:
        """Returns whether it is neither shape arithmetic, nor something that a runtime can compute once."""
        if value in self.data:
            return True
        shape = value.info.shape
        return shape is not None and small_count(shape) is None and value in self._varying

    def _add(self, graph: Graph) -> None:
        self.constants += graph.initializers
        for node in graph.nodes:
            if node.outputs and node.outputs[0].const is not None:
                self.constants.append(node.outputs[0])
                continue
            if node.graphs:
                for inner in self.subgraphs(node):
                    self.passed |= {own: outer for own, outer in zip(inner.inputs, node.inputs) if outer}
                    self._add(inner)
            self.nodes.append(node)
