"""Makes inputs that a model can run on, and that show its faults."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..dims import Shape
from ..graph import Array, Value, dtypes
from .records import CannotCheck, Feeds, Samples, Sizes, Subject, each_sample
from .roles import Role, roles_of
from .sizes import shape_at, size_at

LEVELS = range(3)
"""From varied values to tame ones: positive and unpadded, then near 1."""

_UNRANKED = ((2, 3), (3,), (1, 3, 8, 8))
_WORDS = np.array(["the", "Quick", "brown fox", "a", "7", "naïve", "jumps over"], object)
_MAX_SETTING = 4
_PATCH = (12, 24)


class Maker:
    """Seeded, so a failure repeats. A `sample` lends its settings, and the range of its values."""

    def __init__(self, subject: Subject, sample: Samples = None) -> None:
        self.roles = roles_of(subject.model.graph)
        samples = each_sample(sample)
        self._values, self._examples = subject.model.graph.feeds, samples[0].inputs if samples else {}
        self._random = np.random.default_rng(0)
        small = {name for name, shape in subject.shapes.items() if _is_small(shape)}
        self._settings = small if len(small) < len(self._values) else set()
        """Likely a speed, a threshold or a few scales: a few numbers beside the data."""
        self.flags = [name for name, role in self.roles.items() if role.kind == "flag"]

    def feeds(
        self,
        sizes: Sizes,
        turn: int = 0,
        level: int = 0,
        shapes: Mapping[str, tuple[int, ...] | None] | None = None,
        padded: bool = True,
    ) -> Feeds:
        """New values at each call. `shapes` overrides the inputs' own, and `turn` sets the flags."""
        feeds: Feeds = {}
        for value in self._values:
            name, example = value.name, self._examples.get(value.name)
            if value.info.container == "other" or not value.info.dtype:
                if example is None:
                    raise CannotCheck(f'no value can be made for the input "{name}", which is not a tensor')
                feeds[name] = example
                continue
            shape = (shapes or {}).get(name, shape_at(value.info.shape, sizes))
            if shape is None:
                shape = example.shape if isinstance(example, np.ndarray) else _open_shape(value, level)
            count = 3 if "sequence" in value.info.container else 1
            made = [self._tensor(value, shape, sizes, turn, level, padded) for _ in range(count)]
            feeds[name] = made if count > 1 else made[0]
        return feeds

    def _tensor(
        self, value: Value, shape: tuple[int, ...], sizes: Sizes, turn: int, level: int, padded: bool
    ) -> Array:
        role, example = self.roles[value.name], self._examples.get(value.name)
        example = example if isinstance(example, np.ndarray) and example.size else None
        dtype = dtypes.to_numpy(value.info.dtype)
        limits = [size for dim in role.limits if (size := size_at(dim, sizes)) is not None]
        is_setting = value.name in self._settings
        made: Any
        if role.kind == "flag":
            index = self.flags.index(value.name)
            made = (turn + 1 + turn // 2 * index + np.arange(math.prod(shape)).reshape(shape)) % 2
        elif role.kind == "mask":
            lengths = shape[-1] - _padding((*shape[:-1], 1), shape[-1]) * (padded and not level)
            made = np.where(np.arange(shape[-1]) < lengths, role.on, role.off)
        elif role.kind == "length" and limits:
            made = min(limits) - (_padding(shape, min(limits)) if padded and not level else 0)
        elif role.kind == "total" and limits:
            made = limits[0]
        elif example is not None and example.shape == shape and is_setting and not limits:
            made = example
        elif role.kind == "shape" and len(shape) == 1 and shape[0]:
            made = [*(limits + [1] * shape[0])[: shape[0] - 1], -1]
        elif dtype.kind == "O":
            made = self._random.choice(_WORDS if example is None else example.ravel(), shape)
        elif dtype.kind in "iub":
            made = self._integers(role, shape, dtype, min(limits, default=None), level, example)
        elif is_setting or level == LEVELS[-1]:
            made = self._random.uniform(0.7, 1.3, shape)
        else:
            made = self._floats(role, shape, level, example)
        return np.array(np.broadcast_to(made, shape), dtype, order="C")

    def _integers(
        self,
        role: Role,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        limit: int | None,
        level: int,
        example: Array | None,
    ) -> Any:
        if example is not None:
            pool = example.ravel() if limit is None else example[(-limit <= example) & (example < limit)]
            if pool.size and (role.kind != "position" or not level) and level < LEVELS[-1]:
                return self._random.choice(pool, shape)
        if role.kind == "rate":
            return 16000
        if role.kind == "position" and shape:
            starts = self._random.integers(0, 1 if level else 4, (*shape[:-1], 1))
            return (starts + np.arange(shape[-1])) % max(1, limit or 1 << 31)
        if dtype.kind == "b":
            return self._random.integers(0, 2, shape)
        if limit is not None:
            high = min(limit, np.iinfo(dtype).max, (limit, 8, 1)[level])
            return self._random.integers(0, max(1, high), shape)
        if dtype.itemsize == 1 and role.kind == "data" and not level:
            return self._random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
        low, high = (
            ((1, 4), (1, 3), (1, 2))[level] if role.kind == "positive" else ((1, 10), (0, 2), (1, 2))[level]
        )
        return self._random.integers(low, high, shape)

    def _floats(self, role: Role, shape: tuple[int, ...], level: int, example: Array | None) -> Any:
        if example is not None and not level and example.dtype.kind == "f" and np.isfinite(example).all():
            low, high = float(example.min()), float(example.max())
            if low < high:
                return low + (high - low) * self._random.random(shape)
        if level or role.kind == "positive":
            return self._random.uniform(0.05, 0.95, shape)
        return self._random.standard_normal(shape, np.float32) * self._contrast(shape)

    def _contrast(self, shape: tuple[int, ...]) -> Any:
        """Busy and calm patches for an image. A detector finds nothing in even noise, and returns zeros."""
        sides = (2, 3) if len(shape) == 4 and shape[1] <= shape[3] else (1, 2)
        if len(shape) != 4 or min(shape[axis] for axis in sides) < 2 * _PATCH[1]:
            return 1
        counts = [shape[0], 1, 1, 1]
        for axis, step in zip(sides, _PATCH):
            counts[axis] = -(-shape[axis] // step)
        patches = np.where(self._random.random(counts) < 0.4, np.float32(1.5), np.float32(0.05))
        for axis, step in zip(sides, _PATCH):
            patches = patches.take(np.arange(shape[axis]) // step, axis)
        return patches


def _is_small(shape: Shape | None) -> bool:
    return (
        shape is not None and len(shape) < 2 and all(isinstance(d, int) and d <= _MAX_SETTING for d in shape)
    )


def _padding(shape: tuple[int, ...], length: int) -> Array:
    """Another amount for each row, which never hides all of it. Of several rows, the first is full."""
    rows = math.prod(shape)
    amounts = (
        np.arange(rows) * max(1, length // (2 * max(1, rows))) if rows != 1 else np.array(max(1, length // 4))
    )
    return np.reshape(amounts % max(1, length), shape)


def _open_shape(value: Value, level: int) -> tuple[int, ...]:
    """For an input of unknown rank, or the tensors in a sequence."""
    dims = value.declared and value.declared.dims
    if dims is None:
        return _UNRANKED[level]
    return tuple(dim if isinstance(dim, int) and dim >= 0 else 2 + axis for axis, dim in enumerate(dims))
