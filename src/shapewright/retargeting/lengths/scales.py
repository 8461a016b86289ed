"""Numbers in the arithmetic that look as if they were computed from a length."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...builder import Builder
from ...dims import Dim, equal, product, symbol, symbols_of
from ...graph import Node, Value, dtypes
from ...ops.elementwise import COMPARISONS
from .roles import reached_from
from .solver import SizeSolver
from .surroundings import AVERAGING, SUMS, coordinates, head_sizes, is_centred, is_sampled, summed
from .suspects import SCALING, doubt_number, review_pair, review_single

_SHIFTING = frozenset(["Add", "Sub", "Mod", "Min", "Max", "Clip", *COMPARISONS])
_REVIEWED = SCALING | _SHIFTING | {"RoiAlign", "MaxRoiPool", "Concat", "Where", "Pow"}
_ATTRIBUTES = {"Gemm": ["alpha"], "FusedMatMul": ["alpha"], "Clip": ["min", "max"]}
_SMALLEST_HALVED = 8
_EVERYDAY = frozenset([0, 0.5, 1, 2])
_FEW = 8
_USUAL_POWER = 4
_FUNCTIONS: dict[str, Callable[[float], float]] = {
    "Sqrt": math.sqrt,
    "Log": math.log,
    "Reciprocal": lambda x: 1 / x,
}


class Form(NamedTuple):
    """`(n + shift) * factor`, and then `ops` in turn."""

    text: str
    ops: tuple[str, ...] = ()
    shift: int = 0
    factor: float = 1

    def value(self, size: int) -> float:
        result = (size + self.shift) * self.factor
        for name in self.ops:
            result = _FUNCTIONS[name](result)
        return result


def _inverses(forms: list[Form]) -> list[Form]:
    return [form._replace(text=f"1/({form.text})", ops=(*form.ops, "Reciprocal")) for form in forms]


_WHOLE = [Form("{}")]
_ENDS = [*_WHOLE, Form("{} - 1", shift=-1)]
_HALVES = [Form("{}/2", factor=0.5), Form("({} - 1)/2", shift=-1, factor=0.5)]
_LINEAR = _ENDS + _inverses(_ENDS)
_NEAR_END = [Form(f"{{}} - {gap}", shift=-gap) for gap in (2, 3)]
_TWICE = [Form("2*{}", factor=2)]
_WITH_TOKEN = [Form("{} + 1", shift=1)]
_NORMALISING = _LINEAR + _HALVES + _inverses(_HALVES)
_LOGS = [Form("log({})", ("Log",))]
_ROOTS = [Form("sqrt({})", ("Sqrt",)), *_LOGS]
_CURVED = _ROOTS + _inverses(_ROOTS)


class Match(NamedTuple):
    number: float
    form: Form
    dim: Dim

    @property
    def text(self) -> str:
        is_bare = getattr(self.dim, "name", "") or self.form.text == "{}"
        return self.form.text.format(self.dim if is_bare else f"({self.dim})")


def review_scales(solver: SizeSolver) -> None:
    review = _Review(solver)
    for node in solver.baked.model.graph.walk():
        if node in solver.roles.sizing:
            review.sizes(node)
        elif node.op in _REVIEWED and node not in solver.explained:
            review.operands(node)
        if node.op == "ConstantOfShape" and node.output in solver.infos:
            review.fill(node)
        elif node.op_type in _ATTRIBUTES:
            review.attributes(node)


class _Review:
    def __init__(self, solver: SizeSolver) -> None:
        self._solver, self._hint, graph = solver, solver.baked_value, solver.baked.model.graph
        shapes = {info.shape for info in solver.infos.values()}
        moving = {shape for shape in shapes if solver.varies(*shape or ())}
        shaped = {value for value, info in solver.infos.items() if info.shape in moving}
        self._reached = reached_from(graph, solver.inputs) | shaped
        names: list[Dim] = [symbol(name) for name in solver.decisions.lengths]
        self._lengths = names + [a * b for a, b in pairwise(names)]
        self._sizes = {dim for x in graph.inputs for dim in x.info.shape or () if dim not in range(5)}
        self._rebuilt = {(use.node, use.slot) for use in solver.constants if solver.varies(*use.dims)}
        self._coordinates = coordinates(solver)
        self._inner = [dims[0] for dims in solver.lookalikes.values()]

    def operands(self, node: Node) -> None:
        data, reached = self._solver.roles.data, self._reached
        if reached.isdisjoint(node.inputs) and data.isdisjoint(node.inputs):
            return
        for slot, value in enumerate(node.inputs):
            if value is None or value in reached or value in data or (node, slot) in self._rebuilt:
                continue
            numbers = self._numbers(value)
            found = list(self._matches(node, numbers)) if numbers else []
            # In a vector such as [width, height, width, height], every number is a size.
            others = numbers - {match.number for match in found}
            if found and all(round(n) in self._sizes or round(1 / n, 3) in self._sizes for n in others):
                self._decide(node, slot, found)
            elif len(numbers) == 1:
                review_single(self._solver, node, value, numbers.pop(), self._lengths)
            elif len(numbers) == 2 and value.info.dtype in dtypes.FLOATS:
                review_pair(self._solver, node, *sorted(numbers))

    def attributes(self, node: Node) -> None:
        numbers = {abs(node.attrs.get(name, 1)) for name in _ATTRIBUTES[node.op_type]} - _EVERYDAY
        if numbers:
            self._doubt(node, (self._matches if node.op == "Clip" else self._scalings)(node, numbers))

    def fill(self, node: Node) -> None:
        fill = node.attrs["value"].array() if "value" in node.attrs else np.zeros(1, np.float32)
        numbers = {abs(float(fill.item()))} - _EVERYDAY
        own = [self._solver.resolve(dim) for dim in self._solver.info(node.output).shape or ()]
        self._doubt(node, self._fitting(node, numbers, _LINEAR, list(filter(self._solver.varies, own))))

    def sizes(self, node: Node) -> None:
        """Arithmetic such as `[480, 640] / shape`, by which old opsets resize to the input's size."""
        if (
            node.op == "Div"
            and node.input(0) not in self._solver.infos
            and node.input(1) in self._solver.infos
        ):
            self._doubt(node, self._fitting(node, self._numbers(node.input(0)), _WHOLE, self._inner))

    def _doubt(self, node: Node, matches: Iterator[Match]) -> None:
        if match := next(matches, None):
            doubt_number(self._solver, node, match.number, match.text, match.dim)

    def _numbers(self, value: Value) -> set[float]:
        info = value.info
        if info.shape is None or not isinstance(count := product(info.shape), int) or count > _FEW:
            return set()
        if info.dtype not in dtypes.FLOATS | dtypes.INTEGERS:
            return set()
        array = None if info.known else self._solver.probe.array(value)
        numbers = info.data or () if array is None else array.astype(float).ravel().tolist()
        return {abs(n) for n in numbers if isinstance(n, int | float) and math.isfinite(n)} - _EVERYDAY

    def _fitting(
        self, node: Node, numbers: set[float], forms: list[Form], dims: Sequence[Dim]
    ) -> Iterator[Match]:
        tolerance = 4e-3 if node.input(0).info.dtype in (dtypes.FLOAT16, dtypes.BFLOAT16) else 1e-6
        for dim in dims:
            for form in forms if (size := self._hint(dim)) > 2 else ():
                value = form.value(size) if form.factor == 1 or size >= _SMALLEST_HALVED else 0
                yield from (
                    Match(n, form, dim) for n in sorted(numbers) if abs(n - value) <= tolerance * value
                )

    def _matches(self, node: Node, numbers: set[float]) -> Iterator[Match]:
        fitting = partial(self._fitting, node, numbers)
        if node.op == "Pow":  # as in a geometric mean
            long = [dim for dim in self._lengths if self._hint(dim) > _USUAL_POWER]
            yield from fitting(_WHOLE + _inverses(_WHOLE), long if node.input(0) in self._reached else [])
            return
        axes = [dim for value in node.inputs if value for dim in self._coordinates.get(value, ())]
        if node.op in ("Clip", "Min"):
            yield from fitting(_NEAR_END, axes)
        if self._reached.isdisjoint(node.inputs):  # as when a share of the length is fed
            yield from fitting(_WHOLE, self._lengths)
            return
        if node.input(0).info.dtype in dtypes.INTEGERS and node.op not in ("Concat", "Where"):
            # An export that reads a map's size from its shape has no need to bake it beside that.
            is_read = any(x and symbols_of(*self._solver.info(x).data or ()) for x in node.inputs)
            yield from fitting(_WHOLE, self._lengths if is_read and node.op == "Sub" else self._inner)
            if node.op not in SCALING and not self._solver.roles.data.isdisjoint(node.inputs):
                yield from fitting(_ENDS, self._lengths)
            return
        if node.op not in SCALING:
            yield from fitting(
                _ENDS if node.op in ("Clip", "Min", "Sub", "RoiAlign") else _WHOLE, self._lengths
            )
            yield from fitting(_LOGS + _inverses(_WHOLE) + _HALVES * (len(numbers) > 1), self._lengths)
            yield from fitting(_ENDS + _HALVES * (node.op in ("Add", "Sub")), axes)
            return
        yield from self._scalings(node, numbers)
        if node.op == "Mul":  # a grid is multiplied by its stride, which may equal its size
            strides = {self._hint(length) / self._hint(dim) for length in self._lengths for dim in axes}
            fitting = partial(self._fitting, node, numbers - strides)
        yield from fitting(_LINEAR + (_WITH_TOKEN + _TWICE) * (node.op == "Div"), axes)
        if any(fitting(_NORMALISING, self._inner)):
            own = [self._solver.resolve(dim) for dim in self._solver.info(node.output).shape or ()]
            if is_sampled(node) or (axes and is_centred(node)):
                near = [*axes, *filter(self._solver.varies, own)]
                yield from fitting(_NORMALISING, near + self._inner * (len(numbers) > 1))

    def _scalings(self, node: Node, numbers: set[float]) -> Iterator[Match]:
        solver, resolve = self._solver, self._solver.resolve
        after_sum = any(
            value and value.producer and value.producer.op in SUMS | AVERAGING for value in node.inputs
        )
        if not after_sum and not any(
            self._fitting(node, numbers, _LINEAR + _CURVED + _WITH_TOKEN, self._lengths + self._inner)
        ):
            return
        sums = list(map(resolve, summed(solver, node)))
        own = list(map(resolve, solver.info(node.output).shape or ()))
        # Attention scales by the head size, which may well equal a length.
        fixed = {
            dim
            for dim in (*sums, *own[-1:], *map(resolve, head_sizes(solver, node)))
            if isinstance(dim, int) and dim
        }
        roots = [size**power for size in fixed for power in (0.5, -0.5, -0.25)]
        left = {n for n in numbers if not any(math.isclose(n, root, rel_tol=2e-3) for root in roots)}
        yield from self._fitting(
            node, left, _LINEAR + _CURVED + _WITH_TOKEN, list(filter(solver.varies, sums))
        )
        yield from self._fitting(node, left, _LINEAR, self._lengths)
        lengths = [dim for dim in self._lengths if dim in own]
        # On an image, a whole root such as 16 of 256 is a stride.
        left -= {n for n in left if n % 1 == 0 and len(lengths) > 1}
        yield from self._fitting(node, left, _CURVED, lengths)

    def _decide(self, node: Node, slot: int, found: list[Match]) -> None:
        axes = {dim for value in node.inputs if value for dim in self._coordinates.get(value, ())}
        found = [match for match in found if match.dim in axes] or found
        match = found[0]
        array = self._solver.probe.array(node.input(slot))
        if array is None or array.size > 1:
            self._doubt(node, iter(found))
            return
        unclear = f"uses the number {match.number:.6g}, which may be `{match.text}` or a constant"
        readings = [f"computes the {match.number:.6g} as `{match.text}`", f"keeps the {match.number:.6g}"]
        if not self._solver.decisions.guess("number", node, unclear, readings, match.dim):
            self._solver.edits[node].append(partial(_compute, node, slot, match, bool(array.sum() < 0)))
            for other in found:  # as with a square export, where it may be the height or the width
                if other.form == match.form and self._solver.decisions.lengths_in(other.dim).isdisjoint(
                    symbols_of(match.dim)
                ):
                    self._solver.decisions.guard(node, equal(match.dim, other.dim))


def _compute(node: Node, slot: int, match: Match, negative: bool, build: Builder) -> None:
    old, (_, form, dim) = node.input(slot).info, match
    value = build.scalar(dim + form.shift, old.dtype if old.dtype in dtypes.INTEGERS else dtypes.FLOAT)
    if form.factor != 1:
        value = build.op("Mul", value, np.array(form.factor, np.float32))
    for name in (*form.ops, *["Neg"] * negative):
        value = build.op(name, value)
    node.set_input(slot, build.reshape(build.cast(value, old.dtype), old.dims))
