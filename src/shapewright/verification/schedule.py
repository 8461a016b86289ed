"""Which sizes and flag settings to try, and what to fall back on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from .inputs import Maker
from .records import CannotCheck, Sizes, Subject
from .sizes import SPARE_TURNS, TURNS, Footprint, Space
from .trials import Recorder, Trial


class Schedule:
    """Sizes that all `subjects` accept and that fit in memory."""

    def __init__(self, *subjects: Subject) -> None:
        self._footprints = [Footprint(subject) for subject in subjects]
        self._no_room: CannotCheck | None = None

    def choose(self, space: Space | None, turn: int = 0) -> list[Sizes] | None:
        chosen = space and space.choose(turn)
        try:
            for footprint, sizes in zip(self._footprints, chosen or ()):
                footprint.require_room(sizes)
        except CannotCheck as reason:
            self._no_room = reason
            return None
        return chosen

    def turns(self, space: Space, maker: Maker, otherwise: Exception) -> dict[int, list[Sizes]]:
        """The sizes of each turn. They repeat only to give the flags their other values."""
        found: dict[int, list[Sizes]] = {}
        flag_turns = min(2 * len(maker.flags), TURNS + 1)
        for turn in range(max(TURNS, flag_turns)):
            chosen = self.choose(space, turn % TURNS)
            if chosen and (turn < flag_turns or chosen not in found.values()):
                found[turn] = chosen
        if not found:
            raise self._no_room or otherwise
        return found

    def record(
        self,
        recorder: Recorder,
        space: Space,
        turns: dict[int, list[Sizes]],
        candidates: Callable[[Sequence[Sizes], int], Iterable[Trial]],
    ) -> None:
        """Adds a trial for each turn; if the oracle fails at them, tries rounder sizes."""
        ran = sum(recorder.add(candidates(chosen, turn)) for turn, chosen in turns.items())
        tried = list(turns.values())
        for turn in SPARE_TURNS:
            if ran < min(2, len(turns)) and (chosen := self.choose(space, turn)) and chosen not in tried:
                tried.append(chosen)
                ran += recorder.add(candidates(chosen, turn))
