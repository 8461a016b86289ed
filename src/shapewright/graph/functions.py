"""Local functions: finding, instantiating and inlining their calls."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from ..errors import InvalidModel, TooComplex
from . import schema, wire
from .attributes import Reference, constant_of
from .ir import Graph, Node, Value
from .model import Model
from .types import UNKNOWN

MAX_NESTING = 30
"""Of subgraphs. Protobuf's parsers stop at 100 messages, and each level takes three."""
MAX_CALL_DEPTH = 64
MAX_INLINED_NODES = 1_000_000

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
    return bool(model.functions) and _key(node) in model.functions


def _key(node: Node) -> FunctionKey:
    origin = node.origin or b""
    message = origin if isinstance(origin, bytes) else wire.split(origin, (5,))[1]
    return node.domain, node.op_type, schema.CallView.FromString(message).overload


def instantiate(model: Model, node: Node) -> Graph:
    """A copy of the called body, with fresh names. Its inputs and outputs pair up with those of `node`."""
    function: Function = model.functions[_key(node)]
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
        value.info = UNKNOWN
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
    for function in model.functions.values():
        model.opsets = function.opsets | model.opsets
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
    body = instantiate(model, call)
    made = {value for node in body.nodes for value in node.outputs}
    for parameter, argument in zip(body.inputs, call.inputs):
        if argument is not None:
            _substitute(parameter, argument)
    for index, output in enumerate(call.outputs):
        result = body.sink.input(index)
        if not output.name:
            continue
        if result in made and result.producer is not None:
            output.const = result.const
            result.producer.set_outputs([output if v is result else v for v in result.producer.outputs])
            _substitute(result, output)
        else:
            body.nodes.append(Node("Identity", [result], [output]))
    body.sink.unlink()
    call.unlink()
    return body.nodes


def _substitute(old: Value, new: Value) -> None:
    """Also renames the ports of subgraphs that return `old` directly."""
    old.replace_with(new)


class _Extent(NamedTuple):
    """Of a graph once its calls are inlined."""

    nodes: int
    nesting: int
    calls: int


def check_calls(model: Model) -> None:
    """Refuses recursion, and calls that would blow up when inlined."""
    extents: dict[FunctionKey, _Extent | None] = {}

    def of_function(key: FunctionKey, depth: int) -> _Extent:
        if key not in extents:
            extents[key] = None
            extents[key] = of_graph(model.functions[key].body, depth + 1)
        extent = extents[key]
        if extent is None:
            raise InvalidModel(
                f'the function "{key[0]}.{key[1]}" calls itself, which ONNX forbids',
                hint="write the recursion as a Loop, and export the model again",
            )
        return extent._replace(calls=extent.calls + 1)

    def parts(graph: Graph, depth: int) -> Iterator[_Extent]:
        yield _Extent(len(graph.nodes), 0, 0)
        for node in graph.nodes:
            for inner in node.graphs.values():
                extent = of_graph(inner, depth + 1)
                yield extent._replace(nesting=extent.nesting + 1)
            if (key := _key(node)) in model.functions:
                yield of_function(key, depth)

    def of_graph(graph: Graph, depth: int) -> _Extent:
        if depth > MAX_CALL_DEPTH + MAX_NESTING:
            raise _too_complex(f"nest more than {MAX_CALL_DEPTH} deep")
        nodes, nesting, calls = zip(*parts(graph, depth))
        return _Extent(sum(nodes), max(nesting), max(calls))

    for key in model.functions:
        of_function(key, 0)
    whole = of_graph(model.graph, 0)
    if whole.calls > MAX_CALL_DEPTH:
        raise _too_complex(f"nest more than {MAX_CALL_DEPTH} deep")
    if whole.nesting > MAX_NESTING:
        raise _too_complex(f"nest subgraphs more than {MAX_NESTING} deep")
    if whole.nodes > MAX_INLINED_NODES:
        raise _too_complex(f"expand to more than {MAX_INLINED_NODES:,} nodes")


def _too_complex(what: str) -> TooComplex:
    return TooComplex(
        f"the model's function calls {what}", hint="use a Loop for what repeats, or split the model"
    )
