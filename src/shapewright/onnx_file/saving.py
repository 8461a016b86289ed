"""Saving a model and its data file, so that a failure at any point leaves a whole model behind."""

from __future__ import annotations

import errno
import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import ShapewrightError, TooComplex, UsageError
from ..graph import wire
from ..graph.model import Model
from ..graph.spans import SourceFile, readers_of
from .atomic import draft, publish, reporting_failures, scratch_path
from .loading import ModelOrigin, load
from .placement import InDataFile, InPlace, Placement
from .writing import encode

_RUN_FROM_MEMORY = 64 << 20
_SEARCHED_WHOLE = 32 << 20
_BUILT_HERE = ModelOrigin(b"", None, ())


class _Layout(NamedTuple):
    model: list[wire.Piece]
    data: list[wire.Piece]
    """Empty if no data file is needed."""


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Writes the model, and `<path>.data` if it has external data or is over 2 GB."""
    named, origin = Path(path), model.origin or _BUILT_HERE
    if origin.file is not None:
        origin.file.check()
    with reporting_failures(named):
        target = Path(os.path.realpath(named)) if named.is_symlink() and not _is_stream(named) else named
        _check_target(target, origin)
        layout = _layout(model, f"{target.name}.data")
        # The source may be the only copy, so its replacement must reach the disk first.
        durable = origin.file in readers_of(target)
        if layout.data:
            if _is_stream(named) or not target.parent.samefile(named.parent):
                raise UsageError(
                    f"the model needs a data file beside it, and {named} leads to another place",
                    hint="name a plain file as the output",
                )
            _save_with_data(model, layout, target, durable)
        elif _is_stream(target):
            with open(target, "wb") as stream:
                stream.writelines(wire.stream(layout.model))
        else:
            with draft(layout.model, target, durable=durable) as finished:
                publish(finished, target)


def _is_stream(path: Path) -> bool:
    """Such as a pipe or the null device, which must not be replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def _check_target(target: Path, origin: ModelOrigin) -> None:
    if target.is_dir():
        raise OSError(errno.EISDIR, "it is a folder")
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    if _is_among(target, origin.data_files):
        raise UsageError(f"{target} holds the weights of the source model", hint="choose another name")


def _is_among(path: Path, files: tuple[SourceFile, ...]) -> bool:
    return not set(files).isdisjoint(readers_of(path))


def _layout(model: Model, data_name: str) -> _Layout:
    was_external = bool((model.origin or _BUILT_HERE).data_files)
    for moves_all in False, True:
        placement = InDataFile(data_name, moves_new=was_external, moves_all=moves_all)
        pieces = encode(model, placement)
        if wire.size_of(pieces) <= wire.MAX_MESSAGE:
            return _Layout(pieces, placement.pieces)
    raise TooComplex(
        "the model is over protobuf's limit of 2 GB even without its weights", hint="split it into parts"
    )


def _save_with_data(model: Model, layout: _Layout, target: Path, durable: bool) -> None:
    data = next(path for path in _data_paths(target) if not _is_needed_elsewhere(path, target, model))
    final = layout.model if data == next(_data_paths(target)) else _layout(model, data.name).model
    # The old model may read `data`, so a model that reads another name replaces it first.
    first_data = next(p for p in _data_paths(target) if not os.path.lexists(p)) if data.exists() else data
    first = final if first_data == data else _layout(model, first_data.name).model
    with (
        draft(layout.data, data if data.exists() else target, durable=durable) as weights,
        draft(first, target, durable=durable) as finished,
    ):
        try:
            publish(weights, first_data)
            publish(finished, target)
        finally:
            if finished.exists():
                first_data.unlink(missing_ok=True)
    if first_data != data:
        # The model is saved by now: without hard links or space, its data keeps the other name.
        with suppress(OSError), draft(final, target, durable=durable) as finished:
            with scratch_path(target.parent) as link:
                os.link(first_data, link)
                publish(link, data)
            publish(finished, target)
            first_data.unlink()


def _data_paths(target: Path) -> Iterator[Path]:
    for count in itertools.count():
        yield target.with_name(f"{target.name}.{count}.data" if count else f"{target.name}.data")


def _is_needed_elsewhere(data: Path, target: Path, model: Model) -> bool:
    """Whether a model other than `target` reads the file: the source, or a copy in the same folder."""
    if not data.is_file():
        return data.exists()
    origin, replaced = model.origin or _BUILT_HERE, target.resolve()
    source = origin.file
    if source and source.path.resolve() != replaced and _is_among(data, (source, *origin.data_files)):
        return True
    neighbours = (path for path in target.parent.iterdir() if ".onnx" in path.name.lower())
    return any(_reads(path, data) for path in neighbours if path.is_file() and path.resolve() != replaced)


def _reads(candidate: Path, data: Path) -> bool:
    try:
        if (
            candidate.stat().st_size <= _SEARCHED_WHOLE
            and os.fsencode(data.name) not in candidate.read_bytes()
        ):
            return False
        return _is_among(data, load(candidate).origin.data_files)
    except (OSError, ShapewrightError):
        return False


@contextmanager
def runnable(model: Model) -> Iterator[str | bytes]:
    """The model as it is now, in a form that onnxruntime opens: bytes, or the path of a temporary file."""
    origin = model.origin or _BUILT_HERE
    folder = origin.file.path.resolve().parent if origin.file and origin.data_files else None
    pieces = encode(model, InPlace(folder) if folder else Placement())
    size = wire.size_of(pieces)
    with ExitStack() as stack:
        if folder is None and size <= _RUN_FROM_MEMORY:
            yield wire.joined(pieces)
            return
        path = None
        if folder is not None and size <= wire.MAX_MESSAGE:
            # onnxruntime reads data only in the model's own folder; writing there spares copying the weights.
            with suppress(OSError):
                path = stack.enter_context(draft(pieces, stack.enter_context(scratch_path(folder))))
        if path is None:
            import tempfile

            with reporting_failures(Path("a temporary copy of the model")):
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
            save(model, path)
        yield str(path)
