"""Patterns that a constant may follow along its axes. Each test is exact, up to the type's rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...graph import Array

_MAX_MASK_VALUES = 2


def _same(a: Array, b: Array) -> bool:
    return bool(np.all((a == b) | ((a != a) & (b != b))))


def distinct(array: Array) -> Array:
    """Sorted. `np.unique` would import `numpy.ma`, which takes longer than freeing a small model."""
    ordered = np.sort(array, axis=None)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def _part(array: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return array[(slice(None),) * axis + (slice(start, stop),)]


def is_uniform(array: Array, axis: int) -> bool:
    first = _part(array, axis, 0, 1)
    return _same(_part(array, axis, 1, 2), first) and _same(array, first)


def differs_only_last(array: Array, axis: int) -> bool:
    return array.shape[axis] > 2 and is_uniform(_part(array, axis, 0, -1), axis)


def _numeric(array: Array) -> Array | None:
    if array.dtype.kind in "bOSUc":
        return None
    numbers = array.astype(np.float64)
    return numbers if np.isfinite(numbers).all() and np.abs(numbers).max(initial=0) < 2**40 else None


def _rounding(array: Array) -> float:
    return 0.0 if array.dtype.kind in "iu" else 1e-6 if array.dtype.itemsize > 2 else 8e-3


def counting(size: int, axis: int, rank: int) -> Array:
    return np.arange(size).reshape(size, *[1] * (rank - axis - 1))


class Steps(NamedTuple):
    """`base + sum(position * step)`, with a step for each axis. All have size 1 on those axes."""

    base: Array
    steps: list[Array]

    @property
    def whole(self) -> bool:
        return all((step % 1 == 0).all() for step in self.steps)


def steps_along(array: Array, axes: Sequence[int]) -> Steps | None:
    numbers = _numeric(array)
    if numbers is None:
        return None

    def corner(far: int | None) -> Array:
        index = [slice(None)] * array.ndim
        for axis in axes:
            index[axis] = slice(-1, None) if axis == far else slice(1)
        return numbers[tuple(index)]

    base = corner(None)
    steps = [(corner(axis) - base) / (array.shape[axis] - 1) for axis in axes]
    rebuilt = base + sum(counting(array.shape[axis], axis, array.ndim) * s for axis, s in zip(axes, steps))
    found = Steps(base, steps)
    slack = 0 if found.whole else _rounding(array) * np.abs(numbers).max()
    # Any two numbers lie on a line.
    telling = found.whole or min(array.shape[axis] for axis in axes) > 2
    return found if telling and np.abs(rebuilt - numbers).max() <= slack else None


def diagonals(array: Array, axis: int) -> Array | None:
    """For a function of column - row on `axis` and the next: its values from bottom left to top right."""
    rest = _part(_part(array, axis, 1, None), axis + 1, 1, None)
    if not _same(rest, _part(_part(array, axis, 0, -1), axis + 1, 0, -1)):
        return None
    below = np.flip(_part(array.take(0, axis + 1), axis, 1, None), axis)
    return np.concatenate([below, array.take(0, axis)], axis)


def is_mask(array: Array) -> bool:
    return len(distinct(array)) <= _MAX_MASK_VALUES


class Waves(NamedTuple):
    """`sin(position * frequency + phase)`. Both have size 1 on the axis."""

    frequency: Array
    phase: Array


def waves_along(array: Array, axis: int) -> Waves | None:
    """Sines and cosines of the position, as in a positional or a rotary table."""
    numbers, size = _numeric(array), array.shape[axis]
    if numbers is None or array.dtype.kind in "iu" or size < 3:
        return None
    first = _part(numbers, axis, 0, 1)
    if not np.isin(first, (0, 1)).all() or np.abs(numbers).max() > 1:
        return None
    phase = first * np.pi / 2
    at, slack = counting(size, axis, array.ndim), max(_rounding(array), 2e-7 * size) + 1e-6
    estimate = _frequencies(numbers, axis, phase)
    fits = (
        f for f in (_geometric(estimate), estimate) if np.abs(numbers - np.sin(at * f + phase)).max() <= slack
    )
    frequency = next(fits, None)
    if frequency is None:
        return None
    fastest = float(np.abs(frequency).max())
    # Whole turns over the baked length mark a window or a Fourier basis, which depends on the length.
    turns = [fastest * span / (math.pi / 2) for span in (size, size - 1)]
    is_basis = any(abs(turn - round(turn)) < 1e-4 for turn in turns)
    return Waves(frequency, phase) if len(distinct(frequency.round(6))) > 1 and not is_basis else None


def _frequencies(numbers: Array, axis: int, phase: Array) -> Array:
    """Each wave's angle at ever later positions, with the number of whole turns told by the last estimate."""
    size = numbers.shape[axis]
    frequency = np.arcsin(_part(numbers, axis, 1, 2)) * np.where(phase, -1, 1) + phase
    for position in range(2, size) if size < 8 else distinct(np.geomspace(2, size - 1, 24).astype(int)):
        expected = position * frequency + phase
        plain = np.arcsin(_part(numbers, axis, position, position + 1))
        angles = np.stack(
            [a + 2 * np.pi * np.round((expected - a) / (2 * np.pi)) for a in (np.pi - plain, plain)]
        )
        nearest = np.take_along_axis(angles, np.abs(angles - expected).argmin(0)[None], 0)[0]
        # At a crest the value says little about the angle, unless the wave has only just left it.
        telling = (np.abs(np.cos(nearest)) > 0.3) | (position * np.abs(frequency) < 0.4)
        frequency = np.where(telling, (nearest - phase) / position, frequency)
    return np.asarray(np.where(phase, np.abs(frequency), frequency))


def _geometric(frequency: Array) -> Array:
    """A slow cosine hardly moves over a short table, but the frequencies usually fall by a fixed ratio."""
    flat = frequency.ravel().copy()
    fastest = flat.max()
    ratio = flat[flat < fastest * 0.9999].max(initial=0) / (fastest or 1)
    paired = len(flat) > 1 and flat[1] > fastest * 0.9999
    for index in range(1, len(flat)) if ratio > 0 else ():
        restarts = flat[index] > fastest * 0.9999
        flat[index] = fastest if restarts else flat[index - 1] * (1 if paired and index % 2 else ratio)
    return np.reshape(flat, frequency.shape)


def is_symmetric(array: Array, axis: int) -> bool:
    """As a window function is, with or without its last point."""
    numbers = _numeric(array)
    parts = [] if numbers is None or array.shape[axis] < 4 else [numbers, _part(numbers, axis, 1, None)]
    return any(np.allclose(part, np.flip(part, axis), atol=1e-5) for part in parts)


def has_law(array: Array, axis: int) -> bool:
    if is_uniform(array, axis) or differs_only_last(array, axis) or steps_along(array, [axis]):
        return True
    pairs = [
        first for first in (axis - 1, axis) if first >= 0 and min((*array.shape, 0)[first : first + 2]) > 1
    ]
    return any(diagonals(array, first) is not None for first in pairs) or waves_along(array, axis) is not None


def looks_computed(array: Array) -> bool:
    """Rather than learned."""
    numbers = _numeric(array)
    return numbers is None or not (numbers % 1).any() or is_mask(array)
