"""How to compute a dim from simpler ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..dims import Atom, Dim, Expr, Facts, divide_exactly
from ..dims.expr import combine, common_factor, from_term, primitive
from ..graph import Node, dtypes
from .dim_sources import Sources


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
    splits: list[tuple[Dim, Dim]] = [(from_term(atoms), weight)] if weight != 1 else []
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


_ARITHMETIC = frozenset(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Where"])
_TESTS = frozenset(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"])


def recipes(nodes: Iterable[Node], facts: Facts) -> dict[Dim, Formula]:
    """How a graph computes its dims. A Where or a truncating Div is far shorter than its normal form."""
    found: dict[Dim, Formula] = {}
    for node in nodes:
        if node.op not in _ARITHMETIC or node.output.info.data is None or node.attrs.get("fmod"):
            continue
        for index, dim in enumerate(node.output.info.data):
            formula = _element(node, index, facts) if isinstance(dim, Expr) and dim.weight > 2 else None
            if formula is not None and isinstance(dim, Expr):
                found.setdefault(facts.simplify(dim), formula)
    return found


def _element(node: Node, index: int, facts: Facts) -> Formula | None:
    operands: list[Dim | Formula] = []
    for value in map(node.input, range(len(node.inputs))):
        data, test = value.info.data, value.producer
        if not data or len(data) not in (1, len(node.output.info.data or ())):
            return None
        place = index % len(data)
        if value.info.dtype == dtypes.BOOL and test and test.op in _TESTS and node.op == "Where":
            operand: Dim | Formula | None = _element(test, place, facts)
        else:
            dim = data[place]
            operand = (
                facts.simplify(dim)
                if value.info.dtype == dtypes.INT64 and isinstance(dim, int | Expr)
                else None
            )
        if operand is None:
            return None
        operands.append(operand)
    return Formula(node.op, tuple(operands)) if len(operands) == 2 + (node.op == "Where") else None
