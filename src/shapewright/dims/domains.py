"""Turns the conditions that nodes ask for into a few exact ones, and finds sizes that meet them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .conditions import Condition, Relation, at_most, equal
from .expr import Dim, Expr, divide_exactly, evaluate, symbol
from .facts import is_rising

_MAX_PERIOD = 4096
_MAX_SCAN = 1 << 15
_MAX_LISTED = 8


class Domain(NamedTuple):
    """The sizes from `low` to `high` whose remainder by `period` is in `remainders`, and `extras`."""

    low: int = 1
    high: int | None = None
    period: int = 1
    remainders: frozenset[int] = frozenset([0])
    extras: tuple[int, ...] = ()

    @staticmethod
    def of(name: str, conditions: Sequence[Condition]) -> Domain | None:
        """The positive sizes that meet `conditions`, which mention `name` alone. None if irregular."""
        period, edges = 1, {1}
        for condition in conditions:
            for left, _, right in condition.options:
                found = _structure(right - left, name)
                if found is None:
                    return None
                period, edges = math.lcm(period, found[0]), edges | found[1]
        if period > _MAX_PERIOD or len(edges) * period > _MAX_SCAN:
            return None
        # Between edges every condition is periodic, so a few periods around each tell all.
        reach = 2 * period + 2
        probes = sorted({n for edge in edges for n in range(max(1, edge - reach), edge + reach + 1)})
        return _fit({n: all(c.holds({name: n}) for c in conditions) for n in probes}, period)

    def __contains__(self, size: object) -> bool:
        assert isinstance(size, int)
        inside = self.low <= size and (self.high is None or size <= self.high)
        return (inside and size % self.period in self.remainders) or size in self.extras

    def conditions(self, name: str) -> list[tuple[Relation, ...]]:
        size = symbol(name)
        extras = tuple(equal(size, n) for n in self.extras)
        if self.low == self.high or not self.remainders:
            return [extras + tuple(equal(size, self.low) for _ in self.remainders)[:1]]
        found: list[tuple[Relation, ...]] = []
        if self.period > 1:
            found.append(self._remainder_options(size))
        if any(n % self.period in self.remainders for n in range(1, min(self.low, self.period + 1))):
            found.append((at_most(self.low, size),))
        if self.high is not None:
            found.append((at_most(size, self.high),))
        return [extras + options for options in found]

    def _remainder_options(self, size: Expr) -> tuple[Relation, ...]:
        starts = [r for r in sorted(self.remainders) if (r - 1) % self.period not in self.remainders]
        if len(starts) == 1 and len(self.remainders) > 1:
            shifted = (size + -starts[0] % self.period) % self.period
            return (at_most(shifted, len(self.remainders) - 1),)
        return tuple(equal(size % self.period, r) for r in sorted(self.remainders))


def _structure(dim: Dim, name: str) -> tuple[int, set[int]] | None:
    """For `dim`, linear up to a periodic wobble between its edges: the period, and those edges."""
    if isinstance(dim, int):
        return 1, set()
    period, edges = 1, set[int]()
    for atoms, _ in dim.terms:
        atom = atoms[0]
        if len(atoms) > 1 or (atom.kind == "floor" and not isinstance(atom.args[1], int)):
            return None
        parts = list(atom.args[:1])
        if atom.kind != "floor":
            parts = [a - b for i, a in enumerate(atom.args) for b in (*atom.args[:i], 1)]
        for part in parts:
            found = _structure(part, name)
            if found is None:
                return None
            step = atom.args[1] if atom.kind == "floor" else 1
            assert isinstance(step, int)
            period, edges = math.lcm(period, found[0] * step), edges | found[1]
    for start in [1, *edges]:
        start += period
        value = evaluate(dim, {name: start})
        slope = evaluate(dim, {name: start + period}) - value
        if slope and (root := start - value * period // slope) > 0:
            edges.add(root)
    return period, edges


def _fit(valid: dict[int, bool], period: int) -> Domain | None:
    sizes = [n for n, ok in valid.items() if ok]
    if not sizes:
        return Domain(remainders=frozenset())
    last = max(valid)
    high = None if sizes[-1] > last - period else sizes[-1]
    for step in (d for d in range(1, period + 1) if not period % d):
        remainders = frozenset(n % step for n in sizes if n > sizes[-1] - period)
        wrong = [n for n, ok in valid.items() if n <= sizes[-1] and ok != (n % step in remainders)]
        settled = max(wrong, default=0)
        extras = tuple(n for n in sizes if n < settled + 1)
        regular = sizes[len(extras) :]
        whole = high is not None or settled <= last - 2 * period
        if whole and len(extras) <= _MAX_LISTED and (step == period or not extras):
            return Domain(regular[0], high, step, remainders, extras)
    return None


def simplified(conditions: Iterable[Condition]) -> list[Condition]:
    """An equivalent list, for sizes of at least 1, with each symbol's own conditions merged."""
    alone: dict[str, list[Condition]] = defaultdict(list)
    joint: dict[str, Condition] = {}
    for condition in conditions:
        names = condition.symbols
        if len(names) == 1:
            alone[next(iter(names))].append(condition)
        elif not _holds_when_nonempty(condition):
            tidy = Condition(tuple(map(_balanced, condition.options)), condition.node)
            joint.setdefault(str(tidy), tidy)
    result = []
    for name, own in alone.items():
        own = [condition for condition in own if not _holds_when_nonempty(condition)]
        domain = Domain.of(name, own)
        if domain is None:
            result += list({str(condition): condition for condition in own}.values())
        else:
            result += [Condition(o, _asker(name, Condition(o), own)) for o in domain.conditions(name)]
    return result + list(joint.values())


def _holds_when_nonempty(condition: Condition) -> bool:
    ones = dict.fromkeys(condition.symbols, 1)
    return any(o.sign == "<=" and is_rising(o.right - o.left) and o.holds(ones) for o in condition.options)


def _balanced(relation: Relation) -> Relation:
    """Cancels a constant factor, and puts a lone symbol first: `mask_len == past + seq`."""
    left, sign, right = relation
    if isinstance(left, Expr) and isinstance(right, Expr):
        shared = math.gcd(left.const, right.const, *[c for _, c in left.terms + right.terms])
        left, right = divide_exactly(left, shared) or 0, divide_exactly(right, shared) or 0
    if sign != "<=" and isinstance(right, Expr) and right.name and not getattr(left, "name", ""):
        left, right = right, left
    return Relation(left, sign, right)


def _asker(name: str, merged: Condition, sources: list[Condition]) -> str:
    """The node that rejects the most of the sizes that `merged` rejects."""
    edges = [side for option in merged.options for side in (option.left, option.right)]
    near = [n + step for n in edges if isinstance(n, int) for step in (-1, 1)]
    rejected = [{name: n} for n in (*near, *range(1, 66)) if n > 0 and not merged.holds({name: n})]
    return max(sources, key=lambda source: sum(not source.holds(sizes) for sizes in rejected)).node


def _outwards(start: int, step: int) -> Iterator[int]:
    return iter(range(start + step, max(0, start + step * (_MAX_PERIOD + 1)), step))


def nearest_sizes(conditions: Sequence[Condition], sizes: Mapping[str, int]) -> dict[str, list[int]]:
    """For each dim that breaks a condition, the closest valid sizes below and above, the rest as given."""
    known = [condition for condition in conditions if condition.symbols <= sizes.keys()]
    broken = [condition for condition in known if not condition.holds(sizes)]
    nearest = {}
    for name in sizes:
        if not any(name in condition.symbols for condition in broken):
            continue
        own = [c for c in known if c.symbols == {name}]
        # A condition shared with another dim that is itself at fault cannot be judged yet.
        blamed = {next(iter(c.symbols)) for c in broken if len(c.symbols) == 1} - {name}
        asked = [c for c in known if name in c.symbols and not c.symbols & blamed]
        domain = Domain.of(name, own) or Domain()
        below = min(sizes[name], domain.high + 1) if domain.high else sizes[name]
        found = []
        for candidates in _outwards(below, -1), _outwards(max(sizes[name], domain.low - 1), 1):
            fits = (n for n in candidates if n in domain and all(c.holds({**sizes, name: n}) for c in asked))
            found += [n for n in [next(fits, None)] if n is not None]
        nearest[name] = found
    return nearest
