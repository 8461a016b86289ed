"""Bytes that stay in their file until they are needed."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TypeAlias

from ..errors import InvalidModel

CHUNK = 1 << 20

_live: weakref.WeakSet[SourceFile] = weakref.WeakSet()
_live_lock = threading.Lock()


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class SourceFile:
    """A file as it was when first seen. It is opened for each read, as a model may have thousands."""

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.path, self.size, self._stamp = path, status.st_size, _stamp(status)
        self._held: IO[bytes] | None = None
        self._lock = threading.Lock()
        with _live_lock:
            _live.add(self)

    @property
    def identity(self) -> object:
        """Equal for two openings of one unchanged file."""
        return self.path, self._stamp

    def is_unchanged(self) -> bool:
        try:
            return _stamp(self.path.stat()) == self._stamp
        except OSError:
            return False

    def check(self) -> None:
        """Fails if someone else has written to the file."""
        if self._held is None and not self.is_unchanged() and self.path.exists():
            raise self._changed()

    def read(self, offset: int, size: int) -> bytes:
        try:
            with self._lock:
                if self._held is not None:
                    return _read_at(self._held, offset, size)
                with open(self.path, "rb", buffering=0) as stream:
                    content = _read_at(stream, offset, size)
                    if _stamp(os.fstat(stream.fileno())) != self._stamp:
                        raise self._changed()
                    return content
        except FileNotFoundError:
            raise self._changed() from None
        except OSError as error:
            raise unreadable(self.path, error) from None

    def chunks(self, offset: int, size: int) -> Iterator[bytes]:
        for start in range(0, size, CHUNK):
            yield self.read(offset + start, min(CHUNK, size - start))

    def _changed(self) -> InvalidModel:
        return InvalidModel(
            f"{self.path} was changed or removed after the model was loaded",
            hint="run again, and leave the file in place until the result is saved",
        )

    def hold(self) -> None:
        """Keeps the content readable after the file is replaced or removed."""
        with self._lock:
            if self._held is None:
                self._held = _lasting_stream(self.path)
                weakref.finalize(self, self._held.close)


def _read_at(stream: IO[bytes], offset: int, size: int) -> bytes:
    stream.seek(offset)
    content = stream.read(size)
    while len(content) < size and (more := stream.read(size - len(content))):  # one read gives at most 2 GB
        content += more
    return content


def _lasting_stream(path: Path) -> IO[bytes]:
    if os.name == "posix":
        return open(path, "rb")
    import shutil
    import tempfile

    copy = tempfile.TemporaryFile()  # noqa: SIM115 (Windows cannot replace a file that is open)
    with open(path, "rb") as stream:
        shutil.copyfileobj(stream, copy)
    return copy


def readers_of(path: Path) -> list[SourceFile]:
    """The sources, of any model in this process, that are the file at `path`."""
    try:
        stamp = _stamp(path.stat())
    except OSError:
        return []
    with _live_lock:
        return [file for file in _live if file._stamp == stamp and file.is_unchanged()]


def unreadable(path: Path, error: OSError) -> InvalidModel:
    hint = "check its permissions" if isinstance(error, PermissionError) else "check the path"
    return InvalidModel(f"cannot read {path}: {error.strerror or error}", hint=hint)


class SourceBytes:
    """A model that was given in memory."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self.identity: object = self

    def read(self, offset: int, size: int) -> bytes:
        return self._content[offset : offset + size]

    def chunks(self, offset: int, size: int) -> Iterator[memoryview]:
        yield memoryview(self._content)[offset : offset + size]


class Span:
    __slots__ = ("offset", "size", "source")

    def __init__(self, source: SourceFile | SourceBytes, offset: int, size: int) -> None:
        self.source, self.offset, self.size = source, offset, size

    def __len__(self) -> int:
        return self.size

    def __bytes__(self) -> bytes:
        return self.source.read(self.offset, self.size)

    def chunks(self) -> Iterator[bytes | memoryview]:
        return self.source.chunks(self.offset, self.size)


Blob: TypeAlias = "bytes | Span"


def excerpt(blob: Blob, start: int, size: int) -> bytes:
    if isinstance(blob, bytes):
        return blob[start : start + size]
    return blob.source.read(blob.offset + start, min(size, blob.size - start))
