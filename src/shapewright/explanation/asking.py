"""The sizes that a user asks about, as values of named dims."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..dims import Condition, Dim, Expr, nearest_sizes, substitute, symbols_of
from ..errors import UsageError
from ..inference import Inputs, Shapes, asked_shapes, names_in, substituted, unnamed_dim, wanted_shapes
from ..inference.specs import asked_dims
from .naming import Axis, Naming


class Question(NamedTuple):
    wanted: Shapes
    general: Shapes
    """As `wanted`, with a name for each number that the file does not itself fix."""
    sizes: dict[str, int]
    """The numbers for which those names stand."""
    unfixed: list[Axis]
    """The axes that the file fixes at another size."""
    late: dict[str, int]
    """Values for sizes that are known only at run time."""


def question(
    naming: Naming,
    inputs: Inputs | None,
    dims: Mapping[str, Any] | Sequence[str] | None,
    opaque: Collection[str],
) -> Question:
    """A dim answers to our name for it, and to the file's."""
    asked = {
        key: tuple(
            [
                old if new is None else substitute(new, naming.aliases)
                for new, old in zip(shape, naming.named[key] or [None] * len(shape))
            ]
        )
        for key, shape in asked_shapes(inputs, naming.in_file).items()
    }
    known = [*names_in(wanted_shapes(naming.named, asked)), *naming.aliases, *opaque]
    given: dict[str, Dim] = {}
    for name, size in asked_dims(dims, known).items():
        ours, size = str(naming.aliases.get(name, name)), substitute(size, naming.aliases)
        if given.setdefault(ours, size) != size:
            raise UsageError(f'the dim "{ours}" is given two different sizes', hint="give it once")
    late = {name: size for name, size in given.items() if name in opaque and isinstance(size, int)}
    given = {name: size for name, size in given.items() if name not in opaque}
    freed = {*names_in(asked), *symbols_of(*given.values())}
    wanted = wanted_shapes(naming.named, asked, given)
    wanted = substituted(wanted, {name: size for name, size in naming.baked.items() if name not in freed})
    return _generalised(naming, wanted, late)


def _generalised(naming: Naming, wanted: Shapes, late: dict[str, int]) -> Question:
    values: dict[str, int] = {}
    for key, shape in wanted.items():
        for name, size in zip(naming.named[key] or (), shape or ()):
            if isinstance(name, Expr) and name.name and isinstance(size, int):
                values.setdefault(name.name, size)
    unchanged = {name: size for name, size in naming.baked.items() if values.get(name) == size}
    taken, unfixed = {*names_in(naming.named), *names_in(wanted)}, []
    general: Shapes = {}
    for key, shape in wanted.items():
        dims = list(shape or ())
        for axis, size in enumerate(dims):
            ours, own = (side[axis] if side else None for side in (naming.named[key], naming.own[key]))
            if isinstance(own, int) and own != size:
                unfixed.append((key, axis))
            if ours is not None and substitute(ours, values) == size:
                dims[axis] = substitute(ours, unchanged)
            elif isinstance(size, int) and size != own:
                # Runtimes let two axes of one name differ, so this one gets a name of its own.
                dims[axis] = unnamed_dim(key, axis, taken)
                values[str(dims[axis])] = size
        general[key] = None if shape is None else tuple(dims)
    sizes = {name: values[name] for name in names_in(general) if name in values}
    return Question(wanted, general, sizes, unfixed, late)


def all_hold(conditions: Sequence[Condition], sizes: Mapping[str, int]) -> bool:
    """Of the conditions that `sizes` decide."""
    return all(c.holds(sizes) for c in conditions if c.symbols <= sizes.keys())


def closest(
    conditions: Sequence[Condition], sizes: Mapping[str, int], kept: Collection[str] = ()
) -> dict[str, int]:
    """`sizes`, moved one dim at a time until they meet `conditions`, as far as that can."""
    moved = dict(sizes)
    for _ in range(2 * len(moved)):
        moves = [
            (abs(size - moved[name]), -order, name, size)
            for order, (name, near) in enumerate(nearest_sizes(conditions, moved).items())
            for size in near
            if name not in kept
        ]
        if not moves:
            break
        *_, name, moved[name] = min(moves)
    return moved
