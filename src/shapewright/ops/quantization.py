"""Quantizing and dequantizing, and the quantized forms of elementwise and joining ops."""

from __future__ import annotations

from collections.abc import Iterator

from ..dims import product
from ..graph import Info, dtypes
from .call import Op
from .joining import concat
from .lanes import Lane, along, broadcasting, lane_rule, other_axes, setting
from .properties import describe_op
from .reductions import reduction, reduction_lanes
from .registry import microsoft, shape_rule

QUANTIZE = ["QuantizeLinear", *microsoft("QuantizeLinear")]
DEQUANTIZE = ["DequantizeLinear", *microsoft("DequantizeLinear")]
_OPERANDS = {
    **dict.fromkeys(microsoft("QLinearSigmoid QLinearLeakyRelu"), (0,)),
    **dict.fromkeys(microsoft("QLinearAdd QLinearMul"), (0, 3)),
    "com.microsoft.QLinearWhere": (0, 1, 4),
}


def _is_per_tensor(scale: Info) -> bool:
    return scale.rank < 2 and product(scale.dims) == 1


describe_op(*QUANTIZE, *DEQUANTIZE, traits="quantizes", inputs="data quantization quantization")
describe_op("DynamicQuantizeLinear", traits="quantizes scales_by_all_values")


@shape_rule(*QUANTIZE, *DEQUANTIZE)
def quantize(op: Op, x: Info, scale: Info, zero: Info | None = None) -> Info:
    if x.shape and scale.shape and not _is_per_tensor(scale):
        axis = op.axis(x.rank, 1)
        if block := op.integer("block_size", 0):
            blocks = (x.dims[axis] + block - 1) // block
            op.same_shape((*x.dims[:axis], blocks, *x.dims[axis + 1 :]), scale.dims)
        else:
            op.stretch(op.shape_of(scale, 1), (x.dims[axis],))
    natural = scale.dtype if op.name in DEQUANTIZE else dtypes.UINT8 if zero is None else zero.dtype
    return Info(op.attr("output_dtype") or natural, x.shape)


@lane_rule(*QUANTIZE, *DEQUANTIZE)
def quantize_lanes(op: Op, x: Info, scale: Info, _: Info | None = None) -> Iterator[Lane]:
    if _is_per_tensor(scale):
        return broadcasting(op, data=[0])
    axis = op.axis(x.rank, 1)
    data = [i for i, given in enumerate(op.inputs) if given is not None] if op.attr("block_size") else [0]
    return other_axes(op, [axis], data, new=setting(axis=axis + 1))


@shape_rule("DynamicQuantizeLinear")
def dynamic_quantize(op: Op, x: Info) -> list[Info]:
    return [Info(dtypes.UINT8, x.shape), Info(dtypes.FLOAT, ()), Info(dtypes.UINT8, ())]


describe_op(
    *microsoft("QLinearSigmoid QLinearLeakyRelu"), traits="elementwise", inputs="data quantization..."
)
describe_op(
    *microsoft("QLinearAdd"),
    traits="elementwise adds",
    inputs="term quantization quantization term quantization...",
)
describe_op(
    *microsoft("QLinearMul"),
    traits="elementwise scales",
    inputs="factor quantization quantization factor quantization...",
)
describe_op(
    *microsoft("QLinearWhere"),
    traits="elementwise",
    inputs="condition data quantization quantization data quantization...",
)


@shape_rule(*_OPERANDS)
def quantized_elementwise(op: Op, *_: Info | None) -> Info:
    operands = [op.input(index) for index in _OPERANDS[op.name]]
    ranked = all(x.shape is not None for x in operands)
    return Info(operands[-1].dtype, op.broadcast(*[x.dims for x in operands]) if ranked else None)


@lane_rule(*_OPERANDS)
def quantized_elementwise_lanes(op: Op, *_: Info | None) -> Iterator[Lane]:
    return broadcasting(op, _OPERANDS[op.name])


describe_op(*microsoft("QLinearConcat"), inputs="quantization quantization data...")


@shape_rule(*microsoft("QLinearConcat"))
def quantized_concat(op: Op, _: Info, zero: Info, *triples: Info) -> Info:
    return Info(zero.dtype, concat(op, *triples[::3]).shape)


@lane_rule(*microsoft("QLinearConcat"))
def quantized_concat_lanes(op: Op, *inputs: Info) -> Iterator[Lane]:
    axis = op.axis(inputs[2].rank)
    return other_axes(op, [axis], range(2, len(inputs), 3), new=setting(axis=axis + 1))


describe_op(*microsoft("QLinearReduceMean"), traits="reduces sums averages", inputs="data quantization...")


@shape_rule(*microsoft("QLinearReduceMean"), same_type=True)
def quantized_mean(op: Op, x: Info, *_: Info | None) -> Info:
    return reduction(op, x)


lane_rule(*microsoft("QLinearReduceMean"))(reduction_lanes)


describe_op(
    *microsoft("GatherBlockQuantized"), traits="quantizes", inputs="table index quantization quantization"
)


@shape_rule(*microsoft("GatherBlockQuantized"))
def gather_quantized(op: Op, table: Info, indices: Info, scales: Info, _: Info | None = None) -> Info:
    dims, axis = list(table.dims), op.axis(table.rank, 0, "gather_axis")
    if table.dtype == dtypes.UINT8:  # it packs several values in a byte
        dims[-1] *= 8 // op.positive("bits", 4)
    return scales.with_shape(*dims[:axis], *indices.dims, *dims[axis + 1 :])


@lane_rule(*microsoft("GatherBlockQuantized"))
def gather_quantized_lanes(op: Op, table: Info, indices: Info, *_: Info | None) -> list[Lane]:
    axis = op.axis(table.rank, 0, "gather_axis")
    return [along(op, {1: other}, axis + other) for other in range(-(axis == 0), indices.rank)]
