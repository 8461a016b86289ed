"""Finds the loops over positions that tracing has unrolled, as that of a Mamba or of an RNN's cell.

Such a graph has one copy of the step for each baked position. If each step reads only earlier ones, it
also serves a shorter input: that is padded before the first step, and the stacked results are cropped.
"""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from typing import NamedTuple

from ...builder import Builder
from ...graph import Graph, Node, Value, reads
from ...inference import Inference
from ...inference.element_flow import single_number
from .insertions import Insertion, insert

_FEWEST_STEPS = 4
"""Three parts are more often a query, a key and a value."""


class Border(NamedTuple):
    """An Identity where a tensor enters the steps or leaves them."""

    source: Value
    """A tensor that is taken apart."""
    source_axis: int
    stack_axis: int | None
    """The axis along which the steps' results are stacked. None where `source` enters."""


def mark_unrolled(baked: Inference) -> dict[Node, Border]:
    """Adds an Identity at each border of the unrolled loops, and returns them."""
    graph = baked.model.graph
    parts: dict[tuple[Value, int], dict[Value, int]] = defaultdict(dict)
    for node in graph.nodes:
        if node.op == "Split" and len(node.outputs) >= _FEWEST_STEPS:
            parts[node.input(0), node.attrs.get("axis", 0)].update({x: i for i, x in enumerate(node.outputs)})
        elif node.op == "Gather" and (index := single_number(node.input(1))) is not None:
            parts[node.input(0), node.attrs.get("axis", 0)][node.output] = int(index)
    loops: dict[int, list[tuple[Value, int]]] = defaultdict(list)
    for (source, axis), steps in parts.items():
        count = len(set(steps.values()))
        is_whole = source.info.shape and source.info.shape[axis] == count and min(steps.values()) == 0
        if is_whole and count >= _FEWEST_STEPS and source.const is None and not source.info.known:
            loops[count].append((source, axis))
    borders, insertions = dict[Node, Border](), []

    def mark(border: Border, build: Builder, value: Value) -> Value:
        copy = build.op("Identity", value)
        borders[build.graph.nodes[-1]] = border
        return copy

    for count, sources in loops.items():
        stacks = _stacks(graph, {x: step for source in sources for x, step in parts[source].items()}, count)
        if not stacks:
            continue
        for source, axis in sources:
            readers = [x.producer for x in parts[source, axis] if x.producer]
            insertions.append(Insertion(source, readers, partial(mark, Border(source, axis, None))))
        for stack in stacks:
            border = Border(*sources[0], stack.attrs["axis"])
            insertions.append(Insertion(stack.output, list(stack.output.uses), partial(mark, border)))
    insert(baked, insertions)
    return borders


def _stacks(graph: Graph, steps: dict[Value, int], count: int) -> list[Node]:
    """Returns the Concats of one result a step, if all that the steps compute goes through those."""
    stacks = []
    for node in graph.nodes:
        read = [steps[value] for value in reads(node) if value in steps]
        is_stack = node.op == "Concat" and read == list(range(count)) and len(node.inputs) == count
        if is_stack and node.output.info.dims[node.attrs["axis"]] == count:
            stacks.append(node)
        elif read:
            steps.update({value: max(*read, steps.get(value, 0)) for value in node.outputs})
    return stacks if steps.keys().isdisjoint(graph.outputs) else []
