"""Decides what each literal stands for, by the strongest evidence that there is.

A handler asks a `Question` about a `Site` that the shapes leave open, and `Decisions.choose` answers it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

from ...builder import Builder
from ...dims import Condition, Dim, Expr, Relation, Shape, at_most, evaluate, symbols_of
from ...errors import UsageError
from ...graph import Array, Info, Node, Value
from ..decisions import Decision, Grade, Policy, Unclear

if TYPE_CHECKING:
    from .solver import SizeSolver

Source = Literal["shapes", "exports", "run", "idiom", "assumed", "none"]
_GRADES: dict[Source, Grade] = {
    "shapes": "forced",
    "exports": "confirmed",
    "run": "confirmed",
    "idiom": "idiom",
    "assumed": "guess",
    "none": "guess",
}


class Curve(Protocol):
    """A formula of the lengths whose value is no size, such as `1/sqrt(n)`."""

    def at(self, sizes: Mapping[str, int]) -> float:
        """Returns its value at those input dims."""

    def emit(self, build: Builder, dtype: int) -> Value:
        """Adds the nodes that compute it, as a scalar."""


Formula: TypeAlias = "Dim | float | Curve"


class Site(NamedTuple):
    """One literal in the file."""

    node: Node
    operand: int | str
    """An input's slot, or the name of a setting: an attribute, or an input that `Param` names."""
    entry: int | None = None
    """Its flat index in the operand. None for the operand as a whole."""


class Candidate(NamedTuple):
    """One thing that a site may stand for."""

    rule: str
    """A short name that holds no number, such as "from the end". Sibling sites take the same rule."""
    what: str
    """What the node then does, for the user: "counts the position from the end"."""
    formula: Formula | None = None
    """What an export at other sizes would hold at the site. None if that is no single number."""


class Question(NamedTuple):
    site: Site
    kind: str
    unclear: str
    """What the file leaves open, as the rest of a sentence that starts with the node."""
    candidates: Sequence[Candidate]
    """The one that is right most often on real models comes first."""
    dims: Shape
    """The dims that the site may follow, the likeliest first."""
    idiom: bool = False
    """Whether the structure around the site explains the first candidate."""
    any_formula: bool = False
    """Whether the asker can apply a formula that is not among the candidates."""
    self_check: bool = False
    """Whether a law of the model, under padding or a prefix, can tell the candidates apart."""
    agree: Sequence[Relation] = ()
    """Where all candidates give the same. With no evidence, the result is held to that, and not refused."""
    assumable: bool = True
    """Whether the first candidate is right often enough for --assume to take it."""
    hint: str = ""
    """What to try, if that is not another export or --assume."""


class Choice(NamedTuple):
    candidate: Candidate
    rivals: tuple[Candidate, ...]
    """The other candidates that the evidence does not rule out."""
    evidence: Source
    group: str = ""
    """Names the site and its siblings, the same in each attempt at one model. A key of `Policy.picks`."""

    @property
    def formula(self) -> Formula | None:
        return self.candidate.formula


class Exports(Protocol):
    """The evidence of other exports of the model."""

    def choose(self, solver: SizeSolver, question: Question) -> Choice | None:
        """Returns what they show of a site, or None if nothing. With "none" as evidence, it only narrows."""

    def differs(self, solver: SizeSolver, site: Site) -> bool:
        """Returns whether one of them holds another number at `site`."""

    def fitted_inputs(self, solver: SizeSolver, node: Node, inputs: list[Info | None]) -> None:
        """Puts formulas in place of the settings of `node` that differ between them."""

    def tables(self, solver: SizeSolver, node: Node, slot: int) -> list[tuple[Mapping[str, int], Array]]:
        """Returns a constant operand as each of them has it, with its lengths."""

    def review(self, solver: SizeSolver) -> None:
        """Checks the solved sites against them, and deals with the literals that nobody asked about."""


def sibling_key(node: Node) -> str:
    """Returns what the same layer has in common at each depth, and at each level of a pyramid."""
    readers = {f"{user.op}:{user.inputs.index(value)}" for value in node.outputs for user in value.uses}
    return f"{node.op} > {' '.join(sorted(readers))}"


class Decisions:
    """What has been decided so far, and the conditions that come with it."""

    def __init__(self, solver: SizeSolver, lengths: Mapping[str, int], policy: Policy) -> None:
        self._solver, self.lengths, self.policy = solver, lengths, policy
        self.made: list[Decision] = []
        self.guards: dict[Relation, Condition] = {}
        self._rules = dict(policy.picks)
        self._assumed = {sibling_key(self._named(name)) for name in policy.assume_at}

    def _named(self, name: str) -> Node:
        for node in self._solver.baked.model.graph.walk():
            if name in (node.name, str(node), *[value.name for value in node.outputs]):
                return node
        raise UsageError(f'--assume-at names "{name}", but the model has no such node or tensor')

    def lengths_in(self, *dims: Dim) -> frozenset[str]:
        """Returns the lengths on which `dims` depend."""
        return symbols_of(*map(self._solver.resolve, dims)).intersection(self.lengths)

    def may_assume(self, node: Node) -> bool:
        return self.policy.assume or (bool(self._assumed) and sibling_key(node) in self._assumed)

    def choose(self, question: Question) -> Choice:
        """Decides a site that the shapes leave open: by other exports, a run, an idiom, or the user."""
        node, policy = question.site.node, self.policy
        question = self._resolved(question)
        group = f"{question.kind} at {sibling_key(node)}"
        choice = policy.exports.choose(self._solver, question) if policy.exports else None
        if choice is None or choice.evidence == "none":
            left = question.candidates if choice is None else [choice.candidate, *choice.rivals]
            choice = self._by_default(question, group, left)
        choice = choice._replace(group=group)
        names = self.lengths_in(*question.dims)
        grade, what = _GRADES[choice.evidence], choice.candidate.what
        decision = Decision(
            grade, question.kind, str(node), what, names, question.unclear, len(question.candidates), choice
        )
        decision = decision._replace(self_check=question.self_check, hint=question.hint)
        if decision.is_open and question.agree and not self._runs_outside(question.agree):
            for relation in question.agree:
                self.guard(node, relation)
            decision = decision._replace(grade="bounded")
        will_run = policy.tentative or question.self_check or (names and names <= policy.witness.keys())
        if decision.is_open and not will_run:
            raise Unclear(decision)
        self.made.append(decision)
        return choice

    def _runs_outside(self, relations: Sequence[Relation]) -> bool:
        """Returns whether the result will be run at sizes where one of `relations` fails."""
        resolve, baked = self._solver.resolve, self._solver.equations.baked_values
        return not all(
            Relation(resolve(left), sign, resolve(right)).holds({**baked, **sizes})
            for left, sign, right in relations
            for sizes in self.policy.run_sizes
        )

    def _resolved(self, question: Question) -> Question:
        """Returns the question in the input dims."""
        resolve = self._solver.resolve
        candidates = [
            own._replace(formula=resolve(own.formula)) if isinstance(own.formula, Expr) else own
            for own in question.candidates
        ]
        return question._replace(candidates=candidates, dims=tuple(map(resolve, question.dims)))

    def _by_default(self, question: Question, group: str, left: Sequence[Candidate]) -> Choice:
        """Takes the rule that a rerun asks for or that a sibling took, or else the likeliest."""
        likeliest = left[min(self.policy.readings.get(question.kind, 0), len(left) - 1)]
        rule = self._rules.setdefault(group, likeliest.rule)
        taken = next((candidate for candidate in left if candidate.rule == rule), likeliest)
        evidence: Source = "assumed" if question.assumable and self.may_assume(question.site.node) else "none"
        if question.idiom and taken is question.candidates[0]:
            evidence = "idiom"
        return Choice(taken, tuple([other for other in left if other is not taken]), evidence)

    def note(self, grade: Grade, node: Node, what: str, *dims: Dim, unclear: str = "") -> None:
        self.made.append(Decision(grade, "", str(node), what, self.lengths_in(*dims), unclear))

    def refusal(self, node: object, unclear: str, *dims: Dim) -> Unclear:
        """Returns the error for something that no guess can help."""
        return Unclear(Decision("guess", "", str(node), "", self.lengths_in(*dims), unclear), guessable=False)

    def guard(self, node: object, relation: Relation) -> None:
        """Makes the result fail at run time unless `relation` holds."""
        left, right = self._solver.resolve(relation.left), self._solver.resolve(relation.right)
        resolved = Relation(left, relation.sign, right)
        if symbols_of(left, right):
            self.guards.setdefault(resolved, Condition((resolved,), str(node)))

    def bound(self, node: Node, what: str, limits: Mapping[Dim, int], unclear: str = "") -> None:
        """Holds each dim of `limits` to at most its number."""
        self.note("bounded", node, what, *limits, unclear=unclear)
        for dim, limit in limits.items():
            self.guard(node, at_most(dim, limit))

    def may_extend(self, kind: str, node: Node, unclear: str, limits: Mapping[Dim, int]) -> bool:
        """Returns whether a pattern may be carried past its baked `limits`. If not, those become bounds."""
        solver, reach = self._solver, dict(limits)
        for sizes in (*self.policy.run_sizes, self.policy.witness):
            if self.lengths_in(*limits) <= sizes.keys():
                known = {**solver.equations.baked_values, **sizes}
                reach = {dim: max(most, evaluate(solver.resolve(dim), known)) for dim, most in reach.items()}
        if not self.may_assume(node) and reach == limits:
            what = f"cuts the {kind} shorter; --assume carries it past its baked size"
            self.bound(node, what, limits, unclear)
            return False
        self.guess(kind, node, unclear, [f"carries the {kind} on past its baked size"], *limits)
        if not self.may_assume(node):
            for dim, most in reach.items():
                self.guard(node, at_most(dim, most))
        return True

    def guess(self, kind: str, node: Node, unclear: str, readings: list[str], *dims: Dim) -> int:
        """Returns the index of the reading to take, where the candidates have no formulas."""
        candidates = [Candidate(str(index), text) for index, text in enumerate(readings)]
        question = Question(Site(node, 0), kind, unclear, candidates, dims, self_check=kind == "table")
        return int(self.choose(question).candidate.rule)

    moved_by = lengths_in
    decisions = property(lambda self: self.made)
