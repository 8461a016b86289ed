"""Follows the batch's size from each Shape node, to see where it becomes data.

Most uses are sizes, which the rewrite sets anew. The others are row numbers that reach an output, an
output whose shape has the batch, and arithmetic with the size itself.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ...dims import Dim, Expr, symbols_of
from ...errors import Refusal, ShapewrightError
from ...graph import Info, Node, Scaled, Unknown, Value
from ...inference import Inference
from ...inference.rows import BatchPlace
from ...ops import RULES, has_trait, inputs_holding
from .places import batched_shape


class ScaledByBatch(Refusal):
    """A row's result depends on how many rows there are."""


class SizeUses(NamedTuple):
    row_ranges: set[Node]
    """The Ranges that count the rows."""
    outputs: dict[Value, BatchPlace]
    """The outputs that no row's data reaches, and whose shape holds the batch."""


def size_uses(inference: Inference, places: Mapping[Value, BatchPlace], baked: int, batch: Expr) -> SizeUses:
    """Infers the shape arithmetic again with `batch` rows. Refuses a row that is scaled by their number."""
    graph, found = inference.model.graph, SizeUses(set(), {})
    scratch = Inference(inference.model, inference.facts.branch())
    infos: dict[Value, Info] = {}
    for node in graph.nodes:
        if has_trait(node, "reads_shape") and node.inputs[0] in places:
            x, place = node.input(0).info, places[node.input(0)]
            if x.shape is None or place.axis < 0:
                continue
            inputs: list[Info | None] = [Info(x.dtype, batched_shape(x.shape, place, baked, batch))]
        elif infos.keys().isdisjoint(node.inputs):
            continue
        elif node.outputs[0] in places:
            _reject_arithmetic(node, infos, batch)
            continue
        else:
            inputs = [None if value is None else infos.get(value, value.info) for value in node.inputs]
        for value, info in zip(node.outputs, _infer(scratch, node, inputs)):
            if info != value.info:
                infos[value] = info
        if has_trait(node, "counts") and [x and x.data for x in inputs] == [(0,), (batch,), (1,)]:
            found.row_ranges.add(node)
    for value, port in zip(graph.outputs, graph.ports):
        shape = infos.get(value, value.info).shape or ()
        holding = [axis for axis, dim in enumerate(shape) if batch.name in symbols_of(dim)]
        if value not in places and len(holding) == 1 and shape[holding[0]] == batch:
            found.outputs[port] = BatchPlace(holding[0])
    return found


def _infer(scratch: Inference, node: Node, inputs: list[Info | None]) -> list[Info]:
    """Returns nothing where a baked number contradicts the batch, or the op has no rule."""
    if node.op not in RULES or node.graphs:
        return []
    try:
        results = RULES[node.op](scratch.call(node, inputs), *inputs)
    except (Unknown, ShapewrightError):
        return []
    return [results] if isinstance(results, Info) else list(results)


def _reject_arithmetic(node: Node, infos: Mapping[Value, Info], batch: Dim) -> None:
    """A scalar result, such as a loss that is averaged over the batch, is right for each row alone."""
    if not node.output.info.shape or not has_trait(node, "scales"):
        return
    for index in inputs_holding(node, "factor"):
        data = infos.get(node.input(index), Info()).data
        if data and all(isinstance(entry, Scaled) and entry.dim == batch for entry in data):
            raise ScaledByBatch(
                f"cannot free the batch: {node} scales each row by the number of rows",
                node=str(node),
                hint="export the model again with a dynamic batch",
            )
