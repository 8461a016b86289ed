"""Finds where each input and output has its rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...dims import Dim, Expr, Shape, divide_exactly, format_shape, product, symbols_of
from ...errors import Refusal
from ...graph import Model, Value, downstream
from ...inference import Inference, Rows, infer, input_shapes, names_in
from ...ops import LANES, has_trait
from ..step import listed


class Spot(NamedTuple):
    """Where a port has its rows: `axis` is `outer`, the batch and `inner`, in that order."""

    axis: int
    outer: Dim = 1
    inner: Dim = 1
    spare: int = 0
    """How many axes of size 1 after it hold nothing."""

    def row(self, shape: Sequence[Dim]) -> Shape:
        """Returns the shape of one row of a tensor of `shape`."""
        size = self.outer * self.inner
        own = [] if size == 1 else [size]
        return (*shape[: self.axis], *own, *shape[self.axis + 1 + self.spare :])


class Plan(NamedTuple):
    batch: Dim
    inputs: Mapping[str, int]
    """The batch axis of each input that has one."""
    outputs: Mapping[str, Spot]
    """An output that is missing does not depend on the batch."""


def plan_ports(inference: Inference, freed: Sequence[Rows]) -> Plan:
    """Returns where the rows are: as freeing the batch has recorded, or else as the shapes show."""
    if len(freed) > 1:
        raise _two_batches([one.inputs for one in freed])
    rows = freed[0] if freed else None
    model = inference.model
    graph = model.graph
    for port, value in (*zip(graph.feeds, graph.feeds), *zip(graph.ports, graph.outputs)):
        if value.info.container or value.info.shape is None:
            raise Refusal(
                f'"{port.name}" is no tensor of a known rank, so it cannot have the batch on axis 0',
                node=str(value.producer or ""),
                hint="end the model at tensors with --end, or state an input's shape with --input",
            )
    axes = rows.inputs if rows else _batch_axes(model)
    carriers = [value for value in graph.feeds if value.name in axes]
    sizes = list(dict.fromkeys(value.info.dims[axes[value.name]] for value in carriers))
    batch = sizes[0]
    if isinstance(batch, Expr) and not batch.name:
        raise Refusal(f"the batch is {batch}, and not a dim of its own", hint="name it with --batch NAME")
    if len(sizes) > 1:
        raise Refusal(
            f"the inputs name their batch in several ways: {', '.join(map(str, sizes))}",
            hint="give it one name with --batch NAME",
        )
    for value in graph.feeds:
        others = [dim for axis, dim in enumerate(value.info.dims) if axis != axes.get(value.name)]
        if not symbols_of(batch).isdisjoint(symbols_of(*others)):
            raise Refusal(
                f'the input "{value.name}" is {value.info}, which has no one row for each row of the batch',
                hint="give its other dims names of their own with --input, or start the model after it",
            )
    if rows is None and isinstance(batch, int):
        rows = _pinned_rows(model, axes, batch)
    dims = set(names_in({value.name: value.info.shape for value in graph.feeds}))
    by_row = downstream(graph, carriers, through=lambda node: not has_trait(node, "reads_shape"))
    outputs = {}
    for port, value in zip(graph.ports, graph.outputs):
        if not symbols_of(*value.info.dims) <= dims:
            raise _uneven(port.name, value, f"its shape {format_shape(value.info.shape)} depends on the data")
        if rows is None:
            spot = _found_spot(inference, port.name, value, batch, value in by_row)
        else:
            spot = _freed_spot(port.name, value, batch, rows, dims)
        if spot is not None:
            outputs[port.name] = spot
    return Plan(batch, dict(axes), outputs)


def _batch_axes(model: Model) -> dict[str, int]:
    from ...retargeting.batch import batch_axes  # many modules, which the other passes do not need

    groups = batch_axes(model, input_shapes(model))
    if not groups:
        raise Refusal("no input has an axis that could be a batch", hint="give the shapes with --input")
    if len(groups) > 1:
        raise _two_batches(groups)
    return groups[0]


def _pinned_rows(model: Model, axes: Mapping[str, int], batch: int) -> Rows:
    """Numbers do not show where the rows go, so the batch of a copy is freed to find out."""
    from ...retargeting.batch import free_batch

    rows = free_batch(infer(model.copy()), "batch", batch, axes).rows
    # The pinned model lacks an axis that freeing adds, which it does only for a batch of 1.
    return rows._replace(outputs={key: place for key, place in rows.outputs.items() if place.axis >= 0})


def _two_batches(groups: Sequence[Mapping[str, int]]) -> Refusal:
    return Refusal(
        "the model has more than one batch, so axis 0 cannot mean the same everywhere",
        details=[f"one is in {listed(list(group))}" for group in groups],
        hint="make a model of each part with --end, or fix the other inputs with --set",
    )


def _uneven(name: str, value: Value, reason: str) -> Refusal:
    return Refusal(
        f'the output "{name}" cannot have one row for each row of the batch: {reason}',
        node=str(value.producer or ""),
        hint="end the model before that, or leave the output out, with --end",
    )


def _freed_spot(name: str, value: Value, batch: Dim, rows: Rows, dims: set[str]) -> Spot | None:
    place = rows.outputs.get(name)
    if name in rows.totals or (place is not None and place.ragged):
        raise _uneven(name, value, "the size of a row depends on its data")
    if name in rows.numbered:
        raise _uneven(name, value, "its entries count the rows of the whole batch")
    if place is None:
        return None
    if place.axis < 0:
        return Spot(0, spare=-1 - place.axis)
    inner = divide_exactly(value.info.dims[place.axis], batch * place.outer)
    if inner is None or not symbols_of(place.outer) <= dims:
        raise Refusal(
            f'the rows of the output "{name}" cannot be told apart at these sizes',
            hint="use --batch-first in one call, and pin the sizes in a second",
        )
    return Spot(place.axis, place.outer, inner)


def _found_spot(inference: Inference, name: str, value: Value, batch: Dim, is_by_row: bool) -> Spot | None:
    shape = value.info.dims
    axes = [axis for axis, dim in enumerate(shape) if symbols_of(batch) <= symbols_of(dim)]
    if not axes and not is_by_row:
        return None
    size = divide_exactly(shape[axes[0]], batch) if len(axes) == 1 else None
    if size is None or symbols_of(batch) <= symbols_of(size):
        raise _uneven(name, value, f"its shape {format_shape(shape)} shows that it mixes the rows")
    outer = 1 if size == 1 else _outer_factor(inference, value, axes[0], batch)
    inner = None if outer is None else divide_exactly(size, outer)
    if outer is None or inner is None:
        raise _uneven(name, value, f"the graph does not show where the rows lie in {shape[axes[0]]}")
    return Spot(axes[0], outer, inner)


def _outer_factor(inference: Inference, value: Value, axis: int, batch: Dim) -> Dim | None:
    """What lies outside the batch on a merged axis, by the Reshape that merged it."""
    while (node := value.producer) is not None:
        if has_trait(node, "regroups"):
            source = node.input(0).info.shape or ()
            held = [index for index, dim in enumerate(source) if symbols_of(batch) <= symbols_of(dim)]
            if len(held) != 1:
                return None
            outer = 1 if source[held[0]] == batch else _outer_factor(inference, node.input(0), held[0], batch)
            if outer is None:
                return None
            return divide_exactly(product(source[: held[0]]) * outer, product(value.info.dims[:axis]))
        if node.op not in LANES or any(x is not None and x.info.shape is None for x in node.inputs):
            return None
        op, slot = inference.call(node), list(node.outputs).index(value)
        sources = [
            (x, place)
            for lane in LANES[node.op](op, *op.inputs)
            for x, place in zip(node.inputs, lane.inputs)
            if lane.outputs[slot] == axis and x is not None and place is not None and place >= 0
        ]
        alike = [(x, place) for x, place in sources if x.info.dims[place] == value.info.dims[axis]]
        if not alike:
            return None
        value, axis = alike[0]
    return None
