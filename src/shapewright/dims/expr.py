"""Integer expressions in a normal form: interned sums of weighted products of atoms.

Anything constant is a plain `int`. Symbols are sizes, so they are never negative.
`==` is structural; `Facts` answers questions about values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import attrgetter
from typing import Any, ClassVar, Literal, TypeAlias

from ..errors import ShapeError, TooComplex
from .interning import Interned

MAX_WEIGHT = 400
"""The most atoms that one expression may hold, nested ones included."""
MAX_DEPTH = 40
"""How deep atoms may nest."""
MAX_BITS = 256
"""The widest number that an expression may hold."""

Kind = Literal["symbol", "floor", "min", "max", "broadcast"]
Dim: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Atom, ...]"

_cached = lru_cache(maxsize=1 << 15)
_atoms: Interned[Atom] = Interned()
_exprs: Interned[Expr] = Interned()
_NO_SYMBOLS: frozenset[str] = frozenset()
_by_key = attrgetter("key")


def _too_wide() -> TooComplex:
    return TooComplex(f"a size expression holds a number of more than {MAX_BITS} bits")


def _too_many_parts() -> TooComplex:
    return TooComplex(f"a size expression has more than {MAX_WEIGHT} parts")


class Atom:
    """A symbol, `args[0] // args[1]`, or the min, max or broadcast of `args`."""

    __slots__ = ("__weakref__", "args", "depth", "key", "kind", "name", "symbols", "weight")

    def __init__(self, kind: Kind, args: tuple[Dim, ...], name: str) -> None:
        self.kind, self.args, self.name = kind, args, name
        self.depth, self.weight = 0, 1
        self.symbols: frozenset[str] = frozenset() if args else frozenset([name])
        for arg in args:
            if isinstance(arg, Expr):
                self.depth = max(self.depth, arg.depth + 1)
                self.weight += arg.weight
                self.symbols |= arg.symbols
            elif arg.bit_length() > MAX_BITS:
                raise _too_wide()
        if self.depth > MAX_DEPTH:
            raise TooComplex(f"a size expression nests more than {MAX_DEPTH} deep")
        # Ordered by content, not by age, so that output never depends on earlier work.
        self.key: str = f"~{kind}({','.join(map(_key, args))})" if args else name

    @property
    def expr(self) -> Expr:
        return _alone(self)


class Expr:
    """`const` plus a sum of `terms`, each a product of atoms with a coefficient."""

    __slots__ = ("__weakref__", "atom", "const", "content", "depth", "name", "symbols", "terms", "weight")
    spell: ClassVar[Callable[[Expr], str]]
    """Set by `text`, which needs the algebra to find the shortest spelling."""

    def __init__(self, terms: tuple[tuple[Monomial, int], ...], const: int) -> None:
        first = terms[0][0][0]
        symbols, weight, depth, content, widest = first.symbols, 0, 0, 0, abs(const)
        for atoms, coefficient in terms:
            content = math.gcd(content, coefficient)
            widest |= abs(coefficient)
            for atom in atoms:
                weight += atom.weight
                if atom.depth > depth:
                    depth = atom.depth
                if not atom.symbols <= symbols:
                    symbols |= atom.symbols
        if weight > MAX_WEIGHT:
            raise _too_many_parts()
        if widest >> MAX_BITS:
            raise _too_wide()
        self.terms, self.const = terms, const
        self.weight: int = weight
        self.depth: int = depth
        """How deep its atoms nest: 0 for a polynomial of symbols."""
        self.content = content
        """The largest number that divides every term."""
        self.symbols: frozenset[str] = symbols
        self.atom: Atom | None = first if weight == first.weight and terms[0][1] == 1 and not const else None
        self.name: str = self.atom.name if self.atom else ""
        """The symbol's name if this is a bare symbol, else the empty string."""

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other) if isinstance(other, _DIM) else NotImplemented

    __radd__ = __add__

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if isinstance(other, _DIM) else NotImplemented

    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return _scaled(self, -1, 0)

    def __sub__(self, other: Dim) -> Dim:
        return _add(self, other, -1) if isinstance(other, _DIM) else NotImplemented

    def __rsub__(self, other: int) -> Dim:
        return _scaled(self, -1, other) if isinstance(other, int) else NotImplemented

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor(self, other) if isinstance(other, _DIM) else NotImplemented

    def __rfloordiv__(self, other: int) -> Dim:
        return _floor(other, self) if isinstance(other, int) else NotImplemented

    def __mod__(self, other: Dim) -> Dim:
        return self - other * (self // other) if isinstance(other, _DIM) else NotImplemented

    def __rmod__(self, other: int) -> Dim:
        return other - self * (other // self) if isinstance(other, int) else NotImplemented

    def __repr__(self) -> str:
        return Expr.spell(self)

    def __reduce__(self) -> tuple[Any, ...]:
        terms = [([(a.kind, a.args, a.name) for a in atoms], weight) for atoms, weight in self.terms]
        return _unpickle, (terms, self.const)


_DIM = (int, Expr)


def _unpickle(terms: list[tuple[list[Any], int]], const: int) -> Dim:
    return _build({tuple(_atom(*atom) for atom in atoms): weight for atoms, weight in terms}, const)


def _key(dim: Dim) -> str:
    if isinstance(dim, int):
        return f"~~{dim}"
    return "+".join(f"{'*'.join(map(_by_key, atoms))}*{c}" for atoms, c in dim.terms) + f"+{dim.const}"


@_cached
def _atom(kind: Kind, args: tuple[Dim, ...], name: str = "") -> Atom:
    return _atoms.add((kind, args, name), Atom(kind, args, name))


@_cached
def _intern(terms: tuple[tuple[Monomial, int], ...], const: int) -> Expr:
    return _exprs.add((terms, const), Expr(terms, const))


@_cached
def _alone(atom: Atom) -> Expr:
    return _intern((((atom,), 1),), 0)


def _term_order(term: tuple[Monomial, int]) -> tuple[int, list[str]]:
    return -len(term[0]), [atom.key for atom in term[0]]


def _build(terms: dict[Monomial, int], const: int) -> Dim:
    kept = [term for term in terms.items() if term[1]]
    if not kept:
        return const
    if len(kept) > 1:
        kept.sort(key=_term_order)
    return _intern(tuple(kept), const)


def from_term(atoms: Iterable[Atom], coefficient: int = 1) -> Dim:
    monomial = tuple(atoms)
    return _intern(((monomial, coefficient),), 0) if monomial else coefficient


def all_terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    """The terms, with the constant as a product of no atoms."""
    if isinstance(dim, int):
        return (((), dim),) if dim else ()
    return (*dim.terms, ((), dim.const)) if dim.const else dim.terms


@_cached
def primitive(dim: Expr) -> Expr:
    """The `p` for which `dim` is `dim.content*p + dim.const`."""
    if dim.content == 1:
        return _intern(dim.terms, 0)
    return _intern(tuple([(atoms, c // dim.content) for atoms, c in dim.terms]), 0)


@_cached
def symbol(name: str) -> Expr:
    return _atom("symbol", (), name).expr


def symbols_of(*dims: object) -> frozenset[str]:
    return _NO_SYMBOLS.union(*[dim.symbols for dim in dims if type(dim) is Expr])


def product(dims: Iterable[Dim]) -> Dim:
    number = 1
    symbolic: Dim | None = None
    for dim in dims:
        if isinstance(dim, int):
            number *= dim
        else:
            symbolic = dim if symbolic is None else symbolic * dim
    if symbolic is None:
        return number
    return symbolic if number == 1 else symbolic * number


@_cached
def _add(a: Expr, b: Dim, times: int = 1) -> Dim:
    """`a + times*b`"""
    if isinstance(b, int):
        return _intern(a.terms, a.const + times * b) if b else a
    terms = dict(a.terms)
    for atoms, weight in b.terms:
        terms[atoms] = terms.get(atoms, 0) + times * weight
    return _build(terms, a.const + times * b.const)


@_cached
def _scaled(a: Expr, times: int, shift: int) -> Expr:
    """`times*a + shift`, where `times` is not 0."""
    return _intern(tuple([(atoms, c * times) for atoms, c in a.terms]), a.const * times + shift)


@_cached
def _multiply(a: Expr, b: Dim) -> Dim:
    if isinstance(b, int):
        return a if b == 1 else _scaled(a, b, 0) if b else 0
    if len(a.terms) == len(b.terms) == 1 and not a.const and not b.const:
        (left, c), (right, d) = a.terms[0], b.terms[0]
        return _intern(((tuple(sorted(left + right, key=_by_key)), c * d),), 0)
    if len(a.terms) * len(b.terms) > 4 * MAX_WEIGHT:
        raise _too_many_parts()
    terms: dict[Monomial, int] = {}
    for left, c in all_terms(a):
        for right, d in all_terms(b):
            atoms = tuple(sorted(left + right, key=_by_key))
            terms[atoms] = terms.get(atoms, 0) + c * d
    const = terms.pop((), 0)
    return _build(terms, const)


@_cached
def _floor(top: Dim, bottom: Dim) -> Dim:
    if isinstance(bottom, Expr):
        return _floor_by_expr(top, bottom)
    if bottom == 0:
        raise ShapeError("a size is divided by zero")
    if isinstance(top, int):
        return top // bottom
    if bottom < 0:
        return _floor(-top, -bottom)
    if bottom == 1:
        return top
    if not top.content % bottom:
        return _intern(tuple([(atoms, c // bottom) for atoms, c in top.terms]), top.const // bottom)
    whole = _build({atoms: c // bottom for atoms, c in top.terms if not c % bottom}, top.const // bottom)
    rest = {atoms: c for atoms, c in top.terms if c % bottom}
    common = math.gcd(bottom, *rest.values())
    reduced = _build({atoms: c // common for atoms, c in rest.items()}, top.const % bottom // common)
    assert isinstance(reduced, Expr)
    return whole + _reduced_floor(reduced, bottom // common)


def _reduced_floor(top: Expr, bottom: int) -> Dim:
    for atoms, c in top.terms:
        inner = atoms[0]
        if len(atoms) == 1 and abs(c) == 1 and inner.kind == "floor" and isinstance(inner.args[1], int):
            # (x//a + r)//b == (x + a*r)//(a*b), and -(x//a) == (a - 1 - x)//a
            x, a = inner.args[0], inner.args[1]
            return _floor((x if c == 1 else a - 1 - x) + a * (top - c * inner.expr), a * bottom)
    if top.terms[0][1] < 0:
        return -_floor(bottom - 1 - top, bottom)
    return _atom("floor", (top, bottom)).expr


def _floor_by_expr(top: Dim, bottom: Expr) -> Dim:
    exact = divide_exactly(top, bottom)
    if exact is not None:
        return exact
    common = common_factor(top, bottom)
    if common != 1:
        smaller_top, smaller_bottom = divide_exactly(top, common), divide_exactly(bottom, common)
        assert smaller_top is not None and smaller_bottom is not None
        return _floor(smaller_top, smaller_bottom)
    return _atom("floor", (top, bottom)).expr


def _without(atoms: Monomial, removed: Monomial) -> Monomial | None:
    left = list(atoms)
    for atom in removed:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


@_cached
def common_factor(*dims: Dim) -> Dim:
    """The largest single term that divides every term of `dims`."""
    terms = [term for dim in dims for term in all_terms(dim)]
    shared: Monomial = terms[0][0]
    for atoms, _ in terms[1:]:
        shared = tuple([atom for i, atom in enumerate(shared) if shared[:i].count(atom) < atoms.count(atom)])
    return from_term(shared, math.gcd(*[c for _, c in terms]))


@_cached
def divide_exactly(top: Dim, bottom: Dim) -> Dim | None:
    """The quotient, if `bottom` divides `top` as a polynomial."""
    if bottom == 0:
        return None
    if top == bottom:
        return 1
    if isinstance(bottom, int) and isinstance(top, Expr):  # the commonest, and it needs no long division
        if top.content % bottom or top.const % bottom:
            return None
        return _floor(top, bottom)
    lead, weight = all_terms(bottom)[0]
    needed = bottom.symbols if isinstance(bottom, Expr) else None
    quotient: Dim = 0
    while top != 0:
        atoms, c = all_terms(top)[0]
        rest = _without(atoms, lead)
        if rest is None or c % weight or (needed and not needed <= symbols_of(top)):
            return None
        step = from_term(rest, c // weight)
        if isinstance(top, Expr) and len(all_terms(top)) == len(all_terms(bottom)) == 1:
            return quotient + step
        quotient, top = quotient + step, top - step * bottom
    return quotient


def combine(kind: Kind, dims: Iterable[Dim]) -> Dim:
    """The atom `kind` over `dims`, tidied by structure alone. `Facts` also drops what cannot win."""
    args = list(dims)
    if kind == "floor":
        return _floor(args[0], args[1])
    flat = flattened(kind, args)
    if kind == "broadcast":
        fixed: list[Dim] = [dim for dim in flat if isinstance(dim, int) and dim != 1]
        flat = fixed[:1] or [dim for dim in flat if dim != 1] or [1]
    else:
        best: dict[object, Dim] = {}
        for dim in flat:
            terms = dim.terms if isinstance(dim, Expr) else ()
            gap = dim - best.setdefault(terms, dim)
            if isinstance(gap, int) and (gap > 0) == (kind == "max"):
                best[terms] = dim
        flat = list(best.values())
    return flat[0] if len(flat) == 1 else _atom(kind, tuple(sorted(flat, key=_key))).expr


def flattened(kind: Kind, dims: Iterable[Dim]) -> list[Dim]:
    """The distinct operands of a nest of `kind`."""
    flat: dict[Dim, None] = {}
    for dim in dims:
        # A constant moves inside a min or max: max(x, 0) - 1 == max(x - 1, -1).
        shift = dim.const if isinstance(dim, Expr) and kind != "broadcast" else 0
        atom = getattr(dim - shift, "atom", None) if isinstance(dim, Expr) and dim.depth else None
        if atom and atom.kind == kind:
            flat.update(dict.fromkeys([arg + shift for arg in atom.args]))
        else:
            flat[dim] = None
    return list(flat)
