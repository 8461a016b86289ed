"""The data path as boxes. Shape arithmetic is left out, and runs of light ops share a box."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ..graph import Node, Value
from ..ops import MULTIPLY_ADDS
from .flow import Flow

_MOST_MERGED = 8


@dataclass(eq=False)
class Box:
    kind: str
    """Either "input", "op" or "output"."""
    name: str
    value: Value
    """The tensor whose shape it shows."""
    sources: list[Box] = field(default_factory=list)
    ops: list[str] = field(default_factory=list)
    baked: dict[str, None] = field(default_factory=dict)
    """The dims that its nodes bake, or the hidden nodes that feed them."""


class Diagram:
    def __init__(self, flow: Flow, edited: Mapping[str, Sequence[str]], checked: Collection[Node]) -> None:
        """A node that bakes a dim, or is `checked` for a size that may fail, begins a box."""
        self.boxes: list[Box] = []
        self.box_of: dict[Value, Box] = {}
        """For a hidden value, the first box that it leads to."""
        self._flow = flow
        self._feeds = set(flow.graph.feeds)
        self._ports: dict[Value, list[str]] = {}
        for port, value in zip(flow.graph.ports, flow.graph.outputs):
            self._ports.setdefault(value, []).append(port.name)
        for node in flow.nodes:
            if node in checked or any(map(flow.is_activation, node.outputs)):
                self._add(node, alone=node in checked or node.outputs[0].name in edited)
        for value in flow.graph.feeds:
            self._source(value)
        for value in list(self._ports):
            self._add_outputs(value)
        self.boxes = _depth_first(self.boxes)
        for node in reversed(flow.nodes):
            box = next((self.box_of[value] for value in node.outputs if value in self.box_of), None)
            if box is not None:
                self.box_of |= {value: box for value in flow.operands(node) if value not in self.box_of}
        for value, box in self.box_of.items():
            box.baked |= dict.fromkeys(edited.get(value.name, ()))

    def _source(self, value: Value) -> Box | None:
        while value in self._flow.passed:
            value = self._flow.passed[value]
        if value in self._feeds and value not in self.box_of:
            self.boxes.append(self.box_of.setdefault(value, Box("input", value.name, value)))
        return self.box_of.get(value)

    def _add(self, node: Node, alone: bool) -> None:
        sources = list(dict.fromkeys(filter(None, map(self._source, self._flow.operands(node)))))
        light = not (alone or node.graphs or node.op in MULTIPLY_ADDS or len(node.outputs) > 1)
        if light and len(sources) == 1 and _continues(sources[0], node):
            box = sources[0]
        else:
            box = Box("op", str(node), next((v for v in node.outputs if v.name), node.outputs[0]), sources)
            self.boxes.append(box)
        box.ops.append(node.op_type)
        for value in node.outputs:
            self.box_of[value] = box
            self._add_outputs(value)

    def _add_outputs(self, value: Value) -> None:
        source = self.box_of.get(value)
        for name in self._ports.pop(value, ()):
            self.boxes.append(Box("output", name, value, [source] if source else []))
            self.box_of.setdefault(value, self.boxes[-1])


def _depth_first(boxes: list[Box]) -> list[Box]:
    """Each side branch just before the box that joins it, so that a slice of the list hangs together."""
    depths: dict[Box, int] = {}
    for box in boxes:
        depths[box] = 1 + max([depths[source] for source in box.sources], default=0)
    used = {source for box in boxes for source in box.sources}
    pending = [(box, False) for box in reversed(boxes) if box not in used]
    ordered: dict[Box, None] = {}
    while pending:
        box, ready = pending.pop()
        if ready:
            ordered[box] = None
        elif box not in ordered:
            pending += [
                (box, True),
                *[(source, False) for source in sorted(box.sources, key=depths.__getitem__)],
            ]
    return list(ordered)


def _continues(box: Box, node: Node) -> bool:
    shape, first = node.output.info.shape, box.value.producer
    is_open = first is not None and len(first.outputs) == 1 and len(box.ops) < _MOST_MERGED
    return is_open and shape is not None and shape == box.value.info.shape
