"""The graph. A value knows its producer and its uses; only the methods here edit those links."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from .tensor import Tensor
from .types import UNKNOWN, Declared, Info

NO_ATTRS: Mapping[str, Any] = {}
RETURN = "<return>"
_FEW_INPUTS = 16


class Value:
    __slots__ = ("const", "declared", "default", "info", "name", "origin", "producer", "uses")

    def __init__(self, name: str, const: Tensor | None = None) -> None:
        self.name = name
        """Empty for an optional output that is left out."""
        self.const = const
        """Set for an initializer that callers cannot override, and for a Constant node's output."""
        self.default: Tensor | None = None
        """Set for an input that has an initializer."""
        self.producer: Node | None = None
        self.uses: dict[Node, None] = {}
        """Its consumers, in subgraphs too. A graph's output is used by that graph's `sink`."""
        self.info: Info = UNKNOWN
        self.declared: Declared | None = None
        self.origin: Any = None
        """The annotation that was read, for the fields that we do not model."""

    def replace_with(self, other: Value) -> None:
        """Makes every use read `other`, but for the node that makes `other`."""
        for node in list(self.uses):
            if node is other.producer:
                continue
            inputs = [other if value is self else value for value in node.inputs]
            if len(inputs) <= _FEW_INPUTS:
                node.set_inputs(inputs)
            else:  # the links of the other inputs stay as they are, or a wide Concat would be slow to edit
                node.inputs, node.dirty = inputs, True
                del self.uses[node]
                other.uses[node] = None

    def rename(self, name: str) -> None:
        self.name = name
        for node in (*self.uses, self.producer):
            if node is not None:
                node.dirty = True

    def twin(self) -> Value:
        """An unlinked value with the same name and knowledge."""
        twin = Value(self.name, self.const)
        twin.default, twin.info = self.default, self.info
        twin.declared, twin.origin = self.declared, self.origin
        return twin

    def __repr__(self) -> str:
        return f"<{self.name}: {self.info}>"


class Node:
    __slots__ = ("attrs", "dirty", "domain", "graphs", "inputs", "label", "name", "op", "origin", "outputs")

    def __init__(
        self,
        op: str,
        inputs: Sequence[Value | None],
        outputs: Sequence[Value],
        attrs: Mapping[str, Any] = NO_ATTRS,
        name: str = "",
        domain: str = "",
    ) -> None:
        self.op = op
        """`Conv`, or with its domain outside the default one: `com.microsoft.Attention`."""
        self.domain, self.name, self.inputs, self.outputs = domain, name, inputs, outputs
        self.attrs = attrs
        """Shared between nodes, so never edited. Values are int, float, str, tuples of them, or Tensor."""
        self.graphs: Mapping[str, Graph] = NO_ATTRS
        """The attributes that are graphs."""
        self.origin: Any = None
        """The node that was read, for the fields that we do not model."""
        self.label = ""
        """How a file of another format names the operator that this node is part of."""
        self.dirty = True
        """Whether it differs from `origin`."""
        for value in inputs:
            if value is not None:
                value.uses[self] = None
        for value in outputs:
            value.producer = self

    @property
    def op_type(self) -> str:
        return self.op.removeprefix(f"{self.domain}.")

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def input(self, index: int) -> Value:
        """An input that is not optional."""
        value = self.inputs[index]
        assert value is not None
        return value

    def optional_input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def set_inputs(self, inputs: Sequence[Value | None]) -> None:
        for value in self.inputs:
            if value is not None:
                value.uses.pop(self, None)
        self.inputs, self.dirty = inputs, True
        for value in inputs:
            if value is not None:
                value.uses[self] = None

    def set_input(self, index: int, value: Value | None) -> None:
        inputs = list(self.inputs)
        while len(inputs) <= index:
            inputs.append(None)
        old, inputs[index] = inputs[index], value
        self.inputs, self.dirty = inputs, True
        if old is not None and old not in inputs:
            old.uses.pop(self, None)
        if value is not None:
            value.uses[self] = None

    def set_outputs(self, outputs: Sequence[Value]) -> None:
        self.outputs, self.dirty = outputs, True
        for value in outputs:
            value.producer = self

    def set_attrs(self, **changes: Any) -> None:
        """None removes an attribute."""
        self.attrs = {name: value for name, value in {**self.attrs, **changes}.items() if value is not None}
        self.dirty = True

    def unlink(self) -> None:
        """Stops using any value, from its subgraphs too. The caller drops it from its graph."""
        self.set_inputs(())
        for graph in self.graphs.values() if self.graphs else ():
            for node in (*graph.nodes, graph.sink):
                node.unlink()

    def __str__(self) -> str:
        if self.label:
            return self.label
        name = self.name or next((out.name for out in self.outputs if out.name), "")
        return f'{self.op_type if self.domain else self.op} "{name}"'

    __repr__ = __str__


class Graph:
    """`nodes` are in an order that can run."""

    __slots__ = ("initializers", "inputs", "name", "nodes", "origin", "ports", "sink")

    def __init__(self, name: str) -> None:
        self.name = name
        self.inputs: list[Value] = []
        """Those with a `default` included."""
        self.initializers: list[Value] = []
        """The constants that no node makes."""
        self.nodes: list[Node] = []
        self.sink = Node(RETURN, (), ())
        """Its inputs are the values that the graph returns."""
        self.ports: list[Value] = []
        """For each output, an unlinked value that holds its name and annotation."""
        self.origin: Any = None

    @property
    def feeds(self) -> list[Value]:
        """The inputs that a caller must give."""
        return [value for value in self.inputs if value.default is None]

    @property
    def outputs(self) -> list[Value]:
        return [value for value in self.sink.inputs if value is not None]

    def add_output(self, value: Value, name: str) -> None:
        self.sink.set_inputs([*self.sink.inputs, value])
        self.ports.append(Value(name))

    def take_nodes(self) -> list[Node]:
        """Empties `nodes`, for a pass that puts them back in order with new ones between."""
        nodes, self.nodes = self.nodes, []
        return nodes

    def walk(self) -> Iterator[Node]:
        """Every node, those of subgraphs after their owner."""
        for node in self.nodes:
            yield node
            if node.graphs:
                for graph in node.graphs.values():
                    yield from graph.walk()

    def own_values(self) -> list[Value]:
        """The values that it defines, without those of its subgraphs."""
        return [*self.inputs, *self.initializers, *[value for node in self.nodes for value in node.outputs]]

    def subgraphs(self) -> list[Graph]:
        """The graphs inside it, at any depth."""
        return [graph for node in self.walk() if node.graphs for graph in node.graphs.values()]

    def captures(self) -> list[Value]:
        """The values that it reads from the graphs around it."""
        own = {*self.inputs, *self.initializers}
        found: dict[Value, None] = {}
        for node in (*self.nodes, self.sink):
            inner = [value for graph in node.graphs.values() for value in graph.captures()]
            found.update({v: None for v in (*node.inputs, *inner) if v is not None and v not in own})
            own.update(node.outputs)
        return list(found)

    def clone(self, twins: dict[Value, Value]) -> Graph:
        """A copy that reads `twins[v]` for each outer value `v` in it. New pairs are added to `twins`."""
        copy = Graph(self.name)
        copy.inputs, copy.initializers = _twins(self.inputs, twins), _twins(self.initializers, twins)
        copy.nodes = [clone_node(node, twins) for node in self.nodes]
        copy.sink = clone_node(self.sink, twins)
        copy.ports, copy.origin = [port.twin() for port in self.ports], self.origin
        return copy


def _twins(values: Iterable[Value], twins: dict[Value, Value]) -> list[Value]:
    made = []
    for value in values:
        twin = twins[value] = value.twin()
        made.append(twin)
    return made


def clone_node(node: Node, twins: dict[Value, Value]) -> Node:
    inputs, dirty = list(node.inputs), node.dirty
    for index, old in enumerate(inputs):
        if old in twins:
            new = inputs[index] = twins[old]
            dirty = dirty or old.name != new.name
    copy = Node(node.op, inputs, _twins(node.outputs, twins), node.attrs, node.name, node.domain)
    copy.origin, copy.dirty, copy.label = node.origin, dirty, node.label
    if node.graphs:
        copy.graphs = {name: graph.clone(twins) for name, graph in node.graphs.items()}
    return copy
