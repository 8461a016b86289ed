"""How far two outputs are apart, and how far rounding can explain that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..dims import format_shape
from ..graph import Array, Model, dtypes

_TOLERANCES = {dtypes.BFLOAT16: 3e-2, dtypes.FLOAT16: 4e-3, dtypes.FLOAT: 5e-5, dtypes.DOUBLE: 1e-10}
_NOISE_MARGIN = 4
_TYPICAL_FROM = 4096
_MASK_VALUE = 1e4


class Pair(NamedTuple):
    """Two arrays that should be equal: an output, or a part of one."""

    name: str
    expected: Array
    actual: Array


class ShapeDiffers(Exception):
    """Two outputs differ in more than their values."""

    def __init__(self, name: str, how: str) -> None:
        super().__init__(how)
        self.name = name


def tolerance_of(*models: Model) -> float:
    """Returns the relative difference that needs no explanation, set by the coarsest float type in use."""
    used = {value.info.dtype for m in models for node in m.graph.walk() for value in node.outputs}
    return next((limit for dtype, limit in _TOLERANCES.items() if dtype in used), _TOLERANCES[dtypes.FLOAT])


def tensors(output: Any) -> list[Array]:
    """Returns the arrays in an output, which may be a sequence, an empty optional or a list of maps."""
    if output is None:
        return []
    if isinstance(output, dict):
        return [np.array([output[key] for key in sorted(output)])]
    if isinstance(output, tuple):  # with its name
        return tensors(output[1])
    if not isinstance(output, list):
        return [np.asarray(output)]
    arrays = [array for item in output for array in tensors(item)]
    return [np.stack(arrays)] if output and isinstance(output[0], dict) else arrays


def paired(name: str, expected: Any, actual: Any) -> Iterator[Pair]:
    wanted, found = tensors(expected), tensors(actual)
    if len(wanted) != len(found):
        raise ShapeDiffers(name, f"it holds {len(found)} tensors instead of {len(wanted)}")
    return (Pair(name, *arrays) for arrays in zip(wanted, found))


def require_alike(pair: Pair) -> None:
    name, expected, actual = pair
    if expected.shape != actual.shape:
        shapes = format_shape(actual.shape), format_shape(expected.shape)
        raise ShapeDiffers(name, "its shape is {} instead of {}".format(*shapes))


def is_inexact(array: Array) -> bool:
    return array.dtype.kind in "fc" or "float" in array.dtype.name


def has_values(array: Array) -> bool:
    """Returns whether there is anything in it to compare."""
    return array.size > 0 and (not is_inexact(array) or bool(np.isfinite(array).any()))


def gaps(expected: Array, actual: Array) -> Array:
    """Returns the absolute differences, flat. Where only one is a NaN or an infinity, that is infinite."""
    if expected.dtype.kind in "OUS" or actual.dtype.kind in "OUS":
        return np.asarray(expected.astype(str) != actual.astype(str), np.float32).ravel()
    a, b = _widened(expected), _widened(actual)
    with np.errstate(all="ignore"):
        found: Array = np.abs(a - b)
    if not is_inexact(expected):  # large integers differ by less than a float can show
        return np.where(expected.ravel() == actual.ravel(), 0, np.maximum(found, 1))
    odd = np.isnan(found)
    if odd.any():
        found[odd] = np.where((a[odd] == b[odd]) | (np.isnan(a[odd]) & np.isnan(b[odd])), 0, np.inf)
    return found


def _widened(array: Array) -> Array:
    kept = array.dtype.kind == "c" or array.dtype in (np.float32, np.float64)
    return array.ravel() if kept else array.astype(np.float64).ravel()


@dataclass
class Noise:
    """How much rounding alone has been seen to move one output."""

    largest: float = 0.0
    mean: float = 0.0
    count: int = 0
    flips: set[int] = field(default_factory=set)
    """The integers that changed."""

    def add(self, before: Array, after: Array) -> None:
        if before.shape != after.shape:
            return
        moved = gaps(before, after)
        if not is_inexact(before):
            self.flips.update(np.flatnonzero(moved).tolist())
        elif (finite := moved[np.isfinite(moved)]).size:
            self.largest = max(self.largest, float(finite.max()))
            self.count = max(self.count, int(np.count_nonzero(finite)))
            self.mean = max(self.mean, float(finite.mean(dtype=np.float64)))


class Difference:
    """How far the two arrays of a pair are apart. Their shapes agree."""

    def __init__(self, pair: Pair, tolerance: float, slack: float = 0) -> None:
        self.pair, self.largest = pair, 0.0
        self._excess = np.zeros(0)
        if np.array_equal(pair.expected, pair.actual):
            return
        self._gaps = gaps(pair.expected, pair.actual)
        self.largest = float(self._gaps.max())
        self._sizes = _magnitudes(pair.expected) if is_inexact(pair.expected) else np.zeros_like(self._gaps)
        self._tolerance = tolerance
        excess = self._gaps - tolerance * self._sizes
        if not excess.max() <= slack:
            self._excess = np.maximum(excess - slack, 0)

    def within(self, noise: Noise | None = None) -> bool:
        if not self._excess.any():
            return True
        if noise is None:
            return False
        if not is_inexact(self.pair.expected):
            return int(np.count_nonzero(self._excess)) <= 2 * len(noise.flips)
        # The mean and the count too, or one unsteady element would excuse all the others.
        return bool(
            self._excess.max() <= _NOISE_MARGIN * noise.largest
            and self._excess.mean(dtype=np.float64) <= _NOISE_MARGIN * noise.mean
            and np.count_nonzero(self._excess) <= _NOISE_MARGIN * noise.count
        )

    def mean_share(self) -> float:
        """Returns the mean difference, as a share of each element's size plus the typical one."""
        if not self.largest:
            return 0.0
        return float(
            np.divide(self._gaps, self._sizes, np.zeros_like(self._gaps), where=self._sizes > 0).mean()
        )

    def is_drowned(self, noise: Noise) -> bool:
        """Returns whether it passes only by so much noise that nearly any values would."""
        expected = self.pair.expected
        if self.within():
            return False
        if not is_inexact(expected):
            return expected.size > 1 and 2 * len(noise.flips) >= expected.size
        sizes = np.abs(_widened(expected))
        return bool(
            _NOISE_MARGIN * noise.mean > sizes[sizes < _MASK_VALUE].sum(dtype=np.float64) / sizes.size
        )

    def describe(self, noise: Noise) -> list[str]:
        _, expected, actual = self.pair
        worst = int(self._excess.argmax())
        tolerance = self._tolerance * float(self._sizes[worst]) + _NOISE_MARGIN * noise.largest
        return [
            f"largest difference {self.largest:.3g}, tolerance {tolerance:.3g}",
            f"{np.count_nonzero(self._excess):,} of {expected.size:,} values differ, "
            f"such as {actual.flat[worst]!s} instead of {expected.flat[worst]!s}",
        ]


def _magnitudes(array: Array) -> Array:
    """Returns each element's size plus the typical one. By the peak, a mask value would hide the rest."""
    sizes: Array = np.abs(_widened(array))
    sizes[~np.isfinite(sizes)] = 0
    some = sizes[:: sizes.size // _TYPICAL_FROM | 1]
    some = some[(some > 0) & (some < _MASK_VALUE)]
    some.sort()  # np.median would import numpy.ma
    return sizes + (float(some[[(some.size - 1) // 2, some.size // 2]].mean()) if some.size else 0.0)
