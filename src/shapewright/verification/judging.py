"""Runs the result on the trials, and judges what differs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ..errors import Mismatch
from .differences import Difference, Noise, Unlike, is_telling, require_alike, tensors, tolerance_of
from .noise import has_fixable_draws, has_other_draws, rerunners, without_draws
from .records import CannotCheck, Check, Outputs, Progress, Subject, Verification, at_sizes
from .sessions import REFERENCE, Function, RunFailure, Session
from .trials import Oracle, Recorder, Trial, load, tell

_NOISY = 0.01


def compare(
    oracle: Subject | Oracle,
    result: Subject | Oracle,
    plan: Callable[[Recorder], None],
    progress: Progress,
    *,
    against: str = "the original",
    slack: Mapping[str, float] | None = None,
    runtime: str = "",
) -> Verification:
    """`plan` adds trials. The oracle is released before the result is loaded."""
    notes = []
    if isinstance(oracle, Subject) and isinstance(result, Subject) and has_fixable_draws(oracle.model):
        notes.append("the model draws random numbers; each draw was given one fixed value on both sides")
        oracle, result = without_draws(oracle), without_draws(result)
    with load(oracle, against, progress) if isinstance(oracle, Subject) else Function(oracle, "") as session:
        recorder = Recorder(session, against, progress)
        try:
            plan(recorder)
        except CannotCheck:
            if session.rejection is None:
                raise
            raise CannotCheck(
                f"{against} cannot be run here: {session.rejection}; {REFERENCE} fails{recorder.failure}"
            ) from None
    if not recorder.trials:
        return Verification()
    tell(progress, "loading the result")
    try:
        loaded = (
            Session(result.model, result.file, session.runtime)
            if isinstance(result, Subject)
            else Function(result, runtime)
        )
    except RunFailure as error:
        raise Mismatch(
            f"the result does not load in {session.runtime}, though {against} does", details=[str(error)]
        ) from None
    judge = Judge(result, against, progress, oracle if isinstance(oracle, Subject) else None, slack)
    return judge.verdict(loaded, recorder.trials) + Verification(notes=tuple(notes))


against_original = compare


class _Outcome:
    """One trial, with the result's outputs and what remains to be explained."""

    def __init__(self, trial: Trial, outputs: Outputs, tolerance: float, slack: Mapping[str, float]) -> None:
        self.trial, self.outputs = trial, outputs
        self.differences: list[Difference] = []
        self.unlike: Unlike | None = None
        self.unsteady = False
        """Whether rounding alone changes the shapes."""
        try:
            for pair in trial.pairs(trial.answers, outputs):
                require_alike(pair)
                self.differences.append(Difference(pair, tolerance, slack.get(pair.name, 0)))
        except Unlike as unlike:
            self.unlike, self.differences = unlike, []
        self.noises = [Noise() for _ in self.differences]

    @property
    def explained(self) -> bool:
        if self.unlike:
            return self.unsteady
        return all(difference.within(noise) for difference, noise in zip(self.differences, self.noises))

    def peak(self, name: str) -> float:
        arrays = [d.pair.expected for d in self.differences if d.pair.name == name]
        return max((float(np.abs(a[np.isfinite(a)]).max(initial=0)) for a in arrays), default=0.0)

    def measure(self, run: Oracle, on_oracle: bool) -> None:
        """Notes what another rounding does to the oracle's answers, or else to the result's outputs."""
        trial = self.trial
        before = trial.answers if on_oracle else [self.outputs]
        after = trial.ask(run) if on_oracle else [trial.give(run)]
        if _shapes(before) != _shapes(after):
            self.unsteady = True
        elif not self.unlike:
            pairs = trial.pairs(after, self.outputs) if on_oracle else trial.pairs(trial.answers, after[0])
            for noise, difference, new in zip(self.noises, self.differences, pairs):
                old = difference.pair
                noise.add(*((old.expected, new.expected) if on_oracle else (old.actual, new.actual)))


def _shapes(runs: list[Outputs]) -> list[tuple[int, ...]]:
    return [array.shape for outputs in runs for output in outputs for array in tensors(output)]


class Judge:
    """Rounding noise is measured on `original`, or on the result where the oracle is no model."""

    def __init__(
        self,
        result: Subject | Oracle,
        oracle: str,
        progress: Progress,
        original: Subject | None = None,
        slack: Mapping[str, float] | None = None,
    ) -> None:
        self._result, self._oracle, self._progress, self._original = result, oracle, progress, original
        self._gauge = original or result
        self._slack = slack or {}
        self._tolerance = tolerance_of(
            *[side.model for side in (result, original) if isinstance(side, Subject)]
        )

    def verdict(self, session: Session, trials: Sequence[Trial]) -> Verification:
        with session:
            outcomes = [
                _Outcome(trial, self._run(session, trial), self._tolerance, self._slack) for trial in trials
            ]
        by_chance = isinstance(self._gauge, Subject) and has_other_draws(self._gauge.model)
        self._measure_noise([o for o in outcomes if not o.explained and not by_chance], session.runtime)
        notes = [f"onnxruntime cannot load the result: {session.rejection}"] if session.rejection else []
        checks = []
        for outcome in outcomes:
            if outcome.unlike and not outcome.unsteady:
                raise self._mismatch(outcome.trial, outcome.unlike.name, [str(outcome.unlike)])
            if by_chance:
                notes.append(
                    "the model draws random numbers that cannot be fixed, so only shapes were compared"
                )
                outcome.differences = []
            checks.append(self._check(outcome))
            notes += self._notes(outcome, outcomes)
        return Verification(tuple(checks), session.runtime, notes=tuple(dict.fromkeys(notes)))

    def _run(self, session: Session, trial: Trial) -> Outputs:
        tell(self._progress, f"running the result{at_sizes(trial.sizes)}")
        try:
            return trial.give(session)
        except RunFailure as error:
            raise Mismatch(
                f"the result fails to run{at_sizes(trial.sizes)}",
                details=[f"check: {trial.kind}", str(error)],
            ) from None

    def _measure_noise(self, outcomes: list[_Outcome], runtime: str) -> None:
        if not outcomes:
            return
        tell(self._progress, "measuring the model's rounding noise")
        for run in rerunners(self._gauge, runtime, self._tolerance):
            for outcome in outcomes:
                try:
                    outcome.measure(run, on_oracle=self._original is not None)
                except RunFailure:
                    continue
            outcomes = [outcome for outcome in outcomes if not outcome.explained]
            if not outcomes:
                return

    def _check(self, outcome: _Outcome) -> Check:
        for difference, noise in zip(outcome.differences, outcome.noises):
            if not difference.within(noise):
                raise self._mismatch(outcome.trial, difference.pair.name, difference.describe(noise))
        telling = [d for d in outcome.differences if is_telling(d.pair.expected)]
        covered = {difference.pair.name for difference in telling}
        names = self._result.output_names if isinstance(self._result, Subject) else []
        return Check(
            outcome.trial.kind,
            outcome.trial.sizes,
            max((difference.largest for difference in telling), default=None),
            tuple(name for name in names if name not in covered),
        )

    def _notes(self, outcome: _Outcome, outcomes: list[_Outcome]) -> Iterator[str]:
        where = at_sizes(outcome.trial.sizes)
        if outcome.unlike:
            yield f'rounding alone changes the shape of "{outcome.unlike.name}"{where}'
        elif outcome.differences and not any(is_telling(d.pair.expected) for d in outcome.differences):
            yield f"every output was empty or NaN{where}, which proves little; give real inputs with --sample"
        for difference, noise in zip(outcome.differences, outcome.noises):
            if not difference.within():
                name = difference.pair.name
                if noise.flips:
                    yield f'some values of "{name}" differ, as they do when rounding breaks a tie'
                elif noise.largest > _NOISY * max(other.peak(name) for other in outcomes):
                    yield f'rounding alone moves "{name}" by over 1% of its peak, which hides small faults'

    def _mismatch(self, trial: Trial, name: str, details: list[str]) -> Mismatch:
        return Mismatch(
            f'the output "{name}" differs from {self._oracle}{at_sizes(trial.sizes)}',
            details=[*details, f"check: {trial.kind}"],
        )
