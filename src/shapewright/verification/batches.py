"""The check of a freed batch: each row of the result is the original on that row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ..dims import Dim
from ..inference import Rows
from .differences import Pair, paired
from .inputs import Maker
from .judging import against_original
from .layouts import Grouping, Layout, runs
from .ports import Ports
from .records import CannotCheck, Feeds, Outputs, Progress, Samples, Sizes, Subject, Verification, each_sample
from .schedule import Schedule
from .sizes import Space
from .trials import Recorder, Trial


def check_rows(
    original: Subject,
    result: Subject,
    rows: Sequence[Rows],
    *,
    pinned: Mapping[str, int] | None = None,
    sample: Samples = None,
    progress: Progress = None,
) -> Verification:
    """`rows` are in the order in which they were freed. `pinned` has the dims that were then made numbers."""
    try:
        check = _RowCheck(original, result, rows, pinned or {}, sample)
        return against_original(original, result, check.plan, progress)
    except CannotCheck as reason:
        return reason.record()


class _RowCheck:
    def __init__(
        self,
        original: Subject,
        result: Subject,
        batches: Sequence[Rows],
        pinned: Mapping[str, int],
        sample: Samples,
    ) -> None:
        self._ports, self._batches, self._pinned = Ports(original, result), batches, pinned
        self._samples = each_sample(sample)
        self._maker, self._schedule = Maker(original, sample), Schedule(original, result)
        self._axes = {(name, axis): k for k, rows in enumerate(batches) for name, axis in rows.inputs.items()}
        self._space = self._ports.space(apart=self._axes)
        none = CannotCheck("the original and the result have no sizes in common, so they cannot be compared")
        self._turns = self._schedule.turns(self._at(self._counts(0)), self._maker, none)

    def _counts(self, turn: int) -> list[int]:
        """The baked counts; then more rows, never a whole number of groups; then a count of another kind."""
        counts = []
        for k, rows in enumerate(self._batches):
            more = rows.baked + 1 if rows.baked > 1 else 3 + k
            other = 1 if rows.baked > 1 else 2
            counts.append(self._pinned.get(rows.name, (rows.baked, more, other, more)[turn]))
        return counts

    def _at(self, counts: list[int]) -> Space:
        space = self._space
        pairs: list[tuple[Dim, Dim]] = []
        for (name, axis), k in self._axes.items():
            for side, subject in enumerate([self._ports.original, self._ports.result]):
                if (shape := subject.shapes[name]) is not None:
                    pairs.append(
                        (space.dim(side, shape[axis]), counts[k] if side else self._batches[k].baked)
                    )
        return space.where(*pairs)

    def plan(self, recorder: Recorder) -> None:
        for sample in self._samples:
            self._add_sample(recorder, sample.inputs)
        seen = []
        for turn in range(max(3, len(self._turns))):
            counts = self._counts(turn)
            space = self._at(counts)
            chosen = self._schedule.choose(space, (0, 1, 2, 0)[turn])
            if chosen and (turn in self._turns or (chosen, counts) not in seen):
                seen.append((chosen, counts))
                self._schedule.record(recorder, space, {turn: chosen}, partial(self._made, counts))
        recorder.require_any()

    def _add_sample(self, recorder: Recorder, sample: Feeds) -> None:
        """The sample's rows come first, and made ones fill the batch."""
        counts = self._counts(1)
        space = self._at(counts)
        space = space.where(
            *[
                (space.dim(0, dim), size)
                for name, shape in self._ports.original.shapes.items()
                for axis, (dim, size) in enumerate(zip(shape or (), np.shape(sample[name]) if shape else ()))
                if (name, axis) not in self._axes
            ]
        )
        chosen = self._schedule.choose(space)
        if chosen is None or not all(sample[name].shape[axis] for name, axis in self._axes):
            return
        made, mixed, cycled = self._feeds(counts, chosen, 0, 0), dict(sample), dict(sample)
        for (name, axis), k in self._axes.items():
            order = np.arange(counts[k])
            cycled[name] = cycled[name].take(order, axis, mode="wrap")
        for name in {name for name, _ in self._axes}:
            real = tuple(slice(size) for size in sample[name].shape)
            mixed[name] = made[name]
            mixed[name][real] = cycled[name][real]
        recorder.add(self._trial(counts, chosen, feeds, " on the sample") for feeds in (mixed, cycled))

    def _feeds(self, counts: list[int], chosen: Sequence[Sizes], turn: int, level: int) -> Feeds:
        shapes = self._ports.shapes(chosen)
        for (name, axis), k in self._axes.items():
            shape = shapes[name] or ()
            shapes[name] = (*shape[:axis], counts[k], *shape[axis + 1 :])
        return self._maker.feeds(chosen[0], turn, level, shapes)

    def _made(self, counts: list[int], chosen: Sequence[Sizes], turn: int, level: int) -> Trial:
        return self._trial(counts, chosen, self._feeds(counts, chosen, turn, level))

    def _trial(self, counts: list[int], chosen: Sequence[Sizes], feeds: Feeds, on: str = "") -> Trial:
        groupings = [Grouping.of(rows, count) for rows, count in zip(self._batches, counts)]
        asked = []
        for run in runs(groupings):
            part = dict(feeds)
            for (name, axis), k in self._axes.items():
                part[name] = part[name].take(groupings[k].groups[run[k]], axis)
            asked.append(part)
        sizes = {rows.name: count for rows, count in zip(self._batches, counts)}
        sizes |= chosen[1]
        is_baked = all(grouping.size == grouping.rows.baked for grouping in groupings)
        kind = f"equal to the original{'' if is_baked else ' row by row'}{on}"
        pairs = partial(self._pairs, groupings, {**chosen[0], **self._pinned, **sizes})
        return Trial(kind, sizes, asked, self._ports.for_result(feeds), pairs)

    def _pairs(
        self, groupings: list[Grouping], sizes: Sizes, answers: list[Outputs], outputs: Outputs
    ) -> Iterator[Pair]:
        names = self._ports.result.output_names
        for position, index in enumerate(self._ports.outputs):
            layout = Layout(names[index], groupings, sizes)
            by_run = [paired(names[index], answer[position], outputs[index]) for answer in answers]
            for tensor in zip(*by_run):
                yield from layout.pairs([pair.expected for pair in tensor], tensor[0].actual)
