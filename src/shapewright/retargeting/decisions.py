"""What freeing a length decided and on what evidence, and what the user lets it decide."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..errors import Refusal
from ..graph import Tensor

if TYPE_CHECKING:
    from .lengths.choices import Choice, Exports

Grade = Literal["forced", "idiom", "bounded", "confirmed", "guess"]

WAYS_ON = "--reference with a second export at another size settles it"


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
    readings: int = 1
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
            f"{WAYS_ON}; --assume {decision.what}"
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
    witness: Mapping[str, int] = field(default_factory=dict)
    readings: Mapping[str, int] = field(default_factory=dict)
    tables: Sequence[Tensor] = ()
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
