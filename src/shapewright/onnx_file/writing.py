"""From the IR to the pieces of a file."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from ..errors import InvalidModel
from ..graph import dtypes, wire
from ..graph.ir import Graph, Node, Value
from ..graph.model import Model
from ..graph.spans import Blob
from ..graph.tensor import Tensor
from ..graph.wire import Piece
from . import schema
from .attributes import attribute_notes, encode_attribute
from .fields import EntryField, FunctionField, GraphField, ModelField, NodeField, TensorField
from .functions import Function
from .loading import paused_gc
from .naming import names_for_duplicates, separate_values
from .placement import Placement
from .references import true_graph_notes, true_node_notes
from .stored import RAW, SparseTensor, StoredTensor
from .value_infos import AnnotationWriter


def encode(model: Model, placement: Placement) -> list[Piece]:
    with paused_gc():
        separate_values(model, model.graph)
        try:
            return Writer(placement, lists_initializers=model.ir_version < 4).model(model)
        except wire.WireError:  # in a field that was carried along unread
            raise InvalidModel("the model is damaged", hint="download or export it again") from None


class Writer:
    def __init__(self, placement: Placement, *, lists_initializers: bool = False) -> None:
        self._placement, self._lists_initializers = placement, lists_initializers
        self._annotations = AnnotationWriter()
        self._only_annotated: Graph | None = None
        self._attributes: dict[tuple[Any, ...], list[Piece]] = {}
        self._attribute_notes = cache(attribute_notes)

    def model(self, model: Model) -> list[Piece]:
        self._annotations = AnnotationWriter(model.states_symbols)
        # Before opset 11, onnxruntime rejects an If whose branches are known to differ in shape.
        self._only_annotated = model.graph if model.opset < 11 else None
        pieces = [
            wire.integer(ModelField.IR_VERSION, model.ir_version),
            model.origin.notes if model.origin else b"",
        ]
        graph = wire.nested(ModelField.GRAPH, self._graph(model.graph))
        functions = [
            piece
            for f in model.functions.values()
            for piece in wire.nested(ModelField.FUNCTION, self._function(f))
        ]
        opsets = [
            wire.field(ModelField.OPSET, wire.text(EntryField.KEY, name) + wire.integer(EntryField.VALUE, n))
            for name, n in model.opsets.items()
        ]
        metadata = [schema.entry(ModelField.METADATA, key, value) for key, value in model.metadata.items()]
        # The opsets come last, so that a file cut short is never a valid model.
        return [*pieces, *graph, *metadata, *functions, *opsets]

    def _graph(self, graph: Graph) -> list[Piece]:
        pieces = self._nodes(graph.nodes, GraphField.NODE)
        pieces.append(wire.text(GraphField.NAME, graph.name or "graph"))
        notes, constants = b"", graph.initializers
        if graph.origin:
            notes, missing = true_graph_notes(graph, graph.origin.notes, graph.origin.quantization)
            constants = constants + [Value(name, tensor) for name, tensor in missing.items()]
        for value in (*constants, *graph.inputs):
            tensor = value.const or value.default
            if tensor is not None:
                is_sparse = isinstance(tensor, SparseTensor)
                number = GraphField.SPARSE_INITIALIZER if is_sparse else GraphField.INITIALIZER
                pieces += wire.nested(number, self._tensor(tensor, value.name))
        annotations = self._annotations
        inputs = {value.name: annotations.port(value, value) for value in graph.inputs}
        if self._lists_initializers:
            inputs, constants = self._with_initializers(inputs, constants, graph), []
        pieces += [wire.field(GraphField.INPUT, message) for message in inputs.values()]
        pieces += [
            wire.field(GraphField.OUTPUT, annotations.port(port, value))
            for port, value in zip(graph.ports, graph.outputs)
        ]
        returned = {"", *(port.name for port in graph.ports)}
        values = [value for node in graph.nodes for value in node.outputs if value.name not in returned]
        if self._only_annotated in (None, graph):
            pieces.append(annotations.intermediates(values + constants, GraphField.VALUE_INFO))
        pieces.append(notes)
        return wire.compacted(pieces)

    def _with_initializers(
        self, inputs: dict[str, bytes], constants: list[Value], graph: Graph
    ) -> dict[str, bytes]:
        order = graph.origin.input_order if graph.origin else {}
        keeps_order = [name for name in order if name in inputs] == list(inputs)
        inputs = inputs | {value.name: self._annotations.constant(value) for value in constants}
        return {name: inputs[name] for name in order if keeps_order and name in inputs} | inputs

    def _function(self, function: Function) -> list[Piece]:
        body = function.body
        pieces = [function.signature, *self._nodes(body.nodes, FunctionField.NODE)]
        for name, value in function.defaults.items():
            pieces += wire.nested(FunctionField.DEFAULT, encode_attribute(name, value, b"", self._message))
        for value in (*body.inputs, *(value for node in body.nodes for value in node.outputs)):
            if value.origin is not None:
                pieces.append(wire.field(FunctionField.VALUE_INFO, self._annotations.port(value, value)))
        return wire.compacted(pieces)

    def _nodes(self, nodes: list[Node], number: int) -> list[Piece]:
        pieces: list[Piece] = []
        renamed, header = names_for_duplicates(nodes), wire.header
        moves = self._placement.moves_inline_tensors
        for node in nodes:
            if node.dirty or node.graphs or node in renamed or (moves and node.attrs):
                pieces += wire.nested(number, self.node(node, renamed.get(node, node.name)))
            else:
                pieces += header(number, len(node.origin)), node.origin
        return pieces

    def node(self, node: Node, name: str) -> list[Piece]:
        header = wire.header
        fields: list[bytes] = []
        for value in node.inputs:
            encoded = b"" if value is None else value.name.encode()
            fields += header(NodeField.INPUT, len(encoded)), encoded
        for value in node.outputs:
            encoded = value.name.encode()
            fields += header(NodeField.OUTPUT, len(encoded)), encoded
        if name:
            fields.append(wire.text(NodeField.NAME, name))
        fields.append(wire.text(NodeField.OP_TYPE, node.op_type if node.domain else node.op))
        old_attributes, notes = _old_parts(node.origin)
        if notes:
            notes = true_node_notes(node, notes)
        if node.domain:
            notes = wire.text(NodeField.DOMAIN, node.domain) + notes
        if node.graphs:
            attributes = self._encode_attributes({**node.attrs, **_graph_attributes(node)}, old_attributes)
        elif not node.attrs:
            attributes = []
        else:
            key = id(node.attrs), *old_attributes
            if key not in self._attributes:
                self._attributes[key] = self._encode_attributes(node.attrs, old_attributes)
            attributes = self._attributes[key]
        return [b"".join(fields), *attributes, notes]

    def _encode_attributes(self, attrs: Mapping[str, Any], old: list[Blob]) -> list[Piece]:
        notes = dict(map(self._attribute_notes, old))
        pieces = []
        for name in [name for name in notes | dict(attrs) if name in attrs]:
            pieces += wire.nested(
                NodeField.ATTRIBUTE, encode_attribute(name, attrs[name], notes.get(name, b""), self._message)
            )
        return wire.compacted(pieces)

    def _message(self, item: Graph | Tensor) -> list[Piece]:
        return self._graph(item) if isinstance(item, Graph) else self._tensor(item, None)

    def _tensor(self, tensor: Tensor, name: str | None) -> list[Piece]:
        """A `name` of None keeps the one that it was read with."""
        if isinstance(tensor, SparseTensor):
            values, indices = self._tensor(tensor.values, name), self._tensor(tensor.indices, None)
            return [*wire.nested(1, values), *wire.nested(2, indices), tensor.message]
        place, notes = self._placement.place(tensor), b""
        if isinstance(tensor, StoredTensor):
            name = tensor.name if name is None else name
            if place is None and tensor.is_verbatim and name == tensor.name:
                return [tensor.message]
            notes = tensor.notes()
        start = b"".join([wire.integer(TensorField.DIMS, int(size)) for size in tensor.shape])
        start += wire.integer(TensorField.TYPE, tensor.dtype)
        if name:
            start += wire.text(TensorField.NAME, name)
        return [start, *(_elements(tensor) if place is None else [place]), notes]


def _elements(tensor: Tensor) -> list[Piece]:
    if isinstance(tensor, StoredTensor):
        return tensor.elements()
    return [tensor.content()] if tensor.dtype == dtypes.STRING else wire.nested(RAW, [tensor.content()])


def _old_parts(origin: Blob | None) -> tuple[list[Blob], bytes]:
    """A node's attributes as they were read, and the fields that we do not model."""
    if origin is None:
        return [], b""
    view, attributes = schema.parse_node(origin)
    return attributes, schema.unmodelled(view)


def _graph_attributes(node: Node) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for key, graph in node.graphs.items():
        if key.endswith("]"):
            attributes.setdefault(key.rpartition("[")[0], []).append(graph)
        else:
            attributes[key] = graph
    return attributes
