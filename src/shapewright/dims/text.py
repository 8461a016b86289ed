"""Dims as short Python expressions."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from ..errors import TooComplex
from .expr import Atom, Dim, Expr, all_terms, common_factor, divide_exactly, from_term

_Part = tuple[int, list[str]]
"""A coefficient and the text of its factors."""

_PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")


def format_shape(shape: Iterable[object] | None) -> str:
    return "[...]" if shape is None else f"[{', '.join(map(str, shape))}]"


@lru_cache(maxsize=1 << 12)
def format_dim(dim: Dim) -> str:
    if isinstance(dim, int):
        return str(dim)
    if dim.name:
        return dim.name
    remainders, rest = _remainders(dim)
    spellings = [_parts(rest) + remainders]
    if len(dim.terms) > 1 and len(dim.terms[0][0]) > 1:
        with suppress(TooComplex):
            if factored := _factored(dim):
                spellings.append([factored])
    return min(map(_sum, spellings), key=len)


def _sum(parts: list[_Part]) -> str:
    text = ""
    for weight, factors in sorted(parts, key=lambda part: part[0] < 0):
        if abs(weight) != 1 or not factors:
            factors = [str(abs(weight)), *factors]
        # Unary minus binds tighter than // and %.
        bare = len(factors) == 1 and (weight > 0 or text)
        body = "*".join(f"({f[1:]})" if f[0] == "\0" and not bare else f.lstrip("\0") for f in factors)
        text += (" - " if text else "-") + body if weight < 0 else (" + " if text else "") + body
    return text


def _factored(dim: Expr) -> _Part | None:
    """`dim` as one product, if it is one: `(h - 2)*(w - 2)` is stored multiplied out."""
    shared = common_factor(dim)
    ((atoms, weight),) = all_terms(shared)
    rest = divide_exactly(dim, shared)
    sums = []
    while isinstance(rest, Expr):
        # What multiplies one atom is a factor of the whole, when the whole has factors.
        pivot = rest.terms[0][0][0]
        multiplier = sum(from_term(others[1:], c) for others, c in rest.terms if others[0] is pivot)
        multiplier = divide_exactly(multiplier, common_factor(multiplier)) or 1
        factor = divide_exactly(rest, multiplier) if isinstance(multiplier, Expr) else None
        if factor is None and rest is dim:
            return None
        sums.append(f"({factor or rest})")
        rest = None if factor is None else multiplier
    return weight, [*map(_factor, atoms), *sums]


def _remainders(dim: Expr) -> tuple[list[_Part], Dim]:
    """Spells `x - d*(x//d)` as `x % d` wherever that is shorter."""
    found = []
    rest: Dim = dim
    for atoms, weight in dim.terms:
        for index, atom in enumerate(atoms):
            if atom.kind != "floor":
                continue
            top, bottom = atom.args
            lead, unit = all_terms(bottom)[0]
            if lead != atoms[:index] + atoms[index + 1 :] or weight % unit:
                continue
            times = -weight // unit
            try:
                shorter = rest - times * (top - bottom * atom.expr)
            except TooComplex:
                continue
            if _length(shorter) < _length(rest) - isinstance(top, Expr):
                found.append((times, [f"\0{_operand(top)} % {_operand(bottom)}"]))
                rest = shorter
    return found, rest


def _length(dim: Dim) -> int:
    return len(dim.terms) if isinstance(dim, Expr) else 0


def _parts(dim: Dim) -> list[_Part]:
    if isinstance(dim, Expr) and dim.const:
        atom = getattr(dim - dim.const, "atom", None)
        if atom and atom.kind == "floor" and isinstance(atom.args[1], int) and atom.args[0].const:
            return [(1, [f"\0{_operand(atom.args[0] + dim.const * atom.args[1])}//{atom.args[1]}"])]
    return [(weight, [_factor(atom) for atom in atoms]) for atoms, weight in all_terms(dim)]


def _factor(atom: Atom) -> str:
    """A leading NUL marks text that needs brackets inside a product."""
    if atom.kind == "symbol":
        return atom.name if _PLAIN_NAME.fullmatch(atom.name) else f"({atom.name})"
    if atom.kind == "floor":
        return f"\0{_operand(atom.args[0])}//{_operand(atom.args[1])}"
    args = ", ".join(map(format_dim, atom.args))
    if atom.kind == "broadcast":
        return f"max({args})*min({args}, 1)"
    return f"{atom.kind}({args})"


def _operand(dim: Dim) -> str:
    if isinstance(dim, int):
        return str(dim) if dim >= 0 else f"({dim})"
    if dim.atom and dim.atom.kind in ("symbol", "min", "max"):
        return _factor(dim.atom)
    return f"({format_dim(dim)})"


Expr.spell = format_dim
