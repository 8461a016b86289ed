"""Edits a graph as its plan says."""

from __future__ import annotations

from operator import eq

from ...builder import Builder
from ...dims import Dim, Expr, product
from ...graph import Array, Graph, Node, Value
from ..probing import Probe
from . import drift
from .choosing import Stuck
from .loops import loop_over_rows
from .modes import Mode, lane_size
from .moves import Mover
from .numbering import Numbering
from .operands import Operands
from .plan import Plan
from .regions import SHAPE_READERS
from .settings import adjust

_SIZED_BY = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0}
"""The input in which these ops take a shape."""
_DRIFTS = "has numbers that differ between the baked rows"


class Rewrite:
    def __init__(self, plan: Plan, batch: Dim, probe: Probe) -> None:
        graph = probe.inference.model.graph
        self._plan, self._batch, self._baked = plan, batch, plan.baked
        self._operands = Operands(
            Mover(Builder(probe.inference, graph), batch, plan.baked), plan.places, probe
        )
        self._numbering = Numbering(self._operands)
        self.edited: list[Node] = []
        self.numbered: set[str] = set()
        self.totals: set[Value] = set()
        """Sizes of ragged axes, which now count all rows."""
        for value in graph.inputs:
            self._operands.mark(value)
        self._graph(graph)
        for index, port in enumerate(graph.ports):
            if port in plan.modes:
                graph.sink.set_input(index, self._output(graph.outputs[index], port))

    def _graph(self, graph: Graph) -> None:
        places, modes = self._plan.places, self._plan.modes
        build, mark = self._operands.build, self._operands.mark
        for node in graph.take_nodes():
            mode = modes.get(node.outputs[0])
            if self.totals:
                self._follow_totals(node)
            if node.graphs:
                self._nested(node)
            elif mode is None:
                if node.op in SHAPE_READERS and node.inputs[0] in places and self._read_shape(node):
                    continue
            elif mode.kind == "loop":
                node = self._loop(node, mode)
            elif not self._passes_through(node, mode):
                self._node(node, mode)
            for value in node.outputs:
                mark(value)
            build.keep(node, infer=False)
            if mode is not None and mode.kind == "select":
                self._numbering.clear(node.output)

    def _follow_totals(self, node: Node) -> None:
        used = [index for index, value in enumerate(node.inputs) if value in self.totals]
        if used and used != [_SIZED_BY.get(node.op)]:
            if node.graphs or node.outputs[0] in self._plan.modes or not node.output.info.known:
                raise Stuck(node, "counts one row's detections")
            self.totals.update(node.outputs)

    def _read_shape(self, node: Node) -> bool:
        """A batched value's Shape stays what it was in the original. Returns whether the node is gone."""
        x, build = node.input(0), self._operands.build
        if self._plan.places[x].ragged:
            self.totals.add(node.output)
            return False
        if node.output.info.data is None:
            raise Stuck(node, "reads a shape whose rank is unknown")
        dims = self._operands.original(x).dims[node.attrs.get("start") : node.attrs.get("end")]
        node.output.replace_with(build.vector(dims) if node.op == "Shape" else build.scalar(product(dims)))
        node.unlink()
        return True

    def _passes_through(self, node: Node, mode: Mode) -> bool:
        """Whether the node takes the batch as it is. Most do."""
        if not mode.plain or self._operands.steps:
            return False
        return all(map(eq, map(self._plan.places.get, node.inputs), mode.inputs))  # type: ignore[arg-type]

    def _node(self, node: Node, mode: Mode) -> None:
        operands, inputs, lane = self._operands, list(node.inputs), mode.lane
        op = operands.build.inference.call(
            node, [None if x is None else operands.original(x) for x in inputs]
        )
        size = lane_size(op, lane) if lane else None
        steps: list[Array | None] = [None] * len(inputs)
        edited = mode.kind == "address"
        for index, (value, place) in enumerate(zip(inputs, mode.inputs)):
            if value is not None and place is not None:
                broadcasts = lane is not None and index in lane.broadcasts
                moved, steps[index] = operands.bring(node, value, place, size, broadcasts)
                if moved is not value:
                    node.set_input(index, moved)
                    edited |= value not in operands.places
        if mode.kind == "address":
            self._numbering.address(op, mode, steps[1])
            steps[1] = None
        if any(step is not None for step in steps):
            results = drift.carried(op, [step for step, value in zip(steps, inputs) if value is not None])
            if results is None and self._baked > 1:
                raise Stuck(node, _DRIFTS)
            operands.steps.update({out: step for out, step in zip(node.outputs, results or ()) if step.any()})
        if adjust(operands.mover, op, mode) or edited:
            self.edited.append(node)

    def _output(self, value: Value, port: Value) -> Value:
        place, node = self._plan.places[port], value.producer or self._operands.build.graph.sink
        result, steps = self._operands.bring(node, value, place)
        if steps is not None and place.ragged and not any(isinstance(step, Expr) for step in steps.flat):
            self.numbered.add(port.name)
            return self._numbering.restore(result, self._operands.original(value).dims, place, steps)
        if steps is not None and self._baked > 1:
            raise Stuck(node, _DRIFTS)
        return result

    def _loop(self, region: Node, mode: Mode) -> Node:
        operands = self._operands
        stacked = {
            x: operands.bring(region, x, place)[0]
            for x, place in zip(region.inputs, mode.inputs)
            if x and place
        }
        return loop_over_rows(
            operands.build, self._plan.regions[region], region, stacked, operands.original, self._batch
        )

    def _cross(self, node: Node, holder: Node, index: int, key: Value) -> None:
        """Brings input `index` of `holder` to the place that the step of `key` chose."""
        mode = self._plan.modes.get(key)
        if mode is not None and mode.inputs[0] is not None:
            value, steps = self._operands.bring(node, holder.input(index), mode.inputs[0])
            if steps is not None and self._baked > 1:
                raise Stuck(node, _DRIFTS)
            holder.set_input(index, value)

    def _nested(self, node: Node) -> None:
        if node in self._plan.row_loops:
            node.set_input(0, self._operands.build.scalar(self._batch))
            self.edited.append(node)
        for graph in node.graphs.values() if node in self._plan.entered else ():
            for index, value in enumerate(graph.inputs):
                self._cross(node, node, index, value)
                self._operands.mark(value)
            with self._operands.inside(graph):
                self._graph(graph)
                for index, output in enumerate(node.outputs, len(graph.ports) - len(node.outputs)):
                    self._cross(node, graph.sink, index, output)
