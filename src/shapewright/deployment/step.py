"""What a pass returns, and how it finishes its model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ..builder import CONDITIONS_KEY, against_emptiness, place_guards, record_conditions
from ..dims import Condition
from ..graph import Model
from ..inference import Inference, Shapes, declare, infer
from ..simplifier import simplified

if TYPE_CHECKING:
    from ..verification import Sample, Subject, Verification

Progress: TypeAlias = Callable[[str], None] | None
Law: TypeAlias = "Callable[[Subject, Subject, Sequence[Sample], Progress], Verification]"
Carry: TypeAlias = "Callable[[Sample, Subject], Sample | None]"


def same_sample(sample: Sample, before: Subject) -> Sample:
    return sample


def same_results(
    before: Subject, after: Subject, samples: Sequence[Sample], progress: Progress
) -> Verification:
    """The law of a pass that changes no input and no output."""
    from .laws import check_same

    return check_same(before, after, samples, progress)


class Step(NamedTuple):
    """The result of one pass."""

    inference: Inference
    """Its `model` is the result. That is a new object if the opset had to be raised."""
    notes: Sequence[str] = ()
    law: Law = same_results
    """`law(before, after, samples, progress)` compares the two models. The samples are those of `before`."""
    carry: Carry = same_sample
    """`carry(sample, before)` gives the sample as the result takes it, or None if it says nothing of that."""


def finished(model: Model, kept: list[Condition], shapes: Shapes | None, fold: bool) -> Inference:
    """Infers the edited model, guards it to `kept`, and declares its ports. `fold` simplifies it too."""
    if fold:
        return simplified(model, kept, shapes)
    model.tidy()
    inference = infer(model, shapes)
    if kept:
        place_guards(inference, kept, against_emptiness(kept))
    if CONDITIONS_KEY in model.metadata:
        record_conditions(model, inference.conditions())
    declare(model, inference.facts.opaque)
    return inference


def listed(names: Sequence[str], most: int = 4) -> str:
    """Returns the first few names in quotes, for a message."""
    shown = ", ".join(f'"{name}"' for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
