"""Tables that are computed from the position: ramps, coordinate grids, detectors' priors and sinusoids."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....builder import Builder
from ....dims import Dim, at_most, equal, symbol
from ....graph import Array, Node, Value, dtypes
from ....ops import has_trait
from .. import patterns
from ..patterns import Line
from .learned import resamplings
from .table import Emit, Option, Table, floats, positions

_MARGIN = 0.01
"""Detectors that propose a box for each cell drop the cells this near to the border."""


class Ramp(NamedTuple):
    """The positions along one axis, counted in baked steps: `(i + start + offset) * scale - offset`."""

    length: Dim
    start: Dim = 0
    offset: float = 0
    scale: tuple[Dim, Dim] = (1, 1)
    """A numerator and a denominator."""

    def emit(self, build: Builder, axis: int, rank: int) -> Value:
        x = positions(build, self.start, self.length, axis, rank)
        if self.scale == (1, 1):
            return x
        top, bottom = self.scale
        scale = build.op("Div", *[build.scalar(n, dtypes.FLOAT) for n in (top, build.facts.max(bottom, 1))])
        if not self.offset:
            return build.op("Mul", floats(build, x), scale)
        offset = np.array(self.offset, np.float32)
        return build.op("Sub", build.op("Mul", build.op("Add", floats(build, x), offset), scale), offset)


def emit_line(build: Builder, line: Line, along: Mapping[int, Value], dtype: np.dtype[Any]) -> Value:
    """Emits `line` at the positions `along` each of its axes."""
    working = np.int64 if dtype.kind in "iu" else np.float64 if dtype == np.float64 else np.float32

    def small(array: Array) -> Array:
        uniform = [axis for axis in range(array.ndim) if patterns.is_uniform(array, axis)]
        return patterns.part(array, uniform).astype(working)

    total = build.constant(small(line.base)) if line.base.any() else None
    for axis, step in line.steps.items():
        term = build.cast(along[axis], dtypes.from_numpy(np.dtype(working)))
        term = term if (step == 1).all() else build.op("Mul", term, small(step))
        total = term if total is None else build.op("Add", term, total)
    assert total is not None
    return build.cast(build.op("Sin", total) if line.is_wave else total, dtypes.from_numpy(dtype))


def _option(table: Table, line: Line, rule: str, what: str, ramps: Mapping[int, Ramp]) -> Option:
    def emit(build: Builder) -> Value:
        along = {axis: ramp.emit(build, axis, line.base.ndim) for axis, ramp in ramps.items()}
        return emit_line(build, line, along, table.array.dtype)

    return Option(rule, what, emit)


def _options(table: Table, line: Line) -> dict[str, Option]:
    """Returns the ways in which `line` may go on, by rule. Those that its first value suggests come first."""
    sizes, firsts = table.array.shape, {axis: line.first(axis) for axis in table.axes}

    def moved(end: str, start: Any) -> Option:
        ramps = {axis: Ramp(dim, start(sizes[axis], dim)) for axis, dim in table.axes.items()}
        return _option(table, line, end, f"keeps its steps and its {end} value", ramps)

    options = [moved("first", lambda size, dim: 0), moved("last", lambda size, dim: size - dim)]
    if all(first is not None and first > 0 for first in firsts.values()):  # as a crop rounds
        options.append(moved("middle", lambda size, dim: (size - dim) // 2))
    else:
        options.append(moved("middle", lambda size, dim: size // 2 - dim // 2))
    if all(first in (1 - sizes[axis], -sizes[axis]) for axis, first in firsts.items()):
        options.insert(0, options.pop(1))
    elif all(first and abs(2 * first + sizes[axis]) <= 2 for axis, first in firsts.items()):
        options.insert(0, options.pop())
    for name in table.solver.lengths:  # as after a cache
        if list(firsts.values()) == [table.sizes[name]] and symbol(name) not in table.axes.values():
            ramps = {axis: Ramp(dim, symbol(name) - table.sizes[name]) for axis, dim in table.axes.items()}
            options.insert(0, _option(table, line, "after", f"counts from `{name}`", ramps))
    return {option.rule: option for option in options}


def _input_side(table: Table, dim: Dim) -> Dim:
    """Returns the length of the input that `dim` follows, or `dim` if there are several."""
    names = table.solver.decisions.lengths_in(dim)
    return symbol(min(names)) if len(names) == 1 else dim


def _rescaled(table: Table, line: Line, rule: str) -> tuple[Option, Array]:
    """Returns the option to divide the steps by a size, and the span that each axis then has.

    The span is NaN unless the axis starts at 0 or is centred on it, but for a whole step or a half.
    """
    ramps, spans = {}, []
    for axis, dim in table.axes.items():
        over = {"its length": dim, "its length less one": dim - 1}.get(rule, _input_side(table, dim))
        first, size = line.first(axis), table.size(over)
        offset = math.nan if first is None else first + size / 2 * (first < 0)
        is_plain = offset == 0 or (offset in (0.5, 1) and over != dim - 1)
        ramps[axis] = Ramp(dim, 0, offset if is_plain else 0, (size, over))
        spans.append(np.abs(line.steps[axis]).max() * size if is_plain else math.nan)
    return _option(table, line, rule, f"divides its steps by {rule}", ramps), np.array(spans)


def _spanning(table: Table, line: Line, unit: float) -> tuple[list[Option], list[Option]]:
    """Returns the rescalings under which `line` spans one or two `unit`s, and the others."""
    exact, others, slack = list[Option](), list[Option](), 1e-4 if table.array.itemsize > 2 else 4e-3
    for rule in "its length", "its length less one":
        option, spans = _rescaled(table, line, rule)
        is_exact = patterns.is_whole(spans / unit, slack) and set((spans / unit).round().tolist()) <= {1, 2}
        (exact if is_exact else others).append(option)
    return exact, others


def ramp(table: Table) -> Emit | None:
    """Positions, anchors and coordinates."""
    line = patterns.line_along(table.least, table.axes)
    if line is None or np.count_nonzero(list(line.steps.values()), axis=0).max() > 1:
        return None
    solver, options, (exact, others) = table.solver, _options(table, line), _spanning(table, line, 1)
    firsts = [line.first(axis) for axis in table.axes]
    if table.node in solver.explained:
        return options["first"].emit
    if not line.is_whole:
        return _fractions(table, line, exact, others)
    steps = patterns.distinct(np.stack(list(line.steps.values()))).tolist()
    strides = [table.size(_input_side(table, dim) // dim) for dim in table.axes.values()]
    if table.array.dtype.kind in "iu" and not solver.lookalikes.keys().isdisjoint({*steps} - {*strides}):
        return None  # flat indices, whose step is the length of a row
    solver.counting.setdefault(table.value, []).extend(table.axes.values())
    # A box around each cell starts at its own corner.
    is_plain = all(table.is_on_map if first is None else -1 <= first <= 2 for first in firsts)
    if is_plain and min(steps) >= 0 and not (exact and any((first or 0) < 0 for first in firsts)):
        return _strides(table, line, options["first"])
    if table.holds_distances and next(iter(options)) == "middle":
        return table.choose("offset", "which holds distances", [options["middle"]], idiom=True)
    what = f"which counts from {line.base.flat[0]:g}, and that may depend on a length"
    # As in `key <= query - window`.
    is_window = next(iter(options)) == "first" and has_trait(table.node, "compares")
    is_window &= not any(abs(first or 0) in solver.lookalikes for first in firsts)
    return table.choose("offset", what, [*exact, *options.values()], idiom=is_window)


def _strides(table: Table, line: Line, kept: Option) -> Emit:
    """Whole steps. Anchors in pixels may step by the map's stride, or by `image size // map size`."""
    ratios = {axis: _input_side(table, dim) // dim for axis, dim in table.axes.items()}
    steps = {axis: int(step.max()) for axis, step in line.steps.items()}
    if not table.is_on_map or any(not 1 < steps[axis] == table.size(ratios[axis]) for axis in steps):
        table.forced("counts on in whole steps")
        return kept.emit
    ramps = {axis: Ramp(dim, scale=(ratios[axis], 1)) for axis, dim in table.axes.items()}
    unit = Line(line.base, {axis: step / steps[axis] for axis, step in line.steps.items()})
    ratio = _option(table, unit, "ratio", "steps by the image's size over the map's", ramps)
    large = replace(table, sizes={name: 1000 * size for name, size in table.sizes.items()})
    if any(abs(large.size(ratios[axis]) - step) > 1 for axis, step in steps.items()):
        return table.choose("ratio", "whose steps are no stride of the map", [ratio, kept], idiom=True)
    agree = [equal(ratios[axis], step) for axis, step in steps.items()]
    return table.choose("stride", "whose steps may be a ratio of sizes", [kept, ratio], agree=agree)


def _fractions(table: Table, line: Line, exact: list[Option], others: list[Option]) -> Emit:
    """Coordinates as shares of a map, or positions times slopes."""
    kept, what = list(_options(table, line).values()), "whose fractional steps may span the length"
    firsts = [line.first(axis) for axis in table.axes]
    if not table.is_on_map:
        has_slopes = any(len(patterns.distinct(abs(step[step != 0]))) > 1 for step in line.steps.values())
        if exact or not has_slopes or firsts not in ([0], [1 - size for size in table.limits.values()]):
            return table.choose("line", what, [*exact, *kept, *others])
        may_extend = table.may_extend("ramp", "positions times slopes, which may change at greater lengths")
        return (kept[0] if may_extend else table.cut(kept[0].rule)).emit
    by_input, strides = _rescaled(table, line, "the input's size")
    pixels = [by_input] if patterns.is_whole(strides) else []
    known: dict[str, Any] = {"idiom": bool(exact)}
    if (
        exact and pixels and table.is_piece
    ):  # some detectors divide by the map's size, and some by the image's
        sides = [(_input_side(table, dim), dim) for dim in table.axes.values()]
        known = {"agree": [equal(side, dim * table.size(side // dim)) for side, dim in sides]}
    emit = table.choose("line", what, [*exact, *pixels, *([] if exact else kept + others)], **known)
    still = sum(np.abs(step) for step in line.steps.values()) == 0
    return with_box_sizes(table, np.where(still, line.base, 0), emit)


def with_box_sizes(table: Table, values: Array, emit: Emit) -> Emit:
    """Returns `emit`, with the width and height in its last two channels kept as shares or in pixels.

    `values` has what is the same in every cell of the map, and 0 elsewhere.
    """
    sides = [_input_side(table, dim) for dim in table.shape[::-1] if table.solver.varies(dim)]
    if len(sides) != 2 or values.shape[-1] not in (2, 4) or not table.is_on_map or values.dtype.kind != "f":
        return emit
    shares = values[..., -2:].astype(float)
    pixels = shares * [table.size(side) for side in sides]
    # An optimiser may have multiplied them by the variance of 0.1.
    if not shares.all() or patterns.is_whole(shares) or not patterns.is_whole(10 * pixels, 1e-3):
        return emit

    def in_pixels(build: Builder) -> Value:
        sizes = [1] * (values.shape[-1] - 2) + sides
        baked = np.array([table.size(size) for size in sizes], np.float32)
        ratios = build.op("Div", baked, floats(build, build.vector(sizes)))
        return build.op("Mul", emit(build), build.cast(ratios, dtypes.from_numpy(table.array.dtype)))

    options = [Option("pixels", "keeps the boxes' sizes in pixels", in_pixels)]
    options.append(Option("shares", "keeps the boxes' share of the image", emit))
    if len(patterns.distinct(shares)) == 1:  # one square for each cell, as in DETR's proposals
        options.reverse()
    return table.choose("boxes", "whose box sizes may be shares of the image or numbers of pixels", options)


def sinusoid(table: Table) -> Emit | None:
    """Sines and cosines of the position, on a sequence or a map."""
    line = patterns.waves_along(table.least, table.axes)
    if table.is_on_map:
        return _on_map(table, line)
    if line is None or len(table.axes) > 1:
        return None
    (axis,), options = table.axes, _options(table, line)
    size, fastest, first = table.array.shape[axis], np.abs(line.steps[axis]).max(), line.first(axis)
    # Whole turns over the baked length mark a window or a Fourier basis, which depends on the length.
    if any(patterns.is_whole(fastest * span / patterns.QUARTER_TURN) for span in (size, size - 1)):
        return None
    end = next(iter(options))
    if not (end == "middle" and table.holds_distances) and (first is None or not 0 <= first <= 2):
        return table.choose("offset", "a sinusoid whose start may depend on a length", list(options.values()))
    end = "middle" if end == "middle" else "first"
    may_extend = table.may_extend("sinusoid", "a sinusoid that may be rescaled at greater lengths")
    return (options[end] if may_extend else table.cut(end)).emit


def _on_map(table: Table, line: Line | None) -> Emit | None:
    """Models with the same table count on, rescale it or resample it, so only its start and span can tell."""
    options = _columns_first(table)
    if line is None:
        return table.choose("sinusoid", "a sinusoid", options, idiom=True) if options else None
    moved, (exact, others) = _options(table, line), _spanning(table, line, math.pi)
    firsts = {axis: line.first(axis) or 0 for axis in table.axes}
    if exact and len(firsts) > 1:
        return table.choose("sinusoid", "a sinusoid that spans the map", exact, idiom=True)
    if min(firsts.values()) > 1 and patterns.is_whole(np.array(list(firsts.values()))):
        spare = {axis: table.array.shape[axis] - dim for axis, dim in table.axes.items()}
        needs = [at_most(-2 * int(firsts[axis]), gap) for axis, gap in spare.items()]
        ramps = {axis: Ramp(table.axes[axis], (gap + 1) // 2) for axis, gap in spare.items()}
        odd = _option(table, line, "odd", "keeps the middle of a table that is one longer", ramps)
        crops = [crop._replace(needs=needs) for crop in (moved["middle"], odd)]
        agree = [equal(gap % 2, 0) for gap in spare.values()]
        return table.choose("crop", "the middle of a larger sinusoid", crops, agree=agree)
    if all(has_trait(user, "multiplies_matrices") for user in _readers(table.node)):
        # It is added to queries and keys alone, as in a detector's encoder, and those count on.
        is_square = [equal(*table.axes.values())] if options else []
        what = "a sinusoid that may be laid out by rows or by columns"
        return table.choose("layout", what, [*options, moved["first"]], idiom=not options, agree=is_square)
    learned = resamplings(table)
    if learned and table.solver.policy.interpolate:
        return None
    # Diffusion transformers rescale theirs, which are flattened and have the width's channels first.
    likeliest = others[:1] if table.is_flattened and not options else []
    options = [*exact, *likeliest, *options, moved["first"], *others[:1], *learned]
    return table.choose("sinusoid", "a sinusoid that may count on or be rescaled", options)


def _readers(node: Node) -> list[Node]:
    """Returns the nodes that compute something from its result, after any Reshapes and Transposes."""
    moves = [user for user in node.output.uses if has_trait(user, "regroups", "reorders", "identity")]
    own = [user for user in node.output.uses if user not in moves and not has_trait(user, "reads_shape")]
    return [*own, *[reader for user in moves for reader in _readers(user)]]


def _columns_first(table: Table) -> list[Option]:
    """Returns the option for a sinusoid that was flattened as width by height, unlike the tokens."""
    axis, dims = min(table.axes), list(table.dims)
    if not table.is_flattened or list(table.axes) != [axis, axis + 1]:
        return []
    dims[axis : axis + 2] = dims[axis + 1], dims[axis]
    turned = table.viewed(dims)
    line = patterns.waves_along(turned.least, turned.axes)
    # Its first channels follow the width.
    if line is None or line.steps[axis].flat[0] == 0:
        return []
    inner = _options(turned, line)["first"].emit

    def emit(build: Builder) -> Value:
        return build.reshape(turned.spread(inner(build), build), table.shape)

    return [Option("columns first", "counts on, with the width as the outer axis", emit)]


def proposals(table: Table) -> Emit | None:
    """The logits of a box at the centre of each cell, or the mask of the cells that are not at the border."""
    axis, array = min(table.axes), table.least
    if list(table.axes) != [axis, axis + 1] or array.ndim != axis + 3 or not table.is_on_map:
        return None
    rows, columns = array.shape[axis : axis + 2]
    centres = np.stack(np.meshgrid((np.arange(columns) + 0.5) / columns, (np.arange(rows) + 0.5) / rows), -1)
    inside = ((centres > _MARGIN) & (centres < 1 - _MARGIN)).all(-1, keepdims=True)
    middle = array[..., rows // 2, None, columns // 2, None, :]
    fill = np.array(np.inf, array.dtype) if inside.all() else array.flat[0]
    is_logits = array.shape[-1] == 4 and array.dtype.kind == "f"
    expected = np.broadcast_to(middle, array.shape).copy()
    if is_logits:
        expected[..., :2] = np.log(centres / (1 - centres))
    if not np.allclose(np.where(inside, expected, fill), array, atol=1e-4):
        return None
    table.may_extend("proposals", "boxes of which those near the border may be dropped on a larger map")
    return partial(_emit_proposals, table, middle, np.array(fill), is_logits)


def _emit_proposals(table: Table, middle: Array, fill: Array, is_logits: bool, build: Builder) -> Value:
    ramps = {axis: Ramp(dim, 0, 0.5, (1, dim)) for axis, dim in table.axes.items()}
    half, one = np.array(0.5, np.float32), np.array(1, np.float32)
    y, x = [build.op("Add", ramp.emit(build, axis, middle.ndim), half) for axis, ramp in ramps.items()]
    before, after = [build.op("Abs", build.op("Sub", centre, half)) for centre in (y, x)]
    inside = build.op("Less", build.op("Max", before, after), np.array(0.5 - _MARGIN, np.float32))
    kept = build.constant((middle * [0, 0, 1, 1] if is_logits else middle).astype(np.float32))
    if is_logits:
        for centre, channel in zip((x, y), np.eye(4, dtype=np.float32)):
            logit = build.op("Log", build.op("Div", centre, build.op("Sub", one, centre)))
            kept = build.op("Add", kept, build.op("Mul", logit, channel))
    return build.cast(build.op("Where", inside, kept, fill.astype(np.float32)), dtypes.from_numpy(fill.dtype))
