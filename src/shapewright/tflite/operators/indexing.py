"""Slices, and ops that read or write at indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...dims import Dim
from ...graph import Value, dtypes
from ...ops.slicing import ENDLESS, TO_THE_END, cuts
from ..edit import Edit, updates
from ..file import Operator
from ..view import Call, Unsupported, presents, real_type

Entry = int | Value
Row = tuple[Entry, Entry, int, Entry]
"""The start, the end, the axis and the step of a slice."""


def _sliced(call: Call, rows: list[Row]) -> Value:
    rows = [row for row in rows if (row[0], row[1], row[3]) != (0, TO_THE_END, 1)]
    if _spells_out_sizes(call.operator):
        rows = _without_whole_axes(rows, call.shape(0))
    if not rows:
        return call.op("Identity", call.input(0))
    return call.op("Slice", call.input(0), *[call.vector(column) for column in zip(*rows)])


def _spells_out_sizes(op: Operator) -> bool:
    """Returns whether a slice has a number for every axis, and so also for those that it leaves alone."""
    has_masks = any(getattr(op.options, f"{name}Mask", 0) for name in ("end", "ellipsis", "newAxis"))
    return not has_masks and all(op.input(slot).data is not None for slot in (1, 2))


def _without_whole_axes(rows: list[Row], shape: tuple[int, ...]) -> list[Row]:
    """Leaves out the axes that are listed only because another is cut.

    A slice that cuts nothing, or only one side of a map, may be a crop that cuts more at other sizes.
    """
    whole = {axis for start, end, axis, step in rows if (start, end, step) == (0, shape[axis], 1)}
    cut = {row[2] for row in rows} - whole
    if not cut:
        return rows
    if len(shape) == 4 and not cut.isdisjoint((1, 2)):
        whole -= {1, 2}
    return [row for row in rows if row[2] not in whole]


def _end(call: Call, start: Entry, size: Entry, open_if: Entry) -> Entry:
    """Returns `start + size`, or the end of the axis if `open_if` is -1."""
    if open_if == -1:
        return TO_THE_END
    if isinstance(start, int) and isinstance(size, int):
        return start + size
    end = call.size_op("Add", call.vector([start]), call.vector([size]))
    if isinstance(open_if, int):
        return end
    return call.size_op("Where", call.size_op("Equal", open_if, [-1]), [TO_THE_END], end)


def _cuts_any(edit: Edit) -> bool:
    return any(node.op == "Slice" for node in edit.solved.view.parts[edit.operator].nodes)


@presents("SLICE")
def slice_(call: Call) -> Value:
    pairs = enumerate(zip(call.entries(1), call.entries(2), strict=True))
    return _sliced(call, [(start, _end(call, start, size, size), axis, 1) for axis, (start, size) in pairs])


@updates("SLICE", covers="Slice")
def update_slice(edit: Edit) -> None:
    dims = edit.input_shape()
    if not edit.is_edited() and not _spells_out_sizes(edit.operator):
        return
    taken = {}
    if _cuts_any(edit):
        solved = edit.call("Slice")
        taken = cuts(solved, solved.input(0))
    starts: list[Dim | None] = []
    sizes: list[Dim | None] = []
    for axis, size in enumerate(edit.output_shape):
        first = getattr(taken[axis], "first", None) if axis in taken else 0
        starts.append(first)
        may_be_open = not isinstance(size, int) or (edit.entries(2) or ())[axis : axis + 1] == (-1,)
        sizes.append(-1 if may_be_open and first is not None and first + size == dims[axis] else size)
    edit.set_sizes(1, starts)
    edit.set_sizes(2, sizes)


@presents("STRIDED_SLICE")
def strided_slice(call: Call) -> Value:
    def has(mask: str, index: int) -> bool:
        return bool(call.option(f"{mask}Mask") >> index & 1)

    if call.option("offset"):
        raise Unsupported
    entries = list(zip(call.entries(1), call.entries(2), call.ints(3), strict=True))
    listed = sum(not has("newAxis", i) and not has("ellipsis", i) for i in range(len(entries)))
    rows: list[Row] = []
    axis, dropped, added = 0, list[int](), list[int]()
    for index, (start, end, step) in enumerate(entries):
        if has("ellipsis", index):
            axis += len(call.shape(0)) - listed
            continue
        if has("newAxis", index):
            added.append(axis - len(dropped) + len(added))
            continue
        start = (0 if step > 0 else -1) if has("begin", index) else start
        if has("shrinkAxis", index):
            end, step = _end(call, start, 1, start), 1
            dropped.append(axis)
        elif has("end", index):
            end = TO_THE_END if step > 0 else -TO_THE_END
        rows.append((start, end, axis, step))
        axis += 1
    x = _sliced(call, rows)
    x = call.op("Squeeze", x, dropped) if dropped else x
    return call.op("Unsqueeze", x, added) if added else x


@updates("STRIDED_SLICE", covers="Slice Squeeze Unsqueeze")
def update_strided_slice(edit: Edit) -> None:
    own, dims = edit.operator.options, edit.input_shape()
    if not edit.is_edited() and not _spells_out_sizes(edit.operator):
        return
    rows: dict[int, tuple[Any, Any, Any]] = {}
    made = dims
    if _cuts_any(edit):
        solved = edit.call("Slice")
        starts, made = solved.sizes("starts"), solved.outputs[0].dims
        steps = solved.ints("steps", (1,) * len(starts))
        axes = solved.axes(len(dims), range(len(starts)))
        rows = dict(zip(axes, zip(starts, solved.sizes("ends"), steps)))
    starts, ends, steps = zip(*[rows.get(axis, (0, TO_THE_END, 1)) for axis in range(len(dims))])
    is_open = [
        abs(end) >= ENDLESS if isinstance(end, int) else end == dim and step > 0
        for end, dim, step in zip(ends, dims, steps)
    ]
    edit.set_sizes(1, starts)
    edit.set_sizes(2, [0 if opened else end for end, opened in zip(ends, is_open)])
    edit.set_sizes(3, steps)
    shrinks = own.shrinkAxisMask
    if edit.is_edited("Squeeze") or own.ellipsisMask or own.newAxisMask:
        shrinks = 0
    end_mask = sum(opened << axis for axis, opened in enumerate(is_open)) & ~shrinks
    edit.set_options(beginMask=0, endMask=end_mask, shrinkAxisMask=shrinks, ellipsisMask=0, newAxisMask=0)
    edit.gives(tuple([dim for axis, dim in enumerate(made) if not shrinks >> axis & 1]))


@presents("GATHER")
def gather(call: Call) -> Value:
    x, indices = call.inputs()
    axis, leading = call.option("axis") % len(call.shape(0)), call.option("batchDims")
    if not leading:
        return call.op("Gather", x, indices, axis=axis)
    if axis != leading % len(call.shape(1)):
        raise Unsupported
    return call.op("GatherND", x, call.op("Unsqueeze", indices, [-1]), batch_dims=axis)


@updates("GATHER", covers="Gather")
def update_gather(edit: Edit) -> None:
    if edit.is_edited():
        edit.set_options(axis=edit.call("Gather").integer("axis", 0))


@presents("EMBEDDING_LOOKUP")
def embedding_lookup(call: Call) -> Value:
    return call.op("Gather", call.input(1), call.input(0))


@presents("GATHER_ND")
def gather_nd(call: Call) -> Value:
    return call.op("GatherND", *call.inputs())


@presents("SCATTER_ND")
def scatter_nd(call: Call) -> Value:
    zero = np.zeros((), dtypes.to_numpy(real_type(call.operator.output)))
    blank = call.op("Expand", zero, call.sizes(2))
    return call.op("ScatterND", blank, call.input(0), call.input(1), reduction="add")


@updates("SCATTER_ND", covers="Expand")
def update_scatter_nd(edit: Edit) -> None:
    if edit.is_edited():
        edit.set_sizes(2, edit.output_shape)


@presents("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(call: Call) -> Value:
    """An update along one axis is what lies before it, the update, and what lies after it."""
    x, update = call.input(0), call.input(1)
    axes = [axis for axis, sizes in enumerate(zip(call.shape(0), call.shape(1))) if len(set(sizes)) > 1]
    if len(axes) != 1:
        raise Unsupported
    start = call.vector([call.entries(2)[axes[0]]])
    end = call.size_op("Add", start, call.size_of(update, axes[0]))
    before, after = call.op("Slice", x, [0], start, axes), call.op("Slice", x, end, [TO_THE_END], axes)
    return call.op(
        "Reshape", call.op("Concat", before, update, after, axis=axes[0]), call.size_op("Shape", x)
    )


@updates("DYNAMIC_UPDATE_SLICE", covers="Reshape")
def update_dynamic_update_slice(edit: Edit) -> None:
    edit.gives(edit.input_shape())


@presents("ONE_HOT")
def one_hot(call: Call) -> Value:
    values = call.op("Concat", *[call.op("Reshape", call.input(slot), [1]) for slot in (3, 2)], axis=0)
    return call.op("OneHot", call.input(0), call.input(1), values, axis=call.option("axis"))


@presents("WHERE")
def where(call: Call) -> Value:
    return call.op("Transpose", call.op("NonZero", call.input(0)), perm=(1, 0))


@presents("REVERSE_SEQUENCE")
def reverse_sequence(call: Call) -> Value:
    batch, time = call.option("batchDim"), call.option("seqDim")
    if {batch, time} != {0, 1}:
        raise Unsupported
    return call.op("ReverseSequence", *call.inputs(), batch_axis=batch, time_axis=time)
