"""Opens a .tflite or .circle file, and checks all that is later relied on."""

from __future__ import annotations

import math
import mmap
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..errors import InvalidModel, Refusal, TooComplex
from ..graph import dtypes
from ..graph.spans import SourceBytes, SourceFile, Span, unreadable
from . import schema
from .file import LiteFile, Operator, Signature, Subgraph, Tensor
from .flatbuffer import Damaged, Reader, Table

_Item = TypeVar("_Item")

_MAX_RANK = 32
_ZIP_ENTRY, _ZIP_LISTING, _ZIP_END = b"PK\x03\x04", b"PK\x01\x02", b"PK\x05\x06"


def load(source: str | os.PathLike[str] | bytes) -> LiteFile:
    if not isinstance(source, str | os.PathLike):
        content = bytes(source)
        return _checked(content, Span(SourceBytes(content), 0, len(content)), "the model")
    path = Path(source)
    try:
        with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            file = SourceFile(path.absolute(), os.fstat(stream.fileno()))
            return _checked(mapped, Span(file, 0, file.size), os.fspath(source))
    except OSError as error:
        raise unreadable(path, error) from None


def _checked(content: Any, span: Span, label: str) -> LiteFile:
    try:
        return _FileReader(Reader(content), span).file()
    except Damaged as damage:
        cause = str(damage)
    raise InvalidModel(f"{label} is damaged or cut short: {cause}", hint="download or convert it again")


def _item(items: Sequence[_Item], index: int, what: str) -> _Item:
    if not 0 <= index < len(items):
        raise Damaged(f"it refers to {what} {index:,}, but has {len(items):,}")
    return items[index]


class _FileReader:
    def __init__(self, reader: Reader, span: Span) -> None:
        self._reader, self._span = reader, span
        self._identifier = bytes(reader.content[4:8])
        self._absolute: dict[int, tuple[str, int]] = {}
        self._root = root = reader.table(reader.target(0), schema.MODEL)
        self._buffers = reader.tables(root, "buffers", schema.BUFFER)
        self._data = [self._buffer(table) for table in self._buffers]
        self._codes = [(self._kind(table), table) for table in reader.tables(root, "codes", schema.CODE)]

    def file(self) -> LiteFile:
        reader, root = self._reader, self._root
        tables = reader.tables(root, "subgraphs", schema.SUBGRAPH[self._identifier])
        subgraphs = [self._subgraph(table) for table in tables]
        if not subgraphs or not subgraphs[0].outputs:
            raise Damaged("it has no graph with outputs")
        if reader.extent(root, "external_buffers", 4)[1]:
            raise Refusal(
                "the model keeps weights in other files (external_buffers), which cannot be rewritten",
                hint="convert it again with the weights inside",
            )
        entries = reader.tables(root, "metadata", schema.METADATA)
        indices = {reader.text(entry, "name"): entry.get("buffer") for entry in entries}
        metadata = {name: _item(self._data, index, "buffer") or b"" for name, index in indices.items()}
        signatures = [
            self._signature(own, subgraphs) for own in reader.tables(root, "signatures", schema.SIGNATURE)
        ]
        reader.extent(root, "description")
        reader.extent(root, "metadata_buffer", 4)
        self._find_zip()
        return LiteFile(
            self._span,
            self._identifier,
            subgraphs,
            metadata,
            signatures,
            root,
            self._codes,
            self._buffers,
            indices,
            self._absolute,
            reader.shared,
        )

    def _outside(self, table: Table, offset: str, size: str) -> Span | None:
        """Returns the bytes that a table keeps after the flatbuffer, if it does."""
        if table.get(offset) <= 1:
            return None
        self._reader.require(table.get(offset), table.get(size))
        self._absolute[table.places[offset]] = "Q", table.get(offset)
        return Span(self._span.source, table.get(offset), table.get(size))

    def _buffer(self, table: Table) -> Span | None:
        inside = Span(self._span.source, *self._reader.extent(table, "data"))
        return self._outside(table, "offset", "size") or inside or None

    def _kind(self, table: Table) -> str:
        # The first field holds only codes up to 127. Circle's own ops have negative codes.
        short, full = table.get("short_code"), table.get("code")
        code = min(short, full) if min(short, full) < 0 else max(short, full)
        custom = self._reader.text(table, "custom_code")
        if code == schema.OP_CODES["CUSTOM"]:
            return f"CUSTOM:{custom}"
        return schema.OP_NAMES.get(code, f"OP_{code}")

    def _subgraph(self, table: Table) -> Subgraph:
        reader = self._reader
        tables = reader.tables(table, "tensors", schema.TENSOR[self._identifier])
        tensors = [self._tensor(own, index) for index, own in enumerate(tables)]
        inputs, outputs = (
            [_item(tensors, index, "tensor") for index in reader.vector(table, side, "i")]
            for side in ("inputs", "outputs")
        )
        operators = [
            self._operator(own, tensors) for own in reader.tables(table, "operators", schema.OPERATOR)
        ]
        reader.extent(table, "name")
        return Subgraph(tensors, inputs, outputs, operators, table)

    def _tensor(self, table: Table, index: int) -> Tensor:
        reader, code = self._reader, table.get("type")
        shape, signature = reader.vector(table, "shape", "i"), reader.vector(table, "signature", "i")
        tensor = Tensor(
            reader.text(table, "name") or f"tensor_{index}",
            schema.TYPE_NAMES.get(code, f"type {code}"),
            shape,
            signature,
            _item(self._data, table.get("buffer"), "buffer") if table.get("buffer") else None,
            is_variable=bool(table.get("is_variable")),
            is_encoded="sparsity" in table.fields or bool(table.get("compression")),
            table=table,
            stored=(shape, signature),
        )
        if "quantization" in table.fields:
            quantization = reader.table(table.fields["quantization"], schema.QUANTIZATION)
            tensor.scale = reader.vector(quantization, "scale", "f")
            tensor.zero_point = reader.vector(quantization, "zero_point", "q")
            tensor.quantized_axis = quantization.get("axis") if len(shape) > 1 else 0
            tensor.is_encoded |= bool(quantization.get("details_type"))
        _check_tensor(tensor)
        return tensor

    def _operator(self, table: Table, tensors: list[Tensor]) -> Operator:
        reader = self._reader
        kind, _ = _item(self._codes, table.get("code"), "operator code")
        inputs = [
            None if i == -1 else _item(tensors, i, "tensor") for i in reader.vector(table, "inputs", "i")
        ]
        outputs = [_item(tensors, i, "tensor") for i in reader.vector(table, "outputs", "i")]
        self._outside(table, "large_offset", "large_size")
        options = self._options(table, "options2", schema.generated.BuiltinOptions2Creator)
        options = options or self._options(table, "options", schema.generated.BuiltinOptionsCreator)
        return Operator(kind, inputs, outputs, options, reader.raw(table, "custom_options"), table)

    def _options(self, table: Table, name: str, create: Any) -> Any:
        if name not in table.fields:
            return None
        position = self._reader.table(table.fields[name], {}).position
        try:
            options = create(
                table.get(f"{name}_type"), schema.flatbuffers.Table(self._reader.content, position)
            )
        except (struct.error, TypeError, ValueError, IndexError, OverflowError):
            options = Damaged(f"the options at byte {position:,} cannot be read")
        if isinstance(options, Damaged):  # raised here, so that no traceback keeps a view of the file
            raise options
        for key, value in getattr(options, "__dict__", {}).items():
            if isinstance(value, np.ndarray):
                setattr(options, key, value.tolist())
        return options

    def _signature(self, table: Table, subgraphs: list[Subgraph]) -> Signature:
        reader, subgraph = self._reader, _item(subgraphs, table.get("subgraph"), "subgraph")
        inputs, _ = (
            {
                reader.text(port, "name"): _item(subgraph.tensors, port.get("tensor"), "tensor")
                for port in reader.tables(table, side, schema.SIGNATURE_PORT)
            }
            for side in ("inputs", "outputs")
        )
        return Signature(reader.text(table, "key"), subgraph, inputs)

    def _find_zip(self) -> None:
        """Notes the offsets of an appended zip, if they count from the start of the model."""
        reader, content = self._reader, self._reader.content
        end = content.rfind(_ZIP_END, reader.end)
        if end < 0:
            if content.find(_ZIP_ENTRY, reader.end) >= 0:
                raise Damaged("the zip that is appended to it has no end")
            return
        if content[end - 20 : end - 16] == b"PK\x06\x07":
            raise TooComplex("the zip that is appended to the model is a Zip64", hint="remove it first")
        size, position = reader.numbers("I", end + 12, 2)
        if position + size != end:
            return
        self._absolute[end + 16] = "I", position
        while position < end:
            if content[position : position + 4] != _ZIP_LISTING:
                raise Damaged("the zip that is appended to it has no valid list of files")
            self._absolute[position + 42] = "I", reader.numbers("I", position + 42)[0]
            position += 46 + sum(reader.numbers("H", position + 28, 3))


def _check_tensor(tensor: Tensor) -> None:
    shape, what = tensor.shape, f'the tensor "{tensor.name}"'
    if len(shape) > _MAX_RANK or min(shape, default=0) < 0 or len(tensor.stated) != len(shape):
        raise Damaged(f"{what} has no valid shape")
    if tensor.data is None or tensor.is_encoded or tensor.dtype not in dtypes.BITS:
        return
    needed = (math.prod(shape) * dtypes.BITS[tensor.dtype] + 7) // 8
    if len(tensor.data) != needed:
        raise Damaged(f"{what} has {len(tensor.data):,} bytes, but its shape needs {needed:,}")
    axis = tensor.quantized_axis
    if len(tensor.scale) > 1 and (axis < 0 or shape[axis : axis + 1] != (len(tensor.scale),)):
        raise Damaged(f"{what} has {len(tensor.scale):,} scales, which fit none of its axes")
