"""The edits that give a node the batch: bringing its operands to their places, and changing its settings."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager

import numpy as np

from ...builder import Builder
from ...dims import Dim, Shape, divide_exactly, product
from ...graph import NO_ATTRS, Array, Graph, Info, Node, Value, dtypes
from ...inference.rows import BatchPlace
from ...ops import RULES, Op
from ...ops.slicing import cuts
from ..probing import Probe
from .constant_rows import steps_between_rows
from .places import NEW_PLACE, batched_shape, inner_size, offset, padded, size_at
from .search import CannotBatch
from .strategies import Strategy


class Relocator:
    """`shape` is always the original's shape of the value at hand."""

    def __init__(self, build: Builder, batch: Dim, baked: int) -> None:
        self.build, self.batch, self.baked = build, batch, baked

    def shape(self, shape: Shape, place: BatchPlace) -> Shape:
        return batched_shape(shape, place, self.baked, self.batch)

    def move(self, x: Value, shape: Shape, source: BatchPlace, target: BatchPlace) -> Value:
        if source == target:
            return x
        if 0 in shape:
            return self.empty(x, self.shape(shape, target))
        start, end = offset(shape, source), offset(shape, target)
        if start != end:
            forward, backward = divide_exactly(end, start), divide_exactly(start, end)
            if forward is None and backward is None:
                return self.move(self.move(x, shape, source, NEW_PLACE), shape, NEW_PLACE, target)
            rest = divide_exactly(product(shape), start if forward is None else end)
            assert rest is not None
            passed = (start, self.batch, forward) if forward is not None else (end, backward or 0, self.batch)
            x = self.build.transpose(self.build.reshape(x, (*passed, rest)), (0, 2, 1, 3))
        return self.build.reshape(x, self.shape(shape, target))

    def empty(self, like: Value, shape: Shape) -> Value:
        """Returns a tensor with no elements, since a 0 in a Reshape's target would copy a size."""
        return self.build.full(shape, np.zeros((), dtypes.to_numpy(like.info.dtype)))

    def _split(self, shape: Shape, place: BatchPlace, rows: Dim) -> Shape:
        """`shape` with an axis of its own for the rows."""
        dims, axis = padded(shape, place)
        inner = inner_size(shape, place, self.baked)
        assert inner is not None
        return (*dims[:axis], place.outer, rows, inner, *dims[axis + 1 :])

    def repeat(self, row: Value, shape: Shape, place: BatchPlace) -> Value:
        """The same `row` for the whole batch."""
        wanted = self.shape(shape, place)
        if wanted[max(place.axis, 0)] == self.batch:
            return self.build.expand(row, wanted)
        row = self.build.reshape(row, self._split(shape, place, 1))
        return self.build.reshape(self.build.expand(row, self._split(shape, place, self.batch)), wanted)

    def stretch(self, x: Value, shape: Shape, place: BatchPlace) -> Value:
        """`x`, which has only the batch on the axis of `place`, broadcast to `shape` there."""
        split, axis = self._split(shape, place, self.batch), place.axis
        x = self.build.reshape(x, (*split[:axis], 1, self.batch, 1, *split[axis + 3 :]))
        return self.build.reshape(self.build.expand(x, split), self.shape(shape, place))

    def first_row(self, x: Value, shape: Shape, place: BatchPlace) -> Value:
        """Row 0 of a value that holds all the baked rows."""
        build, split = self.build, self._split(shape, place, self.baked)
        row = batched_shape(shape, place, self.baked, 1)
        if x.const is not None:
            return build.constant(x.const.array().reshape(split).take(0, place.axis + 1).reshape(row), x.name)  # type: ignore[arg-type]
        if place.outer == 1:
            return build.slice(x, place.axis, 0, row[place.axis])
        return build.reshape(build.slice(build.reshape(x, split), place.axis + 1, 0, 1), row)

    def row_numbers(self, shape: Shape, place: BatchPlace, numbers: Value | None = None) -> Value:
        """The row of each element, in a shape that broadcasts. A ragged axis brings its own `numbers`."""
        dims, axis = padded(shape, place)
        line = (dims[axis], *[1] * (len(dims) - axis - 1))
        if numbers is not None:
            return self.build.reshape(numbers, line)
        numbers = self.build.reshape(self.build.arange(0, self.batch), (self.batch, *line[1:]))
        return numbers if line[0] == self.baked else self.stretch(numbers, line, BatchPlace(0, place.outer))


class Operands:
    """Values keep their identity, and a batched one gets its new shape as its info."""

    def __init__(self, relocator: Relocator, places: dict[Value, BatchPlace], probe: Probe) -> None:
        self.relocator, self.places, self.probe = relocator, places, probe
        self.steps: dict[Value, Array] = {}
        """For each value that holds row numbers, by how much each row would exceed the one before."""
        self._originals: dict[Value, Info] = {}
        self._batched: dict[tuple[Info, BatchPlace], Info] = {}
        self._moved: MutableMapping[object, Value] = {}

    @property
    def build(self) -> Builder:
        return self.relocator.build

    @contextmanager
    def inside(self, graph: Graph) -> Iterator[None]:
        """New nodes go into `graph`, and are not used outside it."""
        outer = self.relocator, self._moved
        self.relocator = Relocator(self.build.inside(graph), self.relocator.batch, self.relocator.baked)
        self._moved = ChainMap({}, self._moved)
        yield
        self.relocator, self._moved = outer

    def original(self, value: Value) -> Info:
        return self._originals.get(value, value.info)

    def mark(self, value: Value) -> None:
        place, info = self.places.get(value), value.info
        if place is not None:
            self._originals[value] = info
            batched = self._batched.get((info, place))
            if batched is None:
                shape = None if info.shape is None else self.relocator.shape(info.shape, place)
                batched = self._batched[info, place] = Info(info.dtype, shape, container=info.container)
            value.info = batched

    def stand_in(self, old: Value, new: Value) -> None:
        self.places[new], self._originals[new] = self.places[old], self.original(old)

    def bring(
        self, node: Node, value: Value, place: BatchPlace, size: Dim | None = None, broadcasts: bool = False
    ) -> tuple[Value, Array | None]:
        """`value` with the batch at `place`, on an axis of `size`; and its steps from row to row."""
        source, info = self.places.get(value), self.original(value)
        if info.container or (source == place and info.shape is None):
            if source is None and not (value.producer and value.producer.op == "SequenceEmpty"):
                raise CannotBatch(node, f'mixes rows with the sequence "{value.name}"')
            return value, None
        if info.shape is None:
            raise CannotBatch(node, f'needs the rank of "{value.name}"')
        shape, steps = info.shape, self.steps.get(value)
        stretch = size if size != 1 and size_at(shape, place.axis) == 1 else None
        if source == place and stretch is None:
            return value, steps
        if source is None and (self.relocator.baked > 1 or place.ragged):
            steps = steps_between_rows(self.probe, node, value, place, self.relocator.baked)
        key = (value, place, stretch, broadcasts)
        if key not in self._moved:
            self._moved[key] = self._convert(value, shape, place, stretch, broadcasts)
        return self._moved[key], steps

    def _convert(
        self, x: Value, shape: Shape, place: BatchPlace, stretch: Dim | None, broadcasts: bool
    ) -> Value:
        relocator, source = self.relocator, self.places.get(x)
        wide = shape if stretch is None else (*shape[: place.axis], stretch, *shape[place.axis + 1 :])
        if 0 in wide:
            return relocator.empty(x, relocator.shape(wide, place))
        if source is not None:
            x = relocator.move(x, shape, source, place if stretch is None else BatchPlace(place.axis))
            return x if stretch is None else relocator.stretch(x, wide, place)
        if place.ragged:
            return x
        if relocator.baked > 1:
            x = relocator.first_row(x, shape, place)
            if broadcasts and shape[place.axis] == relocator.baked:
                return x
        return relocator.repeat(x if stretch is None else self.build.expand(x, wide), wide, place)


def adjust(relocator: Relocator, op: Op, strategy: Strategy) -> bool:
    """`op` is the node as it was in the original. Returns whether anything changed."""
    build, node, place, shape = relocator.build, op.node, strategy.outputs[0], op.outputs[0].shape
    wanted = None if shape is None else relocator.shape(shape, place)
    before = _settings(node)

    def scaled(size: Dim) -> Dim:
        return size // relocator.baked * relocator.batch

    if strategy.kind == "regroup" and wanted is not None and 0 in wanted:
        node.op, node.attrs, node.domain = "Identity", NO_ATTRS, ""
        node.set_inputs([relocator.empty(node.input(0), wanted)])
    elif strategy.kind == "regroup" and wanted is not None:
        _regroup(build, node, wanted)
    elif strategy.kind == "resize" and wanted is not None:
        rest = build.slice(node.input(3), 0, 1, len(wanted))
        node.set_input(3, build.concat([build.vector(wanted[:1]), rest], 0))
    elif strategy.lane is not None and strategy.lane.edit is not None:
        build.set(
            node, **strategy.lane.edit(relocator.batch if wanted is None else wanted[max(place.axis, 0)])
        )
    elif strategy.kind == "along" and node.op == "Split" and op.has("split"):
        build.set(node, split=tuple([scaled(info.dims[place.axis]) for info in op.outputs]))
    elif strategy.kind == "along" and node.op == "Slice":
        for cut in filter(None, cuts(op, op.input(0)).values()):
            build.set(node, starts=(scaled(cut.first),), ends=(scaled(cut.first + cut.count),))
    else:
        return False
    return before != _settings(node)


def _settings(node: Node) -> object:
    return node.op, node.attrs, [value and value.info.data for value in node.inputs[1:]]


def _regroup(build: Builder, node: Node, wanted: Shape) -> None:
    """A Flatten, Squeeze or Unsqueeze stays if it gives the wanted shape as it is."""
    if node.op != "Reshape":
        op, dims = build.inference.call(node), node.input(0).info.dims
        if node.op != "Squeeze" or {dims[axis] for axis in op.axes(len(dims))} == {1}:
            result = RULES[node.op](op, *op.inputs)
            if isinstance(result, Info) and result.shape == wanted:
                return
        node.op, node.attrs, node.domain = "Reshape", NO_ATTRS, ""
        node.set_inputs(node.inputs[:1])
    build.set_target(node, wanted)
