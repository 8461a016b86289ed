"""A graph with what surrounds it in a file."""

from __future__ import annotations

import copy
from typing import Any

from .ir import Graph, Node, Value


class Model:
    def __init__(self, graph: Graph, opsets: dict[str, int], ir_version: int) -> None:
        self.graph, self.ir_version = graph, ir_version
        self.opsets = opsets
        """Versions by domain; the default domain is the empty string."""
        self.producer = ""
        """The name of the exporter, as the file gives it."""
        self.metadata: dict[str, str] = {}
        self.functions: dict[Any, Any] = {}
        """Local functions; see `functions.py`."""
        self.names: set[str] = set()
        """Every value name in use, in any subgraph."""
        self.origin: Any = None
        """What was read, and from where. None for a model that was built here."""
        self.states_symbols = True
        """Whether the file annotates the inner tensors whose shapes are not all numbers."""
        self.skipped: frozenset[str] = frozenset()
        """The rewrites that the user wants left out, whichever pass would apply them."""
        self._counts: dict[str, int] = {}

    @property
    def opset(self) -> int:
        return self.opsets.get("", 1)

    def fresh_name(self, stem: str) -> str:
        name = stem
        while name in self.names:
            self._counts[stem] = count = self._counts.get(stem, 0) + 1
            name = f"{stem}_{count}"
        self.names.add(name)
        return name

    def free_unused_names(self) -> None:
        """Makes fresh names depend on the graph alone, and not on what it once held."""
        self.names, self._counts = set(), {}
        graphs = [self.graph]
        for graph in graphs:
            self.names.update([value.name for value in (*graph.inputs, *graph.initializers, *graph.ports)])
            self.names.update([value.name for node in graph.nodes for value in node.outputs])
            graphs += [inner for node in graph.nodes if node.graphs for inner in node.graphs.values()]

    def copy(self) -> Model:
        """An independent model. Constants are immutable, so they are shared."""
        twin = copy.copy(self)
        twin.graph, twin.names, twin._counts = self.graph.clone({}), set(self.names), dict(self._counts)
        twin.opsets, twin.metadata = dict(self.opsets), dict(self.metadata)
        twin.functions = dict(self.functions)
        return twin

    def tidy(self) -> None:
        """Drops what no output needs, and gives each output its name. Call it after editing."""
        self._tidy(self.graph)

    def _tidy(self, graph: Graph) -> None:
        kept = []
        for node in reversed(graph.nodes):
            for value in node.outputs:
                if value.uses:
                    kept.append(node)
                    for inner in node.graphs.values() if node.graphs else ():
                        self._tidy(inner)
                    break
            else:
                node.unlink()
        graph.nodes = kept[::-1]
        graph.initializers = [value for value in graph.initializers if value.uses]
        if any(value.name != port.name for value, port in zip(graph.outputs, graph.ports)):
            self._name_outputs(graph)

    def _name_outputs(self, graph: Graph) -> None:
        outputs = graph.outputs
        named = {port.name: value for value, port in zip(outputs, graph.ports) if value.name == port.name}
        wanted = {port.name for port in graph.ports} - named.keys()
        free = {value for node in graph.nodes for value in node.outputs}
        for value in (*free, *graph.initializers):
            if value.name in wanted:
                value.rename(self.fresh_name(f"{value.name}_inner"))
        free.difference_update(named.values())
        for index, (value, port) in enumerate(zip(outputs, graph.ports)):
            if port.name not in named:
                if value not in free:
                    node = Node("Identity", [value], [Value("")])
                    node.output.info, value = value.info, node.output
                    graph.nodes.append(node)
                free.discard(value)
                value.rename(port.name)
                named[port.name] = value
            outputs[index] = named[port.name]
        graph.sink.set_inputs(outputs)
