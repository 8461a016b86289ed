"""Any chain of regroupings and transposes that cuts axes evenly is one Reshape, Transpose and Reshape."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from ..dims import Dim, Shape, product
from ..dims.factors import quotient, take_axis
from ..graph import Node

Perm = tuple[int, ...]


class Step(NamedTuple):
    """A Transpose if it has a `perm`, else a regrouping. `shape` is its result."""

    shape: Shape
    perm: tuple[int, ...] | None = None


class View(NamedTuple):
    """`x.reshape(sizes).transpose(perm)`, of the lowest rank: no size is 1, and no two axes move together."""

    sizes: Shape
    perm: tuple[int, ...]


Factor = tuple[tuple[int, ...], Dim]
"""A part of an axis: a key that sorts the parts into their first order, and its size."""


def perm_of(transpose: Node) -> Perm:
    return tuple(transpose.attrs.get("perm") or range(transpose.input(0).info.rank)[::-1])


def step_of(node: Node) -> Step:
    return Step(node.outputs[0].info.dims, perm_of(node) if node.op == "Transpose" else None)


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def is_in_order(shape: Shape, perm: Perm) -> bool:
    """Returns whether a Transpose of `shape` moves only axes of size 1, and so no element."""
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def scatters(perm: Perm) -> bool:
    """Returns whether runtimes transpose element by element: the last axis moves, and not just one axis."""
    if perm[-1] == len(perm) - 1:
        return False
    others = [[axis for axis in perm if axis != moved] for moved in (perm[-1], len(perm) - 1)]
    return all(rest != sorted(rest) for rest in others)


def _cut(factor: Factor, outer: Dim, inner: Dim) -> tuple[Factor, Factor]:
    return ((*factor[0], 0), outer), ((*factor[0], 1), inner)


def _grouped(factors: list[Factor], shape: Shape) -> list[list[Factor]] | None:
    """Returns the factors of each axis of `shape`, cut where they must be. None if no cut is even."""
    waiting, groups = deque(factors), []
    for size in shape:
        group, fits = take_axis(waiting, size, itemgetter(1), _cut)
        if not fits:
            return None
        groups.append(group)
    return None if waiting else groups


def _own_axes(shape: Shape) -> list[list[Factor]]:
    return [[] if size == 1 else [((axis,), size)] for axis, size in enumerate(shape)]


def _fused(factors: list[Factor]) -> list[Factor]:
    """Joins neighbours that were neighbours at first, so that they can be cut afresh."""
    places = {key: place for place, key in enumerate(sorted([key for key, _ in factors]))}
    runs: list[Factor] = []
    for index, (key, size) in enumerate(factors):
        if index and places[key] == places[factors[index - 1][0]] + 1:
            runs[-1] = runs[-1][0], runs[-1][1] * size
        else:
            runs.append((key, size))
    return runs


def view_of(source: Shape, steps: Sequence[Step]) -> View | None:
    if 0 in source:
        return None if any(step.perm for step in steps) else View((), ())
    factors: list[Factor] = []
    shape = source
    for step in steps:
        if step.perm is not None:
            # Elements in their first order may be regrouped in any way.
            groups = _grouped(factors, shape) if len(factors) > 1 else _own_axes(shape)
            if groups is None:
                return None
            factors = _fused([factor for axis in step.perm for factor in groups[axis]])
        shape = step.shape
    if not factors and (total := product(source)) != 1:
        return View((total,), (0,))
    order = sorted(factors, key=itemgetter(0))
    return View(tuple([size for _, size in order]), tuple(map(order.index, factors)))


def _whole_axes(sizes: Shape, shape: Shape) -> list[list[int]] | None:
    """The axes of `shape` that make up each of `sizes`, if none lies across two."""
    groups: list[list[int]] = [[] for _ in sizes]
    index, rest = 0, sizes[0]
    for axis, dim in enumerate(shape):
        if rest == 1 and dim != 1 and index + 1 < len(sizes):
            index, rest = index + 1, sizes[index + 1]
        left = quotient(rest, dim)
        if left is None:
            return None
        groups[index].append(axis)
        rest = left
    return groups if rest == 1 and index == len(sizes) - 1 else None


def spellings(source: Shape, view: View, shape: Shape) -> list[list[Step]]:
    """The short chains that take `source` through `view` to `shape`."""
    if len(view.sizes) < 2:
        return [[Step(shape)] if shape != source else []]
    moved = tuple([view.sizes[axis] for axis in view.perm])
    ways = [(view.sizes, view.perm)]
    if groups := _whole_axes(view.sizes, source):
        ways.append(
            (source, _matched(source, [axis for group in view.perm for axis in groups[group]], shape))
        )
    if groups := _whole_axes(moved, shape):
        axes = [axis for group in range(len(moved)) for axis in groups[view.perm.index(group)]]
        ways.append((tuple([shape[axis] for axis in axes]), tuple(map(axes.index, range(len(axes))))))
    chains = []
    for before, perm in ways:
        after = tuple([before[axis] for axis in perm])
        first = [] if before == source else [Step(before)]
        last = [] if after == shape else [Step(shape)]
        chains.append([*first, Step(after, perm), *last])
    return chains


def _matched(source: Shape, perm: list[int], shape: Shape) -> tuple[int, ...]:
    """`perm`, with the axes of size 1 put where `shape` has them if that gives `shape`."""
    ones = [axis for axis in range(len(source)) if source[axis] == 1][::-1]
    others = [axis for axis in perm if source[axis] != 1][::-1]
    if len(shape) != len(source) or [source[axis] for axis in others[::-1]] != [d for d in shape if d != 1]:
        return tuple(perm)
    return tuple([(ones if dim == 1 else others).pop() for dim in shape])
