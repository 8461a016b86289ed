"""Which neighbouring axes can be merged, and how a Transpose is done in steps. Plain integers only."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, pairwise, permutations
from typing import NamedTuple, TypeAlias

Sizes: TypeAlias = tuple[int, ...]
Groups: TypeAlias = tuple[range, ...]
"""For each new axis, the old ones that it holds."""
Kinds: TypeAlias = tuple[Hashable, ...]
"""What an op does along each axis. Only axes of one kind can merge."""

FREE = None
"""The kind of an axis along which the op works independently."""
LEAST_RANK = 4
"""Any Transpose can be done in steps of this rank."""


def merged(shape: Sequence[int], groups: Groups) -> Sizes:
    return tuple([math.prod(shape[group.start : group.stop]) for group in groups])


def _partitions(rank: int, most: int) -> Iterator[Groups]:
    """Every way to cut `rank` axes into at most `most` groups, the finest first."""
    for count in range(min(rank, most), 0, -1):
        for cuts in combinations(range(1, rank), count - 1):
            yield tuple([range(start, stop) for start, stop in pairwise((0, *cuts, rank))])


class Grouping(NamedTuple):
    groups: Groups
    shapes: tuple[Sizes, ...]
    """Of each operand before its axes merge: larger than its own where it must be expanded first."""

    def place(self, axis: int) -> int:
        """Returns the new axis that holds an old one."""
        return next(index for index, group in enumerate(self.groups) if axis in group)


@lru_cache(maxsize=1024)
def _groupings(shapes: tuple[Sizes, ...], kinds: Kinds, rank: int) -> list[Grouping]:
    """The groupings that expand the fewest elements, those with the shortest axes first."""
    full = [next((size for size in sizes if size != 1), 1) for sizes in zip(*shapes)]
    found: list[tuple[int, Grouping]] = []
    for groups in _partitions(len(kinds), rank):
        counting = [[a for a in group if kinds[a] is not FREE or full[a] != 1] for group in groups]
        if any(len({kinds[axis] for axis in axes}) > 1 for axes in counting):
            continue
        grown = [list(shape) for shape in shapes]
        for axes in counting:
            for shape in grown:
                if len(axes) > 1 and any(shape[axis] != 1 for axis in axes):
                    for axis in axes:
                        shape[axis] = full[axis]
        added = sum(math.prod(new) + 1 for new, old in zip(grown, shapes) if tuple(new) != old)
        found.append((added, Grouping(groups, tuple(map(tuple, grown)))))
    least = min((added for added, _ in found), default=0)
    best = [grouping for added, grouping in found if added == least]
    return sorted(best, key=lambda grouping: sorted(merged(full, grouping.groups), reverse=True))


def group_axes(
    shapes: Sequence[Sizes], kinds: Kinds, rank: int, held: Sequence[Collection[Sizes]] = ()
) -> Grouping | None:
    """Returns a way to give operands of equal rank at most `rank` axes, or None if their kinds forbid it.

    `held` has the shapes in which each operand exists already. Those are preferred.
    """

    def reshapes(grouping: Grouping) -> int:
        return sum(merged(shape, grouping.groups) not in own for shape, own in zip(grouping.shapes, held))

    if not kinds:
        return Grouping((), tuple(shapes))
    return min(_groupings(tuple(shapes), kinds, rank), key=reshapes, default=None)


def plain_view(shape: Sizes, rank: int) -> Sizes:
    """Returns `shape` with at most `rank` axes, each as short as can be."""
    return merged(shape, _groupings((shape,), (FREE,) * len(shape), rank)[0].groups) if shape else shape


class Move(NamedTuple):
    """`x.reshape(shape).transpose(perm)`."""

    shape: Sizes
    perm: Sizes


def _runs(shape: Sequence[int], places: Sequence[int]) -> tuple[list[int], list[int]]:
    """Merges the neighbours that stay neighbours. `places` says where each axis must end up."""
    ranks = {place: index for index, place in enumerate(sorted(places))}
    sizes, firsts = list[int](), list[int]()
    for axis, (size, place) in enumerate(zip(shape, places)):
        if axis and ranks[place] == ranks[places[axis - 1]] + 1:
            sizes[-1] *= size
        else:
            sizes.append(size)
            firsts.append(place)
    return sizes, firsts


@lru_cache(maxsize=1024)
def transpose_moves(shape: Sizes, perm: Sizes, rank: int) -> list[Move]:
    """Returns the steps of at most `rank` axes that do a Transpose. Each joins the most neighbours."""
    long = [axis for axis, size in enumerate(shape) if size != 1]
    sizes, places = _runs([shape[axis] for axis in long], [perm.index(axis) for axis in long])
    moves = []
    while len(sizes) > rank:
        options = []
        for groups in _partitions(len(sizes), LEAST_RANK):
            for order in permutations(range(len(groups))):
                axes = [axis for index in order for axis in groups[index]]
                after = _runs([sizes[axis] for axis in axes], [places[axis] for axis in axes])
                options.append(((len(after[0]), len(groups)), Move(merged(sizes, groups), order), after))
        _, move, (sizes, places) = min(options, key=lambda option: option[0])
        moves.append(move)
    if len(sizes) > 1:
        moves.append(Move(tuple(sizes), tuple([places.index(place) for place in sorted(places)])))
    return moves


def refined(move: Move, shape: Sizes) -> Move | None:
    """Returns the same move on a tensor of `shape`, if that only splits the move's axes further."""
    groups, axis = [], 0
    for size in move.shape:
        first = axis
        while axis < len(shape) and math.prod(shape[first:axis]) != size:
            axis += 1
        groups.append(range(first, axis))
    groups[-1] = range(groups[-1].start, len(shape))
    if merged(shape, tuple(groups)) != move.shape:
        return None
    return Move(shape, tuple([axis for index in move.perm for axis in groups[index]]))
