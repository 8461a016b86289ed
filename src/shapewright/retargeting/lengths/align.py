"""Pairs the nodes of two exports of one model, from the outputs backwards and whatever their names."""

from __future__ import annotations

from collections import defaultdict
from difflib import SequenceMatcher

from ...graph import Graph, Node, Value, downstream
from ...ops import has_trait, inputs_holding

_LEAST_WEIGHT = 16
"""A constant with fewer elements is too common to identify its node."""


class Alignment:
    """What each node and value of `own` is in `other`. Both graphs must be inferred."""

    def __init__(self, own: Graph, other: Graph) -> None:
        self.nodes: dict[Node, Node] = {}
        self.operands: dict[Node, list[Value | None]] = {}
        """The inputs of the other node, in the order of this one's."""
        self.values: dict[Value, Value] = {}
        self.idle: set[Node] = set()
        """The pads, cuts and resizes that the other export leaves out, as they do nothing at its size."""
        self.lacking: list[Node] = []
        """Those that only the other export has."""
        self.partings: list[tuple[Value, Value]] = []
        """Where the two compute the same tensor in different ways."""
        self._data = _fed(own) | _fed(other)
        outputs = {port.name: value for port, value in zip(other.ports, other.outputs)}
        by_name = outputs.keys() == {port.name for port in own.ports}
        theirs = [outputs[port.name] for port in own.ports] if by_name else other.outputs
        self._pending = list(zip(own.outputs, theirs))
        self._walk()
        if self.partings:
            self._resume_at_weights(own, other)

    def _walk(self) -> None:
        while self._pending:
            own, other = self._pending.pop()
            if own in self.values:
                continue
            if own in self._data and other in self._data:
                own, other = self._pair_optional(own, other)
            ours, theirs = own.producer, other.producer
            if ours and theirs and _step(own) == _step(other):
                self._pair(ours, theirs)
            elif (ours or theirs) and (own in self._data or other in self._data):
                self.partings.append((own, other))
            # Constants may be folded further in one export, which is no difference.
            self.values.setdefault(own, other)

    def _pair(self, ours: Node, theirs: Node, first: int = 0) -> None:
        """Pairs two nodes, and queues their inputs from number `first` on."""
        if ours in self.nodes:
            return
        operands = list(theirs.inputs)
        if has_trait(ours, "commutes") and len(operands) == 2:
            operands = max(operands, operands[::-1], key=lambda order: self._likeness(ours, order))
        self.nodes[ours], self.operands[ours] = theirs, operands
        self.values.update(zip(ours.outputs, theirs.outputs))
        self._pending += [(a, b) for a, b in list(zip(ours.inputs, operands))[first:] if a and b]
        for name in ours.graphs.keys() & theirs.graphs.keys():
            self._pending += zip(ours.graphs[name].outputs, theirs.graphs[name].outputs)

    def _likeness(self, node: Node, operands: list[Value | None]) -> int:
        pairs = [(a, b) for a, b in zip(node.inputs, operands) if a and b]
        return sum(self._outline(a, depth) == self._outline(b, depth) for a, b in pairs for depth in range(4))

    def _outline(self, value: Value, depth: int) -> object:
        """Returns the ops that lead to a value, `depth` steps back."""
        if value not in self._data or depth == 0:
            return value in self._data
        node = _optional_before(value)[1].producer
        return node and (node.op, frozenset([self._outline(x, depth - 1) for x in node.inputs if x]))

    def _pair_optional(self, own: Value, other: Value) -> tuple[Value, Value]:
        """Pairs the optional nodes that lead to two values. Returns the values before those."""
        (ours, own_stem), (theirs, other_stem) = _optional_before(own), _optional_before(other)
        if not ours and not theirs:
            return own, other
        matcher = SequenceMatcher(None, list(map(_kind, ours)), list(map(_kind, theirs)), autojunk=False)
        matched = {ours[a + i]: theirs[b + i] for a, b, n in matcher.get_matching_blocks() for i in range(n)}
        for node in ours:
            if node in matched:
                self._pair(node, matched[node], first=1)
                other = matched[node].input(0)
            else:
                self.values[node.output] = other
                self.idle.add(node)
        spare = [node for node in theirs if node not in matched.values()]
        self.lacking += [node for node in spare if node.output.info.shape != node.input(0).info.shape]
        return own_stem, other_stem

    def _resume_at_weights(self, own: Graph, other: Graph) -> None:
        """Goes on from the nodes that read the same weight, behind the places where the graphs part."""
        theirs = _weight_readers(other)
        for key, readers in _weight_readers(own).items():
            if len(readers) == len(theirs.get(key, ())) == 1:
                self._pair(readers[0], theirs[key][0])
                self._walk()


def _fed(graph: Graph) -> set[Value]:
    """Returns the values that depend on the elements of an input."""
    return downstream(graph, graph.feeds, lambda node: not has_trait(node, "reads_shape"))


def _step(value: Value) -> tuple[str, int, int]:
    node = value.producer
    assert node is not None
    return node.op, node.outputs.index(value), len(node.inputs) if has_trait(node, "joins") else 0


def _optional_before(value: Value) -> tuple[list[Node], Value]:
    """Returns the nodes before a value that may do nothing at some sizes, last first, and their input."""
    nodes = []
    while (node := value.producer) and len(node.outputs) == 1:
        if not has_trait(node, "identity", "casts", "pads", "cuts", "resamples", "repeats"):
            break
        nodes.append(node)
        value = node.input(0)
    return nodes, value


def _kind(node: Node) -> object:
    axes = [node.input(slot).info.data for slot in inputs_holding(node, "axis")]
    return node.op, node.attrs.get("axes"), *axes


def _weight_readers(graph: Graph) -> dict[object, list[Node]]:
    readers: dict[object, list[Node]] = defaultdict(list)
    for node in graph.walk():
        for value in node.inputs:
            if value is not None and value.const is not None and value.const.size >= _LEAST_WEIGHT:
                readers[node.op, value.const.sample_key()].append(node)
    return readers
