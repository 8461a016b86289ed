"""Keeps true the fields that refer to tensors by name: quantization annotations and sharding specs."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ..graph import wire
from ..graph.ir import Graph, Node
from ..graph.spans import Blob
from ..graph.tensor import Tensor
from .fields import EntryField, GraphField, NodeField

_TENSOR_NAME = 1  # of a TensorAnnotation, and of a ShardingSpecProto
_PARAMETERS = 2  # of a TensorAnnotation
_SHARDING_SPECS = 2  # of a NodeDeviceConfigurationProto


def _text(message: Blob, number: int) -> str:
    (found,), _ = wire.split(message, (number,))
    return bytes(found[-1]).decode(errors="replace") if found else ""


def _parameters(annotation: Blob) -> list[str]:
    (entries,), _ = wire.split(annotation, (_PARAMETERS,))
    return [_text(entry, EntryField.VALUE) for entry in entries]


def quantization_parameters(notes: bytes) -> list[str]:
    """Returns the tensors that a graph's quantization annotations give as scales and zero points."""
    (annotations,), _ = wire.split(notes, (GraphField.QUANTIZATION,))
    return [name for annotation in annotations for name in _parameters(annotation)]


def true_graph_notes(
    graph: Graph, notes: bytes, parameters: Mapping[str, Tensor]
) -> tuple[bytes, dict[str, Tensor]]:
    """Returns `notes` without the annotations of tensors that are gone, and the parameters to write back.

    No node reads those parameters, so every pass drops them.
    """
    (annotations,), rest = wire.split(notes, (GraphField.QUANTIZATION,))
    if not annotations:
        return notes, {}
    values = graph.own_values()
    names = {value.name for value in values}
    kept = [annotation for annotation in annotations if _text(annotation, _TENSOR_NAME) in names]
    needed = [name for annotation in kept for name in _parameters(annotation) if name not in names]
    missing = {name: parameters[name] for name in needed if name in parameters}
    if len(kept) < len(annotations):
        notes = b"".join([wire.field(GraphField.QUANTIZATION, bytes(one)) for one in kept]) + rest
    return notes, missing


def true_node_notes(node: Node, notes: bytes) -> bytes:
    """Returns `notes` without the sharding specs of tensors that the node no longer has."""
    (configurations,), rest = wire.split(notes, (NodeField.DEVICES,))
    if not configurations:
        return notes
    names = {value.name for value in (*node.inputs, *node.outputs) if value is not None}
    return rest + b"".join([wire.field(NodeField.DEVICES, _with_specs(one, names)) for one in configurations])


def _with_specs(configuration: Blob, names: Collection[str]) -> bytes:
    (specs,), rest = wire.split(configuration, (_SHARDING_SPECS,))
    kept = [bytes(spec) for spec in specs if _text(spec, _TENSOR_NAME) in names]
    return rest + b"".join([wire.field(_SHARDING_SPECS, spec) for spec in kept])
