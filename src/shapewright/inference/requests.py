"""Turns what a user asks for into a shape for every input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..dims import Dim, Expr, Shape, substitute
from ..errors import UsageError
from .signature import unnamed_dim
from .specs import Asked, asked_dims

Shapes = dict[str, Shape | None]


def names_in(shapes: Mapping[str, Sequence[Dim | None] | None]) -> list[str]:
    """The symbols, by first appearance."""
    dims = dict.fromkeys([dim for shape in shapes.values() for dim in shape or ()])
    return list({name: None for dim in dims if isinstance(dim, Expr) for name in sorted(dim.symbols)})


def substituted(shapes: Mapping[str, Shape | None], values: Mapping[str, Dim]) -> Shapes:
    return {
        name: None if shape is None else tuple([substitute(dim, values) for dim in shape])
        for name, shape in shapes.items()
    }


def wanted_shapes(
    current: Mapping[str, Shape | None],
    asked: Mapping[str, Asked],
    dims: Mapping[str, Any] | Sequence[str] | None = None,
) -> Shapes:
    """An input that is not `asked` for follows the others in the dims that it shares with them."""
    taken = {*names_in(current), *names_in(asked)}
    shapes: Shapes = {}
    meanings: dict[str, set[Dim]] = {}
    for name, shape in asked.items():
        old = current[name] or (0,) * len(shape)
        new = [
            dim if dim is not None else was if isinstance(was, Expr) else unnamed_dim(name, axis, taken)
            for axis, (dim, was) in enumerate(zip(shape, old))
        ]
        shapes[name] = tuple(new)
        for dim, was in zip(new, old):
            if isinstance(was, Expr) and was.name and dim != was:
                meanings.setdefault(was.name, set()).add(dim)
    shared = {name: next(iter(found)) for name, found in meanings.items() if len(found) == 1}
    shapes = {**substituted(current, shared), **shapes}
    sizes = asked_dims(dims, dict.fromkeys([*names_in(shapes), *meanings]))
    for name, found in meanings.items():
        if name in sizes and name not in names_in(shapes) and sizes[name] not in found:
            raise UsageError(
                f'the dim "{name}" is given the size {sizes[name]}, and another by an input\'s shape',
                hint="give it once",
            )
    try:
        shapes = substituted(shapes, sizes)
    except ZeroDivisionError:
        raise UsageError("the sizes given make an input's dim divide by zero") from None
    for name, result in shapes.items():
        if any(isinstance(dim, int) and dim < 0 for dim in result or ()):
            raise UsageError(f'the sizes given make a dim of "{name}" negative')
    return shapes
