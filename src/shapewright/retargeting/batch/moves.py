"""Nodes that bring a value to a place."""

from __future__ import annotations

from ...builder import Builder
from ...dims import Dim, Shape, divide_exactly, product
from ...graph import Value
from ...inference.rows import Place
from .places import NEW_PLACE, batched_shape, inner_size, offset, padded


class Mover:
    """`shape` is always the original's shape of the value at hand."""

    def __init__(self, build: Builder, batch: Dim, baked: int) -> None:
        self.build, self.batch, self.baked = build, batch, baked

    def shape(self, shape: Shape, place: Place) -> Shape:
        return batched_shape(shape, place, self.baked, self.batch)

    def move(self, x: Value, shape: Shape, source: Place, target: Place) -> Value:
        if source == target:
            return x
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

    def _split(self, shape: Shape, place: Place, rows: Dim) -> Shape:
        """`shape` with an axis of its own for the rows."""
        dims, axis = padded(shape, place)
        inner = inner_size(shape, place, self.baked)
        assert inner is not None
        return (*dims[:axis], place.outer, rows, inner, *dims[axis + 1 :])

    def repeat(self, row: Value, shape: Shape, place: Place) -> Value:
        """The same `row` for the whole batch."""
        wanted = self.shape(shape, place)
        if wanted[max(place.axis, 0)] == self.batch:
            return self.build.expand(row, wanted)
        row = self.build.reshape(row, self._split(shape, place, 1))
        return self.build.reshape(self.build.expand(row, self._split(shape, place, self.batch)), wanted)

    def stretch(self, x: Value, shape: Shape, place: Place) -> Value:
        """`x`, which has only the batch on the axis of `place`, broadcast to `shape` there."""
        split, axis = self._split(shape, place, self.batch), place.axis
        x = self.build.reshape(x, (*split[:axis], 1, self.batch, 1, *split[axis + 3 :]))
        return self.build.reshape(self.build.expand(x, split), self.shape(shape, place))

    def first_row(self, x: Value, shape: Shape, place: Place) -> Value:
        """Row 0 of a value that holds all the baked rows."""
        build, split = self.build, self._split(shape, place, self.baked)
        row = batched_shape(shape, place, self.baked, 1)
        if x.const is not None:
            return build.constant(x.const.array().reshape(split).take(0, place.axis + 1).reshape(row), x.name)  # type: ignore[arg-type]
        if place.outer == 1:
            return build.slice(x, place.axis, 0, row[place.axis])
        return build.reshape(build.slice(build.reshape(x, split), place.axis + 1, 0, 1), row)

    def row_numbers(self, shape: Shape, place: Place, numbers: Value | None = None) -> Value:
        """The row of each element, in a shape that broadcasts. A ragged axis brings its own `numbers`."""
        dims, axis = padded(shape, place)
        line = (dims[axis], *[1] * (len(dims) - axis - 1))
        if numbers is not None:
            return self.build.reshape(numbers, line)
        numbers = self.build.reshape(self.build.arange(0, self.batch), (self.batch, *line[1:]))
        return numbers if line[0] == self.baked else self.stretch(numbers, line, Place(0, place.outer))
