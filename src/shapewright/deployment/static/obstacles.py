"""What keeps a model from being static, and the options that would get round it."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping, Sequence

from ...builder.emitter import is_static
from ...errors import Refusal
from ...graph import Graph, Model, Node, Value, downstream, reads, upstream
from ...ops import MAX_DATA, RULES, has_trait, inputs_holding
from ...ops.call import small_count
from ..step import listed

_MAX_SETTING = 8
"""An input of more elements is data, which nobody would fix with --set."""


def require_static(model: Model, names: Collection[str], loops: Mapping[Node, str]) -> None:
    """Raises a Refusal for the first obstacle. `loops` says why each loop could not be unrolled."""
    graph = model.graph
    obstacles = [node for node in graph.nodes if _is_obstacle(node)]
    if not obstacles:
        return
    first = obstacles[0]
    sources = upstream(_steering(first))
    causes = [value for value in graph.inputs if value in sources]
    why = f"cannot be unrolled, as {loops[first]}" if first in loops else _why(first)
    details = []
    if causes and (first.graphs or first.op in RULES) and not has_trait(first, "on_sequences"):
        details.append(f"that follows from the values of {listed([value.name for value in causes])}")
    if len(obstacles) > 1:
        details.append(f"{len(obstacles) - 1} more nodes are not static, such as {obstacles[1]}")
    if not set(graph.feeds) <= set(causes) and (options := _set_options(causes)):
        hint = f"fix the value with {options}"
    else:
        hint = _split_options(graph, obstacles, names)
    raise Refusal(
        f"cannot make the model static: {first} {why}",
        node=str(first),
        details=details,
        hint=hint or "no part of the model comes before it; export the model without it",
    )


def _is_fixed(value: Value) -> bool:
    return not value.info.container and value.info.shape is not None and is_static(value.info.shape)


def _is_obstacle(node: Node) -> bool:
    if node.graphs or has_trait(node, "reads_shape", "on_sequences"):
        return True
    values = [*node.inputs, *node.outputs]
    return not all(_is_fixed(value) for value in values if value is not None and value.name)


def _why(node: Node) -> str:
    if has_trait(node, "branches"):
        return "chooses its branch at run time"
    if any(value is not None and value.info.container for value in (*node.inputs, *node.outputs)):
        return "works on a sequence or a map, not on tensors alone"
    if node.op not in RULES:
        return "has no shape rule, so its shapes are not known"
    loose = next((value for value in node.outputs if value.name and not _is_fixed(value)), None)
    return (
        "reads a shape at run time" if loose is None else f"gives {loose.info}, a shape that depends on data"
    )


def _steering(node: Node) -> list[Value]:
    """The values that decide the node's sizes, its branch or its count."""
    slots = inputs_holding(node, "size", "position", "ratio", "axis", "condition")
    given = [node.input(slot) for slot in slots]
    steering = [value for value in given if not value.info.known]
    return steering if steering and not has_trait(node, "sized_by_values") else reads(node)


def _set_options(causes: Sequence[Value]) -> str:
    if all(value.default is not None for value in causes):
        return "--set defaults" if causes else ""
    for value in causes:
        if value.info.container or (small_count(value.info.shape) or MAX_DATA) > _MAX_SETTING:
            return ""
    return _options("--set", [f"{value.name}=VALUE" for value in causes])


def _options(flag: str, words: Sequence[str]) -> str:
    return " ".join(f"{flag} {shlex.quote(word)}" for word in words)


def _is_named(node: Node, names: Collection[str]) -> bool:
    return all(value.name in names for value in node.outputs if value.uses)


def _split_options(graph: Graph, obstacles: Sequence[Node], names: Collection[str]) -> str:
    """The cut that leaves as much as it can in the static part, at tensors that `names` has."""
    varying = downstream(graph, graph.inputs)
    late = {value for node in obstacles for value in node.outputs}
    while True:
        late = downstream(graph, late)
        read = {value for node in graph.nodes if node.output in late for value in reads(node)}
        made = [value for node in graph.nodes for value in node.outputs if value in varying]
        crossing = [value for value in made if value in read and value not in late]
        if all(value.name in names for value in crossing):
            break
        for value in upstream(crossing, through=lambda node: not _is_named(node, names)) & varying:
            if value.producer is not None and not _is_named(value.producer, names):
                late.update(value.producer.outputs)
    starts = [value.name for value in crossing]
    early = [port.name for port, value in zip(graph.ports, graph.outputs) if value not in late]
    ends = _options("--end", list(dict.fromkeys([*starts, *early])))
    if not ends:
        return ""
    rest = [_options("--start", starts)] if starts else []
    if early:
        rest.append(_options("--end", [port.name for port in graph.ports if port.name not in early]))
    return f"split it: add {ends} for the static part, and make the rest with {' '.join(rest)}"
