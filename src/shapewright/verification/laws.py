"""The general check: a pass states its law as two functions, which must give the same arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..dims import Dim
from ..errors import Refusal
from .differences import Pair, Unlike, paired
from .feeding import matching
from .inputs import Maker
from .judging import compare
from .records import CannotCheck, Feeds, Outputs, Progress, Samples, Sizes, Subject, Verification, each_sample
from .schedule import Schedule
from .sessions import as_run_failure
from .sizes import Space
from .trials import Oracle, Recorder, Trial

Named: TypeAlias = Mapping[str, Any]
Run: TypeAlias = Callable[[Feeds], Named]


def check_law(
    kind: str,
    oracle: Subject | Run,
    result: Subject | Run,
    *,
    expected: Callable[[Run, Feeds], Named] = lambda run, feeds: run(feeds),
    actual: Callable[[Run, Feeds, Named], Named] = lambda run, feeds, _: run(feeds),
    inputs_of: Subject | None = None,
    same_dims: Iterable[tuple[Dim, Dim]] = (),
    sizes: Sequence[Mapping[str, int]] | None = None,
    feeds: Sequence[Feeds] = (),
    sample: Samples = None,
    against: str = "the original",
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
    models = [side for side in (inputs_of, oracle, result) if isinstance(side, Subject)]
    source, pairs = models[0], list(same_dims)
    subjects = [source, result] if pairs and isinstance(result, Subject) else [source]
    space = Space(*subjects)
    space = space.where(*[(space.dim(0, ours), space.dim(1, theirs)) for ours, theirs in pairs])
    samples = each_sample(sample)
    maker, schedule = Maker(source, samples), Schedule(*subjects)

    def trial(name: str, at: Sizes, given: Feeds) -> Trial:
        law = _Law(_output_names(oracle), _output_names(result), expected, actual)
        return _LawTrial(name, at, [given], given, _pairs, law=law)

    def made(chosen: Sequence[Sizes], turn: int, level: int) -> Trial:
        return trial(kind, chosen[0], maker.feeds(chosen[0], turn, level))

    def plan(recorder: Recorder) -> None:
        given = [(kind, own) for own in feeds] + [(f"{kind} on the sample", s.inputs) for s in samples]
        for name, inputs in given:
            if chosen := schedule.choose(matching(space, 0, source, inputs)):
                recorder.add([trial(name, chosen[0], inputs)])
        none = CannotCheck("no sizes that both sides accept were found")
        for part in [space] if sizes is None else [space.fixing(0, own) for own in sizes]:
            schedule.record(recorder, part, schedule.turns(part, maker, none), made)
        recorder.require_any()

    try:
        sides = [side if isinstance(side, Subject) else _foreign(side) for side in (oracle, result)]
        return compare(sides[0], sides[1], plan, progress, against=against, slack=slack, runtime=runtime)
    except CannotCheck as reason:
        if required:
            raise Refusal(f"the result could not be compared with {against}", details=[str(reason)]) from None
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


def _output_names(side: Subject | Run) -> list[str] | None:
    return side.output_names if isinstance(side, Subject) else None


def _foreign(function: Run) -> Oracle:
    def run(feeds: Feeds) -> Outputs:
        with as_run_failure():
            return list(function(feeds).items())

    return run


def _by_name(run: Oracle, names: list[str] | None) -> Run:
    return lambda feeds: dict(run(feeds) if names is None else zip(names, run(feeds)))


def _pairs(answers: list[Outputs], outputs: Outputs) -> Iterator[Pair]:
    wanted = dict(answers[0])
    for name, found in outputs:
        if name not in wanted:
            raise Unlike(name, f"there is nothing of that name to compare it with, only {', '.join(wanted)}")
        yield from paired(name, wanted[name], found)
