"""The general check: a pass states its law as two functions, which must give the same arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..dims import Dim
from .differences import Pair, ShapeDiffers, paired
from .inputs import InputGenerator, Style
from .records import (
    ORIGINAL,
    CannotCheck,
    Feeds,
    InferredModel,
    Oracle,
    Outputs,
    Progress,
    Samples,
    Sizes,
    Verification,
    each_sample,
)
from .samples import matching
from .schedule import Schedule
from .sizes import ValidSizes
from .trials import Recorder, Trial
from .verdict import compare

Named: TypeAlias = Mapping[str, Any]
Run: TypeAlias = Callable[[Feeds], Named]


def check_law(
    kind: str,
    oracle: InferredModel | Run,
    result: InferredModel | Run,
    *,
    expected: Callable[[Run, Feeds], Named] = lambda run, feeds: run(feeds),
    actual: Callable[[Run, Feeds, Named], Named] = lambda run, feeds, _: run(feeds),
    inputs_of: InferredModel | None = None,
    same_dims: Iterable[tuple[Dim, Dim]] = (),
    sizes: Sequence[Mapping[str, int]] | None = None,
    feeds: Sequence[Feeds] = (),
    sample: Samples = None,
    against: str = ORIGINAL,
    required: bool = False,
    slack: Mapping[str, float] | None = None,
    runtime: str = "",
    progress: Progress = None,
) -> Verification:
    """Checks that `actual(run_result, feeds, wanted)` equals `wanted = expected(run_oracle, feeds)`.

    A run takes and returns arrays by name, and each function may make any number of runs. The names that
    `actual` returns are compared. Either side may be a function in place of a model.

    Inputs are made for `inputs_of`, by default the first side that is a model. `same_dims` pairs its dims
    with the result's, whose conditions then count too. `sizes` replaces the choice of sizes, and `feeds`
    are run as they are. `slack` is an absolute difference that an output may have besides rounding.
    If the check is `required` and cannot run, that is a Refusal.
    """
    models = [side for side in (inputs_of, oracle, result) if isinstance(side, InferredModel)]
    source, pairs = models[0], list(same_dims)
    subjects = [source, result] if pairs and isinstance(result, InferredModel) else [source]
    space = ValidSizes.of(*subjects)
    space = space.where(*[(space.dim(0, ours), space.dim(1, theirs)) for ours, theirs in pairs])
    generator = InputGenerator(source, sample)
    schedule = Schedule(generator, *subjects)
    law = _Law(_output_names(oracle), _output_names(result), expected, actual)

    def made(chosen: Sequence[Sizes], style: Style) -> Trial:
        return _LawTrial(kind, chosen[0], [], generator.feeds(chosen[0], style), _pairs, law=law)

    def plan(recorder: Recorder) -> None:
        given = [(kind, own) for own in feeds]
        given += [(f"{kind} on the sample", own.inputs) for own in each_sample(sample)]
        for name, inputs in given:
            if chosen := schedule.choose(matching(space, 0, source, inputs)):
                recorder.add([_LawTrial(name, chosen[0], [], inputs, _pairs, is_real=True, law=law)])
        none = CannotCheck("no sizes that both sides accept were found")
        for part in [space] if sizes is None else [space.fixing(0, own) for own in sizes]:
            rounds = schedule.rounds(part, none)
            schedule.record(recorder, part, rounds, made)
            if sizes is None:
                schedule.aim_at_values(recorder, part, made)
                schedule.aim_at_sizes(recorder, part, rounds, made)
        if not recorder.trials and not recorder.failure:
            raise none
        recorder.require_any()

    try:
        ours, theirs = (
            side if isinstance(side, InferredModel) else _listing(side) for side in (oracle, result)
        )
        return compare(ours, theirs, plan, progress, against=against, slack=slack, runtime=runtime)
    except CannotCheck as reason:
        if required:
            raise reason.refusal(against) from None
        return reason.record()


@dataclass
class _Law:
    oracle_outputs: list[str] | None
    """None for a function, which names its outputs itself."""
    result_outputs: list[str] | None
    expected: Callable[[Run, Feeds], Named]
    actual: Callable[[Run, Feeds, Named], Named]


@dataclass(kw_only=True)
class _LawTrial(Trial):
    """Its lists of outputs hold (name, array) pairs."""

    law: _Law

    def ask(self, oracle: Oracle) -> list[Outputs]:
        wanted = self.law.expected(_by_name(oracle, self.law.oracle_outputs), self.feeds)
        return [list(wanted.items())]

    def give(self, result: Oracle) -> Outputs:
        run = _by_name(result, self.law.result_outputs)
        return list(self.law.actual(run, self.feeds, dict(self.answers[0])).items())


def _output_names(side: InferredModel | Run) -> list[str] | None:
    return side.output_names if isinstance(side, InferredModel) else None


def _listing(function: Run) -> Oracle:
    return lambda feeds: list(function(feeds).items())


def _by_name(run: Oracle, names: list[str] | None) -> Run:
    return lambda feeds: dict(run(feeds) if names is None else zip(names, run(feeds)))


def _pairs(answers: list[Outputs], outputs: Outputs) -> Iterator[Pair]:
    wanted = dict(answers[0])
    for name, found in outputs:
        if name not in wanted:
            raise ShapeDiffers(
                name, f"there is nothing of that name to compare it with, only {', '.join(wanted)}"
            )
        yield from paired(name, wanted[name], found)
