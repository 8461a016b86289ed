"""The data files beside a model."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from ..errors import InvalidModel
from ..graph.spans import SourceFile, Span, unreadable

_COPY_ALL = "copy or download the data file again, into the model's folder"
_MOVE_IN = "put the data beside the model, and refer to it by a relative path without '..'"


class DataFolder:
    """Finds the external tensors of the model at `model`, which is None for one given in memory."""

    def __init__(self, model: Path | None) -> None:
        self._model = model
        self.files: dict[str, SourceFile] = {}
        self.references = 0

    def span(self, entries: dict[str, str], tensor: str, size: int) -> Span:
        location = entries.get("location", "")
        if location not in self.files:
            self.files[location] = self._find(location, tensor)
        file = self.files[location]
        self.references += 1
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0)
        except ValueError:
            offset = length = -1
        if offset < 0 or length not in (0, size):
            raise InvalidModel(
                f'the offset or length of tensor "{tensor}" in {location} does not fit its {size} bytes',
                hint="export the model again",
            )
        if offset + size > file.size:
            raise InvalidModel(
                f'the data file {file.path} is too short: it has {file.size} bytes, and tensor "{tensor}" '
                f"ends at byte {offset + size}",
                hint="if it is a Git LFS pointer, run `git lfs pull`; else " + _COPY_ALL,
            )
        return Span(file, offset, size)

    def _find(self, location: str, tensor: str) -> SourceFile:
        if self._model is None:
            raise InvalidModel(
                f'tensor "{tensor}" is in the data file "{location}", and a model in memory has no folder',
                hint="pass the model's path, or load it together with its external data",
            )
        spelled = Path(location.replace("\\", "/"))
        if spelled.anchor or ".." in spelled.parts or "\0" in location:
            raise InvalidModel(
                f'the data of tensor "{tensor}" is at "{location}", outside the model\'s folder',
                hint=_MOVE_IN,
            )
        real_folder = Path(os.path.realpath(self._model)).parent
        path = self._model.parent.joinpath(*spelled.parts)
        if not os.path.lexists(path) and os.path.lexists(linked := real_folder.joinpath(*spelled.parts)):
            path = linked
        if not _is_within(Path(os.path.realpath(path)), self._model.parent, real_folder):
            raise InvalidModel(
                f"the data file {path} is a link that leads outside the model's folder",
                hint="replace the link with the file itself",
            )
        try:
            status = path.stat()
        except FileNotFoundError:
            raise InvalidModel(
                f'the data file {path} of tensor "{tensor}" is missing', hint=_COPY_ALL
            ) from None
        except OSError as error:
            raise unreadable(path, error) from None
        if not stat.S_ISREG(status.st_mode):
            raise InvalidModel(
                f'the data of tensor "{tensor}" is at {path}, which is no file', hint=_COPY_ALL
            )
        return SourceFile(path, status)


def _is_within(target: Path, folder: Path, real_folder: Path) -> bool:
    """Links may lead to the model's real folder, or to the blobs of the Hugging Face cache that it is in."""
    folder = Path(os.path.realpath(folder))
    repositories = [path for path in folder.parents if path.name.startswith(("models--", "datasets--"))]
    blobs = [root / "blobs" for repository in repositories for root in (repository, repository.parent)]
    return any(map(target.is_relative_to, [folder, real_folder, *blobs]))
