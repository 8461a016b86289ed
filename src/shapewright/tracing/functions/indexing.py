"""Reading by an index: slices give views, and arrays of positions give copies."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...dims import Shape, at_most, equal
from ...errors import ShapeError
from ...graph import Value
from ..arrays import Traced
from ..dispatch import traces
from ..memory import Layout, Lens
from ..operands import array_of, axis_of, dim_of, dtype_of, is_sequence, require_option, shape_of, value_of
from ..sizes import Size, size_of
from ..tape import build, tape
from .layout import common_shape, flatten, stretched
from .slices import WHOLE, Pick, Span, put, take


def _is_position(entry: Any) -> bool:
    """Whether it is one whole number that the sizes determine."""
    if isinstance(entry, Traced) and entry.known is None:
        return entry.is_scalar and entry.dtype.kind in "iu" and entry.entries() is not None
    return isinstance(entry, Size | int | np.integer) and not isinstance(entry, bool)


def _is_basic(entry: Any) -> bool:
    return entry is None or entry is Ellipsis or isinstance(entry, slice) or _is_position(entry)


def _axes_taken(entry: Any) -> int:
    if _is_basic(entry):
        return int(entry is not None and entry is not Ellipsis)
    if dtype_of(entry).kind not in "biu" and np.size(entry) != 0:
        raise ShapeError(f"needs integers or booleans for an index, not {dtype_of(entry)}")
    if dtype_of(entry).kind == "b" and not np.ndim(entry):
        raise ShapeError("needs a mask with at least one axis")
    return int(np.ndim(entry)) if dtype_of(entry).kind == "b" else 1


def spelled_out(index: Any, shape: Shape) -> list[Any]:
    """An entry for each axis, with `...` kept where it was, and a mask as the positions that it selects."""
    entries = list(index) if isinstance(index, tuple) else [index]
    spare = len(shape) - sum(map(_axes_taken, entries))
    ellipses = sum(entry is Ellipsis for entry in entries)
    if spare < 0 or ellipses > 1:
        raise ShapeError(
            "has more than one ..." if spare >= 0 else f"has too many indices for rank {len(shape)}"
        )
    spelled: list[Any] = []
    axis = 0
    for entry in entries:
        if entry is Ellipsis:
            spelled += [entry, *[slice(None)] * spare]
        elif _is_basic(entry) or dtype_of(entry).kind != "b":
            spelled.append(entry)
        else:
            for size, wanted in zip(array_of(entry).dims, shape[axis:]):
                tape().require(equal(size, wanted), "a mask of the array's own shape")
            spelled += np.nonzero(entry)
        axis += spare if entry is Ellipsis else _axes_taken(entry)
    return spelled + [slice(None)] * (0 if ellipses else spare)


def _pick(entry: Any) -> Pick:
    if not isinstance(entry, slice):
        return None if entry is None else dim_of(entry)
    start, stop, step = (
        None if part is None else dim_of(part) for part in (entry.start, entry.stop, entry.step)
    )
    if step == 0:
        raise ShapeError("needs a step that is not 0")
    return Span(start, stop, 1 if step is None else step)


def picks_of(entries: Sequence[Any]) -> tuple[Pick, ...] | None:
    """None if the index holds an array."""
    return tuple([_pick(x) for x in entries if x is not Ellipsis]) if all(map(_is_basic, entries)) else None


def view_of(x: Traced, picks: tuple[Pick, ...]) -> Traced:
    cuts = [pick for pick in picks if pick is not None]
    first = next((axis for axis, pick in enumerate(cuts) if isinstance(pick, Span)), len(cuts))
    is_block = all(pick == WHOLE for pick in cuts[first + 1 :]) and all(
        pick.step == 1 for pick in cuts if isinstance(pick, Span)
    )
    lens = Lens(partial(take, picks), partial(put, picks), picks)
    return x.view_by(lens, x.layout if is_block else max(x.layout, Layout.GAPPED))


@traces(operator.getitem)
def getitem(a: Any, index: Any) -> Traced:
    x = array_of(a)
    entries = spelled_out(index, x.dims)
    picks = picks_of(entries)
    if picks is None:
        value = look_up(x.value, entries)
        is_dense = (
            x.layout is not Layout.ANY and not _is_basic(entries[0]) and x.ndim > 1 and _is_flat(entries)
        )
        return Traced(
            value, Layout.DENSE if is_dense or value.info.rank < 2 else Layout.ANY, not value.info.rank
        )
    if all(map(_is_position, entries)):
        return Traced(take(picks, x.value), is_scalar=True)
    return view_of(x, picks)


def _is_flat(entries: Sequence[Any]) -> bool:
    """Whether the arrays among them are in C order, since NumPy lays the result out like them."""
    return all(_is_basic(entry) or array_of(entry).layout is not Layout.ANY for entry in entries)


def look_up(x: Value, entries: Sequence[Any]) -> Value:
    """An index that holds arrays. Beside an array, a number counts as one too."""
    is_array = [not _is_basic(entry) or _is_position(entry) for entry in entries]
    places = [place for place, flag in enumerate(is_array) if flag]
    is_together = places[-1] - places[0] == len(places) - 1
    kept = [(entry, flag) for entry, flag in zip(entries, is_array) if entry is not Ellipsis]
    x = take(tuple([WHOLE if flag else _pick(entry) for entry, flag in kept]), x)
    axes = [axis for axis, (_, flag) in enumerate(kept) if flag]
    positions = [value_of(entry, np.dtype(np.int64)) for entry, flag in kept if flag]
    if len(axes) == 1:
        return build().op("Gather", x, positions[0], axis=axes[0])
    shape = common_shape(list(map(shape_of, positions)))
    columns = [build().reshape(stretched(position, shape), (*shape, 1)) for position in positions]
    x = build().transpose(x, [*axes, *[axis for axis in range(x.info.rank) if axis not in axes]])
    result = build().op("GatherND", x, build().concat(columns, len(shape)))
    order, before = list(range(result.info.rank)), axes[0] if is_together else 0
    rank = len(shape)
    return build().transpose(result, order[rank : rank + before] + order[:rank] + order[rank + before :])


@traces(np.take)
def take_(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Value:
    require_option("mode", mode, "raise", "clip", "wrap")
    x = flatten(a) if axis is None else value_of(a)
    axis = axis_of(axis or 0, x.info.rank)
    if dtype_of(indices).kind == "f" and (not is_sequence(indices) or len(indices)):
        raise ShapeError(f"needs integers for an index, not {dtype_of(indices)}")
    positions: Any = Traced(value_of(indices, np.dtype(np.int64)))
    size = shape_of(x)[axis]
    if mode != "raise":
        tape().require(at_most(1, size), "an axis that is not empty")
        positions = positions % size_of(size) if mode == "wrap" else np.clip(positions, 0, size_of(size - 1))
    return build().op("Gather", x, positions.value, axis=axis)


@traces(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Value:
    x, positions = flatten(arr) if axis is None else value_of(arr), value_of(indices, np.dtype(np.int64))
    axis = axis_of(axis or 0, x.info.rank)
    if positions.info.rank != x.info.rank or dtype_of(indices).kind not in "iu":
        raise ShapeError("needs integer indices of the array's own rank")
    others = common_shape([(*dims[:axis], 1, *dims[axis + 1 :]) for dims in map(shape_of, (x, positions))])
    return build().op(
        "GatherElements", build().expand(x, others), build().expand(positions, others), axis=axis
    )
