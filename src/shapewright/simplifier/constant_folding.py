"""Finds the values that are constant, and decides which of them are worth storing."""

from __future__ import annotations

from collections.abc import Sequence

from ..builder.constants import dense
from ..builder.evaluation import evaluate, is_repeatable, known_tensor
from ..graph import Graph, Node, Tensor, Value
from ..inference import Inference
from ..ops import info_of
from ..ops.kernels import APPROXIMATE
from .rounding import Roundings

FREE_GROWTH = 256
"""The bytes that folding one value may always add. The node that it replaces takes about as many."""
_MODEST_GROWTH = 4096
_MODEST_SHARE = 0.5
_ALLOWANCE = 64_000
_ALLOWED_SHARE = 0.05
_MAX_HELD = 96 << 20


def evaluated(
    inference: Inference, node: Node, inputs: Sequence[Tensor | None], roundings: Roundings
) -> list[Tensor] | None:
    """Returns the node's outputs, to the last bit where that decides something later."""
    return evaluate(inference, node, inputs, node.op in APPROXIMATE and roundings.follow(node.output))


class Folder:
    """All that is constant is computed, since shapes may hang on it. Only what stays small is stored."""

    def __init__(self, spent: float, roundings: Roundings) -> None:
        self.roundings = roundings
        self.spent = spent
        """The bytes that large values have added to the model."""
        self.stopped_short = False
        """Whether it stored steps on the way to values that were too large, which makes those cheaper."""
        self.tensors: dict[Value, Tensor] = {}
        self._held = 0

    def fold(self, inference: Inference, node: Node) -> None:
        """Records the outputs if all inputs are constant."""
        for value in node.inputs:
            if not (value is None or value.const or value.info.data is not None or value in self.tensors):
                return
        if (
            not node.outputs
            or node.outputs[0].info.known
            or not is_repeatable(node)
            or self._held > _MAX_HELD
        ):
            return
        inputs = [dense(x) or self.tensors.get(x) or known_tensor(x.info) if x else None for x in node.inputs]
        if inputs.count(None) > node.inputs.count(None):
            return
        for value, tensor in zip(node.outputs, evaluated(inference, node, inputs, self.roundings) or ()):
            old, self.tensors[value] = value.info, tensor
            value.info = info_of(tensor)._replace(extent=old.extent)
            self._held += tensor.nbytes if type(tensor) is Tensor else 0

    def worth_storing(self, graph: Graph) -> dict[Value, Tensor]:
        """Values that grow alike are stored all or none, so that a second run finds nothing more to fold."""
        if not self.tensors:
            return {}
        growth = self._growth()
        stored = sum(value.const.nbytes for value in graph.initializers if value.const and value.uses)
        allowed = _ALLOWANCE + _ALLOWED_SHARE * stored - self.spent
        for limit in allowed, min(allowed, _MODEST_GROWTH), 0:
            chosen = self._frontier(growth, max(limit, FREE_GROWTH))
            large = sum(growth[value] for value in chosen if growth[value] > _MODEST_GROWTH)
            modest = sum(growth[value] for value in chosen if FREE_GROWTH < growth[value] <= _MODEST_GROWTH)
            if large <= allowed and modest <= allowed * _MODEST_SHARE:
                break
        self.spent += large
        self.stopped_short = limit < allowed and any(growth[value] > FREE_GROWTH for value in chosen)
        return {value: self.tensors[value] for value in chosen}

    def _is_folded(self, node: Node) -> bool:
        return bool(node.outputs) and (node.output in self.tensors or node.output.info.known)

    def _growth(self) -> dict[Value, float]:
        """For each value, its size less its share of the nodes and constants that folding would free."""
        credit: dict[Value, float] = {}
        demand: dict[Value, float] = {}
        for value, tensor in self.tensors.items():
            assert value.producer is not None
            credit[value] = len(value.producer.origin or b"") / len(value.producer.outputs)
            for source in dict.fromkeys(value.producer.inputs):
                if source is None:
                    continue
                if source not in demand:
                    made = [self.tensors.get(output) for user in source.uses for output in user.outputs]
                    is_freed = all(map(self._is_folded, source.uses))
                    demand[source] = sum(other.nbytes for other in made if other) if is_freed else 0
                if demand[source]:
                    worth = source.const.nbytes if source.const else credit.get(source, 0)
                    credit[value] += worth * tensor.nbytes / demand[source]
        return {value: tensor.nbytes - credit[value] for value, tensor in self.tensors.items()}

    def _frontier(self, growth: dict[Value, float], limit: float) -> list[Value]:
        """The constants that a remaining node reads. The node of one that grows past `limit` remains."""
        chosen, remaining = [], dict[Node | None, float]()
        for value in reversed(self.tensors):
            limits = [
                remaining.get(user, limit)
                for user in value.uses
                if user in remaining or not self._is_folded(user)
            ]
            if limits and growth[value] <= max(limits):
                chosen.append(value)
            elif limits:
                # Storing a step on the way pays only if it is far smaller.
                remaining[value.producer] = min(max(limits), max(growth[value] / 8, _MODEST_GROWTH))
        return chosen[::-1]
