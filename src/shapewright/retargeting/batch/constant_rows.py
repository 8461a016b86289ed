"""Whether the baked rows of a value that no row's data reaches are all alike."""

from __future__ import annotations

import numpy as np

from ...graph import Array, Node, Value
from ...inference import Inference
from ...inference.rows import BatchPlace
from ...ops import has_trait
from ..probing import Probe
from .places import offset, places_at, size_at
from .row_offsets import compact
from .search import CannotBatch
from .strategies import covering_lanes


def steps_between_rows(probe: Probe, node: Node, value: Value, place: BatchPlace, baked: int) -> Array | None:
    """By how much each row of `value` exceeds the one before. None if alike; refuses if irregular."""
    array = probe.array(value)
    if array is None:
        if _is_repeated(probe, value, place, baked):
            return None
        why = f'takes "{value.name}", which has a part for each row but is no batched input or constant'
        raise CannotBatch(node, why, "name the batch in every input that has it, with --input")
    if not array.size:
        return None
    rows = _by_row(probe, array, place, baked)
    axis, first = place.axis, rows.take([0], place.axis + 1)
    if _are_alike(rows, place):
        return None
    if rows.dtype.kind in "if" and not place.ragged:
        step = rows.take([1], axis + 1) - first
        if np.array_equal(rows, first + step * np.arange(baked).reshape(-1, 1)):
            steps = compact(step.reshape(*array.shape[:axis], -1, *array.shape[axis + 1 :]))
            if steps.shape[axis] == 1:
                return steps
    raise CannotBatch(node, f'takes "{value.name}", which differs between the baked rows')


def _by_row(probe: Probe, array: Array, place: BatchPlace, baked: int) -> Array:
    count = array.shape[place.axis] if place.ragged else baked
    return array.reshape(*array.shape[: place.axis], probe.size(place.outer), count, -1)


def _are_alike(rows: Array, place: BatchPlace) -> bool:
    first = np.broadcast_to(rows.take([0], place.axis + 1), rows.shape)
    return np.array_equal(rows, first, equal_nan=rows.dtype.kind == "f")


def _is_repeated(probe: Probe, value: Value, place: BatchPlace, baked: int) -> bool:
    """Follows the axis back through lanes, to where one value was spread over it, as a shared timestep is."""
    pending, seen = [(value, place)], set()
    while pending:
        value, place = step = pending.pop()
        if step in seen or size_at(value.info.shape or (), place.axis) == 1:
            continue
        seen.add(step)
        if (array := probe.array(value)) is not None:
            if array.size and not _are_alike(_by_row(probe, array, place, baked), place):
                return False
        elif (sources := _sources(probe.inference, value, place, baked)) is None:
            return False
        else:
            pending += sources
    return True


def _sources(
    inference: Inference, value: Value, place: BatchPlace, baked: int
) -> list[tuple[Value, BatchPlace]] | None:
    node = value.producer
    if (
        node is None
        or node.graphs
        or has_trait(node, "random")
        or any(x and x.info.shape is None for x in node.inputs)
    ):
        return None
    if has_trait(node, "regroups") or node.op == "Tile":
        x = node.input(0)
        if node.op == "Tile":
            same = x.info.dims[place.axis] in (1, value.info.dims[place.axis])
            return [(x, place)] if same else None
        found = places_at(x.info.dims, offset(value.info.dims, place), baked)
        return [(x, found[0])] if found else None
    for lane in covering_lanes(inference.call(node), ()):
        if lane.outputs[node.outputs.index(value)] == place.axis:
            pairs = zip(node.inputs, lane.inputs)
            return [(x, place._replace(axis=axis)) for x, axis in pairs if x is not None and axis is not None]
    return None
