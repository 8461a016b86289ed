"""Ops that read a shape, or make a tensor from one."""

from __future__ import annotations

import math

from ..dims import product
from ..graph import Info, dtypes
from . import scalars
from .call import MAX_DATA, Op, elements, small_count
from .properties import describe_op
from .registry import Param, shape_rule
from .scaled import over_one_denominator, whole

describe_op("Shape", "Size", traits="reads_shape", inputs="like")


@shape_rule("Shape")
def shape(op: Op, x: Info) -> Info:
    if x.shape is None:
        return Info(dtypes.INT64, (op.fresh(),))
    dims = tuple(map(op.facts.simplify, x.shape[op.attr("start") : op.attr("end")]))
    return Info(dtypes.INT64, (len(dims),), dims)


@shape_rule("Size")
def size(op: Op, x: Info) -> Info:
    return Info(dtypes.INT64, (), None if x.shape is None else (product(x.shape),))


describe_op("ConstantOfShape", traits="creates", inputs="size", attributes={"value": "fill"}, positive=(0,))


@shape_rule("ConstantOfShape", shape=Param(0))
def constant_of_shape(op: Op, sizes: Info) -> Info:
    value = op.attr("value")
    fill = Info(dtypes.FLOAT, (), (0.0,)) if value is None else scalars.info_of(value)
    if small_count(sizes.shape) is None:
        return Info(fill.dtype)
    dims = tuple([op.size(size) for size in op.sizes("shape")])
    count = small_count(dims)
    if fill.data is None:
        return Info(fill.dtype, dims)
    number = fill.data[0]
    extent = (number, number) if isinstance(number, int) else None
    return Info(fill.dtype, dims, None if count is None else fill.data * count, extent=extent)


describe_op("Range", traits="creates counts", inputs="position position position", positive=(1, 2))


@shape_rule("Range")
def range_(op: Op, *inputs: Info) -> Info:
    dtype = inputs[0].dtype
    given = [elements(x)[0] if x.shape is not None else None for x in inputs]
    exact = None if dtype in dtypes.INTEGERS else over_one_denominator(given)
    start, limit, step = map(whole, given if exact is None else exact[0])
    floats = [value for value in given if isinstance(value, float) and math.isfinite(value)]
    if len(floats) == 3 and floats[2]:
        return Info(dtype, (max(math.ceil((floats[1] - floats[0]) / floats[2]), 0),))
    if start is None or limit is None or step is None or step == 0:
        return Info(dtype, (op.fresh(),))
    facts = op.facts
    if facts.lower(step) >= 0:
        count = facts.max((limit - start + step - 1) // step, 0)
    elif facts.upper(step) <= 0:
        count = facts.max((start - limit - step - 1) // -step, 0)
    else:
        return Info(dtype, (op.fresh(),))
    if dtype not in dtypes.INTEGERS:
        return Info(dtype, (count,))
    last = start + (count - 1) * step
    small = isinstance(count, int) and count <= MAX_DATA
    data = tuple([start + index * step for index in range(count)]) if small else None  # type: ignore[arg-type]
    return Info(
        dtype,
        (count,),
        data,
        extent=(start, last) if facts.lower(step) >= 0 else (last, start),
        counting=step == 1,
    )
