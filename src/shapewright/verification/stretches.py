"""Runs a large model a stretch at a time, so that only some of its weights are in memory.

Each stretch is a small model that takes its weights as inputs. So nothing is copied to disk, and the
runtime never holds a weight between runs.
"""

from __future__ import annotations

import copy
import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..graph import (
    UNKNOWN,
    Array,
    Declared,
    Graph,
    Model,
    Node,
    Tensor,
    Value,
    clone_node,
    downstream,
    dtypes,
    reads,
    upstream,
)
from ..graph.spans import SourceFile, Span
from .records import Feeds, Outputs

STRETCH_BYTES = 352 << 20
"""The weights of one stretch, unless a single node reads more."""
_SMALLEST_FED = 16 << 10
_MOST_KEPT_INSIDE = 8 << 20

Run = Callable[[Feeds, Any], Outputs]
"""Takes the inputs, and the runtime's options for one run."""


def weight_bytes(model: Model) -> int:
    """Returns the size of the large constants in the main graph."""
    return sum(tensor.nbytes for tensor in _weights(model.graph).values())


def _weights(graph: Graph) -> dict[Value, Tensor]:
    values = [*graph.inputs, *graph.initializers, *[value for node in graph.nodes for value in node.outputs]]
    stored = {value: tensor for value in values if (tensor := value.const or value.default) is not None}
    return {v: t for v, t in stored.items() if t.dtype != dtypes.STRING and t.nbytes >= _SMALLEST_FED}


class _Stretch(NamedTuple):
    model: Model
    weights: dict[str, Tensor]
    """Those that it takes as inputs."""
    run: Run | None
    """None if it holds weights of its own, and so is loaded anew for each run."""
    spent: list[str]
    """The values that nothing after it reads."""


class Stretches:
    """A model that `load` has loaded in parts. Unless it is `annotated`, they state no inner shapes."""

    def __init__(self, model: Model, load: Callable[[Model], Run], annotated: bool) -> None:
        graph, self._load = model.graph, load
        weights = _weights(graph)
        groups = list(_grouped(_weights_last(graph, weights), weights, graph.outputs))
        last_reader = {value: k for k, nodes in enumerate(groups) for node in nodes for value in reads(node)}
        last_reader |= dict.fromkeys(graph.outputs, len(groups))
        self._outputs = graph.outputs
        self._stretches = []
        for k, nodes in enumerate(groups):
            outputs = [value for node in nodes for value in node.outputs if last_reader.get(value, k) > k]
            if not outputs:
                continue
            part = _part(model, nodes, outputs, weights, annotated)
            taken = {value.name for value in part.graph.inputs}
            read = dict.fromkeys(value for node in nodes for value in reads(node))
            fed = {value.name: weights[value] for value in read if value in weights and value.name in taken}
            run = load(part)
            is_kept = weight_bytes(part) <= _MOST_KEPT_INSIDE
            spent = [value.name for value in read if last_reader[value] == k]
            self._stretches.append(_Stretch(part, fed, run if is_kept else None, spent))
        self._held: dict[str, Array] = {}

    def __call__(self, feeds: Feeds, options: Any) -> Outputs:
        known = dict(feeds)
        for stretch in self._stretches:
            graph = stretch.model.graph
            weights = self._held or {name: _in_memory(tensor) for name, tensor in stretch.weights.items()}
            if len(self._stretches) == 1:
                self._held = weights
            given = {value.name: known[value.name] for value in graph.inputs if value.name in known}
            outputs = (stretch.run or self._load(stretch.model))(weights | given, options)
            del weights, given
            known.update(zip([port.name for port in graph.ports], outputs))
            for name in stretch.spent:
                known.pop(name, None)
        return [known[v.name] if v.name in known else _constant(v) for v in self._outputs]


def _constant(value: Value) -> Array | None:
    tensor = value.const or value.default
    return None if tensor is None else tensor.array()


def _weights_last(graph: Graph, weights: dict[Value, Tensor]) -> list[Node]:
    """Returns the nodes, with those that only convert a weight put off until their result is read."""
    waiting = downstream(graph, weights) - downstream(graph, graph.feeds) - weights.keys()
    position = {node: k for k, node in enumerate(graph.nodes)}
    ordered: list[Node] = []
    for node in (*graph.nodes, graph.sink):
        if not waiting.isdisjoint(node.outputs) or (node.outputs and node.output.const is not None):
            continue
        due = waiting.intersection(reads(node))
        if due:
            due = waiting & upstream(due, lambda earlier: not waiting.isdisjoint(earlier.outputs))
            producers = sorted({value.producer for value in due if value.producer}, key=position.__getitem__)
            waiting.difference_update([value for producer in producers for value in producer.outputs])
            ordered += producers
        ordered.append(node)
    return ordered[:-1]


def _grouped(
    nodes: list[Node], weights: dict[Value, Tensor], outputs: Sequence[Value]
) -> Iterator[list[Node]]:
    """Yields runs of nodes. One ends only where each value that later nodes read can be passed on."""
    last_reader = {value: k for k, node in enumerate(nodes) for value in reads(node)}
    start, size, open_until = 0, 0, -1
    counted: set[Value] = set()
    for k, node in enumerate(nodes):
        own = weights.keys() & reads(node)
        added = sum(weights[value].nbytes for value in own - counted)
        if size and added and size + added > STRETCH_BYTES and open_until < k:
            yield nodes[start:k]
            start, size, counted = k, 0, set()
        size += sum(weights[value].nbytes for value in own - counted)
        counted |= own
        for value in node.outputs:
            if value.info.container or not value.info.dtype or not dtypes.is_native(value.info.dtype):
                open_until = max(open_until, last_reader.get(value, -1))
    yield nodes[start:]


def _part(
    model: Model, nodes: list[Node], outputs: list[Value], weights: dict[Value, Tensor], annotated: bool
) -> Model:
    """Returns a model of `nodes`, which takes whatever else they read as inputs."""
    graph, twins = Graph(model.graph.name), {}
    made = {value for node in nodes for value in node.outputs}
    for value in dict.fromkeys(value for node in nodes for value in reads(node) if value not in made):
        twin = twins[value] = value.twin()
        if value in weights and dtypes.is_native(weights[value].dtype):
            twin.const = twin.default = None
            twin.declared = Declared(weights[value].dtype, weights[value].shape)
        elif value.producer is not None and value.const is None:
            twin.declared = Declared(value.info.dtype, None)
        (graph.inputs if twin.const is None else graph.initializers).append(twin)
    graph.nodes = [clone_node(node, twins) for node in nodes]
    graph.sink.set_inputs([twins[value] for value in outputs])
    stated = {port.name: port for port in model.graph.ports}
    graph.ports = [
        stated[value.name].twin() if value.name in stated else Value(value.name) for value in outputs
    ]
    part = copy.copy(model)
    part.graph, part.origin, part.names = graph, None, set(model.names)
    if not annotated:
        forget_shapes(part)
    return part


def forget_shapes(model: Model) -> None:
    """Drops what was inferred of the inner tensors, so that a runtime sees none of it."""
    for node in model.graph.walk():
        for value in node.outputs:
            value.info = UNKNOWN


def _in_memory(tensor: Tensor) -> Array:
    """Returns the tensor's array, mapped from its file where that is possible, and otherwise read."""
    span, dtype = tensor.content(), dtypes.to_numpy(tensor.dtype).newbyteorder("<")
    is_mappable = isinstance(span, Span) and dtype.isnative and span.offset % dtype.itemsize == 0
    if (
        is_mappable
        and isinstance(span, Span)
        and isinstance(span.source, SourceFile)
        and span.source.is_unchanged()
    ):
        skipped = span.offset % mmap.ALLOCATIONGRANULARITY
        with suppress(OSError, ValueError), open(span.source.path, "rb") as stream:
            size, start = skipped + span.size, span.offset - skipped
            mapped = mmap.mmap(stream.fileno(), size, access=mmap.ACCESS_READ, offset=start)
            return np.frombuffer(mapped, dtype, offset=skipped).reshape(tensor.shape)
    return tensor.array()
