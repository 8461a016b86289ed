"""Tables whose entries follow no formula. They are cut or resampled."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ....builder import Builder, NeedsOpset
from ....dims import Dim, product
from ....errors import UsageError
from ....graph import Array, Value, dtypes
from .. import patterns
from .table import Emit, Option, Table, floats, positions

_CORNERS = {"coordinate_transformation_mode": "align_corners"}
_MODES: dict[str, dict[str, Any]] = {
    "cubic": {"mode": "cubic"},
    "cubic-antialias": {"mode": "cubic", "antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1},
    "linear": {"mode": "linear"},
    "linear-antialias": {"mode": "linear", "antialias": 1, "exclude_outside": 1},
    "cubic-corners": {"mode": "cubic", **_CORNERS},
    "linear-corners": {"mode": "linear", **_CORNERS},
}
"""The settings of a Resize that equal those of torch's `interpolate`, the commonest first."""
_HINT = "--interpolate cubic resamples it, and --reference finds the mode; or export the model again"


def check_mode(mode: str | None) -> None:
    if mode is not None and mode not in _MODES:
        raise UsageError(f"--interpolate has no mode {mode!r}", hint=f"use one of: {', '.join(_MODES)}")


def _resampled(array: Array, axes: Mapping[int, Dim], mode: str, build: Builder) -> Value:
    """Emits `array` resized, one axis at a time."""
    needed = 18 if "antialias" in _MODES[mode] else 13
    if build.model.opset < needed:
        raise NeedsOpset(needed, f"a Resize that is {mode}")
    x, shape = build.constant(array.astype(np.float32), "table"), list[Dim](array.shape)
    for axis, dim in axes.items():
        before, size, after = product(shape[:axis]), array.shape[axis], product(shape[axis + 1 :])
        x = build.reshape(x, (1, before, size, after))
        if size**2 > array.size:
            x = build.op("Resize", x, sizes=(1, before, dim, after), **_MODES[mode])
        else:  # resizing an identity matrix is less work
            identity = np.eye(size, dtype=np.float32)[None, None]
            x = build.op("MatMul", build.op("Resize", identity, sizes=(1, 1, dim, size), **_MODES[mode]), x)
        shape[axis] = dim
    return build.cast(build.reshape(x, shape), dtypes.from_numpy(array.dtype))


def resamplings(table: Table) -> list[Option]:
    """Returns the ways to resample it; only the user's, if there is one."""
    emit = partial(_resampled, table.least, table.axes)
    modes = [mode for mode in _MODES if table.solver.policy.interpolate in (None, mode)]
    return [
        Option(mode, f"resamples it, as --interpolate {mode} does", partial(emit, mode)) for mode in modes
    ]


def relative_on_map(table: Table) -> Emit | None:
    """A row of weights for each distance between a query and a key, along one side of a map."""
    axis, decisions = min(table.axes), table.solver.decisions
    if list(table.axes) != [axis, axis + 1] or len(decisions.lengths_in(*table.axes.values())) > 1:
        return None
    (rows, columns), (height, width) = table.axes.values(), table.array.shape[axis : axis + 2]
    values = patterns.by_distance(table.least, axis, max(width / height, 1), max(height / width, 1))
    if values is None or not table.is_on_map:
        return None

    def look_up(source: Emit, build: Builder) -> Value:
        q, k = [build.scalar(dim, dtypes.FLOAT) for dim in (rows, columns)]
        longer = build.op("Max", q, k)
        down = build.op("Mul", floats(build, positions(build, 0, rows, 0, 2)), build.op("Div", longer, q))
        step = build.op("Div", longer, k)
        across = build.op("Mul", floats(build, positions(build, 0, columns, 1, 2)), step)
        zero = build.op("Mul", build.scalar(columns - 1, dtypes.FLOAT), step)
        index = build.op("Add", build.op("Sub", down, across), zero)
        return build.op("Gather", source(build), build.cast(index, dtypes.INT64), axis=axis)

    first = partial(look_up, lambda build: build.constant(values, "table"))
    options = [Option("first", "keeps the first of its distances", first, table.cut("first").needs)]
    if rows == columns:
        stretched = partial(look_up, partial(_resampled, values, {axis: 2 * rows - 1}, "linear"))
        options.append(table.cut("first")._replace(rule="middle", what="keeps the weights of each distance"))
        if patterns.looks_learned(values):
            options.append(Option("linear", "resamples its distances, as --interpolate does", stretched))
    is_asked = len(options) > 2 and table.solver.policy.interpolate is not None
    what = "a table of distances that may be cut or resampled"
    return table.choose("distances", what, options[2:] if is_asked else options, idiom=is_asked)


def around_zero(table: Table) -> Emit | None:
    """A row of weights for each of the 2n - 1 distances in a sequence."""
    if not table.holds_distances:
        return None
    table.solver.decisions.bound(table.node, "cuts a table of distances", table.limits)
    return table.cut("middle").emit


def learned(table: Table) -> Emit:
    """Any other table."""
    solver, array, axes = table.solver, table.least, table.axes
    sizes = " by ".join(str(array.shape[axis]) for axis in axes)
    is_learned = patterns.looks_learned(array) and len(axes) <= 3  # four are pairs of positions
    is_asked = solver.policy.interpolate is not None and (table.is_on_map or not table.sides)
    modes = resamplings(table) if is_learned else []
    if table.shown_end and not table.is_flattened:
        cut = table.cut(table.shown_end)
        solver.decisions.note(
            "confirmed", table.node, f"takes a longer export's table, and {cut.what}", *table.shape
        )
        return table.take(cut)
    if modes and is_asked:
        return table.choose("learned", f"a table of {sizes}", modes, idiom=True)
    if table.is_on_map and modes and (len(axes) == 1 or not patterns.is_separable(array, axes)):
        options = [*modes, table.cut("first"), table.cut("middle")]
        return table.choose(
            "learned",
            f"a learned table of {sizes} that may be resampled or cut",
            options,
            hint=_HINT,
            assumable=False,
        )
    if len(axes) > 1 or table.is_flattened:
        raise table.refusal(f"a table of {sizes} that follows no pattern")
    options = [*map(table.cut, ("first", "last", "middle")), *modes[:3:2]]
    what = f"a table of {sizes} that may be cut from either end, or computed"
    return table.choose("table", what, options, self_check=True)
