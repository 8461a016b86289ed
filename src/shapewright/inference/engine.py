"""Runs each node's rule once, in order, and records the result on its outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..dims import Facts, Shape
from ..errors import ShapeError
from ..graph import UNKNOWN, Graph, Info, Model, Node, Tensor, Unknown, Value
from ..ops import RULES, SAME_TYPE, Op, info_of
from .failures import NodeError

NESTED: dict[str, Callable[[Inference, Node], Sequence[Info]]] = {}
"""Rules for the ops that hold graphs."""


class Inference:
    """The facts of one scope. A producer of graphs calls `node` on each node that it adds or edits."""

    def __init__(self, model: Model, facts: Facts | None = None) -> None:
        self.model, self.facts = model, facts or Facts()
        self.unknown_ops: dict[str, list[Node]] = {}
        """The ops with no rule, and where they occur."""
        self.scopes: dict[Graph, Inference] = {}
        """The inference inside each subgraph that can run."""
        self._results: dict[object, Sequence[Info]] = {}
        self._constants: dict[Tensor, Info] = {}
        self._kept: list[object] = []

    def branch(self, graph: Graph) -> Inference:
        """The inference for a subgraph, whose conditions must not leak out."""
        inner = self.scopes[graph] = Inference(self.model, self.facts.branch())
        inner.unknown_ops, inner.scopes, inner._constants = self.unknown_ops, self.scopes, self._constants
        return inner

    def graph(self, graph: Graph) -> list[Info]:
        """The infos of the outputs. Those of the inputs must be set."""
        for value in graph.initializers:
            self.constant(value)
        for node in graph.nodes:
            self.node(node)
        return [value.info for value in graph.outputs]

    def constant(self, value: Value) -> None:
        assert value.const is not None
        info = self._constants.get(value.const)
        if info is None:
            info = self._constants[value.const] = info_of(value.const)
        value.info = info

    def node(self, node: Node) -> None:
        outputs = node.outputs
        if node.op == "Constant" and outputs[0].const is not None:
            return self.constant(outputs[0])
        inputs = [None if value is None else value.info for value in node.inputs]
        key = (node.op, id(node.attrs), len(outputs), *inputs)
        results = self._results.get(key)
        if results is None:
            fresh = len(self.facts.opaque)
            results = self._apply(node, inputs)
            if fresh == len(self.facts.opaque) and not node.graphs and node.op in RULES:
                self._results[key] = results
                self._kept.append(node.attrs)  # so that its id is not reused
        for value, info in zip(outputs, results):
            value.info = info

    def call(self, node: Node, inputs: Sequence[Info | None] | None = None) -> Op:
        """The node as rules see it."""
        if inputs is None:
            inputs = [None if value is None else value.info for value in node.inputs]
        return Op(node, inputs, self.facts, self.model.opsets.get(node.domain, 1))

    def _apply(self, node: Node, inputs: list[Info | None]) -> Sequence[Info]:
        self.facts.asker = node
        try:
            results = self._by_rule(node, inputs)
        except NodeError:
            raise
        except ShapeError as error:
            raise NodeError(node, error) from None
        return [*results, *[UNKNOWN] * (len(node.outputs) - len(results))]

    def _by_rule(self, node: Node, inputs: list[Info | None]) -> Sequence[Info]:
        if node.op in NESTED:
            return NESTED[node.op](self, node)
        rule = RULES.get(node.op)
        if rule is not None:
            try:
                result = rule(self.call(node, inputs), *inputs)
                return [result] if isinstance(result, Info) else result
            except Unknown:
                if node.op in SAME_TYPE and inputs[0] is not None:
                    return [Info(inputs[0].dtype)] * len(node.outputs)
        else:
            self.unknown_ops.setdefault(node.op, []).append(node)
        return []

    def settle(self, graph: Graph) -> None:
        """Simplifies every info with the conditions that were found after it was made."""
        simplify, settled = self.facts.simplify, dict[Shape | None, Shape | None]({None: None})
        for node in graph.nodes if self.facts.conditions else ():
            for value in node.outputs:
                info = value.info
                if info.shape not in settled:
                    settled[info.shape] = tuple(map(simplify, info.dims))
                if settled[info.shape] != info.shape:
                    value.info = info._replace(shape=settled[info.shape])
