"""How sure each choice is that freeing a length makes, and what may be chosen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..errors import Refusal
from ..graph import Tensor

Grade = Literal["forced", "bounded", "confirmed", "guess"]

WAYS_ON = "--reference with a second export at another size settles it"


class Decision(NamedTuple):
    grade: Grade
    kind: str
    """Decisions of one kind are read alike."""
    node: str
    what: str
    dims: frozenset[str]
    """The input dims that it concerns."""
    unclear: str = ""
    """For a guess, what the file leaves open."""
    readings: int = 1
    """How many ways there are to read it."""


class Unclear(Refusal):
    """The file does not say what the model does at another size."""

    def __init__(self, decision: Decision, guessable: bool = True) -> None:
        dims = " and ".join(f"`{name}`" for name in sorted(decision.dims)) or "the size"
        hint = (
            f"{WAYS_ON}; --assume {decision.what}"
            if guessable
            else "export the model again at the size you need"
        )
        super().__init__(
            f"cannot free {dims}: {decision.node} {decision.unclear}", node=decision.node, hint=hint
        )
        self.decision, self.guessable = decision, guessable


@dataclass(frozen=True)
class Policy:
    assume: bool = False
    witness: Mapping[str, int] = field(default_factory=dict)
    """The sizes of a run that will check the guesses: of a second export, or of a sample."""
    readings: Mapping[str, int] = field(default_factory=dict)
    """For each kind of guess, which reading to take instead of the likeliest."""
    tables: Sequence[Tensor] = ()
    """The constants of a second export."""
