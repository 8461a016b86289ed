"""The checks of a model that has no other model beside it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ..dims import at_most, format_shape, symbol
from ..errors import Mismatch, Refusal
from .differences import Pair, paired
from .draws import has_draws
from .footprint import Footprint
from .inputs import EVER_TAMER, InputGenerator, Style
from .limits import LONG, RunFailure
from .records import (
    CannotCheck,
    Check,
    Feeds,
    FreedDim,
    InferredModel,
    Outputs,
    Progress,
    Sample,
    Samples,
    Sizes,
    Verification,
    at_sizes,
    each_sample,
)
from .samples import matching, sizes_of
from .schedule import Schedule
from .sessions import REFERENCE, Session, open_blameless
from .sizes import ValidSizes, size_at
from .trials import Recorder, Trial
from .verdict import OUR_FAULT, Judge


def check_runs(
    result: InferredModel,
    *,
    baked: Mapping[str, int] | None = None,
    sample: Samples = None,
    progress: Progress = None,
) -> Verification:
    """Checks that the model runs at a few sizes that it accepts, with the inferred output shapes.

    `baked` has the dims that were freed. A failure is a Mismatch once made inputs have worked at some size.
    """
    space, generator = ValidSizes.of(result, usual=baked), InputGenerator(result, sample)
    schedule = Schedule(generator, result)
    freed = Verification(freed=tuple(_freed_dims(space, baked or {})))

    def trial(sizes: Sizes, feeds: Feeds, is_real: bool = False) -> Trial:
        return Trial(
            "runs, with the inferred output shapes", sizes, [feeds], feeds, lambda *_: (), is_real=is_real
        )

    def made(chosen: Sequence[Sizes], style: Style) -> Trial:
        return trial(chosen[0], generator.feeds(chosen[0], style))

    try:
        rounds = schedule.rounds(space, CannotCheck("no sizes that the result accepts were found"))
        with open_blameless(result, "the result", progress, as_given=False) as session:
            recorder = Recorder(session, "the result", progress)
            schedule.record(recorder, space, rounds, made)
            if not recorder.trials and baked and (chosen := schedule.choose(space.fixing(0, baked))):
                recorder.add(made(chosen, Style(values=values)) for values in EVER_TAMER)
            if recorder.trials and recorder.failure:
                raise Mismatch(
                    f"the result runs{at_sizes(recorder.trials[0].sizes)}, but fails{recorder.failure}",
                    hint="a size is baked in where it cannot be found; export the model at your size",
                )
            for inputs, _ in each_sample(sample):
                if chosen := schedule.choose(matching(space, 0, result, inputs)):
                    recorder.add([trial(chosen[0], inputs, is_real=True)])
        recorder.require_any()
    except CannotCheck as reason:
        return reason.record() + freed
    for ran in recorder.trials:
        _require_inferred_shapes(result, ran)
    checks = [Check(ran.kind, ran.sizes, None, tuple(result.output_names)) for ran in recorder.trials]
    return Verification(tuple(checks), session.runtime) + freed


def _freed_dims(space: ValidSizes, baked: Mapping[str, int]) -> Iterator[FreedDim]:
    for name in space.names(0):
        if name in baked:
            larger = space.meeting(0, at_most(baked[name] + 1, symbol(name))).choose()
            yield FreedDim(name, baked[name], can_grow=larger is not None)


def _require_inferred_shapes(result: InferredModel, trial: Trial) -> None:
    for name, value, output in zip(result.output_names, result.model.graph.outputs, trial.answers[0]):
        shape = value.info.shape
        if shape is not None and isinstance(output, np.ndarray):
            fits = (size_at(dim, trial.sizes) in (None, size) for dim, size in zip(shape, output.shape))
            if len(shape) != output.ndim or not all(fits):
                raise Mismatch(
                    f'the output "{name}" has the shape {format_shape(output.shape)}{at_sizes(trial.sizes)}, '
                    f"but {format_shape(shape)} was inferred",
                    hint=OUR_FAULT,
                )


def check_sample(result: InferredModel, sample: Samples, *, progress: Progress = None) -> Verification:
    """Compares the result with the outputs of each sample. The record is empty if they have none.

    The user asked for this check, so it is a Refusal if the result cannot run a sample.
    """
    trials = [_sample_trial(result, own) for own in each_sample(sample)]
    trials = [trial for trial, own in zip(trials, each_sample(sample)) if own.outputs]
    if not trials:
        return Verification()
    try:
        for trial in trials:
            Footprint(result).require_room(trial.sizes)
        with open_blameless(result, "the result", progress, as_given=False) as session:
            if has_draws(result.model) and any(_varies(session, trial.feeds) for trial in trials):
                raise Refusal(
                    "the sample's outputs could not be compared: the model draws random numbers",
                    hint="leave the outputs out of the sample, or give inputs that turn the noise off",
                )
            if session.runtime == REFERENCE:
                _require_evaluated(session, trials[0].feeds)
            return Judge(result, "the sample", progress).verdict(session, trials)
    except CannotCheck as reason:
        raise Refusal(
            "the result could not be compared with the sample's outputs",
            details=[str(reason)],
            hint="leave out --sample, and compare the outputs where the model runs",
        ) from None


def _require_evaluated(session: Session, feeds: Feeds) -> None:
    """The evaluator lacks many ops, so its failure is no fault of the model."""
    try:
        session(feeds, LONG)
    except RunFailure as error:
        raise CannotCheck(f"{REFERENCE} fails: {error}") from None


def _sample_trial(result: InferredModel, sample: Sample) -> Trial:
    sizes = sizes_of(result, sample.inputs)
    if sizes is None:
        details = [
            f"{name}: it has {format_shape(np.shape(sample.inputs[name]))}, and the result takes "
            + format_shape(shape)
            for name, shape in result.shapes.items()
            if shape is not None and name in sample.inputs
        ]
        raise Refusal(
            "the result does not take the sizes of the sample",
            details=[*details[:8], *[f"it needs {c}" for c in result.inference.conditions()[:4]]],
            hint="give a sample at sizes that the result takes, or leave out --sample",
        )
    pairs = partial(_sample_pairs, result.output_names, sample)
    return Trial("equal to the sample's outputs", sizes, [], sample.inputs, pairs, is_real=True)


def _sample_pairs(names: list[str], sample: Sample, _: list[Outputs], outputs: Outputs) -> Iterator[Pair]:
    for index, expected in sample.outputs.items():
        yield from paired(names[index], expected, outputs[index])


def _varies(run: Session, feeds: Feeds) -> bool:
    """Returns whether two runs differ. A sample may turn the noise off, with a scale of 0."""
    try:
        first, second = run(feeds, LONG), run(feeds, LONG)
    except RunFailure:
        return False
    return not all(np.array_equal(*pair[1:]) for a, b in zip(first, second) for pair in paired("", a, b))
