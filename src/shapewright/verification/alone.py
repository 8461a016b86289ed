"""The check of a model that has nothing to be compared with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..dims import format_shape
from ..errors import Mismatch
from .feeding import matching
from .inputs import LEVELS, Maker
from .records import (
    CannotCheck,
    Check,
    Feeds,
    Progress,
    Samples,
    Sizes,
    Subject,
    Verification,
    at_sizes,
    each_sample,
)
from .schedule import Schedule
from .sizes import Space, size_at
from .trials import Recorder, Trial, load


def check_runs(
    result: Subject,
    *,
    baked: Mapping[str, int] | None = None,
    sample: Samples = None,
    progress: Progress = None,
) -> Verification:
    """It runs at a few sizes that it accepts, and its outputs have the inferred shapes.

    A failure is a Mismatch once made inputs have worked at some size; `baked` names one to try for that.
    """
    space, schedule = Space(result, usual=baked), Schedule(result)
    maker = Maker(result, sample)

    def trial(sizes: Sizes, feeds: Feeds) -> Trial:
        return Trial("runs, with the inferred output shapes", sizes, [feeds], feeds, lambda *_: ())

    def made(chosen: Sequence[Sizes], turn: int, level: int) -> Trial:
        return trial(chosen[0], maker.feeds(chosen[0], turn, level))

    try:
        turns = schedule.turns(space, maker, CannotCheck("no sizes that the result accepts were found"))
        with load(result, "the result", progress) as session:
            recorder = Recorder(session, "the result", progress)
            schedule.record(recorder, space, turns, made)
            if not recorder.trials and baked and (chosen := schedule.choose(space.fixing(0, baked))):
                recorder.add(made(chosen, 0, level) for level in LEVELS)
            if recorder.trials and recorder.failure:
                raise Mismatch(
                    f"the result runs{at_sizes(recorder.trials[0].sizes)}, but fails{recorder.failure}"
                )
            for inputs, _ in each_sample(sample):
                if chosen := schedule.choose(matching(space, 0, result, inputs)):
                    recorder.add([trial(chosen[0], inputs)])
        recorder.require_any()
    except CannotCheck as reason:
        return reason.record()
    for ran in recorder.trials:
        _require_inferred_shapes(result, ran)
    names = tuple(result.output_names)
    return Verification(tuple(Check(t.kind, t.sizes, None, names) for t in recorder.trials), session.runtime)


def _require_inferred_shapes(result: Subject, trial: Trial) -> None:
    for name, value, output in zip(result.output_names, result.model.graph.outputs, trial.answers[0]):
        shape = value.info.shape
        if shape is not None and isinstance(output, np.ndarray):
            fits = (size_at(dim, trial.sizes) in (None, size) for dim, size in zip(shape, output.shape))
            if len(shape) != output.ndim or not all(fits):
                raise Mismatch(
                    f'the output "{name}" has the shape {format_shape(output.shape)}{at_sizes(trial.sizes)}, '
                    f"but {format_shape(shape)} was inferred"
                )
