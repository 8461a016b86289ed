"""Known remainders, such as `height % 32 == 0`, and the floors that they remove."""

from __future__ import annotations

import math

from .expr import Atom, Dim, Expr, from_term


class Residues(dict[Dim, tuple[tuple[int, int], ...]]):
    """For a sum with no constant, each modulus by which its remainder is known, and that remainder."""

    def learn(self, zero: Expr) -> None:
        """Takes in `zero == 0`, if that states a remainder."""
        for atoms, weight in zero.terms:
            atom = atoms[0]
            if len(atoms) == 1 and atom.kind == "floor" and abs(weight) == atom.args[1]:
                body, modulus = _body(atom), abs(weight)
                remainder = body - modulus * atom.expr + (zero if weight > 0 else -zero)
                if isinstance(remainder, int):
                    self[body] = (*self.get(body, ()), (modulus, remainder % modulus))

    def _remainder(self, atom: Atom) -> tuple[int, int] | None:
        """A floor's divisor, and what it leaves of the dividend without its constant."""
        if atom.kind == "floor" and isinstance(divisor := atom.args[1], int):
            for modulus, remainder in self.get(_body(atom), ()):
                if not modulus % divisor:
                    return divisor, remainder % divisor
        return None

    def unshifted(self, atom: Atom) -> Dim:
        """`(x + 1)//2` is `x//2` for an even `x`."""
        known = self._remainder(atom)
        if known is None:
            return atom.expr
        divisor, remainder = known
        body = _body(atom)
        return body // divisor + (atom.args[0] - body + remainder) // divisor

    def cancelled(self, dim: Dim) -> Dim:
        """`d*(x//d)` is `x - r` once `x % d` is known to be `r`."""
        if isinstance(dim, int):
            return dim
        for atoms, weight in dim.terms:
            for index, atom in enumerate(atoms):
                known = self._remainder(atom)
                if known and not weight % known[0]:
                    divisor, remainder = known
                    top = atom.args[0]
                    whole = top - (top - _body(atom) + remainder) % divisor
                    others = from_term(atoms[:index] + atoms[index + 1 :], weight // divisor)
                    return self.cancelled(dim - from_term(atoms, weight) + others * whole)
        return dim

    def denominator(self, dim: Expr) -> int:
        """What to multiply `dim` by so that its floors cancel."""
        known = [[self._remainder(atom) for atom in atoms] for atoms, _ in dim.terms]
        return math.lcm(*[math.prod([pair[0] for pair in pairs if pair]) for pairs in known])


def _body(floor: Atom) -> Dim:
    top = floor.args[0]
    return top - top.const if isinstance(top, Expr) else top
