"""The set of sizes that one symbol's conditions allow."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from .conditions import Condition, Relation, at_most, equal
from .expr import Dim, Expr, symbol
from .substitution import evaluate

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
        return _domain(name, tuple([condition.options for condition in conditions]))

    def __contains__(self, size: object) -> bool:
        assert isinstance(size, int)
        inside = self.low <= size and (self.high is None or size <= self.high)
        return (inside and size % self.period in self.remainders) or size in self.extras

    def neighbours(self, size: int) -> list[int]:
        """The closest member below `size` and the closest above, where there is one."""
        top = size - 1 if self.high is None else min(size - 1, self.high)
        bottom = max(size + 1, self.low)
        near = [*self.extras, *range(top - self.period, top + 1), *range(bottom, bottom + self.period)]
        members = sorted(n for n in near if n in self)
        return [n for n in members if n < size][-1:] + [n for n in members if n > size][:1]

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


@lru_cache(maxsize=1 << 8)
def _domain(name: str, conditions: tuple[tuple[Relation, ...], ...]) -> Domain | None:
    period, edges = 1, {1}
    for options in conditions:
        for left, _, right in options:
            found = _structure(right - left, name)
            if found is None:
                return None
            period, edges = math.lcm(period, found[0]), edges | found[1]
    if period > _MAX_PERIOD:
        return None
    # Between edges every condition is periodic, so a few periods around each tell all.
    probes = _around(edges, reach=2 * period + 2)
    if probes is None:
        return None
    valid = probes
    for options in conditions:
        holds = Condition(options).holds
        valid = [n for n in valid if holds({name: n})]
    return _fit(dict.fromkeys(probes, False) | dict.fromkeys(valid, True), period)


@lru_cache(maxsize=1 << 10)
def _structure(dim: Dim, name: str) -> tuple[int, frozenset[int]] | None:
    """A period and edges, between which `dim` is linear and of one sign on sizes a period apart."""
    if isinstance(dim, int):
        return 1, frozenset()
    period, edges = 1, {1}
    for atoms, _ in dim.terms:
        atom = atoms[0]
        step = atom.args[1] if atom.kind == "floor" else 1
        if len(atoms) > 1 or not isinstance(step, int):
            return None
        parts = list(atom.args[:1])
        if atom.kind != "floor":
            parts += [a - b for i, a in enumerate(atom.args) for b in atom.args[:i]]
        for part in parts + (list(atom.args) if atom.kind == "broadcast" else []):
            found = _structure(part, name)
            if found is None:
                return None
            period, edges = math.lcm(period, found[0] * step), edges | found[1]
    if period > _MAX_PERIOD or len(edges) > _MAX_SCAN:
        return None
    return period, frozenset(edges | _roots(dim, name, period, edges))


def _roots(dim: Expr, name: str, period: int, edges: set[int]) -> set[int]:
    roots = set()
    for edge, end in pairwise([*sorted(edges), None]):
        assert edge is not None
        if end is not None and end - edge <= 2 * period + 2:
            continue  # probed size by size
        for start in range(edge + 1, edge + period + 1):
            value = evaluate(dim, {name: start})
            slope = evaluate(dim, {name: start + period}) - value
            root = start + -value * period // slope if slope else 0
            if root > edge and (end is None or root < end):
                roots.add(root)
    return roots


def _around(edges: Iterable[int], reach: int) -> list[int] | None:
    sizes = [0]
    for edge in sorted(edges):
        sizes += range(max(sizes[-1] + 1, edge - reach), edge + reach + 1)
        if len(sizes) > _MAX_SCAN:
            return None
    return sizes[1:]


def _fit(valid: dict[int, bool], period: int) -> Domain | None:
    """The plainest domain that agrees with the probes, and so with the periodic stretches between them."""
    sizes = [n for n, ok in valid.items() if ok]
    if not sizes:
        return Domain(remainders=frozenset())
    last = max(valid)
    high = None if sizes[-1] > last - period else sizes[-1]
    top = high or last
    # Valid sizes that were skipped cannot be listed as extras.
    skips = [a for a, b in pairwise(valid) if b > a + 1 and any(valid[a - i] for i in range(period))]
    listable = min([*skips, top if high else last - period])
    fits = []
    for step in (d for d in range(1, period + 1) if not period % d):
        remainders = frozenset(n % step for n in sizes if n > top - step)
        wrong = [n for n, ok in valid.items() if n <= top and ok != (n % step in remainders)]
        settled = max(wrong, default=0)
        extras = tuple(n for n in sizes if n <= settled)
        if settled <= listable and len(extras) <= _MAX_LISTED:
            fits.append(Domain(sizes[len(extras)], high, step, remainders, extras))
    return min(fits, key=lambda domain: len(domain.extras), default=None)
