"""The rules of the ops that look elements up, or replace them, by index."""

from __future__ import annotations

import math

import numpy as np

from ...builder.constants import dense
from ...graph import Node, Value, dtypes
from .groupings import Sizes
from .rules import lowers
from .views import Held, Views, kinds_of


def _flat(views: Views, indices: Held) -> Value:
    return views.view(indices, (math.prod(indices.shape),) if indices.shape else ())


@lowers("Gather")
def gather(views: Views, node: Node) -> list[Held]:
    table, indices = views.operand(node, 0), views.operand(node, 1)
    axis = views.call(node).axis(len(table.shape))
    (view,), grouping = views.fitted([table], kinds_of(len(table.shape), [axis]))
    return views.like(node, {0: view, 1: _flat(views, indices)}, axis=grouping.place(axis))


@lowers("OneHot")
def one_hot(views: Views, node: Node) -> list[Held]:
    indices = views.operand(node, 0)
    axis = views.call(node).axis(len(indices.shape) + 1, -1)
    sides = [math.prod(side) for side in (indices.shape[:axis], indices.shape[axis:]) if side]
    return views.like(node, {0: views.view(indices, sides)}, axis=min(axis, 1))


def _linear(views: Views, indices: Held, sizes: Sizes, lead: Sizes) -> Value:
    """Returns each tuple of `indices` into axes of `sizes` as one index, in the shape `[*lead, 1]`."""
    build = views.build
    limits = np.array(sizes, np.int64)
    strides = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)
    if len(sizes) == 1:
        return views.view(indices, (*lead, 1))
    if (tensor := dense(indices.first)) is not None:
        tuples = tensor.array().reshape(*lead, len(sizes))
        return build.constant(
            (np.where(tuples < 0, tuples + limits, tuples) * strides).sum(-1, keepdims=True)
        )
    given = build.cast(views.view(indices, (*lead, len(sizes))), dtypes.INT64)
    is_negative = build.cast(build.op("Less", given, np.array(0, np.int64)), dtypes.INT64)
    positive = build.op("Add", given, build.op("Mul", is_negative, limits))
    return build.op("ReduceSum", build.op("Mul", positive, strides), axes=(len(lead),))


@lowers("GatherND")
def gather_nd(views: Views, node: Node) -> list[Held]:
    table, indices = views.operand(node, 0), views.operand(node, 1)
    shared = views.call(node).integer("batch_dims", 0)
    stop = shared + indices.shape[-1]
    batch = (math.prod(table.shape[:shared]),) if shared else ()
    view = views.view(table, (*batch, math.prod(table.shape[shared:stop]), math.prod(table.shape[stop:])))
    linear = _linear(views, indices, table.shape[shared:stop], (*batch, math.prod(indices.shape[shared:-1])))
    return views.like(node, {0: view, 1: linear}, batch_dims=len(batch) or None)


@lowers("ScatterND")
def scatter_nd(views: Views, node: Node) -> list[Held]:
    x, indices, updates = (views.operand(node, index) for index in range(3))
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    rest = math.prod(x.shape[depth:])
    operands = [
        views.view(x, (math.prod(x.shape[:depth]), rest)),
        _linear(views, indices, x.shape[:depth], (count,)),
        views.view(updates, (count, rest)),
    ]
    return views.like(node, dict(enumerate(operands)))
