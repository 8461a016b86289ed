"""Edits a graph as its plan says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from operator import eq
from typing import NamedTuple

import numpy as np

from ...builder import Builder
from ...dims import Condition, Expr, multiple, product, substitute, symbol
from ...errors import Refusal
from ...graph import Array, Graph, Info, Node, Value
from ...inference import Inference, allowed_sizes
from ...inference.mapping import map_dims
from ...inference.rows import BatchPlace, Rows
from ...ops import has_trait, inputs_holding
from ..probing import Probe
from . import row_offsets
from .edits import Operands, Relocator, adjust
from .places import NEW_PLACE, batched_shape
from .plan import Plan
from .row_kernels import multiply_row_kernels
from .row_loop import REGION, loop_over_rows
from .row_numbers import RowNumbers
from .search import CannotBatch
from .size_uses import size_uses
from .strategies import Strategy, lane_size

_ROWS_DIFFER = "has numbers that differ between the baked rows"


class FreedBatch(NamedTuple):
    rows: Rows
    edited: list[Node]
    looped: list[str]
    """The nodes that run once for each row."""


def free_batch(
    inference: Inference,
    name: str,
    baked: int,
    axes: Mapping[str, int],
    loop_ragged: bool = False,
    guards: Sequence[Condition] = (),
) -> FreedBatch:
    """Edits the model, inferred with `baked` rows on the inputs' `axes`, to take `name` rows.

    If `loop_ragged`, NonMaxSuppression and sequences run row by row, as other sizes that depend on data do.
    """
    if not baked:
        raise Refusal(
            f'cannot free the batch: "{next(iter(axes))}" has no rows, so the file shows nothing of one',
            hint="export the model again with a batch of 1",
        )
    model, batch = inference.model, symbol(name)
    graph = model.graph
    model.tidy()
    _show_multiples(inference)
    inputs = {value: BatchPlace(axes[value.name]) for value in graph.inputs if value.name in axes}
    convolutions = multiply_row_kernels(inference, inputs)
    plan = Plan(inference, inputs, baked, loop_ragged, keep_states=True)
    probe = Probe(inference, guards=guards)
    inference.facts.order.setdefault(name, len(inference.facts.order))
    inference.facts.narrow(batch, low=1)
    rewrite = Rewrite(plan, batch, probe)
    outputs = {port.name: plan.places[port] for port in graph.ports if port in plan.places}
    totals = [port.name for port, value in zip(graph.ports, graph.outputs) if value in rewrite.totals]
    model.tidy()
    rows = Rows(name, baked, dict(axes), outputs, frozenset(rewrite.numbered), frozenset(totals))
    return FreedBatch(rows, convolutions + rewrite.edited, rewrite.looped)


def _show_multiples(inference: Inference) -> None:
    """Spells an even `h` as `2*(h//2)`, so that plain division finds the rows in `2*(h//2)*w`."""
    periods = {}
    for name in inference.facts.order:
        allowed = allowed_sizes(inference, name)
        if allowed.period > 1 and allowed.remainders == {0} and not allowed.extras:
            periods[name] = allowed.period
            inference.facts.assume(multiple(symbol(name), allowed.period))
    if not periods:
        return
    scaled = {name: period * symbol(name) for name, period in periods.items()}
    back = {name: symbol(name) // period for name, period in periods.items()}
    spelled = cache(lambda info: map_dims(info, lambda dim: substitute(substitute(dim, scaled), back)))
    graph = inference.model.graph
    for value in (*graph.inputs, *[value for node in graph.walk() for value in node.outputs]):
        value.info = spelled(value.info)


class Rewrite:
    def __init__(self, plan: Plan, batch: Expr, probe: Probe) -> None:
        graph = probe.inference.model.graph
        self._plan, self._batch, self._baked = plan, batch, plan.baked
        self._operands = Operands(
            Relocator(Builder(probe.inference, graph), batch, plan.baked), plan.places, probe
        )
        self._row_numbers = RowNumbers(self._operands)
        self.edited: list[Node] = []
        self.looped: list[str] = []
        self.numbered: set[str] = set()
        self.totals: set[Value] = set()
        """Sizes of ragged axes, which now count all rows."""
        self._row_ranges, sized_outputs = size_uses(probe.inference, plan.places, plan.baked, batch)
        plan.places.update(sized_outputs)
        for value in graph.inputs:
            self._operands.mark(value)
        self._graph(graph)
        results = zip(graph.outputs, graph.ports)
        graph.sink.set_inputs([self._output(x, port) if port in plan.places else x for x, port in results])

    def _graph(self, graph: Graph) -> None:
        places, strategies = self._plan.places, self._plan.strategies
        build, mark = self._operands.build, self._operands.mark
        for node in graph.take_nodes():
            strategy = strategies.get(node.outputs[0])
            if self.totals:
                self._follow_totals(node)
            if node.graphs:
                self._nested(node)
            elif strategy is None:
                if has_trait(node, "reads_shape") and node.inputs[0] in places and self._read_shape(node):
                    continue
                if self._row_ranges and self._baked == 1:
                    self._follow_row_numbers(node)
            elif strategy.kind == "loop":
                node = self._loop(node, strategy)
            elif strategy.kind == "groups":
                self._loop_over_groups(node, strategy)
                continue
            elif not self._passes_through(node, strategy):
                self._node(node, strategy)
            for value in node.outputs:
                mark(value)
            build.keep(node, infer=False)
            if strategy is not None and strategy.kind == "select":
                self._row_numbers.clear(node.output)

    def _follow_totals(self, node: Node) -> None:
        used = [index for index, value in enumerate(node.inputs) if value in self.totals]
        takes_shape = has_trait(node, "regroups", "creates") or node.op == "Expand"
        if used and not (takes_shape and used == inputs_holding(node, "size")):
            if node.graphs or node.outputs[0] in self._plan.strategies or not node.output.info.known:
                raise CannotBatch(node, "counts one row's detections")
            self.totals.update(node.outputs)

    def _follow_row_numbers(self, node: Node) -> None:
        """At one baked row, a Range over the rows is a plain 0, so only its origin shows its steps."""
        known = self._operands.steps
        if node in self._row_ranges:
            known[node.output] = np.array([1], object)
        elif not known.keys().isdisjoint(node.inputs):
            steps = [known.get(value) for value in node.inputs if value is not None]
            results = row_offsets.carried(self._operands.build.inference.call(node), steps)
            known.update({out: step for out, step in zip(node.outputs, results or ()) if step.any()})

    def _read_shape(self, node: Node) -> bool:
        """A batched value's Shape stays what it was in the original. Returns whether the node is gone."""
        x, build = node.input(0), self._operands.build
        if self._plan.places[x].ragged:
            self.totals.add(node.output)
            return False
        if node.output.info.data is None:
            raise CannotBatch(node, "reads a shape whose rank is unknown")
        dims = self._operands.original(x).dims[node.attrs.get("start") : node.attrs.get("end")]
        node.output.replace_with(build.vector(dims) if node.op == "Shape" else build.scalar(product(dims)))
        node.unlink()
        return True

    def _passes_through(self, node: Node, strategy: Strategy) -> bool:
        """Whether the node takes the batch as it is. Most do."""
        if not strategy.plain or (
            self._operands.steps and not self._operands.steps.keys().isdisjoint(node.inputs)
        ):
            return False
        return all(map(eq, map(self._plan.places.get, node.inputs), strategy.inputs))  # type: ignore[arg-type]

    def _node(self, node: Node, strategy: Strategy) -> None:
        operands, inputs, lane = self._operands, list(node.inputs), strategy.lane
        op = operands.build.inference.call(
            node, [None if x is None else operands.original(x) for x in inputs]
        )
        size = lane_size(op, lane) if lane else None
        steps: list[Array | None] = [None] * len(inputs)
        edited = strategy.kind == "address"
        for index, (value, place) in enumerate(zip(inputs, strategy.inputs)):
            if value is not None and place is not None:
                broadcasts = lane is not None and index in lane.broadcasts
                moved, steps[index] = operands.bring(node, value, place, size, broadcasts)
                if moved is not value:
                    node.set_input(index, moved)
                    edited |= value not in operands.places
        if strategy.kind == "address":
            self._row_numbers.address(op, strategy, steps[1])
            steps[1] = None
        if any(step is not None for step in steps):
            results = row_offsets.carried(
                op, [step for step, value in zip(steps, inputs) if value is not None]
            )
            if results is None and self._baked > 1:
                raise CannotBatch(node, _ROWS_DIFFER)
            operands.steps.update({out: step for out, step in zip(node.outputs, results or ()) if step.any()})
        if adjust(operands.relocator, op, strategy) or edited:
            self.edited.append(node)

    def _output(self, value: Value, port: Value) -> Value:
        place, node = self._plan.places[port], value.producer or self._operands.build.graph.sink
        result, steps = self._operands.bring(node, value, place)
        counts_rows = place.ragged or (bool(self._row_ranges) and place.axis >= 0)
        if steps is not None and counts_rows and not any(isinstance(step, Expr) for step in steps.flat):
            self.numbered.add(port.name)
            return self._row_numbers.restore(result, self._operands.original(value).dims, place, steps)
        if steps is not None and self._baked > 1:
            raise CannotBatch(node, _ROWS_DIFFER)
        return result

    def _loop(self, region: Node, strategy: Strategy) -> Node:
        operands = self._operands
        self.looped.append(str(self._plan.regions[region][0]))
        stacked = {
            x: operands.bring(region, x, place)[0]
            for x, place in zip(region.inputs, strategy.inputs)
            if x and place
        }
        return loop_over_rows(
            operands.build, self._plan.regions[region], region, stacked, operands.original, self._batch
        )

    def _loop_over_groups(self, conv: Node, strategy: Strategy) -> None:
        """The number of groups is an attribute, so each row gets a convolution of its own."""
        operands, baked, result = self._operands, self._baked, conv.output
        build, by_row = operands.build, Relocator(operands.build, self._batch, 1)
        self.looped.append(str(conv))
        rows, stacked, inputs = {}, {}, []
        for value, place in zip(conv.inputs, strategy.inputs):
            if value is not None and place is not None:
                row = Value(value.name)
                row.info = rows[row] = _one_row(operands.original(value), place, baked)
                whole, steps = operands.bring(conv, value, place)
                if steps is not None:
                    raise CannotBatch(conv, _ROWS_DIFFER)
                stacked[row] = by_row.move(whole, row.info.dims, place, NEW_PLACE)
                inputs.append(row)
        place, made = strategy.outputs[0], Value(build.model.fresh_name(result.name))
        made.info = _one_row(result.info, place, baked)
        shape = made.info.dims
        conv.set_inputs(inputs)
        conv.set_outputs([made])
        conv.set_attrs(group=conv.attrs["group"] // baked)
        region = Node(REGION, inputs, [made])
        loop = loop_over_rows(build, [conv], region, stacked, rows.__getitem__, self._batch)
        made.info = Info(made.info.dtype, (self._batch, *shape))
        build.keep(loop, infer=False)
        operands.mark(result)
        build.keep(Node("Identity", [by_row.move(made, shape, NEW_PLACE, place)], [result]), infer=False)

    def _cross(self, node: Node, holder: Node, index: int, key: Value) -> None:
        """Brings input `index` of `holder` to the place that the step of `key` chose."""
        strategy = self._plan.strategies.get(key)
        if strategy is not None and strategy.inputs[0] is not None:
            value, steps = self._operands.bring(node, holder.input(index), strategy.inputs[0])
            if steps is not None and self._baked > 1:
                raise CannotBatch(node, _ROWS_DIFFER)
            holder.set_input(index, value)

    def _nested(self, node: Node) -> None:
        if node in self._plan.row_loops:
            node.set_input(0, self._operands.build.scalar(self._batch))
            self.edited.append(node)
        if node not in self._plan.entered:
            return
        for graph in node.graphs.values():
            for index, value in enumerate(graph.inputs):
                self._cross(node, node, index, value)
                self._operands.mark(value)
            with self._operands.inside(graph):
                self._graph(graph)
                for index, output in enumerate(node.outputs, len(graph.ports) - len(node.outputs)):
                    self._cross(node, graph.sink, index, output)


def _one_row(info: Info, place: BatchPlace, baked: int) -> Info:
    return Info(info.dtype, batched_shape(info.dims, place, baked, 1))
