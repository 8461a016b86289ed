"""What freeing a length decided and on what evidence, and what the user lets it decide."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from ..builder import Builder
from ..dims import Dim, Relation, Shape
from ..errors import Refusal
from ..graph import Array, Node, Value

Source = Literal["shapes", "exports", "run", "idiom", "assumed", "none"]
Grade = Literal["forced", "idiom", "bounded", "confirmed", "guess"]

BY_EXPORTS = "--reference with exports at other sizes can settle it"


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

    def choose(self, solver: Any, question: Question) -> Choice | None:
        """Returns what they show of a site, or None if nothing. With "none" as evidence, it only narrows."""

    def differs(self, solver: Any, site: Site) -> bool:
        """Returns whether one of them holds another number at `site`."""

    def tables(self, solver: Any, node: Node, slot: int) -> list[tuple[Mapping[str, int], Array]]:
        """Returns a constant operand as each of them has it, with its lengths."""

    def review(self, solver: Any) -> None:
        """Checks the solved sites against them, and deals with the literals that nobody asked about."""


class Decision(NamedTuple):
    """One line of the report: what a node does at other sizes, and how sure that is."""

    grade: Grade
    kind: str
    """The kind of question that was asked, such as "pool". Empty if there was none."""
    node: str
    what: str
    dims: frozenset[str]
    """The input dims that it concerns."""
    unclear: str = ""
    """What the file leaves open."""
    choice: Choice | None = None
    """The candidate that was taken and its rivals, where there was a question."""
    self_check: bool = False
    """Whether a law of the model, under padding or a prefix, can confirm it."""
    hint: str = ""
    """What to try, if that is not another export or --assume."""

    @property
    def is_open(self) -> bool:
        """Whether it is a guess that neither evidence nor the user has backed."""
        return self.grade == "guess" and (self.choice is None or self.choice.evidence == "none")


class Unclear(Refusal):
    """The file does not say what the model does at another size."""

    def __init__(self, decision: Decision, guessable: bool = True) -> None:
        dims = " and ".join(f"`{name}`" for name in sorted(decision.dims)) or "the size"
        hint = decision.hint or (
            f"{BY_EXPORTS}; --assume, or --assume-at this node, {decision.what}"
            if guessable
            else "export the model again at the size you need"
        )
        self.dims, self.reason = decision.dims, f"{decision.node} {decision.unclear}"
        super().__init__(f"cannot free {dims}: {self.reason}", node=decision.node, hint=hint)
        self.decision, self.guessable = decision, guessable


@dataclass(frozen=True)
class Policy:
    """The evidence that is at hand, and how far the user lets us guess."""

    assume: bool = False
    """Whether every open question takes its likeliest candidate."""
    assume_at: Collection[str] = ()
    """The nodes at which, with their siblings, it does. Each is a node's name or its output's."""
    interpolate: str | None = None
    """How a learned table of positions is resampled, if the user chose."""
    exports: Exports | None = None
    """Other exports of the same model."""
    run_sizes: Sequence[Mapping[str, int]] = ()
    """The sizes at which a sample or a reference will be compared with the result."""
    tentative: bool = False
    """Whether open questions go ahead. The caller then settles each by a run, or refuses."""
    picks: Mapping[str, str] = field(default_factory=dict)
    """For a group of sibling sites, the rule to take in place of the likeliest."""
