"""Chooses the sizes at which a source is exported and compared, and learns which ones it takes."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from ..dims import Condition, Relation, Shape, at_most, equal, evaluate, symbol, symbols_of
from ..errors import ShapewrightError, UsageError
from ..graph import Array
from ..inference.input_roles import is_batch_name
from ..inference.specs import unknown_name
from ..retargeting.evidence import spelled
from .source import Arrays, Source, short_reason

Sizes = dict[str, int]
Ranges = dict[str, tuple[int, int]]

_MOST_STEP = 512
_MOST_TRIES = 16
_MOST_MISSES = 2
"""A step that the source has rejected this often, and never taken, is not tried again."""
_REMAINDER_SIZES = 5
_USUAL_BATCHES = (1, 3)


class SourceRuns:
    """The source's outputs at other sizes, on inputs that are cut or tiled from the examples."""

    def __init__(
        self, source: Source, shapes: Mapping[str, Shape], example: Sizes, progress: Callable[[str], None]
    ) -> None:
        self._source, self.shapes, self.example, self._progress = source, shapes, example, progress
        self._answers: dict[tuple[int, ...], Arrays | None] = {}
        self._scores: Counter[object] = Counter()
        try:
            self.outputs = self._answers[self._key(example)] = source.run(self.inputs(example))
        except ShapewrightError:
            raise
        except Exception as error:
            raise UsageError(f"the model fails on the examples: {short_reason(error)}") from error
        if not self.outputs:
            raise UsageError("the model returns no tensor", hint="return tensors, or tuples or dicts of them")

    def _key(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple([sizes[name] for name in self.example])

    def is_batch(self, name: str) -> bool:
        axes = {
            axis
            for shape in self.shapes.values()
            for axis, dim in enumerate(shape)
            if name in symbols_of(dim)
        }
        return is_batch_name(name) or (axes == {0} and len(self.example) > 1)

    def inputs(self, sizes: Sizes) -> Arrays:
        return {
            name: _resized(array, [evaluate(dim, sizes) for dim in self.shapes[name]])
            for name, array in self._source.examples.items()
        }

    def answer(self, sizes: Sizes) -> Arrays | None:
        """Returns the source's outputs, or None if it fails at these sizes."""
        key = self._key(sizes)
        if key not in self._answers:
            self._progress(f"running the source at {spelled(sizes)}")
            try:
                self._answers[key] = self._source.run(self.inputs(sizes))
            except Exception:  # the user's model may reject a size in any way
                self._answers[key] = None
        return self._answers[key]

    def near(self, target: Sizes, ranges: Ranges, conditions: Sequence[Condition] = ()) -> Sizes | None:
        """Returns the closest sizes found that meet `conditions` and that the source takes.

        They lie a whole number of steps from the example's, and sides that are equal there may stay equal.
        """
        lengths = [name for name in self.example if not self.is_batch(name)]
        steps = [
            step
            for step in range(1, _MOST_STEP + 1)
            if not step & (step - 1)
            or any(self.example[name] % step == 0 < self.example[name] for name in lengths)
        ]
        first_alike = {self.example[name]: name for name in reversed(lengths)}
        ways: dict[tuple[int, ...], tuple[object, Sizes]] = {}
        for tied in True, False:
            for step in steps:
                sizes = dict(target)
                for name in lengths:
                    wanted = target[first_alike[self.example[name]] if tied else name]
                    sizes[name] = _stepped(wanted, self.example[name], step, *ranges[name])
                ways[self._key(sizes)] = (step, tied), sizes
        usable = [
            (way, sizes)
            for way, sizes in ways.values()
            if (sizes == target or self._scores[way] > -_MOST_MISSES) and meets(conditions, sizes)
        ]
        usable.sort(
            key=lambda item: sum(abs(item[1][name] - target[name]) / (target[name] + 1) for name in lengths)
        )
        for index, (way, sizes) in enumerate(usable[:_MOST_TRIES]):
            if self.answer(sizes) is not None:
                if sizes != {**target, **{name: self.example[name] for name in lengths}}:
                    self._scores.subtract([missed for missed, _ in usable[:index]])
                    self._scores[way] += _MOST_TRIES
                return sizes
        return None

    def conditions(self, ranges: Ranges) -> list[Condition]:
        """Returns the simple rules that tell the sizes that the source took from those that it rejected."""
        failed = [sizes for sizes, ran in self._tried() if not ran and meets(range_conditions(ranges), sizes)]
        rules: list[Relation] = []
        for name, size in self.example.items():
            if failed and (step := self._step(name, ranges)) > 1:
                rules.append(equal(symbol(name) % step, size % step))
        taken = [sizes for sizes, ran in self._tried() if ran]
        rules += [equal(symbol(a), symbol(b)) for a, b in combinations(self.example, 2)]
        found = []
        for rule in rules:
            # A model for squares may run by accident where the sides merely have a square product.
            if 3 * sum(not rule.holds(sizes) for sizes in taken) < sum(
                not rule.holds(sizes) for sizes in failed
            ):
                found.append(Condition((rule,), "the source"))
                failed = list(filter(rule.holds, failed))
        return found

    def _tried(self) -> list[tuple[Sizes, bool]]:
        return [(dict(zip(self.example, key)), answer is not None) for key, answer in self._answers.items()]

    def _step(self, name: str, ranges: Ranges) -> int:
        """Returns the step between the sizes that the source takes, having tried each finer one."""
        size, (low, high) = self.example[name], ranges[name]
        step = math.gcd(*[sizes[name] - size for sizes, ran in self._tried() if ran])
        for finer in [step // part for part in (2, 3, 5, 7) if step and step % part == 0]:
            other = size - finer if size - finer >= low else size + finer
            if other <= high and self.answer({**self.example, name: other}) is not None:
                return self._step(name, ranges)
        return step


def meets(conditions: Iterable[Condition], sizes: Sizes) -> bool:
    return all(condition.holds(sizes) for condition in conditions if condition.symbols <= sizes.keys())


def _stepped(wanted: int, start: int, step: int, low: int, high: int) -> int:
    steps = min(max(round((wanted - start) / step), -((start - low) // step)), (high - start) // step)
    return start + step * steps


def _resized(array: Array, shape: Sequence[int]) -> Array:
    """Cuts or tiles an example. Copies of floats are scaled, since equal rows would hide mixed-up rows."""
    for axis, (old, new) in enumerate(zip(array.shape, shape)):
        if old == new:
            continue
        if old == 0:
            array = np.zeros((*array.shape[:axis], new, *array.shape[axis + 1 :]), array.dtype)
            continue
        copies, positions = np.divmod(np.arange(new), old)
        array = array.take(positions, axis)
        if array.dtype.kind == "f" and np.any(array % 1):
            scales = (1 - 0.1 * (copies % 5)).astype(array.dtype)
            array = array * scales.reshape(-1, *[1] * (array.ndim - axis - 1))
    return array


def asked_ranges(runs: SourceRuns, sizes: Mapping[str, Any] | None) -> Ranges:
    """Returns the range of each dim. One that is left out gets a range around the example's size."""
    factor = 4 if sum(not runs.is_batch(name) for name in runs.example) == 1 else 2
    ranges = {}
    for name, size in runs.example.items():
        low, high = _USUAL_BATCHES if runs.is_batch(name) else (max(size // factor, 1), max(size, 2) * factor)
        ranges[name] = min(low, size), max(high, size)
    for name, given in (sizes or {}).items():
        if name not in ranges:
            raise unknown_name("dim", name, ranges, "name it in `inputs` first")
        pair = list(given) if isinstance(given, tuple | list) else []
        if (
            len(pair) != 2
            or not all(isinstance(n, int | np.integer) for n in pair)
            or not 0 <= pair[0] <= pair[1]
        ):
            raise UsageError(
                f'{given!r} is no range for "{name}"', hint="give the least and the greatest, as (64, 1024)"
            )
        size = runs.example[name]
        ranges[name] = min(int(pair[0]), size), max(int(pair[1]), size)
    return ranges


def range_conditions(ranges: Ranges) -> list[Condition]:
    bounds = [
        (at_most(low, symbol(name)), at_most(symbol(name), high)) for name, (low, high) in ranges.items()
    ]
    return [Condition((bound,), "the range that was checked") for pair in bounds for bound in pair]


def boundary(good: int, bad: int, holds: Callable[[int], bool]) -> int:
    """Returns the last size from `good` towards `bad` for which `holds`, by bisection."""
    while abs(bad - good) > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good


class Plan:
    """Sizes within `ranges` that meet `conditions` and that the source takes."""

    def __init__(self, runs: SourceRuns, ranges: Ranges, conditions: Sequence[Condition] = ()) -> None:
        self._runs, self._conditions, self.ranges = runs, conditions, dict(ranges)
        self._lengths = [name for name in ranges if not runs.is_batch(name)]
        self._fewest = {name: max(low, 1) for name, (low, _) in ranges.items() if runs.is_batch(name)}
        self._most = {name: ranges[name][1] for name in self._fewest}
        self.ends = [self._end(0), self._end(1)]

    def _near(self, lengths: Mapping[str, int], batches: Mapping[str, int] | None = None) -> Sizes | None:
        target = {**self._runs.example, **lengths, **(self._fewest if batches is None else batches)}
        return self._runs.near(target, self.ranges, self._conditions)

    def _end(self, side: int) -> Sizes | None:
        """Returns the least or the greatest sizes, and narrows the ranges to them."""
        example, wanted = self._runs.example, {name: self.ranges[name][side] for name in self._lengths}
        batches = self._fewest if side else self._most
        found = self._near(wanted, batches)
        for name in self._lengths:
            if found is not None and found[name] == wanted[name]:
                continue
            reached = [example[name] if found is None else found[name]]

            def reaches(size: int, name: str = name, reached: list[int] = reached) -> bool:
                near = self._near({name: size}) or example
                reached.append(near[name])
                return near[name] >= size if side else near[name] <= size

            boundary(reached[0], wanted[name] + (1 if side else -1), reaches)
            wanted[name] = max(reached) if side else min(reached)
        found = self._near(wanted, batches)
        for name in self._lengths:
            ends = list(self.ranges[name])
            ends[side] = (found or example)[name]
            self.ranges[name] = ends[0], ends[1]
        return found

    def _batches(self, batch: int) -> Sizes:
        return {name: min(max(batch, low), self._most[name]) for name, low in self._fewest.items()}

    def greatest(self, batch: int) -> Sizes | None:
        return self._near({name: self.ranges[name][1] for name in self._lengths}, self._batches(batch))

    def awkward(self, turn: int, batch: int) -> Sizes | None:
        """Returns sizes at which a model takes its most general path: unequal, and odd at every stride."""
        chosen, rng = {}, random.Random(turn)
        for index, name in enumerate(self._lengths):
            size, (low, high) = self._runs.example[name], self.ranges[name]
            unit = min(1 << max((size // 2).bit_length() - 1, 1), 64)
            if turn == 0:
                chosen[name] = size // unit * unit + (1, unit - 1, -3)[index % 3]
            else:
                start, stop = ((size + 1, (size + high) // 2), ((low + size) // 2, size))[(turn + 1) % 2]
                chosen[name] = rng.randint(min(start, stop), stop)
        return self._near(chosen, self._batches(batch))

    def tests(self, strides: Mapping[str, set[int]]) -> list[Sizes]:
        """Returns both ends of the ranges, unequal sides, and sizes of each remainder by the `strides`."""
        targets = [self._near({}, {name: self._runs.example[name] for name in self._fewest}), *self.ends]
        for name in self._lengths:  # one side at its greatest, and the others at their least
            targets.append(self._near({own: self.ranges[own][own == name] for own in self._lengths}))
        targets.append(self.awkward(3, 1))
        columns = [self._remainder_sizes(name, strides.get(name, set())) for name in self._lengths]
        for index, column in enumerate(columns):
            columns[index] = column[index:] + column[:index]
        for turn, row in enumerate(zip(*columns)):
            batches = {name: min(low + (turn == 0), self._most[name]) for name, low in self._fewest.items()}
            targets.append(self._near(dict(zip(self._lengths, row)), batches))
        return list({tuple(sizes.values()): sizes for sizes in targets if sizes}.values())

    def _remainder_sizes(self, name: str, strides: set[int]) -> list[int]:
        """Returns a few sizes that between them leave as many kinds of remainder as they can."""
        size, (low, high) = self._runs.example[name], self.ranges[name]
        pool = range(low, min(high, size + size // 4) + 1)
        kinds = {
            n: {(k, n % k if k <= 4 else (n % k > 0) + (2 * (n % k) >= k)) for k in {2, 3, *strides}}
            for n in random.Random(name).sample(pool, min(len(pool), 512))
        }
        chosen, seen = list[int](), set[tuple[int, int]]()
        for _ in range(_REMAINDER_SIZES):
            chosen.append(max(kinds, key=lambda n: (len(kinds[n] - seen), n not in chosen)))
            seen |= kinds[chosen[-1]]
        return chosen
