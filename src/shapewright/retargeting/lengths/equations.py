"""Unknown sizes, and the equations that tie them to the input dims.

Every symbol has a value in the baked model. An axis that was merged or joined is a
symbol that remembers its parts in order, since `h*w` alone cannot tell which factor comes first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ...dims import Dim, Expr, Shape, divide_exactly, evaluate, product, substitute, symbol, symbols_of
from ...dims.expr import common_factor

_DATA_DEPENDENT = 9973
"""The baked value of a size that has none: a prime, so that nothing seems to divide it."""


class _BakedValues(dict[str, int]):
    def __missing__(self, name: str) -> int:
        return _DATA_DEPENDENT


class Equations:
    def __init__(self, baked_values: Mapping[str, int]) -> None:
        self.baked_values = _BakedValues(baked_values)
        self.frozen: list[tuple[Dim, object]] = []
        """Dims that must keep their baked size, each with the `asker` of the time."""
        self.asker: object = None
        self.coincidences = 0
        """How often dims of different lengths were found to be equal."""
        self._unknown: set[str] = set()
        self._values: dict[str, Dim] = {}
        self._parts: dict[Dim, tuple[Dim, ...]] = {}
        self._pieces: dict[Dim, tuple[Dim, ...]] = {}
        self._groups: dict[object, Dim] = {}
        self._wholes: dict[tuple[Dim, Dim], Dim] = {}
        self._waiting: dict[str, list[tuple[Dim, object]]] = defaultdict(list)
        self._resolved: dict[Dim, Dim] = {}
        self._current: dict[Dim, Dim] = {}
        self._shapes: dict[Shape, Shape] = {}
        self._count = 0

    def baked_value(self, dim: Dim) -> int:
        return dim if isinstance(dim, int) else evaluate(dim, self.baked_values)

    @property
    def version(self) -> tuple[int, int, int]:
        """Changes whenever a symbol is made, solved or frozen."""
        return self._count, len(self._values), len(self.frozen)

    def _symbol(self, baked: int) -> Expr:
        self._count += 1
        self.baked_values[name := f"#{self._count}"] = baked
        return symbol(name)

    def unknown(self, baked: int) -> Expr:
        dim = self._symbol(baked)
        self._unknown.add(dim.name)
        return dim

    def resolve(self, dim: Dim) -> Dim:
        """In the input dims, and the unknowns that are still open."""
        if isinstance(dim, int):
            return dim
        known = self._resolved.get(dim)
        if known is None:
            values = {name: self.resolve(self._values[name]) for name in dim.symbols if name in self._values}
            known = self._resolved[dim] = substitute(dim, values)
        return known

    def current(self, dim: Dim) -> Dim:
        """With the solved unknowns replaced, but merged and joined axes kept whole."""
        if isinstance(dim, int):
            return dim
        known = self._current.get(dim)
        if known is None:
            known = self.resolve(dim)
            if not isinstance(known, int):
                solved = [n for n in dim.symbols if n in self._values and not self._is_group(symbol(n))]
                known = substitute(dim, {name: self.current(self._values[name]) for name in solved})
            self._current[dim] = known
        return known

    def current_shape(self, shape: Shape) -> Shape:
        known = self._shapes.get(shape)
        if known is None:
            known = self._shapes[shape] = tuple(map(self.current, shape))
        return known

    def _is_group(self, dim: Dim) -> bool:
        return dim in self._parts or dim in self._pieces

    def is_open(self, dim: Dim) -> bool:
        return not self._unknown.isdisjoint(symbols_of(self.resolve(dim)))

    def factors(self, dim: Dim) -> list[Dim]:
        """Outermost first."""
        dim = self.current(dim)
        return (
            [factor for part in self._parts[dim] for factor in self.factors(part)]
            if dim in self._parts
            else [dim]
        )

    def pieces(self, dim: Dim) -> list[Dim]:
        """What a Concat joined, in order."""
        dim = self.current(dim)
        return (
            [piece for part in self._pieces[dim] for piece in self.pieces(part)]
            if dim in self._pieces
            else [dim]
        )

    def merged(self, factors: Iterable[Dim]) -> Dim:
        parts: list[Dim] = []
        for factor in factors:
            while parts and (whole := self._wholes.get((parts[-1], factor))) is not None:
                factor = whole
                parts.pop()
            if parts and isinstance(factor, int) and isinstance(parts[-1], int):
                parts[-1] *= factor
            elif factor != 1:
                parts.append(factor)
        return self._group(self._parts, tuple(parts), product(parts))

    def joined(self, pieces: Sequence[Dim]) -> Dim:
        total: Dim = sum(pieces)
        return total if getattr(total, "name", "") else self._group(self._pieces, tuple(pieces), total)

    def _group(self, table: dict[Dim, tuple[Dim, ...]], parts: tuple[Dim, ...], value: Dim) -> Dim:
        if len(parts) < 2 or isinstance(value, int):
            return value
        key = (table is self._parts, parts)
        if key not in self._groups:
            group = self._groups[key] = self._symbol(self.baked_value(value))
            table[group], self._values[group.name] = parts, value
        return self._groups[key]

    def split(self, dim: Dim, first: int) -> tuple[Dim, Dim]:
        """`dim` as an outer factor whose baked value is `first`, and an inner one."""
        if isinstance(dim, int):
            return first, dim // first
        outer, inner = self.unknown(first), self.unknown(self.baked_value(dim) // first)
        self._wholes[outer, inner] = dim
        if dim.name in self._unknown:
            self._parts[dim] = (outer, inner)
        self._solve(dim - outer * inner)
        return outer, inner

    def whole_of(self, outer: Dim, inner: Dim) -> Dim | None:
        """Returns the axis that was split into `outer` and `inner`, if there is one."""
        pairs = self._wholes.items()
        return next(
            (whole for pair, whole in pairs if tuple(map(self.current, pair)) == (outer, inner)), None
        )

    def is_single_count(self, dim: Dim) -> bool:
        """Returns whether `dim` counts the windows of an axis that is one window in the file."""
        is_unit = isinstance(dim, Expr) and self.baked_value(dim) == 1
        return is_unit and any(self.current(outer) == dim for outer, _ in self._wholes)

    def are_inner_parts(self, a: Dim, b: Dim) -> bool:
        """Whether each open factor of `a` is the inner part of a split whose outer part is in `b`."""
        outers = set(self.factors(b))
        inners = {self.current(inner) for outer, inner in self._wholes if self.current(outer) in outers}
        return all(factor in inners for factor in self.factors(a) if self.is_open(factor))

    def fix(self, dim: Dim) -> None:
        self.equate(dim, self.baked_value(dim))

    def equate(self, a: Dim, b: Dim) -> Dim:
        """Returns the more telling of the two."""
        a, b = self.current(a), self.current(b)
        if a == b:
            return a
        for lone, other in (b, a), (a, b):
            name = getattr(lone, "name", "")
            if name in self._unknown and name not in symbols_of(self.resolve(other)):
                self._assign(name, other)
                return other
        if isinstance(a, int) or isinstance(b, int):
            self._freeze(b if isinstance(a, int) else a)
            return self.baked_value(a)
        if self.is_open(a) or self.is_open(b):
            for parts in self.factors, self.pieces:
                left, right = parts(a), parts(b)
                if len(left) > 1 and list(map(self.baked_value, left)) == list(map(self.baked_value, right)):
                    for pair in zip(left, right):
                        self.equate(*pair)
                    return self.current(a)
            self._solve(a - b)
        else:
            self.coincidences += symbols_of(self.resolve(a)) != symbols_of(self.resolve(b))
        return self.current(b if self._is_group(b) and not self._is_group(a) else a)

    def _freeze(self, dim: Dim) -> None:
        """Weights that were laid out for 4 by 4 do not suit 2 by 8, so each factor keeps its size."""
        factors = self.factors(dim)
        for factor in factors:
            if self.is_open(factor):
                self._solve(factor - self.baked_value(factor))
            elif not isinstance(factor, int):
                self.frozen.append((factor, self.asker))

    def _assign(self, name: str, value: Dim) -> None:
        self._values[name] = value
        self._unknown.remove(name)
        self._resolved.clear()
        self._current.clear()
        self._shapes.clear()
        asker = self.asker
        for gap, waiter in self._waiting.pop(name, ()):
            self.asker = waiter
            self._solve(gap)
        self.asker = asker

    def _solve(self, gap: Dim) -> None:
        """Learns from `gap == 0`, now or when more is known."""
        gap = self.resolve(gap)
        if isinstance(gap, int):
            return
        gap = divide_exactly(gap, common_factor(gap)) or 0
        names = sorted(self._unknown & symbols_of(gap), key=lambda name: -int(name[1:]))
        if not names or isinstance(gap, int):
            return
        if len(gap.terms) == 1 and len(gap.terms[0][0]) > 1:  # a product that equals a number
            for atom in gap.terms[0][0]:
                if not self.is_open(atom.expr):
                    self.frozen.append((atom.expr, self.asker))
                self._solve(atom.expr - self.baked_value(atom.expr))
            return
        for name in names:
            rest = substitute(gap, {name: 0})
            weight = divide_exactly(gap - rest, symbol(name))
            if weight is None or name in symbols_of(weight):
                continue
            value = divide_exactly(-rest, weight)
            if value is None and len(names) == 1:
                # As in `(h//4) * q == h`, where q is the 4 itself.
                value = -rest // weight if isinstance(weight, int) else self.baked_values[name]
            if value is not None:
                return self._assign(name, value)
        if len(gap.symbols) == 1:  # such as a convolution of an unknown size that must give a number
            return self._assign(names[0], self.baked_values[names[0]])
        for name in names:
            self._waiting[name].append((gap, self.asker))
