"""The numbers at which a graph changes its behaviour: those that it compares, clips or slices by."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..dims import Dim, Expr, Relation, at_most, equal
from ..errors import ShapewrightError
from ..graph import Graph, Node, Unknown, Value, dtypes, upstream
from ..inference import Inference
from ..inference.element_flow import ElementFlow
from ..ops import PROPERTIES, Malformed, has_trait, input_holds, inputs_holding, needs_positive
from .records import of_ops

_MOST_IN_A_CONSTANT = 8
_LARGEST_VALUE = 1e4
"""Larger constants stand for infinity."""
_LARGEST_INTEGER = 1 << 24
_LARGEST_SIZE = 1 << 16


class ValueThresholds:
    """What one graph compares or clips its inputs by, and the values that it computes from them."""

    def __init__(self, graph: Graph) -> None:
        flow, nodes = ElementFlow(graph), list(graph.walk())
        self.of_input: dict[str, list[float]] = {value.name: [] for value in graph.feeds}
        self.largest_float = 0.0
        """The largest float by which something that depends on an input is compared or clipped."""
        self.largest_integer = 0.0
        limits = {node: found for node in of_ops(nodes, _has_limits) if (found := list(_limits(node)))}
        for value in graph.feeds if limits else []:
            numbers = [n - use.offset for use in flow.uses(value) for n in limits.get(use.node, ())]
            self.of_input[value.name] = list(dict.fromkeys(numbers))
        self.ranks_scores = bool(
            of_ops(nodes, lambda n: has_trait(n, "finds_positions") and not has_trait(n, "reduces"))
        )
        """Large inputs would saturate such scores, and leave their order to chance."""
        for node, numbers in limits.items():
            largest = max(map(abs, numbers))
            types = {value.info.dtype for value in node.inputs if value and value in flow.from_inputs}
            if types & dtypes.FLOATS and not self.ranks_scores:
                self.largest_float = max(self.largest_float, largest)
            elif types & dtypes.INTEGERS and largest < _LARGEST_INTEGER:
                self.largest_integer = max(self.largest_integer, largest)
        self.steering = _inputs_behind(graph, _conditions(nodes))
        """The inputs whose values choose a branch."""
        delicate = [value for node in of_ops(nodes, _may_be_delicate) for value in _delicate_operands(node)]
        self.delicate = _inputs_behind(graph, delicate)
        """The inputs that lead to a size or to an integer divisor, where 0 or a large number does harm."""


def _conditions(nodes: list[Node]) -> list[Value]:
    return [node.input(0) for node in of_ops(nodes, lambda node: has_trait(node, "branches"))]


def _has_limits(node: Node) -> bool:
    declared = PROPERTIES.get(node.op)
    return declared is not None and "limit" in (*declared.inputs, *declared.attributes.values())


def _may_be_delicate(node: Node) -> bool:
    declared = PROPERTIES.get(node.op)
    return declared is not None and bool(declared.positive or {"size", "ratio"}.intersection(declared.inputs))


def _inputs_behind(graph: Graph, ends: list[Value]) -> set[str]:
    behind = upstream(ends, lambda node: not has_trait(node, "reads_shape"))
    return {value.name for value in graph.feeds if value in behind}


def _delicate_operands(node: Node) -> Iterator[Value]:
    for slot, value in enumerate(node.inputs):
        if value is not None and not value.info.known:
            is_divisor = value.info.dtype in dtypes.INTEGERS and needs_positive(node, slot)
            if is_divisor or input_holds(node, slot) in ("size", "ratio"):
                yield value


def _limits(node: Node) -> Iterator[float]:
    """Yields the constants by which the node compares, clips or wraps around."""
    attributes = PROPERTIES[node.op].attributes
    numbers = [node.attrs.get(name) for name, holds in attributes.items() if holds == "limit"]
    for slot in inputs_holding(node, "limit"):
        elements = _elements(node.input(slot))
        if all(isinstance(element, int | float) for element in elements):  # unlike a shape that has numbers
            numbers += elements
    for number in numbers:
        if isinstance(number, int) or (isinstance(number, float) and abs(number) <= _LARGEST_VALUE):
            yield number


def _elements(value: Value) -> list[Any]:
    if value.const is not None and value.const.size <= _MOST_IN_A_CONSTANT:
        return list(value.const.array().ravel().tolist())
    return list((value.info.data or ())[:_MOST_IN_A_CONSTANT])


class SizeThreshold(NamedTuple):
    """Sizes on the far side of a number in the graph."""

    beyond: Relation
    node: Node


def size_thresholds(inference: Inference) -> list[SizeThreshold]:
    """Returns the numbers by which a free axis is sliced, or with which its size is compared. Large first."""
    graph, inputs = inference.model.graph, inference.facts.order.keys()
    nodes = list(graph.walk())
    steering = upstream(_conditions(nodes), lambda node: not has_trait(node, "reads_shape"))
    found: dict[Relation, tuple[int, Node]] = {}
    for node in of_ops(nodes, _may_compare_sizes):
        for dim, number in _sizes_and_numbers(inference, node):
            if not isinstance(dim, Expr) or not dim.symbols <= inputs or not 0 < number <= _LARGEST_SIZE:
                continue
            relations = [at_most(number + 2, dim)]
            if node.output in steering:
                relations += [equal(dim, number), at_most(dim, number - 1)]
            found |= {relation: (number, node) for relation in relations if relation not in found}
    ordered = sorted(found, key=lambda relation: -found[relation][0])
    return [SizeThreshold(r, found[r][1]) for r in ordered if inference.facts.decide(r) is not False]


def _may_compare_sizes(node: Node) -> bool:
    return _has_limits(node) or has_trait(node, "attends") or node.op == "Slice" or node.op_type == "Trilu"


def _sizes_and_numbers(inference: Inference, node: Node) -> Iterator[tuple[Dim, int]]:
    if inputs_holding(node, "limit"):
        operands = [node.input(slot) for slot in inputs_holding(node, "limit", "data")]
        known = [item for value in operands for item in (*_elements(value), *(value.info.extent or ()))]
        sizes = [item for item in known if isinstance(item, Expr)]
        numbers = [math.ceil(abs(n)) for n in _limits(node)] if sizes else []
        yield from ((size, number) for size in sizes for number in numbers)
    elif node.op == "Slice":
        yield from _slice_ends(inference, node)
    elif has_trait(node, "attends") and node.attrs.get("local_window_size", 0) > 0:
        yield from ((dim, node.attrs["local_window_size"]) for dim in (node.output.info.shape or ())[1:2])
    elif node.op_type == "Trilu" and (diagonal := node.optional_input(1)) is not None:
        offsets = [abs(n) for n in _elements(diagonal) if isinstance(n, int)]
        yield from ((dim, n) for dim in (node.output.info.shape or ())[-2:] for n in offsets)


def _slice_ends(inference: Inference, node: Node) -> list[tuple[Dim, int]]:
    shape = node.input(0).info.shape
    if shape is None or all(isinstance(dim, int) for dim in shape):
        return []
    op = inference.call(node)
    try:
        starts, ends = op.sizes("starts"), op.sizes("ends")
        cuts = zip(op.ints("axes", range(len(starts))), starts, ends)
        return [(shape[axis], abs(end)) for axis, *both in cuts for end in both if isinstance(end, int)]
    except (Unknown, Malformed, ShapewrightError, IndexError):
        return []
