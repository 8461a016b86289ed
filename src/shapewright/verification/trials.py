"""Finds inputs that an oracle, such as the original model, can answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from ..graph import Array
from .differences import Pair, is_inexact, tensors
from .records import CannotCheck, Feeds, Outputs, Progress, Sizes, Subject, at_sizes
from .sessions import RunFailure, Session

Oracle = Callable[[Feeds], Outputs]

_SAMPLED = 4096
_EXPLODED = (1e10, 1e30)  # beyond both are the values with which models mask


@dataclass
class Trial:
    kind: str
    sizes: Sizes
    asked: list[Feeds]
    """What the oracle is run on."""
    feeds: Feeds
    """What the result is run on."""
    pairs: Callable[[list[Outputs], Outputs], Iterable[Pair]]
    """Lines up the oracle's answers with the result's outputs."""
    answers: list[Outputs] = field(default_factory=list)

    def ask(self, oracle: Oracle) -> list[Outputs]:
        return [oracle(feeds) for feeds in self.asked]

    def give(self, result: Oracle) -> Outputs:
        return result(self.feeds)


class Recorder:
    """Finds the trials that an oracle can answer, and keeps the answers."""

    def __init__(self, oracle: Oracle, label: str, progress: Progress) -> None:
        self.oracle, self._label, self._progress = oracle, label, progress
        self.trials: list[Trial] = []
        self.failure = ""
        """Why the first trial that was given up failed."""

    def add(self, candidates: Iterable[Trial]) -> int | None:
        """Keeps the first candidate with telling answers, or else the best that ran. Returns its position."""
        best, best_worth, failure = None, -1.0, ""
        for position, trial in enumerate(candidates):
            tell(self._progress, f"running {self._label}{at_sizes(trial.sizes)}")
            try:
                trial.answers = trial.ask(self.oracle)
            except RunFailure as error:
                failure = failure or f"{at_sizes(trial.sizes)} ({error})"
                continue
            if (worth := _worth(trial.answers)) > best_worth:
                best, best_worth = (position, trial), worth
            if worth > 0.5:
                break
        if best is None:
            self.failure = self.failure or failure
            return None
        self.trials.append(best[1])
        return best[0]

    def require_any(self) -> None:
        if not self.trials:
            raise CannotCheck(
                f"no valid inputs could be made: {self._label} fails{self.failure}; "
                "give real ones with --sample"
            )


def _worth(answers: list[Outputs]) -> float:
    """From 0, if all outputs are empty or one is all NaN, to 1."""
    arrays = [array for outputs in answers for output in outputs for array in tensors(output) if array.size]
    return min(map(_sane_share, arrays), default=0.0)


def _sane_share(array: Array) -> float:
    if not is_inexact(array):
        return 1.0
    sizes = np.abs(array.ravel()[:: array.size // _SAMPLED | 1].astype(np.complex128))
    exploded = ((sizes > _EXPLODED[0]) & (sizes < _EXPLODED[1])).any()
    return (1 - float(np.isnan(sizes).mean())) * (0.5 if exploded else 1)


def tell(progress: Progress, text: str) -> None:
    if progress is not None:
        progress(text)


def load(subject: Subject, label: str, progress: Progress) -> Session:
    """For a model that is not to blame if no runtime can load it."""
    tell(progress, f"loading {label}")
    try:
        return Session(subject.model, subject.file)
    except RunFailure as error:
        raise CannotCheck(f"{label} cannot be loaded here: {error}") from None
