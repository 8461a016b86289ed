"""Values that a Loop or a Scan carries from turn to turn without changing them.

tf2onnx passes a recurrent layer's weights in that way, which keeps them from being folded or packed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from ..builder.editing import made_by
from ..graph import Graph, Node, Value

READ_INVARIANTS = "read-invariants"

_Item = TypeVar("_Item")


def read_invariants(node: Node, opset: int) -> None:
    """Makes the body of a Loop or a Scan read such values from outside, and stops carrying them."""
    body = node.graphs.get("body")
    if body is None or len(body.inputs) != len(node.inputs) or opset < 9:
        return
    # A Loop's inputs begin with its count and its condition, and its body's outputs with the condition.
    first_input, first_output = (2, 1) if node.op == "Loop" else (0, 0)
    count = len(node.inputs) - first_input - node.attrs.get("num_scan_inputs", 0)
    if not count <= len(node.outputs) == len(body.outputs) - first_output:
        return
    turns = zip(range(count), body.inputs[first_input:], body.outputs[first_output:])
    slots = [slot for slot, before, after in turns if _original(after) is before]
    hidden = _names_in(body) if slots else set()
    slots = [k for k in slots if (x := node.inputs[first_input + k]) and x.name not in hidden]
    if len(slots) == count and (node.op == "Loop" or count == len(node.outputs)):
        slots = slots[1:]  # old opsets ask a Loop for one carried value, and any node needs an output
    if not slots:
        return
    for slot in slots:
        body.inputs[first_input + slot].replace_with(node.input(first_input + slot))
        node.outputs[slot].replace_with(node.input(first_input + slot))
    node.set_inputs(_without(node.inputs, slots, first_input))
    node.set_outputs(_without(node.outputs, slots, 0))
    body.inputs = _without(body.inputs, slots, first_input)
    body.sink.set_inputs(_without(body.sink.inputs, slots, first_output))
    body.ports = _without(body.ports, slots, first_output)


def _original(value: Value) -> Value:
    while copy := made_by(value, "Identity"):
        value = copy.input(0)
    return value


def _names_in(graph: Graph) -> set[str]:
    """Returns the names that the graph and its subgraphs define. An outer value cannot be read by one."""
    return {value.name for own in (graph, *graph.subgraphs()) for value in own.own_values()}


def _without(items: Sequence[_Item], slots: list[int], first: int) -> list[_Item]:
    dropped = set(slots)
    return [item for index, item in enumerate(items) if index - first not in dropped]
