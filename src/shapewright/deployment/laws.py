"""What each pass promises, checked by runs. Import it only when a check is due: it loads the runtime."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dims import Dim
from ..errors import Refusal
from ..graph import Array
from ..verification import Sample, Subject, Verification, check_equal, run
from ..verification.differences import Pair, paired
from ..verification.feeding import matching
from ..verification.inputs import Maker
from ..verification.judging import against_original
from ..verification.records import CannotCheck, Feeds, Outputs, Sizes
from ..verification.schedule import Schedule
from ..verification.sizes import Space, shape_at
from ..verification.trials import Recorder, Trial
from .cuts import tensors_of
from .step import Progress


class _Law(NamedTuple):
    kind: str
    asked: Callable[[Feeds, Sizes], Feeds]
    """The original's inputs, from made ones."""
    fed: Callable[[Feeds, Outputs], Feeds]
    """The result's inputs, from the original's inputs and outputs."""
    expected: Callable[[Outputs], Outputs]
    """The result's outputs, from the original's."""


def check_same(
    before: Subject, after: Subject, samples: Sequence[Sample], progress: Progress
) -> Verification:
    """Both models give the same outputs."""
    return check_equal(before, after, sample=samples[0] if samples else None, progress=progress)


def check_fixed(
    before: Subject,
    after: Subject,
    arrays: Mapping[str, Array],
    samples: Sequence[Sample],
    progress: Progress,
) -> Verification:
    """The result equals the original, when that is given `arrays`."""
    shapes = {value.name: value.info.shape for value in before.model.graph.inputs}
    space = Space(before, after)
    pairs: list[tuple[Dim, Dim]] = []
    for name, old in before.shapes.items():
        new = arrays[name].shape if name in arrays else after.shapes[name]
        pairs += [(space.dim(0, a), space.dim(1, b)) for a, b in zip(old or (), new or ())]

    def asked(feeds: Feeds, sizes: Sizes) -> Feeds:
        given = {name: array for name, array in feeds.items() if name in before.shapes}
        for name, array in arrays.items():
            given[name] = array if array.ndim else np.full(shape_at(shapes[name], sizes) or (), array)
        return given

    def fed(feeds: Feeds, _: Outputs) -> Feeds:
        return {name: feeds[name] for name in after.shapes if name in feeds}

    law = _Law(
        "equal to the original with those values" if arrays else "equal to the original", asked, fed, list
    )
    return _check(law, before, after, space.where(*pairs), samples, progress)


def check_reordered(
    before: Subject,
    after: Subject,
    perms: Mapping[str, tuple[int, ...]],
    samples: Sequence[Sample],
    progress: Progress,
) -> Verification:
    """The result equals the original, with the ports in `perms` transposed."""
    space = Space(before, after)
    pairs: list[tuple[Dim, Dim]] = []
    for name, old in before.shapes.items():
        old = [old[axis] for axis in perms[name]] if old and name in perms else old
        pairs += [(space.dim(0, a), space.dim(1, b)) for a, b in zip(old or (), after.shapes[name] or ())]

    def moved(name: str, array: Any) -> Any:
        return np.ascontiguousarray(array.transpose(perms[name])) if name in perms else array

    law = _Law(
        "equal to the original, transposed",
        lambda feeds, _: feeds,
        lambda feeds, _: {name: moved(name, array) for name, array in feeds.items()},
        lambda answer: list(map(moved, before.output_names, answer)),
    )
    return _check(law, before, after, space.where(*pairs), samples, progress)


def check_part(
    before: Subject, after: Subject, samples: Sequence[Sample], progress: Progress
) -> Verification:
    """Given the original's tensors at its inputs, the result gives the original's tensors at its outputs."""
    inner = [name for name in after.shapes if name not in before.shapes]
    names = list(dict.fromkeys([*after.output_names, *inner]))
    probe = _ending_at(before, names)

    def fed(feeds: Feeds, answer: Outputs) -> Feeds:
        known = feeds | dict(zip(names, answer))
        return {name: known[name] for name in after.shapes if name in known}

    count = len(after.output_names)
    law = _Law(
        "equal to that part of the original", lambda feeds, _: feeds, fed, lambda answer: answer[:count]
    )
    return _check(law, probe, after, Space(probe), samples, progress)


def inner_values(subject: Subject, names: Sequence[str], feeds: Feeds) -> Feeds | None:
    """Returns the tensors called `names` in a run on `feeds`, or None if the model does not run on them."""
    try:
        return dict(zip(names, run(_ending_at(subject, names), feeds)))
    except Refusal:
        return None


def _ending_at(subject: Subject, names: Sequence[str]) -> Subject:
    model = subject.model.copy()
    graph, known = model.graph, tensors_of(model.graph)
    known |= {port.name: value for port, value in zip(graph.ports, graph.outputs)}
    ports = {port.name: port for port in graph.ports}
    graph.sink.set_inputs(())
    graph.ports = []
    for name in names:
        graph.add_output(known[name], name)
    graph.ports = [ports.get(port.name, port) for port in graph.ports]
    model.tidy()
    return Subject(model, subject.inference)


def _check(
    law: _Law, before: Subject, after: Subject, space: Space, samples: Sequence[Sample], progress: Progress
) -> Verification:
    maker, schedule = Maker(before, samples[0] if samples else None), Schedule(before)

    def pairs(answers: list[Outputs], outputs: Outputs) -> Iterator[Pair]:
        for name, expected, actual in zip(after.output_names, law.expected(answers[0]), outputs):
            yield from paired(name, expected, actual)

    def trial(kind: str, sizes: Sizes, feeds: Feeds) -> Trial:
        return Trial(kind, sizes, [law.asked(feeds, sizes)], {}, pairs)

    def made(chosen: Sequence[Sizes], turn: int, level: int) -> Trial:
        return trial(law.kind, chosen[0], maker.feeds(chosen[0], turn, level))

    def plan(recorder: Recorder) -> None:
        for sample in samples:
            if chosen := schedule.choose(matching(space, 0, before, sample.inputs)):
                recorder.add([trial(f"{law.kind}, on the sample", chosen[0], sample.inputs)])
        schedule.record(recorder, space, turns, made)
        recorder.require_any()
        for ran in recorder.trials:
            ran.feeds = law.fed(ran.asked[0], ran.answers[0])

    try:
        turns = schedule.turns(space, maker, CannotCheck("no sizes that both models accept were found"))
        return against_original(before, after, plan, progress)
    except CannotCheck as reason:
        return reason.record()
