"""The check of a traced model against the NumPy function that it came from."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import Mismatch
from .differences import Pair, Unlike, paired
from .feeding import conformed, sizes_of
from .inputs import Maker
from .judging import Judge
from .records import CannotCheck, Feeds, Outputs, Progress, Sample, Sizes, Subject, Verification
from .schedule import Schedule
from .sessions import RunFailure, Session, as_run_failure
from .sizes import Space
from .trials import Recorder, Trial, tell


def check_function(
    fn: Callable[..., Any],
    result: Subject,
    examples: Sequence[Any],
    *,
    sample: Sample | None = None,
    progress: Progress = None,
) -> Verification:
    """At `examples`, one for each of the model's inputs, and at other sizes that the model accepts."""
    names = result.output_names
    given = conformed(result.model.graph, dict(zip(result.shapes, examples)), "the examples")
    space, schedule, maker = Space(result), Schedule(result), Maker(result, Sample(given, {}))

    def oracle(feeds: Feeds) -> Outputs:
        with as_run_failure():  # copies, since a function may write to its arguments
            return list(_flattened(fn(*[copy.copy(feeds[name]) for name in result.shapes]), names))

    def pairs(answers: list[Outputs], outputs: Outputs) -> Iterator[Pair]:
        if len(answers[0]) != len(outputs):
            raise Unlike(
                names[-1], f"the function returns {len(answers[0])} arrays, and the model {len(outputs)}"
            )
        for triple in zip(names, answers[0], outputs):
            yield from paired(*triple)

    def made(chosen: Sequence[Sizes], turn: int, level: int) -> Trial:
        feeds = maker.feeds(chosen[0], turn, level)
        return Trial("equal to the function", chosen[0], [feeds], feeds, pairs)

    recorder = Recorder(oracle, "the function", progress)
    for source, feeds in {"examples": given, "sample": sample and sample.inputs}.items():
        if feeds and (sizes := sizes_of(result, feeds)) is not None:
            recorder.add([Trial(f"equal to the function on the {source}", sizes, [feeds], feeds, pairs)])
    try:
        turns = schedule.turns(space, maker, CannotCheck("no sizes that the model accepts were found"))
        schedule.record(recorder, space, turns, made)
        recorder.require_any()
    except CannotCheck as reason:
        return reason.record()
    tell(progress, "loading the traced model")
    try:
        session = Session(result.model, result.file)
    except RunFailure as error:
        raise Mismatch("the traced model does not load", details=[str(error)]) from None
    notes = (f"the function itself fails{recorder.failure}",) if recorder.failure else ()
    return Judge(result, "the function", progress).verdict(session, recorder.trials) + Verification(
        notes=notes
    )


def _flattened(returned: Any, names: list[str]) -> Iterator[Any]:
    if isinstance(returned, Mapping):
        returned = [returned[key] for key in (names if returned.keys() == set(names) else returned)]
    if isinstance(returned, tuple | list):
        for item in returned:
            yield from _flattened(item, names)
    else:
        yield np.asarray(returned)
