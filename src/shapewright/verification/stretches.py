"""Runs a large model a stretch at a time, so that only some of its weights are in memory.

Each stretch is a small model that takes its weights as inputs. So nothing is copied to disk, and the
runtime never holds a weight between runs.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..graph import UNKNOWN, Declared, Graph, Model, Node, Tensor, Value, clone_node, dtypes, reads, upstream
from .control_flow import is_control_flow, run_control_flow
from .records import Feeds, Outputs
from .weights import WeightReader, nested_bytes, total_bytes, weight_bytes, weights_among

MOST_IN_MEMORY = 352 << 20
"""The bytes of weights that are in memory at once, unless a single node reads more."""
_SHORTEST = 64 << 20
_USUAL_COUNT = 16
"""Each stretch has a session with threads of its own, so a larger model gets longer ones."""
MOST_NODES = 4000
"""In one stretch. The time in which onnxruntime loads a graph grows faster than its nodes."""
_MOST_KEPT_INSIDE = 8 << 20

Run = Callable[[Feeds, Any], Outputs]
"""Takes the inputs, and the runtime's options for one run."""


class Part(NamedTuple):
    """The nodes of a graph that compute `ends`, if the values `given` are fed by their names."""

    graph: Graph
    ends: Sequence[Value]
    given: Collection[Value] = frozenset()
    """With a value, it holds all that are used of the same node's outputs."""

    @staticmethod
    def whole(graph: Graph) -> Part:
        return Part(graph, graph.outputs)

    @property
    def is_whole(self) -> bool:
        return self == Part.whole(self.graph)

    def nodes(self) -> list[Node]:
        if self.is_whole:  # a node that nothing needs may still fail
            return [node for node in self.graph.nodes if node.outputs and node.output.const is None]
        skipped = {value.producer for value in self.given}
        needed = upstream(self.ends, lambda node: node not in skipped)
        makers = {value.producer for value in needed if value.const is None} - skipped
        return [node for node in self.graph.nodes if node in makers]


def can_be_passed(value: Value) -> bool:
    """Returns whether the value can go from one session to another, as an array."""
    return not value.info.container and bool(value.info.dtype) and dtypes.is_native(value.info.dtype)


class _Stretch(NamedTuple):
    run: Run
    outputs: list[str]
    weights: dict[str, Tensor]
    """Those that it takes as inputs."""


class Stretches:
    """A part of a model, which `load` has loaded in pieces. `prepare` may edit each piece before that."""

    def __init__(
        self, model: Model, part: Part, load: Callable[[Model], Run], prepare: Callable[[Model], None]
    ) -> None:
        is_main = part.graph is model.graph
        self._model, self._ends, self._load, self._prepare = model, part.ends, load, prepare
        self._ports = {port.name: port for port in model.graph.ports} if is_main else {}
        read = {node: reads(node) for node in part.nodes()}
        self._weights = weights_among({value for values in read.values() for value in values})
        size = total_bytes(self._weights) + nested_bytes(read)
        self._fits = is_main and size <= MOST_IN_MEMORY  # subgraphs would hold their weights side by side
        longest = min(max(size // _USUAL_COUNT, _SHORTEST), MOST_IN_MEMORY)
        is_short = size <= longest and len(read) <= MOST_NODES
        groups = [list(read)] if is_short else list(_grouped(read, self._weights, part.ends, longest))
        last_reader = {value: k for k, nodes in enumerate(groups) for node in nodes for value in read[node]}
        last_reader |= dict.fromkeys(part.ends, len(groups))
        self._stretches: list[tuple[_Stretch, list[str]]] = []
        """Each, with the values that nothing after it reads."""
        for k, nodes in enumerate(groups):
            outputs = [value for node in nodes for value in node.outputs if last_reader.get(value, k) > k]
            if outputs:
                taken = list(dict.fromkeys([value for node in nodes for value in read[node]]))
                is_opened = len(nodes) == 1 and _is_too_large(nodes[0])
                stretch = self._opened(nodes[0]) if is_opened else self._loaded(nodes, taken, outputs)
                self._stretches.append((stretch, [value.name for value in taken if last_reader[value] == k]))
        # A part may be run only once, and then never needs all its weights together.
        self._holds = self._fits and (len(self._stretches) == 1 or part.is_whole)
        self._held: Feeds = {}

    def _loaded(self, nodes: list[Node], taken: list[Value], outputs: list[Value]) -> _Stretch:
        piece = _model_of(self._model, nodes, taken, outputs, self._ports, self._weights)
        self._prepare(piece)
        names = [value.name for value in piece.graph.inputs]
        fed = {v.name: self._weights[v] for v in taken if _is_fed(v, self._weights)}
        loaded = self._load(piece)
        if self._fits or weight_bytes(piece) <= _MOST_KEPT_INSIDE:
            for node in piece.graph.walk():  # so that the copy is freed without a search for cycles
                node.inputs = node.outputs = ()
        else:  # the runtime would hold these weights, so the piece is loaded anew for each run
            loaded = partial(_run_anew, self._load, piece)

        def run(known: Feeds, options: Any) -> Outputs:
            return loaded({name: known[name] for name in names if name in known}, options)

        return _Stretch(run, [value.name for value in outputs], fed)

    def _opened(self, node: Node) -> _Stretch:
        inner = {
            name: Stretches(self._model, Part.whole(graph), self._load, self._prepare)
            for name, graph in node.graphs.items()
        }

        def run(known: Feeds, options: Any) -> Outputs:
            def run_inner(subgraph: Stretches, own: Feeds) -> Outputs:
                return subgraph(known | own, options)

            inputs = [value and _content(value, known) for value in node.inputs]
            return run_control_flow(node, inputs, {name: partial(run_inner, s) for name, s in inner.items()})

        return _Stretch(run, [value.name for value in node.outputs], {})

    def __call__(self, feeds: Feeds, options: Any) -> Outputs:
        known, read = dict(feeds), WeightReader()
        for stretch, spent in self._stretches:
            if self._holds or not stretch.weights:
                read = WeightReader()
            weights = read({name: own for name, own in stretch.weights.items() if name not in self._held})
            if self._holds:
                self._held |= weights
            known.update(zip(stretch.outputs, stretch.run(self._held | weights | known, options)))
            del weights
            for name in spent:
                known.pop(name, None)
        self._holds = self._fits
        return [_content(value, known) for value in self._ends]


def _run_anew(load: Callable[[Model], Run], piece: Model, feeds: Feeds, options: Any) -> Outputs:
    return load(piece)(feeds, options)


def _content(value: Value, known: Feeds) -> Any:
    if value.name in known:
        return known[value.name]
    tensor = value.const or value.default
    return None if tensor is None else tensor.array()


def _is_fed(value: Value, weights: Mapping[Value, Tensor]) -> bool:
    return value in weights and dtypes.is_native(weights[value].dtype)


def _is_too_large(node: Node) -> bool:
    """Returns whether the node's subgraphs must run in stretches of their own, and can."""
    if not is_control_flow(node):
        return False
    read = reads(node)
    ends = [value for graph in node.graphs.values() for value in (*graph.inputs, *graph.outputs)]
    is_large = total_bytes(weights_among(read)) + nested_bytes([node]) > MOST_IN_MEMORY
    return is_large and all(value.const is not None or can_be_passed(value) for value in (*read, *ends))


def _weights_last(
    read: Mapping[Node, list[Value]], weights: Mapping[Value, Tensor], ends: Sequence[Value]
) -> list[Node]:
    """Returns the nodes, with those that only convert a weight put off until their result is read."""
    position = {node: k for k, node in enumerate(read)}
    fixed: set[Value] = set()
    waiting: set[Node | None] = set()
    ordered: list[Node] = []

    def catch_up(values: Sequence[Value]) -> None:
        due = {value.producer for value in upstream(values, waiting.__contains__)} & waiting
        waiting.difference_update(due)
        ordered.extend(sorted(filter(None, due), key=position.__getitem__))

    for node, values in read.items():
        is_fixed = all(value in fixed or value.const or value.default for value in values)
        if is_fixed:
            fixed.update(node.outputs)
        if is_fixed and any(value in weights or value.producer in waiting for value in values):
            waiting.add(node)
            continue
        if waiting:
            catch_up(values)
        ordered.append(node)
    catch_up(ends)
    return ordered


def _grouped(
    read: Mapping[Node, list[Value]], weights: Mapping[Value, Tensor], ends: Sequence[Value], longest: int
) -> Iterator[list[Node]]:
    """Yields runs of nodes. One ends only where each value that later nodes read can be passed on."""
    nodes = _weights_last(read, weights, ends)
    last_reader = {value: k for k, node in enumerate(nodes) for value in read[node]}
    start, size, open_until = 0, 0, -1
    counted: set[Value] = set()
    for k, node in enumerate(nodes):
        own = {value: weights[value] for value in read[node] if value in weights}
        inside = nested_bytes([node]) if node.graphs else 0
        added = inside + sum(tensor.nbytes for value, tensor in own.items() if value not in counted)
        stands_alone = bool(node.graphs) and _is_too_large(node)
        is_full = stands_alone or k - start >= MOST_NODES or (size and added and size + added > longest)
        if is_full and start < k and open_until < k:
            yield nodes[start:k]
            start, size, counted, added = k, 0, set(), inside + total_bytes(own)
        size += added
        counted.update(own)
        for value in node.outputs:
            if not can_be_passed(value):
                open_until = max(open_until, last_reader.get(value, -1))
        if stands_alone and start == k and open_until <= k:
            yield [node]
            start, size, counted = k + 1, 0, set()
    yield nodes[start:]


def _model_of(
    model: Model,
    nodes: list[Node],
    taken: list[Value],
    outputs: list[Value],
    ports: Mapping[str, Value],
    weights: Mapping[Value, Tensor],
) -> Model:
    """Returns a model of `nodes`, which read `taken`. What they do not make of that is an input."""
    graph, twins = Graph(model.graph.name), {}
    own, inputs = set(nodes), set(model.graph.inputs)
    for value in taken:
        if value.producer in own:
            continue
        twin = twins[value] = value.twin()
        if _is_fed(value, weights):
            twin.const = twin.default = None
            twin.declared = Declared(weights[value].dtype, weights[value].shape)
        elif value.const is None and value not in inputs:
            twin.declared = Declared(value.info.dtype, None)
        (graph.inputs if twin.const is None else graph.initializers).append(twin)
    graph.nodes = [clone_node(node, twins) for node in nodes]
    graph.sink.set_inputs([twins[value] for value in outputs])
    graph.ports = [
        ports[value.name].twin() if value.name in ports else Value(value.name) for value in outputs
    ]
    piece = copy.copy(model)
    piece.graph, piece.origin = graph, None
    piece.names, piece.opsets = set(model.names), dict(model.opsets)
    return piece


def forget_shapes(model: Model) -> None:
    """Drops what was inferred of the inner tensors, so that a runtime sees none of it."""
    for node in model.graph.walk():
        for value in node.outputs:
            value.info = UNKNOWN
