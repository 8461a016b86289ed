"""Saving a model and its data file, so that a failure at any point leaves a whole model behind."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import TooComplex, UsageError
from ..graph import wire
from ..graph.model import Model
from ..graph.spans import readers_of
from .atomic import draft, locked, publish, reporting_failures, scratch_path
from .data_names import is_among, unused_data_path, usable_data_path
from .loading import ModelOrigin
from .placement import InDataFile, InPlace, Placement
from .writing import encode

_RUN_FROM_MEMORY = 64 << 20
_BUILT_HERE = ModelOrigin(b"", None, ())


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Writes the model, and `<path>.data` if it has external data or is over 2 GB."""
    origin = _checked_origin(model)
    with reporting_failures(path):
        target = _target(path, origin)
        placement = InDataFile(f"{target.name}.data", moves_new=bool(origin.data_files), moves_all=False)
        pieces = encode(model, placement)
        if wire.size_of(pieces) > wire.MAX_MESSAGE:
            placement = InDataFile(placement.name, moves_new=True, moves_all=True)
            pieces = _within_limit(encode(model, placement))
        if placement.pieces:
            _require_beside(target, Path(path))
            _DataSave({target: model}, [pieces], placement, target).run()
        else:
            write_whole(pieces, target, durable=origin.file in readers_of(target))


def save_together(models: Sequence[Model], paths: Sequence[Path], stem: str) -> None:
    """Writes models that have one source into one folder, with each weight once in `<stem>.data`."""
    origins = [_checked_origin(model) for model in models]
    with reporting_failures(paths[0]):
        targets = [_target(path, origin) for path, origin in zip(paths, origins)]
        placement = InDataFile(f"{stem}.data", moves_new=True, moves_all=True, shares=True)
        encoded = [_within_limit(encode(model, placement)) for model in models]
        if placement.pieces:
            for target, path in zip(targets, paths):
                _require_beside(target, path)
            _DataSave(dict(zip(targets, models)), encoded, placement, targets[0].with_name(stem)).run()
        else:
            for pieces, target, origin in zip(encoded, targets, origins):
                write_whole(pieces, target, durable=origin.file in readers_of(target))


def write_whole(pieces: Sequence[wire.Piece], target: Path, *, durable: bool) -> None:
    """Writes one file whole or not at all. `durable` waits for the disk, as when it replaces its source."""
    if _is_stream(target):
        with open(target, "wb") as stream:
            stream.writelines(wire.stream(pieces))
    else:
        with draft(pieces, target, durable=durable) as finished:
            publish(finished, target)


def _checked_origin(model: Model) -> ModelOrigin:
    origin: ModelOrigin = model.origin or _BUILT_HERE
    if origin.file is not None:
        origin.file.check()
    return origin


def _is_stream(path: Path) -> bool:
    """Returns whether the path is a pipe, the null device or the like, which must not be replaced."""
    return os.path.exists(path) and not path.is_file() and not path.is_dir()


def output_path(path: str | os.PathLike[str]) -> Path:
    """Returns the file that saving to `path` would replace. Raises OSError if it cannot."""
    named = Path(path)
    if os.path.basename(path) in ("", ".", "..") or os.path.isdir(named):
        raise OSError(errno.EISDIR, "it is a folder")
    target = Path(os.path.realpath(named)) if os.path.islink(named) and not _is_stream(named) else named
    if not target.parent.exists():
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    return target


def _target(path: str | os.PathLike[str], origin: ModelOrigin) -> Path:
    target = output_path(path)
    if is_among(target, origin.data_files):
        raise UsageError(f"{target} holds the weights of the source model", hint="choose another name")
    return target


def _require_beside(target: Path, named: Path) -> None:
    if _is_stream(named) or not target.parent.samefile(named.parent):
        raise UsageError(
            f"the model needs a data file beside it, and {named} leads to another place",
            hint="name a plain file as the output",
        )


def _within_limit(pieces: list[wire.Piece]) -> list[wire.Piece]:
    if wire.size_of(pieces) > wire.MAX_MESSAGE:
        raise TooComplex(
            "the model is over protobuf's limit of 2 GB even without its weights", hint="split it into parts"
        )
    return pieces


class _DataSave:
    """Saves models with their one data file. At every moment, each path holds a whole model, old or new."""

    def __init__(
        self, models: dict[Path, Model], encoded: list[list[wire.Piece]], placement: InDataFile, stem: Path
    ) -> None:
        self._models, self._placement, self._stem = models, placement, stem
        self._encoded = {placement.name: encoded}
        self._origin: ModelOrigin = next(iter(models.values())).origin or _BUILT_HERE
        # The source may be the only copy, so its replacement must reach the disk first.
        self._durable = any(self._origin.file in readers_of(target) for target in models)

    def run(self) -> None:
        targets, usual = list(self._models), self._stem.with_name(self._placement.name)
        like = usual if usual.is_file() else targets[0]
        with draft(self._placement.pieces, like, durable=self._durable) as weights, locked(usual.parent):
            data = usable_data_path(self._stem, targets, self._origin)
            # The old models may read `data`, so models that read another name replace them first.
            first_data = unused_data_path(self._stem) if data.exists() else data
            with self._drafts(first_data) as drafts:
                try:
                    publish(weights, first_data)
                    self._publish(drafts)
                finally:
                    if drafts[0].exists():
                        first_data.unlink(missing_ok=True)
            if first_data != data:
                self._rename(first_data, data)

    def _rename(self, first_data: Path, data: Path) -> None:
        # The models are saved by now: without hard links or space, their data keeps the other name.
        with suppress(OSError), self._drafts(data) as drafts, scratch_path(data.parent) as link:
            os.link(first_data, link)
            publish(link, data)
            self._publish(drafts)
            first_data.unlink()

    @contextmanager
    def _drafts(self, data: Path) -> Iterator[list[Path]]:
        self._placement.name = data.name
        encoded = self._encoded.get(data.name) or [encode(m, self._placement) for m in self._models.values()]
        with ExitStack() as stack:
            yield [
                stack.enter_context(draft(pieces, target, durable=self._durable))
                for pieces, target in zip(encoded, self._models)
            ]

    def _publish(self, drafts: list[Path]) -> None:
        for finished, target in zip(drafts, self._models):
            publish(finished, target)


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
