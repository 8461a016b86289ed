"""AttributeProto to and from plain values."""

from __future__ import annotations

import numbers
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..errors import InvalidModel
from ..graph import dtypes, wire
from ..graph.ir import Graph
from ..graph.spans import Blob
from ..graph.tensor import Tensor
from . import schema
from .external import DataFolder
from .stored import SparseTensor, read_sparse, read_tensor

FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS, TENSORS, GRAPHS = range(1, 11)
SPARSE, SPARSES, TYPE, TYPES = range(11, 15)

_FIELDS = {FLOAT: 2, INT: 3, STRING: 4, FLOATS: 7, INTS: 8, STRINGS: 9}
_MESSAGE_FIELDS = {TENSOR: 5, GRAPH: 6, TENSORS: 10, GRAPHS: 11, SPARSE: 22, SPARSES: 23, TYPE: 14, TYPES: 15}
_FIELDS |= _MESSAGE_FIELDS
_MESSAGE_NUMBERS = tuple(_MESSAGE_FIELDS.values())
_LISTS = {
    FLOAT: FLOATS,
    INT: INTS,
    STRING: STRINGS,
    TENSOR: TENSORS,
    GRAPH: GRAPHS,
    SPARSE: SPARSES,
    TYPE: TYPES,
}


class Opaque:
    """A TypeProto."""

    def __init__(self, message: bytes) -> None:
        self.message = message


class Reference:
    """In a function's body, the caller's attribute `name`."""

    def __init__(self, name: str, kind: int) -> None:
        self.name, self.kind = name, kind


class EmptyList(tuple[()]):
    """Equal to `()`, but it remembers what it is a list of."""

    kind = INTS


class Subgraphs(NamedTuple):
    """Graphs that are not read yet, by their keys in `Node.graphs`: `name`, or `name[i]` in a list."""

    blobs: dict[str, Blob]


def read_attribute(blob: Blob, folder: DataFolder) -> tuple[str, Any]:
    found, rest = ([], blob) if type(blob) is bytes else wire.split(blob, _MESSAGE_NUMBERS)
    view = schema.AttributeView.FromString(rest)
    name, kind = view.name, view.type
    if view.reference:
        return name, Reference(view.reference, kind)
    if kind not in _FIELDS:
        raise InvalidModel(f'attribute "{name}" has no valid type', hint="export the model again")
    if kind == TENSOR and not found:  # as in every small Constant node
        value = _message_value(name, kind, view.tensor[:], folder)
    elif kind in _MESSAGE_FIELDS:
        found = found or wire.split(blob, _MESSAGE_NUMBERS)[0]
        value = _message_value(name, kind, found[_MESSAGE_NUMBERS.index(_FIELDS[kind])], folder)
    elif kind in (INT, FLOAT, STRING):
        return name, view.i if kind == INT else view.f if kind == FLOAT else schema.decoded(view.s)
    elif kind == STRINGS:
        value = tuple(map(schema.decoded, view.strings))
    else:
        value = tuple(view.ints[:] if kind == INTS else view.floats[:])
    if value == ():
        value = EmptyList()
        value.kind = kind
    return name, value


def _message_value(name: str, kind: int, blobs: list[Blob], folder: DataFolder) -> Any:
    def read(blob: Blob) -> Tensor | Opaque:
        if kind in (TYPE, TYPES):
            return Opaque(bytes(blob))
        return (read_tensor if kind in (TENSOR, TENSORS) else read_sparse)(blob, folder)

    if kind == GRAPH:
        return Subgraphs({name: wire.merged(blobs)})
    if kind == GRAPHS and blobs:
        return Subgraphs({f"{name}[{index}]": blob for index, blob in enumerate(blobs)})
    return read(wire.merged(blobs)) if kind in _LISTS else tuple(map(read, blobs))


def attribute_notes(blob: Blob) -> tuple[str, bytes]:
    """Its name, and its doc string and unknown fields."""
    view = schema.AttributeView.FromString(blob) if type(blob) is bytes else None
    if view is None or view.type in _MESSAGE_FIELDS:
        view = schema.AttributeView.FromString(wire.split(blob, _MESSAGE_NUMBERS)[1])
    return view.name, schema.unmodelled(view)


def constant_of(attrs: Mapping[str, Any]) -> Tensor | None:
    """What a Constant node with these attributes gives."""
    for name, value in attrs.items():
        if isinstance(value, Tensor):
            return value
        form = _CONSTANT_FORMS.get(name.removesuffix("s"))
        if form and all(
            isinstance(item, form[0]) for item in (value if isinstance(value, tuple) else [value])
        ):
            return Tensor.of(np.array(value, dtypes.to_numpy(form[1])))
    return None


_CONSTANT_FORMS = {
    "value_int": (int, dtypes.INT64),
    "value_float": (float, dtypes.FLOAT),
    "value_string": (str, dtypes.STRING),
}


def encode_attribute(
    name: str, value: Any, notes: bytes, encode: Callable[[Any], list[wire.Piece]]
) -> list[wire.Piece]:
    """`encode` gives the message of a tensor or a graph."""
    if isinstance(value, Reference):
        return [wire.text(1, name) + notes + wire.integer(20, value.kind) + wire.text(21, value.name)]
    if isinstance(value, (tuple, list)):
        kinds = set(map(_kind_of, value))
        kind = _LISTS[min(kinds)] if kinds else getattr(value, "kind", INTS)  # ints among floats are floats
    else:
        kind, value = _kind_of(value), [value]
    number = _FIELDS[kind]
    pieces: list[wire.Piece] = [wire.text(1, name)]
    for item in value:
        if kind in (INT, INTS):
            pieces.append(wire.integer(number, int(item)))
        elif kind in (FLOAT, FLOATS):
            pieces.append(wire.fixed32(number, struct.pack("<f", item)))
        elif kind in (STRING, STRINGS):
            pieces.append(wire.text(number, item))
        else:
            pieces += wire.nested(number, [item.message] if isinstance(item, Opaque) else encode(item))
    return [*pieces, notes + wire.integer(20, kind)]


def _kind_of(value: Any) -> int:
    if type(value) is int:  # by far the commonest
        return INT
    return next(kind for cls, kind in _KINDS if isinstance(value, cls))


_KINDS: list[tuple[Any, int]] = [
    (str, STRING),
    (SparseTensor, SPARSE),
    (Tensor, TENSOR),
    (Graph, GRAPH),
    (Opaque, TYPE),
    (numbers.Integral, INT),
    (numbers.Real, FLOAT),
]
