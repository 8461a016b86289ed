"""Folds the few computed constants whose result shows more than the nodes that compute it."""

from __future__ import annotations

import numpy as np

from ....dims import symbols_of
from ....graph import Array, Node, Tensor, Value, downstream
from ....inference import Inference
from ....ops import has_trait
from ...probing import Probe
from .. import patterns


def fold_tables(baked: Inference) -> None:
    """Makes constants of three things that exporters leave as nodes.

    A table that is written piece by piece, such as the region labels of shifted windows. A sinusoid on a
    flattened map, whose nodes seem to tie its axes to the map's, though in some models they are the other
    way round. And positions times a stride, which may be a ratio of sizes.
    """
    graph, probe = baked.model.graph, Probe(baked)
    data = downstream(graph, graph.inputs, lambda node: not has_trait(node, "reads_shape"))
    if all(node.op == "Constant" or node.output in data for node in graph.nodes):
        return
    fed = downstream(graph, graph.inputs)
    sines = downstream(graph, [node.output for node in graph.nodes if node.op == "Sin"]) - fed
    written = downstream(graph, [node.output for node in graph.nodes if has_trait(node, "scatters")]) - fed
    found: dict[Node, Array] = {}
    for node in graph.nodes:
        result, users, shape = node.output, node.output.uses, node.output.info.shape
        if result in data or shape is None or symbols_of(*shape):
            continue
        meets_data = any(not data.isdisjoint(user.outputs) for user in users)
        if has_trait(node, "scatters") and not any(has_trait(user, "scatters", "cuts") for user in users):
            fits = patterns.is_region_labels
        elif result in sines and meets_data:
            fits = _starts_with_rows
        elif node.op == "Mul" and result not in fed and len(shape) == 1:
            fits = _is_strided
        else:
            fits = None
        is_written = result in written and meets_data
        array = probe.array(result) if fits or is_written else None
        if array is not None and (is_written or (fits and fits(array))):
            found[node] = array
            written -= downstream(graph, [result])
    for node, array in found.items():
        blank = node.output
        while blank.producer and has_trait(blank.producer, "scatters"):
            blank = blank.producer.input(0)
        for user in [user for user in node.output.uses if has_trait(user, "reads_shape")]:
            user.set_input(0, blank)
        graph.initializers.append(value := Value(baked.model.fresh_name(node.output.name), Tensor.of(array)))
        baked.constant(value)
        node.output.replace_with(value)
    if found:
        baked.model.tidy()


def _is_strided(array: Array) -> bool:
    return (
        array.dtype.kind == "i" and len(array) > 1 and np.array_equal(array, np.arange(len(array)) * array[1])
    )


def _starts_with_rows(array: Array) -> bool:
    """Returns whether it starts at angle 0, and the next token differs in its later channels alone."""
    tokens = array.reshape(-1, array.shape[-1] if array.ndim else 1)[:2]
    same, half = tokens[0] == tokens[-1], tokens.shape[1] // 2
    return patterns.is_whole(tokens[0], 0) and bool(same[:half].all() and not same[half:].all())
