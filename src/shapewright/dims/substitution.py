"""Dims with their symbols replaced, by other dims or by numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from .expr import Atom, Dim, Expr, combine, product


def map_atoms(dim: Expr, replace: Callable[[Atom], Dim]) -> Dim:
    terms = [(weight, [replace(atom) for atom in atoms]) for atoms, weight in dim.terms]
    if terms == [(weight, [atom.expr for atom in atoms]) for atoms, weight in dim.terms]:
        return dim
    total: Dim = dim.const
    for weight, factors in terms:
        total = total + product([weight, *factors])
    return total


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """`dim` with the named symbols replaced."""
    if isinstance(dim, int) or values.keys().isdisjoint(dim.symbols):
        return dim

    def replace(atom: Atom) -> Dim:
        if atom.kind == "symbol":
            return values.get(atom.name, atom.expr)
        return combine(atom.kind, [substitute(arg, values) for arg in atom.args])

    return map_atoms(dim, replace)


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The value at `sizes`. Raises KeyError for a missing symbol, ZeroDivisionError for a zero divisor."""
    if isinstance(dim, int):
        return dim
    total = dim.const
    for atoms, value in dim.terms:
        for atom in atoms:
            kind = atom.kind
            if kind == "symbol":
                value *= sizes[atom.name]
            elif kind == "floor":
                value *= evaluate(atom.args[0], sizes) // evaluate(atom.args[1], sizes)
            else:
                args = [evaluate(arg, sizes) for arg in atom.args]
                value *= min(args) if kind == "min" or (kind == "broadcast" and 0 in args) else max(args)
        total += value
    return total
