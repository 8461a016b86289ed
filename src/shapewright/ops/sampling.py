"""Ops that draw random values."""

from __future__ import annotations

from ..graph import Info, dtypes
from .call import Op
from .elementwise import first_input_lanes
from .lanes import lane_rule, leading
from .properties import describe_op, has_trait
from .registry import Param, shape_rule

_LIKE = ["RandomNormalLike", "RandomUniformLike", "Bernoulli"]


def is_random(op: Op) -> bool:
    """Returns whether two runs of the node differ. Those of a Dropout do only while training."""
    if op.name == "Dropout":
        return op.entries("training_mode", (0,)) != (0,) and op.entries("ratio", (0.5,)) != (0,)
    return has_trait(op.node, "random")


describe_op("RandomNormalLike", "RandomUniformLike", traits="random creates", inputs="like")
describe_op("Bernoulli", traits="random elementwise")
describe_op("EyeLike", traits="creates", inputs="like", attributes={"k": "position"})


@shape_rule(*_LIKE, "EyeLike")
def like(op: Op, x: Info) -> Info:
    return Info(op.integer("dtype", x.dtype), op.shape_of(x, 2) if op.name == "EyeLike" else x.shape)


describe_op("RandomNormal", "RandomUniform", traits="random creates", inputs="", attributes={"shape": "size"})


@shape_rule("RandomNormal", "RandomUniform")
def random(op: Op) -> Info:
    return Info(op.integer("dtype", dtypes.FLOAT), op.requested("shape"))


describe_op("Multinomial", traits="random finds_positions")


@shape_rule("Multinomial")
def multinomial(op: Op, x: Info) -> Info:
    return Info(op.integer("dtype", dtypes.INT32), (op.shape_of(x, 2)[0], op.integer("sample_size", 1)))


describe_op("Dropout", traits="elementwise", inputs="data setting setting")


@shape_rule("Dropout", ratio=Param(1, 12), training_mode=Param(2, 12))
def dropout(op: Op, x: Info, *_: Info | None) -> list[Info]:
    return [Info(x.dtype, x.shape), Info(dtypes.BOOL if op.opset >= 10 else x.dtype, x.shape)]


lane_rule(*_LIKE, "Dropout")(first_input_lanes)
lane_rule("Multinomial")(leading(0))
