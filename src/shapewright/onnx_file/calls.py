"""The limits on what a model's function calls expand to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..errors import InvalidModel, TooComplex
from ..graph.ir import Graph, Node
from ..graph.model import Model
from .attributes import GRAPH, Reference
from .functions import FunctionKey, called_key

MAX_NESTING = 30
"""Of subgraphs. Protobuf's parsers stop at 100 messages, and each level takes three."""
MAX_CALL_DEPTH = 64
MAX_INLINED_NODES = 1_000_000


class _Extent(NamedTuple):
    """An upper bound on a graph once its calls are inlined."""

    nodes: int = 0
    nesting: int = 0
    calls: int = 0
    slots: int = 0
    """The places that take a graph from the caller's attributes."""


def check_calls(model: Model) -> None:
    """Refuses recursion, and calls that would blow up, without expanding any."""
    measure = _Measure(model)
    for key in model.functions:
        measure.function(key, 0)
    whole = measure.graph(model.graph, 0)
    if whole.calls > MAX_CALL_DEPTH:
        raise _too_complex(f"nest more than {MAX_CALL_DEPTH} deep")
    if whole.nesting > MAX_NESTING:
        raise _too_complex(f"nest subgraphs more than {MAX_NESTING} deep")
    if whole.nodes > MAX_INLINED_NODES:
        raise _too_complex(f"expand to more than {MAX_INLINED_NODES:,} nodes")


class _Measure:
    def __init__(self, model: Model) -> None:
        self._functions = model.functions
        self._known: dict[FunctionKey, _Extent | None] = {}

    def graph(self, graph: Graph, depth: int) -> _Extent:
        if depth > MAX_CALL_DEPTH + MAX_NESTING:
            raise _too_complex(f"nest more than {MAX_CALL_DEPTH} deep")
        return _total([part for node in graph.nodes for part in self._node(node, depth + 1)])

    def function(self, key: FunctionKey, depth: int) -> _Extent:
        if key not in self._known:
            self._known[key] = None
            function = self._functions[key]
            body = self.graph(function.body, depth)
            whole = _total(_applied(body, self._graphs(function.defaults.values(), depth + 1)))
            self._known[key] = whole._replace(calls=whole.calls + 1, slots=body.slots)
        extent = self._known[key]
        if extent is None:
            raise InvalidModel(
                f'the function "{key[0]}.{key[1]}" calls itself, which ONNX forbids',
                hint="write the recursion as a Loop, and export the model again",
            )
        return extent

    def _node(self, node: Node, depth: int) -> Iterator[_Extent]:
        key = called_key(node)
        callee = self.function(key, depth) if key in self._functions else _Extent(nesting=1, slots=1)
        graphs = self._graphs([*node.graphs.values(), *node.attrs.values()], depth)
        yield _Extent(nodes=1)
        if graphs or key in self._functions:
            yield from _applied(callee, graphs)

    def _graphs(self, attributes: Iterable[Any], depth: int) -> list[_Extent]:
        return [
            self.graph(value, depth) if isinstance(value, Graph) else _Extent(slots=1)
            for value in attributes
            if isinstance(value, Graph) or (isinstance(value, Reference) and value.kind == GRAPH)
        ]


def _applied(callee: _Extent, graphs: list[_Extent]) -> Iterator[_Extent]:
    """The callee, with each of `graphs` in each of its slots."""
    yield callee._replace(slots=0)
    for graph in graphs:
        nesting, calls = graph.nesting + callee.nesting, graph.calls + callee.calls
        yield _Extent(graph.nodes * callee.slots, nesting, calls, graph.slots * callee.slots)


def _total(parts: Iterable[_Extent]) -> _Extent:
    nodes, nesting, calls, slots = zip(_Extent(), *parts)
    ceiling = MAX_INLINED_NODES + 1
    return _Extent(min(sum(nodes), ceiling), max(nesting), max(calls), min(sum(slots), ceiling))


def _too_complex(what: str) -> TooComplex:
    return TooComplex(
        f"the model's function calls {what}", hint="use a Loop for what repeats, or split the model"
    )
