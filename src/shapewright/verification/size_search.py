"""Finds sizes that meet some conditions, near targets that are likely to show a fault."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from ..dims import Condition, Dim, Domain, at_most, evaluate, nearest_sizes, symbol, symbols_of
from .records import Sizes

ROUNDS = 3
"""The rounds whose sizes are meant to be awkward. Later ones are round, for models with unstated needs."""
SPARE_ROUNDS = range(ROUNDS, ROUNDS + 4)

_TARGETS = {
    "batch": (2, 3, 1, 1, 1, 1, 1),
    "length": (7, 13, 2, 16, 64, 512, 16000),
    "side": (41, 70, 21, 64, 224, 256, 640),
}
_ABOVE_LEAST = (1.3, 2.2, 0, 0, 0, 0, 0)  # at its least size, a model's inner axes shrink to 1
_RECENT = 8
_MAX_STEPS = 2000
_SCAN_STEPS = 40  # the price of irregular conditions, which are tried size by size
_MAX_CANDIDATES = 48
_LADDER = [step << power for power in range(2, 11) for step in range(8, 16)]


class Problem(NamedTuple):
    """Conditions from which the equations have been taken."""

    kinds: dict[str, str]
    """The symbols that are still free, each a "batch", a "side" or a "length"."""
    conditions: list[Condition]
    solved: list[tuple[str, Dim]]
    """Each in terms of the free symbols and the later solved ones."""

    def solve(self, number: int, usual: Mapping[str, int]) -> Sizes | None:
        """Returns sizes near the targets of round `number`, or None if none are found."""
        if not all(condition.holds({}) for condition in self.conditions if not condition.symbols):
            return None
        found = _Search(self.kinds, self.conditions, number, usual).run()
        if found is not None:
            for name, value in reversed(self.solved):
                found[name] = evaluate(value, found)
        return found


def reduced(kinds: dict[str, str], given: Sequence[Condition]) -> Problem:
    """Solves the equations that give one symbol in terms of others."""
    order = {name: position for position, name in enumerate(kinds)}
    conditions, solved = list(given), []
    holding: dict[str, dict[int, None]] = defaultdict(dict)
    for index, condition in enumerate(conditions):
        for name in condition.symbols:
            holding[name][index] = None
    pending = deque(range(len(conditions)))
    while pending:
        found = _solution(conditions[pending.popleft()], order)
        if found is None:
            continue
        name, value = found
        solved.append(found)
        conditions.append(Condition((at_most(0 if isinstance(value, int) else 1, value),)))
        for index in (*holding.pop(name), len(conditions) - 1):
            conditions[index] = conditions[index].substituted({name: value})
            pending.append(index)
            for other in conditions[index].symbols:
                holding[other][index] = None
    gone = dict(solved)
    free = {name: kind for name, kind in kinds.items() if name not in gone}
    return Problem(free, list(dict.fromkeys(conditions)), solved)


def _solution(condition: Condition, order: Mapping[str, int]) -> tuple[str, Dim] | None:
    if len(condition.options) != 1 or condition.options[0].sign != "==":
        return None
    gap = condition.options[0].left - condition.options[0].right
    found = []
    for name in sorted(symbols_of(gap), key=order.__getitem__, reverse=True):
        for value in (symbol(name) - gap, symbol(name) + gap):
            if name not in symbols_of(value):
                found.append((name, value))
    # `total = past + seq` leaves the others free, where `seq = total - past` would not.
    return min(found, key=lambda pair: "-" in str(pair[1]), default=None)


class _Search:
    """Backtracks over the symbols in order, trying first the sizes nearest to a target."""

    def __init__(
        self, kinds: dict[str, str], conditions: list[Condition], number: int, usual: Mapping[str, int]
    ) -> None:
        self._kinds, self._round, self._usual = kinds, number, usual
        self._steps = _MAX_STEPS + len(kinds)
        order = {name: position for position, name in enumerate(kinds)}
        self._due: dict[str, list[Condition]] = defaultdict(list)
        """Each condition, under the last of its symbols."""
        for condition in conditions:
            if condition.symbols:
                self._due[max(condition.symbols, key=order.__getitem__)].append(condition)
        self._places: dict[str, int] = {}
        """How many symbols of its kind come before each."""
        counts: Counter[str] = Counter()
        for name, kind in kinds.items():
            self._places[name] = counts[kind]
            counts[kind] += 1

    def run(self) -> Sizes | None:
        names = list(self._kinds)
        sizes: Sizes = {}
        untried: list[Iterator[int]] = []
        while len(sizes) < len(names):
            name = names[len(sizes)]
            if len(untried) == len(sizes):
                due = [condition.substituted(sizes) for condition in self._due[name]]
                untried.append(self._candidates(name, due, list(islice(reversed(sizes.values()), _RECENT))))
            size = next(untried[-1], None)
            self._steps -= 1
            if self._steps <= 0 or (size is None and not sizes):
                return None
            if size is None:
                untried.pop()
                sizes.popitem()
            else:
                sizes[name] = size
        return sizes

    def _candidates(self, name: str, conditions: list[Condition], recent: list[int]) -> Iterator[int]:
        least = next(self._accepted(name, conditions, 1, 1), None)
        if least is None:
            return
        kind = self._kinds[name]
        target = _TARGETS[kind][self._round]
        if kind == "side" and name in self._usual and self._round < ROUNDS:
            target = min(target, self._usual[name] + 3 * self._round + 1)
        if least > 1:
            target = max(target, least + int(min(least, 500) * _ABOVE_LEAST[self._round]))
        if self._round < ROUNDS:  # far enough apart to differ after some strides
            target += target // 2 * (self._places[name] % 3)
        near = [*islice(self._accepted(name, conditions, target, 1), len(recent) + 1)]
        near += islice(self._accepted(name, conditions, target - 1, -1), 2)
        if self._round < ROUNDS and target > 1:
            # Equal sizes hide swapped axes, and a size of 1 hides nearly everything.
            near.sort(key=lambda size: (size == 1, size > 4 * target, size in recent))
        yield from near
        tried = set(near)
        for start, count in [(least, _MAX_CANDIDATES), *[(size, 1) for size in _LADDER]]:
            found = [*islice(self._accepted(name, conditions, start, 1), count)]
            if not found:
                return
            yield from (size for size in found if size not in tried)
            tried.update(found)

    def _accepted(self, name: str, conditions: Sequence[Condition], size: int, step: int) -> Iterator[int]:
        """Yields the sizes that meet `conditions`, from `size` on, upwards or downwards."""
        while size > 0 and self._steps > 0:
            if not all(condition.holds({name: size}) for condition in conditions):
                self._steps -= _SCAN_STEPS * (Domain.of(name, conditions) is None)
                around = nearest_sizes(conditions, {name: size}).get(name, [])
                size = next((other for other in around if (other - size) * step > 0), 0)
            if size:
                yield size
                size += step
