"""Constant indices into an axis that follows a length."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ....builder import Builder
from ....dims import Dim, Shape
from ....graph import Array, Info, Node, Value, upstream
from ....ops import Op, has_trait
from .. import patterns
from ..choices import Site
from ..roles import is_setting
from ..sites.pools import pool_in_bins
from ..sites.slices import picked, rolled, tie_mask
from ..solver import SizeSolver, Stage, handles

_FEW = 8
"""More positions than this are a table, and are not read one by one."""


@handles("Gather")
def gather(solver: SizeSolver, op: Op) -> Info | None:
    node, x, picks = op.node, op.input(0), op.input(1)
    axis = op.axis(x.rank)
    whole, indices = x.dims[axis], node.input(1)
    is_computed = picks.data is not None and len(picks.data) <= _FEW and indices in solver.infos
    if isinstance(whole, int) or is_computed:
        return None
    if indices in solver.roles.data:
        solver.review(partial(_review_row_starts, solver, indices, whole))
    elif _holds_literals(solver, indices):
        count = None if indices.const is None else _whole_axis(solver, node, whole, indices.const.array())
        if count is not None:
            solver.constants[:] = [use for use in solver.constants if use.node is not node]
            return x.with_shape(*x.dims[:axis], count, *x.dims[axis + 1 :])
        _tie_frames(solver, node, whole, picks.dims)
        if list(map(solver.baked_value, picks.dims)) == [solver.baked_value(whole)]:
            tie_mask(solver, node, whole, picks.dims[0])  # Gemma 3 takes all its keys by index
        solver.review(partial(_review_picks, solver, node, whole, picks))
    return None


def _holds_literals(solver: SizeSolver, indices: Value) -> bool:
    """Returns whether a number in the file ends up among the indices. Those from a Shape need no edit."""
    pending, seen = [indices], {indices}
    while pending:
        value = pending.pop()
        node = value.producer
        if value.const is not None or node is None or value not in solver.infos:
            array = solver.probe.array(value)
            if array is None or array.any():
                return True
        elif not has_trait(node, "reads_shape"):
            new = {x for x in node.inputs if x is not None and not is_setting(node, x)} - seen
            seen |= new
            pending += new
    return False


def _whole_axis(solver: SizeSolver, node: Node, whole: Dim, indices: Array) -> Dim | None:
    """Rebuilds indices that roll, reverse or repeat the whole axis. Returns their number, if they do."""
    size = solver.baked_value(whole)
    if indices.ndim != 1 or size < 3:
        return None
    ramp, times = np.arange(len(indices)), len(indices) // size

    def rebuild(emit: Callable[[Builder, Dim], Value]) -> None:
        solver.edits[node].append(lambda build: node.set_input(1, emit(build, solver.resolve(whole))))

    def roll() -> None:
        by = solver.resolve(rolled(solver, Site(node, 1, 0), whole, int(indices[0]))) if indices[0] else 0
        rebuild(lambda build, n: build.op("Mod", build.arange(by, n + by), build.scalar(n)))

    if len(indices) == size and np.array_equal(indices, (ramp + indices[0]) % size):
        plan: Callable[[], None] = roll
    elif np.array_equal(indices, np.arange(size)[::-1]):
        plan = partial(rebuild, lambda build, n: build.arange(n - 1, -1, -1))
    elif np.array_equal(indices, np.arange(size).repeat(times)):
        plan = partial(rebuild, lambda build, n: build.op("Div", build.arange(0, times * n), np.array(times)))
    else:
        return None
    solver.review(lambda: plan() if solver.varies(whole) else None)
    return times * whole if times > 1 else whole


def _tie_frames(solver: SizeSolver, node: Node, whole: Dim, dims: Shape) -> None:
    """Ties the number of frames to the axis, for indices `frame*hop + offset` as `unfold` makes them."""
    axes = [axis for axis, dim in enumerate(dims) if solver.baked_value(dim) > 1]
    array = solver.probe.array(node.input(1)) if len(axes) == 2 else None
    line = None if array is None else patterns.line_along(array, axes)
    if array is None or line is None or line.base.any() or not line.is_whole:
        return

    def tie(axis: int, other: int, hop: int) -> None:
        frames = (whole - int(array.take(0, axis).max()) - 1) // hop + 1
        if isinstance(solver.resolve(dims[other]), int) and solver.baked_value(frames) == array.shape[axis]:
            solver.equations.equate(dims[axis], frames)
            solver.explained.add(node)

    for axis, other in axes, axes[::-1]:
        hop, length = int(line.steps[axis].item()), array.shape[other]
        if hop > 0:
            solver.default(
                Stage.RESIZES, dims[axis], partial(tie, axis, other, hop), after=(whole, dims[other])
            )
        # A block with a halo on either side. A frame that divides the axis may be a share of it.
        if 1 < hop < length and line.steps[other] == 1 and solver.baked_value(whole) % length:
            solver.default(Stage.LEARNED, dims[other], partial(solver.equations.fix, dims[other]))


def _review_picks(solver: SizeSolver, node: Node, whole: Dim, picks: Info) -> None:
    array, size = solver.probe.array(node.input(1)), solver.baked_value(whole)
    if array is None or not solver.varies(whole) or node in solver.explained:
        return
    if solver.varies(*picks.dims):
        _require_plain(solver, node, array, whole)
        return
    if array.size > _FEW:
        raise solver.decisions.refusal(
            node, f"picks {array.size} fixed positions from an axis of {size}", whole
        )
    old = array.ravel().tolist()
    new = [
        solver.resolve(picked(solver, Site(node, 1, entry), whole, index)) for entry, index in enumerate(old)
    ]

    def edit(build: Builder) -> None:
        node.set_input(1, build.reshape(build.cast(build.vector(new), picks.dtype), array.shape))

    if new != old:
        solver.edits[node].append(edit)


def _require_plain(solver: SizeSolver, node: Node, array: Array, whole: Dim, may_run: bool = True) -> None:
    """Refuses indices that neither stay at the ends of the axis nor run along it from its start."""
    values = patterns.distinct(array)
    runs = may_run and len(values) > 1 and values[0] <= 1 and len(patterns.distinct(np.diff(values))) == 1
    if solver.varies(whole) and not runs and not set(values.tolist()) <= {0, -1}:
        why = f"addresses fixed positions of an axis of {solver.baked_value(whole)}"
        raise solver.decisions.refusal(node, why, whole)


@handles("GatherND", "ScatterND", "GatherElements", "ScatterElements")
def addressed(solver: SizeSolver, op: Op) -> None:
    node, dims, picks = op.node, op.input(0).dims, op.input(1)
    has_tuples = op.name == "GatherND" or op.name == "ScatterND"
    if has_tuples:
        solver.equations.fix(picks.dims[-1])
    if node.input(1) in solver.roles.data or not _holds_literals(solver, node.input(1)):
        return
    if op.name == "GatherND" and _is_adaptive_pool(solver, node, dims):
        for dim in picks.dims:
            solver.equations.fix(dim)
        return

    def columns() -> dict[int, Array]:
        """Returns the indices into each axis."""
        array = solver.probe.array(node.input(1))
        if array is None or not has_tuples:
            return {} if array is None else {op.axis(len(dims)): array}
        return dict(enumerate(np.moveaxis(array, -1, 0), op.attr("batch_dims", 0)))

    def tie(axis: int, own: Dim) -> None:
        """Indices that run along the whole of an axis go on doing so."""
        size = solver.baked_value(own)
        for into, values in columns().items():
            if (
                solver.baked_value(dims[into]) == size
                and (np.moveaxis(values, axis, -1) == np.arange(size)).all()
            ):
                solver.equations.equate(own, dims[into])

    def check() -> None:
        if solver.varies(*dims) and node not in solver.explained:
            for axis, values in columns().items():
                _require_plain(solver, node, values, dims[axis], solver.varies(*picks.dims))

    if op.name == "GatherND" and solver.baked_value(picks.dims[-1]) == 1 and not op.attr("batch_dims"):
        _tie_frames(solver, node, dims[0], picks.dims)
    if has_tuples:
        for axis, own in enumerate(picks.dims[:-1]):
            solver.default(Stage.WHOLE_SLICES, own, partial(tie, axis, own))
    solver.review(check)


def _is_adaptive_pool(solver: SizeSolver, node: Node, dims: Shape) -> bool:
    """Returns whether it gathers the bins of a spelled-out adaptive pool, and if so plans a real one."""
    indices, turn = node.input(1).const, node.input(0).producer
    if indices is None or len(indices.shape) != 5 or turn is None or turn.attrs.get("perm") != (2, 3, 0, 1):
        return False
    array, bins = indices.array(), indices.shape[0:3:2]
    for count, dim, own in zip(bins, dims, (array[:, :, 0, 0, 0], array[0, 0, :, :, -1])):
        size = solver.baked_value(dim)
        starts = np.arange(count)[:, None] * size // count
        if not np.array_equal(own, np.minimum(starts + np.arange(own.shape[1]), size - 1)):
            return False
    # Bins of one size are averaged at once, and others are added up and divided by their sizes.
    last = node
    while not (has_trait(last, "averages") or last.op == "Div"):
        users = [user for user in last.output.uses if user.outputs]
        if not users:
            return False
        last = users[0]
    x = turn.input(0)
    inside = upstream([last.output], lambda other: other is not node) & solver.roles.data
    if last.output.info.shape != (*x.info.dims[:2], *bins) or any(v.producer is None for v in inside):
        return False

    def edit(build: Builder) -> None:
        last.op, last.attrs = "AveragePool", {"kernel_shape": (1, 1)}
        last.set_inputs([x])
        for axis, count in enumerate(bins, 2):
            pool_in_bins(last, axis, count, build)

    solver.edit_if(last, dims, edit)
    return True


def _review_row_starts(solver: SizeSolver, indices: Value, whole: Dim) -> None:
    """Follows indices into rows that were flattened: `last + [0, seq, 2*seq]`."""
    (rows, *inner), add = solver.equations.factors(whole), indices.producer
    if add is None or add.op != "Add" or not isinstance(rows, int) or not solver.varies(*inner):
        return
    length = solver.resolve(solver.equations.merged(inner))

    def edit(slot: int, numbers: Array, build: Builder) -> None:
        add.set_input(slot, build.op("Mul", numbers, build.scalar(length, indices.info.dtype)))

    for slot, value in enumerate(add.inputs):
        starts = None if value is None or value in solver.infos else solver.probe.array(value)
        if starts is not None and np.array_equal(
            starts.ravel(), np.arange(rows) * solver.baked_value(length)
        ):
            solver.explained.add(add)
            solver.edits[add].append(partial(edit, slot, starts // solver.baked_value(length)))
