"""Chooses sizes that one or two models accept."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from ..dims import (
    Condition,
    Dim,
    Domain,
    Expr,
    Shape,
    at_most,
    equal,
    evaluate,
    nearest_sizes,
    substitute,
    symbol,
    symbols_of,
)
from ..graph import Info, Node, dtypes
from .records import CannotCheck, Sizes, Subject, at_sizes

TURNS = 3
"""The turns whose sizes are meant to be awkward. Later ones are round, for models with unstated needs."""
SPARE_TURNS = range(TURNS, TURNS + 4)

_TARGETS = {
    "batch": (2, 3, 1, 1, 1, 1, 1),
    "length": (7, 13, 2, 16, 64, 512, 16000),
    "side": (41, 70, 21, 64, 224, 256, 640),
}
_ABOVE_LEAST = (1.3, 2.2, 0, 0, 0, 0, 0)  # at its least size, a model's inner axes shrink to 1
_HEAVY_ELEMENTS = 1 << 23
_SMALL_SIDE = 12
_MAX_STEPS = 2000
_SCAN_STEPS = 40  # the price of irregular conditions, which are tried size by size
_MAX_CANDIDATES = 48
_LADDER = [step << power for power in range(2, 11) for step in range(8, 16)]


class Space:
    """The sizes that meet the conditions of all `subjects`. Each keeps its own names for its dims."""

    def __init__(self, *subjects: Subject, usual: Mapping[str, int] | None = None) -> None:
        """Sizes stay near the `usual` ones where those are small, since attention costs their square."""
        self._tags: list[dict[str, Expr]] = []
        self._kinds: dict[str, str] = {}
        self._usual: dict[str, int] = {}
        self._conditions: list[Condition] = []
        for side, subject in enumerate(subjects):
            kinds = _kinds(subject)
            tags = {name: symbol(f"{side}:{name}") for name in kinds}
            self._tags.append(tags)
            self._usual |= {tags[name].name: size for name, size in (usual or {}).items() if name in tags}
            self._kinds |= {tags[name].name: kind for name, kind in kinds.items()}
            asked = [c for c in subject.inference.conditions() if c.symbols <= tags.keys()]
            self._conditions += [condition.substituted(tags) for condition in asked]

    def names(self, side: int) -> list[str]:
        return list(self._tags[side])

    def dim(self, side: int, dim: Dim) -> Dim:
        """A dim of one subject, for `where`."""
        return substitute(dim, self._tags[side])

    def where(self, *pairs: tuple[Dim, Dim]) -> Space:
        """The part in which the two dims of each pair are equal."""
        part = copy.copy(self)
        part._conditions = [Condition((equal(a, b),)) for a, b in pairs if a != b] + self._conditions
        return part

    def lighter(self) -> Space:
        """The same sizes, searched from smaller images."""
        part = copy.copy(self)
        part._usual = {name: min(self._usual.get(name, _SMALL_SIDE), _SMALL_SIDE) for name in self._kinds}
        return part

    def fixing(self, side: int, sizes: Mapping[str, int]) -> Space:
        tags = self._tags[side]
        return self.where(*[(tags[name], size) for name, size in sizes.items() if name in tags])

    def choose(self, turn: int = 0) -> list[Sizes] | None:
        """Each subject's sizes, if any are found. Each turn aims at other ones."""
        solved, conditions = _eliminated(self._conditions, list(self._kinds))
        free = {name: kind for name, kind in self._kinds.items() if name not in solved}
        if not all(condition.holds({}) for condition in conditions if not condition.symbols):
            return None
        found = _Search(free, conditions, turn, self._usual).extend({})
        if found is None:
            return None
        found |= {name: evaluate(value, found) for name, value in solved.items()}
        return [{name: found[tag.name] for name, tag in tags.items()} for tags in self._tags]


def _kinds(subject: Subject) -> dict[str, str]:
    kinds: dict[str, str] = {}
    for shape in subject.shapes.values():
        dims = shape or ()
        for axis, dim in enumerate(dims):
            for name in sorted(symbols_of(dim)):
                is_side = len(dims) == 4 and sum(isinstance(other, Expr) for other in dims[1:]) > 1
                is_batch = "batch" in name.lower() or (axis == 0 and len(dims) > 1)
                kinds.setdefault(name, "batch" if is_batch else "side" if is_side else "length")
    return kinds


def _eliminated(conditions: list[Condition], order: list[str]) -> tuple[dict[str, Dim], list[Condition]]:
    """Solves the equations that give one symbol in terms of others."""
    solved: dict[str, Dim] = {}
    while found := next(filter(None, (_solution(condition, order) for condition in conditions)), None):
        name, value = found
        solved = {other: substitute(dim, {name: value}) for other, dim in solved.items()} | {name: value}
        conditions = [condition.substituted({name: value}) for condition in conditions]
        conditions.append(Condition((at_most(0 if isinstance(value, int) else 1, value),)))
    return solved, conditions


def _solution(condition: Condition, order: list[str]) -> tuple[str, Dim] | None:
    if len(condition.options) != 1 or condition.options[0].sign != "==":
        return None
    gap = condition.options[0].left - condition.options[0].right
    found = []
    for name in sorted(symbols_of(gap), key=order.index, reverse=True):
        for value in (symbol(name) - gap, symbol(name) + gap):
            if name not in symbols_of(value):
                found.append((name, value))
    # `total = past + seq` leaves the others free, where `seq = total - past` would not.
    return min(found, key=lambda pair: "-" in str(pair[1]), default=None)


class _Search:
    """Backtracks over the symbols in order, trying first the sizes nearest to a target."""

    def __init__(
        self, kinds: dict[str, str], conditions: list[Condition], turn: int, usual: Mapping[str, int]
    ) -> None:
        self._usual = usual
        self._kinds, self._conditions, self._turn = kinds, conditions, turn
        self._steps = _MAX_STEPS

    def extend(self, sizes: Sizes) -> Sizes | None:
        name = next((name for name in self._kinds if name not in sizes), None)
        if name is None:
            return sizes
        due = [c for c in self._conditions if name in c.symbols and c.symbols <= {name, *sizes}]
        for size in self._candidates(name, [c.substituted(sizes) for c in due], sizes):
            self._steps -= 1
            found = self.extend(sizes | {name: size}) if self._steps > 0 else None
            if found is not None or self._steps <= 0:
                return found
        return None

    def _candidates(self, name: str, conditions: list[Condition], taken: Sizes) -> Iterator[int]:
        least = next(self._accepted(name, conditions, 1, 1), None)
        if least is None:
            return
        kind = self._kinds[name]
        target = _TARGETS[kind][self._turn]
        if kind == "side" and name in self._usual and self._turn < TURNS:
            target = min(target, self._usual[name] + 3 * self._turn + 1)
        if least > 1:
            target = max(target, least + int(min(least, 500) * _ABOVE_LEAST[self._turn]))
        if self._turn < TURNS:  # far enough apart to differ after some strides
            target += target // 2 * (sum(self._kinds[other] == kind for other in taken) % 3)
        near = [*islice(self._accepted(name, conditions, target, 1), len(taken) + 1)]
        near += islice(self._accepted(name, conditions, target - 1, -1), 2)
        if self._turn < TURNS and target > 1:
            # Equal sizes hide swapped axes, and a size of 1 hides nearly everything.
            near.sort(key=lambda size: (size == 1, size > 4 * target, size in taken.values()))
        yield from near
        tried = set(near)
        for start, count in [(least, _MAX_CANDIDATES), *[(size, 1) for size in _LADDER]]:
            found = [*islice(self._accepted(name, conditions, start, 1), count)]
            if not found:
                return
            yield from (size for size in found if size not in tried)
            tried.update(found)

    def _accepted(self, name: str, conditions: Sequence[Condition], size: int, step: int) -> Iterator[int]:
        """The sizes that meet `conditions`, from `size` on, upwards or downwards."""
        while size > 0 and self._steps > 0:
            if not all(condition.holds({name: size}) for condition in conditions):
                self._steps -= _SCAN_STEPS * (Domain.of(name, conditions) is None)
                around = nearest_sizes(conditions, {name: size}).get(name, [])
                size = next((other for other in around if (other - size) * step > 0), 0)
            if size:
                yield size
                size += step


def size_at(dim: Dim | None, sizes: Mapping[str, int]) -> int | None:
    """None for a size that depends on more than `sizes`."""
    with suppress(KeyError, ZeroDivisionError):
        return None if dim is None else evaluate(dim, sizes)
    return None


def shape_at(shape: Shape | None, sizes: Mapping[str, int]) -> tuple[int, ...] | None:
    known = [size for dim in shape or () if (size := size_at(dim, sizes)) is not None]
    return tuple(known) if shape is not None and len(known) == len(shape) else None


class Footprint:
    """Tells from the inferred shapes whether a run would fit in memory."""

    def __init__(self, subject: Subject) -> None:
        graph = subject.model.graph
        self._tensors: dict[tuple[int, Shape | None], Node | str] = {
            (value.info.dtype, value.info.shape): node for node in graph.walk() for value in node.outputs
        }
        self._tensors |= {(v.info.dtype, v.info.shape): f'the input "{v.name}"' for v in graph.feeds}

    def is_heavy(self, sizes: Mapping[str, int]) -> bool:
        return any(math.prod(shape_at(shape, sizes) or ()) > _HEAVY_ELEMENTS for _, shape in self._tensors)

    def require_room(self, sizes: Mapping[str, int]) -> None:
        limit = _memory() // 3  # an op holds its inputs and its output at once
        for (dtype, shape), maker in self._tensors.items():
            dims = shape_at(shape, sizes) or ()
            needed = math.prod(dims) * dtypes.BITS.get(dtype, 32) // 8
            if needed > limit:
                raise CannotCheck(
                    f"a run{at_sizes(sizes)} would not fit in memory: {maker} holds "
                    f"{Info(dtype, dims)}, which takes {needed / 1e9:,.0f} GB"
                )


def _memory() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):  # Windows
        return 16 << 30
