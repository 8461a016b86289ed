"""Decides inequalities between dims. A proof answers True, False or None for unknown."""

from __future__ import annotations

import math

from .expr import Atom, Dim, Expr, Monomial, common_factor, divide_exactly, primitive

Interval = tuple[float, float]  # exact ints, or an infinity

_INF = math.inf
_HUGE = 1 << 512  # a wider int would overflow on meeting an infinity
_MAX_DEPTH = 4
_MAX_STEPS = 48  # for one bound; a proof that needs more is given up
_MAX_LIMITS = 3


def _times(a: Interval, b: Interval) -> Interval:
    if a[0] >= 0 and b[0] >= 0 and a[1] == b[1] == _INF:  # as for most sizes
        return _clamped(a[0] * b[0]), _INF
    corners = [x * y if x and y else 0 for x in a for y in b]
    return _clamped(min(corners)), -_clamped(-max(corners))


def _clamped(low: float) -> float:
    """A lower bound that can meet an infinity."""
    return _HUGE if low > _HUGE else low if low >= -_HUGE else -_INF


def _quotient(top: float, bottom: float) -> float:
    if abs(top) == _INF:
        return top
    return top // bottom if bottom != _INF else -(top < 0)


class Bounds:
    """Known ranges of expressions, and what follows from them."""

    def __init__(self) -> None:
        self._minima: dict[Dim, float] = {}
        """The least value of each sum, kept in its primitive form."""
        self._limits: dict[Monomial, tuple[Expr, ...]] = {}
        """For a product of symbols, the latest sums that subtract it and are never negative."""
        self._lower: dict[Expr, float] = {}
        self._atoms: dict[Atom, Interval] = {}
        self._steps_left = 0
        self.revision = 0
        """Counts the changes, for those who keep answers."""

    def narrow(self, dim: Expr, low: float = -_INF, high: float = _INF) -> None:
        """Records that `low <= dim <= high`."""
        if low > -_INF:
            self._raise_minimum(dim, low)
        if high < _INF:
            self._raise_minimum(-dim, -high)

    def _raise_minimum(self, dim: Dim, least: float) -> None:
        assert isinstance(dim, Expr)
        body, least = primitive(dim), -_quotient(dim.const - least, dim.content)
        if least > self._minima.get(body, -_INF):
            self._minima[body] = least
            if len(body.terms) > 1:
                self._note_limits(body - int(least))
            self.forget()

    def _note_limits(self, slack: Dim) -> None:
        assert isinstance(slack, Expr)
        # Symbols only: the range of any other atom would come to depend on itself.
        if not slack.depth:
            for atoms, weight in slack.terms:
                if weight == -1:
                    self._limits[atoms] = (slack, *self._limits.get(atoms, ()))[:_MAX_LIMITS]

    def forget(self) -> None:
        self.revision += 1
        self._lower.clear()
        self._atoms.clear()

    def lower(self, dim: Dim) -> float:
        if isinstance(dim, int):
            return dim
        known = self._lower.get(dim)
        if known is None:
            if dim.const or dim.content > 1:
                known = _clamped(dim.content * self.lower(primitive(dim))) + dim.const
            else:
                outer, self._steps_left = self._steps_left, _MAX_STEPS
                known = self._least(dim, 0)
                self._steps_left = outer
            self._lower[dim] = known
        return known

    def upper(self, dim: Dim) -> float:
        return dim if isinstance(dim, int) else -self.lower(-dim)

    def least_gap(self, a: Dim, b: Dim) -> float:
        """A lower bound of `b - a`."""
        if isinstance(a, int):
            return self.lower(b) - a
        return b - self.upper(a) if isinstance(b, int) else self.lower(b - a)

    def le(self, a: Dim, b: Dim) -> bool | None:
        """Whether `a <= b`."""
        if self.least_gap(a, b) >= 0:
            return True
        return False if self.least_gap(b, a) > 0 else None

    def _atom(self, atom: Atom) -> Interval:
        known = self._atoms.get(atom)
        if known is None:
            low, high = self._derived(atom)
            least, most = self._minima.get(atom.expr, low), -self._minima.get(-atom.expr, -high)
            known = self._atoms[atom] = max(low, least), min(high, most)
        return known

    def _derived(self, atom: Atom) -> Interval:
        if atom.kind == "symbol":
            return 0, _INF
        lows, highs = [self.lower(arg) for arg in atom.args], [self.upper(arg) for arg in atom.args]
        if atom.kind == "floor":
            if lows[1] < 0:
                return -_INF, _INF
            divisors = max(lows[1], 1), max(highs[1], 1)
            corners = [_quotient(top, bottom) for top in (lows[0], highs[0]) for bottom in divisors]
            return min(corners), max(corners)
        if atom.kind == "min":
            return min(lows), min(highs)
        return (0 if atom.kind == "broadcast" and min(lows) < 1 else max(lows)), max(highs)

    def _least(self, dim: Dim, depth: int) -> float:
        if isinstance(dim, int):
            return dim
        if dim.content > 1:
            return _clamped(dim.content * self._least(primitive(dim), depth)) + dim.const
        total: float = 0
        for atoms, weight in dim.terms:
            span = self._atom(atoms[0])
            for atom in atoms[1:]:
                span = _times(span, self._atom(atom))
            total += _clamped(weight * span[weight < 0])
        if self._minima:
            total = max(total, self._minima.get(primitive(dim), total))
        total += dim.const
        if len(dim.terms) > 1 and depth < _MAX_DEPTH and self._steps_left > 0:
            self._steps_left -= len(dim.terms) // 8 + 1
            total = max(total, self._by_elimination(dim, depth + 1))
        if self._limits and depth < 2:
            total = max(total, self._by_limits(dim, depth + 1))
        return total

    def _by_limits(self, dim: Expr, depth: int) -> float:
        """Taking away a sum that is never negative can only lower `dim`, and may cancel a term."""
        for atoms, weight in dim.terms:
            if weight < 0 and atoms in self._limits:
                return max([self._least(dim + weight * slack, depth) for slack in self._limits[atoms]])
        return -_INF

    def _by_elimination(self, dim: Expr, depth: int) -> float:
        """Intervals treat terms as unrelated; opening the most complex atom lets them cancel."""
        lone = [(atoms[0], weight) for atoms, weight in dim.terms if len(atoms) == 1 and atoms[0].args]
        if not lone:
            return self._by_factoring(dim, depth)
        atom, weight = max(lone, key=lambda term: term[0].weight)
        rest = dim - weight * atom.expr
        if atom.kind == "floor":
            top, bottom = atom.args
            if not isinstance(bottom, int):
                return self._by_factoring(dim, depth)
            scaled = self._least(bottom * rest + weight * top, depth) - max(weight, 0) * (bottom - 1)
            return -_quotient(-scaled, bottom)
        self._steps_left -= len(atom.args) // 4
        cases = [self._least(rest + weight * arg, depth) for arg in atom.args]
        if atom.kind == "broadcast" and self._atom(atom)[0] < 1:
            return min(cases)
        return max(cases) if (atom.kind == "min") == (weight < 0) else min(cases)

    def _by_factoring(self, dim: Expr, depth: int) -> float:
        body = dim - dim.const
        shared = common_factor(body)
        if isinstance(shared, int):
            return self._by_remainder(dim)
        other = divide_exactly(body, shared)
        assert other is not None
        spans = [(self._least(part, depth), -self._least(-part, depth)) for part in (shared, other)]
        return max(_times(spans[0], spans[1])[0] + dim.const, self._by_remainder(dim))

    def _by_remainder(self, dim: Expr) -> float:
        """`x % d` lies from 0 to `d - 1` for a positive `d`, even a symbolic one."""
        for atoms, _ in dim.terms:
            for atom in atoms:
                if atom.kind == "floor" and self.lower(atom.args[1]) >= 0:
                    top, bottom = atom.args
                    remainder = top - bottom * atom.expr
                    for slack in remainder, bottom - 1 - remainder:
                        if isinstance(slack, Expr) and slack.terms == dim.terms:
                            return dim.const - slack.const
        return -_INF
