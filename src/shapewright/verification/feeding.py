"""Checks the arrays that a user gives against a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..dims import Dim, format_shape, symbol
from ..errors import UsageError
from ..graph import Array, Graph, Info, Value, dtypes
from .differences import is_inexact
from .records import Feeds, Sizes, Subject
from .sizes import Space


def conformed(graph: Graph, given: Mapping[str, Any], source: str) -> Feeds:
    """`given` in the inputs' own element types. Names and ranks are checked, but not sizes."""
    inputs = {value.name: value for value in graph.inputs}
    takes = "the model takes " + (", ".join(f'"{value.name}"' for value in graph.feeds) or "no inputs")
    for name in given:
        if name not in inputs:
            raise UsageError(f'{source} has "{name}", which is no input of the model', hint=takes)
    for value in graph.feeds:
        if value.name not in given and "optional" not in _known(value).container:
            raise UsageError(f'{source} lacks the input "{value.name}"', hint=takes)
    return {name: _conformed(inputs[name], content, source) for name, content in given.items()}


def _known(value: Value) -> Info:
    """What is known of an input, whether or not the model has been inferred."""
    if value.info.dtype or value.declared is None:
        return value.info
    dtype, dims, container = value.declared
    shape = tuple(dim if isinstance(dim, int) else symbol(dim or "?") for dim in dims or ())
    return Info(dtype, None if dims is None else shape, container=container)


def _conformed(value: Value, content: Any, source: str) -> Any:
    info, what = _known(value), f'"{value.name}" in {source}'
    if info.container == "other" or not info.dtype or (content is None and "optional" in info.container):
        return content
    if "sequence" in info.container:
        return [_cast(item, info.dtype, what) for item in content]
    array = _cast(content, info.dtype, what)
    if info.shape is not None and array.ndim != len(info.shape):
        raise UsageError(
            f"{what} has the shape {format_shape(array.shape)}, "
            f"but the model takes {format_shape(info.shape)}",
            hint="add the batch axis" if array.ndim == len(info.shape) - 1 else "",
        )
    return array


def _cast(content: Any, dtype: int, what: str) -> Array:
    """Rounds floats to the model's precision; any other change of a value is an error."""
    wanted = dtypes.to_numpy(dtype)
    try:
        array = np.asarray(content)
    except ValueError:
        raise UsageError(f"{what} is not an array: its rows differ in length") from None
    if array.dtype == wanted:
        return array
    if array.dtype.kind in "US" and dtype == dtypes.STRING:
        return (np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array).astype(
            object
        )
    if dtype != dtypes.STRING and (array.dtype.kind in "biuf" or "float" in array.dtype.name):
        with np.errstate(all="ignore"):
            cast = array.astype(wanted)
        if np.array_equal(*((np.isfinite(cast), np.isfinite(array)) if is_inexact(cast) else (cast, array))):
            return cast
    raise UsageError(
        f"{what} holds {array.dtype.name} values that do not fit the model's {dtypes.name_of(dtype)}"
    )


def matching(space: Space, side: int, subject: Subject, feeds: Feeds) -> Space | None:
    """The part of `space` in which the subject's inputs have the shapes of `feeds`."""
    pairs: list[tuple[Dim, Dim]] = []
    for name, shape in subject.shapes.items():
        if shape is not None:
            if name not in feeds or np.ndim(feeds[name]) != len(shape):
                return None
            pairs += [(space.dim(side, dim), size) for dim, size in zip(shape, np.shape(feeds[name]))]
    return space.where(*pairs)


def sizes_of(subject: Subject, feeds: Feeds) -> Sizes | None:
    """The sizes at which the subject takes `feeds`, if it does."""
    space = matching(Space(subject), 0, subject, feeds)
    chosen = space and space.choose()
    return chosen[0] if chosen else None
