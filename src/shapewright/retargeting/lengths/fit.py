"""Finds the formulas of the lengths that give a number, from its value in one export or in several.

A Slice that ends at 6 where `seq` is 24, and at 12 where it is 51, gives `seq // 4`. So does
`seq // 5 + 2`, but that holds two numbers, and only the fits with the fewest are returned.

A number that can be tuned explains one value by itself. So a fit may hold one such number for each
distinct value after the first, and a single value is fitted by plain numbers only: `seq - 1`, `2/seq`.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise, permutations, product
from typing import Any, NamedTuple

import numpy as np

from ...builder import Builder
from ...dims import Dim, Expr, evaluate, symbols_of
from ...dims.expr import combine
from ...graph import Array, Value, dtypes

Sizes = Mapping[str, int]

FLOAT_TOLERANCE = 3e-7
"""Relative: a few roundings in float32."""
_PLAIN_DIVISORS = (2, 3, 4, 5, 6, 8, 10, 16)
_PLAIN_FACTORS = (2, 3, 4, 5, 10, 0.5, 0.25, 0.1, 0.01, math.pi, 2 * math.pi, 1 / math.log(2))
_DIVISORS = (*range(2, 65), 80, 96, 100, 128, 160, 256, 320, 512)
_POWERS = (1, -1, 0.5, -0.5, 2, -2)


class Formula(NamedTuple):
    """`factor * (dim / over)**power + offset`, with the logarithm of the ratio if `log`."""

    dim: Dim
    over: Dim = 1
    log: bool = False
    power: float = 1
    factor: float = 1
    offset: float = 0
    cost: int = 0
    """How many numbers and operations it holds. 0 is a dim as it is."""

    @property
    def is_whole(self) -> bool:
        """Whether it is just `dim`."""
        return self[:-1] == Formula(self.dim)[:-1]

    @property
    def symbols(self) -> frozenset[str]:
        return symbols_of(self.dim, self.over)

    def at(self, sizes: Sizes) -> float:
        """Returns its value, or NaN where it has none."""
        try:
            if self.is_whole:
                return evaluate(self.dim, sizes)
            ratio = evaluate(self.dim, sizes) / evaluate(self.over, sizes)
            return self.factor * math.pow(math.log(ratio) if self.log else ratio, self.power) + self.offset
        except (ValueError, ZeroDivisionError):
            return math.nan

    def emit(self, build: Builder, dtype: int) -> Value:
        """Adds the nodes that compute it as a scalar."""
        if self.is_whole:
            return build.scalar(self.dim, dtype)
        work = dtype if dtype == dtypes.DOUBLE else dtypes.FLOAT
        value = build.scalar(self.dim, work)
        if self.over != 1:
            value = build.op("Div", value, build.scalar(self.over, work))
        if self.log:
            value = build.op("Log", value)
        for op, number, idle in ("Pow", self.power, 1), ("Mul", self.factor, 1), ("Add", self.offset, 0):
            if number != idle:
                value = build.op(op, value, np.array(number, dtypes.to_numpy(work)))
        return build.cast(value, dtype)

    def __str__(self) -> str:
        if self.is_whole:
            return str(self.dim)
        text = str(self.dim) if self.over == 1 else f"{_bracketed(self.dim)}/{_bracketed(self.over)}"
        size = abs(self.power)
        text = f"log({text})" if self.log else text if size == 0.5 else _bracketed(text)
        text = f"sqrt({text})" if size == 0.5 else text if size == 1 else f"{text}**{size:g}"
        if self.power < 0 or self.factor != 1:
            text = f"{self.factor:.6g}{'/' if self.power < 0 else '*'}{text}"
        return f"{text} {'-' if self.offset < 0 else '+'} {abs(self.offset):.6g}" if self.offset else text


def _bracketed(dim: object) -> str:
    return str(dim) if str(dim).isalnum() or str(dim).isidentifier() else f"({dim})"


def fit(
    values: Sequence[float],
    sizes: Sequence[Sizes],
    dims: Sequence[Dim],
    *,
    remainders: bool = True,
    factors: Sequence[float] = (),
    tolerance: float = FLOAT_TOLERANCE,
) -> list[Formula]:
    """Returns all the simplest formulas that give `values[i]` at `sizes[i]`, in the order of `dims`.

    A constant is never among them. If the values are ints, so are the formulas. `factors` are further
    numbers that count as plain, such as a count of channels.
    """
    columns = {dim: tuple([evaluate(dim, at) for at in sizes]) for dim in dims if isinstance(dim, Expr)}
    if not all(map(math.isfinite, values)) or max(map(abs, values)) > 1 << 40:
        return []
    spare, found = len(set(values)) - 1, list[Formula]()
    if all(value % 1 == 0 for value in values):
        found += _whole_fits(np.array(values, np.int64), columns, spare, remainders)
    if columns and any(isinstance(value, float) for value in values) and any(values):
        found += _real_fits(values, columns, spare, factors, tolerance)
    least = min((formula.cost for formula in found), default=0)
    return list(dict.fromkeys(formula for formula in found if formula.cost == least))


class _Step(NamedTuple):
    """An integer function of one dim, which also works on arrays. `unit` is a factor that comes free."""

    apply: Callable[[Any], Any]
    cost: int
    tuned: int
    unit: int = 1
    is_remainder: bool = False


@lru_cache(maxsize=2)
def _steps(plain_only: bool) -> list[_Step]:
    def dividing(k: int) -> Iterator[_Step]:
        tuned = int(k not in _PLAIN_DIVISORS)
        yield _Step(lambda d: d // k, 1, tuned, k)
        yield _Step(lambda d: (d + k - 1) // k, 1, tuned, k)
        yield _Step(lambda d: d % k, 1, tuned, 1, True)
        yield _Step(lambda d: -d % k, 1, tuned, 1, True)
        yield _Step(lambda d: -d % k // 2, 2, tuned, 1, True)
        yield _Step(lambda d: (-d % k + 1) // 2, 2, tuned, 1, True)
        for r in range(1, k - 1 if k <= 32 else 0):
            yield _Step(lambda d, r=r: (d + r) // k, 2, tuned + 1)  # type: ignore[misc]
        for p in range(2, 2 * k if k <= 10 else 0):
            if math.gcd(p, k) == 1:
                yield _Step(lambda d, p=p: d * p // k, 2, tuned + 1)  # type: ignore[misc]

    steps = [step for k in (_PLAIN_DIVISORS if plain_only else _DIVISORS) for step in dividing(k)]
    return [_Step(lambda d: d, 0, 0), *[step for step in steps if not (plain_only and step.tuned)]]


@lru_cache(maxsize=512)
def _stepped(column: tuple[int, ...], plain_only: bool) -> Array:
    array = np.array(column, np.int64)
    return np.array([step.apply(array) for step in _steps(plain_only)])


def _whole_fits(
    y: Array, columns: Mapping[Expr, tuple[int, ...]], spare: int, remainders: bool
) -> Iterator[Formula]:
    """`a*step(d) + b`, the lesser or greater of a dim and a number, and the same of two dims."""
    for dim, column in columns.items():
        for row, a, b in _lines(_stepped(column, not spare), y):
            step = _steps(not spare)[row]
            scaled, tuned = a not in (1, -1, step.unit), step.tuned + (abs(b) > 1)
            if tuned + (scaled and abs(a) != 2) <= spare and (remainders or not step.is_remainder):
                yield Formula(a * step.apply(dim) + b, cost=step.cost + (abs(a) != 1) + (b != 0))
        if spare and (np.minimum(column, y.max()) == y).all() and max(column) > y.max():
            yield Formula(combine("min", [dim, int(y.max())]), cost=1)
        if spare and (np.maximum(column, y.min()) == y).all() and min(column) < y.min():
            yield Formula(combine("max", [dim, int(y.min())]), cost=1)
    if not spare:
        return
    for first, second in permutations(columns, 2):
        for join, cost in _JOINS:
            gaps = {value - join(p, q) for value, p, q in zip(y.tolist(), columns[first], columns[second])}
            if len(gaps) == 1 and (abs(b := gaps.pop()) <= 1 or spare > 1):
                yield Formula(join(first, second) + b, cost=cost + (b != 0))


_JOINS: list[tuple[Callable[[Any, Any], Any], int]] = [
    (lambda p, q: p - q, 1),
    (lambda p, q: p + q, 1),
    (lambda p, q: p * q, 1),
    (lambda p, q: (p - q) // 2, 2),
    (lambda p, q: (p - q + 1) // 2, 2),
]


def _lines(table: Array, y: Array) -> Iterator[tuple[int, int, int]]:
    """Yields each row for which `a*row + b` is `y`, with `a` and `b`."""
    low, high = y.argmin(), y.argmax()
    if low == high:  # one value: a step as it is, or a dim with one plain number
        for sign in 1, -1:
            yield from ((row, sign, 0) for row in np.flatnonzero((sign * table == y).all(1)).tolist())
        for a, b in (1, -1), (1, 1), (2, 0), (2, -1), (-1, 1):
            if (a * table[0] + b == y).all():
                yield 0, a, b
        return
    run = table[:, high] - table[:, low]
    slopes = (y[high] - y[low]) // np.where(run == 0, 1, run)
    offsets = y[low] - slopes * table[:, low]
    for row in np.flatnonzero((slopes[:, None] * table + offsets[:, None] == y).all(1)).tolist():
        yield row, int(slopes[row]), int(offsets[row])


@lru_cache(maxsize=512)
def _curves(dim: Expr, column: tuple[int, ...]) -> tuple[list[Formula], Array]:
    """Returns the formulas `g(d)**p` of a dim and of one more or less, with their values."""
    shapes, rows = [], []
    for shift, log, power in product((0, -1, 1), (False, True), _POWERS):
        if min(column) + shift > log:
            cost = (shift != 0) + log + (power != 1) + (abs(power) == 2)
            shapes.append(Formula(dim + shift, 1, log, power, cost=cost))
            rows.append([(math.log(d + shift) if log else d + shift) ** power for d in column])
    if min(column) > 1:
        shapes.append(Formula(dim, dim - 1, cost=2))
        rows.append([d / (d - 1) for d in column])
    return shapes, np.array(rows, float).reshape(-1, len(column))


class _Scaled(NamedTuple):
    """Curves, and the plain numbers that each may be multiplied by."""

    shapes: list[Formula]
    curves: Array
    factors: Array
    firsts: list[float]
    """All their products in the first export, sorted."""


@lru_cache(maxsize=512)
def _scaled(
    columns: tuple[tuple[Expr, tuple[int, ...]], ...], plain: tuple[float, ...], spare: bool
) -> _Scaled:
    tables = [_curves(dim, column) for dim, column in columns]
    for (p, top), (q, bottom) in permutations(columns, 2):
        if min(*top, *bottom) > 0 and (spare or p.symbols != q.symbols):
            tables.append(([Formula(p, q, cost=2)], np.divide([top], [bottom])))
    shapes, curves = [shape for own, _ in tables for shape in own], np.concatenate([own for _, own in tables])
    # A plain number may stand inside the power or outside it: `sqrt(2/n)`, `2/sqrt(n)`.
    powers = np.array([[shape.power] for shape in shapes]).reshape(-1, 1)
    bases = np.array([1, *_PLAIN_FACTORS, *plain], float)
    factors = np.hstack([bases ** np.ones_like(powers), bases**powers, bases**-powers])
    return _Scaled(shapes, curves, factors, np.sort(factors * curves[:, :1], axis=None).tolist())


def is_near(number: float, ordered: Sequence[float], tolerance: float) -> bool:
    """Returns whether a sorted list has an entry within a relative `tolerance` of a positive `number`."""
    index = bisect_left(ordered, number * (1 - tolerance))
    return index < len(ordered) and ordered[index] <= number * (1 + tolerance)


def _real_fits(
    values: Sequence[float],
    columns: Mapping[Expr, tuple[int, ...]],
    spare: int,
    plain: Sequence[float],
    tolerance: float,
) -> Iterator[Formula]:
    """`c * g(d)**p`, and `c` times a ratio of dims; with two values to spare, also `c * d + b`."""
    shapes, curves, factors, firsts = _scaled(tuple(columns.items()), tuple(plain), spare > 0)
    if not spare and not is_near(abs(values[0]), firsts, 2 * tolerance):
        return  # as for nearly every learned number
    y = np.array(values)
    slack = tolerance * np.maximum(abs(y), abs(y).max() / 16)
    ratios, factors = curves @ y / (curves * curves).sum(1), np.sign(y.sum()) * factors
    is_plain = (abs(factors[..., None] * curves[:, None] - y) <= slack).all(-1)
    is_tuned = (abs(ratios[:, None] * curves - y) <= slack).all(1) & (spare > 0)
    for row in np.flatnonzero(is_plain.any(1) | is_tuned).tolist():
        factor = float(factors[row, is_plain[row].argmax()] if is_plain[row].any() else ratios[row])
        yield shapes[row]._replace(factor=factor, cost=shapes[row].cost + (abs(factor) != 1))
    for dim, column in columns.items():
        if spare > 1 and len(set(column)) > 1:
            slope, offset = np.polyfit(column, y, 1).tolist()
            if (abs(slope * np.array(column) + offset - y) <= slack).all():
                yield Formula(dim, factor=slope, offset=offset, cost=2)


def parting_sizes(formulas: Sequence[Any], near: Sizes) -> dict[str, int] | None:
    """Returns sizes from `near` up that tell the most `formulas` apart, or None if they always agree."""
    best, most = None, 1
    for step in (*range(1, 65), *range(67, 4096, 61)):
        sizes = {name: size + step * (2 * index + 1) for index, (name, size) in enumerate(near.items())}
        values = [value_at(formula, sizes) for formula in formulas]
        numbers = sorted([value for value in values if isinstance(value, int | float)])
        count = 1 + sum(not math.isclose(*pair, rel_tol=10 * FLOAT_TOLERANCE) for pair in pairwise(numbers))
        if count > most:
            best, most = sizes, count
        if most == len(formulas):
            break
    return best


def value_at(formula: Any, sizes: Sizes) -> Any:
    """Returns the value of a number, a dim or anything with `at`. None if `sizes` do not give it one."""
    if formula is None or isinstance(formula, float):
        return formula
    try:
        return evaluate(formula, sizes) if isinstance(formula, int | Expr) else formula.at(sizes)
    except (KeyError, ZeroDivisionError):
        return None
