"""Convs side by side or one after another that are one Conv, as when a network is re-parameterised."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...builder.constants import derived
from ...builder.editing import sole_producer
from ...graph import Array, Node, Tensor, Value, dtypes
from ...ops.windows import Window
from ..channels import AFFINE, Filter, affine_of, bias_for, filter_of, is_tame, may_be_pointwise
from ..rewrite_builder import RewriteBuilder
from ..table import rewrite


class _Branch(NamedTuple):
    """One term of a sum, as a convolution."""

    weight: Tensor
    bias: Array
    windows: list[Window]


@rewrite("Add", "Sub", after=["Conv"])
def merge_branches(build: RewriteBuilder, node: Node) -> Value | None:
    """Conv(x, v) + Conv(x, w) == Conv(x, v + w), where one kernel fits in the other; x itself is one too."""
    signs = 1.0, 1.0 if node.op == "Add" else -1.0
    for own, other in (0, 1), (1, 0):
        conv, term = sole_producer(node.input(own), "Conv"), node.input(other)
        if conv is None or term is conv.output or not _reads(term, conv.input(0)):
            continue
        wide = filter_of(build, conv)
        for branch in _branches(build, term, wide) if term.info.dims == conv.output.info.dims else ():
            place = _place(branch.windows, wide.windows)
            if place is not None:
                return _summed(build, wide, branch, place, (signs[own], signs[other]))
    return None


def _reads(term: Value, x: Value) -> bool:
    return term is x or term.producer in x.uses


def _branches(build: RewriteBuilder, term: Value, wide: Filter) -> Iterator[_Branch]:
    """Yields `term` as a convolution of the input of `wide`, in the same groups, if it is one."""
    x = wide.node.input(0)
    if term is x:
        yield _diagonal(wide, np.ones(1), np.zeros(1))
    elif (conv := sole_producer(term, "Conv")) and conv.input(0) is x:
        narrow = filter_of(build, conv)
        if narrow.groups == wide.groups:
            yield _Branch(narrow.weight, narrow.bias(), narrow.windows)
    elif (step := sole_producer(term, *AFFINE)) and (affine := affine_of(build, step)):
        scale = np.ones(1) if affine.scale is None else affine.scale
        if affine.x is x and is_tame(affine.scale, affine.shift):
            yield _diagonal(wide, scale, np.zeros(1) if affine.shift is None else affine.shift)


def _diagonal(wide: Filter, scale: Array, shift: Array) -> _Branch:
    """Returns the convolution that scales and shifts each channel."""
    channels, per_group = wide.weight.shape[:2]
    shape = (channels, per_group, *[1] * len(wide.windows))

    def weight() -> Array:
        rows = np.tile(np.eye(per_group, dtype=np.float32), (wide.groups, 1))
        return (rows * scale[:, None]).astype(np.float32).reshape(shape)

    return _Branch(
        Tensor(dtypes.FLOAT, shape, weight), shift, [Window(1, 1, 1, 0, 0, False)] * len(shape[2:])
    )


def _place(narrow: list[Window], wide: list[Window]) -> tuple[slice, ...] | None:
    """Returns the taps of the wide kernel that read the same elements as the narrow one."""
    taps = [slice(None)] * 2
    for small, large in zip(narrow, wide):
        before, after = large.before - small.before, large.after - small.after
        if small.stride != large.stride or (small.kernel != 1 and small.dilation != large.dilation):
            return None
        if min(before, after) < 0 or before % large.dilation or before + small.reach + after != large.reach:
            return None
        taps.append(slice(before // large.dilation, before // large.dilation + small.kernel))
    return tuple(taps)


def _summed(
    build: RewriteBuilder, wide: Filter, narrow: _Branch, place: tuple[slice, ...], signs: tuple[float, float]
) -> Value:
    def add(large: Array, small: Array) -> Array:
        total = large * np.float32(signs[0])
        total[place] += small * np.float32(signs[1])
        return total

    weight = derived(dtypes.FLOAT, wide.weight.shape, add, wide.weight, narrow.weight)
    bias = wide.bias() * signs[0] + narrow.bias * signs[1]
    return _conv(build, wide, wide.node.input(0), weight, bias)


def _conv(build: RewriteBuilder, like: Filter, x: Value, weight: Tensor, bias: Array) -> Value:
    stored = build.constant(weight, like.node.input(1).name)
    has_bias = bias.any() or like.node.optional_input(2)
    return build.like(like.node, x, stored, bias_for(build, like.node, bias) if has_bias else None)


@rewrite("Conv", after=["Conv"])
def merge_layers(build: RewriteBuilder, node: Node) -> Value | None:
    """Conv(Conv(x, v), w) == Conv(x, w @ v), where one of the two is 1x1 and the product is no larger."""
    before = sole_producer(node.input(0), "Conv")
    if before is None or not (may_be_pointwise(node) or may_be_pointwise(before)):
        return None
    if node.attrs.get("group", 1) != 1 or before.attrs.get("group", 1) != 1:
        return None
    first, second = filter_of(build, before), filter_of(build, node)
    # The second one's padding would gain the bias of the first.
    if not second.is_pointwise and (not first.is_pointwise or (second.is_padded and first.bias().any())):
        return None
    wide = first if second.is_pointwise else second
    shape = (second.weight.shape[0], first.weight.shape[1], *wide.weight.shape[2:])
    if np.prod(shape) > first.weight.size + second.weight.size:
        return None

    def multiply(v: Array, w: Array) -> Array:
        return np.moveaxis(np.tensordot(w, v, (1, 0)), w.ndim - 1, 1).reshape(shape)

    bias = second.bias()
    if first.bias().any():
        bias = (
            bias + second.weight.array().reshape(len(bias), first.weight.shape[0], -1).sum(2) @ first.bias()
        )
    weight = derived(dtypes.FLOAT, shape, multiply, first.weight, second.weight)
    return _conv(build, wide, before.input(0), weight, bias)
