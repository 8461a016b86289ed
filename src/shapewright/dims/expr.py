"""Integer expressions in a normal form: interned sums of weighted products of atoms.

Anything constant is a plain `int`. Symbols are sizes, so they are never negative.
`==` is structural; `Facts` answers questions about values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import attrgetter
from threading import Lock
from typing import Any, ClassVar, Literal, TypeAlias
from weakref import WeakValueDictionary

from ..errors import ShapeError, TooComplex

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
_atoms: WeakValueDictionary[object, Atom] = WeakValueDictionary()
_exprs: WeakValueDictionary[object, Expr] = WeakValueDictionary()
_interning = Lock()  # equality is identity, so two threads must not each make their own
_by_key = attrgetter("key")


def _check_numbers(*numbers: object) -> None:
    for number in numbers:
        if isinstance(number, int) and number.bit_length() > MAX_BITS:
            raise TooComplex(f"a size expression holds a number of more than {MAX_BITS} bits")


def _too_many_parts() -> TooComplex:
    return TooComplex(f"a size expression has more than {MAX_WEIGHT} parts")


class Atom:
    """A symbol, `args[0] // args[1]`, or the min, max or broadcast of `args`."""

    __slots__ = ("__weakref__", "args", "depth", "key", "kind", "name", "symbols", "weight")

    def __init__(self, kind: Kind, args: tuple[Dim, ...], name: str) -> None:
        self.kind, self.args, self.name = kind, args, name
        inner = [arg for arg in args if isinstance(arg, Expr)]
        nested = [atom.depth for arg in inner for atoms, _ in arg.terms for atom in atoms]
        self.depth: int = 1 + max(nested, default=-1)
        if self.depth > MAX_DEPTH:
            raise TooComplex(f"a size expression nests more than {MAX_DEPTH} deep")
        _check_numbers(*args)
        self.weight: int = 1 + sum(arg.weight for arg in inner)
        self.symbols: frozenset[str] = symbols_of(*inner) if inner else frozenset([name])
        # Ordered by content, not by age, so that output never depends on earlier work.
        self.key: str = f"~{kind}({','.join(map(_key, args))})" if args else name

    @property
    def expr(self) -> Expr:
        return _intern((((self,), 1),), 0)


class Expr:
    """`const` plus a sum of `terms`, each a product of atoms with a coefficient."""

    __slots__ = ("__weakref__", "atom", "const", "content", "symbols", "terms", "weight")
    spell: ClassVar[Callable[[Expr], str]]
    """Set by `text`, which needs the algebra to find the shortest spelling."""

    def __init__(self, terms: tuple[tuple[Monomial, int], ...], const: int) -> None:
        self.terms, self.const = terms, const
        atoms = [atom for monomial, _ in terms for atom in monomial]
        self.weight: int = sum([atom.weight for atom in atoms])
        if self.weight > MAX_WEIGHT:
            raise _too_many_parts()
        coefficients = [c for _, c in terms]
        _check_numbers(const, *coefficients)
        self.content = math.gcd(*coefficients)
        """The largest number that divides every term."""
        lone = len(atoms) == 1
        self.symbols: frozenset[str] = (
            atoms[0].symbols if lone else frozenset().union(*[atom.symbols for atom in atoms])
        )
        self.atom: Atom | None = atoms[0] if lone and terms[0][1] == 1 and not const else None

    @property
    def name(self) -> str:
        """The symbol's name if this is a bare symbol, else the empty string."""
        return self.atom.name if self.atom else ""

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other) if isinstance(other, _DIM) else NotImplemented

    __radd__ = __add__

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if isinstance(other, _DIM) else NotImplemented

    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    def __sub__(self, other: Dim) -> Dim:
        return _add(self, -other) if isinstance(other, _DIM) else NotImplemented

    def __rsub__(self, other: int) -> Dim:
        return -self + other if isinstance(other, int) else NotImplemented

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


def _atom(kind: Kind, args: tuple[Dim, ...], name: str = "") -> Atom:
    key = (kind, args, name)
    if known := _atoms.get(key):
        return known
    with _interning:
        return _atoms.setdefault(key, Atom(kind, args, name))


def _intern(terms: tuple[tuple[Monomial, int], ...], const: int) -> Expr:
    key = (terms, const)
    if known := _exprs.get(key):
        return known
    with _interning:
        return _exprs.setdefault(key, Expr(terms, const))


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
    return _intern(tuple([(atoms, c // dim.content) for atoms, c in dim.terms]), 0)


@_cached
def symbol(name: str) -> Expr:
    return _atom("symbol", (), name).expr


def symbols_of(*dims: object) -> frozenset[str]:
    return frozenset().union(*[dim.symbols for dim in dims if isinstance(dim, Expr)])


def product(dims: Iterable[Dim]) -> Dim:
    number = 1
    symbolic: Dim | None = None
    for dim in dims:
        if isinstance(dim, int):
            number *= dim
        else:
            symbolic = dim if symbolic is None else symbolic * dim
    return number if symbolic is None else symbolic * number


@_cached
def _add(a: Expr, b: Dim) -> Dim:
    if isinstance(b, int):
        return _intern(a.terms, a.const + b) if b else a
    terms = dict(a.terms)
    for atoms, weight in b.terms:
        terms[atoms] = terms.get(atoms, 0) + weight
    return _build(terms, a.const + b.const)


@_cached
def _multiply(a: Expr, b: Dim) -> Dim:
    if isinstance(b, int):
        if b == 1:
            return a
        return _intern(tuple([(atoms, c * b) for atoms, c in a.terms]), a.const * b) if b else 0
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
    whole = _build({atoms: c // bottom for atoms, c in top.terms if not c % bottom}, top.const // bottom)
    rest = {atoms: c for atoms, c in top.terms if c % bottom}
    if not rest:
        return whole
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


def common_factor(*dims: Dim) -> Dim:
    """The largest single term that divides every term of `dims`."""
    terms = [term for dim in dims for term in all_terms(dim)]
    shared: Monomial = ()
    for atom in terms[0][0]:
        if all(_without(atoms, (*shared, atom)) is not None for atoms, _ in terms):
            shared += (atom,)
    return from_term(shared, math.gcd(*[c for _, c in terms]))


@_cached
def divide_exactly(top: Dim, bottom: Dim) -> Dim | None:
    """The quotient, if `bottom` divides `top` as a polynomial."""
    if bottom == 0:
        return None
    if top == bottom:
        return 1
    lead, weight = all_terms(bottom)[0]
    quotient: Dim = 0
    while top != 0:
        atoms, c = all_terms(top)[0]
        rest = _without(atoms, lead)
        if rest is None or c % weight or not symbols_of(bottom) <= symbols_of(top):
            return None
        step = from_term(rest, c // weight)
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
        atom = getattr(dim - shift, "atom", None)
        flat.update(
            dict.fromkeys([arg + shift for arg in atom.args] if atom and atom.kind == kind else (dim,))
        )
    return list(flat)
