"""What a pass returns, and how it finishes its model."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ..builder import CONDITIONS_KEY, NeedsOpset, against_emptiness, place_guards, record_conditions, upgraded
from ..dims import Condition
from ..graph import Model
from ..inference import Inference, Shapes, declare, infer, names_in
from ..simplifier import simplified

if TYPE_CHECKING:
    from ..verification import InferredModel, Sample, Verification

Progress: TypeAlias = Callable[[str], None] | None
Feeds: TypeAlias = dict[str, Any]
Run: TypeAlias = Callable[[Feeds], Mapping[str, Any]]
Law: TypeAlias = "Callable[[InferredModel, InferredModel, Sequence[Sample], Progress], Verification]"
Carry: TypeAlias = "Callable[[Sample, InferredModel], Sample | None]"


def same_sample(sample: Sample, before: InferredModel) -> Sample:
    return sample


def same_results(
    before: InferredModel, after: InferredModel, samples: Sequence[Sample], progress: Progress
) -> Verification:
    """The law of a pass that changes no input and no output."""
    from ..verification import check_equal

    return check_equal(before, after, sample=samples, progress=progress)


class Step(NamedTuple):
    """The result of one pass."""

    inference: Inference
    """Its `model` is the result, which may be another object than the model that the pass was given."""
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


def with_needed_opset(model: Model, edit: Callable[[Model], Step]) -> Step:
    """Returns `edit` of a copy of `model`, in a later opset if the new nodes need one."""
    current = model
    while True:
        try:
            step = edit(current.copy())
        except NeedsOpset as need:
            if need.version <= current.opset:
                raise
            current = upgraded(model, need.version)
            continue
        if current is model:
            return step
        note = f"the opset was raised from {model.opset} to {current.opset}, for the new nodes"
        return step._replace(notes=[*step.notes, note])


def pin_hint(model: Model) -> str:
    """Returns the options that would pin the model's inputs, or nothing if they are pinned."""
    shapes = {value.name: value.info.shape for value in model.graph.feeds}
    options = [f"--dim {shlex.quote(f'{name}=SIZE')}" for name in names_in(shapes)]
    options += [f"--input {shlex.quote(f'{name}:SHAPE')}" for name, shape in shapes.items() if shape is None]
    return " ".join(options)


def listed(names: Sequence[str], most: int = 4) -> str:
    """Returns the first few names in quotes, for a message."""
    shown = ", ".join(f'"{name}"' for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
