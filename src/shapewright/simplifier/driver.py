"""The table of rewrites, and the worklist that applies them until none applies."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from functools import lru_cache
from typing import TypeAlias, TypeVar

from ..builder.constants import dense
from ..builder.editing import is_live, release
from ..builder.evaluation import evaluate, is_repeatable
from ..errors import Refusal, TooComplex
from ..graph import Node, Unknown, Value
from .draft import Draft
from .folding import FREE_GROWTH
from .resolving import runnable
from .sharing import Twins

Replacement: TypeAlias = "Value | Mapping[Value, Value] | None"
"""What stands for the node's output; or for each of several values; or None, to decline."""
Rewrite: TypeAlias = Callable[[Draft, Node], Replacement]
_Rewrite = TypeVar("_Rewrite", bound=Rewrite)

CONSTANT = "Constant"

_REWRITES: dict[str, list[tuple[frozenset[str], Rewrite]]] = {}
_STEPS_PER_NODE = 200
_REACH = 8
"""The most nodes on one path through a pattern."""
_MAX_SIBLINGS = 64


def rewrite(*ops: str, after: Iterable[str] = ()) -> Callable[[_Rewrite], _Rewrite]:
    """Registers a rewrite by its last op. With `after`, one of those ops must make an input of that one.

    A rewrite declines by returning None, or by asking for a rank or a value that is unknown.
    """
    makers = frozenset(after)

    def register(function: _Rewrite) -> _Rewrite:
        for op in ops:
            _REWRITES.setdefault(op, []).append((makers, function))
        return function

    return register


@lru_cache(maxsize=4096)
def _candidates(op: str, *makers: str) -> list[Rewrite]:
    return [rule for after, rule in _REWRITES.get(op, ()) if not after or not after.isdisjoint(makers)]


class Driver:
    """It sweeps the graph in order, and again over the nodes whose surroundings changed after their turn."""

    def __init__(self, weighed: Container[Value]) -> None:
        """`weighed` holds the constants that folding has decided on already."""
        self._weighed = weighed
        self.reveals_more = False
        """Whether a rewrite has exposed something that only a new inference can use."""
        self._changes = self._limit = 0
        self._due: dict[Node, int] = {}
        """The nodes to try, each with how far downstream a pattern that holds it may end."""

    def run(self, build: Draft) -> bool:
        """Returns whether anything changed."""
        self._due = dict.fromkeys(build.graph.walk(), 0)
        self._limit = _STEPS_PER_NODE * (1 + len(self._due))
        before = -1
        while before < self._changes:
            before = self._changes
            self._sweep(build, Twins())
        return self._changes > 0

    def _sweep(self, build: Draft, twins: Twins) -> None:
        due = self._due
        waiting = build.waiting = dict.fromkeys(reversed(build.begin()))
        while waiting:
            node = waiting.popitem()[0]
            if not is_live(node):
                continue
            reach = due.pop(node, None)
            if reach:
                due.update({u: max(reach - 1, due.get(u, 0)) for value in node.outputs for u in value.uses})
            if (reach is not None and self._rewrite(build, node)) or self._share(build, node, twins):
                continue
            for subgraph in runnable(build, node.graphs.values()) if node.graphs else ():
                # One more use of each outer value, so that no rewrite moves its work into a loop.
                holder = Node("", subgraph.captures(), ())
                self._sweep(build.inside(subgraph), Twins(twins))
                holder.unlink()
            build.passed(node)

    def _rewrite(self, build: Draft, node: Node) -> bool:
        nodes = build.graph.nodes
        makers = [x.producer.op if x.producer else CONSTANT if x.const else "" for x in node.inputs if x]
        mark, rules = len(nodes), _candidates(node.op, *makers)
        if makers and makers.count(CONSTANT) == len(makers):
            rules = [self._fold, *rules]
        for rule in rules:
            try:
                result = rule(build, node)
            except (Unknown, Refusal, TooComplex):
                result = None
            if result is None and len(nodes) == mark:
                continue
            added = nodes[mark:]
            del nodes[mark:]
            if result is not None:
                assert self._changes < self._limit, f"the rewrite {rule.__name__} takes part in a cycle"
                self._substitute(build, {node.output: result} if isinstance(result, Value) else result, added)
                return True
            for scrap in reversed(added):
                release(scrap)
        return False

    def _share(self, build: Draft, node: Node, twins: Twins) -> bool:
        twin = twins.earlier(node, by_shape=True)
        if twin is None:
            return False
        if any(old.info.shape != new.info.shape for old, new in zip(node.outputs, twin.outputs)):
            self.reveals_more = True
            return False
        self._substitute(build, dict(zip(node.outputs, twin.outputs)), [])
        return True

    def _substitute(self, build: Draft, replacements: Mapping[Value, Value], added: list[Node]) -> None:
        self._changes += 1
        fresh = {value for node in added for value in node.outputs}
        for old, new in replacements.items():
            if new in fresh and old.name:
                fresh.remove(new)
                _inherit(old, new)
            self._due.update(dict.fromkeys(old.uses, _REACH))
            old.replace_with(new)
        touched = [value for node in added for value in node.inputs if value is not None]
        for node in (*[old.producer for old in replacements], *reversed(added)):
            touched += release(node)
        self._due.update(dict.fromkeys(added, _REACH))
        build.waiting.update(dict.fromkeys(reversed(added)))
        for value in (*touched, *replacements.values()):
            if len(value.uses) <= (_MAX_SIBLINGS if value.const is None else 1):
                self._due.update({user: _REACH for user in value.uses if user not in build.waiting})
                if value.producer is not None:
                    self._due.setdefault(value.producer, 0)

    def _fold(self, build: Draft, node: Node) -> Replacement:
        """f(constants) is a constant, where storing it takes no more room."""
        values = [value for value in node.inputs if value is not None]
        if not all(map(dense, values)) or not is_repeatable(node) or node.output in self._weighed:
            return None
        room = FREE_GROWTH + sum(v.const.nbytes for v in set(values) if v.const and len(v.uses) == 1)
        if any(not isinstance(dim, int) for value in node.outputs for dim in value.info.dims):
            self.reveals_more = True
            return None
        tensors = evaluate(build.inference, node, [dense(value) for value in node.inputs])
        if tensors is None or sum(tensor.nbytes for tensor in tensors) > room:
            self.reveals_more |= tensors is not None
            return None
        return {value: build.constant(tensor, value.name) for value, tensor in zip(node.outputs, tensors)}


def _inherit(old: Value, new: Value) -> None:
    """A new value takes over the name and the annotations of the one that it stands for."""
    new.name, new.declared, new.origin = old.name, old.declared, old.origin
    if old.info.shape is not None and not old.info.container:
        new.info = old.info
    if new.producer is not None and old.producer is not None:
        new.producer.name = new.producer.name or old.producer.name
