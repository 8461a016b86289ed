"""Constant indices into an axis that moves."""

from __future__ import annotations

from functools import partial

import numpy as np

from ...builder import Builder
from ...dims import Dim, Shape
from ...graph import Array, Info, Node, Value
from ...ops import Op
from . import laws
from .positions import anchored, readings_of, rolled_by
from .roles import is_setting
from .survey import Stage, Survey, handles

_FEW = 8


@handles("Gather")
def gather(survey: Survey, op: Op) -> Info | None:
    node, x, picks = op.node, op.input(0), op.input(1)
    axis = op.axis(x.rank)
    whole, indices = x.dims[axis], node.input(1)
    computed = picks.data is not None and len(picks.data) <= _FEW and indices in survey.infos
    if isinstance(whole, int) or computed:
        return None
    if indices in survey.roles.data:
        survey.review(lambda: _row_starts(survey, indices, whole))
        return None
    if not _holds_literals(survey, indices):
        return None
    shift = None if indices.const is None else _roll(indices.const.array(), survey.equations.hint(whole))
    if shift is not None:
        survey.constants[:] = [use for use in survey.constants if use.node is not node]
        survey.review(lambda: _review_roll(survey, node, whole, shift))
        return x
    _tie_frames(survey, node, whole, picks.dims)
    survey.review(lambda: _review_picks(survey, node, whole, picks))
    return None


def _tie_frames(survey: Survey, node: Node, whole: Dim, dims: Shape) -> None:
    """Indices `frame*hop + offset` that run to the end of the axis, as `unfold` makes them.

    Once the length of a frame is known to be fixed, their number follows the axis.
    """
    equations, indices = survey.equations, node.input(1)
    axes = [axis for axis, dim in enumerate(dims) if equations.hint(dim) > 1]
    array = survey.probe.array(indices) if len(axes) == 2 else None
    line = None if array is None else laws.steps_along(array, axes)
    if array is None or line is None or line.base.any() or not line.whole:
        return

    def tie(axis: int, other: int, hop: int) -> None:
        span = int(array.take(0, axis).max()) + 1
        frames = (whole - span) // hop + 1
        if isinstance(equations.resolve(dims[other]), int) and equations.hint(frames) == array.shape[axis]:
            equations.equate(dims[axis], frames)
            survey.explained.add(node)

    for axis, other, step in zip(axes, axes[::-1], line.steps):
        if (hop := int(step.item())) > 0:
            survey.default(
                Stage.RESIZES, dims[axis], partial(tie, axis, other, hop), after=(whole, dims[other])
            )


def _holds_literals(survey: Survey, indices: Value) -> bool:
    """Whether a number in the file ends up among the indices. Those from a Shape follow by themselves."""
    pending, seen = [indices], {indices}
    while pending:
        value = pending.pop()
        node = value.producer
        if value.const is not None or node is None or value not in survey.infos:
            array = survey.probe.array(value)
            if array is None or array.any():
                return True
        elif node.op != "Shape":
            new = {x for x in node.inputs if x is not None and not is_setting(node, x)} - seen
            seen |= new
            pending += new
    return False


def _roll(indices: Array, size: int) -> int | None:
    if (
        indices.shape != (size,)
        or size < 3
        or not np.array_equal(indices, (np.arange(size) + indices[0]) % size)
    ):
        return None
    return int(indices[0] - size * (2 * indices[0] > size))


def _review_roll(survey: Survey, node: Node, whole: Dim, shift: int) -> None:
    if not survey.moves(whole):
        return
    size = survey.equations.resolve(whole)
    by = survey.equations.resolve(rolled_by(survey, node, whole, shift % survey.equations.hint(whole), shift))

    def edit(build: Builder) -> None:
        node.set_input(1, build.op("Mod", build.arange(by, size + by), build.scalar(size)))

    survey.edits[node].append(edit)


def _review_picks(survey: Survey, node: Node, whole: Dim, picks: Info) -> None:
    if not survey.moves(whole) or node in survey.explained:
        return
    array, size = survey.probe.array(node.input(1)), survey.equations.hint(whole)
    if array is None or survey.moves(*picks.dims):
        return _require_plain(survey, node, array, whole)
    if array.size > _FEW:
        raise survey.ledger.refusal(node, f"picks {array.size} fixed positions from an axis of {size}", whole)
    old = array.ravel().tolist()
    new = [survey.equations.resolve(_picked(survey, node, whole, index)) for index in old]

    def edit(build: Builder) -> None:
        node.set_input(1, build.reshape(build.cast(build.vector(new), picks.dtype), array.shape))

    if new != old:
        survey.edits[node].append(edit)
    return None


def _picked(survey: Survey, node: Node, whole: Dim, index: int) -> Dim:
    size = survey.equations.hint(whole)
    known = index if -2 <= index <= 0 else anchored(survey, whole, index % size)
    if known is None:
        readings = list(readings_of(survey, whole, index % size).items())
        first = 1 if index < 0 or index == size - 1 else 2 if index == size // 2 else 0
        readings.insert(0, readings.pop(first))
        unclear = f"picks position {index} of {size}, which may be fixed, from the end, or a share"
        known = readings[survey.ledger.guess("pick", node, unclear, [text for text, _ in readings], whole)][1]
    gap = survey.equations.resolve(known - whole)
    return gap if isinstance(gap, int) else known


def _require_plain(survey: Survey, node: Node, array: Array | None, whole: Dim) -> None:
    """Indices may stay at either end of the axis, or run along it from its start."""
    size = survey.equations.hint(whole)
    if array is None or not survey.moves(whole) or not array.size:
        return
    values = laws.distinct(array)
    runs = len(values) > 1 and values[0] <= 1 and len(set(np.diff(values).tolist())) == 1
    if not runs and not set(values.tolist()) <= {0, -1}:
        raise survey.ledger.refusal(node, f"addresses fixed positions of an axis of {size}", whole)


@handles("GatherND", "ScatterND", "GatherElements", "ScatterElements")
def addressed(survey: Survey, op: Op) -> None:
    node, dims, picks = op.node, op.input(0).dims, op.input(1)
    if op.name.endswith("ND"):
        survey.equations.fix(picks.dims[-1])
    if node.input(1) in survey.roles.data or not _holds_literals(survey, node.input(1)):
        return

    def tie(axis: int, own: Dim) -> None:
        """Indices that run along the whole of an axis go on doing so."""
        array, size = survey.probe.array(node.input(1)), survey.equations.hint(own)
        for column in range(array.shape[-1]) if array is not None and op.name.endswith("ND") else ():
            assert array is not None
            whole, run = dims[column + op.attr("batch_dims", 0)], np.moveaxis(array[..., column], axis, -1)
            if survey.equations.hint(whole) == size and (run == np.arange(size)).all():
                survey.equations.equate(own, whole)

    if op.name == "GatherND" and survey.equations.hint(picks.dims[-1]) == 1 and not op.attr("batch_dims"):
        _tie_frames(survey, node, dims[0], picks.dims)
    for axis, own in enumerate(picks.dims[:-1]):
        survey.default(Stage.WHOLE_SLICES, own, partial(tie, axis, own))

    def check() -> None:
        array = (
            survey.probe.array(node.input(1))
            if survey.moves(*dims) and node not in survey.explained
            else None
        )
        if array is None:
            return
        columns = {op.axis(len(dims)): array} if "Elements" in op.name else {}
        for column in () if columns else range(array.shape[-1]):
            columns[column + op.attr("batch_dims", 0)] = array[..., column]
        for axis, values in columns.items():
            _require_plain(survey, node, values, dims[axis])
            if survey.moves(dims[axis]) and values.max(initial=0) > 0 and not survey.moves(*picks.dims):
                raise survey.ledger.refusal(
                    node, "addresses fixed positions of an axis that moves", dims[axis]
                )

    survey.review(check)


def _row_starts(survey: Survey, indices: Value, whole: Dim) -> None:
    """Indices into rows that were flattened: `last + [0, seq, 2*seq]`."""
    (rows, *inner), add = survey.equations.factors(whole), indices.producer
    if add is None or add.op != "Add" or not isinstance(rows, int) or not survey.moves(*inner):
        return
    length = survey.equations.merged(inner)
    for slot, value in enumerate(add.inputs):
        starts = None if value is None or value in survey.infos else survey.probe.array(value)
        numbers = np.arange(rows)
        if starts is not None and np.array_equal(starts.ravel(), numbers * survey.equations.hint(length)):
            numbers = numbers.reshape(starts.shape).astype(starts.dtype)

            def edit(build: Builder, slot: int = slot, numbers: Array = numbers) -> None:
                step = build.scalar(survey.equations.resolve(length), indices.info.dtype)
                add.set_input(slot, build.op("Mul", numbers, step))

            survey.explained.add(add)
            survey.edits[add].append(edit)
