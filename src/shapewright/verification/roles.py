"""What each input means, judged by where its values go and then by its name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..dims import Dim, Shape
from ..graph import Graph, Node, Value, dtypes

Kind = Literal["data", "positive", "index", "position", "mask", "length", "total", "shape", "flag", "rate"]


class Role(NamedTuple):
    kind: Kind
    limits: tuple[Dim, ...] = ()
    """An index is below each of these, and a length at most each. A total or a shape is these."""
    on: float = 1
    """A mask's value where it keeps a position."""
    off: float = 0


_CARRIERS = frozenset(
    "Identity Cast CastLike Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Gather "  # noqa: SIM905
    "GatherElements GatherND Pad Abs ReduceMax ReduceMin".split()
)
_MIXERS = frozenset(["Concat", "Where", "Min", "Max"])
_COMPARISONS = frozenset(["Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
_MAX_FOLLOWED = 2000

_TABLES = {  # (op, the index's input): the table's input
    ("Gather", 1): 0,
    ("GatherElements", 1): 0,
    ("ScatterElements", 1): 0,
    ("Scatter", 1): 0,
    ("RotaryEmbedding", 3): 1,
    ("com.microsoft.GatherBlockQuantized", 1): 0,
    ("com.microsoft.RotaryEmbedding", 1): 2,
    ("com.microsoft.EmbedLayerNormalization", 0): 2,
    ("com.microsoft.EmbedLayerNormalization", 1): 4,
    ("com.microsoft.EmbedLayerNormalization", 8): 3,
}
_MASKS = {
    ("com.microsoft.EmbedLayerNormalization", 7),
    ("com.microsoft.Attention", 3),
    ("com.microsoft.MultiHeadAttention", 4),
}
_POSITIVE = {
    *[(op, 0) for op in ("Log", "Sqrt", "Reciprocal", "Pow", "ConstantOfShape", "Loop")],
    *[(op, 1) for op in ("Div", "Mod", "Expand", "Tile", "TopK", "Range", "Upsample")],
    *[("Range", 2), ("Resize", 2), ("Resize", 3), ("Slice", 2), ("Slice", 4)],
}


class _Use(NamedTuple):
    node: Node
    slot: int
    offset: int
    """What was added to the input's values on the way."""

    def shape(self, slot: int) -> Shape:
        value = self.node.optional_input(slot)
        return (value and value.info.shape) or ()


def roles_of(graph: Graph) -> dict[str, Role]:
    return {value.name: _role(value, graph) for value in graph.feeds}


def _role(value: Value, graph: Graph) -> Role:
    name, dtype, shape = value.name.lower(), value.info.dtype, value.info.shape or ()
    uses = list(_uses(value))
    slots = {(use.node.op, use.slot) for use in uses}
    if dtype == dtypes.BOOL and (all(dim == 1 for dim in shape) or ("If", 0) in slots):
        return Role("flag")
    if dtype in dtypes.INTEGERS:
        bounds = tuple(dict.fromkeys(size - use.offset for use in uses for size in _indexed(use)))
        if re.search("position|pos_id", name):
            return Role("position", bounds)
        if bounds:
            return Role("index", bounds)
        if len(shape) < 2 or shape[1:] == (1,):
            sized = next(filter(None, map(_sizing, uses)), None) or _named_size(name, graph)
            if sized:
                return sized
    if len(shape) > 1 and ("mask" in name or dtype == dtypes.BOOL or slots & _MASKS):
        if dtype in dtypes.FLOATS and {op for op, _ in slots} - _CARRIERS - {"Shape"} == {"Add"}:
            return Role("mask", on=0, off=-1e4)
        return Role("mask", on=0, off=1) if re.search("pad", name) else Role("mask")
    return Role("positive" if slots & _POSITIVE else "data")


def _uses(start: Value) -> Iterator[_Use]:
    """The uses of an input, and of the values that hold its elements."""
    pending, seen = [(start, 0)], {start}
    while pending and len(seen) < _MAX_FOLLOWED:
        value, offset = pending.pop()
        for node in value.uses:
            for slot in (slot for slot, used in enumerate(node.inputs) if used is value):
                yield _Use(node, slot, offset)
                added = _added(node, slot)
                if added is not None:
                    pending += [(out, offset + added) for out in node.outputs if out not in seen]
                    seen.update(node.outputs)


def _added(node: Node, slot: int) -> int | None:
    """What a node adds to the elements that it passes on; None if it does not pass them on."""
    if node.op in _CARRIERS:
        return 0 if slot == 0 else None
    if node.op in _MIXERS:
        return None if (node.op, slot) == ("Where", 0) else 0
    if node.op == "Add" or (node.op, slot) == ("Sub", 0):
        data = node.input(1 - slot).info.data
        if data and len(data) == 1 and isinstance(data[0], int):
            return data[0] if node.op == "Add" else -data[0]
    return None


def _indexed(use: _Use) -> Shape:
    """The sizes of the axes that the use looks up."""
    node, key = use.node, (use.node.op, use.slot)
    if key in _TABLES:
        shape, axis = use.shape(_TABLES[key]), node.attrs.get("axis", node.attrs.get("gather_axis", 0))
        return (shape[axis],) if -len(shape) <= axis < len(shape) else ()
    if key in (("GatherND", 1), ("ScatterND", 1)) and isinstance(depth := (1, *use.shape(1))[-1], int):
        return use.shape(0)[node.attrs.get("batch_dims", 0) :][:depth]
    if key in (("SoftmaxCrossEntropyLoss", 1), ("NegativeLogLikelihoodLoss", 1)):
        return use.shape(0)[1:2]
    if key == ("RoiAlign", 2):
        return use.shape(0)[:1]
    if key == ("OneHot", 0):
        return tuple(size for size in node.input(1).info.data or () if isinstance(size, int))
    return ()


def _sizing(use: _Use) -> Role | None:
    """The role of a vector or scalar that describes the size of something else."""
    node, key = use.node, (use.node.op, use.slot)
    axes: Shape = ()
    if key in (("LSTM", 4), ("GRU", 4), ("RNN", 4)):
        axes = use.shape(0)[node.attrs.get("layout", 0) :][:1]
    elif key == ("ReverseSequence", 1):
        axes = use.shape(0)[node.attrs.get("time_axis", 0) :][:1]
    elif node.op in _COMPARISONS:  # against the positions along an axis
        axes = tuple(dim for dim in use.shape(1 - use.slot) if dim != 1)[-1:]
    elif node.op == "com.microsoft.GroupQueryAttention" and use.slot in (5, 6) and use.shape(0):
        total = sum(use.shape(3)[2:3], use.shape(0)[1])
        return Role("total", (total - (use.slot == 5) - use.offset,))
    elif key == ("Reshape", 1) and node.input(1).producer is None:
        return Role("shape", use.shape(0))
    return Role("length", (axes[0] - use.offset,)) if axes else None


def _named_size(name: str, graph: Graph) -> Role | None:
    if re.search("^sr$|sampl.*rate", name):
        return Role("rate")
    if re.search(r"len(s|gths?)?(\b|_)", name):
        for value in graph.feeds:
            dims = (value.info.shape or ())[1:]
            if dims:
                return Role("length", (next((dim for dim in dims if not isinstance(dim, int)), dims[0]),))
    return None
