"""Finds the axes of a model's inputs that are the batch."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache, cached_property, partial, reduce
from operator import or_

from ...dims import Dim, Expr, Shape, format_shape
from ...errors import Refusal
from ...graph import Graph, Model, Value, dtypes, reads
from ...inference import Inference, NodeError, infer
from ...inference.input_roles import input_roles, is_batch_name, is_length_name
from ...inference.rows import BatchPlace
from ...ops import has_trait
from ..ties import tied_dims
from .named import takes_sizes
from .plan import Plan
from .search import CannotBatch


def batch_axes(model: Model, shapes: Mapping[str, Shape | None]) -> list[dict[str, int]]:
    """Returns, for each batch that the model has, its axis in each input that has it."""
    finder = _Finder(model, shapes)
    groups = finder.groups(None)
    size, axes = next(iter(groups.items()), (1, {}))
    # Each of q, k and v of [seq, 1, features] could have its rows on axis 0, but not all of them at once.
    has_ones = len(axes) > 1 and all(1 in (shapes[key] or ()) for key in axes)
    if has_ones and size != 1 and finder.cost(axes, size) is None:
        groups = finder.groups(1)
    return list(groups.values())


def require_signal(graph: Graph, shapes: Mapping[str, Shape | None], batched: Collection[str]) -> None:
    """Refuses a batch that only states would get, since every stream would then hear the same signal."""
    others = [
        value.name
        for value in graph.feeds
        if value.name not in batched and value.declared and value.declared.dtype in dtypes.FLOATS
    ]
    others = [name for name in others if any(dim != 1 for dim in shapes[name] or ())]
    if not others:
        return
    roles = input_roles(graph)
    if all(name in roles and roles[name].kind == "state" for name in batched):
        raise Refusal(
            f'cannot free the batch: the state "{next(iter(batched))}" has an axis for it, '
            f'but "{others[0]}" {format_shape(shapes[others[0]])} has none',
            hint="export the model again with a batch axis on every input, "
            "or name the batch with --input if all rows share that input",
        )


def _output_sources(graph: Graph, bits: Mapping[Value, int]) -> set[int]:
    """Returns, for each output, the union of the `bits` of the inputs that it depends on."""
    found = dict(bits)
    for node in graph.nodes:
        found.update(dict.fromkeys(node.outputs, reduce(or_, [found.get(x, 0) for x in reads(node)], 0)))
    return {found.get(value, 0) for value in graph.outputs}


class _Finder:
    def __init__(self, model: Model, shapes: Mapping[str, Shape | None]) -> None:
        self._model, self._shapes = model, shapes
        self._inference: Inference | None = None
        self._recurrent = any(has_trait(node, "recurrent") for node in model.graph.walk())

    def groups(self, expected: Dim | None) -> dict[Dim, dict[str, int]]:
        """Returns the axes of each batch under its size. The first is looked for at the `expected` size."""
        graph, shapes = self._model.graph, self._shapes
        feeds = [value for value in graph.feeds if shapes[value.name]]
        groups: dict[Dim, dict[str, int]] = {}
        bits, grouped = {value: 1 << index for index, value in enumerate(feeds)}, 0
        sources = cache(partial(_output_sources, graph, bits))
        for value in sorted(feeds, key=lambda value: len(shapes[value.name] or ()) == 1):
            shape = shapes[value.name] or ()
            axis = self._axis(value.name, shape, next(iter(groups), expected))
            if axis is None:
                continue
            size = shape[axis]
            first = next(iter(groups), size)
            both_free = isinstance(size, Expr) and isinstance(first, Expr)
            # Another size is another batch if some output depends on it, and on no input of the earlier ones.
            if (
                size in groups
                or not groups
                or any(own & bits[value] and not own & grouped for own in sources())
            ):
                groups.setdefault(size, {})[value.name] = axis
            elif both_free or ({size, first} & {1} and (isinstance(size, Expr) or isinstance(first, Expr))):
                groups[first][value.name] = axis
            else:
                continue
            grouped |= bits[value]
        return groups

    def _axis(self, key: str, shape: Shape, batch: Dim | None) -> int | None:
        """`batch` is the size of the first batch that was found."""
        names = [dim.name if isinstance(dim, Expr) else "" for dim in shape]
        named = [axis for axis, name in enumerate(names) if is_batch_name(name)]
        if named:
            return named[0]
        if len(shape) == 1 and batch is not None:
            fits = shape[0] == batch or (isinstance(shape[0], Expr) and isinstance(batch, Expr))
            fits = fits and not is_length_name(names[0])
            return 0 if fits and self.cost({key: 0}, shape[0]) is not None else None
        likely = [axis for axis, dim in enumerate(shape) if dim == (batch or 1)]
        if isinstance(batch, Expr) and not likely and any(names[1:]):
            tied = [axis for axis, name in enumerate(names) if batch in self._ties.get(name, ())]
            if tied:
                return tied[0]
        if isinstance(shape[0], Expr):
            return next(iter(likely), None) if is_length_name(names[0]) else 0
        if likely[:1] == [0] and (len(likely) == 1 or not self._recurrent):
            return 0
        order = [0, *likely] if batch is None else [*likely, 0]
        if batch is None and not likely:
            order += range(1, min(len(shape), 2))
        tried = {axis: self.cost({key: axis}, shape[axis]) for axis in dict.fromkeys(order)}
        costs = {axis: cost for axis, cost in tried.items() if cost is not None}
        best = next(iter(costs), order[0])
        # The axis that reaches a recurrent op's own batch axis needs no Reshape.
        rivals = [axis for axis in costs if shape[axis] == shape[best] and costs[axis] < costs[best] - 0.5]
        return min(rivals, key=costs.__getitem__, default=best)

    @cached_property
    def _ties(self) -> dict[str, dict[Dim, bool]]:
        try:
            return tied_dims(infer(self._model.copy(), self._shapes))
        except NodeError:
            return {}

    def cost(self, axes: Mapping[str, int], size: Dim) -> float | None:
        """Returns the cost of `size` rows on these axes, or None if they meet or steer the graph."""
        if not isinstance(size, int) or not size:
            return 0
        # A plan for one baked row may edit its graph.
        if self._inference is None:
            copy = self._model.copy()
            copy.tidy()
            self._inference = infer(copy, self._shapes)
        graph = self._inference.model.graph
        places = {value: BatchPlace(axes[value.name]) for value in graph.inputs if value.name in axes}
        try:
            plan = Plan(self._inference, places, size)
        except CannotBatch:
            self._inference = None
            return None
        if plan.regions:
            self._inference = None
        steers = any(members[0].graphs or takes_sizes(members[0]) for members in plan.regions.values())
        return None if steers else plan.cost
