"""Which floats must keep their last bit, because a size, a rounding or a comparison follows from them."""

from __future__ import annotations

from ..graph import RETURN, Graph, Node, Value, dtypes
from ..ops import has_trait, inputs_holding

_PERIODIC = ("Sin", "Cos", "Tan")
"""A small share of a large angle is a large share of the result."""


class Roundings:
    """Follows a value through the ops that keep its elements apart, or that only add them up."""

    def __init__(self, graph: Graph) -> None:
        self._end = graph.sink
        self._harmless: dict[bool, set[Value]] = {False: set(), True: set()}

    def follow(self, value: Value, angles: bool = False) -> bool:
        """Returns whether an error in the last bit of `value` could become a whole step later on.

        With `angles`, a sine of it counts too.
        """
        harmless, reached, waiting = self._harmless[angles], {value}, [value]
        while waiting:
            x = waiting.pop()
            if x in harmless:
                continue
            for user in x.uses:
                if self._is_step(user, x) or (angles and user.op in _PERIODIC):
                    return True
                if has_trait(user, "elementwise", "moves_elements", "reduces", "accumulates"):
                    waiting += [output for output in user.outputs if output not in reached]
                    reached.update(user.outputs)
        harmless |= reached
        return False

    def note_merge(self, old: Value, new: Value) -> None:
        """Call it before the readers of `old` become readers of `new`."""
        for angles, harmless in self._harmless.items():
            if new in harmless and self.follow(old, angles):
                harmless.clear()

    def _is_step(self, node: Node, x: Value) -> bool:
        if node.graphs or node.op == RETURN:  # where it goes from there is not followed
            return node is not self._end
        if has_trait(node, "casts"):
            to = node.attrs.get("to") or node.output.info.dtype
            return to in dtypes.INTEGERS or to == dtypes.BOOL
        sizes = inputs_holding(node, "size", "position", "ratio", "condition")
        return has_trait(node, "rounds", "compares") or any(node.inputs[index] is x for index in sizes)
