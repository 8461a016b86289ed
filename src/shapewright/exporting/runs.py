"""Runs the source at other sizes, learns which ones it takes, and compares a model with it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from itertools import combinations
from typing import Any

import numpy as np

from ..dims import Condition, Relation, Shape, at_most, equal, evaluate, symbol, symbols_of
from ..errors import ShapewrightError, UsageError
from ..graph import Array
from ..inference import Inference
from ..inference.input_roles import is_batch_name
from ..retargeting.evidence import spelled
from ..verification import InferredModel, Verification, check_law
from .source import Arrays, Source, short_reason

Sizes = dict[str, int]
Ranges = dict[str, tuple[int, int]]

_MOST_STEP = 512
_MOST_TRIES = 16
_MOST_MISSES = 2
"""A step that the source has rejected this often, and never taken, is not tried again."""


class SourceRuns:
    """The source's outputs at other sizes, on inputs that are cut or tiled from the examples."""

    def __init__(
        self, source: Source, shapes: Mapping[str, Shape], example: Sizes, progress: Callable[[str], None]
    ) -> None:
        self._source, self.shapes, self.example, self.progress = source, shapes, example, progress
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
            self.progress(f"running the source at {spelled(sizes)}")
            try:
                self._answers[key] = self._source.run(self.inputs(sizes))
            except Exception:  # the user's model may reject a size in any way
                self._answers[key] = None
        return self._answers[key]

    def check(self, inference: Inference, tests: Sequence[Sizes]) -> Verification:
        """Compares a model with the source at `tests`. Raises Mismatch."""
        names = [value.name for value in inference.model.graph.feeds]

        def shapes(feeds: Mapping[str, Any]) -> tuple[Any, ...]:
            return tuple([feeds[name].shape for name in names])

        given = [{name: arrays[name] for name in names} for arrays in map(self.inputs, tests)]
        answers = {shapes(feeds): self.answer(sizes) or {} for feeds, sizes in zip(given, tests)}
        return check_law(
            "equal to the source",
            lambda feeds: answers[shapes(feeds)],
            InferredModel(inference.model, inference),
            feeds=given,
            sizes=[],
            against="the source",
            required=True,
            runtime="onnxruntime" if find_spec("onnxruntime") else "",  # a model that it rejects is no result
            progress=self.progress,
        )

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
        limits = [*conditions, *range_conditions(ranges)]
        usable = [
            (way, sizes)
            for way, sizes in ways.values()
            if (sizes == target or self._scores[way] > -_MOST_MISSES) and meets(limits, sizes)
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
            alike = {key: other for key, own in self.example.items() if own == size}
            if other <= high and any(
                self.answer({**self.example, **moved}) for moved in ({name: other}, alike)
            ):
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


def range_conditions(ranges: Ranges) -> list[Condition]:
    bounds = [
        (at_most(low, symbol(name)), at_most(symbol(name), high)) for name, (low, high) in ranges.items()
    ]
    return [Condition((bound,), "the range that was checked") for pair in bounds for bound in pair]
