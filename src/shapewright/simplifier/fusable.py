"""Finds the attention that onnxruntime's transformer optimiser can fuse, so that rewrites keep its form.

That tool matches the nodes of BERT's and Whisper's attention one for one: the projections as MatMul and Add,
a scale as a node of its own, and a padding mask made by two Unsqueezes. A static model is meant for a
compiler, and gets the fewest nodes instead.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..builder.editing import made_by
from ..builder.emitter import is_static
from ..graph import Node, Value
from ..ops.layout import REGROUPING

_BETWEEN = ("Transpose", "Mul", "Div", *REGROUPING)
"""What lies between a projection and the product of queries and keys."""
_IN_MASK = ("Cast", "Sub", "Mul", "Where", "Expand")
_MAX_STEPS = 8


def _after(value: Value, *ops: str) -> Iterator[Node]:
    """Yields the first reader of `value`, then that of its result, for as long as they are `ops`."""
    for _ in range(_MAX_STEPS):
        node = next(iter(value.uses), None)
        if node is None or not node.outputs:
            return
        yield node
        if node.op not in ops:
            return
        value = node.output


def _before(value: Value, *ops: str) -> Value:
    """Returns the tensor that `value` is made of by `ops` and constants."""
    for _ in range(_MAX_STEPS):
        node = made_by(value, *ops)
        tensors = [x for x in node.inputs if x is not None and x.const is None] if node else []
        if not tensors:
            break
        value = tensors[0]
    return value


def _is_variable(value: Value) -> bool:
    return value.info.shape is not None and len(value.info.shape) == 4 and not is_static(value.info.shape)


def masks_attention(value: Value) -> bool:
    """Returns whether `value` is a padding mask, `[batch, 1, 1, length]`, on its way to a Softmax."""
    if not _is_variable(value) or value.info.dims[1:3] != (1, 1):
        return False
    return [node.op for node in _after(value, "Add", *_IN_MASK)][-2:] == ["Add", "Softmax"]


def is_like_bert(scores: Node) -> bool:
    """Returns whether a MatMul gives the scores of biased projections, to which a padding mask is added."""
    later = list(_after(scores.output, "Mul", "Div", "Add"))
    if not _is_variable(scores.output) or [node.op for node in later[-2:]] != ["Add", "Softmax"]:
        return False
    masks = [_before(x, *_IN_MASK) for x in later[-2].inputs if x is not None]
    is_masked = any(made_by(x, "Unsqueeze") and masks_attention(x) for x in masks)
    return is_masked and _projections(scores) == ["Add", "Add"]


def is_like_whisper(scores: Node) -> bool:
    """Returns whether a MatMul gives the scores of queries that have a bias and keys that have none."""
    return _is_variable(scores.output) and _projections(scores) == ["Add", "MatMul"]


def _projections(scores: Node) -> list[str]:
    makers = [_before(scores.input(index), *_BETWEEN).producer for index in (0, 1)]
    return [node.op for node in makers if node is not None]


def feeds_fusable_scores(value: Value) -> bool:
    """Returns whether `value` becomes the queries or the keys of an attention that can be fused."""
    later = list(_after(value, *_BETWEEN))
    return (
        bool(later) and later[-1].op == "MatMul" and (is_like_bert(later[-1]) or is_like_whisper(later[-1]))
    )


def has_fusable_scores(softmax: Node) -> bool:
    """Returns whether a Softmax is that of an attention that can be fused."""
    scores = made_by(_before(softmax.input(0), "Add", "Mul", "Div"), "MatMul")
    return scores is not None and (is_like_bert(scores) or is_like_whisper(scores))
