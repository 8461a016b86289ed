"""Doubts the numbers that no equation reaches, where a short formula of a length gives them.

This is the last and weakest evidence. A number that passes is kept as it is.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ...dims import Dim, equal, product, symbol
from ...graph import Node, Tensor, Value, downstream, dtypes
from ...inference.element_flow import single_number
from ...ops import attribute_holds, has_trait, input_holds, inputs_holding
from ...ops.windows import CONVOLUTIONS, windows
from .choices import Candidate, Site
from .fit import Formula, fit
from .neighbours import added_up, around, coordinates, head_sizes, near, source_of, summed_nearby
from .patterns import is_uniform
from .solver import HANDLERS, TOO_SMALL_TO_TELL, SizeSolver

_EVERYDAY = frozenset([0, 0.5, 1, 2])
_PIXELS = (255, 127.5, 127, 128)
_FAMILIAR = (
    2,
    3,
    5,
    6,
    7,
    8,
    9,
    10,
    12.92,
    255,
    127.5,
    math.pi,
    2 * math.pi,
    math.pi / 2,
    math.log(2),
    math.log(10),
)
_TRAINED_LENGTHS = [2**power for power in range(7, 14)]
_FEW = 8
"""An operand with more entries is a table."""
_LAST_BIT = 1.3e-7
"""Relative, in float32. It keeps the chance that a learned number fits some formula under 1 in 10,000."""
_ARITHMETIC = frozenset(["data", "term", "factor", "limit", "exponent", "fill", "coordinates", None])
_SIZES = frozenset(["size", "position"])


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


def review_numbers(solver: SizeSolver) -> None:
    """Asks about each number in the arithmetic, and each constant output, that looks like a length."""
    review, graph = _Review(solver), solver.baked.model.graph
    for node in graph.walk():
        if node.op != "Constant" and node not in solver.explained:
            review.node(node)
    review.ask_all()
    for value, port in zip(graph.outputs, graph.ports):
        if value not in solver.roles.data:
            review.output(value, port.name)


def _is_one_of(number: float, others: Sequence[float], tolerance: float = 2e-3) -> bool:
    """Returns whether `number` or its reciprocal is among `others`."""
    return any(
        math.isclose(own, other, rel_tol=tolerance) for other in others for own in (number, 1 / number)
    )


class _Review:
    def __init__(self, solver: SizeSolver) -> None:
        self._solver, self._baked = solver, solver.baked_value
        varying = {shape for shape in {x.shape for x in solver.infos.values()} if solver.varies(*shape or ())}
        shaped = {value for value, info in solver.infos.items() if info.shape in varying}
        self._reached = downstream(solver.baked.model.graph, solver.inputs | shaped)
        names: list[Dim] = [symbol(name) for name in solver.lengths]
        self._lengths = names + [a * b for a, b in pairwise(names)]
        self._maps = [dims[0] for dims in solver.lookalikes.values()]
        self._rebuilt = {(use.node, use.slot) for use in solver.constants if solver.varies(*use.dims)}
        self._coordinates = coordinates(solver)
        self._live = self._reached | solver.roles.data | self._coordinates.keys()
        self._doubts: list[tuple[Site, str | None, float, list[Formula]]] = []
        self._fits: dict[object, list[Formula]] = {}

    def node(self, node: Node) -> None:
        if self._live.isdisjoint((*node.inputs, *node.outputs)):
            return
        for operand, holds, entries in self._literals(node):
            numbers = {
                i: n for i, n in enumerate(entries) if isinstance(n, int | float) and 1e-30 < abs(n) < 2**40
            }
            fits = {
                i: self._formulas(node, operand, holds, abs(n))
                for i, n in numbers.items()
                if abs(n) not in _EVERYDAY
            }
            # In a vector such as [width, height, width, height], every number is a size.
            if all(fits.values()) or holds in _SIZES:
                for entry in filter(fits.get, fits):
                    self._doubts.append((Site(node, operand, entry), holds, numbers[entry], fits[entry]))

    def ask_all(self) -> None:
        # Sibling nodes that each hold the size of their own map, as on a pyramid, follow those maps.
        sizes = defaultdict(set)
        for site, _, number, fits in self._doubts:
            if fits[0].dim in (*self._axes(site.node), self._count(site.node)):
                sizes[site.node.op].add(number)
        for site, holds, number, fits in self._doubts:
            self._ask(
                site, holds, number, fits, number in sizes[site.node.op] and len(sizes[site.node.op]) > 1
            )

    def _literals(self, node: Node) -> Iterator[tuple[int | str, str | None, Sequence[object]]]:
        """Yields each small operand and attribute that no handler has declared, with what it holds."""
        solver = self._solver
        if node in solver.roles.sizing:  # as in `[480, 640] / shape`, by which old opsets resize
            if node.op == "Div" and node.input(0) not in self._reached:
                yield 0, "size", node.input(0).info.data or ()
            return
        kinds = _ARITHMETIC if node.op in HANDLERS and node not in solver.unsolved else _ARITHMETIC | _SIZES
        for slot, value in enumerate(node.inputs):
            holds, is_declared = input_holds(node, slot), Site(node, slot, 0) in solver.sites
            if value is None or holds not in kinds or is_declared or (node, slot) in self._rebuilt:
                continue
            if holds in _SIZES:
                yield slot, holds, solver.info(value).data or ()
            elif value not in self._reached and value not in solver.roles.data:
                yield slot, holds, self._numbers(value)
        for name, given in node.attrs.items():
            if (holds := attribute_holds(node, name)) in kinds and getattr(given, "size", 1) <= _FEW:
                yield name, holds, np.ravel(given.array() if isinstance(given, Tensor) else given).tolist()

    def _numbers(self, value: Value) -> Sequence[object]:
        info, count = value.info, product(value.info.shape or ())
        if not isinstance(count, int) or count > _FEW or info.dtype not in dtypes.FLOATS | dtypes.INTEGERS:
            return ()
        array = None if info.known else self._solver.probe.array(value)
        return info.data or () if array is None else array.ravel().tolist()

    def _axes(self, node: Node) -> list[Dim]:
        """Returns the sizes of the axes along which the node's numbers are positions."""
        solver, values = (
            self._solver,
            [x for x in (node.output, *node.inputs) if x and x in self._coordinates],
        )
        axes = list(self._coordinates[values[0]]) if values else []
        # One side of a grid runs along one of its axes only.
        if (
            len(axes) > 1
            and values[0] not in solver.roles.data
            and (array := solver.probe.array(values[0])) is not None
        ):
            flat = [
                solver.resolve(dim)
                for axis, dim in enumerate(solver.shape(values[0]))
                if is_uniform(array, axis)
            ]
            return [dim for dim in axes if dim not in flat]
        return axes

    def _count(self, node: Node) -> Dim:
        """Returns how many numbers were added up to make the node's first input."""
        return product(added_up(self._solver, source_of(node)))

    def _fit(
        self, number: float, dims: Sequence[Dim], tolerance: float, factors: tuple[float, ...] = ()
    ) -> list[Formula]:
        """Returns the simplest formulas of each of `dims` that give `number`."""
        sizes, found = [self._solver.equations.baked_values], []
        for dim in dict.fromkeys(dims):
            key = (number, dim, tolerance, factors)
            if key not in self._fits and self._baked(dim) > TOO_SMALL_TO_TELL:
                self._fits[key] = fit(
                    [float(number)], sizes, [dim], remainders=False, factors=factors, tolerance=tolerance
                )
            found += [own for own in self._fits.get(key, []) if factors or own.dim == dim]
        return found

    def _suspects(self, node: Node, holds: str | None, number: float) -> tuple[list[Dim], list[Dim]]:
        """Returns the sizes that a number or its reciprocal may be, and those whose root or log counts."""
        solver, axes, shape = (
            self._solver,
            self._axes(node),
            tuple(map(self._solver.resolve, self._solver.shape(node.output))),
        )
        is_scale, is_limit = holds in ("factor", None), holds in ("limit", "coordinates")
        sizes, curved = [*axes, *[dim - 1 for dim in axes]], list[Dim]()
        wide = [dim for dim in axes if self._baked(dim) >= _FEW]
        is_centred = any(single_number(x) in (1, -1) for user in near(node, 1) for x in user.inputs)
        if holds == "term" or (is_scale and is_centred):
            sizes += [dim // 2 for dim in wide]
        if node.op == "Div":
            sizes += [*[dim + 1 for dim in axes], *[2 * dim for dim in wide], product(shape)]
        if is_limit:
            sizes += [dim - gap for dim in wide for gap in (2, 3)]
        if is_scale:
            sums = summed_nearby(solver, node)
            # On an image, a whole root such as 16 of 256 is a stride.
            is_stride = number % 1 == 0 and len(solver.lengths) > 1
            curved = [*sums, *[dim for dim in self._lengths if dim in shape and not is_stride]]
            sizes += [dim + gap for dim in sums for gap in (0, -1, 1)]
        if holds != "exponent" or number < 1:
            sizes += self._lengths
        if is_scale or is_limit or node.op == "Sub":
            sizes += [dim - 1 for dim in self._lengths]
        # An export that reads a map's size from its shape has no need to bake it beside that.
        is_read = any(x in self._reached and solver.info(x).known for x in node.inputs if x)
        is_on_sizes = node.input(0).info.dtype in dtypes.INTEGERS or (
            node.output not in solver.roles.data and number % 1 == 0 and not axes
        )
        if holds == "fill":
            sizes += shape
        elif holds != "data" and is_on_sizes and not is_read:
            sizes += self._maps
        return list(filter(solver.varies, sizes)), curved

    def _formulas(self, node: Node, operand: int | str, holds: str | None, number: float) -> list[Formula]:
        """Returns the short formulas of a length that `number` may stand for at this node."""
        if holds in _SIZES:
            return [own for own in self._fit(number, self._maps, 0) if own.is_whole]
        is_half = node.output.info.dtype in (dtypes.FLOAT16, dtypes.BFLOAT16)
        is_typed = is_half or self._is_typed(number)
        if is_typed and isinstance(operand, str) and holds == "factor" and has_trait(node, "elementwise"):
            return []  # the slope of an activation
        sizes, curved = self._suspects(node, holds, number)
        plain = [
            own for own in self._fit(number, sizes, 4e-3 if is_half else 1e-6) if own.over == own.factor == 1
        ]
        found = [
            own
            for own in plain
            if abs(own.power) <= 1 and (own.dim in curved or (abs(own.power) == 1 and not own.log))
        ]
        found += self._counts(node, number)
        if not found and not is_typed:  # nobody would type it, so any short formula counts
            shape = list(map(self._solver.resolve, self._solver.shape(node.output)))
            channels = [dim for dim in shape if isinstance(dim, int) and dim > 1][:2]
            factors = (*channels, *[1 / math.log(length) for length in _TRAINED_LENGTHS])
            diagonals = [a * a + b * b for a, b in pairwise(self._lengths[: len(self._solver.lengths)])]
            dims = [*self._lengths, *diagonals, *filter(self._solver.varies, (*shape, *curved))]
            found = [own for own in self._fit(number, dims, _LAST_BIT, factors) if own.cost <= 2]
        return [] if not found or self._is_idiom(node, number) else list(dict.fromkeys(found))

    def _is_typed(self, number: float) -> bool:
        """Returns whether it has few digits, or comes plainly from a well-known number or a fixed size."""
        if number % 1 == 0 or math.isclose(number, float(f"{number:.3g}"), rel_tol=_LAST_BIT):
            return True
        known = [*_FAMILIAR, *filter(None, self._solver.fixed_sizes)]
        is_log = number < _FEW and math.isclose(
            math.log2(math.e) * number, round(math.log2(math.e) * number), rel_tol=1e-6
        )
        return is_log or any(_is_one_of(number**power, known, 1e-6) for power in (1, 2, 4))

    def _counts(self, node: Node, number: float) -> list[Formula]:
        """Returns `number` as a multiple of a count, if it divides or is compared with a sum of so many."""
        source = source_of(node) if has_trait(node, "scales", "compares") else None
        if source is None or has_trait(source, "averages", "accumulates", "attends"):
            return []
        count, power = self._count(node), -1 if node.op == "Mul" else 1
        amount, size = round(number**power, 4), self._baked(count)
        is_count = (
            amount > TOO_SMALL_TO_TELL and size and (has_trait(source, "reduces") or amount % size == 0)
        )
        if not is_count or amount == size or not self._solver.varies(count):
            return []
        return [Formula(count, power=power, factor=number / size**power, cost=1)]

    def _is_idiom(self, node: Node, number: float) -> bool:
        """Returns whether the structure around `node` explains `number`."""
        solver, axes = self._solver, self._axes(node)
        sizes = [*summed_nearby(solver, node), *head_sizes(solver, node), *solver.shape(node.output)[-1:]]
        fixed = [self._baked(size) for size in sizes if not solver.varies(size)]
        count = self._count(node)
        # The scale of an attention, or a mean over channels.
        if _is_one_of(number, [size**power for size in fixed for power in (0.5, 0.25)]):
            return True
        if isinstance(count, int) and _is_one_of(number, [count]):
            return True
        clips = [other for other in around(node) if has_trait(other, "selects")]
        limits = [
            limit for clip in clips for limit in (clip.attrs.get("max"), *map(single_number, clip.inputs))
        ]
        if _is_one_of(number, (3, 6)) and 6 in limits:  # a hard sigmoid, or a ReLU6
            return True
        logs = [other for own in (node, *near(node, -1)) for other in around(own) if other.op == "Log"]
        if logs and number % 1 == 0 and node.output not in solver.roles.data:  # logarithmic buckets
            return True
        if axes and number in solver.shape(node.output) and number not in map(self._baked, axes):
            return True  # as when offsets are divided by their count
        if not axes:
            return _is_one_of(number, _PIXELS) and len(solver.lengths) > 1 and not solver.varies(count)
        strides = [self._baked(length) / self._baked(dim) for length in self._lengths for dim in axes]
        return node.op == "Mul" and number in strides

    def _ask(self, site: Site, holds: str | None, number: float, fits: list[Formula], is_level: bool) -> None:
        solver, (node, operand, entry), axes = self._solver, site, self._axes(site.node)
        if is_level and isinstance(operand, int) and (node.input(operand).info.shape or (1,))[-1] == 2:
            # A sampler's grid has the width first.
            sides = [own for own in fits if own.dim in axes]
            fits = sides[:1] if (entry or 0) % 2 else sides[-1:]
        fits = [own for own in fits if own.dim == self._count(node)] or fits
        dims = [own.dim for own in fits]
        signed = [own._replace(factor=math.copysign(own.factor, number)) for own in fits]
        candidates = [
            Candidate(f"formula {i}", f"computes the {number:.6g} as `{own}`", own)
            for i, own in enumerate(signed)
        ]
        # An attribute cannot be computed, and a size that the solver did not follow must not change.
        can_compute = isinstance(operand, int) and holds not in _SIZES
        is_mean = dims[0] == self._count(node) and fits[0].cost < 2
        is_likely = can_compute and (is_mean or bool(axes) or not self._is_typed(abs(number)))
        candidates.insert(
            len(fits) if is_likely else 0, Candidate("keep", f"keeps the {number:.6g}", float(number))
        )
        # JAX has no mean, and spells it as a sum and a division.
        is_idiom = is_level or (is_mean and solver.baked.model.producer == "jax2onnx")
        samplers = [other for other in near(node, _FEW) if inputs_holding(other, "coordinates")]
        for sampler in samplers[:1]:  # its grid is scaled by the sides of the image
            sides = solver.shape(sampler.input(0))[2:]
            is_idiom |= dims[0] in [
                solver.resolve(side) - sampler.attrs.get("align_corners", 0) for side in sides
            ]
        is_idiom &= is_likely
        unclear = f"uses the number {number:.6g}, which may be `{signed[0]}` or a constant"
        formula = solver.ask(
            site,
            "derived number" if is_likely else "number",
            unclear,
            candidates,
            *dims,
            idiom=is_idiom,
            any_formula=can_compute,
        ).formula
        if formula is None or formula == number:
            return
        if not can_compute:
            raise solver.decisions.refusal(node, f"holds `{formula}`, which cannot be computed there", *dims)
        solver.rewrite(site, formula)
        if isinstance(formula, Formula) and not solver.policy.run_sizes:
            for other in signed:  # in a square export, it may be the height or the width
                is_rival = other[1:] == formula[1:] and other.symbols.isdisjoint(formula.symbols)
                if is_rival and (formula.dim not in axes or other.dim in axes):
                    solver.decisions.guard(node, equal(other.dim, formula.dim))

    def output(self, value: Value, name: str) -> None:
        """Doubts a constant output. An exporter folds anchors, and sizes that the model returns, into one."""
        solver, shape = self._solver, self._solver.shape(value)
        sizes: list[object] = [self._baked(dim) for dim in shape if not solver.varies(dim)]
        if not solver.varies(*shape):
            sizes += solver.info(value).data or self._numbers(value)
        for size, (dim, *_) in solver.lookalikes.items():
            if size in sizes:
                unclear = f'gives "{name}", a constant that holds the size {size}, which may be `{dim}`'
                site = Site(value.producer or solver.baked.model.graph.sink, "output")
                solver.ask(site, "output", unclear, [Candidate("keep", "keeps it as it is")], dim)
