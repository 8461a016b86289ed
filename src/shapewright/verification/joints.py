"""Finds the values at which two models that share their heavy layers can be compared piece by piece."""

from __future__ import annotations

from typing import NamedTuple

from ..graph import Model, Value, reads
from ..ops import has_trait
from .layers import Pairs, layer_bytes, shared_layers
from .ports import Ports
from .records import InferredModel
from .sameness import Sameness, ValuePair, look_alike
from .stretches import Part, can_be_passed
from .weights import weight_bytes


class Joints(NamedTuple):
    """Where the original meets the result."""

    ports: Ports
    opened: Model
    """The original, or a copy of it, which the first value of each pair is from."""
    close: list[ValuePair]
    """The inputs of layers and the models' outputs, but for those that both compute by the same nodes."""
    exact: list[ValuePair]
    """Values that no rounding touches."""
    lent: list[ValuePair]
    """The outputs of layers, which the original takes from the result."""

    @property
    def compared(self) -> list[ValuePair]:
        return self.close + self.exact

    @property
    def between(self) -> Part:
        """What the original computes itself."""
        return Part(self.opened.graph, [a for a, _ in self.compared], {a for a, _ in self.lent})

    @property
    def taps(self) -> list[Value]:
        """The values that the result must hand out."""
        return list(dict.fromkeys([b for _, b in (*self.compared, *self.lent)]))


def joints_of(original: InferredModel, result: InferredModel) -> Joints | None:
    """Returns None unless the models share most of their weights."""
    ours, theirs, ports = original.model.copy(), result.model, Ports(original, result)
    layers = shared_layers(ours, theirs)
    if not layers or 2 * layer_bytes(ours, [node for node, _ in layers]) < weight_bytes(ours):
        return None
    wanted = [(x, y) for a, b in layers for x, y in zip(a.inputs, b.inputs) if x and y]
    made = [(x, y) for a, b in layers for x, y in zip(a.outputs, b.outputs) if x.uses]
    outputs = theirs.graph.outputs
    wanted += zip(ours.graph.outputs, [outputs[index] for index in ports.outputs])
    rewritten = _rewritten_layers(ours, theirs, layers)
    standing = {a: _detached(a, ours) for a, _ in rewritten}
    made += [(standing[a], b) for a, b in rewritten]
    wanted = [(standing.get(a, a), b) for a, b in wanted] + rewritten
    inputs = zip(ours.graph.feeds, [value for _, value in ports.inputs])
    are_same = Sameness(ours, theirs, [*inputs, *made])
    close = [pair for pair in dict.fromkeys(wanted) if not are_same(*pair)]
    joints = Joints(ports, ours, close, are_same.assumed, made)
    between = joints.between
    needed = {*between.ends, *[value for node in between.nodes() for value in reads(node)]}
    lent = [(a, b) for a, b in made if a in needed]
    # An output that the result does not use may have been left out.
    return joints._replace(lent=lent) if all(b.name for _, b in lent) else None


def _rewritten_layers(ours: Model, theirs: Model, shared: Pairs) -> list[ValuePair]:
    """Pairs the output of each other layer of the result with the original's value of that name.

    Such a layer rounds otherwise, and what follows it may amplify that.
    """
    taken = {node for pair in shared for node in pair}
    named = {value.name: value for node in ours.graph.nodes if node not in taken for value in node.outputs}
    pairs = []
    for node in theirs.graph.nodes:
        if node not in taken and has_trait(node, "convolves", "multiplies_matrices"):
            value, has_weights = named.get(node.output.name), any(v and v.const for v in node.inputs)
            if value and has_weights and can_be_passed(value) and look_alike(value, node.output):
                pairs.append((value, node.output))
    return pairs


def _detached(value: Value, model: Model) -> Value:
    """Makes the value's readers read a new one, which no node makes."""
    standing = Value(model.fresh_name(f"{value.name} as lent"))
    standing.info = value.info
    value.replace_with(standing)
    return standing
