"""What each value is for, as far as its uses tell."""

from __future__ import annotations

from ...graph import Graph, Node, Value, reads
from ...ops import PARAMS, RULES
from ...ops.elementwise import POINTWISE
from ...ops.layout import REGROUPING
from ...ops.windows import CONVOLUTIONS
from ..batch.regions import SHAPE_READERS

_MOVING = REGROUPING | {"Transpose", "Expand", "Tile", "Slice", "Split", "Pad", "Trilu", "CumSum", "Resize"}
_ALL_INPUTS = {
    "Concat",
    "Einsum",
    "ScatterND",
    "ScatterElements",
    "GatherElements",
    "GridSample",
    "Shape",
    "Size",
}
_PASS_WEIGHTS = REGROUPING | {"Transpose", "Cast", "Identity", "Mul", "Concat", "Slice", "Split"}
_WEIGHTED = frozenset([*CONVOLUTIONS, "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU", "RNN"])


def is_setting(node: Node, value: Value) -> bool:
    """Whether `node` takes `value` only for sizes, positions or the like."""
    slots = [index for index, other in enumerate(node.inputs) if other is value]
    if node.op == "Range" or (node.op in ("Loop", "If") and slots == [0]):
        return True
    return all(any(param.index == slot for param in PARAMS.get(node.op, {}).values()) for slot in slots)


def may_stretch(node: Node, index: int) -> bool:
    """Whether a constant in this input could have an axis that follows a length."""
    if node.op in POINTWISE or node.op in _ALL_INPUTS or node.graphs or node.op == "MatMul":
        return True
    if node.op in ("Gather", "GatherND"):
        return index == 1
    if "Attention" in node.op or "Skip" in node.op or node.op_type in ("QLinearAdd", "QLinearMul", "BiasAdd"):
        return len(node.input(index).info.shape or ()) > 2 or node.op == "Attention"
    return index == 0 and node.op in _MOVING


class Roles:
    def __init__(self, graph: Graph) -> None:
        nodes = list(graph.walk())
        self.data: set[Value] = {*graph.inputs}
        """The values that depend on what is fed."""
        for node in nodes:
            for inner in node.graphs.values():
                self.data.update(inner.inputs)
            if (
                node.graphs
                or (node.op not in SHAPE_READERS and not self.data.isdisjoint(node.inputs))
                or (node.op not in RULES and node.op != "Constant")
            ):
                self.data.update(node.outputs)
        self.sizing: set[Node] = set()
        """The nodes that only compute settings."""
        self.weighing: set[Node] = set()
        """The nodes that only prepare weights."""
        for node in reversed(nodes):
            if node.outputs[0] in self.data or node.op == "Constant":
                continue
            uses = [(user, value) for value in node.outputs for user in value.uses]
            if all(user in self.sizing or is_setting(user, value) for user, value in uses):
                if all(value.info.known for value in node.outputs):
                    self.sizing.add(node)
            elif node.op in _PASS_WEIGHTS and all(self.takes_weight(user) for user, _ in uses):
                self.weighing.add(node)

    def takes_weight(self, node: Node) -> bool:
        weighted = node.op in _WEIGHTED and any(value in self.data for value in node.inputs)
        return weighted or node in self.weighing or node.op.endswith(("QuantizeLinear", "DequantizeLinear"))


def reached_from(graph: Graph, seeds: set[Value]) -> set[Value]:
    reached = set(seeds)
    for node in graph.walk():
        if not reached.isdisjoint(reads(node) if node.graphs else node.inputs):
            reached.update(node.outputs, *[inner.inputs for inner in node.graphs.values()])
    return reached
