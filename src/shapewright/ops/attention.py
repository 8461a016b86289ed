"""Attention and rotary embeddings, as ONNX defines them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..dims import Dim, Shape
from ..graph import Info
from .call import Op
from .lanes import Lane, along, lane_rule, leading
from .properties import describe_op
from .registry import cost_rule, microsoft, shape_rule
from .slicing import require_indices


class Heads(NamedTuple):
    """A query, key or value, in the order of its 4-D form."""

    batch: Dim
    heads: Dim
    length: Dim
    size: Dim


def heads_of(op: Op, x: Info, count: str) -> Heads:
    """A 3-D input holds as many heads as the attribute `count` says."""
    if x.rank == 4:
        return Heads(*x.dims)
    (batch, length, hidden), heads = op.shape_of(x, 3), op.positive(count)
    op.multiple(hidden, heads, "a hidden size that splits into heads")
    return Heads(batch, heads, length, hidden // heads)


def with_past(op: Op, new: Heads, past: Info | None) -> Heads:
    if past is None:
        return new
    old = Heads(*op.shape_of(past, 4))
    return Heads(*op.same_shape(new, old._replace(length=new.length)))._replace(
        length=old.length + new.length
    )


def scores_of(op: Op, query: Heads, key: Heads, value: Heads) -> Shape:
    """[batch, heads, queries, keys]"""
    op.same_shape(key[:3], value[:3])
    op.equal(query.size, key.size, "queries and keys of one size")
    return op.equal(query.batch, key.batch, "equal batches"), query.heads, query.length, key.length


def attention_cost(query: Heads, keys: Dim, value_size: Dim) -> Dim:
    return query.batch * query.heads * query.length * keys * (query.size + value_size)


def _operands(op: Op) -> tuple[Heads, Heads, Heads]:
    key, value = (
        with_past(op, heads_of(op, op.input(i), "kv_num_heads"), op.optional(i + 3)) for i in (1, 2)
    )
    return heads_of(op, op.input(0), "q_num_heads"), key, value


describe_op(
    "Attention",
    "ai.onnx.preview.FlexAttention",
    traits="attends",
    inputs="data data data mask state state lengths",
    attributes={"scale": "factor"},
)


@shape_rule("Attention", "ai.onnx.preview.FlexAttention")
def attention(op: Op, q: Info, k: Info, v: Info, mask: Info | None = None, *_: Info | None) -> list[Info]:
    query, key, value = _operands(op)
    batch, heads, length, keys = scores = scores_of(op, query, key, value)
    if mask is not None and mask.shape:
        op.stretch(mask.shape[:-1], scores[:-1])
        if op.opset < 24:
            op.stretch(mask.shape[-1:], (keys,))
        else:
            op.at_most(mask.shape[-1], keys, "a mask no longer than the keys")
    if (lengths := op.optional(6)) is not None:
        op.equal(batch, op.shape_of(lengths, 1)[0], "one length for each row")
    shape = (batch, heads, length, value.size) if q.rank == 4 else (batch, length, heads * value.size)
    return [q.with_shape(*shape), k.with_shape(*key), v.with_shape(*value), q.with_shape(*scores)]


@lane_rule("Attention")
def attention_lanes(op: Op, *_: Info | None) -> Iterator[Lane]:
    mask = op.optional(3)
    axes = dict.fromkeys(range(7), 0) | {3: 0 if mask is None else mask.rank - 4}
    yield along(op, axes, broadcasts=(3,))


@cost_rule("Attention", "ai.onnx.preview.FlexAttention")
def standard_cost(op: Op, *_: Info | None) -> Dim:
    query, key, value = _operands(op)
    return attention_cost(query, key.length, value.size)


describe_op("RotaryEmbedding", inputs="data table table index")


@shape_rule("RotaryEmbedding", same_type=True)
def rotary(op: Op, x: Info, cos: Info, sin: Info, positions: Info | None = None) -> Info:
    tokens = x.dims[0], x.dims[-2]
    if positions is None:
        op.same_shape(tokens, op.shape_of(cos, 3)[:2])
    else:
        op.same_shape(tokens, op.shape_of(positions, 2))
        require_indices(op, positions, op.shape_of(cos, 2)[0])
    return Info(x.dtype, x.shape)


@lane_rule("RotaryEmbedding")
def rotary_lanes(op: Op, *_: Info | None) -> Iterator[Lane]:
    yield along(op, dict.fromkeys((0, 1, 2) if op.optional(3) is None else (0, 3), 0))


describe_op(
    "LinearAttention",
    *microsoft("LinearAttention"),
    traits="recurrent",
    inputs="data data data state data data",
    attributes={"scale": "factor"},
)


@shape_rule("LinearAttention", *microsoft("LinearAttention"))
def linear_attention(
    op: Op, q: Info, k: Info, v: Info, past: Info | None = None, *_: Info | None
) -> list[Info]:
    own_heads = bool(op.attr("v_num_heads"))
    query, key = heads_of(op, q, "q_num_heads"), heads_of(op, k, "kv_num_heads")
    value = heads_of(op, v, "v_num_heads" if own_heads else "kv_num_heads")
    batch, length = op.same_shape(op.same_shape(query[::2], key[::2]), value[::2])
    heads = value.heads if own_heads else op.facts.max(query.heads, value.heads)
    state = (value.heads, query.size, value.size)
    window = (op.integer("state_window"),) if op.attr("state_window") else ()
    carried = Info((past or q).dtype, (*window, batch, *state))
    if past is not None and past.shape is not None:
        op.same_shape(carried.dims, past.shape)
    return [
        q.with_shape(batch, length, heads * value.size),
        carried,
        carried.with_shape(batch, length, *state),
    ]


@cost_rule("LinearAttention", *microsoft("LinearAttention"))
def linear_attention_cost(op: Op, q: Info, k: Info, v: Info, *_: Info | None) -> Dim:
    query = heads_of(op, q, "q_num_heads")
    return query.batch * query.length * query.size * (v.dims[2] + op.outputs[0].dims[2])


describe_op(
    "CausalConvWithState",
    *microsoft("CausalConvWithState"),
    traits="recurrent",
    inputs="data weight weight state",
)


@shape_rule("CausalConvWithState", *microsoft("CausalConvWithState"), same_type=True)
def causal_conv(op: Op, x: Info, weight: Info, _: Info | None = None, past: Info | None = None) -> list[Info]:
    shape = (*x.dims[:-1], op.attr("input_channels") or x.dims[-1])
    if past is not None:
        return [Info(x.dtype, shape), Info(x.dtype, past.shape)]
    plain = not any(op.attr(name) for name in ("channels_last", "state_window", "state_length"))
    history = (weight.dims[-1] - 1) * op.positive("dilation", 1)
    return [Info(x.dtype, shape), Info(x.dtype, (*x.dims[:-1], history) if plain else None)]


lane_rule("CausalConvWithState")(leading(0, 3))
lane_rule("LinearAttention")(leading(*range(6)))


@lane_rule(*microsoft("LinearAttention CausalConvWithState"))
def windowed_state_lanes(op: Op, *_: Info | None) -> Iterator[Lane]:
    state = int(bool(op.attr("state_window")))
    data = range(6) if op.node.op_type == "LinearAttention" else (0,)
    yield along(op, dict.fromkeys(data, 0) | {3: state}, (0, state, 0))
