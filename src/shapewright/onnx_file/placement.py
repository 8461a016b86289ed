"""Which tensors go into a data file, and where in it."""

from __future__ import annotations

from pathlib import Path

from ..graph import dtypes, wire
from ..graph.spans import SourceFile, Span
from ..graph.tensor import Tensor
from . import schema
from .fields import TensorField
from .stored import EXTERNAL, StoredTensor

_SMALLEST_MOVED = 1024
"""Smaller tensors stay inline, where shape inference can read them."""
_PAGE, _CACHE_LINE = 4096, 64


class Placement:
    """Keeps every tensor in the model."""

    moves_inline_tensors = False

    def place(self, tensor: Tensor) -> bytes | None:
        """The fields that say where the elements are, or None if they are inline."""
        return None


class InDataFile(Placement):
    """External tensors stay external. `pieces` collects the content of the data file `name`.

    With `shares`, equal tensors of several models are stored once.
    """

    def __init__(self, name: str, *, moves_new: bool, moves_all: bool, shares: bool = False) -> None:
        self.pieces: list[wire.Piece] = []
        self.name, self.moves_inline_tensors = name, moves_all
        self._moves_new, self._shares, self._size = moves_new, shares, 0
        self._offsets: dict[object, int] = {}

    def place(self, tensor: Tensor) -> bytes | None:
        if _external_span(tensor) is None and not self._moves(tensor):
            return None
        if tensor not in self._offsets:
            key = self._identity(tensor)
            if key not in self._offsets:
                padding = -self._size % (_PAGE if tensor.nbytes >= 16 * _PAGE else _CACHE_LINE)
                self.pieces += bytes(padding), tensor.content()
                self._offsets[key] = self._size + padding
                self._size += padding + tensor.nbytes
            self._offsets[tensor] = self._offsets[key]
        return _reference(self.name, self._offsets[tensor], tensor.nbytes)

    def _identity(self, tensor: Tensor) -> object:
        """Returns a key that only tensors with the same bytes share. Stored bytes are not read for it."""
        span = tensor.payload if isinstance(tensor, StoredTensor) and tensor.is_raw else None
        if isinstance(span, Span):
            return span.source.identity, span.offset, span.size
        return tensor.digest() if self._shares else tensor

    def _moves(self, tensor: Tensor) -> bool:
        wanted = self.moves_inline_tensors or (self._moves_new and not isinstance(tensor, StoredTensor))
        return wanted and tensor.dtype != dtypes.STRING and tensor.nbytes >= _SMALLEST_MOVED


class InPlace(Placement):
    """For a model written into `folder`: external tensors are left in the files that hold them there."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def place(self, tensor: Tensor) -> bytes | None:
        span = _external_span(tensor)
        if span is None or not isinstance(span.source, SourceFile):
            return None
        path = span.source.path.resolve()
        if not path.is_relative_to(self._folder) or not span.source.is_unchanged():
            return None
        return _reference(path.relative_to(self._folder).as_posix(), span.offset, span.size)


def _external_span(tensor: Tensor) -> Span | None:
    if isinstance(tensor, StoredTensor) and tensor.is_external and isinstance(tensor.payload, Span):
        return tensor.payload
    return None


def _reference(location: str, offset: int, size: int) -> bytes:
    entries = {"location": location, "offset": str(offset), "length": str(size)}
    return b"".join(
        schema.entry(TensorField.EXTERNAL_DATA, *entry) for entry in entries.items()
    ) + wire.integer(TensorField.LOCATION, EXTERNAL)
