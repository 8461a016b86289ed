"""Ops that reduce axes, or pick from them by value."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import partial, reduce

import numpy as np

from ..dims import Shape
from ..graph import Info, Unknown, dtypes
from . import scalars
from .call import Op
from .lanes import NEW, Lane, along, lane_rule, other_axes, setting
from .properties import describe_op
from .registry import Param, shape_rule

_FOLDS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}
REDUCTIONS = [
    *_FOLDS,
    *[f"Reduce{kind}" for kind in ("Mean", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")],
]


def reduced_axes(op: Op, rank: int) -> list[int]:
    """Those of a Reduce op, an ArgMax or an ArgMin."""
    if op.name.startswith("Arg"):
        return [op.axis(rank)]
    return sorted(set(op.axes(rank))) or ([] if op.attr("noop_with_empty_axes") else list(range(rank)))


def _reduced(op: Op, dims: Shape, axes: Collection[int]) -> Shape:
    if op.attr("keepdims", 1):
        return tuple([1 if axis in axes else dim for axis, dim in enumerate(dims)])
    return tuple([dim for axis, dim in enumerate(dims) if axis not in axes])


describe_op(*REDUCTIONS, traits="reduces sums", inputs="data axis")
describe_op("ReduceMean", traits="reduces sums averages", inputs="data axis")
describe_op("ReduceMax", "ReduceMin", traits="reduces selects", inputs="data axis")
describe_op("ReduceProd", traits="reduces", inputs="data axis")


@shape_rule("ReduceSum", same_type=True, axes=Param(1, 13))
@shape_rule(*REDUCTIONS, same_type=True, axes=Param(1, 18))
def reduction(op: Op, x: Info, _: Info | None = None) -> Info:
    if x.shape is None and not (op.has("axes") or op.attr("keepdims", 1) or op.attr("noop_with_empty_axes")):
        return x.with_shape()
    try:
        axes = reduced_axes(op, x.rank)
    except Unknown:
        if op.attr("keepdims", 1):
            return x.with_shape(*[1 if dim == 1 else op.fresh() for dim in x.dims])
        return Info(x.dtype, op.unknown_shape(x.rank - len(op.sizes("axes"))))
    shape = _reduced(op, x.dims, axes)
    if x.data and op.name in _FOLDS and x.dtype not in dtypes.FLOATS:
        moved = np.moveaxis(scalars.as_array(x.data, x.dims), axes, range(-len(axes), 0))
        fold = partial(scalars.compute, op.facts, _FOLDS[op.name])
        rows = moved.reshape(int(np.prod(shape)), -1)  # type: ignore[arg-type]
        return Info(x.dtype, shape, tuple([scalars.rounded(reduce(fold, row), x.dtype) for row in rows]))
    if (
        x.data == ()
        and op.name in ("ReduceProd", "ReduceSum")
        and x.rank == 1
        and x.dtype in dtypes.INTEGERS
        and axes
    ):
        return Info(x.dtype, shape, (int(op.name == "ReduceProd"),))
    return Info(x.dtype, shape)


describe_op("ArgMax", "ArgMin", traits="reduces finds_positions")


@shape_rule("ArgMax", "ArgMin")
def arg_extreme(op: Op, x: Info) -> Info:
    if x.shape is None:
        return Info(dtypes.INT64)
    axes = reduced_axes(op, x.rank)
    op.at_most(1, x.dims[axes[0]], "an axis that is not empty")
    return Info(dtypes.INT64, _reduced(op, x.dims, axes))


@lane_rule(*REDUCTIONS, "ArgMax", "ArgMin")
def reduction_lanes(op: Op, x: Info, *_: Info | None) -> Iterator[Lane]:
    axes = reduced_axes(op, x.rank)
    if op.name.startswith("Arg"):
        yield along(op, {0: NEW}, NEW, edit=setting(axis=axes[0] + 1))
    elif axes or op.attr("noop_with_empty_axes"):
        yield along(op, {0: NEW}, NEW, edit=setting(axes=tuple([a + 1 for a in axes])) if axes else None)
    for axis in range(x.rank):
        if axis not in axes:
            dropped = 0 if op.attr("keepdims", 1) else sum(other < axis for other in axes)
            yield along(op, {0: axis}, axis - dropped)


describe_op("TopK", traits="finds_positions", inputs="data size", attributes={"k": "size"}, positive=(1,))


@shape_rule("TopK", k=Param(1, 10))
def top_k(op: Op, x: Info, _: Info | None = None) -> list[Info]:
    if x.shape is None:
        return [Info(x.dtype), Info(dtypes.INT64)]
    axis, (count,) = op.axis(x.rank, -1), op.sizes("k")
    count = op.fresh(x.dims[axis]) if count is None else op.size(count)
    op.at_most(count, x.dims[axis], "an axis with at least k elements")
    shape = (*x.dims[:axis], count, *x.dims[axis + 1 :])
    return [Info(x.dtype, shape), Info(dtypes.INT64, shape)]


@lane_rule("TopK")
def top_k_lanes(op: Op, x: Info, *_: Info) -> Iterator[Lane]:
    axis = op.axis(x.rank, -1)
    return other_axes(op, [axis], new=setting(axis=axis + 1))


describe_op("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", traits="sums", inputs="data index weight")


@shape_rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", same_type=True)
def loss(op: Op, scores: Info, labels: Info, _: Info | None = None) -> list[Info]:
    shape = op.same_shape((scores.dims[0], *scores.dims[2:]), labels.dims)
    return [
        Info(scores.dtype, shape if op.attr("reduction") == "none" else ()),
        scores.with_shape(*scores.dims),
    ]


@lane_rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss_lanes(op: Op, *_: Info | None) -> list[Lane]:
    return [along(op, {0: 0, 1: 0})] if op.attr("reduction") == "none" else []
