"""Ops that work on each element, or along one axis."""

from __future__ import annotations

import numpy as np

from ...graph import Value, dtypes
from ..edit import Edit, updates
from ..view import Call, Unsupported, presents, real_type

_SAME_OP = {
    "ABS": "Abs",
    "ADD": "Add",
    "ADD_N": "Sum",
    "BITWISE_XOR": "BitwiseXor",
    "CEIL": "Ceil",
    "COS": "Cos",
    "DIV": "Div",
    "ELU": "Elu",
    "EQUAL": "Equal",
    "EXP": "Exp",
    "FAKE_QUANT": "Identity",
    "FLOOR": "Floor",
    "GELU": "Gelu",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "LOG": "Log",
    "LOG_SOFTMAX": "LogSoftmax",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
    "LOGISTIC": "Sigmoid",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "MUL": "Mul",
    "NEG": "Neg",
    "POW": "Pow",
    "PRELU": "PRelu",
    "RELU": "Relu",
    "ROUND": "Round",
    "SELECT_V2": "Where",
    "SIGN": "Sign",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "STABLEHLO_ADD": "Add",
    "STABLEHLO_AND": "And",
    "STABLEHLO_MAXIMUM": "Max",
    "STABLEHLO_MINIMUM": "Min",
    "STABLEHLO_MULTIPLY": "Mul",
    "SUB": "Sub",
    "TANH": "Tanh",
}
_LIMITS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "REDUCE_ALL": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "SUM": "ReduceSum",
}
_SEGMENTS = {
    "UNSORTED_SEGMENT_MAX": "ReduceMax",
    "UNSORTED_SEGMENT_MIN": "ReduceMin",
    "UNSORTED_SEGMENT_PROD": "ReduceProd",
    "UNSORTED_SEGMENT_SUM": "ReduceSum",
}
_MOST_SEGMENTS = 32
_EXTREMES = {"ARG_MAX": "ArgMax", "ARG_MIN": "ArgMin"}


@presents(*_SAME_OP)
def same_op(call: Call) -> Value:
    return call.activated(call.op(_SAME_OP[call.operator.kind], *call.inputs()))


@presents("CAST", "DENSIFY", "DEQUANTIZE", "QUANTIZE", "REAL", "IMAG", "COMPLEX_ABS", "BUCKETIZE")
def cast(call: Call) -> Value:
    """For buckets and the parts of a complex number, this has only the shape right."""
    return call.op("Cast", call.input(0), to=real_type(call.operator.output))


@presents("BITCAST")
def bitcast(call: Call) -> Value:
    """This has only the shape right."""
    if len(call.shape(0)) != len(call.operator.output.shape):
        raise Unsupported
    return cast(call)


@presents(*_LIMITS)
def clip(call: Call) -> Value:
    return call.op("Clip", call.input(0), *map(call.number, _LIMITS[call.operator.kind]))


@presents("LEAKY_RELU")
def leaky_relu(call: Call) -> Value:
    return call.op("LeakyRelu", call.input(0), alpha=float(call.option("alpha")))


@presents("RSQRT")
def rsqrt(call: Call) -> Value:
    return call.op("Reciprocal", call.op("Sqrt", call.input(0)))


@presents("SQUARE", "SQUARED_DIFFERENCE")
def square(call: Call) -> Value:
    x = call.op("Sub", *call.inputs()) if call.has(1) else call.input(0)
    return call.op("Mul", x, x)


@presents("NOT_EQUAL")
def not_equal(call: Call) -> Value:
    return call.op("Not", call.op("Equal", *call.inputs()))


@presents("FLOOR_DIV", "FLOOR_MOD")
def floor_division(call: Call) -> Value:
    a, b = call.inputs()
    wants_rest = call.operator.kind == "FLOOR_MOD"
    if real_type(call.operator.output) in dtypes.INTEGERS:
        rest = call.op("Mod", a, b)
        return rest if wants_rest else call.op("Div", call.op("Sub", a, rest), b)
    whole = call.op("Floor", call.op("Div", a, b))
    return call.op("Sub", a, call.op("Mul", whole, b)) if wants_rest else whole


@presents("RIGHT_SHIFT")
def right_shift(call: Call) -> Value:
    return call.op("BitShift", *call.inputs(), direction="RIGHT")


@presents("ATAN2")
def atan2(call: Call) -> Value:
    y, x = call.inputs()
    radius = call.op("Sqrt", call.op("Add", call.op("Mul", x, x), call.op("Mul", y, y)))
    return call.op("Mul", call.op("Atan", call.op("Div", y, call.op("Add", radius, x))), call.number(2))


@presents("SELECT")
def select(call: Call) -> Value:
    """A condition of rank 1 chooses whole rows."""
    condition, a, b = call.inputs()
    if len(call.shape(0)) == 1 and len(call.shape(1)) > 1:
        condition = call.op("Unsqueeze", condition, list(range(1, len(call.shape(1)))))
    return call.op("Where", condition, a, b)


@presents("ZEROS_LIKE")
def zeros_like(call: Call) -> Value:
    return call.op("Mul", call.input(0), call.number(0))


@presents("SOFTMAX")
def softmax(call: Call) -> Value:
    x, beta = call.input(0), call.option("beta", 1)
    return call.op("Softmax", x if beta == 1 else call.op("Mul", x, call.number(beta)), axis=-1)


@presents("L2_NORMALIZATION")
def l2_normalization(call: Call) -> Value:
    return call.op("LpNormalization", call.input(0), axis=-1)


@presents(*_REDUCTIONS)
def reduce(call: Call) -> Value:
    rank, keeps = len(call.shape(0)), int(call.option("keepDims"))
    axes = sorted({axis % rank for axis in call.ints(1)}) if rank else []
    if not axes:
        return call.op("Identity", call.input(0))
    return call.op(_REDUCTIONS[call.operator.kind], call.input(0), axes, keepdims=keeps)


@updates(*_REDUCTIONS, covers=" ".join(_REDUCTIONS.values()))
def update_reduce(edit: Edit) -> None:
    if edit.is_edited():
        edit.set_sizes(1, edit.call(_REDUCTIONS[edit.operator.kind]).ints("axes"))


@presents(*_SEGMENTS)
def segments(call: Call) -> Value:
    """The converter multiplies the sizes of an einsum so, by constant segments."""
    owners, (count,) = np.array(call.ints(1)), call.ints(2)
    if len(call.shape(1)) != 1 or not 0 < count <= _MOST_SEGMENTS:
        raise Unsupported
    parts = [call.op("Gather", call.input(0), np.flatnonzero(owners == index)) for index in range(count)]
    return call.op("Concat", *[call.op(_SEGMENTS[call.operator.kind], part, [0]) for part in parts], axis=0)


@presents(*_EXTREMES)
def extreme(call: Call) -> Value:
    found = call.op(_EXTREMES[call.operator.kind], call.input(0), axis=call.ints(1)[0], keepdims=0)
    return call.op("Cast", found, to=call.operator.output.dtype)


@updates(*_EXTREMES, covers="ArgMax ArgMin")
def update_extreme(edit: Edit) -> None:
    edit.set_sizes(1, edit.call(_EXTREMES[edit.operator.kind]).ints("axis"), edit.input_shape(1))


@presents("CUMSUM")
def cumsum(call: Call) -> Value:
    exclusive, reverse = int(call.option("exclusive")), int(call.option("reverse"))
    return call.op("CumSum", call.input(0), call.ints(1)[0], exclusive=exclusive, reverse=reverse)


@presents("TOPK_V2")
def top_k(call: Call) -> list[Value]:
    count = call.ints(1) if call.is_constant(1) else call.size_op("Reshape", call.sizes(1), [1])
    values, indices = call.node("TopK", [call.input(0), count], 2, axis=-1).outputs
    return [values, call.op("Cast", indices, to=call.operator.outputs[1].dtype)]


@updates("TOPK_V2", covers="TopK")
def update_top_k(edit: Edit) -> None:
    if edit.is_edited():
        edit.set_sizes(1, edit.output_shape[-1:], edit.input_shape(1))


@presents("RFFT2D")
def rfft2d(call: Call) -> Value:
    """The magnitude stands in for the complex result."""
    height, width = call.ints(1)
    rank = len(call.shape(0))
    rows = call.op("DFT", call.op("Unsqueeze", call.input(0), [rank]), width, rank - 1, onesided=1)
    return call.op("ReduceL2", call.op("DFT", rows, height, rank - 2), np.array([rank]), keepdims=0)
