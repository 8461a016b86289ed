"""From what each node asks for to what the model asks of its input dims."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from itertools import product as combinations

from ..dims import (
    Condition,
    Dim,
    Domain,
    Expr,
    Facts,
    Relation,
    at_most,
    equal,
    multiple,
    product,
    simplified,
    substitute,
    symbol,
)
from ..dims.conditions import by_single_symbol
from ..errors import ShapeError, TooComplex
from ..ops.slicing import ENDLESS

_MAX_CASES = 64
_ROUND_SIZE = 2**9 * 3**2 * 5 * 7
"""A size that meets most models' needs."""


def of_inputs(facts: Facts) -> list[Condition]:
    """The conditions that mention no size that depends on data."""
    opaque = facts.opaque.keys()
    return [condition for condition in facts.conditions.values() if opaque.isdisjoint(condition.symbols)]


def shortest(conditions: Iterable[Condition]) -> list[Condition]:
    """An equivalent list, for sizes of at least 1."""
    merged = _without_periodic_truths([c for c in simplified(conditions) if not _holds_at_each_remainder(c)])
    while any(len(condition.symbols) > 1 for condition in merged):
        try:
            reduced = _reduced(merged)
        except TooComplex:
            break
        done = sum(len(c.symbols) > 1 for c in reduced) == sum(len(c.symbols) > 1 for c in merged)
        merged = simplified(reduced)
        if done:
            break
    return _without_periodic_truths(merged)


def _holds_at_each_remainder(condition: Condition) -> bool:
    """Returns whether an irregular condition on one dim is true at any size that a tensor can have."""
    if len(condition.symbols) != 1 or Domain.of(name := min(condition.symbols), [condition]) is not None:
        return False
    period = math.lcm(*[n for option in condition.options for n in _divisors(option.right - option.left)])
    if period > _MAX_CASES:
        return False
    facts, turns = Facts(), symbol(name)
    facts.narrow(turns, high=ENDLESS // period)
    with suppress(TooComplex, ShapeError):
        cases = [condition.substituted({name: period * turns + first}) for first in range(1, period + 1)]
        return all(any(map(facts.decide, case.options)) for case in cases)
    return False


def _divisors(dim: Dim) -> Iterator[int]:
    if isinstance(dim, int):
        return
    for atom in {atom for atoms, _ in dim.terms for atom in atoms}:
        if atom.kind == "floor" and isinstance(atom.args[1], int):
            yield atom.args[1]
        for arg in atom.args:
            yield from _divisors(arg)


def _without_periodic_truths(conditions: list[Condition]) -> list[Condition]:
    """Drops a condition on several dims that holds for every remainder that each dim may have."""
    domains: dict[str, Domain] = {}
    tied = {name for condition in conditions if len(condition.symbols) > 1 for name in condition.symbols}
    own = by_single_symbol(conditions)
    for name in tied & own.keys():
        domain = Domain.of(name, own[name])
        if domain is not None and domain.period > 1 and not domain.extras:
            domains[name] = domain

    def always_holds(condition: Condition) -> bool:
        names = sorted(condition.symbols & domains.keys())
        cases = list(islice(combinations(*[domains[name].remainders for name in names]), _MAX_CASES + 1))
        facts = Facts()
        for name in condition.symbols - domains.keys():
            facts.narrow(symbol(name), low=1)
        for case in cases:
            sizes = {}
            for name, remainder in zip(names, case):
                low, period = domains[name].low, domains[name].period
                sizes[name] = period * symbol(name) + low + (remainder - low) % period
            with suppress(TooComplex, ShapeError):
                if any(map(facts.decide, condition.substituted(sizes).options)):
                    continue
            return False
        return bool(names) and len(cases) <= _MAX_CASES

    return [c for c in conditions if len(c.symbols) < 2 or not always_holds(c)]


def _reduced(conditions: list[Condition]) -> list[Condition]:
    """Simplifies each condition on several dims by those before it. Those on one dim come first."""
    facts, kept = Facts(), []
    for name in sorted({name for condition in conditions for name in condition.symbols}):
        facts.narrow(symbol(name), low=1)
    own = [c.options[0] for c in conditions if len(c.symbols) == len(c.options) == 1]
    for relation in own + list(_ranges(conditions, facts)):
        facts.assume(relation)
    for condition in _without_quotients(facts, conditions):
        options = condition.options
        if len(condition.symbols) > 1:
            verdicts = {option: facts.decide(option) for option in options}
            if any(verdicts.values()):
                continue
            possible = [option for option in options if verdicts[option] is None] or options
            options = tuple([Relation(facts.simplify(a), sign, facts.simplify(b)) for a, sign, b in possible])
        kept += separated(facts, Condition(options, condition.node))
        if len(options) == 1:
            facts.assume(options[0])
    return kept


def _without_quotients(facts: Facts, conditions: list[Condition]) -> list[Condition]:
    """`x % d == 0` and `q == x//d` are `q*d == x`, as when a Reshape with -1 is undone."""
    result = {condition.options: condition for condition in conditions}
    for options, node in conditions:
        left, sign, right = options[0]
        for quotient, other in ((left, right), (right, left)) if len(options) == 1 and sign == "==" else ():
            atom = quotient.atom if isinstance(quotient, Expr) else None
            if atom and atom.kind == "floor" and len(atom.symbols) > 1 and facts.le(1, atom.args[1]):
                top, bottom = atom.args
                if options in result and (divides := (multiple(top, bottom),)) in result:
                    del result[options], result[divides]
                    whole = (equal(other * bottom, top),)
                    result[whole] = Condition(whole, node)
    return list(result.values())


def separated(facts: Facts, condition: Condition) -> list[Condition]:
    """f(h)*g(w) == p(h)*q(w) needs f == p and g == q, if neither factor on the right can be the larger."""
    names, (left, sign, right) = sorted(condition.symbols), condition.options[0]
    sizes = dict.fromkeys(names, _ROUND_SIZE)
    if len(names) < 2 or len(condition.options) > 1 or sign != "==" or not condition.holds(sizes):
        return [condition]
    with suppress(TooComplex, ShapeError):
        scale = product([substitute(left, sizes)] * (len(names) - 1))
        others = [{other: _ROUND_SIZE for other in names if other != name} for name in names]
        lefts, rights = ([substitute(side, fixed) for fixed in others] for side in (left, right))
        if product(lefts) == left * scale and product(rights) == right * scale:
            for small, large in (lefts, rights), (rights, lefts):
                if all(facts.le(0, a) and facts.le(a, b) and facts.le(1, b) for a, b in zip(small, large)):
                    return [Condition((equal(a, b),), condition.node) for a, b in zip(lefts, rights)]
    return [condition]


def implied(facts: Facts) -> list[Relation]:
    """The bounds and remainders that follow from each input dim's conditions together, and are news."""
    found = list(_ranges(of_inputs(facts), facts))
    if any(len(condition.symbols) > 1 for condition in facts.conditions.values()):
        wiser = facts.branch()
        for relation in found:
            wiser.assume(relation)
        found += _ranges([part for whole in of_inputs(facts) for part in separated(wiser, whole)], wiser)
    return found


def _ranges(conditions: list[Condition], facts: Facts) -> Iterator[Relation]:
    for name, asked in by_single_symbol(conditions).items():
        if all(len(c.options) == 1 and c.options[0].sign == "<=" for c in asked):
            continue
        domain, size = Domain.of(name, asked), symbol(name)
        if domain is None or not domain.remainders:
            continue
        may_be_empty = facts.lower(size) < 1 and all(c.holds({name: 0}) for c in asked)
        odd = [*domain.extras, *[0] * may_be_empty]
        found = [at_most(min([domain.low, *odd]), size)]
        if domain.high is not None:
            found.append(at_most(size, domain.high))
        remainders = {n % domain.period for n in (*domain.remainders, *odd)}
        if domain.period > 1 and len(remainders) == 1:
            found.append(equal(size % domain.period, min(remainders)))
        yield from (relation for relation in found if facts.decide(relation) is None)
