"""Edits a graph as its plan says."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import MutableMapping
from operator import eq

import numpy as np

from ...dims import Dim, Expr, Shape, product
from ...graph import NO_ATTRS, Array, Graph, Info, Node, Value, dtypes
from ...inference import Inference
from ...ops import RULES, Op
from ...ops.slicing import cuts
from ...rewrites import Builder
from ..probing import Probe
from ..rows import Place
from . import drift
from .choosing import Stuck
from .likeness import steps_between_rows
from .loops import loop_over_rows
from .modes import Mode, lane_size
from .moves import Mover
from .places import batched_shape, inner_size, size_at
from .plan import Plan
from .regions import SHAPE_READERS

_SIZED_BY = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0}
"""The input in which these ops take a shape."""


class Rewrite:
    """Values keep their identity. `infos` remembers what a batched one was in the original."""

    def __init__(self, inference: Inference, plan: Plan, batch: Dim, probe: Probe) -> None:
        self.plan, self.batch, self.baked, self.probe = plan, batch, plan.baked, probe
        self.edited: list[Node] = []
        self.numbered: set[str] = set()
        self.totals: set[Value] = set()
        """Sizes of ragged axes, which now count all rows."""
        self._infos: dict[Value, Info] = {}
        self._batched: dict[tuple[Info, Place], Info] = {}
        self._steps: dict[Value, Array] = {}
        self._numbers: dict[Dim, Value] = {}
        """For the size of each ragged axis, the row of each entry."""
        self._moved: MutableMapping[object, Value] = {}
        graph = inference.model.graph
        for value in graph.inputs:
            self._mark(value)
        self._enter(Builder(inference, graph))
        self._graph(graph)
        for index, port in enumerate(graph.ports):
            if port in plan.modes:
                graph.sink.set_input(index, self._output(graph.outputs[index], port))

    def _enter(self, build: Builder) -> None:
        self.build, self.mover = build, Mover(build, self.batch, self.baked)

    def _row(self, value: Value) -> Info:
        return self._infos.get(value, value.info)

    def _mark(self, value: Value) -> None:
        place, info = self.plan.places.get(value), value.info
        if place is not None:
            self._infos[value] = info
            batched = self._batched.get((info, place))
            if batched is None:
                shape = (
                    None if info.shape is None else batched_shape(info.shape, place, self.baked, self.batch)
                )
                batched = self._batched[info, place] = Info(info.dtype, shape, container=info.container)
            value.info = batched

    def _call(self, node: Node) -> Op:
        return self.build.inference.call(
            node, [None if value is None else self._row(value) for value in node.inputs]
        )

    def _graph(self, graph: Graph) -> None:
        places, modes = self.plan.places, self.plan.modes
        for node in graph.take_nodes():
            mode = modes.get(node.outputs[0])
            if self.totals:
                self._follow_totals(node)
            if node.graphs:
                self._nested(node)
            elif mode is not None and mode.kind == "loop":
                self._loop(node, mode)
                continue
            elif mode is not None:
                if not self._passes_through(node, mode):
                    self._node(node, mode)
            elif node.op in SHAPE_READERS and node.inputs[0] in places and self._read_shape(node):
                continue
            for value in node.outputs:
                self._mark(value)
            self.build.keep(node, infer=False)
            if mode is not None and mode.kind == "select":
                self._unnumber(node.output)

    def _follow_totals(self, node: Node) -> None:
        used = [index for index, value in enumerate(node.inputs) if value in self.totals]
        if used and used != [_SIZED_BY.get(node.op)]:
            if node.graphs or node.outputs[0] in self.plan.modes or not node.output.info.known:
                raise Stuck(node, "counts one row's detections")
            self.totals.update(node.outputs)

    def _read_shape(self, node: Node) -> bool:
        """A batched value's Shape stays what it was in the original."""
        x, info = node.input(0), node.output.info
        if self.plan.places[x].ragged:
            self.totals.add(node.output)
            return False
        if info.data is None:
            raise Stuck(node, "reads a shape whose rank is unknown")
        dims = self._row(x).dims[node.attrs.get("start") : node.attrs.get("end")]
        row = self.build.vector(dims) if node.op == "Shape" else self.build.scalar(product(dims))
        node.output.replace_with(row)
        node.unlink()
        return True

    def _passes_through(self, node: Node, mode: Mode) -> bool:
        """Whether the node takes the batch as it is. Most do."""
        if mode.kind != "lane" or not mode.plain or self._steps:
            return False
        return all(map(eq, map(self.plan.places.get, node.inputs), mode.inputs))  # type: ignore[arg-type]

    def _node(self, node: Node, mode: Mode) -> None:
        op = self._call(node)
        originals = list(node.inputs)
        size = lane_size(op, mode.lane) if mode.lane else None
        steps: list[Array | None] = []
        for index, (value, place) in enumerate(zip(originals, mode.inputs)):
            step = None
            if value is not None and place is not None:
                broadcasts = mode.lane is not None and index in mode.lane.broadcasts
                moved, step = self._bring(node, value, place, size, broadcasts)
                if moved is not value:
                    node.set_input(index, moved)
                    self.edited += [node] * (value not in self._infos)
            steps.append(step)
        steps += [None] * (len(originals) - len(steps))
        if mode.kind == "address":
            self._address(node, op, mode, steps[1])
            steps[1] = None
        if any(step is not None for step in steps):
            results = drift.carried(op, [step for step, value in zip(steps, originals) if value is not None])
            if results is None and self.baked > 1:
                raise Stuck(node, "takes numbers that differ between the baked rows")
            self._steps.update({out: step for out, step in zip(node.outputs, results or ()) if step.any()})
        self._edit(node, op, mode)

    def _edit(self, node: Node, op: Op, mode: Mode) -> None:
        place, shape = mode.outputs[0], node.outputs[0].info.shape
        wanted = None if shape is None else self.mover.shape(shape, place)
        before = self._settings(node)
        if mode.kind == "regroup":
            assert wanted is not None
            self._regroup(node, wanted)
        elif mode.lane is not None and mode.lane.edit is not None:
            self.build.set(
                node, **mode.lane.edit(self.batch if wanted is None else wanted[max(place.axis, 0)])
            )
        elif mode.kind == "along" and node.op == "Split" and op.has("split"):
            sizes = [self._scaled(value.info.dims[place.axis]) for value in node.outputs]
            self.build.set(node, split=tuple(sizes))
        elif mode.kind == "along" and node.op == "Slice":
            (cut,) = cuts(op, Info(0, self._shape_of(op))).values()
            assert cut is not None
            self.build.set(
                node, starts=(self._scaled(cut.first),), ends=(self._scaled(cut.first + cut.count),)
            )
        else:
            return
        if before != self._settings(node):
            self.edited.append(node)

    @staticmethod
    def _shape_of(op: Op) -> Shape:
        assert op.inputs[0] is not None
        return op.inputs[0].dims

    @staticmethod
    def _settings(node: Node) -> object:
        return node.op, node.attrs, [value and value.info.data for value in node.inputs[1:]]

    def _scaled(self, size: Dim) -> Dim:
        return size // self.baked * self.batch

    def _regroup(self, node: Node, wanted: Shape) -> None:
        if node.op != "Reshape":
            op = self.build.inference.call(node)
            dims = node.input(0).info.dims
            squeezes = node.op == "Squeeze"
            if not squeezes or (op.axes(len(dims)) and all(dims[axis] == 1 for axis in op.axes(len(dims)))):
                result = RULES[node.op](op, *op.inputs)
                if isinstance(result, Info) and result.shape == wanted:
                    return
            node.op, node.attrs = "Reshape", NO_ATTRS
            node.set_inputs(node.inputs[:1])
        self.build.set_target(node, wanted)

    def _bring(
        self, node: Node, value: Value, place: Place, size: Dim | None = None, broadcasts: bool = False
    ) -> tuple[Value, Array | None]:
        """`value` with the batch at `place`, on an axis of `size`; and the steps by which it drifts."""
        source, info = self.plan.places.get(value), self._row(value)
        if info.container or (source == place and info.shape is None):
            if source is None and not (value.producer and value.producer.op == "SequenceEmpty"):
                raise Stuck(node, f'mixes rows with the sequence "{value.name}"')
            return value, None
        if info.shape is None:
            raise Stuck(node, f'needs the rank of "{value.name}"')
        shape, steps = info.shape, self._steps.get(value)
        stretched = size is not None and size != 1 and size_at(shape, place.axis) == 1
        if source == place and not stretched:
            return value, steps
        if source is None and (self.baked > 1 or place.ragged):
            steps = steps_between_rows(self.probe, node, value, place, self.baked)
        key = (value, place, stretched and size, broadcasts)
        if key not in self._moved:
            self._moved[key] = self._convert(
                value, shape, source, place, size if stretched else None, broadcasts
            )
        return self._moved[key], steps

    def _convert(
        self, x: Value, shape: Shape, source: Place | None, place: Place, size: Dim | None, broadcasts: bool
    ) -> Value:
        mover = self.mover
        if source is not None:
            x = mover.move(x, shape, source, place if size is None else Place(place.axis))
        elif place.ragged:
            return x
        elif self.baked > 1:
            x = mover.first_row(x, shape, place)
            if broadcasts and shape[place.axis] == self.baked:
                return x
        if size is not None:
            shape = (*shape[: place.axis], size, *shape[place.axis + 1 :])
            if source is not None:
                return mover.stretch(x, shape, place)
            x = self.build.expand(x, shape)
        if source is None:
            return mover.repeat(x, shape, place)
        return x

    def _address(self, node: Node, op: Op, mode: Mode, steps: Array | None) -> None:
        build, (data, place) = self.build, mode.inputs[:2]
        assert data is not None and place is not None and op.inputs[1] is not None
        dims, shape, indices = self._shape_of(op), op.inputs[1].dims, node.input(1)
        part = inner_size(dims, data, self.baked) or 0
        columns = range(shape[-1]) if node.op != "Gather" and isinstance(shape[-1], int) else [data.axis]
        stride = [part * (axis == data.axis) for axis in columns]
        if self.baked > 1:
            sized = np.vectorize(self.probe.size, otypes=[object])
            if steps is None or (sized(steps) != sized(np.array(stride, object))).any():
                raise Stuck(node, "reads from other rows than its own")
        dtype = indices.info.dtype

        def operand(sizes: list[Dim]) -> Value:
            return build.cast(build.scalar(sizes[0]) if node.op == "Gather" else build.vector(sizes), dtype)

        if self.baked == 1:  # an index below 0 counts from the end of its own row
            indices = build.op("Mod", indices, operand([dims[axis] for axis in columns]))
        starts = build.cast(self._row_numbers(shape, place), dtype)
        node.set_input(1, build.op("Add", indices, build.op("Mul", starts, operand(stride))))
        self.edited.append(node)

    def _row_numbers(self, shape: Shape, place: Place) -> Value:
        return self.mover.row_numbers(
            shape, place, self._numbers[shape[place.axis]] if place.ragged else None
        )

    def _unnumber(self, selected: Value) -> None:
        """Clears the batch column of NonMaxSuppression for the nodes after it."""
        build, users = self.build, list(selected.uses)
        plain = build.op("Mul", selected, np.array([0, 1, 1]))
        self._numbers[selected.info.dims[0]] = build.op("Gather", selected, np.array(0), axis=1)
        for user in users:
            user.set_inputs([plain if value is selected else value for value in user.inputs])
        self.plan.places[plain], self._infos[plain] = self.plan.places[selected], self._row(selected)
        self._steps[plain] = np.array([[1, 0, 0]], object)

    def _output(self, value: Value, port: Value) -> Value:
        place = self.plan.places[port]
        node = value.producer or self.build.graph.sink
        result, steps = self._bring(node, value, place)
        if steps is None:
            return result
        if not place.ragged or any(isinstance(step, Expr) for step in steps.flat):
            if self.baked > 1:
                raise Stuck(node, "gives numbers that differ between the baked rows")
            return result
        self.numbered.add(port.name)
        build, dtype = self.build, result.info.dtype
        numbers = build.cast(self._row_numbers(self._row(value).dims, place), dtype)
        return build.op("Add", result, build.op("Mul", numbers, steps.astype(dtypes.to_numpy(dtype))))

    def _loop(self, node: Node, mode: Mode) -> None:
        stacked = {
            value: self._bring(node, value, place)[0]
            for value, place in zip(node.inputs, mode.inputs)
            if value and place
        }
        loop = loop_over_rows(self.build, self.plan.regions[node], node, stacked, self._row, self.batch)
        for value in loop.outputs:
            self._mark(value)
        self.build.keep(loop, infer=False)

    def _cross(self, node: Node, holder: Node, index: int, key: Value) -> None:
        """Brings input `index` of `holder` to the place that the step of `key` chose."""
        mode = self.plan.modes.get(key)
        if mode is not None and mode.inputs[0] is not None:
            value, steps = self._bring(node, holder.input(index), mode.inputs[0])
            if steps is not None and self.baked > 1:
                raise Stuck(node, "takes numbers that differ between the baked rows")
            holder.set_input(index, value)

    def _nested(self, node: Node) -> None:
        if node in self.plan.row_loops:
            node.set_input(0, self.build.scalar(self.batch))
            self.edited.append(node)
            return
        if node not in self.plan.entered:
            return
        outer, moved = self.build, self._moved
        for graph in node.graphs.values():
            for index, value in enumerate(graph.inputs):
                self._cross(node, node, index, value)
                self._mark(value)
            self._enter(outer.inside(graph))
            self._moved = ChainMap({}, moved)
            self._graph(graph)
            for index, output in enumerate(node.outputs, len(graph.ports) - len(node.outputs)):
                self._cross(node, graph.sink, index, output)
            self._enter(outer)
            self._moved = moved
