"""Local functions: finding, instantiating and inlining their calls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from ..errors import InvalidModel, Refusal
from ..graph import wire
from ..graph.ir import Graph, Node
from ..graph.model import Model
from . import schema
from .attributes import Reference, constant_of

FunctionKey: TypeAlias = tuple[str, str, str]
"""Domain, name and overload."""


class Function(NamedTuple):
    key: FunctionKey
    body: Graph
    defaults: Mapping[str, Any]
    opsets: dict[str, int]
    signature: bytes
    """Every field but its nodes, defaults and annotations."""


def is_call(model: Model, node: Node) -> bool:
    return bool(model.functions) and called_key(node) in model.functions


def called_key(node: Node) -> FunctionKey:
    origin = node.origin or b""
    message = origin if isinstance(origin, bytes) else wire.split(origin, (5,))[1]
    return node.domain, node.op_type, schema.CallView.FromString(message).overload


def instantiate(model: Model, node: Node) -> Graph:
    """A copy of the called body, with fresh names. Its inputs and outputs pair up with those of `node`."""
    function: Function = model.functions[called_key(node)]
    body = function.body.clone({})
    if len(node.inputs) > len(body.inputs) or len(node.outputs) > len(body.ports):
        raise InvalidModel(
            f"{node} has more inputs or outputs than the function that it calls",
            node=str(node),
            hint="export the model again",
        )
    for index, value in enumerate(body.inputs):
        if node.optional_input(index) is None:
            for user in list(value.uses):
                user.set_inputs([None if used is value else used for used in user.inputs])
    if None in body.sink.inputs:
        raise InvalidModel(f"{node} omits an input that its function returns", hint="export the model again")
    del body.inputs[len(node.inputs) :], body.ports[len(node.outputs) :]
    body.sink.set_inputs(body.sink.inputs[: len(node.outputs)])
    arguments = {**function.defaults, **node.attrs, **node.graphs}
    for inner in list(body.walk()):
        _bind(inner, arguments)
    _rename(model, body, f"{node.name or node.op_type}/")
    return body


def _bind(node: Node, arguments: Mapping[str, Any]) -> None:
    bound = {name: arguments.get(v.name) for name, v in node.attrs.items() if isinstance(v, Reference)}
    if not bound:
        return
    graphs = {name: value.clone({}) for name, value in bound.items() if isinstance(value, Graph)}
    node.set_attrs(**{name: None if name in graphs else value for name, value in bound.items()})
    if graphs:
        node.graphs = {**node.graphs, **graphs}
    if node.op == "Constant" and node.outputs:
        node.output.const = constant_of(node.attrs)


def _rename(model: Model, graph: Graph, prefix: str) -> None:
    for value in (*graph.inputs, *graph.initializers, *(v for node in graph.nodes for v in node.outputs)):
        if value.name:
            value.rename(model.fresh_name(prefix + value.name))
    for node in graph.nodes:
        node.name, node.dirty = node.name and prefix + node.name, True
        for inner in node.graphs.values():
            _rename(model, inner, prefix)
    for port, value in zip(graph.ports, graph.outputs):
        port.name = value.name


def inline_functions(model: Model) -> None:
    """Replaces every call by its body, and drops the definitions."""
    if not model.functions:
        return
    _inline(model, model.graph)
    unused = (
        {domain for domain, _, _ in model.functions} - {node.domain for node in model.graph.walk()} - {""}
    )
    model.opsets = {domain: version for domain, version in model.opsets.items() if domain not in unused}
    model.functions = {}


def _inline(model: Model, graph: Graph) -> None:
    pending = graph.take_nodes()[::-1]
    while pending:
        node = pending.pop()
        if is_call(model, node):
            pending += _spliced(model, node)[::-1]
        else:
            graph.nodes.append(node)
            for inner in node.graphs.values():
                _inline(model, inner)


def _spliced(model: Model, call: Node) -> list[Node]:
    """The body's nodes, reading the call's inputs and making its very outputs."""
    function = model.functions[called_key(call)]
    _check_opsets(model, function)
    for domain, version in function.opsets.items():
        model.opsets.setdefault(domain, version)
    body = instantiate(model, call)
    made = {value for node in body.nodes for value in node.outputs}
    for parameter, argument in zip(body.inputs, call.inputs):
        if argument is not None:
            parameter.replace_with(argument)
    for index, output in enumerate(call.outputs):
        result = body.sink.input(index)
        if not output.name:
            continue
        if result in made and result.producer is not None:
            output.const = result.const
            result.producer.set_outputs([output if v is result else v for v in result.producer.outputs])
            result.replace_with(output)
        else:
            body.nodes.append(Node("Identity", [result], [output]))
    body.sink.unlink()
    call.unlink()
    return body.nodes


def _check_opsets(model: Model, function: Function) -> None:
    """A body keeps its meaning only if each operator is the same in its own opset and in the model's."""
    for node in function.body.walk():
        own, outer = function.opsets.get(node.domain), model.opsets.get(node.domain)
        if own and outer and own != outer and _since(node, own) != _since(node, outer):
            raise Refusal(
                f'cannot inline the function "{function.body.name}": it uses {node.op_type} of opset {own}, '
                f"which differs from that of the model's opset {outer}",
                node=str(node),
                hint="export the model and its functions with one opset",
            )


def _since(node: Node, opset: int) -> int | None:
    from onnx import defs

    try:
        return defs.get_schema(node.op_type, opset, node.domain).since_version
    except defs.SchemaError:
        return None
