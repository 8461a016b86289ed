"""Settles the axes of constants, and plans how each constant is made at other sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate

import numpy as np

from ....builder import Builder
from ....dims import Dim, equal
from ....graph import Node, Value, downstream, dtypes
from ....inference.input_roles import input_roles
from ....ops import has_trait, input_holds
from .. import patterns
from ..choices import Site
from ..sites.sizes import settle_untied
from ..solver import ConstantUse, SizeSolver, Stage
from .coordinates import proposals, ramp, sinusoid
from .learned import around_zero, check_mode, learned, relative_on_map
from .masks import distances, shifted_windows, uniform
from .table import Emit, Table

_MAX_ELEMENTS = 1 << 28


def open_axes(solver: SizeSolver) -> None:
    """Adds the defaults for the axes of constants that the equations leave open."""
    check_mode(solver.policy.interpolate)
    for use in solver.constants:
        for axis, dim in enumerate(use.dims):
            if solver.equations.is_open(dim):
                solver.default(Stage.LEARNED, dim, partial(_fix_if_learned, solver, use, axis))
                what = f'takes "{use.value.name}" with an axis of'
                site = Site(use.node, "axis of a constant")
                solver.default(Stage.UNTIED, dim, partial(settle_untied, solver, site, dim, what, use.dims))


def _fix_if_learned(solver: SizeSolver, use: ConstantUse, axis: int) -> None:
    """Keeps the size of an axis of weights, and of a mask of ones that is only resized."""
    tensor, holds = use.value.const, input_holds(use.node, use.slot)
    assert tensor is not None
    if holds == "coordinates":
        return
    if tensor.size > _MAX_ELEMENTS:
        return solver.equations.fix(use.dims[axis])
    array = tensor.array()
    # Indices that follow no pattern are as fixed as the table that they read.
    is_lookup = holds == "index" and use.node.input(0) not in solver.roles.data
    if patterns.is_uniform(array, axis):
        is_fixed = is_only_resized(solver, use.value)
    else:
        is_fixed = (is_lookup or patterns.looks_learned(array)) and not patterns.has_pattern(array, axis)
    if is_fixed:
        solver.equations.fix(use.dims[axis])


def is_only_resized(solver: SizeSolver, value: Value) -> bool:
    """Returns whether `value` is only resized to given sizes, so that if uniform it may have any size."""

    def passes(node: Node) -> bool:
        return has_trait(node, "casts", "regroups", "identity")

    copies = downstream(solver.baked.model.graph, [value], passes)
    ends = [user for copy in copies for user in copy.uses if not passes(user)]
    return bool(ends) and all(has_trait(user, "resamples") and user.optional_input(3) for user in ends)


def plan_rebuilds(solver: SizeSolver) -> None:
    """Adds the edits that replace each constant whose shape follows a length."""
    plans: dict[object, Emit] = {}
    built: dict[object, Value] = {}

    def edit(site: Site, key: object, is_lookup: bool, build: Builder) -> None:
        if (key, build.graph) not in built:
            built[key, build.graph] = plans[key](build)
        if is_lookup:
            site.node.op, site.node.attrs = "Identity", {}
            site.node.set_inputs([None])
        site.node.set_input(int(site.operand), built[key, build.graph])

    sides = cache(partial(_image_sides, solver))
    lookups = {table.node: table for table in _lookups_on_maps(solver, sides)}
    for node, table in lookups.items():
        plans[node] = _plan(table)
        solver.edits[node] = [partial(edit, table.site, node, True)]
    for node, slot, value, dims in solver.constants:
        if node not in lookups and solver.varies(*dims) and value.const is not None:
            site, key = Site(node, slot), (value.const, tuple(map(solver.resolve, dims)))
            if key not in plans:
                sizes = solver.equations.baked_values
                plans[key] = _plan(
                    _longest(Table(solver, site, value, value.const.array(), dims, sizes, sides()))
                )
            solver.edits[node].insert(0, partial(edit, site, key, False))


def _longest(table: Table) -> Table:
    """Returns the longest of the other exports' tables from which this one was cut, or else itself."""
    exports, own = table.solver.policy.exports, table.array
    others = exports.tables(table.solver, table.node, int(table.site.operand)) if exports else []
    for sizes, array in sorted(others, key=lambda other: -other[1].size):
        longer = replace(table, array=array, sizes={**table.sizes, **sizes})
        if array.shape != tuple(map(longer.size, table.dims)) or array.size <= own.size:
            continue
        spare = np.subtract(array.shape, own.shape)
        for end, starts in ("first", 0 * spare), ("last", spare), ("middle", spare // 2):
            part = array[tuple(map(slice, starts, starts + own.shape))]
            if part.shape == own.shape and np.allclose(part.astype(float), own.astype(float), atol=1e-6):
                return replace(longer, shown_end=end)
    return table


def _image_sides(solver: SizeSolver) -> frozenset[str]:
    """Returns the lengths of the inputs that are images, or that hold floats along several free axes."""
    roles, sides = input_roles(solver.baked.model.graph), list[Dim]()
    for value in solver.inputs:
        dims = [dim for dim in solver.info(value).shape or () if solver.varies(dim)]
        kind = roles[value.name].kind
        if kind == "image" or (kind == "data" and len(dims) > 1 and value.info.dtype in dtypes.FLOATS):
            sides += dims
    return solver.decisions.lengths_in(*sides)


def _lookups_on_maps(solver: SizeSolver, sides: Callable[[], frozenset[str]]) -> Iterator[Table]:
    """Yields the rows that are read from a table of weights for the cells of a map, or for their distances.

    Their indices would count on, but a row of such a table belongs to a place on the baked map.
    """
    for node in solver.baked.model.graph.walk():
        if (
            not has_trait(node, "gathers", "cuts")
            or len(node.outputs) > 1
            or node.output in solver.roles.data
        ):
            continue
        source, dims = node.input(0), solver.info(node.output).shape or ()
        free = [axis for axis, dim in enumerate(dims) if solver.varies(dim)]
        is_weight = source.info.dtype in dtypes.FLOATS and not solver.varies(*solver.info(source).shape or ())
        if not free or not is_weight or not solver.decisions.lengths_in(*dims) <= sides():
            continue
        indices = solver.probe.array(node.input(1)) if has_trait(node, "gathers") else np.arange(2)
        pieces = [piece for axis in free for piece in solver.equations.pieces(dims[axis])]
        is_flat = any(len(solver.equations.factors(piece)) > 1 for piece in pieces)
        counts_cells = (
            is_flat and len(free) == 1 and indices is not None and (np.diff(indices.flat) == 1).all()
        )
        is_relative = len(free) == 2 and len(solver.decisions.lengths_in(*dims)) == 1
        is_relative = is_relative and has_trait(node, "gathers") and node.input(1).const is not None
        array = solver.probe.array(node.output) if counts_cells or is_relative else None
        if array is not None:
            yield Table(solver, Site(node, 0), source, array, dims, solver.equations.baked_values, sides())


def _plan(table: Table) -> Emit:
    """Tries the axes whole, then as the factors that were merged, then as the pieces that were joined."""
    solver, equations = table.solver, table.solver.equations
    factors = [
        part for dim in table.dims for part in (equations.factors(dim) if solver.varies(dim) else [dim])
    ]
    emit = _by_pattern(table)
    if emit is None and len(factors) > len(table.dims):
        inner = _plan(table.viewed(factors))
        return lambda build: build.reshape(inner(build), table.shape)
    if emit is None and (joined := _by_pieces(table)):
        return joined
    found = emit or learned(table)
    return lambda build: table.spread(found(build), build)


def _by_pattern(table: Table) -> Emit | None:
    if table.is_piece:
        _pin_single_cells(table)
    if not table.axes:
        return uniform(table)
    for pattern in shifted_windows, distances, ramp, relative_on_map, sinusoid, proposals, around_zero:
        if emit := pattern(table):
            return emit
    return None


def _pin_single_cells(table: Table) -> None:
    """Keeps an axis of size 1 as it is, since it shows no step."""
    for dim in table.shape:
        if table.solver.varies(dim) and table.size(dim) == 1:
            table.solver.decisions.guard(table.node, equal(dim, 1))


def _by_pieces(table: Table) -> Emit | None:
    solver = table.solver
    for axis, dim in enumerate(table.dims):
        pieces = solver.equations.pieces(dim)
        free = [piece for piece in pieces if solver.varies(piece)]
        has_map = any(len(solver.equations.factors(piece)) > 1 for piece in free)
        # A sequence after a fixed prefix is cut as one table.
        if len(pieces) > 1 and free and (has_map or free != pieces[-1:]):
            arrays = np.split(table.array, list(accumulate(map(table.size, pieces)))[:-1], axis)
            shapes = [(*table.dims[:axis], piece, *table.dims[axis + 1 :]) for piece in pieces]
            parts = [
                replace(table, array=a, dims=dims, is_piece=len(free) > 1) for a, dims in zip(arrays, shapes)
            ]
            return partial(_joined, list(map(_plan, parts)), axis)
    return None


def _joined(parts: list[Emit], axis: int, build: Builder) -> Value:
    return build.concat([emit(build) for emit in parts], axis)
