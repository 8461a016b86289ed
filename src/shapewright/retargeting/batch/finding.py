"""Which axes of a model's inputs are the batch."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ...dims import Dim, Expr, Shape
from ...graph import Model, Value, reads
from ...inference import Inference, infer
from ...inference.rows import Place
from .choosing import Stuck
from .hidden import HOLD_SIZES
from .plan import Plan

_BATCH = re.compile(r"batch|bsz|^(bs|b|nb)(_?size)?(_?\d+)?$", re.IGNORECASE)
_LENGTH = re.compile(
    r"seq|len|time|frame|token|step|sample|point|past|height|width|^(src|tgt|[hwlst])(_?\d+)?$", re.IGNORECASE
)
_RECURRENT = frozenset(["LSTM", "GRU", "RNN"])


def is_batch_name(name: str) -> bool:
    return bool(_BATCH.search(name))


def is_length_name(name: str) -> bool:
    return bool(_LENGTH.search(name)) and not is_batch_name(name)


def batch_axes(model: Model, shapes: Mapping[str, Shape | None]) -> list[dict[str, int]]:
    """For each batch that the model has, its axis in each input that has it."""
    feeds = [value for value in model.graph.feeds if shapes[value.name]]
    finder = _Finder(model, shapes)
    groups: dict[Dim, dict[str, int]] = {}
    for value in sorted(feeds, key=lambda value: len(shapes[value.name] or ()) == 1):
        shape = shapes[value.name] or ()
        axis = finder.axis(value, shape, next(iter(groups), None))
        if axis is None:
            continue
        size = shape[axis]
        first = next(iter(groups), size)
        both_free = isinstance(size, Expr) and isinstance(first, Expr)
        if size in groups or not groups or _has_own_output(model, value, groups):
            groups.setdefault(size, {})[value.name] = axis
        elif both_free or ({size, first} & {1} and (isinstance(size, Expr) or isinstance(first, Expr))):
            groups[first][value.name] = axis
    return list(groups.values())


def _has_own_output(model: Model, value: Value, groups: Mapping[Dim, Mapping[str, int]]) -> bool:
    """Whether some output depends on `value` and on no input of the other batches."""
    own, others = (
        {value},
        {v for v in model.graph.inputs if any(v.name in group for group in groups.values())},
    )
    for node in model.graph.nodes:
        used = reads(node)
        for reached in own, others:
            if not reached.isdisjoint(used):
                reached.update(node.outputs)
    return any(output in own and output not in others for output in model.graph.outputs)


class _Finder:
    def __init__(self, model: Model, shapes: Mapping[str, Shape | None]) -> None:
        self._model, self._shapes = model, shapes
        self._inference: Inference | None = None
        self._recurrent = any(node.op in _RECURRENT for node in model.graph.walk())

    def axis(self, value: Value, shape: Shape, batch: Dim | None) -> int | None:
        """`batch` is the size of the first batch that was found."""
        names = [dim.name if isinstance(dim, Expr) else "" for dim in shape]
        named = [axis for axis, name in enumerate(names) if is_batch_name(name)]
        if named:
            return named[0]
        if len(shape) == 1 and batch is not None:
            fits = shape[0] == batch or (isinstance(shape[0], Expr) and isinstance(batch, Expr))
            return 0 if fits and not is_length_name(names[0]) and self._cost(value, 0) is not None else None
        likely = [axis for axis, dim in enumerate(shape) if dim == (batch or 1)]
        if isinstance(shape[0], Expr):
            return 0 if not is_length_name(names[0]) else likely[0] if likely else None
        if likely[:1] == [0] and (len(likely) == 1 or not self._recurrent):
            return 0
        order = [0, *likely] if batch is None else [*likely, 0]
        if batch is None and not likely:
            order += range(1, min(len(shape), 2))
        costs = {axis: cost for axis in dict.fromkeys(order) if (cost := self._cost(value, axis)) is not None}
        best = next(iter(costs), order[0])
        # The axis that reaches a recurrent op's own batch axis needs no Reshape.
        rivals = [axis for axis in costs if shape[axis] == shape[best] and costs[axis] < costs[best] - 0.5]
        return min(rivals, key=costs.__getitem__, default=best)

    def _cost(self, value: Value, axis: int) -> float | None:
        """None if rows on this axis meet, or steer the graph."""
        size = (self._shapes[value.name] or ())[axis]
        if not isinstance(size, int) or not size:
            return 0
        # A plan for one baked row may edit its graph.
        if self._inference is None:
            self._inference = infer(self._model.copy(), self._shapes)
        twin = next(other for other in self._inference.model.graph.inputs if other.name == value.name)
        try:
            plan = Plan(self._inference, {twin: Place(axis)}, size)
        except Stuck:
            self._inference = None
            return None
        if plan.regions:
            self._inference = None
        steers = any(members[0].graphs or members[0].op in HOLD_SIZES for members in plan.regions.values())
        return None if steers else plan.cost
