"""Finds inputs that an oracle, such as the original model, can answer."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..errors import Refusal
from ..graph import Array
from .differences import Pair, is_inexact, tensors
from .limits import LONG, OverLimit, RunFailure
from .records import CannotRun, Feeds, Oracle, Outputs, Progress, Sizes, at_sizes, tell
from .sessions import REFERENCE, Session

_SAMPLED = 4096
_EXPLODED = (1e10, 1e30)  # beyond both are the values with which models mask
_MOST_STOPPED = 3
_SPARE_SECONDS = 10.0


@dataclass
class Trial:
    """One comparison, from its inputs to the oracle's answers."""

    kind: str
    sizes: Sizes
    asked: list[Feeds]
    """What the oracle is run on."""
    feeds: Feeds
    """What the result is run on."""
    pairs: Callable[[list[Outputs], Outputs], Iterable[Pair]]
    """Lines up the oracle's answers with the result's outputs."""
    answers: list[Outputs] = field(default_factory=list)
    is_real: bool = False
    """Whether the inputs are the user's."""
    is_aimed: bool = False
    """Whether the inputs aim at the graph's thresholds, and may be far from any real ones."""
    partial: bool = False
    """As in `Check`."""

    def ask(self, oracle: Oracle) -> list[Outputs]:
        return [oracle(feeds) for feeds in self.asked]

    def give(self, result: Oracle) -> Outputs:
        return result(self.feeds)

    def bounded(self, session: Session, patience: float = 1) -> Oracle:
        """Returns the session with a time limit that suits these inputs."""
        return partial(session, seconds=patience * session.seconds + (LONG if self.is_real else 0))


class Recorder:
    """Finds the trials that an oracle can answer, and keeps the answers."""

    def __init__(self, oracle: Session, label: str, progress: Progress) -> None:
        self.oracle, self._label, self._progress = oracle, label, progress
        self.trials: list[Trial] = []
        self.notes: list[str] = []
        self.failure = ""
        """Why the first trial that was given up failed, leaving out those that were aimed."""
        self._stopped = 0
        self._start = time.process_time()

    def has_time_to_spare(self) -> bool:
        """Returns whether a run that could be left out is still to be made. If not, a note says so."""
        if not self.trials or time.process_time() - self._start <= _SPARE_SECONDS:
            return True
        self.notes.append("the model is slow to run, so further padding and edge values were not tried")
        return False

    def add(self, candidates: Iterable[Trial]) -> int | None:
        """Keeps the first candidate with usable answers, or else the best that ran. Returns its position."""
        best, best_worth, failure = None, -1.0, ""
        for position, trial in enumerate(candidates):
            if self._stopped >= _MOST_STOPPED and not trial.is_real:
                break
            tell(self._progress, f"running {self._label}{at_sizes(trial.sizes)}")
            try:
                trial.answers = trial.ask(trial.bounded(self.oracle))
            except RunFailure as error:
                self._stopped += isinstance(error, OverLimit)
                if not trial.is_aimed:
                    failure = failure or f"{at_sizes(trial.sizes)} ({error})"
                continue
            worth = _worth(trial.answers)
            if worth > best_worth and (worth > 0.5 or not trial.is_aimed):
                best, best_worth = (position, trial), worth
            if worth > 0.5:
                break
        if best is None:
            self.failure = self.failure or failure
            return None
        self.trials.append(best[1])
        return best[0]

    def require(self, trial: Trial) -> None:
        """Adds a trial on a sample. The user asked for it, so it is a Refusal if the oracle fails."""
        earlier, self.failure = self.failure, ""
        if self.add([trial]) is None and self.oracle.runtime != REFERENCE:
            raise Refusal(
                f"{self._label} fails on the sample{self.failure}",
                hint="give inputs that the model runs on, or leave out --sample",
            )
        self.failure = earlier or self.failure

    def require_any(self) -> None:
        if not self.trials:
            raise CannotRun(
                f"no valid inputs could be made: {self._label} fails{self.failure}; "
                "give real ones with --sample"
            )


def _worth(answers: list[Outputs]) -> float:
    """Returns from 0, if all outputs are empty or one is all NaN, to 1."""
    arrays = [array for outputs in answers for output in outputs for array in tensors(output) if array.size]
    return min(map(_sane_share, arrays), default=0.0)


def thinned(array: Array) -> Array:
    """Returns a few thousand of its elements, evenly spread."""
    return array.ravel()[:: array.size // _SAMPLED | 1]


def _sane_share(array: Array) -> float:
    if not is_inexact(array):
        return 1.0
    sizes = np.abs(thinned(array).astype(np.complex128 if array.dtype.kind == "c" else np.float64))
    exploded = ((sizes > _EXPLODED[0]) & (sizes < _EXPLODED[1])).any()
    return (1 - float(np.isnan(sizes).mean())) * (0.5 if exploded else 1)
