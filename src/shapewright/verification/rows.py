"""The check of a freed batch: each row of the result is the original on that row."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..dims import Dim, format_shape
from ..graph import Array
from ..inference import Rows
from .differences import Pair, ShapeDiffers, paired, require_alike
from .foreign_ops import around_foreign_ops
from .inputs import InputGenerator, Style
from .ports import Ports
from .records import (
    CannotCheck,
    CannotLoad,
    Feeds,
    FreedDim,
    InferredModel,
    Outputs,
    Progress,
    Samples,
    Sizes,
    Verification,
    each_sample,
)
from .schedule import Round, Schedule
from .sizes import ValidSizes, size_at
from .trials import Recorder, Trial
from .verdict import compare


def check_rows(
    original: InferredModel,
    result: InferredModel,
    rows: Sequence[Rows],
    *,
    pinned: Mapping[str, int] | None = None,
    sample: Samples = None,
    progress: Progress = None,
) -> Verification:
    """Checks each row of the result against the original on that row.

    `rows` are in the order in which they were freed. `pinned` has the dims that were then made numbers.
    """

    def check(ours: InferredModel, theirs: InferredModel) -> Verification:
        return compare(ours, theirs, _RowCheck(ours, theirs, rows, pinned or {}, sample).plan, progress)

    freed = [
        FreedDim(batch.name, batch.baked, is_batch=True) for batch in rows if batch.name not in (pinned or {})
    ]
    try:
        found = around_foreign_ops(original, result, check, by_rows=True)
    except CannotCheck as reason:
        if each_sample(sample) and isinstance(reason, CannotLoad):
            raise reason.refusal("the original") from None
        found = reason.record()
    return found + Verification(freed=tuple(freed))


class _RowCheck:
    def __init__(
        self,
        original: InferredModel,
        result: InferredModel,
        batches: Sequence[Rows],
        pinned: Mapping[str, int],
        sample: Samples,
    ) -> None:
        self._ports, self._batches, self._pinned = Ports(original, result), batches, pinned
        self._samples = each_sample(sample)
        self._generator = InputGenerator(original, sample, aims_inside=False)
        self._schedule = Schedule(self._generator, original, result)
        self._axes = {(name, axis): k for k, rows in enumerate(batches) for name, axis in rows.inputs.items()}
        self._space = self._ports.space(apart=self._axes)
        none = CannotCheck("the original and the result have no sizes in common, so they cannot be compared")
        self._rounds = self._schedule.rounds(self._at(self._counts(0)), none)

    def _counts(self, number: int) -> list[int]:
        """Returns the rows in a round: as baked; then more, never whole groups; then yet another count."""
        counts = []
        for k, rows in enumerate(self._batches):
            more = rows.baked + 1 if rows.baked > 1 else 3 + k
            other = 1 if rows.baked > 1 else 2
            counts.append(self._pinned.get(rows.name, (rows.baked, more, other, more)[number]))
        return counts

    def _at(self, counts: list[int]) -> ValidSizes:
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
        seen, needed = [], {own.number for own in self._rounds}
        for number in sorted({0, 1, 2, *needed}):
            counts = self._counts(number)
            space = self._at(counts)
            chosen = self._schedule.choose(space, number % 3)
            if chosen and (number in needed or (chosen, counts) not in seen):
                seen.append((chosen, counts))
                self._schedule.record(recorder, space, [Round(number, chosen)], partial(self._made, counts))
        recorder.require_any()
        _, counts = seen[:2][-1]  # the round with more rows
        self._schedule.aim_at_values(recorder, self._at(counts), partial(self._made, counts))

    def _add_sample(self, recorder: Recorder, sample: Feeds) -> None:
        """Adds a batch in which the sample's rows come first, and made ones follow."""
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
        made, mixed, cycled = self._feeds(counts, chosen, Style()), dict(sample), dict(sample)
        for (name, axis), k in self._axes.items():
            order = np.arange(counts[k])
            cycled[name] = cycled[name].take(order, axis, mode="wrap")
        for name in {name for name, _ in self._axes}:
            real = tuple(slice(size) for size in sample[name].shape)
            mixed[name] = made[name]
            mixed[name][real] = cycled[name][real]
        recorder.add(self._trial(counts, chosen, feeds, " on the sample") for feeds in (mixed, cycled))

    def _feeds(self, counts: list[int], chosen: Sequence[Sizes], style: Style) -> Feeds:
        shapes = self._ports.shapes(chosen)
        for (name, axis), k in self._axes.items():
            shape = shapes[name] or ()
            shapes[name] = (*shape[:axis], counts[k], *shape[axis + 1 :])
        return self._generator.feeds(chosen[0], style, shapes)

    def _made(self, counts: list[int], chosen: Sequence[Sizes], style: Style) -> Trial:
        return self._trial(counts, chosen, self._feeds(counts, chosen, style))

    def _trial(self, counts: list[int], chosen: Sequence[Sizes], feeds: Feeds, on: str = "") -> Trial:
        groupings = [_Grouping.of(rows, count) for rows, count in zip(self._batches, counts)]
        asked = []
        for run in _runs(groupings):
            part = dict(feeds)
            for (name, axis), k in self._axes.items():
                part[name] = part[name].take(groupings[k].groups[run[k]], axis)
            asked.append(part)
        sizes = {rows.name: count for rows, count in zip(self._batches, counts)}
        sizes |= chosen[1]
        is_baked = all(grouping.size == grouping.rows.baked for grouping in groupings)
        kind = f"equal to the original{'' if is_baked else ' row by row'}{on}"
        pairs = partial(self._pairs, groupings, {**chosen[0], **self._pinned, **sizes})
        return Trial(kind, sizes, asked, self._ports.for_result(feeds), pairs, is_real=bool(on))

    def _pairs(
        self, groupings: list[_Grouping], sizes: Sizes, answers: list[Outputs], outputs: Outputs
    ) -> Iterator[Pair]:
        names = self._ports.result.output_names
        for position, index in enumerate(self._ports.outputs):
            layout = _RowLayout(names[index], groupings, sizes)
            by_run = [paired(names[index], answer[position], outputs[index]) for answer in answers]
            for tensor in zip(*by_run):
                yield from layout.pairs([pair.expected for pair in tensor], tensor[0].actual)


class _Grouping(NamedTuple):
    """How the rows of one batch dim are dealt to runs of the original."""

    rows: Rows
    size: int
    groups: Array
    """For each run, the result's row at each of its positions."""

    @staticmethod
    def of(rows: Rows, count: int) -> _Grouping:
        order = np.arange(count)
        if count != rows.baked and not any(place.ragged for place in rows.outputs.values()):
            order = np.roll(order, -1)  # so that rows change their positions and their neighbours
        return _Grouping(rows, count, np.resize(order, (-(-count // rows.baked), rows.baked)))


def _runs(groupings: Sequence[_Grouping]) -> list[tuple[int, ...]]:
    """Returns, for each run of the original, its group in each batch dim."""
    return list(itertools.product(*[range(len(grouping.groups)) for grouping in groupings]))


class _RowLayout:
    """Lines up one batched output with the original's runs on groups of its rows.

    Its batch dims are undone in the opposite order to that in which they were freed.
    """

    def __init__(self, name: str, groupings: Sequence[_Grouping], sizes: Mapping[str, int]) -> None:
        self._name, self._groupings = name, groupings
        self._places = [grouping.rows.outputs.get(name) for grouping in groupings]
        self._outers = [size_at(place.outer, sizes) if place else 1 for place in self._places]

    def pairs(self, answers: Sequence[Array], actual: Array) -> Iterator[Pair]:
        """`answers` are in the order of `_runs`. Yields nothing where the rows cannot be told apart."""
        if None in self._outers:
            return
        joint = next((k for k in range(len(self._places)) if self._is_joint(k)), None)
        parts: dict[tuple[int, ...], list[Array]] = {}
        for run, answer in zip(_runs(self._groupings), answers):
            parts.setdefault(tuple(0 if k == joint else group for k, group in enumerate(run)), []).append(
                answer
            )
        if joint is None:
            yield from self._even({run: found[0] for run, found in parts.items()}, actual)
            return
        for run, found in parts.items():
            join = self._ragged if self._places[joint] else self._total
            yield from join(joint, found, self._selected(actual, run))

    def _is_joint(self, k: int) -> bool:
        """Returns whether all the runs of batch dim `k` together make the output."""
        place = self._places[k]
        return place.ragged if place else self._name in self._groupings[k].rows.totals

    def _selected(self, actual: Array, run: tuple[int, ...]) -> Array:
        """Returns what the original should give in one run."""
        for k in reversed(range(len(run))):
            place, (_, count, groups) = self._places[k], self._groupings[k]
            if place is not None and not place.ragged:
                axis = max(place.axis, 0)
                taken = self._split(actual, k, count).take(groups[run[k]], axis + 1)
                shape = list(actual.shape)
                shape[axis] = shape[axis] // count * groups.shape[1]
                actual = taken.reshape(shape[-place.axis :] if place.axis < 0 else shape)
        return actual

    def _split(self, array: Array, k: int, count: int) -> Array:
        """Returns the array with its batched axis as three: outer, rows and inner."""
        place, outer = self._places[k], self._outers[k]
        assert place is not None and outer is not None
        axis, shape = max(place.axis, 0), array.shape
        lead = (count, 1)[: -place.axis] if place.axis < 0 else ()
        if axis >= len(shape) or shape[axis] % max(1, outer * count) or shape[: len(lead)] != lead:
            raise ShapeDiffers(
                self._name, f"its shape {format_shape(shape)} does not hold {count} rows on axis {axis}"
            )
        return array.reshape(
            *shape[:axis], outer, count, shape[axis] // max(1, outer * count), *shape[axis + 1 :]
        )

    def _even(self, answers: dict[tuple[int, ...], Array], actual: Array) -> Iterator[Pair]:
        pairs = [Pair(self._name, answer, self._selected(actual, run)) for run, answer in answers.items()]
        for pair in pairs:
            require_alike(pair)
        k = next((k for k, g in enumerate(self._groupings) if self._name in g.rows.numbered), None)
        if k is None or (place := self._places[k]) is None:
            yield from pairs
            return
        groups = self._groupings[k].groups

        def by_row(array: Array) -> Array:
            if place.axis < 0:
                return array[None]
            return np.moveaxis(self._split(array, k, groups.shape[1]), place.axis + 1, 0)

        shifts = np.concatenate([groups[run[k]] - np.arange(groups.shape[1]) for run in answers])
        expected = np.concatenate([by_row(pair.expected) for pair in pairs])
        found = np.concatenate([by_row(pair.actual) for pair in pairs])
        yield Pair(self._name, _renumbered(expected, found, shifts), found)

    def _ragged(self, k: int, answers: list[Array], actual: Array) -> Iterator[Pair]:
        rows, count, groups = self._groupings[k]
        axis = rows.outputs[self._name].axis

        def entries(array: Array) -> Array:
            split = self._split(array, k, 1)
            return np.moveaxis(split, axis + 2, 0)

        parts, found = [entries(answer) for answer in answers], entries(actual)
        expected = np.concatenate(parts)
        shifts = np.repeat(groups[:, 0], [len(part) for part in parts])
        if groups.size > count:  # the rows that fill the last group come last
            kept = max(len(found), len(expected) - len(parts[-1]))
            expected, shifts = expected[:kept], shifts[:kept]
        if len(found) != len(expected):
            raise ShapeDiffers(
                self._name, f"it has {len(found)} entries on axis {axis} instead of {len(expected)}"
            )
        require_alike(Pair(self._name, expected, found))
        numbered = self._name in rows.numbered
        yield Pair(self._name, _renumbered(expected, found, shifts) if numbered else expected, found)

    def _total(self, k: int, answers: list[Array], actual: Array) -> Iterator[Pair]:
        _, count, groups = self._groupings[k]
        require_alike(Pair(self._name, answers[0], actual))
        if groups.size == count:
            stacked = np.stack(answers)
            # A shape's other entries are the same in every run, and stay so.
            steady = (stacked == actual).all(axis=0)
            yield Pair(self._name, np.where(steady, actual, stacked.sum(axis=0, dtype=stacked.dtype)), actual)


def _renumbered(expected: Array, actual: Array, shifts: Array) -> Array:
    """Returns `expected`, with each entry moved by its row's shift times one whole number for all rows."""
    moved = shifts != 0
    if not moved.any() or expected.dtype.kind not in "iuf":
        return expected
    shifts = shifts.reshape(-1, *[1] * (expected.ndim - 1))
    with np.errstate(all="ignore"):
        steps = (actual[moved].astype(np.float64) - expected[moved]) / shifts[moved]
        step = np.nan_to_num(np.round(np.median(steps, axis=0)), posinf=0, neginf=0)
        renumbered: Array = expected + (shifts * step).astype(expected.dtype)
    return renumbered
