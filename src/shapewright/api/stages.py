"""Chains passes. Each takes a model to a model, and is checked by its own law."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import Refusal, ShapewrightError, UsageError
from ..graph import Model
from ..inference import Inference, NodeError, Shapes, explained
from ..onnx_file import has_training_info
from .result import Result
from .sources import Progress, SampleSource, Source, opened, read_samples, subject

if TYPE_CHECKING:
    from ..deployment import Step
    from ..verification import InferredModel, Sample, Verification

Pass = Callable[[Model], "Step"]
Names = str | Sequence[str] | None
Assignments = Mapping[str, Any] | Names


@dataclass(frozen=True)
class Stage:
    """A model part of the way, with what was noted and checked so far."""

    source: Source
    skipped: frozenset[str] = frozenset()
    verify: bool = False
    progress: Progress = None
    samples: Sequence[Sample] = ()
    """As the model takes them now."""
    notes: Sequence[str] = ()
    verification: Verification | None = None

    @property
    def inference(self) -> Inference:
        assert isinstance(self.source, Result), "no pass has run"
        return self.source._inference

    def open(self) -> Model:
        """Returns a copy of the model, which may be edited."""
        model = opened(self.source)
        if has_training_info(model):
            raise Refusal(
                "the model holds training information, which refers to tensors that would be rewritten",
                hint="save it for inference alone, as by `del model.training_info[:]` with the onnx package",
            )
        model.skipped = self.skipped
        return model

    def subject(self, shapes: Shapes | None = None) -> InferredModel:
        return subject(self.source, shapes)

    def followed_by(self, inference: Inference, notes: Sequence[str], checked: Verification | None) -> Stage:
        """Returns the stage that holds the model of `inference`."""
        if self.verification is not None:
            checked = self.verification if checked is None else self.verification.then(checked)
        return replace(self, source=Result(inference), notes=[*self.notes, *notes], verification=checked)

    def apply(self, doing: str, run: Pass, model: Model | None = None) -> Stage:
        """Returns the stage after one more pass. `model` is an unedited copy, if the caller has one."""
        if self.progress:
            self.progress(doing)
        model = model or self.open()
        kept = model.copy() if self.verify or self.samples else None  # quicker than reading it again
        try:
            step = run(model)
        except NodeError as error:
            raise explained(error, self.open(), None) from None
        if kept is None:
            return self.followed_by(step.inference, step.notes, None)
        from ..verification import InferredModel

        kept.skipped = frozenset()
        before, after = subject(self.source, model=kept), InferredModel(step.inference.model, step.inference)
        checked = step.law(before, after, self.samples, self.progress) if self.verify else None
        carried = [step.carry(sample, before) for sample in self.samples]
        stage = self.followed_by(step.inference, step.notes, checked)
        return replace(stage, samples=[sample for sample in carried if sample is not None])

    def checked_on_samples(self) -> Stage:
        """Returns the stage with its model compared with the outputs that the samples hold."""
        if not self.verify or not self.samples:
            return self
        from ..verification import InferredModel, check_sample

        result = InferredModel(self.inference.model, self.inference)
        checks = [check_sample(result, sample, progress=self.progress) for sample in self.samples]
        return self.followed_by(self.inference, (), sum(checks[1:], checks[0]))


class Surgery(NamedTuple):
    """The options that change a model's ports before its sizes change."""

    values: Assignments = None
    start: Names = None
    end: Names = None
    layout: Assignments = None

    def passes(self, fold: bool) -> list[tuple[str, Pass]]:
        """Returns the passes, each with what it does. The cut is first, so the others can name its ports."""
        if not any(self):
            return []
        from .. import deployment

        passes: list[tuple[str, Pass]] = []
        if self.start or self.end:
            passes.append(("cutting", partial(deployment.cut, start=self.start, end=self.end)))
        if self.values:
            passes.append(("fixing inputs", partial(deployment.fix_inputs, values=self.values, fold=fold)))
        if self.layout:
            passes.append(
                ("reordering axes", partial(deployment.change_layout, layouts=self.layout, fold=fold))
            )
        return passes

    def apply(self, stage: Stage, model: Model, samples: Sequence[SampleSource], fold: bool) -> Stage:
        """Returns the stage after the surgery. A sample may be one of `model`, or one of the result."""
        read: list[Sample] = []
        later = []
        for sample in samples:
            try:
                read += read_samples(sample, model)
            except UsageError:
                if not any(self):
                    raise
                later.append(sample)
        stage = replace(stage, samples=read)
        for doing, run in self.passes(fold):
            stage = stage.apply(doing, run)
        if later:
            stage = replace(stage, samples=[*stage.samples, *read_samples(later, stage.inference.model)])
        return stage

    def of_reference(self, reference: Source) -> InferredModel:
        """Returns another export of the model after the same surgery."""
        stage = Stage(reference)
        try:
            for doing, run in self.passes(fold=False):
                stage = stage.apply(doing, run)
        except ShapewrightError as error:
            error.details.append("this is about the reference, which gets the same options as the model")
            raise
        return stage.subject()


def skipped_rewrites(skip: Names) -> frozenset[str]:
    if not skip:
        return frozenset()
    from ..simplifier import read_skipped

    return read_skipped(skip)
