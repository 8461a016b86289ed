"""The check that two models compute the same."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..errors import Refusal, UsageError
from .differences import Pair, paired
from .feeding import matching
from .inputs import Maker
from .judging import compare
from .ports import Ports
from .records import (
    CannotCheck,
    Feeds,
    Outputs,
    Progress,
    Samples,
    Sizes,
    Subject,
    Verification,
    at_sizes,
    each_sample,
)
from .schedule import Schedule
from .trials import Recorder, Trial


def check_equal(
    original: Subject,
    result: Subject,
    *,
    dims: Mapping[str, int] | None = None,
    allow_regrouped: bool = False,
    sample: Samples = None,
    against: str = "the original",
    required: bool = False,
    progress: Progress = None,
) -> Verification:
    """At several sizes that both accept. `dims` fixes some, under either model's names.

    With `allow_regrouped`, an output of the result may have more leading axes of size 1.
    """
    ports, names = Ports(original, result), result.output_names
    ports.require_same_numbers()
    space = ports.space()
    known = dict.fromkeys(space.names(0) + space.names(1))
    for name in dims or ():
        if name not in known:
            hint = f"their dims are {', '.join(known)}" if known else "all their sizes are fixed"
            raise UsageError(f'neither model has a dim named "{name}"', hint=hint)
    space = space.fixing(0, dims or {})
    space = space.fixing(1, {name: size for name, size in (dims or {}).items() if name not in space.names(0)})
    maker, schedule = Maker(original, sample), Schedule(original, result)

    def pairs(answers: list[Outputs], outputs: Outputs) -> Iterator[Pair]:
        for answer, index in zip(answers[0], ports.outputs):
            for name, expected, actual in paired(names[index], answer, outputs[index]):
                while allow_regrouped and actual.ndim > expected.ndim and len(actual) == 1:
                    actual = actual.reshape(actual.shape[1:])
                yield Pair(name, expected, actual)

    def trial(kind: str, chosen: Sequence[Sizes], feeds: Feeds) -> Trial:
        return Trial(kind, chosen[0] or chosen[1], [feeds], ports.for_result(feeds), pairs)

    def made(chosen: Sequence[Sizes], turn: int, level: int) -> Trial:
        return trial(f"equal to {against}", chosen, maker.feeds(chosen[0], turn, level, ports.shapes(chosen)))

    def plan(recorder: Recorder) -> None:
        for inputs, _ in each_sample(sample):
            if chosen := schedule.choose(matching(space, 0, original, inputs)):
                recorder.add([trial(f"equal to {against} on the sample", chosen, inputs)])
        schedule.record(recorder, space, turns, made)
        recorder.require_any()

    none: Exception = CannotCheck("no sizes that both models accept were found; give some with --dim")
    if dims:
        none = UsageError(
            f"the models cannot both run{at_sizes(dims)}", hint="`explain` lists the sizes that a model takes"
        )
    try:
        turns = schedule.turns(space, maker, none)
        return compare(original, result, plan, progress, against=against)
    except CannotCheck as reason:
        if required:
            raise Refusal(f"the result could not be compared with {against}", details=[str(reason)]) from None
        return reason.record()
