"""The attention ops that onnxruntime's optimiser and GenAI builder write."""

from __future__ import annotations

from collections.abc import Iterator

from ..dims import Dim, Shape, at_most, equal, product
from ..graph import Info, dtypes
from .attention import Heads, attention_cost, heads_of, scores_of, with_past
from .call import Op
from .lanes import Lane, along, lane_rule
from .properties import describe_op
from .registry import Param, cost_rule, microsoft, shape_rule
from .slicing import require_indices


def _check_masks(op: Op, scores: Shape, mask: Info | None, bias: Info | None) -> None:
    batch, _, queries, keys = scores
    if mask is not None and mask.shape is not None and mask.rank == 2:
        op.stretch(mask.dims, (batch, keys))
    elif mask is not None and mask.shape is not None and mask.rank == 3:
        op.same_shape(mask.dims, (batch, queries, keys))
    if bias is not None and bias.shape is not None:
        op.stretch(bias.dims[:2], scores[:2])
        op.same_shape(bias.dims[2:], scores[2:])


def _has_rows(op: Op, mask: Info | None) -> bool:
    """A 1-D mask may hold two or three runs of positions, one after another."""
    return mask is None or mask.rank > 1 or bool(op.facts.eq(mask.dims[0], op.input(0).dims[0]))


_PROJECTING = {"com.microsoft.Attention": (3, 4, 5), "com.microsoft.QAttention": (5, 8, 9)}
"""The indices of the mask, the past and the bias."""


def _projected_sizes(op: Op) -> Shape:
    return op.ints("qkv_hidden_sizes") or (op.shape_of(op.input(1), 2)[1] // 3,) * 3


describe_op(
    *microsoft("Attention"),
    traits="attends",
    inputs="data weight weight mask state term position",
    attributes={"scale": "factor"},
)
describe_op(
    *microsoft("QAttention"),
    traits="attends",
    inputs="data weight weight quantization quantization mask quantization quantization state term",
    attributes={"scale": "factor"},
)


@shape_rule(*_PROJECTING)
def projecting(op: Op, x: Info, weights: Info, *_: Info | None) -> list[Info]:
    mask, past, bias = map(op.optional, _PROJECTING[op.name])
    (batch, length, features), heads = op.shape_of(x, 3), op.positive("num_heads")
    op.equal(features, op.shape_of(weights, 2)[0], "as many features as its weight takes")
    _query, key, value = _projected_sizes(op)
    cache = Heads(batch, heads, length, key // heads)
    if past is not None:
        cache = with_past(op, cache, past.with_shape(*op.shape_of(past, 5)[1:]))
    if op.attr("past_present_share_buffer"):
        cache = cache._replace(length=cache.length - length)
    else:
        _check_masks(op, (batch, heads, length, cache.length), mask, bias)
    dtype = op.input(2).dtype if op.node.op_type == "QAttention" else x.dtype
    return [Info(dtype, (batch, length, value)), Info(dtype, (2, *cache))]


@lane_rule(*_PROJECTING)
def projecting_lanes(op: Op, *_: Info | None) -> Iterator[Lane]:
    mask, past, bias = _PROJECTING[op.name]
    if _has_rows(op, op.optional(mask)):
        yield along(op, {0: 0, mask: 0, past: 1, bias: 0}, (0, 1), broadcasts=(bias,))


@cost_rule(*_PROJECTING)
def projecting_cost(op: Op, x: Info, *_: Info | None) -> Dim:
    past, sizes = op.optional(_PROJECTING[op.name][1]), _projected_sizes(op)
    keys = x.dims[1] + (0 if past is None else past.dims[3])
    return product(x.dims[:2]) * (x.dims[2] * sum(sizes) + keys * (sizes[0] + sizes[2]))


_MULTI_HEAD = {"com.microsoft.MultiHeadAttention": 4, "com.microsoft.DecoderMaskedMultiHeadAttention": 3}
"""The index of the mask. The bias, the two pasts and the past's length follow it."""


def _multi_head_operands(op: Op) -> tuple[Heads, Heads, Heads]:
    q, k, first = op.input(0), op.optional(1), _MULTI_HEAD[op.name]
    if q.rank == 5:
        query = Heads(q.dims[0], q.dims[2], q.dims[1], q.dims[4])
    else:
        query = heads_of(op, q, "num_heads")
        query = query._replace(size=query.size // 3) if k is None else query
    if k is None:
        key = value = query
    elif k.rank == 5:
        key = value = Heads(k.dims[0], k.dims[2], k.dims[1], k.dims[4])
    else:
        key, value = heads_of(op, k, "num_heads"), heads_of(op, op.input(2), "num_heads")
    if op.optional(first + 4) is not None and op.optional(first + 2) is not None:  # one buffer for both
        key, value = key._replace(length=0), value._replace(length=0)
    return query, with_past(op, key, op.optional(first + 2)), with_past(op, value, op.optional(first + 3))


describe_op(
    *microsoft("MultiHeadAttention"),
    traits="attends",
    inputs="data data data weight mask term state state position data",
    attributes={"scale": "factor"},
)
describe_op(
    *microsoft("DecoderMaskedMultiHeadAttention"),
    traits="attends",
    inputs="data data data mask term state state position setting data weight",
    attributes={"scale": "factor"},
)


@shape_rule(*_MULTI_HEAD, same_type=True)
def multi_head(op: Op, q: Info, *_: Info | None) -> list[Info]:
    query, key, value = _multi_head_operands(op)
    scores, first = scores_of(op, query, key, value), _MULTI_HEAD[op.name]
    if op.optional(first + 4) is None:
        _check_masks(op, scores, op.optional(first), op.optional(first + 1))
    elif op.output_count > 3:
        scores = (*scores[:3], op.fresh())
    output = q.with_shape(scores[0], query.length, query.heads * value.size)
    return [output, q.with_shape(*key), q.with_shape(*value), q.with_shape(*scores)]


@lane_rule(*_MULTI_HEAD)
def multi_head_lanes(op: Op, *_: Info | None) -> Iterator[Lane]:
    mask = _MULTI_HEAD[op.name]
    if _has_rows(op, op.optional(mask)) and op.optional(9) is None:
        yield along(op, dict.fromkeys([0, 1, 2, *range(mask, mask + 4)], 0), broadcasts=(mask + 1,))


@cost_rule(*_MULTI_HEAD)
def multi_head_cost(op: Op, *_: Info | None) -> Dim:
    query, key, value = _multi_head_operands(op)
    return attention_cost(query, key.length, value.size)


_GROUPED, _SPARSE, _PAGED = microsoft("GroupQueryAttention SparseAttention PagedAttention")


def _grouped_size(op: Op) -> Dim:
    """The size of a head. With no key, the query holds the keys and values too."""
    heads = op.positive("num_heads") + (2 * op.positive("kv_num_heads") if op.optional(1) is None else 0)
    op.multiple(op.input(0).dims[-1], heads, "a hidden size that splits into heads")
    return op.input(0).dims[-1] // heads


describe_op(
    _SPARSE,
    traits="attends",
    inputs="data data data state state weight weight size lengths table table",
    attributes={"scale": "factor"},
)
describe_op(
    _GROUPED,
    traits="attends",
    inputs="data data data state state lengths size table table index term weight...",
    attributes={"scale": "factor", "local_window_size": "size"},
)


@shape_rule(_SPARSE, total_sequence_length=Param(7))
@shape_rule(_GROUPED, total_sequence_length=Param(6))
def grouped(op: Op, q: Info, *_: Info | None) -> list[Info]:
    (batch, length, _hidden), heads, size = op.shape_of(q, 3), op.positive("num_heads"), _grouped_size(op)
    for given in op.optional(1), op.optional(2):
        if given is not None:
            op.equal(batch, op.shape_of(given, 3)[0], "equal batches")
    (total,) = op.requested("total_sequence_length")
    lengths = op.input(5 if op.name == _GROUPED else 8)
    op.equal(batch, product(lengths.dims), "one length for each row")
    if op.name == _GROUPED:
        ways = equal(batch, 1), at_most(length, 1), equal(length, total)
        op.facts.require(*ways, what="a batch of 1 to add several tokens to a past")
    if op.name == _GROUPED and not op.attr("sliding_window_cache"):
        key, past = op.optional(1), op.optional(3)
        added, held = length if key is None else key.dims[1], 0 if past is None else op.shape_of(past, 4)[2]
        op.at_most(added, total, "a total length that covers the new keys")
        op.facts.require(equal(total, held + added), at_most(total, held), what="a total that fits its past")
    if op.attr("do_rotary") and op.name == _GROUPED:
        op.at_most(total, op.shape_of(op.input(7), 2)[0], "positions inside the rotary cache")
    caches = []
    for past in op.optional(3), op.optional(4):
        if past is None:
            caches.append(q.with_shape(batch, op.positive("kv_num_heads"), total, size))
            continue
        cache = Heads(*op.shape_of(past, 4))
        op.equal(batch, cache.batch, "equal batches")
        op.equal(cache.heads, op.positive("kv_num_heads"), "a cache with its number of heads")
        if past.dtype == q.dtype:  # a quantized cache may pack its entries
            op.equal(cache.size, size, "a cache with its head size")
        # A past that is long enough is a buffer, and is filled in place.
        grows = op.name == _GROUPED and not op.attr("sliding_window_cache")
        caches.append(
            past.with_shape(*cache._replace(length=op.facts.max(cache.length, total)) if grows else cache)
        )
    return [q.with_shape(batch, length, heads * size), *caches, q.with_shape(batch, heads, length, total)]


@lane_rule(_GROUPED, _SPARSE)
def grouped_lanes(op: Op, *_: Info | None) -> Iterator[Lane]:
    if op.name == _SPARSE:
        yield along(op, dict.fromkeys([*range(5), 8], 0))
    # In a first prompt, every row's positions count on from the first entry of `position_ids`.
    elif op.input(5).rank and (op.optional(9) is None or op.input(0).dims[1] == 1):
        yield along(op, dict.fromkeys([*range(6), 9, 10, 16], 0), broadcasts=(10,))


@cost_rule(_GROUPED, _SPARSE)
def grouped_cost(op: Op, *_: Info | None) -> Dim:
    (total,) = op.sizes("total_sequence_length")
    return 2 * product(op.outputs[0].dims) * (op.outputs[1].dims[2] if total is None else total)


describe_op(
    _PAGED,
    traits="attends",
    inputs="data data data state state lengths lengths data table table data weight...",
    attributes={"scale": "factor", "local_window_size": "size"},
)


@shape_rule(_PAGED)
def paged(op: Op, q: Info, *_: Info | None) -> list[Info]:
    size = op.attr("v_head_size") or _grouped_size(op)
    caches = [Info(cache.dtype, cache.shape) for cache in op.inputs[3:5] if cache is not None]
    return [q.with_shape(q.dims[0], op.positive("num_heads") * size), *caches]


describe_op(
    *microsoft("PackedAttention"),
    traits="attends",
    inputs="data weight weight data lengths term",
    attributes={"scale": "factor"},
)
describe_op(
    *microsoft("PackedMultiHeadAttention"),
    traits="attends",
    inputs="data data data weight data lengths term",
    attributes={"scale": "factor"},
)


@shape_rule(*microsoft("PackedAttention PackedMultiHeadAttention"), same_type=True)
def packed(op: Op, q: Info, *_: Info | None) -> Info:
    if op.node.op_type == "PackedAttention":
        return q.with_shape(q.dims[0], _projected_sizes(op)[2])
    return q.with_shape(q.dims[0], q.dims[1] * q.dims[3] if q.rank == 4 else op.input(2).dims[1])


describe_op(*microsoft("RemovePadding"), traits="sized_by_values", inputs="data lengths")
describe_op(*microsoft("RestorePadding"), inputs="data data")


@shape_rule(*microsoft("RemovePadding"))
def remove_padding(op: Op, x: Info, _: Info) -> list[Info]:
    batch, length, hidden = op.shape_of(x, 3)
    counts = [Info(dtypes.INT32, shape) for shape in ((batch, length), (batch + 1,), (1,))]
    return [x.with_shape(op.fresh(batch * length), hidden), *counts]


@shape_rule(*microsoft("RestorePadding"))
def restore_padding(op: Op, x: Info, offsets: Info) -> Info:
    return x.with_shape(*op.shape_of(offsets, 2), op.shape_of(x, 2)[1])


describe_op(*microsoft("RelativePositionBias"), traits="creates", inputs="weight size size")
describe_op(*microsoft("GatedRelativePositionBias"), inputs="data weight data weight weight weight data")


@shape_rule(*microsoft("RelativePositionBias"), query_length=Param(1), key_length=Param(2))
def relative_bias(op: Op, table: Info, *_: Info) -> Info:
    lengths = *op.requested("query_length"), *op.requested("key_length")
    return table.with_shape(1, op.shape_of(table, 2)[1], *lengths)


@shape_rule(*microsoft("GatedRelativePositionBias"), same_type=True)
def gated_bias(op: Op, query: Info, *_: Info | None) -> Info:
    batch, length = (op.optional(6) or query).dims[:2]
    return query.with_shape(batch, op.positive("num_heads"), length, length)


describe_op(*microsoft("RotaryEmbedding"), inputs="data index table table")


@shape_rule(*microsoft("RotaryEmbedding"), same_type=True)
def rotary(op: Op, x: Info, positions: Info, cos: Info, _: Info) -> Info:
    if x.shape is not None and positions.shape is not None and not op.attr("is_packed_batching"):
        if positions.rank == 2:
            op.same_shape((x.dims[0], x.dims[-2]), positions.dims)
            require_indices(op, positions, op.shape_of(cos, 2)[0])
        op.at_most(x.dims[-2], op.shape_of(cos, 2)[0], "positions inside the rotary cache")
    return Info(x.dtype, x.shape)


@lane_rule(*microsoft("RotaryEmbedding"))
def rotary_lanes(op: Op, x: Info, positions: Info, *_: Info) -> Iterator[Lane]:
    if not op.attr("is_packed_batching"):
        yield along(op, {0: 0, 1: 0} if positions.rank == 2 else {0: 0})
