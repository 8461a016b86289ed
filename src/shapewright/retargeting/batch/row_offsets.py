"""Follows row numbers through a graph.

Row r of such a value is row 0 plus `r * step`, as with `arange(batch) * seq + last`. The result
computes row 0's numbers for every row, and adds the steps where they address the batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...dims import Shape, product
from ...graph import Array, Info
from ...ops import Op, has_trait
from ...ops.joining import split_sizes
from ...ops.layout import permutation
from ...ops.scalars import as_array
from ...ops.slicing import cuts


def compact(steps: Array) -> Array:
    """Size 1 on each axis along which nothing changes."""
    for axis in range(steps.ndim):
        if steps.shape[axis] and (steps == steps.take([0], axis)).all():
            steps = steps.take([0], axis)
    return steps.astype(object)


def carried(op: Op, steps: Sequence[Array | None]) -> list[Array] | None:
    """The steps of the outputs, given those of the inputs. None if the op is not linear in them."""
    infos = [x for x in op.inputs if x is not None]
    if any(x.shape is None for x in infos):
        return None
    filled = [np.zeros((1,) * x.rank, object) if s is None else s for x, s in zip(infos, steps)]
    if op.name == "Concat":
        return _joined(op, infos, filled)
    result: Any = None
    if op.name == "Add":
        result = filled[0] + filled[1]
    elif op.name == "Sub":
        result = filled[0] - filled[1]
    elif op.name == "Mul" and sum(s is None for s in steps) == 1:
        own = steps[0] is None
        factor = infos[not own]
        if factor.known and factor.data is not None:
            result = filled[own] * as_array(factor.data, factor.dims)
    elif all(s is None for s in steps[1:]):
        return _moved(op, infos, filled[0])
    return None if result is None else [np.asarray(result, object)]


def _joined(op: Op, infos: list[Info], steps: list[Array]) -> list[Array] | None:
    axis = op.axis(infos[0].rank)
    sizes: list[Any] = [x.dims[axis] for x in infos]
    if not all(isinstance(size, int) for size in sizes):
        same = all(s.shape[axis] == 1 and np.array_equal(s, steps[0]) for s in steps)
        return [steps[0]] if same else None
    rest = np.broadcast_shapes(*[s.take([0], axis).shape for s in steps])
    parts = [np.broadcast_to(s, (*rest[:axis], size, *rest[axis + 1 :])) for s, size in zip(steps, sizes)]
    return [compact(np.concatenate(parts, axis))]


def _moved(op: Op, infos: list[Info], steps: Array) -> list[Array] | None:
    x, out = infos[0], op.outputs[0].dims
    if has_trait(op.node, "identity", "casts") or op.name == "Expand":
        return [steps.reshape((1,) * (len(out) - x.rank) + steps.shape)]
    if has_trait(op.node, "regroups"):
        return _regrouped(steps, x.dims, out)
    if op.name == "Transpose":
        return [steps.transpose(permutation(op, x.rank))]
    if op.name == "Slice":
        for axis, cut in cuts(op, x).items():
            if steps.shape[axis] > 1:
                if cut is None or not isinstance(cut.first, int) or not isinstance(cut.count, int):
                    return None
                steps = steps.take(cut.first + cut.step * np.arange(cut.count), axis)
        return [steps]
    if op.name == "Split":
        axis = op.axis(x.rank)
        ends: Any = np.cumsum(np.array(split_sizes(op, x.dims[axis]), object))[:-1].tolist()
        return np.split(steps, ends, axis) if steps.shape[axis] > 1 else [steps] * op.output_count
    if op.name != "Gather":
        return None
    axis, picks = op.axis(x.rank), infos[1]
    if steps.shape[axis] == 1:
        return [np.asarray(steps.take(np.zeros((1,) * picks.rank, int), axis), object)]
    if picks.data is None or not all(isinstance(pick, int) for pick in picks.data):
        return None
    return [np.asarray(steps.take(as_array(picks.data, picks.dims).astype(int), axis), object)]


def _regrouped(steps: Array, before: Shape, after: Shape) -> list[Array] | None:
    dims = [1] * len(after)
    for axis, size in enumerate(steps.shape):
        if size > 1:
            ends = [
                i
                for i, dim in enumerate(after)
                if dim == size and product(after[i:]) == product(before[axis:])
            ]
            if not ends:
                return None
            dims[ends[0]] = size
    return [steps.reshape(dims)]
