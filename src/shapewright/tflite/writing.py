"""Writes an edited file as a new head, followed by the whole of the old one.

Offsets in a flatbuffer only lead forwards. So the head holds the tables that changed, and its offsets lead
into the old bytes for all the rest. Weights, and fields that we do not know, are never decoded.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence

from ..errors import Refusal
from ..graph.spans import Span
from ..graph.wire import Piece
from . import schema
from .file import LiteFile, Operator, Subgraph, Tensor
from .flatbuffer import Table

_ALIGNMENT = 64
"""The head is a multiple of this, so that weights stay as aligned as kernels need them."""
_PREPEND = {"b": "Int8", "B": "Uint8", "i": "Int32", "I": "Uint32", "Q": "Uint64"}
_FIRST_VERSIONS = {"BROADCAST_TO": (2, 3), "TRANSPOSE": (1, 2)}
"""The version of a new op, for plain and for quantized data, where that is not 1."""


def encode(file: LiteFile, for_litert: bool = False) -> list[Piece]:
    """Returns the file's bytes. `for_litert` makes a Circle file pass as a TFLite one."""
    return _Writer(file, for_litert and file.identifier == schema.CIRCLE).pieces()


class _Writer:
    """The builder counts from the end of the head, so the old position `p` is its offset `-p`."""

    def __init__(self, file: LiteFile, retags: bool) -> None:
        self._file, self._retags = file, retags
        self._identifier = schema.TFLITE if retags else file.identifier
        self._builder = schema.flatbuffers.Builder()
        self._codes = [(kind, -table.position) for kind, table in file.codes]
        self._buffers = [-table.position for table in file.buffers]
        self._patches: dict[int, bytes] = {}
        self._absolute: list[tuple[int, int]] = []
        """The offsets in the head that count from the start of the file, with their old values."""

    def pieces(self) -> list[Piece]:
        head, content = self._head(), self._file.content
        for position, (code, value) in self._file.absolute_offsets.items():
            self._patches[position] = struct.pack(f"<{code}", value + len(head))
        pieces: list[Piece] = [head]
        done = 0
        for position, patch in sorted(self._patches.items()):
            if position >= done:
                pieces += [Span(content.source, done, position - done), patch]
                done = position + len(patch)
        return [*pieces, Span(content.source, done, content.size - done)]

    def _head(self) -> bytes:
        file, builder = self._file, self._builder
        if not self._buffers:
            self._buffers.append(self._table(schema.BUFFER, {}))
        subgraphs = [self._subgraph(subgraph) for subgraph in file.subgraphs]
        for name, content in file.metadata.items():
            if content and isinstance(content, bytes):
                self._buffers[file.metadata_buffers[name]] = self._buffer(content)
        if not builder.Offset() and not self._retags:
            return b""
        changes = {"subgraphs": self._tables(subgraphs)}
        if self._buffers != [-table.position for table in file.buffers]:
            changes["buffers"] = self._tables(self._buffers)
        if len(self._codes) > len(file.codes):
            changes["codes"] = self._tables([offset for _, offset in self._codes])
        if self._retags:
            changes["version"] = 3
        root = self._table(schema.MODEL, changes, file.root)
        builder.Prep(_ALIGNMENT, 0)
        builder.Finish(root, self._identifier)
        head = bytearray(builder.Output())
        for offset, value in self._absolute:
            struct.pack_into("<Q", head, len(head) - offset, value + len(head))
        return bytes(head)

    def _table(self, layout: schema.Layout, changes: Mapping[str, int], old: Table | None = None) -> int:
        """Adds a table that has the fields of `old`, but for `changes`."""
        builder, fields = self._builder, dict[str, int]()
        if old is not None:
            if old.has_unknown_fields:
                raise Refusal(
                    "the model has fields from a newer schema than we know, which would be lost",
                    hint="upgrade shapewright",
                )
            for name in layout.keys() & old.fields.keys():
                fields[name] = -old.fields[name] if layout[name] == schema.OFFSET else old.fields[name]
        fields.update(changes)
        builder.StartObject(len(layout))
        for slot, (name, code) in enumerate(layout.items()):
            if name not in fields:
                continue
            prepend = "UOffsetTRelative" if code == schema.OFFSET else _PREPEND[code]
            getattr(builder, f"Prepend{prepend}")(fields[name])
            builder.Slot(slot)
            if old is not None and old.places.get(name) in self._file.absolute_offsets:
                self._absolute.append((builder.Offset(), fields[name]))
        return int(builder.EndObject())

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _ints(self, numbers: Sequence[int]) -> int:
        self._builder.StartVector(4, len(numbers), 4)
        for number in reversed(numbers):
            self._builder.PrependInt32(number)
        return int(self._builder.EndVector())

    def _buffer(self, content: bytes) -> int:
        self._builder.Prep(16, len(content))
        return self._table(schema.BUFFER, {"data": self._builder.CreateByteVector(content)})

    def _subgraph(self, subgraph: Subgraph) -> int:
        indices = {tensor: index for index, tensor in enumerate(subgraph.tensors)}
        start = self._builder.Offset()
        tensors = [self._tensor(tensor) for tensor in subgraph.tensors]
        changes = {"tensors": self._tables(tensors)} if self._builder.Offset() > start else {}
        if subgraph.is_edited or any(op.is_edited for op in subgraph.operators):
            changes["operators"] = self._tables([self._operator(op, indices) for op in subgraph.operators])
            changes["outputs"] = self._ints([indices[tensor] for tensor in subgraph.outputs])
        if not changes and not self._retags:
            return -subgraph.table.position
        return self._table(schema.SUBGRAPH[self._identifier], changes, subgraph.table)

    def _tensor(self, tensor: Tensor) -> int:
        old, layout, changes = tensor.table, schema.TENSOR[self._identifier], {}
        if isinstance(tensor.data, bytes):
            changes["buffer"] = len(self._buffers)
            self._buffers.append(self._buffer(tensor.data))
        if old is None or tensor.stored is None:
            fields = {"buffer": 0, **changes, "type": schema.TYPE_CODES[tensor.type], "has_rank": 1}
            fields |= {"name": self._builder.CreateString(tensor.name), "shape": self._ints(tensor.shape)}
            if tensor.signature:
                fields["signature"] = self._ints(tensor.signature)
            if old is not None and "quantization" in old.fields:
                fields["quantization"] = -old.fields["quantization"]
            return self._table(layout, fields)
        for name, stored, numbers in zip(
            ("shape", "signature"), tensor.stored, (tensor.shape, tensor.signature)
        ):
            if numbers == stored:
                continue
            if len(numbers) == len(stored) and self._file.shared.isdisjoint([old.position, old.fields[name]]):
                self._patches[old.fields[name] + 4] = struct.pack(f"<{len(numbers)}i", *numbers)
            else:
                changes[name] = self._ints(numbers)
        return self._table(layout, changes, old) if changes else -old.position

    def _operator(self, op: Operator, indices: Mapping[Tensor, int]) -> int:
        if op.table is not None and not op.is_edited:
            return -op.table.position
        changes = {
            "inputs": self._ints([-1 if tensor is None else indices[tensor] for tensor in op.inputs]),
            "outputs": self._ints([indices[tensor] for tensor in op.outputs]),
        }
        if op.table is None:
            changes["code"] = self._code(op)
        options_type = getattr(schema.generated.BuiltinOptions, type(op.options).__name__[:-1], None)
        if options_type is not None:
            changes |= {"options_type": options_type, "options": op.options.Pack(self._builder)}
        return self._table(schema.OPERATOR, changes, op.table)

    def _code(self, op: Operator) -> int:
        """Returns the index of a new op's code, which is added if the file lacks it."""
        kinds = [kind for kind, _ in self._codes]
        if op.kind in kinds:
            return kinds.index(op.kind)
        code, version = schema.OP_CODES[op.kind], _FIRST_VERSIONS.get(op.kind, (1, 1))[op.output.is_quantized]
        fields = {"short_code": min(code, 127), "version": version, "code": code}
        self._codes.append((op.kind, self._table(schema.CODE, fields)))
        return len(kinds)
