"""Lets the inputs that a request leaves out follow the others, wherever the graph ties their dims."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import combinations

from ..dims import Dim, Expr, substitute, symbol, symbols_of
from ..graph import Graph, downstream, upstream
from ..inference import Inference, Shapes, names_in


def tied_dims(inference: Inference) -> dict[str, dict[Dim, bool]]:
    """Returns the sizes that some node needs each input dim to equal, and whether a 1 would do instead."""
    ties: dict[str, dict[Dim, bool]] = {}
    inputs = inference.facts.order.keys()
    for condition in inference.facts.conditions.values():
        if len(condition.symbols) < 2 or not condition.symbols <= inputs:
            continue
        equalities = [option for option in condition.options if 1 not in (option.left, option.right)]
        if len(equalities) != 1 or equalities[0].sign != "==":
            continue
        gap = equalities[0].left - equalities[0].right
        for name in symbols_of(gap):
            for rest in (symbol(name) - gap, symbol(name) + gap):
                if name not in symbols_of(rest):
                    own = ties.setdefault(name, {})
                    own[rest] = own.get(rest, True) and len(condition.options) > 1
    return ties


def following_dims(
    ties: Mapping[str, Mapping[Dim, bool]],
    changes: Mapping[str, Dim],
    left_out: list[str],
    named: Collection[str],
) -> dict[str, Dim]:
    """Returns the new value of each dim in `left_out` that is tied to dims with `changes`.

    A dim that the file has `named` does not follow a 1 that it would broadcast against.
    """
    found: dict[str, Dim] = {}
    while True:
        known, before = {**changes, **found}, len(found)
        for name in left_out:
            for size, broadcasts in ties.get(name, {}).items():
                if name in found or not symbols_of(size) <= known.keys():
                    continue
                value = substitute(size, known)
                is_size = isinstance(value, Expr) or value >= 0
                if is_size and not (broadcasts and value == 1 and name in named):
                    found[name] = value
        if len(found) == before:
            return found


def following_numbers(graph: Graph, current: Shapes, wanted: Shapes, asked: Collection[str]) -> Shapes:
    """Returns new shapes for the inputs left out that hold a number which the request changes elsewhere.

    The sum of two such numbers follows too, as a mask's length does. An input that shares no output
    with those asked for does not follow.
    """
    changes: dict[int, list[Dim]] = {}
    for key in asked:
        for old, new in zip(current[key] or (), wanted[key] or ()):
            if isinstance(old, int) and old != new and new not in changes.get(old, []):
                changes.setdefault(old, []).append(new)
    for (a, new_a), (b, new_b) in combinations(list(changes.items()), 2):
        changes.setdefault(a + b, [new_a[0] + new_b[0]])
    changes.pop(1, None)  # a 1 broadcasts, so it ties nothing
    reached = downstream(graph, [value for value in graph.feeds if value.name in asked])
    related = upstream(reached.intersection(graph.outputs))
    found: Shapes = {}
    for value in graph.feeds:
        shape = wanted[value.name] or ()
        if value.name not in asked and value in related and not changes.keys().isdisjoint(shape):
            found[value.name] = tuple([_follower(shape, axis, changes) for axis in range(len(shape))])
    return found


def _follower(shape: tuple[Dim, ...], axis: int, changes: Mapping[int, list[Dim]]) -> Dim:
    """Equal numbers, such as the two sides of a square, follow in their order."""
    size = shape[axis]
    if not isinstance(size, int) or size not in changes:
        return size
    return changes[size][min(shape[:axis].count(size), len(changes[size]) - 1)]


def changed_names(current: Shapes, wanted: Shapes) -> dict[str, Dim]:
    """Returns what the file's named dims become, where that is something else."""
    return {
        old.name: new
        for key, shape in current.items()
        for old, new in zip(shape or (), wanted[key] or ())
        if isinstance(old, Expr) and old.name and old != new
    }


def unchanged_names(current: Shapes, wanted: Shapes, asked: Collection[str]) -> list[str]:
    """Returns the file's dims that stay as they are, and that no input asked for has."""
    taken = {*changed_names(current, wanted), *names_in({key: wanted[key] for key in asked})}
    kept = set(names_in(wanted)) - taken
    return [name for name in names_in(current) if name in kept]
