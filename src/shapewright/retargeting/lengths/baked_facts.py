"""Lets the ordinary shape rules run on unknowns: the sizes that they need equal become equations."""

from __future__ import annotations

from collections.abc import Collection

from ...dims import Atom, Dim, Facts, Relation, symbols_of
from ...dims.bounds import Interval
from ...ops import Op
from .equations import Equations


class BakedFacts(Facts):
    """Two sizes are equal if they are equal in the baked model. Only `may_be_empty` symbols can be 0."""

    def __init__(self, equations: Equations, may_be_empty: Collection[str]) -> None:
        super().__init__()
        self.equations, self._may_be_empty = equations, may_be_empty

    def _derived(self, atom: Atom) -> Interval:
        low, high = super()._derived(atom)
        return (1 if atom.kind == "symbol" and atom.name not in self._may_be_empty else low), high

    def eq(self, a: Dim, b: Dim) -> bool:
        return self.equations.baked_value(a) == self.equations.baked_value(b)

    def require(self, *options: Relation, what: str = "") -> None:
        """Bounds on the lengths are kept, since they make later sizes short."""
        (left, sign, right), *others = options
        if (
            not others
            and sign == "<="
            and symbols_of(left, right) <= self.order.keys()
            and not self.le(left, right)
        ):
            self.assume(options[0])

    def require_equal(self, a: Dim, b: Dim, what: str = "") -> Dim:
        return self.equations.equate(a, b) if self.eq(a, b) else a


class BakedOp(Op):
    """Sizes that agree in the baked model agree at every size; a 1 goes on broadcasting."""

    __slots__ = ()

    def broadcast_dims(self, a: Dim, b: Dim) -> Dim:
        return b if self.facts.eq(a, 1) and not self.facts.eq(b, 1) else self.facts.require_equal(a, b)

    def stretch_dim(self, dim: Dim, to: Dim) -> None:
        self.facts.require_equal(dim, to)
