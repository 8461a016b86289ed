"""Which sizes and flag settings to try, and what to fall back on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .inputs import LEVELS, Maker
from .records import CannotCheck, Sizes, Subject
from .sizes import SPARE_TURNS, TURNS, Footprint, Space
from .trials import Recorder, Trial


class Schedule:
    """Sizes that all `subjects` accept and that fit in memory."""

    def __init__(self, *subjects: Subject) -> None:
        self._footprints = [Footprint(subject) for subject in subjects]
        self._no_room: CannotCheck | None = None
        self._level = 0

    def choose(self, space: Space | None, turn: int = 0) -> list[Sizes] | None:
        chosen = space.choose(turn) if space else None
        if space and chosen and any(map(Footprint.is_heavy, self._footprints, chosen)):
            chosen = space.lighter().choose(turn)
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
        trial: Callable[[Sequence[Sizes], int, int], Trial],
    ) -> None:
        """Adds `trial(sizes, turn, level)` for each turn; if the oracle fails, tries rounder sizes."""

        def add(chosen: Sequence[Sizes], turn: int) -> bool:
            # Starting from the level that worked last spares a failed run at each size.
            levels = [*LEVELS[self._level :], *LEVELS[: self._level]]
            kept = recorder.add(trial(chosen, turn, level) for level in levels)
            self._level = self._level if kept is None else levels[kept]
            return kept is not None

        ran = sum(add(chosen, turn) for turn, chosen in turns.items())
        tried = list(turns.values())
        for turn in SPARE_TURNS:
            if ran < min(2, len(turns)) and (chosen := self.choose(space, turn)) and chosen not in tried:
                tried.append(chosen)
                ran += add(chosen, turn)
