"""Chooses the name of an output's data file, so that no file is lost which the user did not name."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import ShapewrightError
from ..graph.spans import SourceFile, readers_of
from .loading import ModelOrigin, load

_SEARCHED_WHOLE = 32 << 20
_MODEL_START = b"\x08"  # the field of the IR version


def data_paths(stem: Path) -> Iterator[Path]:
    for count in itertools.count():
        yield stem.with_name(f"{stem.name}.{count}.data" if count else f"{stem.name}.data")


def unused_data_path(stem: Path) -> Path:
    return next(path for path in data_paths(stem) if not os.path.lexists(path))


def usable_data_path(stem: Path, targets: Sequence[Path], origin: ModelOrigin) -> Path:
    """Returns the first name that is unused, or whose file only the models at `targets` read."""
    return next(
        path for path in data_paths(stem) if not os.path.lexists(path) or _belongs_to(path, targets, origin)
    )


def is_among(path: Path, files: Sequence[SourceFile]) -> bool:
    return not set(files).isdisjoint(readers_of(path))


def _belongs_to(data: Path, targets: Sequence[Path], origin: ModelOrigin) -> bool:
    replaced = {target.resolve() for target in targets}
    source = origin.file
    if source and source.path.resolve() not in replaced and is_among(data, (source, *origin.data_files)):
        return False
    if not data.is_file() or not any(_reads(target, data) for target in targets):
        return False
    return not any(_reads(path, data) and path.resolve() not in replaced for path in _possible_readers(data))


def _possible_readers(data: Path) -> Iterator[Path]:
    """Yields the files in the folder of `data` and in those above it, since data lies below its model."""
    for folder in data.resolve().parents:
        with suppress(OSError), os.scandir(folder) as entries:
            yield from [Path(entry.path) for entry in entries if entry.is_file()]


def _reads(candidate: Path, data: Path) -> bool:
    try:
        with open(candidate, "rb") as stream:
            if stream.read(1) != _MODEL_START:
                return False
            if candidate.stat().st_size <= _SEARCHED_WHOLE and os.fsencode(data.name) not in stream.read():
                return False
        return is_among(data, load(candidate).origin.data_files)
    except (OSError, ShapewrightError):
        return False
