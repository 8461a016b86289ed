"""A model's large constants, and how they get from its file into memory."""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np

from ..graph import Array, Graph, Model, Node, Tensor, Value, dtypes
from ..graph.spans import SourceFile, Span

SMALLEST_WEIGHT = 16 << 10
_WIDEST = 16
"""The bytes of one element, at most."""
_ALIGNMENT = 64


def weights_among(values: Iterable[Value]) -> dict[Value, Tensor]:
    return {
        value: tensor
        for value in values
        if (tensor := value.const or value.default) is not None
        and math.prod(tensor.shape) >= SMALLEST_WEIGHT // _WIDEST  # a quick test, which most constants fail
        and tensor.dtype != dtypes.STRING
        and tensor.nbytes >= SMALLEST_WEIGHT
    }


def total_bytes(weights: Mapping[Value, Tensor]) -> int:
    return sum(tensor.nbytes for tensor in weights.values())


def weight_bytes(model: Model) -> int:
    """Returns the size of the large constants, with those in subgraphs."""
    return total_bytes(weights_of(model.graph)) + nested_bytes(model.graph.nodes)


def nested_bytes(nodes: Iterable[Node]) -> int:
    """Returns the size of the large constants that the nodes' subgraphs hold themselves."""
    graphs = [graph for node in nodes if node.graphs for graph in node.graphs.values()]
    return sum(total_bytes(weights_of(graph)) + nested_bytes(graph.nodes) for graph in graphs)


def weights_of(graph: Graph) -> dict[Value, Tensor]:
    made = [value for node in graph.nodes for value in node.outputs if value.const is not None]
    return weights_among([*graph.inputs, *graph.initializers, *made])


def place_in_file(tensor: Tensor) -> tuple[SourceFile, int] | None:
    """Returns the file that still holds the tensor's raw bytes, and their offset."""
    span = tensor.content()
    if isinstance(span, Span) and isinstance(span.source, SourceFile) and span.source.is_unchanged():
        return span.source, span.offset
    return None


class WeightReader:
    """Gives tensors as arrays, which last until its next call.

    One that is aligned in its file is mapped. The others share a buffer, since fresh memory for each would
    cost more than the reading.
    """

    def __init__(self) -> None:
        self._buffer = np.empty(0, np.uint8)

    def __call__(self, tensors: Mapping[str, Tensor]) -> dict[str, Array]:
        rooms = [-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT for tensor in tensors.values()]
        if sum(rooms) > self._buffer.size:
            # A page takes memory only once it is written. NumPy would ask for huge ones, which can be slow.
            # The spare room serves a later call that needs a little more.
            self._buffer = np.frombuffer(
                mmap.mmap(-1, sum(rooms) * 5 // 4, access=mmap.ACCESS_COPY), np.uint8
            )
        arrays, start = {}, 0
        for (name, tensor), room in zip(tensors.items(), rooms):
            array = _from_file(tensor, self._buffer[start : start + tensor.nbytes])
            arrays[name] = tensor.array() if array is None else array
            start += room * np.may_share_memory(arrays[name], self._buffer)
        return arrays


def _from_file(tensor: Tensor, room: Array) -> Array | None:
    place, dtype = place_in_file(tensor), dtypes.to_numpy(tensor.dtype).newbyteorder("<")
    if place is None or not dtype.isnative:
        return None
    file, offset = place
    with suppress(OSError, ValueError), open(file.path, "rb", buffering=0) as stream:
        if offset % dtype.itemsize == 0:
            skipped = offset % mmap.ALLOCATIONGRANULARITY
            size, start = skipped + room.size, offset - skipped
            mapped = mmap.mmap(stream.fileno(), size, access=mmap.ACCESS_READ, offset=start)
            return np.frombuffer(mapped, dtype, offset=skipped).reshape(tensor.shape)
        stream.seek(offset)
        if stream.readinto(room.data) == room.size:
            return room.view(dtype).reshape(tensor.shape)
    return None
