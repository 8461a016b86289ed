"""Folds the few computed constants whose result shows more than the nodes that compute it."""

from __future__ import annotations

from ....dims import symbols_of
from ....graph import Array, Node, Tensor, Value, downstream
from ....inference import Inference
from ....ops import has_trait
from ...probing import Probe
from .. import patterns


def fold_tables(baked: Inference) -> None:
    """Makes a constant of the region labels of shifted windows, and of a sinusoid on a flattened map.

    The first is written region by region, in hundreds of nodes. The nodes of the second seem to tie its
    axes to the map's, but in some models they are the other way round.
    """
    graph, probe = baked.model.graph, Probe(baked)
    data = downstream(graph, graph.inputs, lambda node: not has_trait(node, "reads_shape"))
    sines = downstream(graph, [node.output for node in graph.nodes if node.op == "Sin"])
    sines -= downstream(graph, graph.inputs)
    found: dict[Node, Array] = {}
    for node in graph.nodes:
        result, users = node.output, node.output.uses
        if result in data or result.info.shape is None or symbols_of(*result.info.shape):
            continue
        is_last_write = has_trait(node, "scatters") and not any(
            has_trait(u, "scatters", "cuts") for u in users
        )
        if is_last_write or (result in sines and any(user.output in data for user in users)):
            array = probe.array(result)
            if array is not None and (patterns.is_region_labels if is_last_write else _starts_with_rows)(
                array
            ):
                found[node] = array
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


def _starts_with_rows(table: Array) -> bool:
    """Returns whether it starts at angle 0, and the next token differs in its later channels alone."""
    tokens = table.reshape(-1, table.shape[-1] if table.ndim else 1)[:2]
    same, half = tokens[0] == tokens[-1], tokens.shape[1] // 2
    return patterns.is_whole(tokens[0], 0) and bool(same[:half].all() and not same[half:].all())
