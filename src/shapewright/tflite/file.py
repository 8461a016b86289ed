"""A .tflite or .circle file as objects that can be edited. Weights stay on disk."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..graph import Array, dtypes
from ..graph.spans import Blob, Span
from .flatbuffer import Table

_ONNX_TYPES = {name: number for number, name in dtypes.NAMES.items()}


@dataclass(eq=False)
class Tensor:
    name: str
    type: str
    """As the schema names it, in lower case."""
    shape: tuple[int, ...]
    signature: tuple[int, ...] = ()
    """The shape with -1 for each size that may change. It may be empty if none does."""
    data: Blob | None = None
    """Bytes if they are new, and a span of the file otherwise."""
    scale: tuple[float, ...] = ()
    zero_point: tuple[int, ...] = ()
    quantized_axis: int = 0
    is_variable: bool = False
    is_encoded: bool = False
    """Whether its data is sparse, compressed or quantized in blocks, and so is never read."""
    table: Table | None = None
    """Where it was read from. A new tensor has that of the tensor which it is like."""
    stored: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    """The shape and the signature that the file has. None for a new tensor."""

    @property
    def dtype(self) -> int:
        """Its element type, as ONNX numbers them."""
        return _ONNX_TYPES.get(self.type, dtypes.UNDEFINED)

    @property
    def is_quantized(self) -> bool:
        return "int" in self.type and any(self.scale)

    @property
    def stated(self) -> tuple[int, ...]:
        """Its shape, with -1 for each size that may change."""
        return self.signature or self.shape

    def alike(self, suffix: str, shape: tuple[int, ...], data: bytes | None = None) -> Tensor:
        """Returns a new tensor with the same type and quantization."""
        name = f"{self.name}/{suffix}"
        return replace(self, name=name, shape=shape, signature=(), data=data, is_variable=False, stored=None)

    def array(self) -> Array:
        """Returns the values of a constant: real numbers, if it is quantized."""
        if self.is_encoded or self.dtype not in dtypes.BITS:
            return np.full(self.shape, np.nan, np.float32)
        if self.data is None:
            return np.zeros(self.shape, np.float32 if self.is_quantized else dtypes.to_numpy(self.dtype))
        count = math.prod(self.shape)
        values = dtypes.unpacked(bytes(self.data), self.dtype, count).reshape(self.shape)
        if not self.is_quantized:
            return values
        scale, zero = self._steps(values.ndim)
        return np.asarray((values.astype(np.float64) - zero) * scale, np.float32)

    def encode(self, values: Array) -> bytes | None:
        """Returns `values` in this tensor's type and quantization, or None if that cannot hold them."""
        if self.is_encoded or dtypes.BITS.get(self.dtype, 0) < 8:
            return None
        if self.is_quantized:
            axis = self.quantized_axis
            if len(self.scale) > 1 and values.shape[axis : axis + 1] != (len(self.scale),):
                return None
            scale, zero = self._steps(values.ndim)
            values = np.round(values / scale) + zero
        if self.dtype in dtypes.INTEGERS:
            limits = np.iinfo(dtypes.to_numpy(self.dtype))
            if not ((values >= limits.min) & (values <= limits.max)).all():
                return None
        return dtypes.packed(values, self.dtype).tobytes()

    def _steps(self, rank: int) -> tuple[Array, Array]:
        trailing = (1,) * (rank - self.quantized_axis - 1)
        shape = (-1, *trailing) if len(self.scale) > 1 else ()
        zeros = self.zero_point if len(self.zero_point) == len(self.scale) else (0,) * len(self.scale)
        return np.reshape(self.scale, shape), np.reshape(zeros, shape)


@dataclass(eq=False)
class Operator:
    kind: str
    """The name of a builtin op, such as CONV_2D, or that of a custom one."""
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: Any = None
    """An object of LiteRT's schema."""
    custom_options: bytes = b""
    table: Table | None = None
    """Where it was read from. None if it is new."""
    is_edited: bool = False

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def input(self, slot: int) -> Tensor:
        """Returns an input that is not optional."""
        tensor = self.inputs[slot]
        if tensor is None:
            raise LookupError(slot)
        return tensor

    def __str__(self) -> str:
        named = self.outputs or [tensor for tensor in self.inputs if tensor]
        return f'{self.kind} "{named[0].name}"' if named else self.kind


@dataclass(eq=False)
class Subgraph:
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    table: Table
    is_edited: bool = False
    """Whether its outputs or its list of operators have changed."""

    def producer(self, tensor: Tensor) -> Operator | None:
        return next((op for op in self.operators if tensor in op.outputs), None)

    def readers(self, tensor: Tensor) -> list[Operator]:
        return [op for op in self.operators if tensor in op.inputs]


class Signature(NamedTuple):
    key: str
    subgraph: Subgraph
    inputs: dict[str, Tensor]


@dataclass(eq=False)
class LiteFile:
    content: Span
    identifier: bytes
    subgraphs: list[Subgraph]
    metadata: dict[str, Blob]
    """A new value is bytes."""
    signatures: list[Signature]
    root: Table
    codes: list[tuple[str, Table]]
    buffers: list[Table]
    metadata_buffers: dict[str, int]
    absolute_offsets: dict[int, tuple[str, int]] = field(default_factory=dict)
    """The numbers that count from the start of the file, by position, each with its `struct` code."""
    shared: set[int] = field(default_factory=set)
    """The positions of the tables and vectors that are used more than once."""

    @property
    def main(self) -> Subgraph:
        return self.subgraphs[0]

    def operators(self) -> Iterator[Operator]:
        for subgraph in self.subgraphs:
            yield from subgraph.operators
