"""The data path as boxes. Shape arithmetic is left out, and runs of light ops share a box."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..graph import Graph, Node, Value
from ..ops import MULTIPLY_ADDS
from ..report.words import op_name
from .run_order import RunOrder
from .valid_sizes import branches_of

_MOST_MERGED = 8


class Frame(NamedTuple):
    """The outline around the boxes of one subgraph."""

    title: str
    label: str
    """As the verdict names it."""
    parent: int | None


@dataclass(eq=False, slots=True)
class Box:
    kind: Literal["input", "op", "fork", "join", "output"]
    """An If or a loop begins at a fork, and ends at a join."""
    name: str
    value: Value
    """The tensor whose shape it shows."""
    sources: list[Box] = field(default_factory=list)
    ops: list[str] = field(default_factory=list)
    frame: int | None = None
    baked: dict[str, None] = field(default_factory=dict)
    """The dims that its nodes bake, or the hidden nodes that feed them."""


class Diagram:
    def __init__(
        self, order: RunOrder, edited: Mapping[str, Sequence[str]], checked: Collection[str]
    ) -> None:
        """A node that bakes a dim, or is `checked` for a size that may fail, begins a box.

        Both name a node by its first output.
        """
        self.boxes: list[Box] = []
        self.frames: list[Frame] = []
        self.box_of: dict[Value, Box] = {}
        """For a hidden value, the first box that it leads to."""
        self._order, self._edited, self._checked = order, edited, checked
        self._last: tuple[str, Box | None] = "", None
        self._feeds = set(order.graph.feeds)
        self._ports: dict[Value, list[str]] = {}
        for port, value in zip(order.graph.ports, order.graph.outputs):
            self._ports.setdefault(value, []).append(port.name)
        self._add_graph(order.graph, None)
        self._sources(order.graph.feeds)
        for value in list(self._ports):
            self._add_outputs(value)
        self.boxes = _depth_first(self.boxes)
        for node in reversed(order.nodes):
            if (box := next(filter(None, map(self.box_of.get, node.outputs)), None)) is not None:
                for value in order.operands(node):
                    self.box_of.setdefault(value, box)
        for value, box in self.box_of.items():
            if value.name in edited:
                box.baked |= dict.fromkeys(edited[value.name])

    def _is_shown(self, node: Node) -> bool:
        if node.output.name in self._checked or any(map(self._order.is_activation, node.outputs)):
            return True
        graphs = self._order.subgraphs(node) if node.graphs else ()
        return any(self._is_shown(inner) for graph in graphs for inner in graph.nodes)

    def _add_graph(self, graph: Graph, frame: int | None) -> None:
        for node in graph.nodes:
            if not node.outputs or not self._is_shown(node):
                continue
            box = self._add_fork(node, frame) if node.graphs else self._box_for(node, frame)
            for value in node.outputs:
                self.box_of[value] = box
                self._add_outputs(value)

    def _sources(self, values: Iterable[Value | None]) -> list[Box]:
        found = []
        for value in filter(None, values):
            if value in self._feeds and value not in self.box_of:
                self.boxes.append(self.box_of.setdefault(value, Box("input", value.name, value)))
            if value in self.box_of:
                found.append(self.box_of[value])
        return list(dict.fromkeys(found))

    def _box_for(self, node: Node, frame: int | None) -> Box:
        sources, name = self._sources(node.inputs), node.output.name
        label, last = self._last
        if last is not None and node.label and node.label == label:
            # One operator of another format, which is presented as several nodes.
            last.sources = list(dict.fromkeys([*last.sources, *[box for box in sources if box is not last]]))
            last.value = _first_named(node) if last.name == label else last.value
            return last
        is_alone = name in self._checked or name in self._edited or node.op in MULTIPLY_ADDS
        if not is_alone and len(sources) == 1 and sources[0].frame == frame and _continues(sources[0], node):
            box = sources[0]
        else:
            box = Box("op", str(node), _first_named(node), sources, frame=frame)
            self.boxes.append(box)
        box.ops.append(op_name(node))
        self._last = node.label, box
        return box

    def _add_fork(self, node: Node, frame: int | None) -> Box:
        """Adds the subgraphs between a fork and a join, and returns the join."""
        fork = Box("fork", str(node), _first_named(node), self._sources(node.inputs), [op_name(node)], frame)
        self.boxes.append(fork)
        ends: list[Box] = []
        for branch in branches_of(self._order.inference, node):
            if branch.scope is None:
                continue
            self.frames.append(Frame(branch.name.removesuffix("_branch"), str(branch), frame))
            start = len(self.boxes)
            self.box_of |= dict.fromkeys(branch.graph.inputs, fork)
            self._add_graph(branch.graph, len(self.frames) - 1)
            inside = dict.fromkeys([box for box in self.boxes[start:] if box.kind != "input"])
            if first := next(iter(inside), None):
                first.sources = list(dict.fromkeys([*first.sources, fork]))
            results = self._sources(branch.graph.outputs)
            ends += results if inside.keys() & results else [*results, next(reversed(inside), fork)]
        self.boxes.append(
            Box("join", str(node), fork.value, list(dict.fromkeys(ends)) or [fork], fork.ops, frame)
        )
        return self.boxes[-1]

    def _add_outputs(self, value: Value) -> None:
        source = self.box_of.get(value)
        for name in self._ports.pop(value, ()):
            self.boxes.append(Box("output", name, value, [source] if source else []))
            self.box_of.setdefault(value, self.boxes[-1])


def _first_named(node: Node) -> Value:
    return (
        node.output
        if node.output.name
        else next((value for value in node.outputs if value.name), node.output)
    )


def _depth_first(boxes: list[Box]) -> list[Box]:
    """Puts each side path just before the box that joins it, so that a slice of the list hangs together."""
    depths: dict[Box, int] = {}
    for box in boxes:
        depths[box] = 1 + max([depths.get(source, 0) for source in box.sources], default=0)
    used = {source for box in boxes for source in box.sources}
    pending = [(box, False) for box in reversed(boxes) if box not in used]
    ordered: dict[Box, None] = {}
    while pending:
        box, ready = pending.pop()
        if ready:
            ordered[box] = None
        elif box not in ordered:
            sources = box.sources[::-1] if box.kind == "join" else sorted(box.sources, key=depths.__getitem__)
            pending += [(box, True), *[(source, False) for source in sources]]
    return list(ordered)


def _continues(box: Box, node: Node) -> bool:
    shape, first = node.output.info.shape, box.value.producer
    is_open = box.kind == "op" and first is not None and len(first.outputs) == len(node.outputs) == 1
    return is_open and len(box.ops) < _MOST_MERGED and shape is not None and shape == box.value.info.shape
