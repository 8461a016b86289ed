"""Patterns that a constant may follow along its axes. Each test is exact, up to the type's rounding."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ...graph import Array

QUARTER_TURN = math.pi / 2


def distinct(array: Array) -> Array:
    """Returns the sorted values. `np.unique` imports `numpy.ma`, which takes longer than a small model."""
    ordered = np.sort(array, axis=None)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def part(array: Array, axes: Collection[int], start: int | None = 0, stop: int | None = 1) -> Array:
    """Returns `start:stop` of each of `axes`; by default, the first entry."""
    return array[tuple([slice(start, stop) if axis in axes else slice(None) for axis in range(array.ndim)])]


def counting(size: int, axis: int, rank: int) -> Array:
    """Returns 0, 1, 2, ... along one axis of `rank`."""
    return np.arange(size).reshape(size, *[1] * (rank - axis - 1))


def _same(a: Array, b: Array) -> bool:
    return bool(np.all((a == b) | ((a != a) & (b != b))))


def _numbers(array: Array) -> Array | None:
    if array.dtype.kind in "bOSUc":
        return None
    numbers = array.astype(np.float64)
    return numbers if np.isfinite(numbers).all() and np.abs(numbers).max(initial=0) < 2**40 else None


def _rounding(array: Array) -> float:
    return 0.0 if array.dtype.kind in "iu" else 1e-6 if array.dtype.itemsize > 2 else 8e-3


def is_whole(numbers: Array | float, within: float = 1e-4) -> bool:
    return bool((np.abs(numbers - np.round(numbers)) <= within).all())


def is_uniform(array: Array, axis: int) -> bool:
    first = part(array, [axis])
    return _same(part(array, [axis], 1, 2), first) and _same(array, first)


def is_mask(array: Array) -> bool:
    return len(distinct(array)) <= 2


def looks_learned(array: Array) -> bool:
    """Returns whether it holds fractions of more than two values, as weights do."""
    numbers = _numbers(array)
    return numbers is not None and not is_whole(numbers, 0) and not is_mask(array)


def is_separable(array: Array, axes: Collection[int]) -> bool:
    """Returns whether it is a sum of one table for each of `axes`."""
    numbers = array.astype(np.float64)
    total = sum(part(numbers, set(axes) - {axis}) for axis in axes) - (len(axes) - 1) * part(numbers, axes)
    return bool(np.abs(total - numbers).max() <= 10 * _rounding(array) * np.abs(numbers).max())


def changes(array: Array, axis: int) -> list[int]:
    """Returns the positions along `axis` that differ from the one before."""
    rows = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
    return [int(index) + 1 for index in np.flatnonzero((rows[1:] != rows[:-1]).any(1))]


def is_region_labels(array: Array) -> bool:
    """Returns whether it numbers the regions of a map that shifted windows keep apart: three on each axis."""
    counts = [len(changes(array, axis)) + 1 for axis in range(array.ndim)]
    return 3 in counts and set(counts) <= {1, 3} and len(distinct(array)) == math.prod(counts) > 3


class Line(NamedTuple):
    """`base + sum(position * step)` over some axes, or the sine of that. All have size 1 on those axes."""

    base: Array
    steps: dict[int, Array]
    is_wave: bool = False

    def at(self, shape: tuple[int, ...]) -> Array:
        total = self.base + sum(counting(shape[a], a, len(shape)) * step for a, step in self.steps.items())
        return np.asarray(np.sin(total) if self.is_wave else total)

    @property
    def is_whole(self) -> bool:
        return not self.is_wave and all(is_whole(step, 0) for step in self.steps.values())

    def first(self, axis: int) -> float | None:
        """Returns how many steps from zero it starts along `axis`, if all that moves along it agrees."""
        moves = self.steps[axis] != 0
        base, step = self.base[moves], self.steps[axis][moves]
        if self.is_wave:  # the slowest wave has not yet left its first quarter
            slowest = np.abs(step).argmin()
            phase = np.round(base[slowest] / QUARTER_TURN) * QUARTER_TURN
            first = round(2 * float((base[slowest] - phase) / step[slowest])) / 2
            return first if is_whole((base - first * step) / QUARTER_TURN, 1e-2) else None
        firsts = (base / step).round(3)
        firsts = (2 * firsts).round() / 2 if is_whole(2 * firsts, 0.04) else firsts  # as half floats round
        return float(firsts[0]) if (firsts == firsts[0]).all() else None


def _through_corners(numbers: Array, axes: Collection[int]) -> Line:
    base = part(numbers, axes)
    ends = {axis: part(part(numbers, [axis], -1, None), axes) for axis in axes}
    return Line(base, {axis: (end - base) / (numbers.shape[axis] - 1) for axis, end in ends.items()})


def line_along(array: Array, axes: Collection[int]) -> Line | None:
    """Returns the even steps that it takes along `axes`, as positions and coordinates do."""
    numbers = _numbers(array)
    if numbers is None:
        return None
    line = _through_corners(numbers, axes)
    slack = 0 if line.is_whole else _rounding(array) * np.abs(numbers).max()
    # Any two numbers lie on a line.
    is_telling = all(array.shape[axis] > 2 or is_whole(2 * line.steps[axis]) for axis in axes)
    return line if is_telling and np.abs(line.at(array.shape) - numbers).max() <= slack else None


def waves_along(array: Array, axes: Collection[int]) -> Line | None:
    """Returns the sines and cosines of the position that it holds, as a positional or a rotary table does."""
    numbers, longest = _numbers(array), max(array.shape[axis] for axis in axes)
    if numbers is None or longest < 3 or np.abs(numbers).max() > 1:
        return None
    slack = max(_rounding(array), 4e-7 * longest) + 4e-6
    for line in (*_paired_waves(numbers, axes, slack), *_waves_from_zero(numbers, axes)):
        has_several = all(len(distinct(np.abs(step[step != 0]).round(6))) > 1 for step in line.steps.values())
        if has_several and np.abs(line.at(array.shape) - numbers).max() <= slack:
            return line
    return None


def _paired_waves(numbers: Array, axes: Collection[int], slack: float) -> list[Line]:
    """Fits a table that has a cosine for each sine, in alternate blocks. The two give the angle."""
    for channels in set(range(numbers.ndim)) - set(axes):
        count = numbers.shape[channels]
        for block in [block for block in range(1, count // 2 + 1) if count % (2 * block) == 0]:
            partners = np.arange(count).reshape(-1, 2, block)[:, ::-1].ravel()
            near = part(numbers, axes, 0, 3)
            if np.abs(np.hypot(near, near.take(partners, channels)) - 1).max() <= slack:
                angles = np.arctan2(numbers, numbers.take(partners, channels))
                for axis in axes:
                    angles = np.unwrap(angles, axis=axis)
                return [_through_corners(angles, axes)._replace(is_wave=True)]
    return []


def _waves_from_zero(numbers: Array, axes: Collection[int]) -> list[Line]:
    """Fits a table whose first entries are sin(0) and cos(0), in any order."""
    first = part(numbers, axes)
    if not ((first == 0) | (first == 1)).all():
        return []
    phase = first * QUARTER_TURN
    steps = {axis: _frequencies(part(numbers, set(axes) - {axis}), axis, phase) for axis in axes}
    return [Line(phase, {a: _geometric(step) for a, step in steps.items()}, True), Line(phase, steps, True)]


def _frequencies(numbers: Array, axis: int, phase: Array) -> Array:
    """Reads each wave's angle at ever later positions. The last estimate tells the number of whole turns."""
    size = numbers.shape[axis]
    frequency = np.arcsin(part(numbers, [axis], 1, 2)) * np.where(phase, -1, 1) + phase
    positions = np.arange(2, size) if size < 8 else distinct(np.geomspace(2, size - 1, 24).astype(int))
    for position in positions:
        expected = position * frequency + phase
        plain = np.arcsin(part(numbers, [axis], position, position + 1))
        a, b = [x + 2 * np.pi * np.round((expected - x) / (2 * np.pi)) for x in (np.pi - plain, plain)]
        nearest = np.where(np.abs(a - expected) <= np.abs(b - expected), a, b)
        # At a crest the value says little about the angle, unless the wave has only just left it.
        is_telling = (np.abs(np.cos(nearest)) > 0.3) | (position * np.abs(frequency) < 0.4)
        frequency = np.where(is_telling, (nearest - phase) / position, frequency)
    return np.asarray(np.where(phase, np.abs(frequency), frequency))


def _geometric(frequency: Array) -> Array:
    """Returns frequencies that fall by a fixed ratio. A slow cosine hardly moves over a short table."""
    flat = frequency.ravel().copy()
    fastest = flat.max()
    restarts = flat >= fastest * 0.9999
    ratio = flat[~restarts].max(initial=0) / (fastest or 1)
    for index in range(1, len(flat)):
        is_twin = restarts[1] and index % 2
        flat[index] = fastest if restarts[index] else flat[index - 1] * (1 if is_twin else ratio)
    return np.reshape(flat, frequency.shape)


def by_distance(array: Array, axis: int, row_step: float = 1, column_step: float = 1) -> Array | None:
    """For a function of row - column on `axis` and the next, returns its values from the top right on.

    Where the two axes have different strides, the steps scale each to the finer one.
    """
    moved = np.moveaxis(array, (axis, axis + 1), (0, 1))
    across = np.arange(moved.shape[1])[::-1] * column_step
    table = np.zeros((int((len(moved) - 1) * row_step + across[0]) + 1, *moved.shape[2:]), array.dtype)
    seen = np.zeros(len(table), bool)
    for number, row in enumerate(moved):
        index = (number * row_step + across).astype(int)
        if not _same(table[index[seen[index]]], row[seen[index]]):
            return None
        table[index], seen[index] = row, True
    return np.moveaxis(table, 0, axis) if seen.all() else None


def has_pattern(array: Array, axis: int) -> bool:
    """Returns whether one of the patterns above holds along `axis`, alone or with a neighbour."""
    size = array.shape[axis]
    if is_uniform(part(array, [axis], 0, max(size - 1, 2)), axis) or line_along(array, [axis]):
        return True
    pairs = [a for a in (axis - 1, axis) if 0 <= a < array.ndim - 1 and min(array.shape[a : a + 2]) > 1]
    if any(by_distance(array, first) is not None for first in pairs):
        return True
    return waves_along(array, [axis]) is not None
