"""Opening a model."""

from __future__ import annotations

import gc
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from google.protobuf.message import DecodeError, EncodeError

from ..errors import InvalidModel, TooComplex, UsageError
from ..graph import wire
from ..graph.model import Model
from ..graph.spans import SourceBytes, SourceFile, Span, excerpt, unreadable
from . import schema
from .calls import check_calls
from .diagnosis import not_a_model
from .external import DataFolder
from .fields import ModelField
from .reading import Reader

if TYPE_CHECKING:
    import onnx

_READ_WHOLE = 1 << 20


class ModelOrigin(NamedTuple):
    notes: bytes
    """Its producer, doc string, training information and unknown fields."""
    file: SourceFile | None
    data_files: tuple[SourceFile, ...]


@contextmanager
def paused_gc() -> Iterator[None]:
    """A graph is many long-lived objects, which the cyclic collector would scan again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def load(source: str | os.PathLike[str] | onnx.ModelProto | bytes) -> Model:
    """Reads a model's graph. Its weights stay where they are."""
    file = None
    if isinstance(source, str | os.PathLike):
        file = _source_file(Path(source))
        span, label = Span(file, 0, file.size), os.fspath(source)
    else:
        content = _serialized(source)
        span, label = Span(SourceBytes(content), 0, len(content)), "the model"
    with paused_gc(), file.opened() if file else nullcontext():
        try:
            return _read(span, file)
        except (wire.WireError, DecodeError) as error:
            raise not_a_model(label, excerpt(span, 0, 256), error) from None


def source_path(model: Model) -> Path | None:
    """The file that the model was read from, unless it or its data has changed since."""
    origin: ModelOrigin | None = model.origin
    if origin is None or origin.file is None:
        return None
    return (
        origin.file.path if all(file.is_unchanged() for file in (origin.file, *origin.data_files)) else None
    )


def has_training_info(model: Model) -> bool:
    return model.origin is not None and any(wire.split(model.origin.notes, (ModelField.TRAINING,))[0])


def _source_file(path: Path) -> SourceFile:
    try:
        status = path.stat()
    except FileNotFoundError:
        raise InvalidModel(f"{path} does not exist", hint="check the path") from None
    except OSError as error:
        raise unreadable(path, error) from None
    except ValueError:
        raise InvalidModel(
            f"{str(path)[:80]!r} is not a path", hint="pass a model's content as bytes"
        ) from None
    if stat.S_ISDIR(status.st_mode):
        raise InvalidModel(f"{path} is a folder", hint="name the .onnx file in it")
    if not stat.S_ISREG(status.st_mode):
        raise InvalidModel(f"{path} is not a regular file", hint="save the model to a file first")
    return SourceFile(path.absolute(), status)


def _serialized(source: onnx.ModelProto | bytes) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if type(source).__name__ != "ModelProto":
        raise UsageError(
            f"cannot read a model from an object of type {type(source).__name__}",
            hint="pass a path, an onnx.ModelProto or its bytes",
        )
    try:
        return source.SerializeToString()
    except (EncodeError, ValueError):
        return wire.joined(_in_parts(source))


def _in_parts(message: Any) -> list[wire.Piece]:
    """Protobuf does not serialize over 2 GB at once, but onnx.load returns such models."""
    pieces: list[wire.Piece] = []
    for descriptor, value in message.ListFields():
        if descriptor.name in ("graph", "node", "initializer"):
            parts = [_in_parts(value)] if descriptor.name == "graph" else [[_whole(item)] for item in value]
            pieces += [piece for part in parts for piece in wire.nested(descriptor.number, part)]
        else:
            pieces.append(_whole(type(message)(**{descriptor.name: value})))
    return pieces


def _whole(message: Any) -> bytes:
    try:
        content: bytes = message.SerializeToString()
    except (EncodeError, ValueError):
        raise TooComplex(
            "a tensor or a subgraph of the model is over 2 GB, or is nested too deeply for protobuf",
            hint="pass the path of the model's file",
        ) from None
    return content


def _read(span: Span, file: SourceFile | None) -> Model:
    (graphs, functions), rest = wire.split(span, (ModelField.GRAPH, ModelField.FUNCTION))
    if span.size <= _READ_WHOLE:
        graphs, functions = list(map(bytes, graphs)), list(map(bytes, functions))
    view = schema.ModelView.FromString(rest)
    if not graphs or view.ir_version < 1:
        raise wire.WireError
    if not view.opsets and view.ir_version >= 3:
        raise InvalidModel(
            "the model names no opset, so the file may be cut short", hint="download or export it again"
        )
    folder = DataFolder(file.path if file else None)
    reader = Reader(view.ir_version, folder)
    model = Model(reader.graph(wire.merged(graphs)), schema.opsets(view.opsets), view.ir_version)
    model.functions = {function.key: function for function in map(reader.function, functions)}
    model.names, model.metadata = reader.names, schema.entries(view.metadata)
    model.origin = ModelOrigin(schema.unmodelled(view), file, tuple(folder.files.values()))
    (producers,), _ = wire.split(rest, (ModelField.PRODUCER,))
    model.producer = bytes(producers[-1]).decode(errors="replace") if producers else ""
    if model.functions:
        check_calls(model)
    return model
