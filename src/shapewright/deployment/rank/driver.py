"""Walks a graph, and replaces each node that touches a tensor of too many axes."""

from __future__ import annotations

from collections.abc import Iterable

from ...builder import Builder, has_guards, promised
from ...builder.constants import pool_constants
from ...errors import Refusal, TooComplex, UsageError
from ...graph import Graph, Model, Node, Unknown, Value
from ...ops import has_trait
from ..ports import redeclare
from ..step import Step, finished, listed, pin_hint, with_needed_opset
from .groupings import LEAST_RANK, plain_view
from .rules import lowered
from .views import Held, TooManyAxes, Views, has_sizes, sizes_of

MAX_AXES = 12
"""The highest rank that is lowered. The ways to merge axes double with each one."""


def lower_rank(model: Model, max_rank: int, *, fold: bool = True) -> Step:
    """Leaves no tensor with more than `max_rank` axes, but for the inputs and outputs themselves.

    `fold` simplifies the model first. Nothing may simplify the result, which would merge the steps again.
    """
    if isinstance(max_rank, bool) or not isinstance(max_rank, int) or max_rank < LEAST_RANK:
        raise UsageError(
            f"cannot lower the rank to {max_rank!r}",
            hint=f"give --max-rank a whole number from {LEAST_RANK} up: an image has that many axes",
        )
    return with_needed_opset(model, lambda own: _lower_model(own, max_rank, fold))


def _lower_model(model: Model, rank: int, fold: bool) -> Step:
    kept = promised(model)
    inference = finished(model, [], None, fold)
    pool_constants(model)
    count = sum(_is_high(node.outputs, rank) for node in model.graph.walk())
    _lower_graph(Views(Builder(inference, model.graph), rank), own_ports=True)
    inference = finished(model, kept, None, fold=False)

    graph = model.graph
    if has_guards(model) and any(
        _is_high(n.outputs, rank) for n in graph.nodes if not has_trait(n, "regroups")
    ):
        raise Refusal(
            f"the guard of the model's conditions needs more than {rank} axes",
            hint=f"pin the model too, with {pin_hint(model)}; or leave the guard out with --skip guards",
        )
    notes = [f"nodes that made a tensor above rank {rank}, and no longer do: {count}"] if count else []
    ports = zip((*graph.inputs, *graph.ports), (*graph.inputs, *graph.outputs))
    if high := [port.name for port, value in ports if _is_high([value], rank)]:
        notes.append(f"inputs and outputs that keep a rank above {rank}, each by a Reshape: {listed(high)}")
    values = [value for node in graph.walk() for value in node.outputs if value.name]
    if unknown := [value.name for value in values if value.info.shape is None and not value.info.container]:
        notes.append(f"the rank of {listed(unknown)} is not known, so it may be above {rank}")
    return Step(inference, notes)


def _is_high(values: Iterable[Value | None], rank: int) -> bool:
    return any(value is not None and len(value.info.shape or ()) > rank for value in values)


def _lower_graph(views: Views, own_ports: bool) -> None:
    """The main graph has its `own_ports`, which keep their shapes. A branch returns a plain view instead."""
    graph = views.build.graph
    for node in graph.take_nodes():
        try:
            _lower_node(views, node)
        except TooManyAxes as reason:
            raise _refusal(views, node, str(reason)) from None
        except Unknown:
            raise _refusal(views, node, "its settings are not constants") from None
    outputs = []
    for value, port in zip(graph.outputs, graph.ports):
        if not _is_high([value], views.rank) or (own_ports and value in graph.inputs):
            outputs.append(views.own_shape(value))
        elif own_ports:
            outputs.append(_as_port(views, value))
        else:
            outputs.append(views.view(views.held(value), plain_view(sizes_of(value), views.rank)))
            redeclare(port, outputs[-1].info.shape)
    graph.sink.set_inputs(outputs)


def _as_port(views: Views, value: Value) -> Value:
    """A Reshape gives an output its own shape, even if the output is a constant."""
    view, shape = views.any_view(views.held(value)), sizes_of(value)
    return views.build.reshape(view, shape) if 0 in shape else views.build.op("Reshape", view, shape=shape)


def _lower_node(views: Views, node: Node) -> None:
    touched = [*node.inputs, *node.outputs]
    if _is_high(touched, MAX_AXES):
        raise TooComplex(f"{node} has a tensor of over {MAX_AXES} axes, the most that --max-rank lowers")
    if node.graphs:
        return _lower_subgraphs(views, node)
    renames = has_trait(node, "regroups") and views.is_replaced(node.input(0)) and has_sizes(node.output)
    if not renames and not _is_high(touched, views.rank):
        return _keep(views, node)
    for value in touched:
        if value is not None and _is_high([value], views.rank):
            sizes_of(value)
    for value, held in zip(node.outputs, lowered(views, node)):
        if value.name:
            views.hold(value, held)
    node.unlink()


def _keep(views: Views, node: Node) -> None:
    if any(value is not None and views.is_replaced(value) for value in node.inputs):
        node.set_inputs([value and views.own_shape(value) for value in node.inputs])
    views.build.keep(node, infer=False)


def _lower_subgraphs(views: Views, node: Node) -> None:
    bodies: list[Graph] = list(node.graphs.values())
    returned = [value for body in bodies for value in body.outputs]
    if _is_high([*node.inputs, *node.outputs, *returned], views.rank):
        if not has_trait(node, "branches"):
            raise TooManyAxes("it passes them from turn to turn")
        for body in bodies:
            for inner, outer in zip(body.outputs, node.outputs):
                if _is_high([inner], views.rank):
                    sizes_of(outer)
    for body in bodies:
        _lower_graph(Views(views.build.inside(body), views.rank, views), own_ports=False)
    outputs = list(node.outputs)
    for index, old in enumerate(outputs):
        if _is_high([old], views.rank):
            outputs[index] = Value(views.build.model.fresh_name(f"{old.name}_view"))
            outputs[index].info = old.info.with_shape(*plain_view(sizes_of(old), views.rank))
            views.hold(old, Held.of(outputs[index]))
    node.set_outputs(outputs)
    _keep(views, node)


def _refusal(views: Views, node: Node, reason: str) -> Refusal:
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    high = [value for value in values if _is_high([value], views.rank)]
    needed = max((value.info.rank for value in high), default=views.rank + 1)
    pins = pin_hint(views.build.model)
    if pins and not all(map(has_sizes, values)):
        hint = f"pin the model too: {pins}"
    elif has_trait(node, "loops"):
        hint = "--static unrolls a loop of a known count"
    else:
        hint = f"allow --max-rank {needed}, or leave the node out of this model with --end or --start"
    return Refusal(
        f"cannot lower {node} to {views.rank} axes: {reason}",
        node=str(node),
        details=[f"{value.name}  {value.info}" for value in high[:3]],
        hint=hint,
    )
