"""Convolutions and pools: ops that slide a window over the spatial axes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..dims import Dim, Expr, Shape, product
from ..errors import ShapeError
from ..graph import Info, dtypes
from .call import Op
from .lanes import Lane, along, lane_rule, leading
from .properties import describe_op
from .registry import Param, cost_rule, microsoft, shape_rule

CONVOLUTIONS = {
    **dict.fromkeys(["Conv", "ConvInteger", "DeformConv", *microsoft("FusedConv NhwcConv NhwcFusedConv")], 1),
    **dict.fromkeys(["QLinearConv", *microsoft("QLinearConv")], 3),
}
"""Each with the index of its weight."""
POOLS = ["MaxPool", "AveragePool", "LpPool", *microsoft("QLinearAveragePool NhwcMaxPool")]
GLOBAL_POOLS = ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", *microsoft("QLinearGlobalAveragePool")]


class Window(NamedTuple):
    """The geometry along one spatial axis."""

    kernel: Dim
    stride: int
    dilation: int
    before: int
    after: int
    same: bool
    """Whether `auto_pad` picks the padding from the size. `before` and `after` are then 0."""

    @property
    def reach(self) -> Dim:
        return (self.kernel - 1) * self.dilation + 1


def windows(op: Op) -> list[Window]:
    """One for each spatial axis of a convolution, a transposed one or a pool."""
    kernel: Shape = op.ints("kernel_shape")
    if not kernel:
        weight = op.input(CONVOLUTIONS.get(op.name, 1)).dims
        kernel = weight[1:-1] if op.name == "com.microsoft.NhwcConv" else weight[2:]
    return windows_of(op, kernel)


def windows_of(op: Op, kernel: Shape) -> list[Window]:
    count, auto = len(kernel), op.attr("auto_pad") or "NOTSET"
    strides, dilations = op.ints("strides") or (1,) * count, op.ints("dilations") or (1,) * count
    pads = (auto == "NOTSET" and op.ints("pads")) or (0,) * (2 * count)
    if not count or not len(strides) == len(dilations) == count or len(pads) != 2 * count:
        raise ShapeError(f"has strides, dilations or pads that do not fit its {count} spatial axes")
    if min(strides + dilations) < 1:
        raise ShapeError("has a stride or a dilation below 1")
    same = auto.startswith("SAME")
    return list(map(Window, kernel, strides, dilations, pads, pads[count:], [same] * count))


def is_channels_last(op: Op) -> bool:
    return "Nhwc" in op.name or bool(op.attr("channels_last"))


def _channels_first(op: Op, dims: Shape) -> Shape:
    if len(dims) < 3:
        raise ShapeError(f"needs an input of rank 3 or more, not {len(dims)}")
    return (dims[0], dims[-1], *dims[1:-1]) if is_channels_last(op) else dims


def _laid_out(op: Op, batch: Dim, channels: Dim, sizes: list[Dim]) -> Shape:
    return (batch, *sizes, channels) if is_channels_last(op) else (batch, channels, *sizes)


def _through_max(op: Op, size: Dim, rising: Callable[[Dim], Dim]) -> Dim:
    """f(max(a, b)) as max(f(a), f(b)), so that a chain of pools gives `max(height//32, 1)`."""
    size = op.facts.simplify(size)
    if isinstance(size, Expr) and size.atom and size.atom.kind == "max":
        return op.facts.max(*map(rising, size.atom.args))
    return rising(size)


def positions(op: Op, size: Dim, window: Window) -> Dim:
    """How many times a convolution's window fits."""
    if window.same:
        op.at_most(1, size, "an axis that is not empty")
        return _through_max(op, size, lambda size: (size + (window.stride - 1)) // window.stride)
    least = window.reach - window.before - window.after
    op.at_most(least, size, "a padded axis as long as the kernel")
    return _through_max(op, size, lambda size: (size + (window.stride - least)) // window.stride)


describe_op(*CONVOLUTIONS, traits="convolves", inputs="data weight...", attributes={"pads": "size"})
describe_op(
    "DeformConv", traits="convolves", inputs="data weight data weight data", attributes={"pads": "size"}
)
describe_op(
    *microsoft("FusedConv NhwcFusedConv"),
    traits="convolves",
    inputs="data weight weight term",
    attributes={"pads": "size"},
)


@shape_rule(*CONVOLUTIONS)
def conv(op: Op, x: Info, *rest: Info | None) -> Info:
    axes = windows(op)
    batch, channels, *sizes = _channels_first(op, op.shape_of(x, len(axes) + 2))
    weight = op.shape_of(op.input(CONVOLUTIONS[op.name]), len(axes) + 2)
    per_group = weight[-1 if op.name == "com.microsoft.NhwcConv" else 1]
    op.equal(channels, per_group * op.attr("group", 1), "as many channels as its weight takes")
    shape = _laid_out(op, batch, weight[0], [positions(op, *pair) for pair in zip(sizes, axes)])
    if op.name == "DeformConv":
        for index in 2, 4:
            if (field := op.optional(index)) is not None:
                dims = op.shape_of(field, len(shape))
                op.same_shape((dims[0], *dims[2:]), (shape[0], *shape[2:]))
    dtype = op.input(7).dtype if CONVOLUTIONS[op.name] == 3 else x.dtype
    return Info(dtypes.INT32 if op.name == "ConvInteger" else dtype, shape)


@lane_rule(*CONVOLUTIONS)
def conv_lanes(op: Op, *_: Info | None) -> list[Lane]:
    data = (0, 2, 4) if op.name == "DeformConv" else (0, 3) if "Fused" in op.name else (0,)
    return [along(op, dict.fromkeys(data, 0))]


@cost_rule(*CONVOLUTIONS)
def conv_cost(op: Op, *_: Info | None) -> Dim:
    return product(op.outputs[0].dims) * product(op.input(CONVOLUTIONS[op.name]).dims[1:])


describe_op(
    "ConvTranspose",
    traits="convolves",
    inputs="data weight weight",
    attributes={"pads": "size", "output_shape": "size", "output_padding": "size"},
)


@shape_rule("ConvTranspose")
def conv_transpose(op: Op, x: Info, weight: Info, _: Info | None = None) -> Info:
    axes = windows(op)
    batch, channels, *sizes = op.shape_of(x, len(axes) + 2)
    taken, per_group, *_kernel = op.shape_of(weight, len(axes) + 2)
    op.equal(channels, taken, "as many channels as its weight takes")
    extras = op.ints("output_padding") or (0,) * len(axes)
    spread: list[Dim] = []
    for size, window, extra in zip(sizes, axes, extras, strict=True):
        full = (size - 1) * window.stride + window.reach + extra
        cropped = full - window.before - window.after
        spread.append(op.facts.min(full, size * window.stride) if window.same else cropped)
    asked = op.ints("output_shape")[-len(axes) :]
    for size, window, wanted in zip(sizes, axes, asked):
        op.at_most(wanted, size * window.stride + window.reach - 1, "an input that fills its output_shape")
    spread = list(asked) or spread
    for size in spread:
        op.at_most(1, size, "an output that is not empty")
    return x.with_shape(batch, per_group * op.attr("group", 1), *spread)


@lane_rule("ConvTranspose")
def conv_transpose_lanes(op: Op, x: Info, *_: Info | None) -> Iterator[Lane]:
    spatial = op.ints("output_shape")[2 - x.rank :]
    yield along(op, {0: 0}, edit=(lambda _: {"output_shape": spatial}) if spatial else None)


@cost_rule("ConvTranspose")
def conv_transpose_cost(op: Op, x: Info, weight: Info, *_: Info | None) -> Dim:
    return product(x.dims) * product(weight.dims[1:])


def _pooled(op: Op, size: Dim, window: Window) -> Dim:
    op.at_most(1, size, "an axis that is not empty")
    facts, stride = op.facts, window.stride

    if window.same:
        most = positions(op, size, window)
        is_strict = op.name == "MaxPool" or (op.name == "AveragePool" and op.opset < 19)
        if is_strict and facts.upper(window.kernel) < stride:
            # onnxruntime rejects the negative padding that a long stride leads to
            op.at_most(size, (most - 1) * stride + window.kernel, "a last window that reaches the end")
        # onnxruntime leaves the dilation out of the padding, and ONNX does not.
        return most if window.reach == window.kernel else op.fresh(most)

    def count(size: Dim) -> Dim:
        slack = size + (window.before + window.after - window.reach)
        if op.attr("ceil_mode"):  # a last window that would start in the padding is dropped
            return facts.min(
                (slack + stride - 1) // stride + 1, (size + window.before + stride - 1) // stride
            )
        if stride == 1 or facts.lower(slack) >= 0:
            return slack // stride + 1
        # onnxruntime's division truncates, so a window that hangs over the end can still count.
        hanging = 1 if facts.lower(slack) > -stride else facts.min((slack + stride - 1) // stride + 1, 1)
        return facts.max(slack // stride + 1, hanging)

    pooled = _through_max(op, size, count)
    op.at_most(0, pooled, "a padded axis that reaches the kernel")
    return facts.simplify(pooled)


_WINDOW = dict.fromkeys(["pads", "kernel_shape", "strides"], "size")
describe_op(*POOLS, traits="pools", attributes=_WINDOW)
describe_op(
    "AveragePool",
    *microsoft("QLinearAveragePool"),
    traits="pools averages",
    inputs="data quantization...",
    attributes=_WINDOW,
)


@shape_rule(*POOLS)
def pool(op: Op, x: Info, *_: Info | None) -> list[Info]:
    axes = windows(op)
    batch, channels, *sizes = _channels_first(op, op.shape_of(x, len(axes) + 2))
    op.at_most(1, channels, "channels")
    shape = _laid_out(op, batch, channels, [_pooled(op, *pair) for pair in zip(sizes, axes)])
    return [Info(x.dtype, shape), Info(dtypes.INT64, shape)]


describe_op(*GLOBAL_POOLS, traits="pools reduces")
describe_op(
    "GlobalAveragePool",
    *microsoft("QLinearGlobalAveragePool"),
    traits="pools reduces averages",
    inputs="data quantization...",
)


@shape_rule(*GLOBAL_POOLS, same_type=True)
def global_pool(op: Op, x: Info, *_: Info) -> Info:
    batch, channels, *sizes = _channels_first(op, x.dims)
    for size in sizes:
        op.at_most(1, size, "an axis that is not empty")
    return Info(x.dtype, _laid_out(op, batch, channels, [1] * len(sizes)))


@lane_rule(*POOLS, *GLOBAL_POOLS)
def pool_lanes(op: Op, x: Info, *_: Info | None) -> Iterator[Lane]:
    # MaxPool's indices count through the whole tensor.
    if not any(value.uses for value in op.node.outputs[1:]):
        yield along(op, {0: 0})
        channels = x.rank - 1 if is_channels_last(op) else 1
        yield along(op, {0: channels}, channels)


describe_op("MaxUnpool", inputs="data index size")


@shape_rule("MaxUnpool", same_type=True, output_shape=Param(2))
def max_unpool(op: Op, x: Info, indices: Info, _: Info | None = None) -> Info:
    if op.has("output_shape"):
        return Info(x.dtype, op.requested("output_shape"))
    axes = windows(op)
    batch, channels, *sizes = op.same_shape(op.shape_of(x, len(axes) + 2), indices.dims)
    spread = [(size - 1) * w.stride - w.before - w.after + w.kernel for size, w in zip(sizes, axes)]
    return x.with_shape(batch, channels, *spread)


describe_op("Col2Im", inputs="data size size")


@shape_rule("Col2Im", same_type=True, image_shape=Param(1), block_shape=Param(2))
def col2im(op: Op, x: Info, *_: Info) -> Info:
    batch, stacked, columns = op.shape_of(x, 3)
    image, block = op.requested("image_shape"), op.requested("block_shape")
    blocks = product([positions(op, *pair) for pair in zip(image, windows_of(op, block), strict=True)])
    op.equal(columns, blocks, "one column for each block")
    op.multiple(stacked, product(block), "whole blocks")
    return x.with_shape(batch, stacked // product(block), *image)


lane_rule("Col2Im")(leading(0))
