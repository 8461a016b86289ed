"""Common subexpressions."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from typing import Any

from ..builder.constants import SHARED_ELEMENTS, content_key
from ..builder.dim_sources import table
from ..builder.editing import is_live
from ..builder.evaluation import is_repeatable
from ..graph import Node, Tensor
from ..ops.layout import REGROUPING

_COMMUTATIVE = frozenset(["Add", "Mul", "And", "Or", "Equal"])


class CommonSubexpressions:
    """The nodes so far that a scope can see, by what they compute."""

    def __init__(self, outer: CommonSubexpressions | None = None, *, merges: bool = True) -> None:
        self._merges: bool = outer._merges if outer else merges
        self._nodes: MutableMapping[object, Node] = table(outer._nodes if outer else None)
        self._keys: dict[int, tuple[Mapping[str, Any], str]] = outer._keys if outer else {}

    def restart(self) -> None:
        """Forgets the nodes, for another pass."""
        self._nodes.clear()

    def earlier(self, node: Node, by_shape: bool = False) -> Node | None:
        """A node that computes the same. With `by_shape`, regroupings are compared by their results."""
        inputs: Any = node.inputs
        first = inputs[0] if inputs else None
        if first is None or len(first.uses) < 2 or not self._merges:
            return None
        op, attrs, outputs = node.op, node.attrs, node.outputs
        if by_shape and op in REGROUPING and outputs[0].info.shape is not None:
            key: object = first, outputs[0].info.shape
        else:
            operands = frozenset(inputs) if op in _COMMUTATIVE and not attrs else tuple(inputs)
            is_single = len(outputs) == 1 and outputs[0].name
            left_out = None if is_single else tuple([not value.name for value in outputs])
            key = op, operands, self._key(attrs) if attrs else "", left_out
        twin = self._nodes.get(key)
        if twin is not None and twin is not node and is_live(twin) and is_repeatable(node):
            return twin
        self._nodes[key] = node
        return None

    def _key(self, attrs: Mapping[str, Any]) -> str:
        known = self._keys.get(id(attrs))
        if known is None:
            items = [(name, _comparable(attrs[name])) for name in sorted(attrs)]
            known = self._keys[id(attrs)] = attrs, repr(items)  # which tells 0.0 from -0.0
        return known[1]


def _comparable(setting: Any) -> Any:
    return (
        content_key(setting) if isinstance(setting, Tensor) and setting.size <= SHARED_ELEMENTS else setting
    )
