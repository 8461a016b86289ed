"""The table of rewrites, and the worklist that applies them until none applies."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

from ..errors import Refusal
from ..graph import Node, Unknown, Value
from .constants import dense
from .draft import Draft
from .editing import is_live, release
from .evaluation import evaluate, is_repeatable
from .folding import FREE_GROWTH
from .resolving import runnable
from .sharing import Twins

Replacement: TypeAlias = "Value | Mapping[Value, Value] | None"
"""What stands for the node's output; or for each of several values; or None, to decline."""
Rewrite: TypeAlias = Callable[[Draft, Node], Replacement]
_Rewrite = TypeVar("_Rewrite", bound=Rewrite)

REWRITES: dict[str, list[Rewrite]] = {}

_STEPS_PER_NODE = 200


def rewrite(*ops: str) -> Callable[[_Rewrite], _Rewrite]:
    """Registers a rewrite by its last op. It also declines by asking for a rank or value that is unknown."""

    def register(function: _Rewrite) -> _Rewrite:
        for op in ops:
            REWRITES.setdefault(op, []).append(function)
        return function

    return register


class Driver:
    def __init__(self) -> None:
        self.reveals_more = False
        """Whether a rewrite has exposed something that only a new inference can use."""
        self._changes = 0

    def run(self, build: Draft) -> bool:
        """Returns whether anything changed."""
        limit = _STEPS_PER_NODE * (1 + sum(1 for _ in build.graph.walk()))
        before = -1
        while before < self._changes:
            before = self._changes
            self._sweep(build, Twins(), limit)
        return self._changes > 0

    def _sweep(self, build: Draft, twins: Twins, limit: int) -> None:
        nodes = build.begin()
        waiting = build.waiting = dict.fromkeys(reversed(nodes))
        while waiting:
            node = waiting.popitem()[0]
            if not is_live(node):
                release(node)
            elif name := self._visit(build, node, twins):
                self._changes += 1
                assert self._changes < limit, f"the rewrite {name} takes part in a cycle"
            else:
                for subgraph in runnable(build, node.graphs.values()) if node.graphs else ():
                    self._sweep(build.inside(subgraph), Twins(twins), limit)
                build.passed(node)

    def _visit(self, build: Draft, node: Node, twins: Twins) -> str:
        """The name of the rewrite that replaced `node`, if one did."""
        nodes = build.graph.nodes
        mark = len(nodes)
        first = node.inputs[0] if node.inputs else None
        rules = REWRITES.get(node.op, ())
        if first is not None and first.const is not None:
            rules = (self._fold, *rules)
        for rule in rules:
            try:
                result = rule(build, node)
            except (Unknown, Refusal):
                result = None
            if result is None and len(nodes) == mark:
                continue
            added = nodes[mark:]
            del nodes[mark:]
            if result is not None:
                _substitute(node, {node.output: result} if isinstance(result, Value) else result, added)
                build.waiting.update(dict.fromkeys(reversed(added)))
                return rule.__name__
            for scrap in reversed(added):
                release(scrap)
        twin = twins.earlier(node, by_shape=True)
        if twin is None:
            return ""
        if any(old.info.shape != new.info.shape for old, new in zip(node.outputs, twin.outputs)):
            self.reveals_more = True
            return ""
        _substitute(node, dict(zip(node.outputs, twin.outputs)), [])
        return "common subexpression"

    def _fold(self, build: Draft, node: Node) -> Replacement:
        """f(constants) is a constant, where storing it takes no more room."""
        values = [value for value in node.inputs if value is not None]
        if not all(map(dense, values)) or not is_repeatable(node):
            return None
        room = FREE_GROWTH + sum(v.const.nbytes for v in set(values) if v.const and len(v.uses) == 1)
        if any(not isinstance(dim, int) for value in node.outputs for dim in value.info.dims):
            self.reveals_more = True
            return None
        tensors = evaluate(build.inference, node, [dense(value) for value in node.inputs])
        if tensors is None or sum(tensor.nbytes for tensor in tensors) > room:
            return None
        return {value: build.constant(tensor, value.name) for value, tensor in zip(node.outputs, tensors)}


def _substitute(node: Node, replacements: Mapping[Value, Value], added: list[Node]) -> None:
    """A new value takes over the name and the annotations of the one that it stands for."""
    fresh = {value for other in added for value in other.outputs}
    for old, new in replacements.items():
        if new in fresh and old.name:
            fresh.remove(new)
            new.name, new.declared, new.origin = old.name, old.declared, old.origin
            if old.info.shape is not None and not old.info.container:
                new.info = old.info
            if new.producer is not None and old.producer is not None:
                new.producer.name = new.producer.name or old.producer.name
        old.replace_with(new)
    for old in replacements:
        release(old.producer)
