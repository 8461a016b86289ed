"""Tables that repeat their entries: uniform ones, the masks of shifted windows, and functions of distance."""

from __future__ import annotations

from functools import partial

import numpy as np

from ....builder import Builder
from ....dims import Dim, Shape, at_most
from ....graph import Array, Value, dtypes
from ....ops import has_trait
from .. import patterns
from ..neighbours import attention_after
from .coordinates import emit_line, with_box_sizes
from .table import Emit, Option, Table, floats, positions

_SMALLEST_WINDOW = 9
"""It has more entries than a point or a box."""


def _may_be_window(table: Table) -> bool:
    """Returns whether it has an entry for each query and key of a sequence that attends to itself."""
    solver, (*_, rows, columns) = table.solver, (1, 1, *table.shape)
    attention = None if table.is_on_map or not solver.varies(columns) else attention_after(table.node)
    if attention is None:
        return False
    *_, queries, _ = 1, 1, *(solver.info(attention.input(0)).shape or ())
    lengths_in = solver.decisions.lengths_in
    return solver.baked_value(queries) == solver.baked_value(rows) and lengths_in(rows) <= lengths_in(columns)


def uniform(table: Table) -> Emit:
    """A constant that is the same at every position."""
    solver, array = table.solver, table.least

    def emit(build: Builder) -> Value:
        return build.constant(array)

    if not solver.varies(*table.dims):  # a class token before the patches
        return emit
    if array.size == 1 and array.flat[0] in (0, 1) and _may_be_window(table):
        keys = table.array.shape[-1]
        what = f"which masks nothing but may be a window as long as {keys}"
        table.may_extend("mask", what, {table.shape[-1]: keys})
        return emit
    table.forced("repeats a uniform constant")
    factors = [factor for dim in table.dims for factor in (dim, *solver.equations.factors(dim))]
    for dim in map(solver.resolve, factors):
        size = table.size(dim)
        is_mean = array.dtype.kind == "f" and np.allclose(array.astype(float) * size, 1, rtol=1e-3)
        if is_mean and size > 2 and solver.varies(dim) and not has_trait(table.node, "joins"):

            def divided(build: Builder, dim: Dim = dim) -> Value:
                share = build.op("Reciprocal", build.scalar(dim, dtypes.FLOAT))
                return build.expand(build.cast(share, dtypes.from_numpy(array.dtype)), array.shape)

            options = [Option("mean", f"holds 1/`{dim}`", divided), Option("keep", "keeps its values", emit)]
            return table.choose("weights", f"which holds 1/{size} and has an axis of that size", options)
    cells = table.viewed([factor for dim in table.dims for factor in solver.equations.factors(dim)])
    return with_box_sizes(cells, array, emit)


def shifted_windows(table: Table) -> Emit | None:
    """A constant that differs only in the last window of each axis, where a shift has joined two borders."""
    array, solver = table.least, table.solver
    tails = {axis: array.shape[axis] - patterns.changes(array, axis)[0] for axis in table.axes}
    first = patterns.part(array, table.axes)
    is_mask = first.size >= _SMALLEST_WINDOW and len(patterns.distinct(first)) == 1
    is_mask = is_mask and not patterns.looks_learned(array)
    is_clear = all(tail == 1 and (is_mask or array.shape[axis] > 2) for axis, tail in tails.items())
    if not is_clear and not patterns.is_region_labels(array):
        return None
    table.forced("repeats all but the last window of a constant")
    if not solver.decisions.may_assume(table.node):  # some models do not shift a single window
        for axis, dim in table.axes.items():
            solver.decisions.guard(table.node, at_most(tails[axis] + 1, dim))

    def emit(build: Builder) -> Value:
        short = array
        for axis, tail in tails.items():
            short = patterns.part(short, [axis], -tail - 1, None)
        x = build.constant(short)
        for axis, dim in table.axes.items():
            before = build.facts.max(dim - tails[axis], 0)
            start = 1 - before - dim * (1 - build.facts.min(before, 1))  # a single window is a first one
            index = build.op("Relu", floats(build, build.arange(start, start + dim)))
            x = build.op("Gather", x, build.cast(index, dtypes.INT64), axis=axis)
        return x

    return emit


def distances(table: Table) -> Emit | None:
    """A function of row - column: a causal mask, a sliding window, a bias, buckets of distances."""
    array, axis = np.atleast_2d(table.least), max(*table.axes, 1) - 1
    is_step = list(table.axes) == [table.array.ndim - 1] and _hides_oldest(array) and _may_be_window(table)
    values = patterns.by_distance(array, axis) if is_step or list(table.axes) == [axis, axis + 1] else None
    if values is None or (table.is_on_map and not patterns.is_mask(values)):
        return None
    *_, rows, columns = 1, *table.shape[: axis + 2]
    height, width = array.shape[axis : axis + 2]
    is_mask, line = patterns.is_mask(values), patterns.line_along(values, [axis])
    # Queries come after a cache, unless the mask's edge starts in the top left corner.
    edges = np.array(patterns.changes(values, axis)) - (width - 0.5)
    at_top = is_mask and (abs(edges) < 1).any() and not (abs(edges + width - height) < 2).any()
    zero = width - 1 if at_top and not is_step else height - 1 + columns - rows
    cut, what = table.cut("first" if zero == width - 1 else "last"), "a pattern that may change further out"

    def by_index(line: patterns.Line | None, zero: Dim, build: Builder) -> Value:
        """Emits entry `zero + row - column` of the values, which go on as a line, or as the outermost."""
        if is_mask and array.size == height * width and array.ndim == axis + 2 and len(edges) in (1, 2):
            band = _band(build, values.ravel(), zero, (*[1] * axis, rows, columns))
            if band is not None:
                return band
        rank = values.ndim + 1 if line else axis + 2
        down, across = positions(build, zero, rows, axis, rank), positions(build, 0, columns, axis + 1, rank)
        index = build.op("Sub", down, across)
        if line is not None:
            base, step = np.expand_dims(line.base, axis), np.expand_dims(line.steps[axis], axis)
            return emit_line(build, patterns.Line(base, {0: step}), {0: index}, values.dtype)
        last = np.array(values.shape[axis] - 1, np.float32)  # old opsets clip only floats
        clipped = build.op("Min", build.op("Relu", floats(build, index)), last)
        return build.op("Gather", values, build.cast(clipped, dtypes.INT64), axis=axis)

    if is_mask and rows == columns and height > 2 and edges.tolist() == [-0.5, 0.5]:
        table.forced("marks the diagonal alone")
        return partial(by_index, None, zero)
    if is_mask and edges.tolist() == [-0.5] and _is_window_apart(table):
        table.forced("carries on a causal mask that has no room for a window")
        return partial(by_index, None, zero)
    if is_mask:
        return partial(by_index, None, zero) if table.may_extend("mask", what) else cut.emit
    if values.dtype.kind in "iu" and line and values.min() == 0:  # row - column + n - 1, or the reverse
        start = columns - 1 if values.flat[0] == 0 else height + width - 1 - rows
        shifted = Option("from 0", "counts its distances from 0", partial(by_index, line, start))
        options = [shifted, cut._replace(what="keeps the index of each distance")]
        return table.choose("distances", "whose offset may be the length", options, self_check=True)
    steps = np.abs(np.diff(values.astype(float), axis=axis)).max()
    if width & (width - 1) and np.isclose(steps * width, 1):  # ALiBi's slopes are powers of two
        return table.choose("distances", f"whose steps of 1/{width} may follow the length", [cut])
    if line is not None:
        return partial(by_index, line, zero) if table.may_extend("ramp", what) else cut.emit
    table.solver.decisions.bound(table.node, "cuts a table of distances", table.limits, table.takes(what))
    return cut.emit


def _band(build: Builder, values: Array, zero: Dim, shape: Shape) -> Value | None:
    """Emits a mask with one or two edges by comparing positions, which is faster than a lookup."""
    edges, (*lead, rows, columns) = patterns.changes(values, 0), shape
    outer, inner = values[:1], values[edges[0] :][:1]
    is_flag = {outer.item(), inner.item()} == {0, 1} and not np.signbit(values.astype(float)).any()
    if not is_flag and values.dtype != np.float32:
        return None

    def down(start: Dim) -> Value:
        return build.reshape(build.arange(start, start + rows), (*lead, rows, 1))

    across = build.arange(0, columns)
    inside = build.op("Greater", down(zero - edges[0] + 1), across)
    if len(edges) > 1:
        inside = build.op("And", inside, build.op("Less", down(zero - edges[1]), across))
    if not is_flag:
        return build.op("Where", inside, inner, outer)
    return build.cast(inside if inner.item() else build.op("Not", inside), dtypes.from_numpy(values.dtype))


def _is_window_apart(table: Table) -> bool:
    """Returns whether the node that takes a causal mask shows that it holds no window far out.

    A product with an upper triangle drops all that it says of earlier keys. And where it is joined with a
    comparison of the queries' positions and the keys', that is the window.
    """
    node, solver = table.node, table.solver
    others = [x.producer for x in node.inputs if x and x.producer and x is not table.value]
    is_shared = sum(use.value.const is table.value.const for use in solver.constants) > 1
    if is_shared or len(others) != 1 or others[0].output in solver.roles.data:
        return False
    (other,) = others
    if node.op == "Mul" and other.op == "Trilu":
        (offset,) = solver.baked.call(other).sizes("k", (0,))
        return other.attrs.get("upper", 1) == 1 and offset in (0, 1)
    compares = has_trait(other, "compares") and all(x in solver.counting for x in other.inputs)
    seen = solver.probe.array(other.output) if compares and (node.op == "And" or node.op == "Or") else None
    return seen is not None and seen.flat[0] == seen.flat[1]  # it is no second causal mask


def _hides_oldest(array: Array) -> bool:
    """Returns whether it is a mask whose first keys are hidden, as by a window in a step of a decoder."""
    return patterns.is_mask(array) and array.flat[-1] == array.max() and array.flat[0] != array.max()
