"""Doubts the numbers that no equation reaches, where a short formula of a length gives them.

This is the last and weakest evidence. A number that passes is kept as it is.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...dims import Dim, equal, product, symbol
from ...graph import Node, Tensor, Value, downstream, dtypes
from ...ops import attribute_holds, has_trait, input_holds
from ...ops.windows import CONVOLUTIONS, windows
from .choices import Candidate, Site
from .fit import Formula, fit, is_near
from .neighbours import Neighbourhood, coordinates
from .solver import HANDLERS, TOO_SMALL_TO_TELL, SizeSolver

_EVERYDAY = frozenset([0, 0.5, 1, 2])
_PIXELS = (255, 127.5, 127, 128)
_FAMILIAR = (*range(2, 11), *_PIXELS, math.pi, 2 * math.pi, math.pi / 2, math.log(2), math.log(10))
_TRAINED_LENGTHS = [2**power for power in range(7, 14)]
_FEW = 8
"""An operand with more entries is a table."""
_LAST_BIT = 1.3e-7
"""Relative, in float32. It keeps the chance that a learned number fits some formula under 1 in 10,000."""
_ARITHMETIC = frozenset(["data", "term", "factor", "limit", "exponent", "fill", "coordinates", None])
_SIZES = frozenset(["size", "position"])
_ANY_NUMBER = _ARITHMETIC | _SIZES


def shares(solver: SizeSolver, node: Node, count: int, whole: Dim) -> list[Dim]:
    """Returns the simple fractions of an axis that give `count`, unless a window of the model explains it."""
    if abs(count) <= TOO_SMALL_TO_TELL or not solver.varies(whole) or solver.equations.is_open(whole):
        return []
    fits = fit([count], [solver.equations.baked_values], [solver.resolve(whole)], remainders=False)
    if not fits:
        return []
    # The tensor's own channels are no window along this axis.
    fixed, baked = solver.fixed_sizes - set(solver.shape(node.output)), solver.baked_value
    for other in solver.baked.model.graph.walk():
        if other.op in CONVOLUTIONS and other.output in solver.infos:
            fixed |= {baked(window.reach) for window in windows(solver.baked.call(other))}
            maps = [baked(dim) for dim in solver.shape(other.output) if solver.varies(dim)]
            fixed |= {length // size for length in solver.lengths.values() for size in maps if size}
    size = abs(count)
    return [own.dim for own in fits] if fixed.isdisjoint((size, size + 1, 2 * size, 2 * size + 1)) else []


def sizes_as_candidates(sizes: Sequence[Dim], verb: str) -> list[Candidate]:
    """Returns a candidate for each of `sizes`. A number among them is the literal as it stands."""
    return [
        Candidate("keep", f"keeps the {size}", size)
        if isinstance(size, int)
        else Candidate(f"size {index}", f"{verb} `{size}`", size)
        for index, size in enumerate(dict.fromkeys(sizes))
    ]


class _Doubt(NamedTuple):
    site: Site
    number: float
    fits: list[Formula]
    place: Neighbourhood
    can_compute: bool
    """False for an attribute, and for a size that the solver did not follow."""


def review_numbers(solver: SizeSolver) -> None:
    """Asks about each number in the arithmetic, and each constant output, that looks like a length."""
    finder, graph = _Finder(solver), solver.baked.model.graph
    doubts = [doubt for node in graph.walk() if node.op != "Constant" for doubt in finder.doubts(node)]
    # Sibling nodes that each hold the size of their own map, as on a pyramid, follow those maps.
    sides = defaultdict(set)
    for site, number, fits, place, _ in doubts:
        if fits[0].dim in (*place.axes, place.count):
            sides[site.node.op].add(number)
    for doubt in doubts:
        numbers = sides[doubt.site.node.op]
        _ask(solver, doubt, doubt.number in numbers and len(numbers) > 1, finder.is_typed(abs(doubt.number)))
    for value, port in zip(graph.outputs, graph.ports):
        if value not in solver.roles.data:
            _review_output(solver, value, port.name)


def _small_numbers(solver: SizeSolver, value: Value) -> Sequence[object]:
    info, count = value.info, value.const.size if value.const else product(value.info.shape or ())
    if not isinstance(count, int) or count > _FEW or info.dtype not in dtypes.FLOATS | dtypes.INTEGERS:
        return ()
    array = None if info.known else solver.probe.array(value)
    return info.data or () if array is None else array.ravel().tolist()


def _is_one_of(number: float, others: Sequence[float]) -> bool:
    """Returns whether `number` or its reciprocal is among `others`."""
    return any(math.isclose(number**sign, other, rel_tol=2e-3) for other in others for sign in (1, -1))


class _Finder:
    def __init__(self, solver: SizeSolver) -> None:
        self._solver = solver
        varying = {shape for shape in {x.shape for x in solver.infos.values()} if solver.varies(*shape or ())}
        shaped = {value for value, info in solver.infos.items() if info.shape in varying}
        self._reached = downstream(solver.baked.model.graph, solver.inputs | shaped)
        self._coordinates = coordinates(solver)
        self._live = self._reached | solver.roles.data | self._coordinates.keys()
        self._rebuilt = {(use.node, use.slot) for use in solver.constants if solver.varies(*use.dims)}
        sides: list[Dim] = [symbol(name) for name in solver.lengths]
        self._lengths = sides + [a * b for a, b in pairwise(sides)]
        self._diagonals = [a * a + b * b for a, b in pairwise(sides)]
        self._maps = [dims[0] for dims in solver.lookalikes.values()]
        self._fits: dict[object, list[Formula]] = {}
        self._known = sorted([*_FAMILIAR, *solver.fixed_sizes, *[math.log(2**n) for n in range(2, 12)]])

    def is_typed(self, number: float) -> bool:
        """Returns whether it has few digits, or comes plainly from a well-known number or a fixed size."""
        if number % 1 == 0 or math.isclose(number, float(f"{number:.3g}"), rel_tol=_LAST_BIT):
            return True
        return any(is_near(number**power, self._known, 1e-6) for power in (1, -1, 2, -2, 4, -4))

    def doubts(self, node: Node) -> Iterator[_Doubt]:
        if node in self._solver.explained or self._live.isdisjoint((*node.inputs, *node.outputs)):
            return
        for operand, holds, entries in self._literals(node):
            place = Neighbourhood(self._solver, node, self._coordinates)
            found, can_compute = [], isinstance(operand, int) and holds not in _SIZES
            for entry, n in enumerate(entries):
                if isinstance(n, int | float) and 1e-30 < abs(n) < 2**40 and abs(n) not in _EVERYDAY:
                    fits = self._formulas(place, operand, holds, abs(n))
                    found.append(_Doubt(Site(node, operand, entry), n, fits, place, can_compute))
            # In a vector such as [width, height, width, height], every number is a size.
            if holds in _SIZES or all(doubt.fits for doubt in found):
                yield from (doubt for doubt in found if doubt.fits)

    def _literals(self, node: Node) -> Iterator[tuple[int | str, str | None, Sequence[object]]]:
        """Yields each small operand and attribute that no handler has declared, with what it holds."""
        solver = self._solver
        if node in solver.roles.sizing:  # as in `[480, 640] / shape`, by which old opsets resize
            if node.op == "Div" and node.input(0) not in self._reached:
                yield 0, "size", node.input(0).info.data or ()
            return
        kinds = _ARITHMETIC if node.op in HANDLERS and node not in solver.unsolved else _ANY_NUMBER
        for slot, value in enumerate(node.inputs):
            if value is None or (holds := input_holds(node, slot)) not in kinds:
                continue
            numbers: Sequence[object] = ()
            if holds in _SIZES:
                numbers = solver.info(value).data or ()
            elif value not in self._reached and value not in solver.roles.data:
                numbers = _small_numbers(solver, value)
            if numbers and Site(node, slot, 0) not in solver.sites and (node, slot) not in self._rebuilt:
                yield slot, holds, numbers
        for name, given in node.attrs.items():
            if (holds := attribute_holds(node, name)) in kinds and getattr(given, "size", 1) <= _FEW:
                yield name, holds, np.ravel(given.array() if isinstance(given, Tensor) else given).tolist()

    def _fit(self, number: float, dims: Sequence[Dim], slack: float, *factors: float) -> list[Formula]:
        """Returns the simplest formulas of each of `dims` that give `number`."""
        solver, found = self._solver, []
        for dim in [dim for dim in dict.fromkeys(dims) if not isinstance(dim, int)]:
            key = (number, dim, slack, factors)
            if key not in self._fits and solver.varies(dim) and solver.baked_value(dim) > TOO_SMALL_TO_TELL:
                point = [float(number)], [solver.equations.baked_values]
                self._fits[key] = fit(*point, [dim], remainders=False, factors=factors, tolerance=slack)
            found += [own for own in self._fits.get(key, ()) if factors or own.dim == dim]
        return found

    def _suspects(self, place: Neighbourhood, holds: str | None, number: float) -> list[Dim]:
        """Returns the sizes that a number with few digits, or its reciprocal, may be at this place."""
        solver, node, axes = self._solver, place.node, place.axes
        is_scale, is_limit = holds in ("factor", None), holds in ("limit", "coordinates")
        wide = [dim for dim in axes if solver.baked_value(dim) >= _FEW]
        sizes = [*axes, *[dim - 1 for dim in axes]]
        if holds == "term" or (is_scale and place.is_centred):
            sizes += [dim // 2 for dim in wide]
        if node.op == "Div":
            sizes += [*[dim + 1 for dim in axes], *[2 * dim for dim in wide], product(place.shape)]
        if is_limit:
            sizes += [dim - gap for dim in wide for gap in (2, 3)]
        if is_scale:
            sizes += [dim + gap for dim in place.sums for gap in (0, -1, 1)]
        if holds != "exponent" or number < 1:
            sizes += self._lengths
        if is_scale or is_limit or node.op == "Sub":
            sizes += [dim - 1 for dim in self._lengths]
        if holds == "fill":
            return [*sizes, *place.shape]
        # An export that reads a map's size from its shape has no need to bake it beside that.
        if holds == "data" or any(x in self._reached and solver.info(x).known for x in node.inputs if x):
            return sizes
        is_constant = node.output not in solver.roles.data and number % 1 == 0 and not axes
        return sizes + self._maps if is_constant or node.input(0).info.dtype in dtypes.INTEGERS else sizes

    def _formulas(
        self, place: Neighbourhood, operand: int | str, holds: str | None, number: float
    ) -> list[Formula]:
        """Returns the short formulas of a length that `number` may stand for at this place."""
        solver, node = self._solver, place.node
        if holds in _SIZES:
            return [own for own in self._fit(number, self._maps, 0) if own.is_whole]
        is_half = node.output.info.dtype in (dtypes.FLOAT16, dtypes.BFLOAT16)
        is_typed = is_half or self.is_typed(number)
        if is_typed and isinstance(operand, str) and holds == "factor" and has_trait(node, "elementwise"):
            return []  # the slope of an activation
        # Scales may be roots and logarithms. But on an image, a whole root such as 16 of 256 is a stride.
        curved = [*place.sums] if holds in ("factor", None) else []
        if holds in ("factor", None) and (number % 1 or len(solver.lengths) == 1):
            curved += [dim for dim in self._lengths if dim in place.shape]
        found = []
        for own in self._fit(number, self._suspects(place, holds, number), 4e-3 if is_half else 1e-6):
            is_curve = own.log or abs(own.power) < 1
            if own.over == own.factor == 1 and abs(own.power) <= 1 and (own.dim in curved or not is_curve):
                found.append(own)
        found += _multiples_of_a_count(solver, place, number)
        if not found and not is_typed:  # nobody would type it, so any short formula counts
            channels = [dim for dim in place.shape if isinstance(dim, int) and dim > 1][:2]
            factors = (*channels, *[1 / math.log(length) for length in _TRAINED_LENGTHS])
            dims = [*self._lengths, *self._diagonals, *place.shape, *curved]
            found = [own for own in self._fit(number, dims, _LAST_BIT, *factors) if own.cost <= 2]
        return [] if not found or _is_explained(solver, place, number) else list(dict.fromkeys(found))


def _multiples_of_a_count(solver: SizeSolver, place: Neighbourhood, number: float) -> list[Formula]:
    """Returns `number` as a multiple of a count, if it divides or is compared with a sum of so many."""
    node, source, size = place.node, place.source, solver.baked_value(place.count)
    if source is None or not size or not solver.varies(place.count):
        return []
    if not has_trait(node, "scales", "compares") or has_trait(source, "averages", "accumulates", "attends"):
        return []
    power = -1 if node.op == "Mul" else 1
    amount = round(number**power, 4)
    if amount <= TOO_SMALL_TO_TELL or amount == size or (amount % size and not has_trait(source, "reduces")):
        return []
    return [Formula(place.count, power=power, factor=number / size**power, cost=1)]


def _is_explained(solver: SizeSolver, place: Neighbourhood, number: float) -> bool:
    """Returns whether the structure around a node explains `number` as a constant."""
    node, sides = place.node, [solver.baked_value(dim) for dim in place.axes]
    fixed = [size for size in (*place.sums, *place.head_sizes, *place.shape[-1:]) if isinstance(size, int)]
    if _is_one_of(number, [size**power for size in fixed for power in (0.5, 0.25)]):
        return True  # the scale of an attention
    if isinstance(place.count, int) and _is_one_of(number, [place.count]):
        return True  # a mean over channels
    if _is_one_of(number, (3, 6)) and 6 in place.limits:
        return True  # a hard sigmoid, or a ReLU6
    if number % 1 == 0 and node.output not in solver.roles.data and place.meets_a_logarithm:
        return True  # the buckets of distances
    if not sides:
        return _is_one_of(number, _PIXELS) and len(solver.lengths) > 1 and isinstance(place.count, int)
    if number in place.shape and number not in sides:
        return True  # offsets that are divided by their count
    return node.op == "Mul" and any(number * side in solver.lengths.values() for side in sides)  # a stride


def _ask(solver: SizeSolver, doubt: _Doubt, is_on_pyramid: bool, is_typed: bool) -> None:
    site, number, fits, place, can_compute = doubt
    node, operand, entry = site
    if is_on_pyramid and isinstance(operand, int) and (node.input(operand).info.shape or ())[-1:] == (2,):
        sides = [own for own in fits if own.dim in place.axes] or fits
        fits = sides[:1] if (entry or 0) % 2 else sides[-1:]  # a sampler's grid has the width first
    fits = [own for own in fits if own.dim == place.count] or fits
    fits = [own._replace(factor=math.copysign(own.factor, number)) for own in fits]
    dims, shown = [own.dim for own in fits], f"{number:.6g}"
    is_mean = dims[0] == place.count and fits[0].cost < 2
    is_likely = can_compute and (is_mean or bool(place.axes) or not is_typed)
    # JAX has no mean, and spells it as a sum and a division.
    is_sure = is_on_pyramid or dims[0] in place.sampled_sides or (is_mean and solver.is_from("jax2onnx"))
    options = [Candidate(f"fit {i}", f"computes the {shown} as `{own}`", own) for i, own in enumerate(fits)]
    options.insert(len(fits) if is_likely else 0, Candidate("keep", f"keeps the {shown}", float(number)))
    kind = "derived number" if is_likely else "number"
    unclear = f"uses the number {shown}, which may be `{fits[0]}` or a constant"
    is_sure &= is_likely
    formula = solver.ask(site, kind, unclear, options, *dims, idiom=is_sure, any_formula=can_compute).formula
    if formula is None or formula == number:
        return
    if not can_compute:
        raise solver.decisions.refusal(node, f"holds `{formula}`, which cannot be computed there", *dims)
    solver.rewrite(site, formula)
    if isinstance(formula, Formula) and not solver.policy.run_sizes:
        for other in fits:  # in a square export, it may be the height or the width
            is_rival = other[1:] == formula[1:] and other.symbols.isdisjoint(formula.symbols)
            if is_rival and (formula.dim not in place.axes or other.dim in place.axes):
                solver.decisions.guard(node, equal(other.dim, formula.dim))


def _review_output(solver: SizeSolver, value: Value, name: str) -> None:
    """Doubts a constant output. An exporter folds anchors, and sizes that the model returns, into one."""
    shape = solver.shape(value)
    sizes: list[object] = [solver.baked_value(dim) for dim in shape if not solver.varies(dim)]
    if not solver.varies(*shape):
        sizes += solver.info(value).data or _small_numbers(solver, value)
    for size, (dim, *_) in solver.lookalikes.items():
        if size in sizes:
            unclear = f'gives "{name}", a constant that holds the size {size}, which may be `{dim}`'
            site = Site(value.producer or solver.baked.model.graph.sink, "output")
            solver.ask(site, "output", unclear, [Candidate("keep", "keeps it as it is")], dim)
