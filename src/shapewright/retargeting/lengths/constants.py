"""Rebuilds a constant at other sizes, by the first law that fits it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from ...builder import Builder
from ...dims import Dim, Expr, Shape, at_most, evaluate, product, symbol
from ...graph import Array, Tensor, Value, dtypes
from . import formulas, laws
from .leftovers import settle_untied
from .surroundings import masks_attention
from .survey import ConstantUse, Stage, Survey

Maker = Callable[[Builder], Value]

_FEW = 8
_MAX_ELEMENTS = 1 << 28


def open_axes(survey: Survey) -> None:
    """Adds the defaults for the axes that the equations leave open."""
    equations = survey.equations
    for use in survey.constants:
        for axis, dim in enumerate(use.dims):
            if equations.is_open(dim):
                survey.default(Stage.LEARNED, dim, partial(_fix_if_learned, survey, use, axis))
                what = f'takes "{use.value.name}" with an axis of'
                survey.default(Stage.UNTIED, dim, partial(settle_untied, survey, use.node, dim, what))


def _fix_if_learned(survey: Survey, use: ConstantUse, axis: int) -> None:
    tensor = use.value.const
    assert tensor is not None
    if use.node.op == "GridSample":
        return
    array = tensor.array() if tensor.size <= _MAX_ELEMENTS else None
    # A lookup whose indices follow no law is as fixed as the table that it reads.
    is_lookup = use.node.op in ("Gather", "GatherND") and use.node.input(0) not in survey.roles.data
    if array is None or not (laws.has_law(array, axis) or (not is_lookup and laws.looks_computed(array))):
        survey.equations.fix(use.dims[axis])


def plan_rebuilds(survey: Survey) -> None:
    makers: dict[object, Maker] = {}
    built: dict[object, Value] = {}

    def edit(use: ConstantUse, key: object, build: Builder) -> None:
        if (key, build.graph) not in built:
            built[key, build.graph] = makers[key](build)
        use.node.set_input(use.slot, built[key, build.graph])

    for use in survey.constants:
        if survey.moves(*use.dims) and use.value.const is not None:
            key = (use.value.const, tuple(map(survey.equations.resolve, use.dims)))
            if key not in makers:
                makers[key] = _Rebuild(survey, use).plan(use.value.const)
            survey.edits[use.node].insert(0, partial(edit, use, key))


class _Rebuild:
    def __init__(self, survey: Survey, use: ConstantUse) -> None:
        self._survey, self._ledger, self._equations = survey, survey.ledger, survey.equations
        self._node, self._dims, self._name = use.node, use.dims, f'"{use.value.name}"'
        self._value = use.value
        self._sizes: Mapping[str, int] = survey.equations.hints

    def _size(self, dim: Dim) -> int:
        return evaluate(self._equations.resolve(dim), self._sizes)

    def plan(self, tensor: Tensor) -> Maker:
        return self._plan(self._longest(tensor.array()), self._dims)

    def _longest(self, array: Array) -> Array:
        """The reference's constant of which this one is the leading part, if it has one."""
        policy = self._ledger.policy
        sizes = {**self._equations.hints, **policy.witness}
        shape = tuple([evaluate(self._equations.resolve(dim), sizes) for dim in self._dims])
        if shape != array.shape and all(new >= old for new, old in zip(shape, array.shape)):
            for tensor in policy.tables:
                if tensor.shape == shape and tensor.dtype == dtypes.from_numpy(array.dtype):
                    longer = tensor.array()
                    if np.allclose(longer[tuple(map(slice, array.shape))].astype(float), array.astype(float)):
                        self._sizes = sizes
                        return longer
        return array

    def _plan(self, array: Array, dims: Shape) -> Maker:
        """Tries the axes whole, then as the factors that were merged, then as the pieces that were joined."""
        equations = self._equations
        factors = tuple(
            [f for dim in dims for f in (equations.factors(dim) if self._survey.moves(dim) else [dim])]
        )
        maker = self._by_law(array, dims)
        if maker is None and len(factors) > len(dims):
            maker = self._plan(array.reshape([self._size(factor) for factor in factors]), factors)
            return lambda build: build.reshape(maker(build), list(map(equations.resolve, dims)))
        for axis, dim in enumerate(() if maker else dims):
            pieces = equations.pieces(dim)
            moving = [piece for piece in pieces if self._survey.moves(piece)]
            is_grid = any(len(equations.factors(piece)) > 1 for piece in moving)
            if len(pieces) > 1 and moving and (is_grid or moving != pieces[-1:]):
                parts = np.split(array, list(accumulate(map(self._size, pieces)))[:-1], axis)
                makers = [
                    self._plan(part, (*dims[:axis], piece, *dims[axis + 1 :]))
                    for part, piece in zip(parts, pieces)
                ]
                return partial(_joined, makers, axis)
        return maker or self._by_cutting(array, dims)

    def _varying(self, array: Array, dims: Shape) -> tuple[Array, dict[int, Dim]]:
        """The array with size 1 on each moving axis along which it is uniform, and the other moving axes."""
        axes = {}
        for axis, dim in enumerate(dims):
            if self._survey.moves(dim) and laws.is_uniform(array, axis):
                array = array.take([0], axis)
            elif self._survey.moves(dim):
                axes[axis] = self._equations.resolve(dim)
        return array, axes

    def _spread(self, maker: Maker, dims: Shape) -> Maker:
        shape = list(map(self._equations.resolve, dims))
        return lambda build: formulas.spread(build, maker(build), shape)

    def _by_law(self, array: Array, dims: Shape) -> Maker | None:
        array, axes = self._varying(array, dims)
        *_, rows, columns = map(self._equations.resolve, (1, 1, *dims))
        if not axes and rows == columns and self._survey.moves(rows) and masks_attention(self._node):
            unclear = (
                f"takes {self._name}, which masks nothing but may be a window as long as {self._size(rows)}"
            )
            self._ledger.may_extend("mask", self._node, unclear, {rows: self._size(rows)})
        elif not axes:
            self._ledger.note("forced", self._node, "repeats a uniform constant", *dims)
        if not axes:
            self._review_values(array, dims)
            return self._spread(lambda build: build.constant(array), dims)
        for law in self._steps, self._diagonals, self._edges, self._waves:
            if (maker := law(array, axes)) is not None:
                return self._spread(maker, dims)
        return None

    def _review_values(self, array: Array, dims: Shape) -> None:
        """Weights of 1/n along an axis of n are uniform too."""
        if array.dtype.kind != "f" or array.size > _FEW:
            return
        values = array.astype(float)
        for dim in filter(
            self._survey.moves, {f: None for d in dims for f in (d, *self._equations.factors(d))}
        ):
            if self._size(dim) > 2 and np.isclose(values * self._size(dim), 1, rtol=1e-3).any():
                unclear = f"takes {self._name}, which holds 1/{self._size(dim)} and has an axis of that size"
                self._ledger.guess("fixed number", self._node, unclear, ["keeps its values"], dim)

    def _steps(self, array: Array, axes: dict[int, Dim]) -> Maker | None:
        found = laws.steps_along(array, list(axes))
        if found is None or not found.whole or any((step < 0).any() for step in found.steps):
            return None
        if self._node in self._survey.explained:
            return partial(formulas.stepped, found, axes, 0, array.dtype)
        stride = np.sum(found.steps, axis=0)
        moving = np.broadcast_to(stride != 0, found.base.shape)
        first = np.broadcast_to(found.base / np.where(stride == 0, 1, stride), moving.shape)[moving]
        flat = array.dtype.kind in "iu" and any(
            s in self._survey.lookalikes for s in laws.distinct(stride).tolist()
        )
        if flat or (len(axes) > 1 and any((step != stride)[step != 0].any() for step in found.steps)):
            return None
        starts: dict[str, Dim] = {"keeps its first value": 0}
        if len(axes) == 1 and (first == first[0]).all():
            starts = self._starts(float(first[0]), next(iter(axes.values())), array.shape[next(iter(axes))])
        elif first.min() < -1 or first.max() > 2:
            return None
        self._survey.counting.setdefault(self._value, []).extend(axes.values())
        chosen = 0
        if len(starts) > 1:
            unclear = f"takes {self._name}, which counts from {first[0]:g}, and that may depend on a length"
            chosen = self._ledger.guess(
                "offset", self._node, unclear, list(starts), *axes.values(), *starts.values()
            )
        else:
            self._ledger.note("forced", self._node, "counts on in whole steps", *axes.values())
        return partial(formulas.stepped, found, axes, list(starts.values())[chosen], array.dtype)

    def _starts(self, first: float, dim: Dim, size: int) -> dict[str, Dim]:
        """By how many steps the first value may move with the lengths."""
        others = [name for name in self._ledger.lengths if self._sizes[name] == first and symbol(name) != dim]
        readings: dict[str, Dim] = {f"counts from `{name}`": symbol(name) - int(first) for name in others}
        if first < -1:
            readings["keeps its last value"] = size - dim
            readings["keeps its middle value"] = size // 2 - dim // 2
        readings["keeps its first value"] = 0
        if first > 2 and not others:
            readings["keeps its last value"] = size - dim
        return readings

    def _diagonals(self, array: Array, axes: dict[int, Dim]) -> Maker | None:
        axis = min(axes)
        table = laws.diagonals(array, axis) if list(axes) == [axis, axis + 1] else None
        if table is None:
            return None
        (rows, columns), (height, width) = axes.values(), array.shape[axis : axis + 2]
        is_mask, line = laws.is_mask(table), laws.steps_along(table, [axis])
        flat = np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1)
        edges = np.flatnonzero((flat[1:] != flat[:-1]).any(1)) - (height - 1.5)
        if not is_mask and width & (width - 1):  # ALiBi's slopes are powers of two
            self._review_values(laws.distinct(np.abs(table))[:_FEW], (columns,))
        at_top = is_mask and (np.abs(edges) < 1).any() and not (np.abs(edges - (width - height)) < 2).any()
        shift = 0 if at_top else (width - height) - (columns - rows)
        limits = {rows: height, columns: width}
        unclear = f"takes {self._name}, a pattern of column - row that may change further out"
        if not is_mask and line is None:
            self._ledger.bound(self._node, "cuts a table of column - row shorter", limits, unclear)
        elif self._ledger.may_extend("mask" if is_mask else "ramp", self._node, unclear, limits):
            return partial(
                formulas.banded, table, None if is_mask else line, axis, rows, columns, shift + height - 1
            )
        return partial(
            formulas.cut, array, {a: (array.shape[a] - d if shift else 0, d) for a, d in axes.items()}
        )

    def _edges(self, array: Array, axes: dict[int, Dim]) -> Maker | None:
        if not all(laws.differs_only_last(array, axis) for axis in axes):
            return None
        for dim in axes.values():
            self._ledger.guard(self._node, at_most(2, dim))
        self._ledger.note(
            "forced", self._node, "repeats all but the last entry of a constant", *axes.values()
        )
        return partial(formulas.with_last, array, axes)

    def _waves(self, array: Array, axes: dict[int, Dim]) -> Maker | None:
        (axis, dim), *others = axes.items()
        # TorchScript folds a rotary table only as far as its angles.
        angles = laws.steps_along(array, [axis]) if self._node.op in ("Sin", "Cos") else None
        waves = None if others else laws.waves_along(array if angles is None else np.sin(array), axis)
        if waves is None:
            return None
        unclear = f"takes {self._name}, a sinusoid that may be rescaled at greater lengths"
        if not self._ledger.may_extend("sinusoid", self._node, unclear, {dim: array.shape[axis]}):
            return partial(formulas.cut, array, {axis: (0, dim)})
        if angles is not None:
            return partial(formulas.stepped, angles, axes, 0, array.dtype)
        return partial(formulas.waved, waves, axis, dim, array.dtype)

    def _by_cutting(self, array: Array, dims: Shape) -> Maker:
        array, axes = self._varying(array, dims)
        ledger, node, (axis, dim) = self._ledger, self._node, next(iter(axes.items()))
        if len(axes) > 1 or any(len(self._equations.factors(d)) > 1 for d in dims if self._survey.moves(d)):
            sizes = " by ".join(str(array.shape[axis]) for axis in axes)
            unclear = f"takes {self._name}, a table of {sizes} that follows no law"
            raise ledger.refusal(node, unclear, product(axes.values()))

        size = array.shape[axis]
        kind, unclear, readings = _table_readings(array, axis, dim)
        makers = list(readings.values())
        maker = makers[ledger.guess(kind, node, f"takes {self._name}, {unclear}", list(readings), dim)]
        if maker.func is formulas.cut:
            ledger.guard(node, at_most(dim, size))
        return self._spread(maker, dims)


def _table_readings(array: Array, axis: int, dim: Dim) -> tuple[str, str, dict[str, partial[Value]]]:
    """For a constant that follows no sure law along `axis`: its kind, what is unclear, and the readings."""
    line, size = laws.steps_along(array, [axis]), array.shape[axis]
    starts = {"first": 0, "last": size - dim, "middle": (size - dim) // 2}
    # An axis of 2n - 1 holds relative positions, around 0.
    order = ["middle", "first", "last"] if isinstance(dim, Expr) and dim.content == 2 else list(starts)
    if line is not None and line.whole:
        order = ["last", "first"]
    cuts = {
        f"keeps the table's {end} entries": partial(formulas.cut, array, {axis: (starts[end], dim)})
        for end in order
    }
    if line is not None and not line.whole:
        spans = {"spreads the steps from end to end": 1, "divides the steps by the length": 0}
        total = line.steps[0] * size
        ordered = reversed(spans) if np.allclose(total, np.round(total), atol=1e-4) else spans
        lines = {
            text: partial(formulas.spanned, line, axis, dim, size, spans[text], array.dtype)
            for text in ordered
        }
        return "line", "whose fractional steps may span the length", lines | cuts
    if line is not None:
        return "countdown", "which counts down", cuts
    if laws.is_symmetric(array, axis):
        return "window", "which looks like a window over the length", cuts
    return "table", f"a table of {size} that may be cut from either end, or computed", cuts


def _joined(makers: Sequence[Maker], axis: int, build: Builder) -> Value:
    return build.concat([maker(build) for maker in makers], axis)
