"""Slice, Gather, Split, Concat and Pad."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ...builder.editing import made_by, sole_producer
from ...builder.emitter import is_static
from ...dims import Dim, Expr, Shape
from ...graph import Node, Unknown, Value, dtypes
from ...ops.call import elements
from ...ops.joining import padding
from ...ops.layout import REGROUPING
from ...ops.slicing import Cut, cuts
from ..rewrite_builder import RewriteBuilder
from ..table import CONSTANT, Replacement, rewrite
from .broadcasts import seed_of

_MAX_PARTS = 64
_SPLITTABLE = (dtypes.FLOAT, dtypes.FLOAT16, dtypes.DOUBLE, dtypes.INT64, dtypes.INT32)


def _axis(node: Node) -> int:
    return int(node.attrs.get("axis", int(node.op == "Concat"))) % (node.input(0).info.rank or 1)


def taken_by(build: RewriteBuilder, node: Node) -> dict[int, Cut]:
    """What a Slice, or a Gather of one index, takes from each axis that it changes."""
    if node not in build.cuts:
        x, op = node.input(0).info, build.inference.call(node)
        found: dict[int, Any] = {}
        if node.op == "Slice":
            found = cuts(op, x)
        elif (
            isinstance(index := node.input(1).info.data, tuple) and len(index) == 1 and type(index[0]) is int
        ):
            size = x.dims[_axis(node)]
            found = {_axis(node): Cut(index[0] + size if index[0] < 0 else index[0], 1, 1)}
        if not found or None in found.values():
            raise Unknown
        simplify = build.facts.simplify
        found = {
            axis: Cut(simplify(first), simplify(count), step) for axis, (first, count, step) in found.items()
        }
        build.cuts[node] = {
            axis: part
            for axis, part in found.items()
            if part.count != x.dims[axis] or (part.step < 0 and x.dims[axis] != 0)
        }
    return build.cuts[node]


def _run(build: RewriteBuilder, node: Node) -> tuple[int, Dim, Dim] | None:
    """The axis, start and stop of a node that takes adjacent elements along one axis."""
    try:
        taken = taken_by(build, node) if node.op in ("Slice", "Gather") else {}
    except Unknown:
        return None
    for axis, (first, count, step) in taken.items():
        if len(taken) == 1 and step == 1:
            return axis, first, first + count
    return None


@rewrite("Slice", "Gather")
def drop_whole_slice(build: RewriteBuilder, node: Node) -> Value | None:
    """x[:] == x, and taking the only element of an axis is a Reshape."""
    sizes = zip(node.input(0).info.dims, node.output.info.dims) if node.op == "Slice" else ()
    if any(isinstance(old, int) and isinstance(new, int) and old != new for old, new in sizes):
        return None
    return None if taken_by(build, node) else build.reshape(node.input(0), node.output.info.dims)


@rewrite("Slice", after=["Slice"])
def merge_slices(build: RewriteBuilder, node: Node) -> Value | None:
    """x[a:b][:, c:d] == x[a:b, c:d], and x[a:b][c:d] == x[a+c:a+d] where the bounds are numbers."""
    inner = made_by(node.input(0), "Slice")
    if inner is None:
        return None
    first, second = spelled_bounds(build, inner), spelled_bounds(build, node)
    is_shared = len(inner.output.uses) > 1
    if is_shared and not first.keys() & second.keys():
        return None
    for axis in first.keys() & second.keys():
        a, b = taken_by(build, inner)[axis], taken_by(build, node)[axis]
        start, step = a.first + a.step * b.first, a.step * b.step
        if min(a.step, b.step) < 0 or not is_static([start, b.count]):
            return None
        second[axis] = start, start + step * b.count, step
    merged = dict(sorted((first | second).items()))
    starts, ends, steps = zip(*merged.values())
    if not is_static(starts + ends) and is_shared:
        return None
    return build.like(node, inner.input(0), starts=starts, ends=ends, axes=tuple(merged), steps=steps)


def spelled_bounds(build: RewriteBuilder, node: Node) -> dict[int, tuple[Any, ...]]:
    """The start, end and step that a Slice spells for each axis that it changes."""
    op, taken = build.inference.call(node), taken_by(build, node)
    starts = op.dims("starts")
    axes = op.axes(node.input(0).info.rank, range(len(starts)))
    spelled = zip(starts, op.dims("ends"), op.ints("steps", (1,) * len(starts)))
    return {axis: bounds for axis, bounds in zip(axes, spelled) if axis in taken}


@rewrite("Slice", "Gather", after=["Concat"])
def take_from_concat(build: RewriteBuilder, node: Node) -> Value | None:
    """Concat(a, b)[:len(a)] == a"""
    concat = made_by(node.input(0), "Concat")
    run = _run(build, node) if concat else None
    if concat is None or run is None or run[0] != _axis(concat):
        return None
    axis, start, stop = run
    parts = [concat.input(index) for index in range(len(concat.inputs))]
    if any(part.info.rank != concat.output.info.rank for part in parts):
        return None
    edges = list(accumulate([part.info.dims[axis] for part in parts], initial=0))
    for part, low, high in zip(parts, edges, edges[1:]):
        if (low, high) == (start, stop):
            return build.reshape(part, node.output.info.dims)
        margins = start - low, high - stop, stop - start
        if node.op == "Slice" and all(isinstance(margin, int) and margin >= 0 for margin in margins):
            return build.slice(part, axis, start - low, stop - low)
    return None


@rewrite("Gather")
def gather_as_slice(build: RewriteBuilder, node: Node) -> Value | None:
    """x[arange(a, b)] == x[a:b] for indices that are not negative, and x[arange(len(x))] == x."""
    x, indices = node.input(0), node.input(1)
    axis, size = _axis(node), x.info.dims[_axis(node)]
    if isinstance(size, int) and size and indices.info.data == tuple(range(min(size, 129))):
        return build.reshape(x, node.output.info.dims) if len(indices.info.data or ()) == size else None
    arange = sole_producer(indices, "Range")
    if arange is None or arange.input(2).info.data != (1,):
        return None
    start, stop = [(arange.input(index).info.data or (None,))[0] for index in (0, 1)]
    if not isinstance(start, int | Expr) or not isinstance(stop, int | Expr):
        return None
    is_forward = build.facts.le(0, start) and build.facts.le(0, stop)
    return build.slice(x, axis, start, stop) if is_forward else None


@rewrite("Slice", "Gather")
def split_once(build: RewriteBuilder, node: Node) -> Replacement:
    """x[:a], x[a:b], x[b:] == Split(x)"""
    x = node.input(0)
    run = _run(build, node) if 1 < len(x.uses) <= _MAX_PARTS else None
    if run is None or not is_static([*run, x.info.dims[run[0]]]):
        return None
    axis, parts = run[0], dict[Dim, tuple[Dim, Node]]()
    for user in (node, *[user for user in x.uses if user in build.waiting and user.inputs[0] is x]):
        other = _run(build, user)
        if other and other[0] == axis and is_static(other) and other[1] != other[2] and _can_split(user):
            parts.setdefault(other[1], (other[2], user))
    edges: list[Dim] = [0]
    while edges[-1] in parts:
        edges.append(parts[edges[-1]][0])
    users = [parts[edge][1] for edge in edges[:-1]]
    if edges[-1] != x.info.dims[axis] or node not in users or len(users) < 2:
        return None
    sizes = tuple([stop - start for start, stop in pairwise(edges)])
    pieces = build.ops("Split", len(users), x, axis=axis, split=sizes)
    return {user.output: build.reshape(piece, user.output.info.dims) for user, piece in zip(users, pieces)}


def _can_split(node: Node) -> bool:
    """A Gather drops its axis, which costs a node unless a regrouping follows anyway."""
    if node.output.info.dtype not in _SPLITTABLE:
        return False
    return node.output.info.rank == node.input(0).info.rank or all(
        u.op in REGROUPING for u in node.output.uses
    )


@rewrite("Split")
def drop_single_split(build: RewriteBuilder, node: Node) -> Value | None:
    """Split(x) into one part == x"""
    return node.input(0) if len(node.outputs) == 1 else None


@rewrite("Concat")
def shorten_concat(build: RewriteBuilder, node: Node) -> Value | None:
    """Concat(Concat(a, b), empty, c) == Concat(a, b, c), and the parts of x in their order are x."""
    axis, parts = _axis(node), list[Value]()
    for value in map(node.input, range(len(node.inputs))):
        inner = sole_producer(value, "Concat")
        is_short = inner and len(inner.inputs) + len(node.inputs) <= _MAX_PARTS
        if inner and is_short and _axis(inner) == axis and node.inputs.count(value) == 1:
            parts += map(inner.input, range(len(inner.inputs)))
        elif value.info.dims[axis : axis + 1] != (0,):
            parts.append(value)
    whole = parts and _whole(build, parts, axis)
    if whole and whole.info.shape == node.output.info.shape:
        return whole
    if not parts or parts == list(node.inputs) or parts[0].info.rank != node.output.info.rank:
        return None
    return build.concat(parts, axis)


def _whole(build: RewriteBuilder, parts: list[Value], axis: int) -> Value | None:
    first = made_by(parts[0], "Split", "Slice")
    if first is None or first.op == "Split":
        return first.input(0) if first and list(first.outputs) == parts and _axis(first) == axis else None
    edge: Dim = 0
    for part in parts:
        node = made_by(part, "Slice")
        run = node and node.inputs[0] is first.inputs[0] and _run(build, node)
        if not run or run[:2] != (axis, edge):
            return None
        edge = run[2]
    return first.input(0)


@rewrite("Pad")
def drop_empty_pad(build: RewriteBuilder, node: Node) -> Value | None:
    """Pad(x, 0) == x"""
    return None if padding(build.inference.call(node), node.input(0).info.rank) else node.input(0)


def _counts_along(build: RewriteBuilder, x: Value, shape: Shape, axis: int) -> bool:
    """Whether each element of `x`, broadcast to `shape`, is its own index along `axis`."""
    if shape[axis] == 1:
        return build.fill(seed_of(build, x) or x) == 0
    dims = (1,) * (len(shape) - x.info.rank) + x.info.dims
    if dims[axis] != shape[axis]:
        return False
    if node := made_by(x, "Expand"):
        return _counts_along(build, node.input(0), shape, axis)
    if any(dim != 1 for dim in dims[:axis] + dims[axis + 1 :]):
        return False
    while node := made_by(x, *REGROUPING):
        x = node.input(0)
    if node := made_by(x, "Range"):
        return (node.input(0).info.data, node.input(2).info.data) == ((0,), (1,))
    return x.const is not None and bool((x.const.array().reshape(-1) == np.arange(x.const.size)).all())


def _is_every_index(indices: Value, shape: Shape) -> bool:
    """Returns whether a constant holds the index of each position along the first axes of `shape`."""
    *sizes, count = indices.info.dims
    if indices.const is None or tuple(sizes) != shape[: len(sizes)] or count != len(sizes):
        return False
    return np.array_equal(indices.const.array(), np.moveaxis(np.indices(indices.const.shape[:-1]), 0, -1))


@rewrite("ScatterND", after=["Concat", CONSTANT])
def overwrite_everything(build: RewriteBuilder, node: Node) -> Value | None:
    """After x[...] = y, x == y. Exporters spell that with a grid of every index."""
    x, grid, updates = node.input(0), made_by(node.input(1), "Concat"), node.input(2)
    if node.attrs.get("reduction", "none") != "none" or x.info.dims != updates.info.dims:
        return None
    if grid is None:
        return (
            updates if node.input(1).info.rank > 1 and _is_every_index(node.input(1), x.info.dims) else None
        )
    shape = x.info.dims[: len(grid.inputs)]
    for axis, part in enumerate(map(grid.input, range(len(grid.inputs)))):
        if part.info.dims != (*shape, 1) or _axis(grid) != len(shape):
            return None
        stacked = made_by(part, *REGROUPING)
        if stacked and stacked.input(0).info.shape == shape:
            if not _counts_along(build, stacked.input(0), shape, axis):
                return None
        elif not _counts_along(build, part, (*shape, 1), axis):
            return None
    return updates


@rewrite("Resize", "Upsample")
def drop_idle_resize(build: RewriteBuilder, node: Node) -> Value | None:
    """Resize(x) by a scale of 1 == x, unless it crops or shifts."""
    op, x = build.inference.call(node), node.input(0)
    if x.info.dims != node.output.info.dims or op.attr("coordinate_transformation_mode", "").startswith(
        "tf_"
    ):
        return None
    scales = elements(op.input(1)) if op.opset == 10 else op.entries("scales")
    is_stretched = op.attr("keep_aspect_ratio_policy", "stretch") == "stretch"
    return x if is_stretched and all(scale == 1 for scale in scales) else None
