"""From the bytes of graphs and functions to the IR."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import InvalidModel, TooComplex
from ..graph import wire
from ..graph.ir import NO_ATTRS, RETURN, Graph, Node, Value
from ..graph.ordering import sorted_nodes
from ..graph.spans import Blob
from ..graph.tensor import Tensor
from . import schema
from .attributes import Subgraphs, constant_of, read_attribute
from .calls import MAX_NESTING
from .external import DataFolder
from .fields import FunctionField
from .functions import Function
from .references import quantization_parameters
from .stored import read_sparse, read_tensor
from .value_infos import AnnotationReader

_REDO = "export the model again, or undo the edit that caused this"


_FUNCTION_PARTS = (FunctionField.NODE, FunctionField.DEFAULT, FunctionField.VALUE_INFO)


class GraphOrigin(NamedTuple):
    notes: bytes
    """Its doc string, metadata, quantization annotations and unknown fields."""
    input_order: dict[str, int]
    """Before IR version 4, initializers are among the inputs."""
    quantization: dict[str, Tensor]
    """The scales and zero points that its quantization annotations name."""


class _Attributes(NamedTuple):
    plain: Mapping[str, Any]
    subgraphs: dict[str, Blob]
    constant: Tensor | None
    is_external: bool
    """Whether they point into a data file, so that the node cannot be written as it was read."""


class _Scope:
    def __init__(self, outer: _Scope | None) -> None:
        self.outer = outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.values: dict[str, Value] = {}
        self.awaited: dict[str, Value] = {}
        """Values that were used before any node made them."""
        self.is_sorted = True
        if self.depth > MAX_NESTING:
            raise TooComplex(
                f"subgraphs are nested more than {MAX_NESTING} deep",
                hint="flatten the model's control flow; protobuf itself reads little more than this",
            )

    def find(self, name: str) -> Value | None:
        if not name:
            return None
        scope: _Scope | None = self
        while scope is not None:
            if name in scope.values:
                return scope.values[name]
            scope = scope.outer
        return self.awaited.setdefault(name, Value(name))

    def define(self, name: str) -> Value:
        if name in self.values:
            raise InvalidModel(f'the value "{name}" is defined twice', hint=_REDO)
        if name in self.awaited:
            value, self.is_sorted = self.awaited.pop(name), False
        else:
            value = Value(name)
        if name:
            self.values[name] = value
        return value

    def close(self) -> None:
        for name, value in self.awaited.items():
            outer = self.outer.find(name) if self.outer else None
            if outer is None:
                user = next(iter(value.uses))
                node = "" if user.op == RETURN else str(user)
                where = f"{node} reads" if node else "the graph returns"
                message = f'{where} "{name}", which no node, input or initializer defines'
                raise InvalidModel(message, node=node, hint=_REDO)
            value.replace_with(outer)


class Reader:
    def __init__(self, ir_version: int, folder: DataFolder) -> None:
        self.names: set[str] = set()
        self._ir_version, self._folder = ir_version, folder
        self._annotations = AnnotationReader()
        self._attributes: dict[tuple[Blob, ...], _Attributes] = {}
        self._attribute_values: dict[Blob, tuple[str, Any, bool]] = {}

    def graph(self, blob: Blob, outer: _Scope | None = None) -> Graph:
        view, (nodes, dense, inputs, outputs, infos, sparse) = schema.parse_graph(blob)
        graph, scope = Graph(view.name), _Scope(outer)
        graph.inputs = [self._annotated(blob, scope) for blob in inputs]
        order = {value.name: place for place, value in enumerate(graph.inputs)}
        notes, tensors = schema.unmodelled(view), self._initializers(dense, sparse)
        parameters = {name: tensors[name] for name in quantization_parameters(notes) if name in tensors}
        graph.origin = GraphOrigin(notes, order, parameters)
        for name, tensor in tensors.items():
            value = scope.values[name] if name in order else scope.define(name)
            if name in order and self._ir_version >= 4:
                value.default = tensor
            else:
                value.const = tensor
                graph.initializers.append(value)
        graph.inputs = [value for value in graph.inputs if value.const is None]
        graph.ports = [self._annotated(blob, None) for blob in outputs]
        self._body(graph, nodes, infos, scope)
        return graph

    def function(self, blob: Blob) -> Function:
        (nodes, defaults, infos), rest = wire.split(blob, _FUNCTION_PARTS)
        view, scope = schema.FunctionView.FromString(rest), _Scope(None)
        body = Graph(view.name)
        body.inputs = [scope.define(name) for name in view.inputs]
        body.ports = [Value(name) for name in view.outputs]
        if not all(value.name for value in (*body.inputs, *body.ports)):
            raise InvalidModel(f'an input or output of the function "{view.name}" has no name', hint=_REDO)
        self._body(body, nodes, infos, scope)
        attributes = self._read_attributes(tuple(defaults))
        graphs = {name: self.graph(inner) for name, inner in attributes.subgraphs.items()}
        key = schema.domain_of(view.domain), view.name, view.overload
        return Function(key, body, {**attributes.plain, **graphs}, schema.opsets(view.opsets), rest)

    def _initializers(self, dense: list[Blob], sparse: list[Blob]) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for blobs, read in (dense, read_tensor), (sparse, read_sparse):
            for blob in blobs:
                tensor = read(blob, self._folder)
                first = tensors.setdefault(tensor.name, tensor)
                if first is not tensor and first.digest() != tensor.digest():
                    raise InvalidModel(f'two different initializers are named "{tensor.name}"', hint=_REDO)
        if "" in tensors:
            raise InvalidModel("an initializer has no name", hint=_REDO)
        return tensors

    def _annotated(self, blob: Blob, scope: _Scope | None) -> Value:
        name, annotation = self._annotations.read(blob)
        if not name:
            raise InvalidModel("an input or output of the graph has no name", hint=_REDO)
        value = scope.define(name) if scope else Value(name)
        value.declared, value.origin = annotation.declared, annotation
        return value

    def _body(self, graph: Graph, nodes: list[Blob], infos: list[Blob], scope: _Scope) -> None:
        graph.nodes = self._nodes(nodes, scope)
        graph.sink.set_inputs([scope.find(port.name) for port in graph.ports])
        scope.close()
        if not scope.is_sorted:
            graph.nodes = sorted_nodes(graph.nodes)
        values = scope.values
        for name, annotation in map(self._annotations.read, infos):
            value = values.get(name)
            if value is not None and value.origin is None:
                value.declared, value.origin = annotation.declared, annotation
        self.names.update(values)

    def _nodes(self, blobs: list[Blob], scope: _Scope) -> list[Node]:
        nodes = []
        known, find, define, parse = scope.values.get, scope.find, scope.define, schema.parse_node
        for blob in blobs:
            view, encoded = parse(blob)
            op, domain = view.op_type, view.domain
            if domain and (domain := schema.domain_of(domain)):
                op = f"{domain}.{op}"
            inputs = []
            for name in view.inputs[:]:
                inputs.append(known(name) or find(name))
            node = Node(op, inputs, (), NO_ATTRS, view.name, domain)
            node.origin, node.dirty, constant = blob, False, None
            if encoded:
                key = tuple(encoded)
                attributes = self._attributes.get(key) or self._read_attributes(key)
                node.attrs, subgraphs, constant, node.dirty = attributes
                if subgraphs:
                    node.graphs = {name: self.graph(inner, scope) for name, inner in subgraphs.items()}
            node.outputs = outputs = []
            for name in view.outputs[:]:
                value = define(name)
                value.producer = node
                if op == "Constant":
                    value.const = constant
                outputs.append(value)
            nodes.append(node)
        return nodes

    def _read_attributes(self, blobs: tuple[Blob, ...]) -> _Attributes:
        plain, subgraphs, is_external = {}, {}, False
        for blob in blobs:
            if blob not in self._attribute_values:
                before = self._folder.references
                name, value = read_attribute(blob, self._folder)
                self._attribute_values[blob] = name, value, self._folder.references > before
            name, value, refers_out = self._attribute_values[blob]
            is_external |= refers_out
            if isinstance(value, Subgraphs):
                subgraphs.update(value.blobs)
            else:
                plain[name] = value
        read = self._attributes[blobs] = _Attributes(plain, subgraphs, constant_of(plain), is_external)
        return read
