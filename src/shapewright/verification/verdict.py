"""Runs the result on the trials, and judges what differs."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from ..errors import Mismatch
from .differences import Difference, Noise, ShapeDiffers, has_values, require_alike, tensors, tolerance_of
from .draws import DRAWS_NOTE, has_draws, without_draws
from .limits import RunFailure
from .noise import rerunners
from .records import (
    FREED_MODEL,
    ORIGINAL,
    CannotCheck,
    CannotLoad,
    Check,
    InferredModel,
    Oracle,
    Outputs,
    Progress,
    Verification,
    at_sizes,
    tell,
)
from .sessions import REFERENCE, Session, open_blameless, open_session
from .trials import Recorder, Trial

_NOISY = 0.01
_BY_MUCH = "by over 1% of its peak, which hides small faults"
_NOISE_SECONDS = 60.0
_PATIENCE = 5
"""How many times longer than the oracle the result may take."""

OUR_FAULT = (
    "shapewright cannot change this model faithfully; --skip leaves out a rewrite, "
    "and --no-verify writes the result unchecked, for you to judge on your own data"
)
_HINTS = {
    ORIGINAL: OUR_FAULT,
    FREED_MODEL: OUR_FAULT,
    "the reference": "check that the reference is the same model, with the same weights and export options",
    "the sample": "check that the sample's outputs come from this model, on the sample's inputs",
    "the function": "the function does something that tracing does not see; trace it at other example sizes",
}


def compare(
    oracle: InferredModel | Oracle,
    result: InferredModel | Oracle,
    plan: Callable[[Recorder], None],
    progress: Progress,
    *,
    against: str = ORIGINAL,
    slack: Mapping[str, float] | None = None,
    runtime: str = "",
) -> Verification:
    """Runs the trials that `plan` adds, on both sides. A large oracle is released before the result loads."""
    notes = []
    if isinstance(oracle, InferredModel) and isinstance(result, InferredModel) and has_draws(oracle.model):
        notes.append(DRAWS_NOTE)
        oracle, result = without_draws(oracle), without_draws(result)
    if isinstance(oracle, InferredModel):
        original, session = oracle, open_blameless(oracle, against, progress)
    else:
        original, session = None, Session.of_function(oracle)
    with session:
        recorder = _recorded(session, plan, against, progress)
        if not recorder.trials:
            return Verification()
        if recorder.failure and original is None:
            notes.append(f"{against} itself fails{recorder.failure}")
        if not session.is_light:
            session.release()
        judge = Judge(result, against, progress, original, slack, session if session.is_light else None)
        verdict = judge.verdict(judge.load(session.runtime or runtime), recorder.trials)
    return verdict + Verification(notes=(*notes, *recorder.notes))


def _recorded(
    session: Session, plan: Callable[[Recorder], None], against: str, progress: Progress
) -> Recorder:
    recorder = Recorder(session, against, progress)
    try:
        plan(recorder)
    except CannotCheck as reason:
        if session.runtime != REFERENCE or not recorder.failure:
            raise
        # The evaluator lacks many ops, so its failure says nothing of the model.
        why = f"{session.rejection}; {REFERENCE} fails{recorder.failure}" if session.rejection else reason
        raise CannotLoad(f"{against} cannot be run here: {why}") from None
    return recorder


def is_noisy(found: Verification) -> bool:
    """Returns whether a comparison passed only by so much rounding noise that a fault could hide in it."""
    return any(note.endswith(_BY_MUCH) for note in found.notes)


class _Outcome:
    """One trial, with the result's outputs and what remains to be explained."""

    def __init__(self, trial: Trial, outputs: Outputs, tolerance: float, slack: Mapping[str, float]) -> None:
        self.trial, self.outputs = trial, outputs
        self.differences: list[Difference] = []
        self.unlike: ShapeDiffers | None = None
        self.unsteady = False
        """Whether rounding alone changes the shapes."""
        try:
            for pair in trial.pairs(trial.answers, outputs):
                require_alike(pair)
                self.differences.append(Difference(pair, tolerance, slack.get(pair.name, 0)))
        except ShapeDiffers as unlike:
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

    def measure(self, run: Oracle, on_oracle: bool, excuses_shapes: bool) -> None:
        """Notes what another rounding does to the oracle's answers, or else to the result's outputs."""
        trial = self.trial
        before = trial.answers if on_oracle else [self.outputs]
        after = trial.ask(run) if on_oracle else [trial.give(run)]
        if _shapes(before) != _shapes(after):
            self.unsteady |= excuses_shapes
        elif not self.unlike:
            pairs = trial.pairs(after, self.outputs) if on_oracle else trial.pairs(trial.answers, after[0])
            for noise, difference, new in zip(self.noises, self.differences, pairs):
                old = difference.pair
                noise.add(*((old.expected, new.expected) if on_oracle else (old.actual, new.actual)))


def _shapes(runs: list[Outputs]) -> list[tuple[int, ...]]:
    return [array.shape for outputs in runs for output in outputs for array in tensors(output)]


class Judge:
    """Judges a result. Rounding noise is measured on `original`, or on the result if there is none."""

    def __init__(
        self,
        result: InferredModel | Oracle,
        against: str,
        progress: Progress,
        original: InferredModel | None = None,
        slack: Mapping[str, float] | None = None,
        loaded: Session | None = None,
    ) -> None:
        """`loaded` is the original's session, if that is still open."""
        self._loaded = loaded
        self._result, self._against, self._progress, self._original = result, against, progress, original
        self._gauge, self._slack = original or result, slack or {}
        models = [side.model for side in (result, original) if isinstance(side, InferredModel)]
        self._tolerance = tolerance_of(*models)
        self._hint = _HINTS.get(against, f"check that {against} is meant to compute the same as this model")

    def load(self, runtime: str) -> Session:
        """Loads the result in the runtime that ran the oracle."""
        if not isinstance(self._result, InferredModel):
            return Session.of_function(self._result, runtime)
        tell(self._progress, "loading the result")
        try:
            return open_session(self._result.model, self._result.file, runtime)
        except RunFailure as error:
            beside = f" in {runtime}, though {self._against} does" if self._original else ""
            raise Mismatch(
                f"the result does not load{beside}", details=[str(error)], hint=OUR_FAULT
            ) from None

    def verdict(self, session: Session, trials: Sequence[Trial]) -> Verification:
        """Returns the checks, or raises Mismatch at the first that fails. It releases the session."""
        with session:
            outcomes = [_Outcome(t, self._run(session, t), self._tolerance, self._slack) for t in trials]
        notes = [f"onnxruntime cannot load the result: {session.rejection}"] if session.rejection else []
        self._measure_noise([outcome for outcome in outcomes if not outcome.explained], session.runtime)
        checks = [self._check(outcome) for outcome in outcomes]
        notes += [note for o in outcomes if not o.trial.is_aimed for note in self._notes(o, outcomes)]
        return Verification(tuple(checks), session.runtime, notes=tuple(dict.fromkeys(notes)))

    def _run(self, session: Session, trial: Trial) -> Outputs:
        tell(self._progress, f"running the result{at_sizes(trial.sizes)}")
        try:
            return trial.give(trial.bounded(session, _PATIENCE))
        except RunFailure as error:
            raise Mismatch(
                f"the result fails to run{at_sizes(trial.sizes)}",
                details=[f"check: {trial.kind}", str(error)],
                hint=self._hint,
            ) from None

    def _measure_noise(self, outcomes: list[_Outcome], runtime: str) -> None:
        if not outcomes:
            return
        tell(self._progress, "measuring the model's rounding noise")
        gauge = self._gauge if isinstance(self._gauge, InferredModel) else Session.of_function(self._gauge)
        start = time.process_time()
        ways = rerunners(gauge, runtime, self._tolerance, self._loaded)
        for count, (run, excuses_shapes) in enumerate(ways, 1):
            for outcome in outcomes:
                with suppress(RunFailure):
                    outcome.measure(run, self._original is not None, excuses_shapes)
            outcomes = [outcome for outcome in outcomes if not outcome.explained]
            if not outcomes:
                return
            if count >= 2 and time.process_time() - start > _NOISE_SECONDS:
                self._hint = "the model is too slow to rule out rounding here; verify it at smaller sizes"
                return

    def _check(self, outcome: _Outcome) -> Check:
        trial = outcome.trial
        if outcome.unlike and not outcome.unsteady:
            raise self._mismatch(trial, outcome.unlike.name, [str(outcome.unlike)])
        for difference, noise in zip(outcome.differences, outcome.noises):
            if not difference.within(noise):
                raise self._mismatch(trial, difference.pair.name, difference.describe(noise))
        judged = zip(outcome.differences, outcome.noises)
        compared = [d for d, noise in judged if has_values(d.pair.expected) and not d.is_drowned(noise)]
        covered = {difference.pair.name for difference in compared}
        kind = trial.kind
        if not compared:
            kind = (
                f"runs, as {self._against} does," if outcome.unlike else f"has the shapes of {self._against}"
            )
        names = self._result.output_names if isinstance(self._result, InferredModel) else []
        return Check(
            kind,
            trial.sizes,
            max((difference.largest for difference in compared), default=None),
            tuple([name for name in names if name not in covered]),
            self._against,
            trial.partial,
        )

    def _notes(self, outcome: _Outcome, outcomes: list[_Outcome]) -> Iterator[str]:
        where = at_sizes(outcome.trial.sizes)
        if outcome.unlike:
            yield f'rounding alone changes the shape of "{outcome.unlike.name}"{where}'
        elif outcome.differences and not any(has_values(d.pair.expected) for d in outcome.differences):
            yield f"every output was empty or NaN{where}, which proves little; give real inputs with --sample"
        for difference, noise in zip(outcome.differences, outcome.noises):
            if not difference.within():
                name = difference.pair.name
                if noise.flips:
                    yield f'some values of "{name}" differ, as they do when rounding breaks a tie'
                elif noise.largest > _NOISY * max(other.peak(name) for other in outcomes):
                    yield f'rounding alone moves "{name}" {_BY_MUCH}'

    def _mismatch(self, trial: Trial, name: str, details: list[str]) -> Mismatch:
        return Mismatch(
            f'the output "{name}" differs from {self._against}{at_sizes(trial.sizes)}',
            details=[*details, f"check: {trial.kind}"],
            hint=self._hint,
        )
