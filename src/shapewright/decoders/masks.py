"""Makes every attention over the cache hide unused slots, padding and later tokens, with finite numbers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..dims import Shape, divide_exactly, symbols_of
from ..errors import Refusal
from ..graph import Graph, Node, Tensor, Value, downstream, dtypes
from ..ops import PROPERTIES, has_trait
from .editor import Editor, hiding
from .grouped import GROUPED
from .ports import Decoder, content_of, from_tokens


def attentions(graph: Graph, decoder: Decoder) -> Iterator[Node]:
    """Yields each Softmax over the cache's slots, and each fused attention that reads them."""
    for node in graph.nodes:
        if has_trait(node, "softmax", "attends") and any(x and decoder.has_keys(x) for x in node.inputs):
            yield node


def require_visible_attention(graph: Graph, decoder: Decoder) -> None:
    """Refuses where the cache is attended to in a subgraph, or in a way that cannot be masked."""
    pasts = [value for value in graph.feeds if any(value.name == cache.past for cache in decoder.caches)]
    reached = downstream(graph, pasts, lambda node: decoder.has_keys(node.output))
    for node in graph.nodes:
        inner = [value for body in node.graphs.values() for value in body.captures()]
        if node.graphs and not reached.isdisjoint([*inner, *node.inputs]):
            raise _refusal(node, "reads the cache in a subgraph", "fix its condition with --set")
        if has_trait(node, "attends") and node.op != GROUPED and node.attrs.get("do_rotary"):
            raise _refusal(node, "takes the positions from the cache's length", _UNFUSED)
    if next(attentions(graph, decoder), None) is None:
        node = next(node for value in pasts for node in value.uses)
        raise _refusal(node, "reads the cache, but no softmax runs over its slots", _UNFUSED)


_UNFUSED = "export the model again with its attention spelled out"


def _refusal(node: Node, why: str, hint: str) -> Refusal:
    return Refusal(f"cannot fix the cache: {node} {why}", node=str(node), hint=hint)


def widen_causal_masks(editor: Editor) -> bool:
    """Extends over the past each `[seq, seq]` mask that is merely broadcast to it. Returns whether any was.

    Such a model takes several tokens only in its first call. Every token sees the past as it sees the first.
    """
    build, decoder = editor.build, editor.decoder
    by_tokens, found = from_tokens(editor.graph, decoder), False
    for node in list(editor.graph.nodes):
        if node.op != "Expand" or node.output in by_tokens or node.input(1).info.data is None:
            continue
        square, shape = node.input(0), node.input(0).info.shape or ()
        is_square = decoder.seq != 1 and shape[-2:] == (decoder.seq, decoder.seq)
        if is_square and node.input(1).info.data[-1:] == (decoder.total,):  # type: ignore[index]
            before = build.expand(build.slice(square, -1, 0, 1), (*shape[:-1], decoder.past))
            node.set_input(0, build.concat([before, square], -1))
            found = True
    return found


def lacking_masks(editor: Editor) -> tuple[list[Node], list[Node]]:
    """Returns the attentions that the mask does not reach, and those that nothing makes causal."""
    graph, decoder = editor.graph, editor.decoder
    by_tokens, by_mask = from_tokens(graph, decoder), content_of(graph, [editor.mask])

    def along_keys(node: Node) -> bool:
        return decoder.has_keys(node.output) and not has_trait(node, "softmax")

    seq = symbols_of(decoder.seq)
    masked = downstream(graph, [editor.mask], along_keys)
    made = [value for node in graph.nodes for value in node.outputs if value not in by_tokens]
    grids = [value for value in made if value not in by_mask and _is_square(value, decoder)]
    causal = downstream(graph, grids, along_keys)
    found = [node for node in attentions(graph, decoder) if node.op != GROUPED]
    acausal = [node for node in found if seq and causal.isdisjoint(node.inputs) and not _is_causal(node)]
    return [node for node in found if masked.isdisjoint(node.inputs)], acausal


def _is_square(value: Value, decoder: Decoder) -> bool:
    """Returns whether two axes of the value count tokens."""
    names = symbols_of(decoder.total)
    return sum(not names.isdisjoint(symbols_of(dim)) for dim in value.info.shape or ()) > 1


def _is_causal(node: Node) -> bool:
    return bool(node.attrs.get("is_causal") or node.attrs.get("unidirectional"))


def add_masks(editor: Editor, unmasked: list[Node], acausal: list[Node]) -> None:
    for node in unmasked:
        _add_bias(editor, node, causal=False)
    for node in acausal:
        _add_bias(editor, node, causal=True)


def _add_bias(editor: Editor, node: Node, causal: bool) -> None:
    build, decoder, dtype = editor.build, editor.decoder, node.input(0).info.dtype
    if has_trait(node, "softmax"):
        scores = node.input(0)
        if causal and scores.info.dims[-2:] != (decoder.seq, decoder.total):
            raise _refusal(node, "has no causal mask, and its scores are not [..., seq, keys]", _UNFUSED)
        bias = editor.causal_bias(dtype) if causal else _padding_for(editor, node, scores.info.dims)
        node.set_input(0, build.op("Add", scores, bias))
        return
    slot = _bias_slot(node)
    if slot is None:
        raise _refusal(node, "has no mask, and takes none that could be added", _UNFUSED)
    shape = (decoder.batch, 1, decoder.seq, decoder.total)
    bias = editor.causal_bias(dtype) if causal else editor.padding_bias(dtype, (*shape[:2], 1, shape[3]))
    bias, own = build.expand(bias, shape), node.optional_input(slot)
    if own is not None and own.info.dtype == dtypes.BOOL:
        own = build.op("Where", own, np.zeros_like(hiding(dtype)), hiding(dtype))
    node.set_input(slot, bias if own is None else build.op("Add", own, bias))


def _bias_slot(node: Node) -> int | None:
    """Returns the input of a fused attention that is added to its scores, given or not."""
    if node.op == "Attention":
        return 3  # its mask may be a float bias
    inputs = PROPERTIES[node.op].inputs
    return inputs.index("term") if "term" in inputs else None


def _padding_for(editor: Editor, softmax: Node, scores: Shape) -> Value:
    """The first axis of the scores is the batch, or the batch times the heads."""
    build, batch, total = editor.build, editor.decoder.batch, editor.decoder.total
    heads, dtype = divide_exactly(scores[0], batch), softmax.input(0).info.dtype
    if scores[-1] != total or heads is None:
        raise _refusal(softmax, "has no mask, and its scores are not [batch, ..., keys]", _UNFUSED)
    ones = (1,) * (len(scores) - 2)
    bias = editor.padding_bias(dtype, (batch, *ones, total))
    if batch == 1 or heads == 1:
        return bias
    spread = build.expand(build.reshape(bias, (batch, 1, total)), (batch, heads, total))
    return build.reshape(spread, (scores[0], *ones, total))


def make_masks_finite(editor: Editor) -> None:
    """A padded query may see no key at all. With infinite masks it gives NaN, which the cache passes on."""
    for node in list(editor.graph.nodes):
        if has_trait(node, "compares") or not editor.decoder.has_keys(node.output):
            continue
        fill = node.attrs.get("value")
        if isinstance(fill, Tensor) and _is_minus_infinity(fill):
            node.set_attrs(value=Tensor.of(hiding(fill.dtype).reshape(fill.shape)))
        for index, value in enumerate(node.inputs):
            if value is not None and value.const is not None and _is_minus_infinity(value.const):
                node.set_input(
                    index, editor.build.constant(hiding(value.const.dtype).reshape(value.const.shape))
                )


def _is_minus_infinity(tensor: Tensor) -> bool:
    return tensor.size == 1 and tensor.dtype in dtypes.FLOATS and tensor.array().item() == -np.inf
