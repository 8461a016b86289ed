"""Tensors as files hold them: in `raw_data`, in a typed field, in a data file, or sparse."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ..errors import InvalidModel
from ..graph import dtypes, wire
from ..graph.spans import Blob
from ..graph.tensor import Array, Tensor
from . import schema
from .external import DataFolder

RAW = 9
_FLOATS, _INT32S, _STRINGS, _INT64S, _DOUBLES, _UINT64S = 4, 5, 6, 7, 10, 11
_TYPED = {
    _FLOATS: ("floats", "<f4"),
    _INT32S: ("int32s", "<i4"),
    _STRINGS: ("strings", "O"),
    _INT64S: ("int64s", "<i8"),
    _DOUBLES: ("doubles", "<f8"),
    _UINT64S: ("uint64s", "<u8"),
}
_FIELD_OF = {
    dtypes.FLOAT: _FLOATS,
    dtypes.COMPLEX64: _FLOATS,
    dtypes.STRING: _STRINGS,
    dtypes.INT64: _INT64S,
    dtypes.DOUBLE: _DOUBLES,
    dtypes.COMPLEX128: _DOUBLES,
    dtypes.UINT32: _UINT64S,
    dtypes.UINT64: _UINT64S,
}
_STRUCT_CODES = {dtypes.INT64: "q", dtypes.INT32: "i", dtypes.FLOAT: "f"}
_PAYLOADS = (RAW, _FLOATS, _DOUBLES, _INT32S, _INT64S, _UINT64S)
_AS_RAW = (RAW, _FLOATS, _DOUBLES)
"""Packed floats are the same bytes as `raw_data`."""
EXTERNAL = 1
_MAX_RANK = 64
_REEXPORT = "the file is damaged; export or download it again"


class StoredTensor(Tensor):
    """`payload` is the content of field `number`, or None if `message` has it in a typed field."""

    __slots__ = ("is_external", "is_verbatim", "message", "name", "number", "payload")

    def __init__(self, dtype: int, shape: tuple[int, ...], name: str, message: bytes) -> None:
        Tensor.__init__(self, dtype, shape, None)
        self.name, self.message, self.number = name, message, RAW
        self.payload: Blob | None = None
        self.is_external = False
        self.is_verbatim = False
        """Whether `message` is the whole tensor."""

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        assert math.prod(shape) == self.size
        twin = StoredTensor(self.dtype, shape, self.name, self.message)
        twin.number, twin.payload, twin.is_external = self.number, self.payload, self.is_external
        return twin

    @property
    def is_raw(self) -> bool:
        return self.payload is not None and self.number in _AS_RAW

    def content(self) -> wire.Piece:
        return self.payload if self.payload is not None and self.number in _AS_RAW else super().content()

    def numbers(self) -> list[Any]:
        code = _STRUCT_CODES.get(self.dtype)
        if code and self.number == RAW and type(self.payload) is bytes:  # five times as fast as NumPy
            return list(struct.unpack(f"<{self.size}{code}", self.payload))
        return super().numbers()

    def elements(self) -> list[wire.Piece]:
        """The fields that hold the elements, in the form that they came in."""
        if self.payload is not None:
            return wire.nested(self.number, [self.payload])
        typed, name = schema.TensorView(), _TYPED[self.number][0]
        getattr(typed, name).extend(getattr(schema.TensorView.FromString(self.message), name))
        return [typed.SerializeToString()]

    def notes(self) -> bytes:
        """Its doc string, metadata and unknown fields."""
        return schema.unmodelled(schema.TensorView.FromString(self.message))

    def _load(self) -> Array:
        try:
            return self._decoded().reshape(self.shape)
        except (ValueError, DecodeError):
            raise InvalidModel(
                f'the data of tensor "{self.name}" does not fit its shape', hint=_REEXPORT
            ) from None

    def _decoded(self) -> Array:
        kind = dtypes.to_numpy(self.dtype)
        if self.payload is not None and self.is_raw:
            return dtypes.unpacked(bytes(self.payload), self.dtype, self.size)
        name, storage = _TYPED[self.number]
        message = self.message if self.payload is None else wire.joined(self.elements())
        items = getattr(schema.TensorView.FromString(message), name)
        if self.dtype == dtypes.STRING:
            return np.array([schema.decoded(item) for item in items], object)
        array = np.array(items, storage)
        if dtypes.BITS[self.dtype] in (2, 4):  # each entry holds a byte of several elements
            return dtypes.unpacked(array.astype(np.uint8).tobytes(), self.dtype, self.size)
        if self.dtype == dtypes.FLOAT16 or not dtypes.is_native(self.dtype):  # each entry holds the bits
            return array.astype(f"u{kind.itemsize}").view(kind)
        return array.view(kind) if kind.kind == "c" else array.astype(kind, copy=False)


class SparseTensor(Tensor):
    __slots__ = ("indices", "message", "name", "values")

    def __init__(self, values: StoredTensor, indices: StoredTensor, message: bytes) -> None:
        super().__init__(values.dtype, tuple(schema.SparseView.FromString(message).dims), None)
        self.values, self.indices, self.message, self.name = values, indices, message, values.name

    def sample_key(self) -> tuple[int, tuple[int, ...], bytes]:
        return self.dtype, self.shape, self.values.sample_key()[2]

    def digest(self) -> bytes:
        """Never that of a dense tensor, which could be too large to make."""
        return repr(self.shape).encode() + self.values.digest() + self.indices.digest()

    def _load(self) -> Array:
        indices, kind = self.indices.array(), dtypes.to_numpy(self.dtype)
        try:
            dense = (
                np.full(self.shape, "", kind) if self.dtype == dtypes.STRING else np.zeros(self.shape, kind)
            )
            flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), self.shape)
            dense.reshape(-1)[flat] = self.values.array()
        except (IndexError, TypeError, ValueError):
            message = f'the indices of sparse tensor "{self.name}" do not fit its shape'
            raise InvalidModel(message, hint=_REEXPORT) from None
        return dense


def read_sparse(blob: Blob, folder: DataFolder) -> SparseTensor:
    (values, indices), rest = wire.split(blob, (1, 2))
    tensor = SparseTensor(
        read_tensor(wire.merged(values), folder), read_tensor(wire.merged(indices), folder), rest
    )
    _check_shape(tensor.name, tensor.shape)
    return tensor


def read_tensor(blob: Blob, folder: DataFolder) -> StoredTensor:
    message, number, payload = (blob, RAW, None) if isinstance(blob, bytes) else _without_payload(blob)
    view = schema.TensorView.FromString(message)
    dtype, shape = view.dtype, tuple(view.dims[:])
    tensor = StoredTensor(dtype, shape, view.name, message)
    _check_shape(tensor.name, shape)
    if dtype not in dtypes.BITS and dtype != dtypes.STRING:
        raise dtypes.unknown(dtype)
    if view.location == EXTERNAL and dtype != dtypes.STRING:
        tensor.payload = folder.span(schema.entries(view.external), tensor.name, tensor.nbytes)
        tensor.is_external = True
        return tensor
    tensor.is_verbatim = payload is None
    if raw := view.raw:
        number, payload = RAW, raw
    if number != RAW and number != _FIELD_OF.get(dtype, _INT32S):
        payload = None
    if payload is None or dtype == dtypes.STRING:
        tensor.number = _FIELD_OF.get(dtype, _INT32S)
        _check_typed(tensor, view)
    else:
        tensor.number, tensor.payload = number, payload
        if number in _AS_RAW and len(payload) != tensor.nbytes:
            raise _wrong_size(tensor, len(payload), tensor.nbytes, "bytes")
    return tensor


def _without_payload(blob: Blob) -> tuple[bytes, int, Blob | None]:
    found, rest = wire.split(blob, _PAYLOADS)
    payloads = [(number, payload) for number, parts in zip(_PAYLOADS, found) for payload in parts]
    if len(payloads) == 1:
        return rest, *payloads[0]
    return bytes(blob) if payloads else rest, RAW, None


def _check_shape(name: str, shape: tuple[int, ...]) -> None:
    if shape and (len(shape) > _MAX_RANK or min(shape) < 0):
        raise InvalidModel(f'tensor "{name}" has the impossible shape {list(shape[:8])}', hint=_REEXPORT)


def _check_typed(tensor: StoredTensor, view: Any) -> None:
    count, needed = len(getattr(view, _TYPED[tensor.number][0])), tensor.size
    if tensor.dtype in (dtypes.COMPLEX64, dtypes.COMPLEX128):
        needed *= 2
    elif dtypes.BITS.get(tensor.dtype) in (2, 4):
        needed = tensor.nbytes
    if count != needed:
        raise _wrong_size(tensor, count, needed, "values")


def _wrong_size(tensor: StoredTensor, found: int, needed: int, unit: str) -> InvalidModel:
    return InvalidModel(
        f'tensor "{tensor.name}" holds {found} {unit}, but its shape {list(tensor.shape)} needs {needed}',
        hint=_REEXPORT,
    )
