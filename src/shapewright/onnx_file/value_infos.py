"""Annotations: ValueInfoProto to and from `Declared`."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from ..dims import Expr
from ..graph import dtypes, wire
from ..graph.ir import Value
from ..graph.spans import Blob
from ..graph.types import UNKNOWN, Declared, Info
from . import schema

_TENSOR = 1
_HOLDERS = {"sequence": 4, "optional": 9}
_CONTAINERS = ("", "sequence", "optional", "optional sequence")
_OTHER_KINDS = (5, 7, 8)


class Annotation(NamedTuple):
    """A value's `origin`."""

    declared: Declared | None
    type: bytes
    notes: bytes
    """Its doc string, metadata and unknown fields."""


class AnnotationReader:
    def __init__(self) -> None:
        self._known: dict[bytes, Annotation] = {}
        self._types: dict[bytes, Declared | None] = {}

    def read(self, blob: Blob) -> tuple[str, Annotation]:
        message = blob if type(blob) is bytes else bytes(blob)
        view = schema.ValueInfoView.FromString(message)
        name = view.name
        # Few annotations differ in more than the name, which comes first.
        key = message.removeprefix(wire.text(1, name))
        annotation = self._known.get(key)
        if annotation is None:
            kind = view.type
            if kind not in self._types:
                self._types[kind] = declared_type(kind)
            annotation = self._known[key] = Annotation(self._types[kind], kind, schema.unmodelled(view))
        return name, annotation


def declared_type(kind: bytes) -> Declared | None:
    view, holders = schema.TypeView.FromString(kind), []
    while not view.HasField("tensor") and (holder := next(filter(view.HasField, _HOLDERS), None)):
        holders.append(holder)
        view = getattr(view, holder).item
    container = " ".join(holders)
    if container not in _CONTAINERS or not view.HasField("tensor"):
        return Declared(0, None, "other") if holders or any(wire.split(kind, _OTHER_KINDS)[0]) else None
    tensor = view.tensor
    if tensor.dtype not in dtypes.NAMES:
        raise dtypes.unknown(tensor.dtype)
    dims = tuple(map(_dim, tensor.shape.dims[:])) if tensor.HasField("shape") else None
    return Declared(tensor.dtype, dims, container)


@lru_cache(maxsize=1 << 10)
def _dim(message: bytes) -> int | str | None:
    view = schema.DimensionView.FromString(message)
    return view.size[-1] if view.size else view.name or None


def _encoded(declared: Declared, holders: list[str], old: bytes) -> bytes:
    """A TypeProto that keeps the denotations and unknown fields of `old`."""
    if not old and not holders and declared.dims is not None:
        shape = b"".join([wire.field(1, _encoded_dim(dim)) for dim in declared.dims])
        return wire.field(_TENSOR, wire.integer(1, declared.dtype) + wire.field(2, shape))
    number = _HOLDERS[holders[0]] if holders else _TENSOR
    kinds = (_TENSOR, *_HOLDERS.values(), *_OTHER_KINDS)
    found, notes = wire.split(old, kinds)
    inner = bytes(wire.merged(found[kinds.index(number)]))
    if holders:
        (items,), rest = wire.split(inner, (1,))
        item = _encoded(declared, holders[1:], bytes(wire.merged(items)))
        return wire.field(number, wire.field(1, item) + rest) + notes
    view = schema.TypeView.FromString(wire.field(_TENSOR, inner)).tensor
    old_dims = [schema.unmodelled(schema.DimensionView.FromString(dim)) for dim in view.shape.dims]
    tensor = wire.integer(1, declared.dtype)
    if declared.dims is not None:
        dim_notes = old_dims if len(old_dims) == len(declared.dims) else [b""] * len(declared.dims)
        dims = [wire.field(1, _encoded_dim(dim) + note) for dim, note in zip(declared.dims, dim_notes)]
        tensor += wire.field(2, b"".join(dims) + schema.unmodelled(view.shape))
    return wire.field(number, tensor + schema.unmodelled(view)) + notes


@lru_cache(maxsize=1 << 10)
def _encoded_dim(dim: int | str | None) -> bytes:
    return b"" if dim is None else wire.text(2, dim) if isinstance(dim, str) else wire.integer(1, int(dim))


def _as_declared(info: Info) -> Declared | None:
    if not info.dtype or info.container == "other":
        return None
    dims = (
        None if info.shape is None else tuple(dim if isinstance(dim, int) else str(dim) for dim in info.shape)
    )
    return Declared(info.dtype, dims, info.container)


def _best_known(value: Value) -> Declared | None:
    tensor = value.const or value.default
    return _as_declared(value.info) if tensor is None else Declared(tensor.dtype, tensor.shape)


def _without_shape(declared: Declared | None) -> Declared | None:
    """The shape that was read may no longer hold."""
    return None if declared is None else declared._replace(dims=None)


_NO_ANNOTATION = Annotation(None, b"", b"")


class AnnotationWriter:
    def __init__(self, states_symbols: bool = True) -> None:
        self._tails: dict[Any, bytes] = {}
        self._states_symbols = states_symbols

    def port(self, port: Value, value: Value) -> bytes:
        """An input or output, which is `value` inside its graph."""
        declared = port.declared if port.declared is not None else _best_known(value)
        return wire.text(1, port.name) + self._tail(declared, port.origin)

    def constant(self, value: Value) -> bytes:
        return wire.text(1, value.name) + self._tail(_best_known(value), value.origin)

    def intermediates(self, values: list[Value], number: int) -> bytes:
        """The fields `number` for those of `values` that have something to say."""
        fields: list[bytes] = []
        tails, header = self._tails, wire.header
        for value in values:
            info, origin = value.info, value.origin
            if value.const is not None or info is UNKNOWN or not info.dtype:
                if origin is None or not origin.notes:
                    continue
                tail = self._tail(_best_known(value) or _without_shape(origin.declared), origin)
            else:
                key = info.dtype, info.shape, info.container, id(origin)
                if key not in tails:
                    is_static = Expr not in map(type, info.shape or ())
                    stated = is_static or self._states_symbols or (origin and origin.notes)
                    tails[key] = self._tail(_as_declared(info), origin) if stated else b""
                tail = tails[key]
            if tail:
                name = value.name.encode()
                start = header(1, len(name)) + name
                fields += header(number, len(start) + len(tail)), start, tail
        return b"".join(fields)

    def _tail(self, declared: Declared | None, origin: Annotation | None) -> bytes:
        """All but the name."""
        was, kind, notes = origin or _NO_ANNOTATION
        if declared is not None and declared != was and declared.container != "other":
            key = declared, kind
            if key not in self._tails:
                self._tails[key] = _encoded(declared, declared.container.split(), kind)
            kind = self._tails[key]
        return wire.field(2, kind) + notes if kind else notes
