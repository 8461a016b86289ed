"""Which sizes and styles of input to try, and what to fall back on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ..dims import symbols_of
from .footprint import Footprint
from .inputs import EVER_TAMER, InputGenerator, Style
from .records import CannotCheck, InferredModel, Sizes
from .size_search import ROUNDS, SPARE_ROUNDS
from .sizes import ValidSizes
from .thresholds import SizeThreshold, size_thresholds
from .trials import Recorder, Trial

MakeTrial = Callable[[Sequence[Sizes], Style], Trial]

_SMALLEST_ROUND = 2
_CHEAP, _SLOW = 1e9, 2e10
"""In multiply-adds a run."""
_LIKELY_SIZE = 32
_THRESHOLD_ROUNDS = 3
_THRESHOLDS_A_ROUND = 8


class Round(NamedTuple):
    number: int
    """It chooses the target sizes and the style."""
    sizes: list[Sizes]


class Schedule:
    """Chooses sizes that all `subjects` accept and that fit in memory, and styles of input for them."""

    def __init__(self, generator: InputGenerator, *subjects: InferredModel) -> None:
        self._generator, self._subjects = generator, subjects
        self._footprints = [Footprint(subject) for subject in subjects]
        self._no_room: CannotCheck | None = None
        self._tameness = 0
        """Starting from what worked last spares a failed run at each size."""

    def choose(self, space: ValidSizes | None, number: int = 0) -> list[Sizes] | None:
        chosen = space.choose(number) if space else None
        if space and chosen and self._is_heavy(chosen):
            chosen = space.lighter().choose(number)
        try:
            for footprint, sizes in zip(self._footprints, chosen or ()):
                footprint.require_room(sizes)
        except CannotCheck as reason:
            self._no_room = reason
            return None
        return chosen

    def _is_heavy(self, chosen: list[Sizes]) -> bool:
        return any(map(Footprint.is_heavy, self._footprints, chosen))

    def _work(self, chosen: list[Sizes]) -> int:
        return self._footprints[0].multiply_adds(chosen[0])

    def likely_work(self, chosen: list[Sizes]) -> int:
        """Returns the first model's multiply-adds, with a guess for each size that depends on the data."""
        guesses = dict.fromkeys(self._subjects[0].inference.facts.opaque, _LIKELY_SIZE)
        return self._footprints[0].multiply_adds(guesses | chosen[0])

    def rounds(self, space: ValidSizes, otherwise: Exception) -> list[Round]:
        """Returns the first rounds. Sizes repeat only for another style of input."""
        found: list[Round] = []
        for number in range(ROUNDS + 1):
            is_new_style = self._generator.adds_something(number)
            chosen = self.choose(space, number % ROUNDS) if number < ROUNDS or is_new_style else None
            if chosen and (is_new_style or all(chosen != earlier.sizes for earlier in found)):
                found.append(Round(number, chosen))
        if len(found) > 2 and not self._generator.adds_something(1) and self._work(found[1].sizes) > _SLOW:
            del found[1]  # the largest, which would take as long as the others together
        if not found:
            raise self._no_room or otherwise
        return found

    def record(self, recorder: Recorder, space: ValidSizes, rounds: list[Round], make: MakeTrial) -> None:
        """Adds a trial for each round. If the oracle fails, it tries tamer values and then rounder sizes."""
        ran: list[int] = []
        for number, sizes in rounds:
            is_repeat = not self._generator.flags and any(r.sizes == sizes for r in rounds if r.number in ran)
            if is_repeat and not recorder.has_time_to_spare():
                return
            if self._add(recorder, space, number, sizes, make):
                ran.append(number)
        tried = [chosen for _, chosen in rounds]
        for number in SPARE_ROUNDS:
            chosen = self.choose(space, number) if len(ran) < min(2, len(rounds)) else None
            if chosen and chosen not in tried and not self._is_heavy(chosen):
                tried.append(chosen)
                if self._add_tamed(recorder, chosen, self._generator.style(len(ran)), make):
                    ran.append(len(ran))
        settings = {number % 2 for number, _ in rounds}
        if self._generator.flags and ran and {number % 2 for number in ran} != settings:
            flag, worked = self._generator.flags[0], "false" if ran[0] % 2 else "true"
            recorder.notes.append(
                f'made-up inputs ran only with "{flag}" {worked}; --sample can give the other'
            )

    def _add(
        self, recorder: Recorder, space: ValidSizes, number: int, chosen: list[Sizes], make: MakeTrial
    ) -> bool:
        style, earlier = self._generator.style(number), recorder.failure
        for sizes in self._then_others(space, number, chosen):
            if self._add_tamed(recorder, sizes, style, make):
                recorder.failure = earlier  # it is no fault to fail at sizes that the branch does not take
                return True
        return False

    def _then_others(self, space: ValidSizes, number: int, chosen: list[Sizes]) -> Iterator[list[Sizes]]:
        """Yields `chosen`, and then the sizes that one branch or another needs."""
        yield chosen
        tried = [chosen]
        for part in space.for_branches():
            other = self.choose(part, number % ROUNDS)
            if other and other not in tried and not self._is_heavy(other):
                tried.append(other)
                yield other

    def _add_tamed(self, recorder: Recorder, chosen: list[Sizes], style: Style, make: MakeTrial) -> bool:
        order = [*EVER_TAMER[self._tameness :], *EVER_TAMER[: self._tameness]]
        styles = [style._replace(values=values) for values in order]
        if style.has_edges and not self._tameness:
            styles.insert(0, style)
        kept = recorder.add(make(chosen, own) for own in styles)
        if kept is not None and style.padding != "start" and styles[kept].values in EVER_TAMER:
            self._tameness = EVER_TAMER.index(styles[kept].values)
        return kept is not None

    def aim_at_values(self, recorder: Recorder, space: ValidSizes, make: MakeTrial) -> None:
        """Adds trials at the graph's thresholds, where the oracle can answer them."""
        chosen = self.choose(space) if recorder.trials and not self._tameness else None
        if chosen is None:
            return
        for style in self._generator.aimed_styles(is_cheap=self._work(chosen) <= _CHEAP):
            if not recorder.has_time_to_spare():
                return
            levels = self._generator.edge_levels() if style.has_edges else [style.values]
            styles = [style._replace(values=values) for values in levels]
            recorder.add(
                _aimed(make(sizes, own), _describe(own))
                for sizes in self._then_others(space, 0, chosen)
                for own in styles
            )

    def aim_at_sizes(
        self, recorder: Recorder, space: ValidSizes, rounds: list[Round], make: MakeTrial
    ) -> None:
        """Adds trials at sizes beyond the numbers by which a free axis is sliced or compared."""
        if not recorder.trials or all(own.sizes == rounds[0].sizes for own in rounds):
            return
        unmet = [
            (side, threshold)
            for side, subject in enumerate(self._subjects)
            for threshold in size_thresholds(subject.inference)
            if symbols_of(threshold.beyond.left, threshold.beyond.right) <= rounds[0].sizes[side].keys()
            and not any(threshold.beyond.holds(own.sizes[side]) for own in rounds)
        ]
        style = Style(values=EVER_TAMER[self._tameness])
        for chosen in islice(self._beyond(space, unmet, recorder.notes), _THRESHOLD_ROUNDS):
            if recorder.has_time_to_spare():
                recorder.add([_aimed(make(chosen, style), "")])

    def _beyond(
        self, space: ValidSizes, unmet: list[tuple[int, SizeThreshold]], notes: list[str]
    ) -> Iterator[list[Sizes]]:
        """Yields sizes, each of which passes as many thresholds as it can."""
        for _ in range(_THRESHOLD_ROUNDS):
            part, chosen, later, tries = space, None, [], 0
            for side, threshold in unmet:
                if chosen and threshold.beyond.holds(chosen[side]):
                    continue
                tries += 1
                narrower = part.meeting(side, threshold.beyond)
                found = narrower.choose(_SMALLEST_ROUND) if tries <= _THRESHOLDS_A_ROUND else None
                if found and not self._is_heavy(found) and self._work(found) <= _SLOW:
                    part, chosen = narrower, found
                elif chosen or tries > _THRESHOLDS_A_ROUND:
                    later.append((side, threshold))
                elif found and not notes:
                    notes.append(
                        f"{threshold.node} acts otherwise at {threshold.beyond}, which is too large to run"
                    )
            if chosen:
                yield chosen
            unmet = later


def _aimed(trial: Trial, how: str) -> Trial:
    trial.kind, trial.is_aimed = trial.kind + how, True
    return trial


def _describe(style: Style) -> str:
    return " on edge values" if style.has_edges else f" on {style.values} values"
