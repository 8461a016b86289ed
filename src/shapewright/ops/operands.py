"""The axes that an operand of indices or of lengths refers to."""

from __future__ import annotations

from ..dims import Dim, Shape
from ..graph import Node
from .properties import input_holds

_TABLES = {
    ("RotaryEmbedding", 3): 1,
    ("com.microsoft.RotaryEmbedding", 1): 2,
    ("com.microsoft.GroupQueryAttention", 9): 7,
    **{
        (f"com.microsoft.{op}", index): table
        for op in ("EmbedLayerNormalization", "QEmbedLayerNormalization")
        for index, table in {0: 2, 1: 4, 8: 3}.items()
    },
}
"""The input that each index looks up, where that is not the first."""


def _shape(node: Node, index: int) -> Shape:
    value = node.optional_input(index)
    return (value and value.info.shape) or ()


def _axis(shape: Shape, axis: int) -> Shape:
    return (shape[axis],) if -len(shape) <= axis < len(shape) else ()


def table_input(node: Node, index: int) -> int:
    """Returns which of the node's inputs its input of indices, number `index`, looks up."""
    return _TABLES.get((node.op, index), 0)


def indexed_sizes(node: Node, index: int) -> Shape:
    """Returns the sizes of the axes that an input indexes. It is empty if that input holds no indices."""
    if input_holds(node, index) != "index":
        return ()
    table = _shape(node, table_input(node, index))
    match node.op_type:
        case "GatherND" | "ScatterND":
            depth = (1, *_shape(node, 1))[-1]
            return table[node.attrs.get("batch_dims", 0) :][:depth] if isinstance(depth, int) else ()
        case "SoftmaxCrossEntropyLoss" | "NegativeLogLikelihoodLoss":
            return _axis(table, 1)
        case "ArrayFeatureExtractor":
            return _axis(table, -1)
        case "OneHot":
            return tuple([size for size in node.input(1).info.data or () if isinstance(size, int)])
        case "MaxUnpool":
            return ()  # they count through the whole output
    return _axis(table, node.attrs.get("axis", node.attrs.get("gather_axis", 0)))


def full_length(node: Node, index: int) -> Dim | None:
    """Returns the value at which an input of lengths leaves no position out, if that is known."""
    if input_holds(node, index) != "lengths":
        return None
    first = _shape(node, 0)
    match node.op_type:
        case "GroupQueryAttention":  # one less than the keys, old and new
            return sum(_axis(_shape(node, 3), 2), first[1]) - 1 if len(first) > 1 else None
        case "Attention":
            sizes = _axis(_shape(node, 1), -2)
        case "RemovePadding":
            sizes = _axis(first, 1)
        case "LSTM" | "GRU" | "RNN" | "DynamicQuantizeLSTM" | "ReverseSequence":
            sizes = _axis(first, node.attrs.get("layout", node.attrs.get("time_axis", 0)))
        case _:
            sizes = ()
    return sizes[0] if sizes else None
