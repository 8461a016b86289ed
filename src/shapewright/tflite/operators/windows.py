"""Ops on maps. The file has channels last and ONNX has them second, so each sits between two Transposes."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from ...graph import Value
from ..edit import Edit, updates
from ..file import Operator
from ..view import Call, Unsupported, presents

_SAME = 0
_POOLS = {"AVERAGE_POOL_2D": "AveragePool", "MAX_POOL_2D": "MaxPool", "L2_POOL_2D": "LpPool"}
_RESIZES = {"RESIZE_BILINEAR": "linear", "RESIZE_NEAREST_NEIGHBOR": "nearest"}
_BLOCKS = {"DEPTH_TO_SPACE": "DepthToSpace", "SPACE_TO_DEPTH": "SpaceToDepth"}


def _channels_first(call: Call, slot: int = 0, rank: int = 4) -> Value:
    return call.op("Transpose", call.input(slot), perm=(0, rank - 1, *range(1, rank - 1)))


def _channels_last(call: Call, x: Value, rank: int = 4) -> Value:
    return call.op("Transpose", x, perm=(0, *range(2, rank), 1))


def _per_axis(call: Call, pattern: str, rank: int = 4) -> tuple[int, ...]:
    """Returns the options that `pattern` names for the depth, the height and the width."""
    return tuple([call.option(pattern.format(axis), 1) for axis in "DHW"[2 - rank :]])


def _padding(call: Call) -> str:
    return "SAME_UPPER" if call.options.padding == _SAME else "VALID"


@presents("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def convolution(call: Call) -> Value:
    channels, weights, rank = call.shape(0)[-1], call.shape(1), len(call.shape(1))
    match call.operator.kind:
        case "CONV_2D":
            order, groups = [0, 3, 1, 2], channels // weights[3]
        case "DEPTHWISE_CONV_2D":
            order = [3, 0, 1, 2]
            groups = channels if channels > 0 else weights[3] // max(call.options.depthMultiplier, 1)
        case _:
            order, groups = [4, 3, 0, 1, 2], 1
    result = call.op(
        "Conv",
        _channels_first(call, 0, rank),
        call.op("Transpose", call.input(1), perm=tuple(order)),
        *filter(None, [call.optional(2)]),
        auto_pad=_padding(call),
        strides=_per_axis(call, "stride{}", rank),
        dilations=_per_axis(call, "dilation{}Factor", rank),
        group=max(groups, 1),
    )
    return call.activated(_channels_last(call, result, rank))


def _transposed(
    call: Call, slots: Sequence[int], is_same: bool, strides: tuple[int, ...], wanted: Sequence[int] = ()
) -> Value:
    """Adds a transposed convolution. `slots` are those of the data, the weights and the bias."""
    (data, weights, bias), rank = slots, len(strides) + 2
    order = (3, 0, 1, 2) if rank == 4 else (4, 3, 0, 1, 2)
    kernel = [call.shape(weights)[axis] for axis in order[2:]]
    extra = tuple([max(stride - size, 0) for stride, size in zip(strides, kernel)])
    attrs = {"auto_pad": "SAME_UPPER"} if is_same else {"output_padding": extra}
    rows = zip(call.shape(data)[1:-1], strides, kernel)
    usual = [size * stride + (0 if is_same else max(reach - stride, 0)) for size, stride, reach in rows]
    if any(size not in (own, -1) for size, own in zip(wanted, usual)):
        if -1 in wanted:
            raise Unsupported
        attrs = {"output_shape": tuple(wanted)}  # they were taken from somewhere that the file does not show
    result = call.op(
        "ConvTranspose",
        _channels_first(call, data, rank),
        call.op("Transpose", call.input(weights), perm=order),
        *filter(None, [call.optional(bias)]),
        strides=strides,
        **attrs,
    )
    return _channels_last(call, result, rank)


@presents("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transposed_convolution(call: Call) -> Value:
    rank = len(call.shape(1))
    wanted = (call.ints(0) if call.is_constant(0) else call.operator.output.stated)[1:-1]
    if set(_per_axis(call, "dilation{}Factor", rank)) != {1} or len(wanted) != rank - 2:
        raise Unsupported
    is_same, strides = call.options.padding == _SAME, _per_axis(call, "stride{}", rank)
    result = _transposed(call, (2, 1, 3), is_same, strides, wanted)
    if free := tuple([axis for axis, size in enumerate(wanted, 1) if size == -1]):
        entries = call.entries(0)  # the Resize only gives the result the sizes that were computed
        result = call.op(
            "Resize", result, None, None, call.vector([entries[axis] for axis in free]), axes=free
        )
    return call.activated(result)


@updates("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", covers="Resize ConvTranspose")
def update_transposed_convolution(edit: Edit) -> None:
    edit.set_sizes(0, edit.output_shape)


@presents("CUSTOM:Convolution2DTransposeBias")
def transposed_convolution_of_mediapipe(call: Call) -> Value:
    if len(call.operator.custom_options) < 12:
        raise Unsupported
    padding, stride_w, stride_h = struct.unpack_from("<3i", call.operator.custom_options)
    return _transposed(call, (0, 1, 2), padding == 1, (stride_h, stride_w))


@presents(*_POOLS)
def pool(call: Call) -> Value:
    kernel, strides = (call.options.filterHeight, call.options.filterWidth), _per_axis(call, "stride{}")
    # A global pool may say SAME, which then pads nothing.
    spans = kernel == strides == call.shape(0)[1:3] and max(kernel) > 2
    result = call.op(
        _POOLS[call.operator.kind],
        _channels_first(call),
        auto_pad="VALID" if spans else _padding(call),
        kernel_shape=kernel,
        strides=strides,
    )
    return call.activated(_channels_last(call, result))


@updates(*_POOLS, covers="AveragePool MaxPool", absorbs=True)
def update_pool(edit: Edit) -> None:
    """A pool over the whole map, or into equal bins, gets the window that does so at the new size."""
    own, solved = edit.operator.options, edit.call(_POOLS[edit.operator.kind])
    if solved.attr("auto_pad") == "SAME_UPPER":
        return
    windows = (own.filterHeight, own.strideH), (own.filterWidth, own.strideW)
    axes = zip(edit.input_shape()[1:3], edit.output_shape[1:3], windows, solved.attr("kernel_shape", (0, 0)))
    for name, (size, bins, (kernel, stride), solved_kernel) in zip(("Height", "Width"), axes):
        if solved_kernel == kernel and bins == (size - kernel) // stride + 1:
            continue
        size, bins = edit.fixed((size, bins), "an axis and bins")
        if size % bins:
            raise edit.refusal(f"pools {size} into {bins} bins, which windows of one size cannot do")
        edit.set_options(**{f"filter{name}": size // bins, f"stride{name[0]}": size // bins})


@presents(*_RESIZES)
def resize(call: Call) -> Value:
    if call.option("alignCorners"):
        mapping = "align_corners"
    else:
        mapping = "half_pixel" if call.option("halfPixelCenters") else "asymmetric"
    return call.op(
        "Resize",
        *(call.input(0), None, None, call.sizes(1)),
        axes=(1, 2),
        mode=_RESIZES[call.operator.kind],
        coordinate_transformation_mode=mapping,
        nearest_mode="floor" if mapping == "asymmetric" else "round_prefer_ceil",
    )


@updates(*_RESIZES, covers="Resize")
def update_resize(edit: Edit) -> None:
    if edit.is_edited():
        edit.set_sizes(1, edit.output_shape[1:3])


@presents(*_BLOCKS)
def blocks(call: Call) -> Value:
    moved = call.op(_BLOCKS[call.operator.kind], _channels_first(call), blocksize=call.options.blockSize)
    return _channels_last(call, moved)


@presents("LOCAL_RESPONSE_NORMALIZATION")
def local_response(call: Call) -> Value:
    own, size = call.options, 2 * call.options.radius + 1
    x = _channels_first(call)
    return _channels_last(
        call, call.op("LRN", x, size=size, alpha=own.alpha * size, beta=own.beta, bias=own.bias)
    )


def _dilating(call: Call, end: Operator) -> Operator | None:
    """Returns the SPACE_TO_BATCH_ND that a BATCH_TO_SPACE_ND undoes, if they are a dilated convolution.

    TensorFlow then pads the end up to whole blocks, and crops just that off again.
    """
    start = call.subgraph.producer(end.input(0))
    for _ in call.subgraph.operators:
        if start is None or start.kind == "SPACE_TO_BATCH_ND" or not start.inputs:
            break
        start = call.subgraph.producer(start.input(0))
    if start is None or start.kind != "SPACE_TO_BATCH_ND":
        return None
    if any(op.input(slot).data is None for op in (start, end) for slot in (1, 2)):
        return None
    block, crops, pads = end.input(1).array(), end.input(2).array(), start.input(2).array()
    is_rest = not crops[:, 0].any() and (crops[:, 1] < block).all() and (crops[:, 1] <= pads[:, 1]).all()
    return start if is_rest and block.tolist() == start.input(1).array().tolist() else None


def _fillings(call: Call, start: Operator, end: Operator) -> list[Value]:
    """Returns, for each axis, what `start` adds to its end in order to have whole blocks."""
    x, found = call.view.values[start.input(0)], []
    rows = zip(
        start.input(1).array().tolist(), start.input(2).array().tolist(), end.input(2).array().tolist()
    )
    for axis, (block, pads, (_, filled)) in enumerate(rows, 1):
        short = call.size_op("Sub", [-(sum(pads) - filled) % block], call.size_of(x, axis))
        found.append(call.size_op("Mod", short, [block]))
    return found


def _edges(call: Call) -> tuple[list[int | Value], list[int | Value]]:
    """Returns the paddings or the crops, before and after."""
    flat = call.entries(2) if call.is_constant(2) else None
    if flat is None:
        vector = call.size_op("Reshape", call.sizes(2), [-1])
        flat = [call.size_op("Gather", vector, [index]) for index in range(2 * len(call.ints(1)))]
    return flat[::2], flat[1::2]


@presents("SPACE_TO_BATCH_ND")
def space_to_batch(call: Call) -> Value:
    block, (before, after) = call.ints(1), _edges(call)
    rank, count = len(call.shape(0)), len(block)
    ends = [op for op in call.subgraph.operators if op.kind == "BATCH_TO_SPACE_ND"]
    if end := next((op for op in ends if _dilating(call, op) is call.operator), None):
        fixed = (call.operator.input(2).array() - end.input(2).array())[:, 1].tolist()
        after = [
            call.size_op("Add", more, [n]) for more, n in zip(_fillings(call, call.operator, end), fixed)
        ]
    x = call.op("Pad", call.input(0), call.vector([*before, *after]), None, list(range(1, count + 1)))
    batch, *sizes = [call.size_of(x, axis) for axis in range(rank)]
    blocks = [call.size_op("Div", size, [n]) for size, n in zip(sizes, block)]
    split = [entry for pair in zip(blocks, block) for entry in pair]
    x = call.op("Reshape", x, call.vector([batch, *split, *sizes[count:]]))
    inner = range(2, 2 * count + 1, 2)
    order = (*inner, 0, *[axis - 1 for axis in inner], *range(2 * count + 1, rank + count))
    return call.op("Reshape", call.op("Transpose", x, perm=order), call.vector([-1, *blocks, *sizes[count:]]))


@updates("SPACE_TO_BATCH_ND", covers="Pad Reshape")
def update_space_to_batch(edit: Edit) -> None:
    pads = edit.call("Pad").sizes("pads")
    count = len(pads) // 2
    edit.set_sizes(2, [size for pair in zip(pads, pads[count:]) for size in pair], (count, 2))


@presents("BATCH_TO_SPACE_ND")
def batch_to_space(call: Call) -> Value:
    x, block, (before, after) = call.input(0), call.ints(1), _edges(call)
    rank, count = len(call.shape(0)), len(block)
    if start := _dilating(call, call.operator):
        after = list(_fillings(call, start, call.operator))
    sizes = [call.size_of(x, axis) for axis in range(1, rank)]
    spread = [call.size_op("Mul", size, [n]) for size, n in zip(sizes, block)]
    x = call.op("Reshape", x, call.vector([*block, -1, *sizes]))
    pairs = [axis for index in range(count) for axis in (count + 1 + index, index)]
    x = call.op("Transpose", x, perm=(count, *pairs, *range(2 * count + 1, rank + count)))
    x = call.op("Reshape", x, call.vector([-1, *spread, *sizes[count:]]))
    ends = call.size_op("Sub", call.vector(spread), call.vector(after))
    return call.op("Slice", x, call.vector(before), ends, list(range(1, count + 1)))


@updates("BATCH_TO_SPACE_ND", covers="Reshape Slice")
def update_batch_to_space(edit: Edit) -> None:
    crop = edit.call("Slice")
    starts = crop.dims("starts")
    rows = zip(starts, crop.input(0).dims[1:], edit.output_shape[1:])
    crops = [size for start, whole, kept in rows for size in (start, whole - kept - start)]
    edit.set_sizes(2, crops, (len(starts), 2))
