"""Bytes that stay in their file until they are needed."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeAlias

from ..errors import InvalidModel

CHUNK = 1 << 20
_COPIED_AT_ONCE = 64 << 20

_live: weakref.WeakSet[SourceFile] = weakref.WeakSet()
_live_lock = threading.Lock()


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class SourceFile:
    """A file as it was when first seen. It is opened for each read, as a model may have thousands."""

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.path, self.size, self._stamp = path, status.st_size, _stamp(status)
        self._held: IO[bytes] | None = None
        self._open: IO[bytes] | None = None
        self._lock = threading.RLock()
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

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """Keeps it open for several reads. Fails afterwards if someone else has written to it."""
        try:
            with self._lock:
                if stream := self._held or self._open:
                    yield stream
                    return
                with open(self.path, "rb", buffering=0) as self._open:
                    try:
                        yield self._open
                    finally:
                        status, self._open = os.fstat(self._open.fileno()), None
                        if _stamp(status) != self._stamp:
                            raise self._changed()
        except FileNotFoundError:
            raise self._changed() from None
        except OSError as error:
            raise unreadable(self.path, error) from None

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            if self._open is not None:
                return _read_at(self._open, offset, size)
        with self.opened() as stream:
            return _read_at(stream, offset, size)

    def copy_to(self, descriptor: int, offset: int, size: int) -> int:
        """Appends a part to another file within the kernel. Returns how many bytes went that way."""
        done = 0
        if hasattr(os, "copy_file_range"):
            with self.opened() as stream, suppress(OSError):  # a plain write then tells what is wrong
                while done < size:
                    step = min(size - done, _COPIED_AT_ONCE)
                    if not (copied := os.copy_file_range(stream.fileno(), descriptor, step, offset + done)):
                        break
                    done += copied
        return done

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

    def after_copying(self, descriptor: int) -> Span:
        """Has the kernel append as much of it to a file as it can, and returns the rest."""
        if not isinstance(self.source, SourceFile):
            return self
        copied = self.source.copy_to(descriptor, self.offset, self.size)
        return Span(self.source, self.offset + copied, self.size - copied)


Blob: TypeAlias = "bytes | Span"


def excerpt(blob: Blob, start: int, size: int) -> bytes:
    if isinstance(blob, bytes):
        return blob[start : start + size]
    return blob.source.read(blob.offset + start, min(size, blob.size - start))
