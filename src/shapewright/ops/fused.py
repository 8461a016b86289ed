"""onnxruntime's fused activations, embeddings and experts."""

from __future__ import annotations

from collections.abc import Iterator

from ..dims import Dim, product
from ..graph import Info, dtypes
from .call import Op
from .elementwise import first_input_lanes, unary
from .lanes import NEW, Lane, along, broadcasting, lane_rule, other_axes
from .properties import describe_op
from .registry import Param, cost_rule, microsoft, shape_rule
from .slicing import require_indices

_PLAIN = [*microsoft("Gelu QuickGelu"), "Affine", "ParametricSoftplus", "Scale", "ScaledTanh"]
_PLAIN += ["MemcpyFromHost", "MemcpyToHost"]
describe_op(*_PLAIN, traits="elementwise", attributes={"alpha": "factor", "beta": "term", "scale": "factor"})
describe_op("MemcpyFromHost", "MemcpyToHost", traits="elementwise identity")
shape_rule(*_PLAIN)(unary)
lane_rule(*_PLAIN)(first_input_lanes)


describe_op(*microsoft("BiasGelu FastGelu"), traits="elementwise", inputs="data weight")
describe_op(*microsoft("BiasAdd"), traits="elementwise adds", inputs="term weight term")
describe_op(*microsoft("BiasSplitGelu"), inputs="data weight")


@shape_rule(*microsoft("BiasGelu FastGelu BiasAdd BiasSplitGelu"), same_type=True)
def biased(op: Op, x: Info, bias: Info | None = None, skip: Info | None = None) -> Info:
    if bias is not None:
        op.equal(x.dims[-1], op.shape_of(bias, 1)[0], "one bias for each channel")
    if op.node.op_type == "BiasSplitGelu":
        return x.with_shape(*x.dims[:-1], x.dims[-1] // 2)
    return Info(x.dtype, x.dims if skip is None else op.same_shape(x.dims, skip.dims))


@lane_rule(*microsoft("BiasGelu FastGelu"))
def biased_lanes(op: Op, *_: Info | None) -> Iterator[Lane]:
    return broadcasting(op, data=[0], spare=op.optional(1) is not None)


@lane_rule(*microsoft("BiasAdd BiasSplitGelu"))
def token_lanes(op: Op, x: Info, *_: Info) -> Iterator[Lane]:
    return other_axes(op, [x.rank - 1], (0, 2))


describe_op(*microsoft("BiasSoftmax"), traits="softmax averages", inputs="data term")
describe_op(*microsoft("BiasDropout"), traits="elementwise", inputs="term weight term setting setting")


@shape_rule(*microsoft("BiasSoftmax BiasDropout"))
def biased_same_shape(op: Op, x: Info, *_: Info | None) -> list[Info]:
    return [Info(x.dtype, x.shape), Info(dtypes.BOOL, x.shape)]


describe_op("GeGLU", "SwiGLU", traits="elementwise", inputs="data factor")


@shape_rule("GeGLU", "SwiGLU", same_type=True)
def gated(op: Op, gate: Info, value: Info) -> Info:
    return Info(gate.dtype, op.same_shape(gate.dims, value.dims))


@lane_rule("GeGLU", "SwiGLU")
def gated_lanes(op: Op, gate: Info, _: Info) -> list[Lane]:
    return [Lane((axis, axis), (axis,)) for axis in range(NEW, gate.rank)]


_EMBEDDINGS = microsoft("EmbedLayerNormalization QEmbedLayerNormalization")


def _positions(op: Op) -> Info | None:
    return op.optional(8) if op.name == _EMBEDDINGS[0] else None


describe_op(
    _EMBEDDINGS[0], traits="normalizes", inputs="index index table table table weight weight mask index"
)
describe_op(
    _EMBEDDINGS[1],
    traits="normalizes",
    inputs="index index table table table weight weight mask quantization...",
)


@shape_rule(*_EMBEDDINGS)
def embed(op: Op, ids: Info, segments: Info | None, words: Info, table: Info, *_: Info | None) -> list[Info]:
    tokens, positions = op.shape_of(ids, 2), _positions(op)
    for same in segments, op.optional(7):
        if same is not None:
            tokens = op.same_shape(tokens, op.shape_of(same, 2))
    if positions is None:
        op.at_most(tokens[1], op.shape_of(table, 2)[0], "positions inside the table")
    else:
        op.stretch(op.shape_of(positions, 2)[:1], tokens[:1])
        op.equal(tokens[1], op.shape_of(positions, 2)[1])
        require_indices(op, positions, op.shape_of(table, 2)[0])
    dtype = words.dtype if op.name == _EMBEDDINGS[0] else dtypes.FLOAT
    output = Info(dtype, (*tokens, op.shape_of(words, 2)[1]))
    return [output, Info(dtypes.INT32, tokens[:1]), output]


@lane_rule(*_EMBEDDINGS)
def embed_lanes(op: Op, *_: Info | None) -> Iterator[Lane]:
    own = () if _positions(op) is None else (8,)
    yield along(op, dict.fromkeys((0, 1, 7, *own), 0), broadcasts=own)


_EXPERTS = microsoft("MoE QMoE")


describe_op(*_EXPERTS, inputs="data data weight...")


@shape_rule(*_EXPERTS, same_type=True)
def experts(op: Op, x: Info, router: Info, *_: Info | None) -> Info:
    op.equal(product(x.dims[:-1]), op.shape_of(router, 2)[0], "one row of scores for each token")
    return Info(x.dtype, x.shape)


@lane_rule(*_EXPERTS)
def expert_lanes(op: Op, x: Info, *_: Info | None) -> Iterator[Lane]:
    # The router has a row for each token, so no one axis of a 3-D input pairs with its rows.
    if x.rank == 2 or op.facts.eq(product(x.dims[1:-1]), 1):
        yield along(op, {0: 0, 1: 0, 14: 0})


@cost_rule(*_EXPERTS)
def expert_cost(op: Op, x: Info, router: Info, first: Info, *_: Info | None) -> Dim:
    widened = first.dims[1]
    inner = widened // 2 if op.attr("swiglu_fusion") else widened
    third = op.optional(6 if op.name == _EXPERTS[0] else 8) is not None
    return product(x.dims) * op.integer("k", 1) * (widened + inner * (1 + third))


describe_op("GroupedMatMul", traits="multiplies_matrices sums", inputs="data weight data weight")


@shape_rule("GroupedMatMul")
def grouped_matmul(op: Op, x: Info, weights: Info, groups: Info, _: Info | None = None) -> Info:
    (rows, inner), (tokens, picks) = op.shape_of(x, 2), op.shape_of(groups, 2)
    taken, columns = op.shape_of(weights, 3)[1:][:: -1 if op.attr("transB") else 1]
    op.equal(inner, taken, "equal inner sizes")
    return x.with_shape(op.equal(rows, tokens, "one row of groups for each token"), picks, columns)


@lane_rule("GroupedMatMul")
def grouped_matmul_lanes(op: Op, *_: Info | None) -> list[Lane]:
    return [along(op, {0: 0, 2: 0}), along(op, {2: 1}, 1)]


@cost_rule("GroupedMatMul")
def grouped_matmul_cost(op: Op, x: Info, *_: Info | None) -> Dim:
    return product(op.outputs[0].dims) * x.dims[1]


describe_op(*microsoft("ExpandDims"), traits="regroups", inputs="data axis")


@shape_rule(*microsoft("ExpandDims"), same_type=True, axis=Param(1))
def expand_dims(op: Op, x: Info, _: Info) -> Info:
    axis = op.axis(x.rank + 1)
    return x.regrouped((*x.dims[:axis], 1, *x.dims[axis:]))


describe_op(*microsoft("CDist"), traits="sums", inputs="data data")


@shape_rule(*microsoft("CDist"))
def distances(op: Op, a: Info, b: Info) -> Info:
    (rows, inner), (columns, taken) = op.shape_of(a, 2), op.shape_of(b, 2)
    op.equal(inner, taken, "points of one size")
    return a.with_shape(rows, columns)


@lane_rule(*microsoft("CDist"))
def distance_lanes(op: Op, *_: Info) -> list[Lane]:
    return [Lane((0, None), (0,)), Lane((None, 0), (1,))]
