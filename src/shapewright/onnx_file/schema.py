"""Views of ONNX's messages, with only the fields that we model and with inner messages left as bytes.

Unchanged parts are written from those bytes, and nothing here needs `import onnx`, which takes half a second.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.unknown_fields import UnknownFieldSet

from ..graph.spans import Blob
from ..graph.wire import field, split, text

_VIEWS = {
    "Unread": "",  # for metadata: damage in it is noticed, and the rest is carried along
    "Model": "int64 ir_version 1, Opset* opsets 8, Entry* metadata 14",
    "Opset": "string domain 1, int64 version 2",
    "Entry": "bytes key 1, bytes value 2",
    "Graph": "bytes* nodes 1, string name 2, bytes* dense 5, bytes* inputs 11, bytes* outputs 12,"
    "bytes* infos 13, bytes* sparse 15, Unread* notes 16",
    "Function": "string name 1, string* inputs 4, string* outputs 5, Opset* opsets 9, string domain 10,"
    "string overload 13, Unread* notes 14",
    "Node": "string* inputs 1, string* outputs 2, string name 3, string op_type 4, bytes* attributes 5,"
    "string domain 7, Unread* notes 9",
    "Call": "string overload 8",
    "Attribute": "string name 1, float f 2, int64 i 3, bytes s 4, bytes* tensor 5, float* floats 7,"
    "int64* ints 8, bytes* strings 9, int32 type 20, string reference 21",
    "Tensor": "int64* dims 1, int32 dtype 2, float* floats 4, int32* int32s 5, bytes* strings 6,"
    "int64* int64s 7, string name 8, bytes raw 9, double* doubles 10, uint64* uint64s 11,"
    "Entry* external 13, int32 location 14, Unread* notes 16",
    "Sparse": "int64* dims 3",
    "ValueInfo": "string name 1, bytes type 2, Unread* notes 4",
    "Type": "TensorType tensor 1, Holder sequence 4, Holder optional 9",
    "Holder": "Type item 1",
    "TensorType": "int32 dtype 1, Shape shape 2",
    "Shape": "bytes* dims 1",
    "Dimension": "int64* size 1, string name 2",
}


def _descriptors() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="views.proto", syntax="proto3")
    spec = descriptor_pb2.FieldDescriptorProto
    for view, fields in _VIEWS.items():
        message = file.message_type.add(name=view)
        for kind, name, number in map(str.split, filter(None, fields.split(","))):
            label = spec.LABEL_REPEATED if kind.endswith("*") else spec.LABEL_OPTIONAL
            kind = kind.removesuffix("*")
            member = message.field.add(name=name, number=int(number), label=label)
            if kind in _VIEWS:
                member.type, member.type_name = spec.TYPE_MESSAGE, f".{kind}"
            else:
                member.type = getattr(spec, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


_pool = _descriptors()


def _view(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(name))


ModelView, GraphView, FunctionView = _view("Model"), _view("Graph"), _view("Function")
NodeView, CallView, AttributeView = _view("Node"), _view("Call"), _view("Attribute")
TensorView, SparseView = _view("Tensor"), _view("Sparse")
ValueInfoView, TypeView, DimensionView = _view("ValueInfo"), _view("Type"), _view("Dimension")


_GRAPH_PARTS = ("nodes", "dense", "inputs", "outputs", "infos", "sparse")


def parse_graph(blob: Blob) -> tuple[Any, list[list[Blob]]]:
    """Its view, and its nodes, dense initializers, inputs, outputs, annotations and sparse initializers."""
    if type(blob) is bytes:
        view = GraphView.FromString(blob)
        return view, [getattr(view, name)[:] for name in _GRAPH_PARTS]
    fields = GraphView.DESCRIPTOR.fields_by_name
    parts, rest = split(blob, tuple([fields[name].number for name in _GRAPH_PARTS]))
    return GraphView.FromString(rest), parts


def parse_node(blob: Blob) -> tuple[Any, list[Blob]]:
    """Its view, and its attributes, of which the large ones stay unread."""
    if type(blob) is bytes:
        view = NodeView.FromString(blob)
        return view, view.attributes[:]
    (attributes,), rest = split(blob, (5,))
    return NodeView.FromString(rest), attributes


def unmodelled(view: Any) -> bytes:
    """A message's metadata, and the fields that its view does not name. The view is used up."""
    if not UnknownFieldSet(view) and not getattr(view, "notes", None):
        return b""
    for descriptor, _ in view.ListFields():
        if descriptor.name != "notes":
            view.ClearField(descriptor.name)
    rest: bytes = view.SerializeToString()
    return rest


def entries(views: Any) -> dict[str, str]:
    return {decoded(entry.key): decoded(entry.value) for entry in views[:]}


def entry(number: int, key: str, value: str) -> bytes:
    return field(number, text(1, key) + text(2, value))


def decoded(content: bytes) -> str:
    """Text that is written back as the same bytes, whatever they are."""
    return content.decode("utf-8", "surrogateescape")


def domain_of(spelled: str) -> str:
    return "" if spelled == "ai.onnx" else spelled


def opsets(views: Any) -> dict[str, int]:
    return {domain_of(opset.domain): opset.version for opset in views[:]}
