"""Ops that work on each element alone, with broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..dims import Dim, Relation, Shape, at_most, equal
from ..graph import Info, Scalar, dtypes
from . import scalars
from .call import Malformed, Op, elements, small_count
from .extents import combined
from .lanes import Lane, broadcasting, lane_rule
from .properties import describe_op
from .registry import Param, shape_rule

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor
    Gelu HardSigmoid HardSwish LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid
    Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu""".split()  # noqa: SIM905
ARITHMETIC = """Add Sub Mul Div Mod Pow Min Max Sum Mean And Or Xor BitShift BitwiseAnd BitwiseOr
    BitwiseXor StringConcat""".split()  # noqa: SIM905
_VARIADIC = ("Min", "Max", "Sum", "Mean")
COMPARISONS = ["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]
POINTWISE = frozenset(
    [*UNARY, *ARITHMETIC, *COMPARISONS, "Where", "Cast", "Identity", "IsNaN", "IsInf", "PRelu", "Clip"]
)


def relation_of(comparison: str, a: Dim, b: Dim) -> Relation | None:
    """Returns what a comparison of two sizes states, or None for another op."""
    return {
        "Equal": equal(a, b),
        "Less": at_most(a + 1, b),
        "Greater": at_most(b + 1, a),
        "LessOrEqual": at_most(a, b),
        "GreaterOrEqual": at_most(b, a),
    }.get(comparison)


def _each(function: Callable[..., Scalar], dtype: int, shape: Shape, inputs: tuple[Info, ...]) -> Info:
    count = small_count(shape)
    if count is None:
        return Info(dtype, shape)
    columns = []
    for x in inputs:
        data = elements(x)
        if len(data) == 1:
            data *= count
        elif len(data) != count:
            data = tuple(np.broadcast_to(scalars.as_array(data, x.dims), shape).flat)  # type: ignore[arg-type]
        columns.append(data)
    results = tuple([scalars.rounded(function(*args), dtype) for args in zip(*columns)])
    return Info(dtype, shape, None if results and results.count(None) == count else results)


describe_op("Identity", traits="elementwise identity")


@shape_rule("Identity")
def identity(op: Op, x: Info) -> Info:
    return x


describe_op(*UNARY, traits="elementwise", attributes={"alpha": "factor", "beta": "term", "gamma": "factor"})
describe_op("Neg", traits="elementwise adds", inputs="term")
describe_op("Floor", "Ceil", "Round", traits="elementwise rounds")
describe_op("Log", "Sqrt", "Reciprocal", traits="elementwise", positive=(0,))
describe_op(
    "ThresholdedRelu",
    "Shrink",
    traits="elementwise",
    attributes={"alpha": "limit", "lambd": "limit", "bias": "term"},
)


@shape_rule(*UNARY)
def unary(op: Op, x: Info) -> Info:
    if x.data is None or op.name not in scalars.COMPUTED:
        return Info(x.dtype, x.shape)
    return _each(partial(scalars.compute, op.facts, op.name), x.dtype, x.dims, (x,))


describe_op(*ARITHMETIC, traits="elementwise", inputs="data...")
describe_op("Add", "Sum", "Mean", traits="elementwise adds commutes", inputs="term...")
describe_op("Sub", traits="elementwise adds", inputs="term term")
describe_op("Mul", traits="elementwise scales commutes", inputs="factor factor")
describe_op("Div", traits="elementwise scales", inputs="factor factor", positive=(1,))
describe_op("Mod", traits="elementwise rounds", inputs="data limit", positive=(1,))
describe_op("Pow", traits="elementwise", inputs="data exponent", positive=(0,))
describe_op("Min", "Max", traits="elementwise selects commutes", inputs="limit...")
describe_op("And", "Or", "Xor", traits="elementwise commutes", inputs="condition condition")
describe_op(*COMPARISONS, traits="elementwise compares", inputs="limit limit")
describe_op("Equal", traits="elementwise compares commutes", inputs="limit limit")


@shape_rule(*ARITHMETIC, *COMPARISONS)
def binary(op: Op, *inputs: Info) -> Info:
    first = inputs[0]
    if len(inputs) != 2 and op.name not in _VARIADIC:
        raise Malformed(f"needs 2 inputs, not {len(inputs)}")
    dtype = dtypes.BOOL if op.name in COMPARISONS else first.dtype or (op.name != "Pow") * inputs[-1].dtype
    if op.opset < 7 and op.attr("broadcast"):
        return Info(dtype, first.shape)
    shapes = [x.shape for x in inputs if x.shape is not None]
    if len(shapes) < len(inputs):
        return Info(dtype)
    shape = op.broadcast(*shapes)
    if first.data is None or op.name not in scalars.COMPUTED or any(x.data is None for x in inputs):
        extent, counting = combined(op.facts, op.name, inputs)
        return Info(dtype, shape, extent=extent, counting=counting)
    if len(inputs) == 1:
        return first
    name = "fmod" if op.attr("fmod") else op.name
    return _each(partial(scalars.compute, op.facts, name), dtype, shape, inputs)


describe_op("Where", traits="elementwise selects", inputs="condition data data")


@shape_rule("Where")
def where(op: Op, condition: Info, a: Info, b: Info) -> Info:
    dtype = a.dtype or b.dtype
    if None in (condition.shape, a.shape, b.shape):
        return Info(dtype)
    shape = op.broadcast(condition.dims, a.dims, b.dims)
    if a.data is None and b.data is None:
        return Info(dtype, shape)
    return _each(scalars.choose, dtype, shape, (condition, a, b))


describe_op("Cast", "CastLike", traits="elementwise casts", inputs="data like")
describe_op("BitCast", "IsNaN", "IsInf", traits="elementwise")


@shape_rule("Cast", "CastLike")
def cast(op: Op, x: Info, like: Info | None = None) -> Info:
    if like is not None:
        to = like.dtype
    else:
        to = getattr(dtypes, op.attr("to").upper()) if op.opset < 6 else op.integer("to")
    if x.data is None:
        return x._replace(dtype=to) if to in (dtypes.INT64, dtypes.INT32) else Info(to, x.shape)
    return _each(lambda value: scalars.cast(op.facts, value, to), to, x.dims, (x,))


@shape_rule("BitCast")
def bit_cast(op: Op, x: Info) -> Info:
    return Info(op.integer("to"), x.shape)


@shape_rule("IsNaN", "IsInf")
def predicate(op: Op, x: Info) -> Info:
    return Info(dtypes.BOOL, x.shape)


describe_op(
    "Clip",
    traits="elementwise selects",
    inputs="data limit limit",
    attributes={"min": "limit", "max": "limit"},
)


@shape_rule("Clip", min=Param(1, 11), max=Param(2, 11))
def clip(op: Op, x: Info, *_: Info | None) -> Info:
    if x.data is None and x.extent is None:
        return Info(x.dtype, x.shape)

    def clipped(value: Scalar) -> Scalar:
        for limit, name in ("min", "Max"), ("max", "Min"):
            if op.has(limit):
                value = scalars.compute(op.facts, name, value, op.entries(limit)[0])
        return value

    if x.extent is not None and x.data is None:
        low, high = map(clipped, x.extent)
        known = isinstance(low, scalars.DIM) and isinstance(high, scalars.DIM)
        return Info(x.dtype, x.shape, extent=(low, high) if known else None)  # type: ignore[arg-type]
    return _each(clipped, x.dtype, x.dims, (x,))


describe_op("PRelu", traits="elementwise", inputs="data factor")


@shape_rule("PRelu", same_type=True)
def prelu(op: Op, x: Info, slope: Info) -> Info:
    return Info(x.dtype, op.broadcast(x.dims, slope.dims) if op.opset >= 7 else x.shape)


@lane_rule(*UNARY, "Identity", "Cast", "CastLike", "BitCast", "IsNaN", "IsInf", "Clip")
def first_input_lanes(op: Op, *_: Info | None) -> Iterator[Lane]:
    return broadcasting(op, data=[0])


@lane_rule(*ARITHMETIC, *COMPARISONS, "Where", "PRelu")
def all_input_lanes(op: Op, *inputs: Info) -> Iterator[Lane]:
    if op.opset >= 7 or not (op.attr("broadcast") or op.name == "PRelu"):
        for lane in broadcasting(op):
            yield (
                lane
                if op.opset >= 8 or (op.opset == 7 and len(inputs) == 2)
                else lane._replace(broadcasts=())
            )
    elif op.attr("axis", inputs[0].rank - inputs[1].rank) > 0 or op.name == "PRelu":
        yield Lane((0, None), (0,))
