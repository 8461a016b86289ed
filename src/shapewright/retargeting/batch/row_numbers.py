"""Puts row numbers where they are needed: in indices that address the batch, and in detections."""

from __future__ import annotations

import numpy as np

from ...dims import Dim, Facts, Shape
from ...graph import Array, Value, dtypes
from ...inference.rows import BatchPlace
from ...ops import Op, has_trait
from ...ops.extents import extent_of
from .edits import Operands
from .places import inner_size
from .search import CannotBatch
from .strategies import Strategy


def _may_be_negative(indices: Value, facts: Facts) -> bool:
    """Returns False if the indices are only copies, sums and products of numbers from 0 up."""
    pending, seen = [indices], set()
    while pending:
        value = pending.pop()
        node, extent = value.producer, extent_of(value.info)
        if value in seen or (extent and facts.lower(extent[0]) >= 0):
            continue
        seen.add(value)
        if value.const is not None:
            if (value.const.array() < 0).any():
                return True
        elif node is None:
            return True
        elif node.op == "Add" or node.op == "Mul" or has_trait(node, "joins"):
            pending += filter(None, node.inputs)
        elif has_trait(node, "identity", "casts", "regroups", "reorders", "repeats", "cuts", "gathers"):
            pending.append(node.input(0))
        elif not has_trait(node, "finds_positions") or node.input(0).info.dtype in dtypes.INTEGERS:
            return True
    return False


class RowNumbers:
    def __init__(self, operands: Operands) -> None:
        self._operands = operands
        self._ragged: dict[Dim, Value] = {}
        """For the size of each ragged axis, the row of each entry."""

    def _rows(self, shape: Shape, place: BatchPlace, dtype: int) -> Value:
        own = self._ragged[shape[place.axis]] if place.ragged else None
        return self._operands.build.cast(self._operands.relocator.row_numbers(shape, place, own), dtype)

    def address(self, op: Op, strategy: Strategy, steps: Array | None) -> None:
        """Moves each row's indices on to that row's part of the data."""
        build, baked, (data, place) = (
            self._operands.build,
            self._operands.relocator.baked,
            strategy.inputs[:2],
        )
        assert data is not None and place is not None
        node, dims, shape, dtype = op.node, op.input(0).dims, op.input(1).dims, op.input(1).dtype
        part = inner_size(dims, data, baked) or 0
        columns = range(shape[-1]) if node.op != "Gather" and isinstance(shape[-1], int) else [data.axis]
        stride = [part * (axis == data.axis) for axis in columns]

        def operand(sizes: list[Dim]) -> Value:
            return build.cast(build.scalar(sizes[0]) if node.op == "Gather" else build.vector(sizes), dtype)

        indices, sized = node.input(1), np.vectorize(self._operands.probe.size, otypes=[object])
        if baked > 1 and (steps is None or (sized(steps) != sized(np.array(stride, object))).any()):
            raise CannotBatch(node, "reads from other rows than its own")
        if baked == 1 and _may_be_negative(indices, build.facts):  # it counts from the end of its own row
            indices = build.op("Mod", indices, operand([dims[axis] for axis in columns]))
        starts = build.op("Mul", self._rows(shape, place, dtype), operand(stride))
        node.set_input(1, build.op("Add", indices, starts))

    def clear(self, selected: Value) -> None:
        """Clears the batch column of NonMaxSuppression for the nodes after it."""
        operands, build, users = self._operands, self._operands.build, list(selected.uses)
        plain = build.op("Mul", selected, np.array([0, 1, 1]))
        self._ragged[selected.info.dims[0]] = build.op("Gather", selected, np.array([0]), axis=1)
        for user in users:
            user.set_inputs([plain if value is selected else value for value in user.inputs])
        operands.stand_in(selected, plain)
        operands.steps[plain] = np.array([[1, 0, 0]], object)

    def restore(self, x: Value, shape: Shape, place: BatchPlace, steps: Array) -> Value:
        build, dtype = self._operands.build, x.info.dtype
        offsets = build.op("Mul", self._rows(shape, place, dtype), steps.astype(dtypes.to_numpy(dtype)))
        return build.op("Add", x, offsets)
