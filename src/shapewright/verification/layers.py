"""Finds the layers that two models share: the nodes that apply the same weights to something else."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable

from ..graph import Model, Node, Value, upstream
from .sameness import Sameness, is_plain, signature
from .stretches import can_be_passed
from .weights import total_bytes, weights_among, weights_of

Pairs = list[tuple[Node, Node]]


def shared_layers(ours: Model, theirs: Model) -> Pairs:
    """Pairs them. A weight may be converted on its way, as by a Transpose or a DequantizeLinear."""
    weights = _with_converted(ours) | _with_converted(theirs)
    readers = {node for value in weights for node in value.uses}
    are_same = Sameness(ours, theirs, (), may_assume=False)

    def is_layer(node: Node) -> bool:
        if node not in readers:
            return False
        passed = [value for value in node.inputs if value and value.const is None and value not in weights]
        return bool(passed) and all(map(can_be_passed, passed + [v for v in node.outputs if v.uses]))

    return [
        (node, other)
        for node, other in paired_nodes(ours, theirs, is_layer)
        if all(are_same(a, b) for a, b in zip(node.inputs, other.inputs) if a in weights and a and b)
    ]


def layer_bytes(model: Model, layers: list[Node]) -> int:
    """Returns the size of the weights that these layers of the model apply."""
    weights = _with_converted(model)
    applied = [value for node in layers for value in node.inputs if value and value in weights]
    return total_bytes(weights_among(upstream(applied)))


def _with_converted(model: Model) -> set[Value]:
    """Returns the weights that callers cannot override, and the values made of them and constants alone."""
    found = {value for value in weights_of(model.graph) if value.const is not None}
    pending = list(found)
    while pending:
        for node in pending.pop().uses:
            if not node.graphs and all(v is None or v.const is not None or v in found for v in node.inputs):
                pending += [value for value in node.outputs if value not in found]
                found.update(node.outputs)
    return found


def paired_nodes(ours: Model, theirs: Model, among: Callable[[Node], bool] | None = None) -> Pairs:
    """Pairs nodes of the same op and attributes: by the name of their output, and the rest in order."""
    groups: dict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
    for side, model in enumerate([ours, theirs]):
        for node in model.graph.nodes:
            is_wanted = node.outputs and node.output.const is None and (among is None or among(node))
            if is_wanted and is_plain(node, model):
                groups[signature(node, model)][side].append(node)
    pairs: Pairs = []
    for first, second in groups.values():
        named = {node.output.name: node for node in second}
        rest = [node for node in first if node.output.name not in named]
        pairs += [(node, named.pop(node.output.name)) for node in first if node.output.name in named]
        if len(rest) == len(named):
            pairs += zip(rest, named.values())
    return pairs
