"""A ScatterND that assigns a slice, as `x[:, 2:5] = y` exports, becomes Slices and a Concat."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...builder import Builder
from ...builder.constants import dense
from ...builder.emitter import is_static
from ...builder.evaluation import evaluate, is_repeatable, known_tensor
from ...graph import Array, Node, Tensor, Value, downstream, upstream
from ...inference import Inference


def replace_scatters(inference: Inference) -> int:
    """Returns how many nodes were replaced."""
    graph = inference.model.graph
    scatters = {n for n in graph.nodes if n.op == "ScatterND" and n.attrs.get("reduction", "none") == "none"}
    if not scatters:
        return 0
    varying = downstream(graph, graph.inputs)
    indices = [node.input(1) for node in scatters if node.input(1) not in varying]
    constants = _computed(inference, upstream(indices))
    build, count = Builder(inference, graph), 0
    for node in graph.take_nodes():
        tensor = constants.get(node.input(1)) if node in scatters else None
        shape: Any = node.input(0).info.shape if tensor else None
        spans = _spans(tensor.array(), shape) if tensor and shape and is_static(shape) else None
        if spans is None:
            build.keep(node, infer=False)
            continue
        updates = build.reshape(node.input(2), [*map(len, spans), *shape[len(spans) :]])
        node.output.replace_with(_assigned(build, node.input(0), spans, updates))
        node.unlink()
        count += 1
    inference.model.tidy()
    return count


def _computed(inference: Inference, wanted: set[Value]) -> dict[Value, Tensor]:
    """The values of `wanted`. Simplifying has left those that are large as the nodes that make them."""
    found = {value: tensor for value in wanted if (tensor := dense(value) or known_tensor(value.info))}
    nodes: list[Node] = [node for node in inference.model.graph.nodes if not wanted.isdisjoint(node.outputs)]
    for node in nodes:
        if is_repeatable(node) and all(value is None or value in found for value in node.inputs):
            tensors = evaluate(inference, node, [found[x] if x else None for x in node.inputs])
            found.update(zip(node.outputs, tensors or ()))
    return found


def _spans(indices: Array, shape: Sequence[int]) -> list[range] | None:
    """The range along each axis, if the indices list all their combinations in order."""
    if not indices.size:
        return None
    tuples = indices.reshape(-1, indices.shape[-1])
    tuples = np.where(tuples < 0, tuples + shape[: tuples.shape[1]], tuples)
    spans = []
    for column, size in zip(tuples.T, shape):
        taken = np.unique(column).tolist()
        if taken[0] < 0 or taken[-1] >= size:
            return None
        spans.append(range(taken[0], taken[-1] + 1, taken[1] - taken[0] if len(taken) > 1 else 1))
    if math.prod(map(len, spans)) != len(tuples):
        return None
    box = np.stack(np.meshgrid(*spans, indexing="ij"), -1)
    return spans if np.array_equal(box.reshape(tuples.shape), tuples) else None


def _assigned(build: Builder, x: Value, spans: Sequence[range], updates: Value, axis: int = 0) -> Value:
    """Returns `x` with `updates` in the `spans` of its axes from `axis` on."""
    if axis == len(spans):
        return updates
    span, size = spans[axis], x.info.dims[axis]
    assert isinstance(size, int)
    inner = _assigned(build, build.slice(x, axis, span.start, span.stop, span.step), spans, updates, axis + 1)
    if span.step > 1:  # the old elements and the new ones alternate
        order = np.arange(size)
        order[span.start : span.stop : span.step] = size + np.arange(len(span))
        return build.op("Gather", build.concat([x, inner], axis), order, axis=axis)
    before = [build.slice(x, axis, 0, span.start)] if span.start else []
    after = [build.slice(x, axis, span.stop, size)] if span.stop < size else []
    return build.concat([*before, inner, *after], axis)
