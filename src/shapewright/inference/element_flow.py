"""Follows the elements of a value through the nodes that pass them on."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from ..graph import Graph, Node, Value, downstream
from ..ops import Holds, has_trait, input_holds

_MAX_FOLLOWED = 2000


class Use(NamedTuple):
    """A node that reads the followed elements as its input number `slot`."""

    node: Node
    slot: int
    offset: int = 0
    """The integer that was added to them on the way."""

    @property
    def holds(self) -> Holds | None:
        return input_holds(self.node, self.slot)

    @property
    def other(self) -> Value | None:
        """The other operand of a node that has two."""
        return self.node.optional_input(1 - self.slot) if self.slot < 2 else None


def keeps_elements(use: Use) -> bool:
    """Returns whether the node's outputs hold the elements that it reads there."""
    if has_trait(use.node, "selects"):
        return use.holds in ("data", "limit")
    return use.holds in ("data", "table", "state") and has_trait(use.node, "moves_elements", "casts")


def keeps_places(use: Use) -> bool:
    """Returns whether the node moves the elements, or changes each of them on its own."""
    if has_trait(use.node, "elementwise", "quantizes"):
        return use.holds not in ("like", "index", "quantization")
    return keeps_elements(use)


def single_number(value: Value | None) -> float | None:
    """Returns the number that a constant of one element holds, whether or not it has been inferred."""
    while value is not None and value.producer and has_trait(value.producer, "casts", "repeats", "regroups"):
        value = value.producer.input(0)
    if value is None:
        return None
    data = value.info.data
    if data is None and value.const is not None and value.const.size == 1:
        data = (value.const.array().item(),)
    if data is not None and len(data) == 1 and isinstance(data[0], int | float):
        return data[0]
    return None


class ElementFlow:
    """The paths of elements through one graph, into its subgraphs and out of its branches."""

    def __init__(self, graph: Graph) -> None:
        """The graph must not be edited while the flow is in use."""
        self.graph = graph
        self._slots = cache(_slots_of)  # a Concat may have thousands of inputs

    @cached_property
    def from_inputs(self) -> set[Value]:
        """The values that depend on the content of an input."""
        return downstream(self.graph, self.graph.feeds, lambda node: not has_trait(node, "reads_shape"))

    @cached_property
    def _branch_owners(self) -> dict[Node, Node]:
        branching = [node for node in self.graph.walk() if node.graphs and has_trait(node, "branches")]
        return {branch.sink: node for node in branching for branch in node.graphs.values()}

    def direct_uses(self, value: Value, offset: int = 0) -> Iterator[Use]:
        for node in value.uses:
            for slot in self._slots(node)[value]:
                yield Use(node, slot, offset)

    def uses(self, start: Value, passes: Callable[[Use], bool] = keeps_elements) -> Iterator[Use]:
        """Yields the uses of `start` and of the values that `passes` leads to, the nearest first.

        Adding a constant integer passes the elements on too, with an offset.
        """
        pending, seen = deque([(start, 0)]), {start}
        while pending and len(seen) < _MAX_FOLLOWED:
            value, offset = pending.popleft()
            for use in self.direct_uses(value, offset):
                yield use
                added = _added(use)
                for result in self.results(use, added is not None or passes(use)):
                    if result not in seen:
                        seen.add(result)
                        pending.append((result, offset + (added or 0)))

    def results(self, use: Use, passed_on: bool) -> list[Value]:
        """Returns the values that hold the elements next. A branch's output always goes on to its If."""
        if use.node in self._branch_owners:
            return list(self._branch_owners[use.node].outputs[use.slot : use.slot + 1])
        return list(use.node.outputs) if passed_on else []

    def outputs_holding(self, start: Value) -> list[Value]:
        """Returns the ports of the graph's outputs that hold elements of `start`, the nearest first."""
        return [self.graph.ports[use.slot] for use in self.uses(start) if use.node is self.graph.sink]


def _slots_of(node: Node) -> dict[Value | None, list[int]]:
    slots: dict[Value | None, list[int]] = {}
    for slot, value in enumerate(node.inputs):
        slots.setdefault(value, []).append(slot)
    return slots


def _added(use: Use) -> int | None:
    """Returns the constant integer that the node adds to the elements, if that is all it does."""
    subtracts = use.node.op == "Sub" and use.slot == 0
    if use.node.op != "Add" and not subtracts:
        return None
    number = single_number(use.other)
    if not isinstance(number, int):
        return None
    return -number if subtracts else number
