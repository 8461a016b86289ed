"""Runs each node's rule once, in order, and records the result on its outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from operator import attrgetter

from ..dims import Condition, Dim, Expr, Facts
from ..dims.conditions import by_single_symbol
from ..errors import ShapeError, TooComplex
from ..graph import UNKNOWN, Graph, Info, Model, Node, Unknown, Value
from ..onnx_file import instantiate, is_call
from ..ops import RULES, SAME_TYPE, Malformed, Op, info_of
from .conditions import of_inputs, shortest
from .failures import NodeError, check_results, malformed
from .fallbacks import by_annotations, by_evaluation, by_onnx
from .identity import recipe
from .mapping import map_dims

NESTED: dict[str, Callable[[Inference, Node], Sequence[Info]]] = {}
"""Rules for the ops that hold graphs."""

_NodeRule = Callable[[Node, list[Info | None]], Sequence[Info]]
_shape = attrgetter("shape")

_SLIPS = (Malformed, TypeError, ValueError, LookupError, AttributeError, ArithmeticError, AssertionError)
"""What a rule raises on a node with the wrong inputs or attributes."""


class Inference:
    """The facts of one scope. A producer of graphs calls `node` on each node that it adds or edits."""

    def __init__(self, model: Model, facts: Facts | None = None) -> None:
        self.model, self.facts = model, facts or Facts()
        self.unknown_ops: dict[str, list[Node]] = {}
        """The ops with no rule, and where they occur."""
        self.scopes: dict[Graph, Inference] = {}
        """The inference inside each subgraph that can run."""
        self.varying: dict[Graph, set[tuple[int, int]]] = {}
        """The carried sizes that change in each loop body, so that nested loops do not find them anew."""
        self.first_loss: int | None = None
        """How many conditions were known when a node first gave less than exact shapes."""
        self._results: dict[object, Sequence[Info]] = {}
        self._listed: set[Node] = set()
        self._inexact: set[object] = set()
        self._kept: list[object] = []
        self._conditions: tuple[int, list[Condition]] = 0, []
        self._own_conditions: dict[str, list[Condition]] = {}

    def branch(self, graph: Graph) -> Inference:
        """The inference for a subgraph, whose conditions must not leak out."""
        inner = self.scopes[graph] = Inference(self.model, self.facts.branch())
        inner.unknown_ops, inner.scopes = self.unknown_ops, self.scopes
        inner.varying, inner._listed = self.varying, self._listed
        return inner

    def conditions(self) -> list[Condition]:
        """What the model asks of its input dims, in the fewest words. Exact for sizes of at least 1."""
        self._update_conditions()
        return list(self._conditions[1])

    def conditions_on(self, name: str) -> list[Condition]:
        """Those of `conditions` that mention `name` alone."""
        self._update_conditions()
        return list(self._own_conditions.get(name, ()))

    def _update_conditions(self) -> None:
        if self._conditions[0] != len(self.facts.conditions):
            self._conditions = len(self.facts.conditions), shortest(of_inputs(self.facts))
            self._own_conditions = by_single_symbol(self._conditions[1])

    def graph(self, graph: Graph) -> list[Info]:
        """The infos of the outputs. Those of the inputs must be set."""
        for value in graph.initializers:
            self.constant(value)
        for node in graph.nodes:
            self.node(node)
        return [value.info for value in graph.outputs]

    def constant(self, value: Value) -> None:
        tensor = value.const
        assert tensor is not None
        if tensor.info is None:
            tensor.info = info_of(tensor)
        value.info = tensor.info

    def node(self, node: Node) -> None:
        outputs = node.outputs
        if node.op == "Constant" and outputs and outputs[0].const is not None:
            return self.constant(outputs[0])
        inputs: list[Info | None] = []
        for value in node.inputs:  # quicker than a comprehension before Python 3.12
            inputs.append(None if value is None else value.info)
        key = (node.op, id(node.attrs), len(outputs), *inputs)
        results = self._results.get(key)
        if results is None:
            results = self._first_time(node, inputs, key)
        if len(outputs) == 1:
            outputs[0].info = results[0]
        else:
            for value, info in zip(outputs, results):
                value.info = info

    def _first_time(self, node: Node, inputs: list[Info | None], key: object) -> Sequence[Info]:
        if self._inexact and key in self._inexact and (results := self._results.get((key, recipe(node)))):
            return results
        facts, calls_function = self.facts, is_call(self.model, node)
        fresh, known = len(facts.opaque), len(facts.conditions)
        facts.asker = node
        try:
            results = self._within_limits(
                self._by_function if calls_function else self._by_rule, node, inputs
            )
        except NodeError:
            raise
        except ShapeError as error:
            raise NodeError(node, error) from None
        if len(results) != len(node.outputs):
            results = [*results, *[UNKNOWN] * len(node.outputs)][: len(node.outputs)]
        exact = fresh == len(facts.opaque)
        if not exact:
            results = by_evaluation(self.call(node, inputs), self.model) or results
        if self.first_loss is None and (not exact or None in map(_shape, results)):
            self.first_loss = known
        if not node.graphs and node.op in RULES and not calls_function:
            # A fresh dim stands for one size, so only a node that reads the same values may reuse it.
            self._results[key if exact else (key, recipe(node))] = results
            self._kept.append(node.attrs)  # so that its id is not reused
            if not exact:
                self._inexact.add(key)
        return results

    def call(self, node: Node, inputs: Sequence[Info | None] | None = None) -> Op:
        """The node as rules see it."""
        if inputs is None:
            inputs = [None if value is None else value.info for value in node.inputs]
        return Op(node, inputs, self.facts, self.model.opsets.get(node.domain, 1))

    def _within_limits(self, infer: _NodeRule, node: Node, inputs: list[Info | None]) -> Sequence[Info]:
        """An expression that grows too large costs precision, not the model."""
        try:
            return infer(node, inputs)
        except TooComplex:
            with suppress(TooComplex):
                return infer(node, self._blurred(inputs))
        return by_annotations(self.call(node, inputs))

    def _blurred(self, inputs: list[Info | None]) -> list[Info | None]:
        """The inputs with a fresh dim for each compound one, and without their values."""
        names: dict[Dim, Dim] = {}

        def blur(dim: Dim) -> Dim:
            if isinstance(dim, Expr) and not dim.name and dim not in names:
                names[dim] = self.facts.fresh("size")
            return names.get(dim, dim)

        def bare(x: Info) -> Info:
            data = x.data and tuple([value if isinstance(value, int | float) else None for value in x.data])
            return Info(x.dtype, x.shape, data, x.container)

        return [None if x is None else map_dims(bare(x), blur) for x in inputs]

    def _by_rule(self, node: Node, inputs: list[Info | None]) -> Sequence[Info]:
        op, rule = self.call(node, inputs), RULES.get(node.op)
        try:
            if node.op in NESTED:
                return NESTED[node.op](self, node)
            if rule is not None:
                return check_results(op, rule(op, *inputs))
        except Unknown:
            if node.op in SAME_TYPE and inputs[0] is not None:
                return [Info(inputs[0].dtype)] * len(node.outputs)
        except _SLIPS as slip:
            if (
                rule is not None
                and not rule.__module__.startswith("shapewright.")
                and type(slip) is not Malformed
            ):
                raise  # a user wants to see the fault in their own rule
            raise malformed(op, slip) from slip
        results = by_onnx(op, self.model)
        if results is None and rule is None and node not in self._listed:
            self._listed.add(node)  # a loop's body is inferred more than once
            self.unknown_ops.setdefault(node.op, []).append(node)
        return by_annotations(op) if results is None else results

    def _by_function(self, node: Node, inputs: list[Info | None]) -> Sequence[Info]:
        body = instantiate(self.model, node)
        for value, info in zip(body.inputs, inputs):
            value.info = info or UNKNOWN
        try:
            return self.graph(body)
        finally:
            for inner in body.nodes:  # a graph that was passed as an attribute reads the caller's values
                if inner.graphs:
                    inner.unlink()

    def settle(self, graph: Graph) -> None:
        """Simplifies every info with the conditions that were found after it was made."""
        if self.facts.conditions or self.scopes:
            self._settle(graph, [self.facts])

    def _settle(self, graph: Graph, known: list[Facts]) -> None:
        """`known` holds the facts of this graph and of those around it."""

        @cache
        def simplest(dim: Dim) -> Dim:
            with suppress(TooComplex):
                for facts in known:
                    dim = facts.simplify(dim)
            return dim

        settled: dict[Info, Info] = {}
        for node in graph.nodes:
            for value in node.outputs:
                if value.const is None:
                    info = settled.get(value.info)
                    if info is None:
                        info = settled[value.info] = map_dims(value.info, simplest)
                    value.info = info
            for inner in node.graphs.values() if node.graphs else ():
                if (scope := self.scopes.get(inner)) is not None:
                    self._settle(inner, known if scope.facts in known else [scope.facts, *known])
