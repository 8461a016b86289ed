"""Decides what each literal stands for, by the strongest evidence that there is.

A handler asks a `Question` about a `Site` that the shapes leave open, and `Decisions.choose` answers it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...dims import Condition, Dim, Expr, Relation, at_most, evaluate, symbols_of
from ...errors import Refusal, UsageError
from ...graph import Graph, Node
from ..decisions import (
    BY_EXPORTS,
    Candidate,
    Choice,
    Decision,
    Formula,
    Grade,
    Policy,
    Question,
    Site,
    Source,
    Unclear,
)
from .equations import Equations

__all__ = ["Candidate", "Choice", "Decisions", "Formula", "Question", "Site"]

_GRADES: dict[Source, Grade] = {
    "shapes": "forced",
    "exports": "confirmed",
    "run": "confirmed",
    "idiom": "idiom",
    "assumed": "guess",
    "none": "guess",
}
_LIFTED_BY = "--assume, or a --reference at that size, lifts the bound"


def sibling_key(node: Node) -> str:
    """Returns what the same layer has in common at each depth, and at each level of a pyramid."""
    readers = {f"{user.op}:{user.inputs.index(value)}" for value in node.outputs for user in value.uses}
    return f"{node.op} > {' '.join(sorted(readers))}"


def _named(graph: Graph, name: str) -> Node:
    for node in graph.walk():
        if name in (node.name, str(node), *[value.name for value in node.outputs]):
            return node
    raise UsageError(f'--assume-at names "{name}", but the model has no such node or tensor')


class Decisions:
    """What has been decided so far, and the conditions that come with it."""

    def __init__(
        self, equations: Equations, graph: Graph, lengths: Mapping[str, int], policy: Policy, solver: object
    ) -> None:
        self._equations, self._solver, self.lengths, self.policy = equations, solver, lengths, policy
        self.made: list[Decision] = []
        self.guards: dict[Relation, Condition] = {}
        self._rules: dict[str, str] = {}
        self._assumed = {sibling_key(_named(graph, name)) for name in policy.assume_at}

    def lengths_in(self, *dims: Dim) -> frozenset[str]:
        """Returns the lengths on which `dims` depend."""
        return symbols_of(*map(self._equations.resolve, dims)).intersection(self.lengths)

    def may_assume(self, node: Node) -> bool:
        return self.policy.assume or (bool(self._assumed) and sibling_key(node) in self._assumed)

    def choose(self, question: Question) -> Choice:
        """Decides a site that the shapes leave open: by other exports, a run, an idiom, or the user."""
        node, policy = question.site.node, self.policy
        question = self._resolved(question)
        group = f"{question.kind} in {question.site.operand} of {sibling_key(node)}"
        choice = policy.exports.choose(self._solver, question) if policy.exports else None
        if choice is None or choice.evidence == "none":
            left = question.candidates if choice is None else [choice.candidate, *choice.rivals]
            choice = self._by_default(question, group, left)
        choice = choice._replace(group=group)
        names = self.lengths_in(*question.dims)
        grade, what = _GRADES[choice.evidence], choice.candidate.what
        hint = question.hint or ("" if question.assumable else BY_EXPORTS)
        decision = Decision(
            grade, question.kind, str(node), what, names, question.unclear, choice, question.self_check, hint
        )
        if decision.is_open and question.agree and not self._runs_outside(question.agree):
            held = " and ".join(str(self.guard(node, relation)) for relation in question.agree)
            decision = decision._replace(grade="bounded", what=f"holds where {held}", hint=hint or _LIFTED_BY)
        self.made.append(decision)
        return choice

    def _runs_outside(self, relations: Sequence[Relation]) -> bool:
        """Returns whether the result will be run at sizes where one of `relations` fails."""
        resolve, baked = self._equations.resolve, self._equations.baked_values
        return not all(
            Relation(resolve(left), sign, resolve(right)).holds({**baked, **sizes})
            for left, sign, right in relations
            for sizes in self.policy.run_sizes
        )

    def _resolved(self, question: Question) -> Question:
        """Returns the question in the input dims."""
        resolve = self._equations.resolve
        candidates = [
            own._replace(formula=resolve(own.formula)) if isinstance(own.formula, Expr) else own
            for own in question.candidates
        ]
        return question._replace(candidates=candidates, dims=tuple(map(resolve, question.dims)))

    def _by_default(self, question: Question, group: str, left: Sequence[Candidate]) -> Choice:
        """Takes the rule that a rerun asks for, an idiom's, the one that a sibling took, or the likeliest."""
        first = self._rules.setdefault(group, left[0].rule)
        rule = self.policy.picks.get(group, left[0].rule if question.idiom else first)
        taken = next((candidate for candidate in left if candidate.rule == rule), left[0])
        evidence: Source = "assumed" if question.assumable and self.may_assume(question.site.node) else "none"
        if question.idiom and taken is question.candidates[0]:
            evidence = "idiom"
        return Choice(taken, tuple([other for other in left if other is not taken]), evidence)

    def note(self, grade: Grade, node: Node, what: str, *dims: Dim, unclear: str = "") -> None:
        self.made.append(Decision(grade, "", str(node), what, self.lengths_in(*dims), unclear))

    def refusal(self, node: object, unclear: str, *dims: Dim) -> Unclear:
        """Returns the error for something that no guess can help."""
        return Unclear(Decision("guess", "", str(node), "", self.lengths_in(*dims), unclear), guessable=False)

    def blamed(self, refusal: Refusal) -> Refusal:
        """Returns the error to show for a refusal that may only follow from an earlier guess."""
        guess = next((d for d in self.made if d.is_open and d.choice and d.choice.rivals), None)
        if guess is None or guess.self_check or self.policy.exports or self.policy.picks:
            return refusal
        error = Unclear(guess._replace(hint=f"{BY_EXPORTS}; or else {refusal.hint}"), False)
        error.details.append(f"if it {guess.what}: {getattr(refusal, 'reason', refusal.message)}")
        return error

    def guard(self, node: object, relation: Relation) -> Relation:
        """Makes the result fail at run time unless `relation` holds. Returns it in the input dims."""
        left, right = self._equations.resolve(relation.left), self._equations.resolve(relation.right)
        resolved = Relation(left, relation.sign, right)
        if symbols_of(left, right):
            self.guards.setdefault(resolved, Condition((resolved,), str(node)))
        return resolved

    def bound(self, node: Node, what: str, limits: Mapping[Dim, int], unclear: str = "") -> None:
        """Holds each dim of `limits` to at most its number."""
        self.note("bounded", node, what, *limits, unclear=unclear)
        for dim, limit in limits.items():
            self.guard(node, at_most(dim, limit))

    def may_extend(self, kind: str, node: Node, unclear: str, limits: Mapping[Dim, int]) -> bool:
        """Returns whether a pattern may be carried past its baked `limits`. If not, those become bounds."""
        equations, reach = self._equations, dict(limits)
        for sizes in self.policy.run_sizes:
            if self.lengths_in(*limits) <= sizes.keys():
                known = {**equations.baked_values, **sizes}
                reach = {
                    dim: max(most, evaluate(equations.resolve(dim), known)) for dim, most in reach.items()
                }
        if not self.may_assume(node) and reach == limits:
            what = f"cuts the {kind} shorter; --assume carries it past its baked size"
            self.bound(node, what, limits, unclear)
            self.made[-1] = self.made[-1]._replace(hint=_LIFTED_BY)
            return False
        carry = Candidate("carry on", f"carries the {kind} on past its baked size")
        self.choose(Question(Site(node, kind), kind, unclear, [carry], tuple(limits)))
        if not self.may_assume(node):
            for dim, most in reach.items():
                self.guard(node, at_most(dim, most))
        return True
