"""What each value is for, as far as its uses tell."""

from __future__ import annotations

from ...graph import Graph, Node, Value
from ...ops import RULES, has_trait, input_holds

_SETTINGS = frozenset(["size", "position", "ratio", "axis", "setting"])
_NEVER_STRETCHED = _SETTINGS | {"weight", "quantization", "fill", "lengths", "table"}


def is_setting(node: Node, value: Value) -> bool:
    """Returns whether `node` takes `value` only for sizes, positions or the like."""
    slots = [index for index, other in enumerate(node.inputs) if other is value]
    return (node.op == "If" and slots == [0]) or all(input_holds(node, slot) in _SETTINGS for slot in slots)


class Roles:
    def __init__(self, graph: Graph) -> None:
        nodes = list(graph.walk())
        self.data: set[Value] = {*graph.inputs}
        """The values that depend on what is fed."""
        for node in nodes:
            for inner in node.graphs.values():
                self.data.update(inner.inputs)
            reads_data = not self.data.isdisjoint(node.inputs) and not has_trait(node, "reads_shape")
            if reads_data or node.graphs or (node.op not in RULES and node.op != "Constant"):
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
            elif self._passes_weights(node) and all(self._is_weight(*use) for use in uses):
                self.weighing.add(node)

    def _passes_weights(self, node: Node) -> bool:
        passes = has_trait(node, "moves_elements", "casts", "scales", "reduces", "quantizes")
        return passes and not has_trait(node, "repeats", "gathers")

    def _is_weight(self, node: Node, value: Value) -> bool:
        if node in self.weighing or input_holds(node, node.inputs.index(value)) == "weight":
            return True
        is_matrix = has_trait(node, "multiplies_matrices") and len(value.info.shape or ()) <= 2
        return is_matrix and node.op != "Einsum" and not self.data.isdisjoint(node.inputs)

    def may_stretch(self, node: Node, slot: int) -> bool:
        """Returns whether a constant in that input could have an axis that follows a length."""
        if input_holds(node, slot) in _NEVER_STRETCHED and node.op != "GatherElements":
            return False
        return node not in self.sizing and not self._is_weight(node, node.input(slot))
