"""Makes GroupQueryAttention obey the mask and the positions.

The op reads only the mask's sum, and takes the oldest entry to be the first. At batch 1 it can stay, told
that every slot is used, with a bias and positions. It adds several tokens to a past only at that batch,
so above it the op is spelled out.
"""

from __future__ import annotations

import numpy as np

from ..errors import Refusal
from ..graph import Node, Value, dtypes
from .editor import Editor

GROUPED = "com.microsoft.GroupQueryAttention"

_PAST_KEY, _PAST_VALUE, _LAST, _TOTAL, _COS, _SIN, _POSITIONS, _BIAS, _SINKS = range(3, 12)


def repair_grouped(editor: Editor, node: Node, may_stay: bool) -> None:
    if node.attrs.get("sliding_window_cache"):
        raise _refusal(node, "keeps a cache of its own window's size", "export it with a cache that grows")
    if may_stay:
        _give_mask(editor, node)
        return
    has_extras = any(node.inputs[_SINKS + 1 :]) or any(value.uses for value in node.outputs[3:])
    if has_extras or not node.attrs.get("causal", 1):
        raise _refusal(
            node, "has options that only the fused op supports", "use --batch 1, at which it stays"
        )
    _SpelledOut(editor, node).replace()


def _refusal(node: Node, why: str, hint: str) -> Refusal:
    return Refusal(f"cannot fix the cache: {node} {why}", node=str(node), hint=hint)


def _bias(editor: Editor, node: Node) -> Value:
    decoder, dtype = editor.decoder, node.input(0).info.dtype
    bias, own = editor.padding_bias(dtype, (decoder.batch, 1, 1, decoder.total)), node.optional_input(_BIAS)
    return bias if own is None else editor.build.op("Add", own, bias)


def _give_mask(editor: Editor, node: Node) -> None:
    build, decoder = editor.build, editor.decoder
    node.set_input(_LAST, build.cast(build.vector([decoder.total - 1]), dtypes.INT32))
    node.set_input(_TOTAL, build.scalar(decoder.total, dtypes.INT32))
    node.set_input(_BIAS, build.expand(_bias(editor, node), (1, 1, decoder.seq, decoder.total)))
    if node.attrs.get("do_rotary"):
        node.set_input(_POSITIONS, editor.positions)


class _SpelledOut:
    """Heads are `[batch, heads, tokens, size]`. No tensor gets more than these four axes."""

    def __init__(self, editor: Editor, node: Node) -> None:
        self._editor, self._node, self._build = editor, node, editor.build
        self._heads, self._kv_heads = node.attrs["num_heads"], node.attrs["kv_num_heads"]
        self._size = node.output.info.dims[-1] // self._heads
        self._dtype = dtypes.to_numpy(node.input(0).info.dtype)

    def replace(self) -> None:
        node, build, decoder = self._node, self._build, self._editor.decoder
        batch, seq, total = decoder.batch, decoder.seq, decoder.total
        query, key, value = map(self._split_heads, self._operands())
        if node.attrs.get("do_rotary"):
            query, key = self._rotated(query), self._rotated(key)
        keys = build.concat([node.input(_PAST_KEY), key], 2)
        values = build.concat([node.input(_PAST_VALUE), value], 2)
        # The queries of a group stand in one matrix, so their keys need no copies.
        grouped = (batch, self._kv_heads, self._heads // self._kv_heads * seq)
        scale = node.attrs.get("scale") or float(self._size) ** -0.5
        query = build.reshape(build.op("Mul", query, self._number(scale)), (*grouped, self._size))
        scores = build.op("MatMul", query, build.transpose(keys, (0, 1, 3, 2)))
        weights = self._weights(build.reshape(scores, (batch, self._heads, seq, total)))
        mixed = build.op("MatMul", build.reshape(weights, (*grouped, total)), values)
        mixed = build.transpose(build.reshape(mixed, (batch, self._heads, seq, self._size)), (0, 2, 1, 3))
        result = build.reshape(mixed, (batch, seq, self._heads * self._size))
        for old, new in zip(node.outputs, (result, keys, values)):
            old.replace_with(new)

    def _number(self, number: float) -> Value:
        return self._build.constant(np.array(number).astype(self._dtype))

    def _operands(self) -> list[Value]:
        """With no key, the query holds the keys and the values too."""
        node = self._node
        if node.optional_input(1) is not None:
            return [node.input(index) for index in range(3)]
        sizes = [heads * self._size for heads in (self._heads, self._kv_heads, self._kv_heads)]
        return self._build.ops("Split", 3, node.input(0), axis=2, split=sizes)

    def _split_heads(self, x: Value) -> Value:
        batch, seq, features = x.info.dims
        heads = self._build.reshape(x, (batch, seq, features // self._size, self._size))
        return self._build.transpose(heads, (0, 2, 1, 3))

    def _rotated(self, x: Value) -> Value:
        """Each feature is mixed with its partner. Those beyond the tables' width stay as they are."""
        node, build, decoder = self._node, self._build, self._editor.decoder
        half = node.input(_COS).info.dims[1]
        assert isinstance(half, int)
        features = np.arange(2 * half)
        if node.attrs.get("rotary_interleaved"):
            angles, partners, is_first = features // 2, features ^ 1, features % 2 == 0
        else:
            angles, partners, is_first = features % half, np.roll(features, half), features < half
        at = build.reshape(self._editor.positions, (decoder.batch, 1, decoder.seq))
        rows = [build.op("Gather", node.input(slot), at) for slot in (_COS, _SIN)]
        cos, sin = [build.op("Gather", row, angles, axis=3) for row in rows]
        sin = build.op("Mul", sin, np.where(is_first, -1, 1).astype(self._dtype))
        turned = build.slice(x, 3, 0, 2 * half)
        swapped = build.op("Gather", turned, partners, axis=3)
        turned = build.op("Add", build.op("Mul", turned, cos), build.op("Mul", swapped, sin))
        if 2 * half == self._size:
            return turned
        return build.concat([turned, build.slice(x, 3, 2 * half, self._size)], 3)

    def _weights(self, scores: Value) -> Value:
        node, build, editor = self._node, self._build, self._editor
        if cap := node.attrs.get("softcap"):
            squashed = build.op("Tanh", build.op("Div", scores, self._number(cap)))
            scores = build.op("Mul", squashed, self._number(cap))
        window = node.attrs.get("local_window_size", -1)
        causal = editor.causal_bias(scores.info.dtype, window if window > 0 else None)
        scores = build.op("Add", scores, build.op("Add", _bias(editor, node), causal))
        sinks = node.optional_input(_SINKS)
        if sinks is None and node.attrs.get("smooth_softmax", 0) <= 0:
            return build.op("Softmax", scores, axis=3)
        # A sink is one more score, whose weight goes to no value.
        sink = self._number(0) if sinks is None else build.reshape(sinks, (self._heads, 1, 1))
        scores = build.concat([scores, build.expand(sink, (*scores.info.dims[:3], 1))], 3)
        return build.slice(build.op("Softmax", scores, axis=3), 3, 0, editor.decoder.total)
