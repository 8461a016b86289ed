"""The check of a traced model against the NumPy function that it came from."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .differences import Pair, ShapeDiffers, paired
from .inputs import InputGenerator, Style
from .records import (
    CannotCheck,
    Feeds,
    InferredModel,
    Outputs,
    Progress,
    Sample,
    Samples,
    Sizes,
    Verification,
    each_sample,
)
from .samples import conformed, sizes_of
from .schedule import Schedule
from .sizes import ValidSizes
from .trials import Recorder, Trial
from .verdict import compare


def check_function(
    fn: Callable[..., Any],
    result: InferredModel,
    examples: Sequence[Any],
    *,
    sample: Samples = None,
    progress: Progress = None,
) -> Verification:
    """Checks the model at `examples`, one for each of its inputs, and at other sizes that it accepts."""
    names = result.output_names
    given = conformed(result.model.graph, dict(zip(result.shapes, examples)), "the examples")
    space, generator = ValidSizes.of(result), InputGenerator(result, Sample(given, {}))
    schedule = Schedule(generator, result)

    def oracle(feeds: Feeds) -> Outputs:
        arguments = [copy.copy(feeds[name]) for name in result.shapes]  # a function may write to them
        return list(_flattened(fn(*arguments), names))

    def pairs(answers: list[Outputs], outputs: Outputs) -> Iterator[Pair]:
        if len(answers[0]) != len(outputs):
            raise ShapeDiffers(
                names[-1], f"the function returns {len(answers[0])} arrays, and the model {len(outputs)}"
            )
        for triple in zip(names, answers[0], outputs):
            yield from paired(*triple)

    def made(chosen: Sequence[Sizes], style: Style) -> Trial:
        feeds = generator.feeds(chosen[0], style)
        return Trial("equal to the function", chosen[0], [feeds], feeds, pairs)

    def plan(recorder: Recorder) -> None:
        for source, feeds in [("examples", given), *[("sample", own.inputs) for own in each_sample(sample)]]:
            if feeds and (sizes := sizes_of(result, feeds)) is not None:
                kind = f"equal to the function on the {source}"
                recorder.add([Trial(kind, sizes, [feeds], feeds, pairs, is_real=True)])
        rounds = schedule.rounds(space, CannotCheck("no sizes that the model accepts were found"))
        schedule.record(recorder, space, rounds, made)
        recorder.require_any()
        schedule.aim_at_values(recorder, space, made)
        schedule.aim_at_sizes(recorder, space, rounds, made)

    try:
        return compare(oracle, result, plan, progress, against="the function")
    except CannotCheck as reason:
        return reason.record()


def _flattened(returned: Any, names: list[str]) -> Iterator[Any]:
    if isinstance(returned, Mapping):
        returned = [returned[key] for key in (names if returned.keys() == set(names) else returned)]
    if isinstance(returned, tuple | list):
        for item in returned:
            yield from _flattened(item, names)
    else:
        yield np.asarray(returned)
