"""Totals over a whole model, which may hold more terms than one dim can."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple, TypeAlias

from ..dims import Atom, Dim, evaluate
from ..dims.expr import Monomial, all_terms, from_term
from ..errors import TooComplex
from ..report.words import plain

Total: TypeAlias = dict[Monomial, int]
"""The coefficient of each product of atoms."""
_Smooth: TypeAlias = dict[tuple[str, ...], float]
"""A polynomial in plain names."""

_SHORT = 72
_MAX_FACTORED = 24
_MAX_SMOOTH_TERMS = 64
_PARTS = 100
"""Less than one part in this many is negligible."""
_SCALES = (1, 32, 1024)


def add(total: Total, dim: Dim, times: int = 1) -> None:
    for atoms, weight in all_terms(dim):
        if now := total.get(atoms, 0) + weight * times:
            total[atoms] = now
        else:
            del total[atoms]


def value_of(total: Total, sizes: Mapping[str, int]) -> int:
    """Raises ZeroDivisionError at some sizes that the model rejects."""
    return sum(evaluate(from_term(atoms, weight), sizes) for atoms, weight in total.items())


class Formula(NamedTuple):
    """The largest of `totals`."""

    totals: list[Total]

    @property
    def symbols(self) -> frozenset[str]:
        return frozenset(n for total in self.totals for atoms in total for a in atoms for n in a.symbols)

    def at(self, sizes: Mapping[str, int]) -> int | None:
        try:
            return max(value_of(total, sizes) for total in self.totals)
        except ZeroDivisionError:
            return None

    def rests_on(self, name: str, sizes: Mapping[str, int]) -> bool:
        """Whether doubling that size makes a difference worth showing."""
        before, after = self.at(sizes), self.at({**sizes, name: 2 * sizes[name]})
        return before is None or after is None or abs(after - before) * _PARTS > before

    def __str__(self) -> str:
        """A Python expression."""
        return _largest([_exact(total, lambda dim: dim) for total in self.totals])

    def brief(self, sizes: Mapping[str, int]) -> str:
        """Returns it in short: if need be, without the rounding, the small terms and the rare winners."""
        exact = _largest([_exact(total, plain) for total in self.totals])
        if len(exact) <= _SHORT:
            return exact
        with suppress(ArithmeticError):
            probes = [{name: size * scale for name, size in sizes.items()} for scale in _SCALES]
            winners = [max(self.totals, key=lambda total: value_of(total, probe)) for probe in probes]
            texts = list(dict.fromkeys([_rounded(total, probes) for total in winners]))
            return "about " + (_largest(texts) if len(_largest(texts)) <= _SHORT else texts[0])
        return ""


def _largest(texts: list[str]) -> str:
    return texts[0] if len(texts) == 1 else f"max({', '.join(texts)})"


def _exact(total: Total, spell: Callable[[Dim], Dim]) -> str:
    terms = [spell(from_term(atoms, weight)) for atoms, weight in total.items()]
    if len(terms) <= _MAX_FACTORED:
        with suppress(TooComplex):
            return str(sum(terms))
    return " + ".join(map(str, terms))


def _rounded(total: Total, probes: list[dict[str, int]]) -> str:
    smooth = _smooth(total, probes[0])
    kept: set[tuple[str, ...]] = set()
    for sizes in probes:
        kept.update(_main_terms(smooth, sizes))
    if len(kept) > _MAX_SMOOTH_TERMS:
        raise OverflowError
    terms = []
    for names in sorted(kept, key=lambda names: (-len(names), names)):
        weight = smooth[names]
        terms.append("*".join([f"{weight:.3g}" if abs(weight) < 100 else str(round(weight)), *names]))
    return " + ".join(terms).replace("+ -", "- ") or "0"


def _main_terms(smooth: _Smooth, sizes: Mapping[str, int]) -> list[tuple[str, ...]]:
    """Returns all but the smallest terms, which are negligible even when taken together."""
    parts = {names: abs(c) * math.prod(sizes[name] for name in names) for names, c in smooth.items()}
    rising, whole = sorted(parts, key=parts.__getitem__), sum(parts.values())
    so_far = accumulate(parts[names] for names in rising)
    return [names for names, part in zip(rising, so_far) if part * _PARTS > whole]


def _smooth(total: Mapping[Monomial, int], sizes: Mapping[str, int]) -> _Smooth:
    result: _Smooth = defaultdict(float)
    for atoms, weight in total.items():
        term: _Smooth = {(): weight}
        for atom in atoms:
            factor, before, term = _smooth_atom(atom, sizes), term, defaultdict(float)
            for left, a in before.items():
                for right, b in factor.items():
                    term[tuple(sorted(left + right))] += a * b
            if len(term) > _MAX_SMOOTH_TERMS:
                raise OverflowError
        for names, part in term.items():
            result[names] += part
    return result


def _smooth_atom(atom: Atom, sizes: Mapping[str, int]) -> _Smooth:
    if atom.kind == "symbol":
        return {(atom.name,): 1}
    value = evaluate(atom.expr, sizes)
    if atom.kind != "floor":
        winner = next(arg for arg in atom.args if evaluate(arg, sizes) == value)
        return _smooth(dict(all_terms(winner)), sizes)
    top, bottom = atom.args
    if not isinstance(bottom, int):
        return {(): value}
    return {names: c / bottom for names, c in _smooth(dict(all_terms(top)), sizes).items() if names}
