"""Ops that keep their input's shape but mix values along some axes: norms, Softmax, running sums."""

from __future__ import annotations

from collections.abc import Iterator

from ..dims import Dim, product
from ..graph import Info, dtypes
from .call import Op, normal_axis
from .lanes import NEW, Lane, along, lane_rule, leading, other_axes, setting
from .properties import describe_op
from .registry import Param, microsoft, shape_rule
from .scalars import rounded

SOFTMAXES = ["Softmax", "LogSoftmax", "Hardmax", *microsoft("QLinearSoftmax")]
LAYER_NORMS = ["LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"]
SKIP_NORMS = microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization")


describe_op(*SOFTMAXES, traits="softmax averages", inputs="data quantization...")
describe_op("LpNormalization", "LRN", "MeanVarianceNormalization", traits="normalizes")


@shape_rule(*SOFTMAXES, "LpNormalization", "LRN", "MeanVarianceNormalization")
def same_shape(op: Op, x: Info, *_: Info | None) -> Info:
    return Info(x.dtype, x.shape)


def softmax_axes(op: Op, rank: int) -> range:
    """Before opset 13, every axis from `axis` on is flattened into one."""
    if op.attr("opset", op.opset) >= 13:
        axis = op.axis(rank, -1)
        return range(axis, axis + 1)
    return range(op.axis(rank, -1 if op.node.domain else 1), rank)


@lane_rule(*SOFTMAXES)
def softmax_lanes(op: Op, x: Info, *_: Info | None) -> Iterator[Lane]:
    busy = softmax_axes(op, x.rank)
    return other_axes(op, busy, new=setting(axis=busy.start + 1))


@lane_rule("LpNormalization")
def lp_norm_lanes(op: Op, x: Info) -> Iterator[Lane]:
    axis = op.axis(x.rank, -1)
    return other_axes(op, [axis], new=setting(axis=axis + 1))


@lane_rule("MeanVarianceNormalization")
def mean_variance_lanes(op: Op, x: Info) -> Iterator[Lane]:
    axes = op.axes(x.rank, (0, 2, 3))
    return other_axes(
        op, axes or range(x.rank), new=setting(axes=tuple([a + 1 for a in axes])) if axes else None
    )


describe_op("CumSum", "LogCumSumExp", traits="accumulates sums", inputs="data axis")
describe_op("CumProd", traits="accumulates", inputs="data axis")


@shape_rule("CumSum", "CumProd", "LogCumSumExp", axis=Param(1))
def running(op: Op, x: Info, *_: Info) -> Info:
    if x.data is None or x.rank != 1 or op.name != "CumSum" or op.attr("reverse") or not x.known:
        return Info(x.dtype, x.shape)
    if x.dtype not in dtypes.INTEGERS:
        return Info(x.dtype, x.shape)
    ends = range(len(x.data)) if op.attr("exclusive") else range(1, len(x.data) + 1)
    return Info(x.dtype, x.shape, tuple([rounded(sum(x.data[:end]), x.dtype) for end in ends]))  # type: ignore[arg-type]


@lane_rule("CumSum", "CumProd", "LogCumSumExp")
def running_lanes(op: Op, x: Info, *_: Info) -> Iterator[Lane]:
    axis = op.axis(x.rank)
    return other_axes(op, [axis], new=setting(axis=axis + 1))


def _per_channel(op: Op, channels: Dim, parameters: tuple[Info, ...]) -> None:
    for parameter in parameters:
        if parameter.shape is not None and len(parameter.shape) == 1:
            op.equal(channels, parameter.shape[0], "one parameter for each channel")


describe_op(
    "BatchNormalization",
    "InstanceNormalization",
    "GroupNormalization",
    traits="normalizes",
    inputs="data weight...",
)


@shape_rule("BatchNormalization", "InstanceNormalization")
def channel_norm(op: Op, x: Info, *parameters: Info) -> list[Info]:
    if x.shape is not None and x.rank > 1 and op.attr("spatial", 1):
        _per_channel(op, x.shape[1], parameters)
    return [Info(x.dtype, x.shape), *[Info(parameters[-1].dtype, parameters[-1].shape)] * 4]


@lane_rule("BatchNormalization")
def batch_norm_lanes(op: Op, x: Info, *_: Info) -> Iterator[Lane]:
    if op.output_count == 1 and not op.attr("training_mode"):
        yield from other_axes(op, [1] if op.attr("spatial", 1) else range(1, x.rank))


@shape_rule("GroupNormalization")
def group_norm(op: Op, x: Info, *parameters: Info) -> Info:
    if x.shape is not None:
        op.multiple(x.shape[1], op.integer("num_groups"), "channels that split into its groups")
        if op.opset >= 21:
            _per_channel(op, x.shape[1], parameters)
    return Info(x.dtype, x.shape)


describe_op(
    *microsoft("GroupNorm SkipGroupNorm"), traits="normalizes", inputs="data weight weight term weight"
)


@shape_rule(*microsoft("GroupNorm SkipGroupNorm"))
def fused_group_norm(op: Op, x: Info, gamma: Info, beta: Info, *_: Info | None) -> list[Info]:
    dims = op.shape_of(x, 4)
    _per_channel(op, dims[-1 if op.attr("channels_last", 1) else 1], (gamma, beta))
    return [Info(x.dtype, dims)] * 2


lane_rule("InstanceNormalization", "GroupNormalization", "LRN", *microsoft("GroupNorm"))(leading(0))
lane_rule(*microsoft("SkipGroupNorm"))(leading(0, 3))


describe_op(*LAYER_NORMS, traits="normalizes", inputs="data weight weight")


@shape_rule(*LAYER_NORMS)
def layer_norm(op: Op, x: Info, scale: Info, bias: Info | None = None) -> list[Info]:
    dtype = x.dtype if op.name == "LayerNormalization" else scale.dtype
    stash = op.attr("stash_type", dtypes.FLOAT)
    if x.shape is None:
        return [Info(dtype), Info(stash), Info(stash)]
    axis = op.axis(x.rank, -1)
    for parameter in scale, bias:
        if parameter is not None and parameter.shape is not None:
            op.stretch(parameter.shape[-x.rank :], x.shape)
    statistics = Info(stash, x.shape[:axis] + (1,) * (x.rank - axis))
    return [Info(dtype, x.shape), statistics, statistics]


@lane_rule(*LAYER_NORMS)
def layer_norm_lanes(op: Op, x: Info, *parameters: Info | None) -> Iterator[Lane]:
    first = op.axis(x.rank, -1)
    for axis in range(NEW, first):
        places = {i: axis - x.rank + p.rank for i, p in enumerate(parameters, 1) if p is not None}
        varied = {i: place for i, place in places.items() if place >= 0 and op.input(i).dims[place] != 1}
        edit = setting(axis=first - x.rank) if axis == NEW else None
        yield along(op, {0: axis, **varied}, axis, broadcasts=tuple(varied), edit=edit)


describe_op(*SKIP_NORMS, traits="normalizes", inputs="term term weight...")


@shape_rule(*SKIP_NORMS, same_type=True)
def skip_norm(op: Op, x: Info, skip: Info, gamma: Info, *_: Info | None) -> list[Info]:
    op.equal(x.dims[-1], product(gamma.dims), "one parameter for each channel")
    op.same_shape(x.dims[-2:], skip.dims[-2:])
    op.stretch(skip.dims[:-2], x.dims[:-2])
    statistics = Info(dtypes.FLOAT, (*x.dims[:-1], 1))
    return [Info(x.dtype, x.shape), statistics, statistics, Info(x.dtype, x.shape)]


@lane_rule(*SKIP_NORMS)
def skip_norm_lanes(op: Op, x: Info, skip: Info, *_: Info | None) -> Iterator[Lane]:
    for axis in range(NEW if x.rank == 2 else 0, x.rank - 1):
        outermost = axis == x.rank - 3
        yield along(op, {0: axis, 1: axis - x.rank + skip.rank}, axis, broadcasts=(1,) if outermost else ())


describe_op("Trilu", *microsoft("Trilu"), traits="moves_elements", inputs="data position")


@shape_rule("Trilu", *microsoft("Trilu"), k=Param(1))
def trilu(op: Op, x: Info, _: Info | None = None) -> Info:
    if x.shape is not None:
        normal_axis(-2, x.rank)
    return Info(x.dtype, x.shape)


@lane_rule("Trilu", *microsoft("Trilu Inverse"), "Det")
def matrix_lanes(op: Op, x: Info, *_: Info | None) -> Iterator[Lane]:
    return other_axes(op, [x.rank - 2, x.rank - 1], new=setting())


describe_op("Det", *microsoft("Inverse"))


@shape_rule("Det", *microsoft("Inverse"), same_type=True)
def square_matrices(op: Op, x: Info) -> Info:
    op.equal(x.dims[normal_axis(-2, x.rank)], x.dims[-1], "square matrices")
    return Info(x.dtype, x.dims[:-2] if op.name == "Det" else x.dims)
