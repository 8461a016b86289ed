"""To and from onnx's own message classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from google.protobuf.message import DecodeError, Message

from ..errors import InvalidModel, TooComplex
from ..graph import wire
from ..graph.ir import Node
from ..graph.model import Model
from ..graph.spans import SourceBytes, Span
from .fields import GraphField, ModelField
from .placement import Placement
from .writing import Writer, encode

if TYPE_CHECKING:
    import onnx

_Proto = TypeVar("_Proto", bound=Message)


def to_bytes(model: Model) -> bytes:
    """Returns the content of a file that holds the model with all its weights."""
    return wire.joined(encode(model, Placement()))


def to_proto(model: Model) -> onnx.ModelProto:
    """The model with all its weights in memory."""
    import onnx

    content = to_bytes(model)
    if len(content) <= wire.MAX_MESSAGE:
        return _filled(onnx.ModelProto(), content)
    # A message can hold more than protobuf parses at once.
    ((graph,),), rest = wire.split(Span(SourceBytes(content), 0, len(content)), (ModelField.GRAPH,))
    (nodes, initializers), graph_rest = wire.split(graph, (GraphField.NODE, GraphField.INITIALIZER))
    proto = _filled(onnx.ModelProto(), rest + wire.field(ModelField.GRAPH, graph_rest))
    for repeated, parts in (proto.graph.node, nodes), (proto.graph.initializer, initializers):
        for part in parts:
            if len(part) > wire.MAX_MESSAGE:
                raise TooComplex(
                    "a tensor or a subgraph is over 2 GB", hint="save the model to a file instead"
                )
            _filled(repeated.add(), bytes(part))
    return proto


def node_proto(node: Node) -> onnx.NodeProto:
    import onnx

    return _filled(onnx.NodeProto(), wire.joined(Writer(Placement()).node(node, node.name)))


def _filled(proto: _Proto, content: bytes) -> _Proto:
    try:
        proto.MergeFromString(content)
    except DecodeError:  # in a field that was carried along unread
        raise InvalidModel("the model is damaged", hint="download or export it again") from None
    return proto
