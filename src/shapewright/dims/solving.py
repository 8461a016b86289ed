"""Turns the conditions that nodes ask for into a few exact ones, and finds sizes that meet them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from .conditions import Condition, Relation
from .domains import Domain
from .expr import Expr, divide_exactly, symbol
from .facts import Facts

_MAX_SEARCH = 1 << 16


def simplified(conditions: Iterable[Condition]) -> list[Condition]:
    """An equivalent list, for sizes of at least 1, with each symbol's own conditions merged."""
    asked = list(conditions)
    nonempty = Facts()
    for name in frozenset[str]().union(*[condition.symbols for condition in asked]):
        nonempty.narrow(symbol(name), low=1)
    alone: dict[str, list[Condition]] = defaultdict(list)
    joint: list[Condition] = []
    for condition in _undecided(nonempty, asked):
        names = condition.symbols
        (alone[min(names)] if len(names) == 1 else joint).append(condition)
    return [merged for name, own in alone.items() for merged in _merged(name, own)] + joint


def _undecided(facts: Facts, conditions: Iterable[Condition]) -> list[Condition]:
    """Drops repeats, conditions that always hold, and options that never do."""
    kept: dict[frozenset[object], Condition] = {}
    for condition in conditions:
        verdicts = {_balanced(option): facts.decide(option) for option in condition.options}
        if not any(verdicts.values()):
            # A condition that cannot hold stays whole, to show what was asked.
            options = [option for option, verdict in verdicts.items() if verdict is None] or list(verdicts)
            kept.setdefault(frozenset(map(_meaning, options)), Condition(tuple(options), condition.node))
    return list(kept.values())


def _meaning(relation: Relation) -> object:
    gap = relation.right - relation.left
    return relation.sign, gap if relation.sign == "<=" else frozenset([gap, -gap])


def _merged(name: str, own: list[Condition]) -> list[Condition]:
    domain = Domain.of(name, own)
    if domain is None and (regular := [c for c in own if Domain.of(name, [c])]) != own:
        facts, kept = Facts(), _merged(name, regular)
        for condition in kept:
            if len(condition.options) == 1:
                facts.assume(condition.options[0])
        return kept + [c for c in own if c not in regular and not any(map(facts.decide, c.options))]
    if domain is None or not domain.remainders:
        return own
    merged = domain.conditions(name)
    if sum(map(len, merged)) > sum(len(condition.options) for condition in own) + 2:
        return own
    return [Condition(options, _asker(name, Condition(options), own)) for options in merged]


def _balanced(relation: Relation) -> Relation:
    """Cancels a constant factor, and puts a lone symbol first: `mask_len == past + seq`."""
    left, sign, right = relation
    numbers = [n for d in (left, right) for n in ((d.const, d.content) if isinstance(d, Expr) else (d,))]
    shared = math.gcd(*numbers)
    if shared > 1 and (isinstance(left, Expr) or isinstance(right, Expr)):
        left, right = divide_exactly(left, shared) or 0, divide_exactly(right, shared) or 0
    if sign != "<=" and isinstance(right, Expr) and right.name and not getattr(left, "name", ""):
        left, right = right, left
    return Relation(left, sign, right)


def _asker(name: str, merged: Condition, sources: list[Condition]) -> str:
    """The node that rejects the most of the sizes that `merged` rejects."""
    if len({source.node for source in sources}) == 1:
        return sources[0].node
    edges = [side for option in merged.options for side in (option.left, option.right)]
    near = [n + step for n in edges if isinstance(n, int) for step in (-1, 1)]
    rejected = [{name: n} for n in (*near, *range(1, 66)) if n > 0 and not merged.holds({name: n})]
    best, most = sources[0], -1
    for source in sources:
        count = sum(not source.holds(sizes) for sizes in rejected)
        if count > most:
            best, most = source, count
        if count == len(rejected):
            break
    return best.node


def nearest_sizes(conditions: Sequence[Condition], sizes: Mapping[str, int]) -> dict[str, list[int]]:
    """For each dim that breaks a condition, the closest valid sizes below and above, the rest as given."""
    known = [condition for condition in conditions if condition.symbols <= sizes.keys()]
    broken = [condition for condition in known if not condition.holds(sizes)]
    at_fault = {name for c in broken if len(c.symbols) == 1 for name in c.symbols}
    nearest = {}
    for name, size in sizes.items():
        if any(name in condition.symbols for condition in broken):
            others = {other: value for other, value in sizes.items() if other != name}
            # A condition shared with another dim that is itself at fault cannot be judged yet.
            asked = [c for c in known if name in c.symbols and not c.symbols & (at_fault - {name})]
            nearest[name] = _neighbours(name, size, [c.substituted(others) for c in asked])
    return nearest


def _neighbours(name: str, size: int, conditions: list[Condition]) -> list[int]:
    domain = Domain.of(name, conditions)
    if domain is not None:
        return domain.neighbours(size)
    # Irregular conditions are searched, from where the regular ones first allow.
    regular = [condition for condition in conditions if Domain.of(name, [condition])]
    found: list[int] = []
    for start in (Domain.of(name, regular) or Domain()).neighbours(size):
        step = 1 if start > size else -1
        candidates = range(start, max(0, start + step * _MAX_SEARCH), step)
        fits = (n for n in candidates if all(c.holds({name: n}) for c in conditions))
        found += islice(fits, 1)
    return found
