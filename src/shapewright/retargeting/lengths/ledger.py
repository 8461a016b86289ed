"""The decisions that freeing lengths makes, and the conditions that come with them."""

from __future__ import annotations

from collections.abc import Mapping

from ...dims import Condition, Dim, Relation, at_most, evaluate, symbols_of
from ...graph import Node
from ..decisions import Decision, Grade, Policy, Unclear
from .equations import Equations


class Ledger:
    def __init__(self, equations: Equations, lengths: Mapping[str, int], policy: Policy) -> None:
        self._equations, self.lengths, self.policy = equations, lengths, policy
        self.decisions: list[Decision] = []
        self.guards: dict[Relation, Condition] = {}

    def moved_by(self, *dims: Dim) -> frozenset[str]:
        """The lengths on which `dims` depend."""
        return symbols_of(*map(self._equations.resolve, dims)).intersection(self.lengths)

    def note(self, grade: Grade, node: Node, what: str, *dims: Dim, unclear: str = "") -> None:
        self.decisions.append(Decision(grade, "", str(node), what, self.moved_by(*dims), unclear))

    def guess(self, kind: str, node: Node | str, unclear: str, readings: list[str], *dims: Dim) -> int:
        """Which of the `readings` to take; the first is the likeliest. Refuses unless guesses are allowed."""
        chosen = min(self.policy.readings.get(kind, 0), len(readings) - 1)
        names = self.moved_by(*dims)
        decision = Decision("guess", kind, str(node), readings[chosen], names, unclear, len(readings))
        # A cut table goes ahead, since a run of the original may confirm it.
        if kind != "table" and not self.policy.assume and not (names and names <= self.policy.witness.keys()):
            raise Unclear(decision)
        self.decisions.append(decision)
        return chosen

    def refusal(self, node: object, unclear: str, *dims: Dim) -> Unclear:
        return Unclear(Decision("guess", "", str(node), "", self.moved_by(*dims), unclear), guessable=False)

    def guard(self, node: object, relation: Relation) -> None:
        left, right = self._equations.resolve(relation.left), self._equations.resolve(relation.right)
        resolved = Relation(left, relation.sign, right)
        if symbols_of(left, right):
            self.guards.setdefault(resolved, Condition((resolved,), str(node)))

    def may_extend(self, kind: str, node: Node, unclear: str, limits: Mapping[Dim, int]) -> bool:
        """Whether a pattern may be carried past its baked `limits`. If not, those become bounds."""
        policy, hints = self.policy, self._equations.hints
        seen = {dim: evaluate(self._equations.resolve(dim), {**hints, **policy.witness}) for dim in limits}
        longer = any(seen[dim] > limit for dim, limit in limits.items())
        if policy.assume or (longer and self.moved_by(*limits) <= policy.witness.keys()):
            self.guess(kind, node, unclear, [f"carries the {kind} on past its baked size"], *limits)
            for dim, limit in () if policy.assume else limits.items():
                self.guard(node, at_most(dim, max(seen[dim], limit)))
            return True
        self.bound(node, f"cuts the {kind} shorter; --assume carries it past its baked size", limits, unclear)
        return False

    def bound(self, node: Node, what: str, limits: Mapping[Dim, int], unclear: str = "") -> None:
        self.note("bounded", node, what, *limits, unclear=unclear)
        for dim, limit in limits.items():
            self.guard(node, at_most(dim, limit))
