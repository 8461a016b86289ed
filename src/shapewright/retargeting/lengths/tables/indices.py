"""Constant indices into an axis that moves."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ....builder import Builder
from ....dims import Dim, Shape
from ....graph import Array, Info, Node, Value
from ....ops import Op
from .. import patterns
from ..positions import anchored, readings_of, rolled_by
from ..roles import is_setting
from ..solver import SizeSolver, Stage, handles

_FEW = 8


@handles("Gather")
def gather(solver: SizeSolver, op: Op) -> Info | None:
    node, x, picks = op.node, op.input(0), op.input(1)
    axis = op.axis(x.rank)
    whole, indices = x.dims[axis], node.input(1)
    computed = picks.data is not None and len(picks.data) <= _FEW and indices in solver.infos
    if isinstance(whole, int) or computed:
        return None
    if indices in solver.roles.data:
        solver.review(lambda: _row_starts(solver, indices, whole))
        return None
    if not _holds_literals(solver, indices):
        return None
    count = None if indices.const is None else _whole_axis(solver, node, whole, indices.const.array())
    if count is not None:
        solver.constants[:] = [use for use in solver.constants if use.node is not node]
        return x.with_shape(*x.dims[:axis], count, *x.dims[axis + 1 :])
    _tie_frames(solver, node, whole, picks.dims)
    solver.review(lambda: _review_picks(solver, node, whole, picks))
    return None


def _tie_frames(solver: SizeSolver, node: Node, whole: Dim, dims: Shape) -> None:
    """Indices `frame*hop + offset` that run to the end of the axis, as `unfold` makes them.

    Once the length of a frame is known to be fixed, their number follows the axis.
    """
    equations, indices = solver.equations, node.input(1)
    axes = [axis for axis, dim in enumerate(dims) if solver.baked_value(dim) > 1]
    array = solver.probe.array(indices) if len(axes) == 2 else None
    line = None if array is None else patterns.line_along(array, axes)
    if array is None or line is None or line.base.any() or not line.is_whole:
        return

    def tie(axis: int, other: int, hop: int) -> None:
        span = int(array.take(0, axis).max()) + 1
        frames = (whole - span) // hop + 1
        if (
            isinstance(equations.resolve(dims[other]), int)
            and solver.baked_value(frames) == array.shape[axis]
        ):
            equations.equate(dims[axis], frames)
            solver.explained.add(node)

    for axis, other, step in zip(axes, axes[::-1], line.steps.values()):
        if (hop := int(step.item())) > 0:
            solver.default(
                Stage.RESIZES, dims[axis], partial(tie, axis, other, hop), after=(whole, dims[other])
            )


def _holds_literals(solver: SizeSolver, indices: Value) -> bool:
    """Whether a number in the file ends up among the indices. Those from a Shape follow by themselves."""
    pending, seen = [indices], {indices}
    while pending:
        value = pending.pop()
        node = value.producer
        if value.const is not None or node is None or value not in solver.infos:
            array = solver.probe.array(value)
            if array is None or array.any():
                return True
        elif node.op != "Shape":
            new = {x for x in node.inputs if x is not None and not is_setting(node, x)} - seen
            seen |= new
            pending += new
    return False


def _whole_axis(solver: SizeSolver, node: Node, whole: Dim, indices: Array) -> Dim | None:
    """Rebuilds indices that roll, reverse or repeat the whole axis. Returns their number, if they do."""
    size = solver.baked_value(whole)
    if indices.ndim != 1 or size < 3:
        return None
    ramp, times = np.arange(len(indices)), -(-len(indices) // size)

    def rebuild(emit: Callable[[Builder, Dim], Value]) -> None:
        solver.edit_if(node, [whole], lambda build: node.set_input(1, emit(build, solver.resolve(whole))))

    def review_roll() -> None:
        if solver.varies(whole):
            first = int(indices[0])
            by = solver.resolve(rolled_by(solver, node, whole, first, first - size * (2 * first > size)))
            rebuild(lambda build, n: build.op("Mod", build.arange(by, n + by), build.scalar(n)))

    if len(indices) == size and np.array_equal(indices, (ramp + indices[0]) % size):
        solver.review(review_roll)
    elif np.array_equal(indices, np.arange(size)[::-1]):
        rebuild(lambda build, n: build.arange(n - 1, -1, -1))
    elif len(indices) == times * size and np.array_equal(indices, ramp // times):
        rebuild(lambda build, n: build.op("Div", build.arange(0, times * n), build.scalar(times)))
        return times * whole
    else:
        return None
    return whole


def _review_picks(solver: SizeSolver, node: Node, whole: Dim, picks: Info) -> None:
    if not solver.varies(whole) or node in solver.explained:
        return
    array, size = solver.probe.array(node.input(1)), solver.baked_value(whole)
    if array is None or solver.varies(*picks.dims):
        return _require_plain(solver, node, array, whole)
    if array.size > _FEW:
        raise solver.decisions.refusal(
            node, f"picks {array.size} fixed positions from an axis of {size}", whole
        )
    old = array.ravel().tolist()
    new = [solver.resolve(_picked(solver, node, whole, index)) for index in old]

    def edit(build: Builder) -> None:
        node.set_input(1, build.reshape(build.cast(build.vector(new), picks.dtype), array.shape))

    if new != old:
        solver.edits[node].append(edit)
    return None


def _picked(solver: SizeSolver, node: Node, whole: Dim, index: int) -> Dim:
    size = solver.baked_value(whole)
    known = index if -2 <= index <= 0 else anchored(solver, whole, index % size)
    if known is None:
        readings = list(readings_of(solver, whole, index % size).items())
        first = 1 if index < 0 or index == size - 1 else 2 if index == size // 2 else 0
        readings.insert(0, readings.pop(first))
        unclear = f"picks position {index} of {size}, which may be fixed, from the end, or a share"
        known = readings[
            solver.decisions.guess("pick", node, unclear, [text for text, _ in readings], whole)
        ][1]
    gap = solver.resolve(known - whole)
    return gap if isinstance(gap, int) else known


def _require_plain(solver: SizeSolver, node: Node, array: Array | None, whole: Dim) -> None:
    """Indices may stay at either end of the axis, or run along it from its start."""
    size = solver.baked_value(whole)
    if array is None or not solver.varies(whole) or not array.size:
        return
    values = patterns.distinct(array)
    runs = len(values) > 1 and values[0] <= 1 and len(set(np.diff(values).tolist())) == 1
    if not runs and not set(values.tolist()) <= {0, -1}:
        raise solver.decisions.refusal(node, f"addresses fixed positions of an axis of {size}", whole)


@handles("GatherND", "ScatterND", "GatherElements", "ScatterElements")
def addressed(solver: SizeSolver, op: Op) -> None:
    node, dims, picks = op.node, op.input(0).dims, op.input(1)
    if op.name.endswith("ND"):
        solver.equations.fix(picks.dims[-1])
    if node.input(1) in solver.roles.data or not _holds_literals(solver, node.input(1)):
        return

    def tie(axis: int, own: Dim) -> None:
        """Indices that run along the whole of an axis go on doing so."""
        array, size = solver.probe.array(node.input(1)), solver.baked_value(own)
        for column in range(array.shape[-1]) if array is not None and op.name.endswith("ND") else ():
            assert array is not None
            whole, run = dims[column + op.attr("batch_dims", 0)], np.moveaxis(array[..., column], axis, -1)
            if solver.baked_value(whole) == size and (run == np.arange(size)).all():
                solver.equations.equate(own, whole)

    if op.name == "GatherND" and solver.baked_value(picks.dims[-1]) == 1 and not op.attr("batch_dims"):
        _tie_frames(solver, node, dims[0], picks.dims)
    for axis, own in enumerate(picks.dims[:-1]):
        solver.default(Stage.WHOLE_SLICES, own, partial(tie, axis, own))

    def check() -> None:
        array = (
            solver.probe.array(node.input(1))
            if solver.varies(*dims) and node not in solver.explained
            else None
        )
        if array is None:
            return
        columns = {op.axis(len(dims)): array} if "Elements" in op.name else {}
        for column in () if columns else range(array.shape[-1]):
            columns[column + op.attr("batch_dims", 0)] = array[..., column]
        for axis, values in columns.items():
            _require_plain(solver, node, values, dims[axis])
            if solver.varies(dims[axis]) and values.max(initial=0) > 0 and not solver.varies(*picks.dims):
                raise solver.decisions.refusal(
                    node, "addresses fixed positions of an axis that moves", dims[axis]
                )

    solver.review(check)


def _row_starts(solver: SizeSolver, indices: Value, whole: Dim) -> None:
    """Indices into rows that were flattened: `last + [0, seq, 2*seq]`."""
    (rows, *inner), add = solver.equations.factors(whole), indices.producer
    if add is None or add.op != "Add" or not isinstance(rows, int) or not solver.varies(*inner):
        return
    length = solver.equations.merged(inner)
    for slot, value in enumerate(add.inputs):
        starts = None if value is None or value in solver.infos else solver.probe.array(value)
        numbers = np.arange(rows)
        if starts is not None and np.array_equal(starts.ravel(), numbers * solver.baked_value(length)):
            numbers = numbers.reshape(starts.shape).astype(starts.dtype)

            def edit(build: Builder, slot: int = slot, numbers: Array = numbers) -> None:
                step = build.scalar(solver.resolve(length), indices.info.dtype)
                add.set_input(slot, build.op("Mul", numbers, step))

            solver.explained.add(add)
            solver.edits[add].append(edit)
