"""Lets the ordinary shape rules run on unknowns: what they require becomes an equation."""

from __future__ import annotations

from ...dims import Dim, Facts, Relation
from ...ops import Op
from .equations import Equations


class HintedFacts(Facts):
    """Answers every question as it is answered at the baked sizes."""

    def __init__(self, equations: Equations) -> None:
        super().__init__()
        self.equations = equations

    def lower(self, dim: Dim) -> float:
        return self.equations.hint(dim)

    def upper(self, dim: Dim) -> float:
        return self.equations.hint(dim)

    def le(self, a: Dim, b: Dim) -> bool:
        return self.lower(a) <= self.lower(b)

    def eq(self, a: Dim, b: Dim) -> bool:
        return self.lower(a) == self.lower(b)

    def min(self, *dims: Dim) -> Dim:
        return min(sorted(dims, key=_is_number), key=self.lower)

    def max(self, *dims: Dim) -> Dim:
        return max(sorted(dims, key=_is_number), key=self.lower)

    def simplify(self, dim: Dim) -> Dim:
        return dim

    def require(self, *options: Relation, what: str = "") -> None:
        pass

    def require_equal(self, a: Dim, b: Dim, what: str = "") -> Dim:
        return self.equations.equate(a, b) if self.eq(a, b) else a


def _is_number(dim: Dim) -> bool:
    return isinstance(dim, int)


class HintedOp(Op):
    """Sizes that agree in the baked model agree at every size; a 1 goes on broadcasting."""

    __slots__ = ()

    def broadcast_dims(self, a: Dim, b: Dim) -> Dim:
        return self.facts.require_equal(a, b) if self.facts.eq(a, b) else self.facts.max(a, b)

    def stretch_dim(self, dim: Dim, to: Dim) -> None:
        self.facts.require_equal(dim, to)
