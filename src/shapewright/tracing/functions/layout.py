"""The same elements in another shape or order. Most of these are views."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...dialects import Reshape
from ...dims import Shape, at_most, equal, product
from ...errors import ShapeError
from ...graph import Value
from ..arrays import Traced
from ..dispatch import FUNCTIONS, traces
from ..memory import Layout, Lens
from ..operands import (
    array_of,
    axes_of,
    axis_of,
    dims_of,
    is_sequence,
    replaced,
    require_option,
    shape_of,
    sizes_of,
    value_of,
)
from ..tape import build, tape


def regrouped(x: Traced, shape: Shape) -> Traced:
    lens = Lens(
        lambda base: build().reshape(base, shape), lambda base, new: build().reshape(new, shape_of(base))
    )
    return x.view_by(lens, x.layout)


def view_or_copy(x: Traced, value: Value, layout: Layout) -> Traced:
    """For where NumPy's choice depends on strides that are not known."""
    result = Traced(value, layout)
    x.memory.may_overlap(result.memory)
    return result


@traces(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Traced:
    require_option("order", order, "C", "F")
    x, pattern = array_of(a), dims_of(shape)
    if order == "F":
        return transpose(reshape(transpose(x), pattern[::-1], copy=copy))
    target = tuple(map(tape().simple, Reshape(pattern).infer(x.dims, tape().facts)))
    if copy:
        return Traced(build().reshape(x.value, target))
    if x.layout is Layout.DENSE or [d for d in target if d != 1] == [d for d in x.dims if d != 1]:
        return regrouped(x, target)
    return view_or_copy(x, build().reshape(x.value, target), x.layout)


@traces(np.ravel)
def ravel(a: Any, order: str = "C") -> Traced:
    require_option("order", order, "C", "F")
    x = array_of(a) if order == "C" else transpose(a)
    if x.layout is Layout.DENSE:
        return regrouped(x, (product(x.dims),))
    return view_or_copy(x, flatten(x), Layout.DENSE)


@traces(np.ndarray.flatten, blank=True)
def flatten(a: Any, order: str = "C") -> Value:
    require_option("order", order, "C", "F")
    x = value_of(a if order == "C" else transpose(a))
    return build().reshape(x, (product(shape_of(x)),))


@traces(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Traced:
    x = array_of(a)
    if axis is None:
        axis = [index for index, dim in enumerate(x.dims) if tape().branch(equal(dim, 1))]
    axes = axes_of(axis, x.ndim)
    for index in axes:
        tape().require(equal(x.dims[index], 1), "a size of 1 to squeeze")
    return regrouped(x, tuple([dim for index, dim in enumerate(x.dims) if index not in axes]))


@traces(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Traced:
    x = array_of(a)
    rank, dims = x.ndim + (len(axis) if is_sequence(axis) else 1), iter(x.dims)
    axes = axes_of(axis, rank)
    return regrouped(x, tuple([1 if index in axes else next(dims) for index in range(rank)]))


def at_least(rank: int, *arrays: Any) -> Any:
    results = []
    for x in map(array_of, arrays):
        dims = (1,) * (min(rank, 2) - x.ndim) + x.dims
        results.append(x if x.ndim >= rank else regrouped(x, dims + (1,) * (rank - len(dims))))
    return results[0] if len(results) == 1 else tuple(results)


FUNCTIONS |= {getattr(np, f"atleast_{rank}d"): partial(at_least, rank) for rank in (1, 2, 3)}


@traces(np.transpose)
def transpose(a: Any, axes: Any = None) -> Traced:
    x = array_of(a)
    order: Sequence[int] = range(x.ndim)[::-1] if axes is None else axes_of(axes, x.ndim)
    if len(order) != x.ndim:
        raise ShapeError(f"needs each of the {x.ndim} axes once")
    back = np.argsort(order).tolist()
    lens = Lens(lambda base: build().transpose(base, order), lambda _, new: build().transpose(new, back))
    return x.view_by(lens, x.layout if list(order) == sorted(order) else Layout.ANY)


@traces(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Traced:
    first, second = axis_of(axis1, a.ndim), axis_of(axis2, a.ndim)
    return transpose(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@traces(np.matrix_transpose)
def matrix_transpose(x: Any) -> Traced:
    return swapaxes(x, -1, -2)


@traces(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Traced:
    moves = dict(zip(axes_of(destination, a.ndim), axes_of(source, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moves.values())
    return transpose(a, [moves[axis] if axis in moves else next(others) for axis in range(a.ndim)])


@traces(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    axes = axes_of(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if index in axes else 1) for index in range(m.ndim)])]


FUNCTIONS |= {np.flipud: partial(flip, axis=0), np.fliplr: partial(flip, axis=1)}


@traces(np.rot90)
def rot90(m: Any, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    flipped = flip(m, [(), axes[1], axes, axes[0]][k % 4])
    return swapaxes(flipped, *axes) if k % 2 else flipped


def stretched(value: Value, shape: Shape) -> Value:
    """`value` broadcast to `shape`, one way only."""
    dims = shape_of(value)
    if len(dims) > len(shape):
        raise ShapeError(f"cannot broadcast rank {len(dims)} to rank {len(shape)}")
    for dim, wanted in zip(dims[::-1], shape[::-1]):
        if dim not in (1, wanted):
            tape().facts.require(equal(dim, wanted), equal(dim, 1), what="sizes that broadcast")
    # Where the wanted size is a number, `Builder.expand` would take a 1 for "as it is".
    result = build().expand(value, shape)
    if result is not value:
        result.info = result.info.regrouped(shape)
    return result


@traces(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Traced:
    return array_of(array).view_by(Lens(partial(stretched, shape=sizes_of(shape)), None), Layout.ANY)


def common_shape(shapes: Sequence[Shape]) -> Shape:
    return tape().inference.call(build().graph.sink, ()).broadcast(*shapes)


@traces(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Traced, ...]:
    arrays = list(map(array_of, args))
    shape = common_shape([x.dims for x in arrays])
    return tuple([x if x.dims == shape else broadcast_to(x, shape) for x in arrays])


@traces(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Traced:
    axes = range(x.ndim) if axis is None else [axis_of(each, x.ndim) for each in np.atleast_1d(axis)]

    def read(value: Value) -> Value:
        for index, width in zip(axes, sizes_of(window_shape), strict=True):
            size, rank = shape_of(value)[index], value.info.rank
            tape().require(at_most(width, size), "a window that fits its axis")
            starts = build().reshape(build().arange(0, size - width + 1), (size - width + 1, 1))
            windows = build().op(
                "Gather", value, build().op("Add", starts, build().arange(0, width)), axis=index
            )
            value = build().transpose(windows, (*replaced(tuple(range(rank + 1)), index + 1), index + 1))  # type: ignore[arg-type]
        return value

    return array_of(x).view_by(Lens(read, None), Layout.ANY)
