"""How to compute a dim from simpler ones. It knows which dims are at hand, and nothing of graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..dims import Atom, Dim, Expr, Facts, divide_exactly
from ..dims.expr import combine, common_factor, from_term, primitive
from .sources import Sources


class Formula(NamedTuple):
    """`op` on operands that are dims or formulas. Div truncates, and Mod has the sign of its divisor."""

    op: str
    operands: tuple[Dim | Formula, ...]


def _f(op: str, *operands: Dim | Formula) -> Formula:
    return Formula(op, operands)


def formulas(facts: Facts, sources: Sources, at_hand: Callable[[Dim], bool], dim: Expr) -> Iterator[Formula]:
    """Ways to `dim`, the likely best first. A caller takes the first whose operands it can compute."""
    for other in sources.kin.get(primitive(dim), ()):
        yield from _from_kin(dim, other)
    if dim.atom is not None and dim.atom.args:
        yield _of_atom(facts, dim.atom)
    elif dim.atom is None:
        yield from _remainders(dim)
        yield _of_sum(facts, at_hand, dim) if len(dim.terms) > 1 or dim.const else _of_product(at_hand, dim)
    for name in sorted(dim.symbols):
        for other in sources.mentions.get(name, ()):
            yield from _solved(facts, dim, other)


def _from_kin(dim: Expr, other: Expr) -> Iterator[Formula]:
    if other.content == dim.content and other != dim:
        yield _f("Add", other, dim.const - other.const)
    elif isinstance(times := divide_exactly(dim, other), int) and times != 1:
        yield _f("Mul", other, times)
    elif isinstance(times := divide_exactly(other, dim), int) and times != 1:
        yield _f("Div", other, times)


def _of_atom(facts: Facts, atom: Atom) -> Formula:
    if atom.kind != "floor":
        return _f(atom.kind.capitalize(), combine(atom.kind, atom.args[:-1]), atom.args[-1])
    top, bottom = atom.args
    if (facts.lower(top) >= 0 and facts.lower(bottom) >= 0) or facts.eq(top % bottom, 0):
        return _f("Div", top, bottom)
    return _f("Div", _f("Sub", top, _f("Mod", top, bottom)), bottom)


def _remainders(dim: Expr) -> Iterator[Formula]:
    for atoms, _ in dim.terms:
        for atom in atoms:
            if atom.kind == "floor":
                top, bottom = atom.args
                if dim == top % bottom:
                    yield _f("Mod", top, bottom)
                elif isinstance(bottom, int) and dim == -top + (bottom - 1) + bottom * atom.expr:
                    yield _f("Sub", bottom - 1, _f("Mod", top, bottom))


def _of_sum(facts: Facts, at_hand: Callable[[Dim], bool], dim: Expr) -> Formula:
    terms = [from_term(*term) for term in dim.terms]
    if dim.const:
        body = dim - dim.const
        atom = body.atom if isinstance(body, Expr) and not at_hand(body) else None
        if atom and atom.kind == "floor" and isinstance(atom.args[1], int):
            top = atom.args[0] + dim.const * atom.args[1]
            if facts.lower(top) >= 0:
                return _f("Div", top, atom.args[1])
        if all(weight < 0 for _, weight in dim.terms):
            return _f("Sub", dim.const, -body)
        return _f("Add", body, dim.const)
    factor = common_factor(dim)
    rest = divide_exactly(dim, factor)
    if factor != 1 and rest is not None:
        return _f("Mul", rest, factor)
    ranked = sorted(zip(terms, dim.terms), key=lambda pair: (at_hand(dim - pair[0]), pair[1][1] < 0))
    last, (_, weight) = ranked[-1]
    return _f("Sub", dim - last, -last) if weight < 0 else _f("Add", dim - last, last)


def _of_product(at_hand: Callable[[Dim], bool], dim: Expr) -> Formula:
    ((atoms, weight),) = dim.terms
    splits = [(from_term(atoms), weight)] if weight != 1 else []
    if len(atoms) > 1:
        splits += [(from_term(atoms[:i] + atoms[i + 1 :], weight), atom.expr) for i, atom in enumerate(atoms)]
    return _f("Mul", *max(splits, key=lambda pair: at_hand(pair[0]) and at_hand(pair[1])))


def _solved(facts: Facts, dim: Expr, other: Expr) -> Iterator[Formula]:
    """`other` is `times*dim + rest`, which gives `dim`."""
    if dim.const or len(dim.terms) > 1 or other == dim:
        return
    for term in other.terms:
        times, rest = divide_exactly(from_term(*term), dim), other - from_term(*term)
        if times is not None and facts.eq(times, 0) is False:
            multiple = other if rest == 0 else _f("Sub", other, rest)
            yield multiple if times == 1 and isinstance(multiple, Formula) else _f("Div", multiple, times)
