"""Finds inputs that use one name for sizes that the graph needs to differ, as an image and its state do."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress

from ..dims import Expr
from ..graph import Model
from ..ops import has_trait
from .failures import NodeError
from .requests import Shapes, names_in
from .run import allowed_sizes, infer
from .signature import declare, input_shapes, unnamed_dim


def separate_shared_names(model: Model) -> None:
    """Gives such dims names of their own, if the model can take an image only then."""
    shapes = input_shapes(model)
    uses = Counter(name for shape in shapes.values() for name in set(_inner_names(shape)))
    shared = [name for name, count in uses.items() if count > 1]
    if not shared or not any(
        has_trait(node, "convolves", "pools", "resamples") for node in model.graph.walk()
    ):
        return
    open_now = _open_names(model, shapes, shared)
    if len(open_now) == len(shared):
        return
    separate = _separated(shapes, shared)
    if _open_names(model, separate, shared) > open_now:
        declare(model, infer(model, separate).facts.opaque)


def _inner_names(shape: tuple[object, ...] | None) -> list[str]:
    """Returns the names of a shape of maps, but for that of its first axis."""
    dims = shape[1:] if shape and len(shape) > 2 else ()
    return [dim.name for dim in dims if isinstance(dim, Expr) and dim.name]


def _open_names(model: Model, shapes: Shapes, names: list[str]) -> set[str]:
    """Returns those of `names` that may be as large as one likes, when the model is given `shapes`."""
    with suppress(NodeError):
        inference = infer(model.copy(), shapes)
        return {name for name in names if allowed_sizes(inference, name).high is None}
    return set()


def _separated(shapes: Shapes, shared: list[str]) -> Shapes:
    """Returns `shapes` in which only the first input that has each shared name keeps it."""
    taken, owners = set(names_in(shapes)), dict[str, str]()
    separate: Shapes = {}
    for key, shape in shapes.items():
        dims = list(shape or ())
        for axis, dim in enumerate(dims):
            if (
                axis
                and isinstance(dim, Expr)
                and dim.name in shared
                and owners.setdefault(dim.name, key) != key
            ):
                dims[axis] = unnamed_dim(key, axis, taken)
        separate[key] = None if shape is None else tuple(dims)
    return separate
