"""The worklist that applies rewrites until none applies."""

from __future__ import annotations

from collections.abc import Container, Mapping

from ..builder.constants import dense
from ..builder.editing import drop_dead, is_live, release
from ..builder.evaluation import is_repeatable
from ..errors import Refusal, TooComplex
from ..graph import Node, Unknown, Value
from .common_subexpressions import CommonSubexpressions
from .constant_folding import FREE_GROWTH, evaluated
from .residuals import FLATTEN_RESIDUALS, flatten_residuals
from .resolve import runnable
from .rewrite_builder import RewriteBuilder
from .table import CONSTANT, FOLD_CONSTANTS, MERGE_DUPLICATES, Replacement, candidates
from .transposes import SINK_TRANSPOSES, sink_transposes

_STEPS_PER_NODE = 200
_REACH = 8
"""The most nodes on one path through a pattern."""
_MAX_SIBLINGS = 64
_MAX_SINKINGS = 16


class Driver:
    """It sweeps the graph in order, and again over the nodes whose surroundings changed after their turn."""

    def __init__(self, weighed: Container[Value], skip: frozenset[str]) -> None:
        """`weighed` holds the constants that folding has decided on already."""
        self._weighed, self._skip = weighed, skip
        self.reveals_more = False
        """Whether a rewrite has exposed something that only a new inference can use."""
        self._changes = self._limit = 0
        self._seen = CommonSubexpressions(merges=MERGE_DUPLICATES not in skip)
        self._due: dict[Node, int] = {}
        """The nodes to try, each with how far downstream a pattern that holds it may end."""

    def run(self, build: RewriteBuilder) -> bool:
        """Returns whether anything changed."""
        self._due = dict.fromkeys(build.graph.walk(), 0)
        self._limit = _STEPS_PER_NODE * (1 + len(self._due))
        self._settle(build)
        for _ in range(0 if SINK_TRANSPOSES in self._skip else _MAX_SINKINGS):
            if not self._settle_around(build, sink_transposes(build)):
                break
        if FLATTEN_RESIDUALS not in self._skip:
            self._settle_around(build, flatten_residuals(build))
        return self._changes > 0

    def _settle_around(self, build: RewriteBuilder, changed: list[Node]) -> bool:
        """Applies rewrites around the nodes that another pass has changed. Returns whether there are any."""
        if changed:
            drop_dead(build.graph)
            self._changes += 1
            self._due.update(dict.fromkeys(changed, _REACH))
            self._settle(build)
        return bool(changed)

    def _settle(self, build: RewriteBuilder) -> None:
        before = -1
        while before < self._changes:
            before = self._changes
            self._seen.restart()
            self._sweep(build, self._seen)

    def _sweep(self, build: RewriteBuilder, seen: CommonSubexpressions) -> None:
        due = self._due
        waiting = build.waiting = dict.fromkeys(reversed(build.begin()))
        while waiting:
            node = waiting.popitem()[0]
            if not is_live(node):
                continue
            reach = due.pop(node, None)
            if reach:
                for value in node.outputs:
                    for user in value.uses:
                        if due.get(user, -1) < reach:
                            due[user] = reach - 1
            if reach is not None and self._rewrite(build, node):
                continue
            twin = seen.earlier(node, by_shape=True)
            if twin is not None and self._share(build, node, twin):
                continue
            for subgraph in runnable(build, node.graphs.values()) if node.graphs else ():
                # One more use of each outer value, so that no rewrite moves its work into a loop.
                holder = Node("", subgraph.captures(), ())
                self._sweep(build.inside(subgraph), CommonSubexpressions(seen))
                holder.unlink()
            build.passed(node)

    def _rewrite(self, build: RewriteBuilder, node: Node) -> bool:
        nodes = build.graph.nodes
        makers = []
        for x in node.inputs:
            if x is not None:
                makers.append(x.producer.op if x.producer else CONSTANT if x.const else "")
        mark, rules = len(nodes), candidates(self._skip, node.op, *makers)
        if makers and makers.count(CONSTANT) == len(makers) and FOLD_CONSTANTS not in self._skip:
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

    def _share(self, build: RewriteBuilder, node: Node, twin: Node) -> bool:
        if any(old.info.shape != new.info.shape for old, new in zip(node.outputs, twin.outputs)):
            self.reveals_more = True
            return False
        self._substitute(build, dict(zip(node.outputs, twin.outputs)), [])
        return True

    def _substitute(
        self, build: RewriteBuilder, replacements: Mapping[Value, Value], added: list[Node]
    ) -> None:
        self._changes += 1
        due, waiting = self._due, build.waiting
        fresh = {value for node in added for value in node.outputs}
        for old, new in replacements.items():
            if new in fresh and old.name:
                fresh.remove(new)
                _inherit(old, new)
            for user in old.uses:
                due[user] = _REACH
            build.roundings.note_merge(old, new)
            old.replace_with(new)
        read = {*replacements.values(), *[x for node in added for x in node.inputs if x is not None]}
        released: list[Value] = []
        for old in replacements:
            released += release(old.producer)
        for node in reversed(added):
            released += release(node)
            due[node], waiting[node] = _REACH, None
        for value in read.union(released):
            if len(value.uses) <= (_MAX_SIBLINGS if value.const is None else 1):
                # Where a value has a new reader, the patterns that hold both are reached through that one.
                reach = 0 if value in read else _REACH
                for user in value.uses:
                    if user not in waiting:
                        due[user] = max(reach, due.get(user, 0))
                if value.producer is not None:
                    due.setdefault(value.producer, 0)

    def _fold(self, build: RewriteBuilder, node: Node) -> Replacement:
        """f(constants) is a constant, where storing it takes no more room."""
        values = [value for value in node.inputs if value is not None]
        if not all(map(dense, values)) or not is_repeatable(node) or node.output in self._weighed:
            return None
        room = FREE_GROWTH + sum(v.const.nbytes for v in set(values) if v.const and len(v.uses) == 1)
        if any(not isinstance(dim, int) for value in node.outputs for dim in value.info.dims):
            self.reveals_more = True
            return None
        tensors = evaluated(build.inference, node, [dense(value) for value in node.inputs], build.roundings)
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
