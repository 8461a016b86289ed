"""Lines up a batched output with the original's runs on groups of its rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..dims import format_shape
from ..graph import Array
from ..inference import Rows
from .differences import Pair, Unlike, require_alike
from .sizes import size_at


class Grouping(NamedTuple):
    """How the rows of one batch dim are dealt to runs of the original."""

    rows: Rows
    size: int
    groups: Array
    """For each run, the result's row at each of its positions."""

    @staticmethod
    def of(rows: Rows, count: int) -> Grouping:
        order = np.arange(count)
        if count != rows.baked and not any(place.ragged for place in rows.outputs.values()):
            order = np.roll(order, -1)  # so that rows change their positions and their neighbours
        return Grouping(rows, count, np.resize(order, (-(-count // rows.baked), rows.baked)))


def runs(groupings: Sequence[Grouping]) -> list[tuple[int, ...]]:
    """For each run of the original, its group in each batch dim."""
    return list(itertools.product(*[range(len(grouping.groups)) for grouping in groupings]))


class Layout:
    """One output. Its batch dims are undone in the opposite order to that in which they were freed."""

    def __init__(self, name: str, groupings: Sequence[Grouping], sizes: Mapping[str, int]) -> None:
        self._name, self._groupings = name, groupings
        self._places = [grouping.rows.outputs.get(name) for grouping in groupings]
        self._outers = [size_at(place.outer, sizes) if place else 1 for place in self._places]

    def pairs(self, answers: Sequence[Array], actual: Array) -> Iterator[Pair]:
        """`answers` are in the order of `runs`. Yields nothing where the rows cannot be told apart."""
        if None in self._outers:
            return
        joint = next((k for k in range(len(self._places)) if self._is_joint(k)), None)
        parts: dict[tuple[int, ...], list[Array]] = {}
        for run, answer in zip(runs(self._groupings), answers):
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
        """Whether all the runs of batch dim `k` together make the output."""
        place = self._places[k]
        return place.ragged if place else self._name in self._groupings[k].rows.totals

    def _selected(self, actual: Array, run: tuple[int, ...]) -> Array:
        """What the original should give in one run."""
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
        """With the batched axis as three: outer, rows and inner."""
        place, outer = self._places[k], self._outers[k]
        assert place is not None and outer is not None
        axis, shape = max(place.axis, 0), array.shape
        lead = (count, 1)[: -place.axis] if place.axis < 0 else ()
        if axis >= len(shape) or shape[axis] % max(1, outer * count) or shape[: len(lead)] != lead:
            raise Unlike(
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
            raise Unlike(self._name, f"it has {len(found)} entries on axis {axis} instead of {len(expected)}")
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
    """`expected`, with each entry moved by its row's shift times one whole number for all rows."""
    moved = shifts != 0
    if not moved.any() or expected.dtype.kind not in "iuf":
        return expected
    shifts = shifts.reshape(-1, *[1] * (expected.ndim - 1))
    with np.errstate(all="ignore"):
        steps = (actual[moved].astype(np.float64) - expected[moved]) / shifts[moved]
        step = np.nan_to_num(np.round(np.median(steps, axis=0)), posinf=0, neginf=0)
        renumbered: Array = expected + (shifts * step).astype(expected.dtype)
    return renumbered
