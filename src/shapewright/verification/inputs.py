"""Makes inputs that a model can run on, and that show its faults."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from ..dims import Shape
from ..graph import Array, Value, dtypes
from ..inference.input_roles import InputRole
from ..inference.mask_values import HIDING
from .records import CannotCheck, Feeds, InferredModel, Samples, Sizes, each_sample
from .sizes import shape_at, size_at
from .thresholds import ValueThresholds

Values = Literal[
    "edges", "small edges", "unsigned edges", "large", "high", "low", "usual", "positive", "near one"
]
EDGES: tuple[Values, ...] = ("edges", "small edges", "unsigned edges")
"""Each leaves out some of those before it, for a model that fails on them."""
EVER_TAMER: tuple[Values, ...] = ("usual", "positive", "near one")

_UNRANKED = {"positive": (3,), "near one": (1, 3, 8, 8)}
_WORDS = np.array(["the", "Quick", "brown fox", "a", "7", "naïve", "jumps over"], object)
_MAX_SETTING = 4
_PATCH = (12, 24)
_MAX_VARIANTS = 6
_MAX_SCALE = 200
_MAX_HALF_SCALE = 16
_SHIFT = 3
_LARGE_SCALE = 8
_LARGE_INTEGER = 1000
_MANY_INPUTS = 100
_PLACES, _STRIDE = 1 << 17, 81_007
"""The stride is odd, so no place repeats before all have been used."""


class Style(NamedTuple):
    """The kind of values in one set of inputs."""

    variant: int = 0
    """It sets the flags, and chooses the threshold for an input that has room for only a few."""
    padding: Literal["none", "end", "start"] = "none"
    values: Values = "usual"

    @property
    def is_tame(self) -> bool:
        return self.values in EVER_TAMER[1:]

    @property
    def has_edges(self) -> bool:
        return self.values in EDGES


PLAIN = Style()


class InputGenerator:
    """Makes inputs for a model. It is seeded, so a failure repeats.

    A sample lends its settings, and the range of its values. The thresholds of `others`, which take the same
    inputs in the same order or by the same names, are aimed at too. Unless it `aims_inside`, floats are not
    scaled up to reach the thresholds of inner values.
    """

    def __init__(
        self,
        subject: InferredModel,
        sample: Samples = None,
        others: Sequence[InferredModel] = (),
        aims_inside: bool = True,
    ) -> None:
        samples = each_sample(sample)
        self._subjects, self._aims_inside = [subject, *others], aims_inside
        self._roles, self._values = subject.roles, subject.model.graph.feeds
        self._examples = samples[0].inputs if samples else {}
        self._random = np.random.default_rng(0)
        self._drawn, self._place = np.zeros(0, np.float32), 0
        small = {name for name, shape in subject.shapes.items() if _is_small(shape)}
        self._settings = small if len(small) < len(self._values) else set()
        """Likely a speed, a threshold or a few scales: a few numbers beside the data."""
        self.flags = subject.inputs_of_kind("flag")
        self._takes_tokens = bool(subject.inputs_of_kind("tokens"))
        self._is_padded = bool(subject.inputs_of_kind("mask", "length"))

    # Which styles there are

    def style(self, number: int) -> Style:
        """Returns the style of one of the first rounds: unpadded, padded at the end, padded at the start."""
        if number % 4 == 1:
            return Style(number, "end", "edges" if self._has_only_tables else "usual")
        return Style(number, "start" if number % 4 == 2 else "none")

    def adds_something(self, number: int) -> bool:
        """Returns whether that style is worth a run at sizes that were run already."""
        if number == 1 and self._has_only_tables:
            return True
        return number < min(2 * len(self.flags), 4) or (number < 3 and self._is_padded)

    def aimed_styles(self, is_cheap: bool) -> list[Style]:
        """Returns the styles that aim at the graph's thresholds, and at both sides of its branches."""
        styles = []
        if self._edgy_inputs:
            few = [
                len(self._edges(v)) for v in self._edgy_inputs if v.name in self._settings and self._own(v)
            ]
            styles += [Style(k, values="edges") for k in range(min(max(few, default=1), _MAX_VARIANTS))]
        if (
            is_cheap
            and self._aims_inside
            and self._scale < _LARGE_SCALE
            and any(map(self._may_be_large, self._values))
        ):
            styles.append(Style(values="large"))  # many ops saturate, and state no constant for it
        steering = {name for found in self._thresholds for name in found.steering}
        if any(value.name in steering and value.info.dtype in dtypes.FLOATS for value in self._values):
            styles += [Style(values="high"), Style(values="low")]
        return styles

    def edge_levels(self) -> tuple[Values, ...]:
        """Returns those of `EDGES` that differ, which they do only in the integers that have a round."""
        return EDGES if any(value.info.dtype in dtypes.INTEGERS for value in self._edgy_inputs) else EDGES[:1]

    def _is_delicate(self, value: Value) -> bool:
        return any(value.name in own.delicate for own in self._thresholds)

    def _may_be_large(self, value: Value) -> bool:
        is_data = self._roles[value.name].kind in ("data", "image") and value.name not in self._settings
        is_harmless = not self._is_delicate(value) and not any(own.ranks_scores for own in self._thresholds)
        return is_data and is_harmless and value.info.dtype in dtypes.FLOATS

    @cached_property
    def _thresholds(self) -> list[ValueThresholds]:
        return [ValueThresholds(subject.model.graph) for subject in self._subjects]

    @cached_property
    def _scale(self) -> float:
        """How much larger floats must be, for inner values to pass their thresholds."""
        largest = max(found.largest_float for found in self._thresholds) if self._aims_inside else 0
        return min(2 * largest, _MAX_SCALE) if largest > 1 else 1

    @cached_property
    def _edgy_inputs(self) -> list[Value]:
        """The inputs whose edges may be no valid input, and so get a round of their own."""
        return [
            value
            for value in self._values
            if self._roles[value.name].kind not in ("tokens", "positions") and self._edges(value)
        ]

    @cached_property
    def _has_only_tables(self) -> bool:
        return not self._edgy_inputs and any(map(self._edges, self._values))

    @cached_property
    def _by_input(self) -> dict[str, list[float]]:
        found: dict[str, list[float]] = {value.name: [] for value in self._values}
        for thresholds in self._thresholds:
            by_name = thresholds.of_input.keys() == found.keys()
            for ours, (theirs, numbers) in zip(found, thresholds.of_input.items()):
                found[theirs if by_name else ours] += numbers
        return found

    def _own(self, value: Value) -> list[float]:
        """Returns the numbers by which the input itself is compared or clipped."""
        return list(dict.fromkeys(self._by_input[value.name]))

    def _edges(self, value: Value, limit: int | None = None) -> list[float]:
        """Returns the values that are most likely to show a fault, the likeliest first."""
        role, dtype, own = self._roles[value.name], value.info.dtype, self._own(value)
        around = [*own, *[number + step for step in (1, -1) for number in own]]
        if role.kind in ("flag", "mask", "length", "total", "shape") or value.info.container:
            return []
        if role.kind == "rate":
            return [*own, 8000] if own else []
        if dtype in dtypes.INTEGERS and role.kind in ("tokens", "positions", "index"):
            size = limit or 1
            ends = [0, size - 1, -1, -size] if role.kind == "index" else [0, size - 1]
            return [*[number for number in around if 0 <= number < size], *ends]
        if role.kind == "positive" or self._is_delicate(value):
            return [number for number in around if 0 < number <= _MAX_SCALE]
        if dtype in dtypes.INTEGERS:
            inner = max(found.largest_integer for found in self._thresholds)
            return [*around, 0, -1, -7, max(_LARGE_INTEGER, 2 * inner + 1)]
        if dtype in dtypes.FLOATS and (own or self._scale > 1):
            return [*around, *[number * factor for factor in (1.001, 0.999, 2) for number in own], 0]
        return []

    # The values

    def feeds(
        self, sizes: Sizes, style: Style = PLAIN, shapes: Mapping[str, tuple[int, ...] | None] | None = None
    ) -> Feeds:
        """Returns new values at each call. `shapes` overrides the inputs' own."""
        feeds: Feeds = {}
        for value in self._values:
            name, example = value.name, self._examples.get(value.name)
            if value.info.container == "other" or not value.info.dtype:
                if example is None:
                    raise CannotCheck(f'no value can be made for the input "{name}"; give one with --sample')
                feeds[name] = example
                continue
            shape = (shapes or {}).get(name, shape_at(value.info.shape, sizes))
            if shape is None:
                shape = example.shape if isinstance(example, np.ndarray) else _open_shape(value, style.values)
            if "sequence" in value.info.container:
                feeds[name] = [self._tensor(value, shape, sizes, style) for _ in range(3)]
            else:
                feeds[name] = self._tensor(value, shape, sizes, style)
        return feeds

    def _tensor(self, value: Value, shape: tuple[int, ...], sizes: Sizes, style: Style) -> Array:
        role, example = self._roles[value.name], self._examples.get(value.name)
        example = example if isinstance(example, np.ndarray) and example.size else None
        dtype = dtypes.to_numpy(value.info.dtype)
        limits = [size for dim in role.limits if (size := size_at(dim, sizes)) is not None]
        limit, is_setting = min(limits, default=None), value.name in self._settings
        is_padded = style.padding != "none" and not style.is_tame
        made: Any
        if role.kind == "flag":
            turn, index = style.variant, self.flags.index(value.name)
            made = (turn + 1 + turn // 2 * index + np.arange(math.prod(shape)).reshape(shape)) % 2
        elif role.kind == "mask":
            hidden = _padding((*shape[:-1], 1), shape[-1]) if is_padded else 0
            from_edge = np.arange(shape[-1])[:: 1 if style.padding == "start" else -1]
            # What is added to the scores may be a bias as well as a mask.
            is_bias = role.off == HIDING and is_padded
            made = np.where(from_edge < hidden, role.off, self._random.random(shape) if is_bias else role.on)
        elif role.kind == "length" and limit is not None:
            made = limit - (_padding(shape, limit) if is_padded else 0)
        elif role.kind == "total" and limits:
            made = limits[0]
        elif example is not None and example.shape == shape and is_setting and not limits:
            made = example
        elif role.kind == "shape" and len(shape) == 1 and shape[0]:
            made = [*(limits + [1] * shape[0])[: shape[0] - 1], -1]
        elif dtype.kind == "O":
            made = self._random.choice(_WORDS if example is None else example.ravel(), shape)
        elif dtype.kind in "iub":
            if role.kind == "data" and dtype.itemsize > 1 and self._is_delicate(value):
                role = role._replace(kind="positive")  # some runtimes end the process on a division by 0
            made = self._integers(role, shape, dtype, limit, style, example)
        elif is_setting or style.values == "near one":
            made = self._random.uniform(0.7, 1.3, shape)
        else:
            made = self._floats(role, shape, style, example)
            if example is None and not style.is_tame and self._is_embedding(value):
                made = made / math.sqrt(max(1, shape[-1]))
        array = np.array(np.broadcast_to(made, shape), dtype, order="C")
        if style.values == "large" and self._may_be_large(value):
            array *= _LARGE_SCALE
            array.reshape(-1)[1::16] = 0
        elif style.has_edges:
            self._add_edges(array, value, limit, style)
        return array

    def _is_embedding(self, value: Value) -> bool:
        """Returns whether the input is one vector beside tokens, as a speaker's is. Its norm is near 1."""
        shape = value.info.shape or ()
        is_vector = len(shape) == 2 and isinstance(shape[1], int) and self._roles[value.name].kind == "data"
        return is_vector and self._takes_tokens

    def _add_edges(self, array: Array, value: Value, limit: int | None, style: Style) -> None:
        """Puts the edges at random places in up to half of the array."""
        edges = list(dict.fromkeys(self._edges(value, limit)))
        if array.dtype.kind in "iu":
            least = 0 if style.values == "unsigned edges" else np.iinfo(array.dtype).min
            most = np.iinfo(array.dtype).max if style.values == "edges" or limit else _LARGE_INTEGER - 1
            edges = [int(edge) for edge in edges if least <= edge <= min(most, np.iinfo(array.dtype).max)]
        elif edges and value.name not in self._settings:
            array *= array.dtype.type(
                min(self._scale, _MAX_HALF_SCALE) if array.itemsize < 4 else self._scale
            )
        if not edges or not array.size:
            return
        if self._roles[value.name].kind == "positions" and array.ndim:
            if limit is not None:
                array[...] = (limit - array.shape[-1] + np.arange(array.shape[-1])) % max(1, limit)
            return
        count = min(max(array.size // 8, len(edges)), (array.size + 1) // 2)
        step = array.size // count
        places = step * np.arange(count) + self._random.integers(step, size=count)
        array.reshape(-1)[places] = np.array(edges)[(style.variant * count + np.arange(count)) % len(edges)]

    def _integers(
        self,
        role: InputRole,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        limit: int | None,
        style: Style,
        example: Array | None,
    ) -> Any:
        level = EVER_TAMER.index(style.values) if style.is_tame else 0
        if example is not None:
            pool = example.ravel() if limit is None else example[(-limit <= example) & (example < limit)]
            if pool.size and level < (1 if role.kind == "positions" else 2):
                return self._random.choice(pool, shape)
        if role.kind == "rate":
            return 16000
        if role.kind == "positions" and shape:
            starts = self._random.integers(0, 1 if level else 4, (*shape[:-1], 1))
            return (starts + np.arange(shape[-1])) % max(1, limit or 1 << 31)
        if dtype.kind == "b":
            return self._random.integers(0, 2, shape)
        if limit is not None:
            high = min(limit, np.iinfo(dtype).max, (limit, 8, 1)[level])
            return self._random.integers(0, max(1, high), shape)
        if dtype.itemsize == 1 and role.kind in ("data", "image") and not level:
            return self._random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
        ranges = ((1, 4), (1, 3), (1, 2)) if role.kind == "positive" else ((1, 10), (0, 2), (1, 2))
        return self._random.integers(*ranges[level], shape)

    def _floats(self, role: InputRole, shape: tuple[int, ...], style: Style, example: Array | None) -> Any:
        if style.is_tame or (role.kind == "positive" and example is None):
            return self._random.uniform(0.05, 0.95, shape)
        if style.values in ("high", "low"):
            sizes = _SHIFT + np.abs(self._noise(shape))
            return sizes if style.values == "high" else -sizes / _SHIFT
        if example is not None and example.dtype.kind == "f" and np.isfinite(example).all():
            low, high = float(example.min()), float(example.max())
            if low < high:
                return low + (high - low) * self._random.random(shape)
        noise = self._noise(shape)
        return noise * self._contrast(shape, role.axis) if role.kind == "image" else noise

    def _noise(self, shape: tuple[int, ...]) -> Array:
        """Returns normal noise. Many inputs each take theirs from another place in one long draw."""
        if len(self._values) <= _MANY_INPUTS:
            return self._random.standard_normal(shape, np.float32)
        size = math.prod(shape)
        if self._drawn.size < size + _PLACES:
            more = self._random.standard_normal(size + _PLACES - self._drawn.size, np.float32)
            self._drawn = np.concatenate([self._drawn, more])
        self._place = (self._place + _STRIDE) % _PLACES
        return self._drawn[self._place : self._place + size].reshape(shape)

    def _contrast(self, shape: tuple[int, ...], channels: int | None) -> Any:
        """Returns busy and calm patches for an image. A detector finds nothing in even noise."""
        sides = (2, 3) if channels == 1 else (1, 2)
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
    """Returns how much of each row is padding, which is never all. Of several rows, the first is full."""
    rows = math.prod(shape)
    amounts = (
        np.arange(rows) * max(1, length // (2 * max(1, rows))) if rows != 1 else np.array(max(1, length // 4))
    )
    return np.reshape(amounts % max(1, length), shape)


def _open_shape(value: Value, values: Values) -> tuple[int, ...]:
    """Returns a shape for an input of unknown rank, or for the tensors in a sequence."""
    dims = value.declared and value.declared.dims
    if dims is None:
        return _UNRANKED.get(values, (2, 3))
    return tuple(dim if isinstance(dim, int) and dim >= 0 else 2 + axis for axis, dim in enumerate(dims))
