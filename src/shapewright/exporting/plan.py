"""Chooses the sizes at which a source is exported and compared."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle, islice, product
from typing import Any

import numpy as np

from ..dims import Condition, Dim
from ..errors import UsageError
from ..inference import Inference
from ..inference.specs import unknown_name
from .runs import Ranges, Sizes, SourceRuns, meets

_REMAINDER_SIZES = 5
_ROUND_SHARES = [(1, 1), (2, 1.5), (0.5, 1), (1.5, 2), (1, 2), (2, 1), (0.75, 1.25)]
_USUAL_BATCHES = (1, 3)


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


def boundary(good: int, bad: int, holds: Callable[[int], bool]) -> int:
    """Returns the last size from `good` towards `bad` for which `holds`, by bisection."""
    while abs(bad - good) > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good


class Plan:
    """Sizes within `ranges` that meet `conditions` and that the source takes."""

    def __init__(self, runs: SourceRuns, ranges: Ranges, conditions: Sequence[Condition] = ()) -> None:
        self._runs, self.conditions, self.ranges = runs, conditions, dict(ranges)
        self.centre = {name: min(max(runs.example[name], low), high) for name, (low, high) in ranges.items()}
        """The example's sizes, as far as the ranges allow."""
        self._lengths = [name for name in ranges if not runs.is_batch(name)]
        self._fewest = {name: max(low, 1) for name, (low, _) in ranges.items() if runs.is_batch(name)}
        self._most = {name: ranges[name][1] for name in self._fewest}
        self.ends = [self._end(0), self._end(1)]

    def _near(self, lengths: Mapping[str, int], batches: Mapping[str, int] | None = None) -> Sizes | None:
        target = {**self.centre, **lengths, **(self._fewest if batches is None else batches)}
        return self._runs.near(target, self.ranges, self.conditions)

    def _end(self, side: int) -> Sizes | None:
        """Returns the least or the greatest sizes, and narrows the ranges to them."""
        example, wanted = self.centre, {name: self.ranges[name][side] for name in self._lengths}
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

    def export_sizes(self, batch: int, rounded: bool = False) -> Iterator[Sizes]:
        """Yields sizes to export at. The second is the greatest: a pattern holds as far as it is seen.

        `rounded` ones are simple shares of the example's, for an exporter that takes no others.
        """
        greatest, found = {name: self.ranges[name][1] for name in self._lengths}, list[Sizes]()
        for turn, shares in enumerate(_ROUND_SHARES):
            if rounded:
                lengths = {
                    name: int(self.centre[name] * share) for name, share in zip(self._lengths, cycle(shares))
                }
                sizes = self._near(lengths, self._batches(batch))
            else:
                sizes = self._near(greatest, self._batches(batch)) if turn == 1 else self.awkward(turn, batch)
            if sizes and sizes not in found:
                found.append(sizes)
                yield sizes

    def all_sizes(self, most: int) -> list[Sizes] | None:
        """Returns all lengths that the source takes, at the least batch. None if there are over `most`."""
        columns = []
        for name in self._lengths:
            low, high = self.ranges[name]
            columns.append(
                list(islice((n for n in range(low, high + 1) if meets(self.conditions, {name: n})), most + 1))
            )
        points = (
            {**self.centre, **self._fewest, **dict(zip(self._lengths, row))} for row in product(*columns)
        )
        found = list(islice((sizes for sizes in points if meets(self.conditions, sizes)), most + 1))
        return None if len(found) > most else [sizes for sizes in found if self._runs.answer(sizes)]

    def awkward(self, turn: int, batch: int) -> Sizes | None:
        """Returns sizes at which a model takes its most general path: unequal, and odd at every stride."""
        chosen, rng = {}, random.Random(turn)
        for index, name in enumerate(self._lengths):
            size, (low, high) = self.centre[name], self.ranges[name]
            unit = min(1 << max((size // 2).bit_length() - 1, 1), 64)
            if turn == 0:
                chosen[name] = size // unit * unit + (1, unit - 1, -3)[index % 3]
            else:
                start, stop = ((size + 1, (size + high) // 2), ((low + size) // 2, size))[(turn + 1) % 2]
                chosen[name] = rng.randint(min(start, stop), stop)
        return self._near(chosen, self._batches(batch))

    def tests(self, strides: Mapping[str, set[int]]) -> list[Sizes]:
        """Returns both ends of the ranges, unequal sides, and sizes of each remainder by the `strides`."""
        targets = [self._near({}, {name: self.centre[name] for name in self._fewest}), *self.ends]
        for name in self._lengths:  # one side at its greatest, and the others at their least
            targets.append(self._near({own: self.ranges[own][own == name] for own in self._lengths}))
        targets.append(self.awkward(9, 1))
        columns = [self._remainder_sizes(name, strides.get(name, set())) for name in self._lengths]
        for index, column in enumerate(columns):
            columns[index] = column[index:] + column[:index]
        for turn, row in enumerate(zip(*columns)):
            batches = {name: min(low + (turn == 0), self._most[name]) for name, low in self._fewest.items()}
            targets.append(self._near(dict(zip(self._lengths, row)), batches))
        return list({tuple(sizes.values()): sizes for sizes in targets if sizes}.values())

    def _remainder_sizes(self, name: str, strides: set[int]) -> list[int]:
        """Returns a few sizes that between them leave as many kinds of remainder as they can."""
        size, (low, high) = self.centre[name], self.ranges[name]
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


def strides_of(inference: Inference) -> dict[str, set[int]]:
    """Returns for each input dim the numbers that the model divides it by: its strides and windows."""
    found: dict[str, set[int]] = defaultdict(set)
    shapes = {value.info.shape for node in inference.model.graph.walk() for value in node.outputs}
    pending: list[Dim] = list({dim for shape in shapes for dim in shape or ()})
    while pending:
        dim = pending.pop()
        for atom in [atom for atoms, _ in getattr(dim, "terms", ()) for atom in atoms]:
            pending += atom.args
            if atom.kind == "floor" and isinstance(atom.args[1], int):
                for name in atom.symbols:
                    found[name].add(atom.args[1])
    return found
