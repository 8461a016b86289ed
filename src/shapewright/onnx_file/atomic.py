"""Files that appear whole or not at all."""

from __future__ import annotations

import errno
import os
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ..errors import UsageError
from ..graph import wire
from ..graph.spans import CHUNK, Span, readers_of

_LARGE_FILE = 1 << 25
_BLOCK, _BUFFER = 4096, 1 << 16
_HINTS = {
    errno.ENOENT: "create the folder first",
    errno.ENOSPC: "free some space, or save to another disk; the old files are untouched",
    errno.EISDIR: "name a file in it",
}


@contextmanager
def reporting_failures(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = _HINTS.get(error.errno or 0, "save to a place that you can write to")
        raise UsageError(f"cannot write {os.fspath(path)}: {error.strerror or error}", hint=hint) from None


@contextmanager
def scratch_path(folder: Path) -> Iterator[Path]:
    """A hidden name. Whatever has it at the end is removed."""
    path = folder / f".shapewright-{os.urandom(8).hex()}.tmp"
    try:
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


@contextmanager
def draft(pieces: Sequence[wire.Piece], target: Path, *, durable: bool = False) -> Iterator[Path]:
    """A complete file beside `target`, with its permissions if it exists. `durable` waits for the disk."""
    try:
        mode = stat.S_IMODE(target.stat().st_mode)
    except FileNotFoundError:
        mode = None

    def create(name: str, flags: int) -> int:
        return os.open(name, flags, 0o666 if mode is None else mode)

    with scratch_path(target.parent) as path:
        with open(path, "xb", buffering=_BUFFER, opener=create) as stream:
            _reserve(stream.fileno(), wire.size_of(pieces))
            _write(pieces, stream)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        if mode is not None:
            with suppress(PermissionError):  # some file systems have no modes
                path.chmod(mode)
        yield path


def _write(pieces: Sequence[wire.Piece], stream: IO[bytes]) -> None:
    for piece in pieces:
        if isinstance(piece, bytes):
            stream.write(piece)
            continue
        # Btrfs and XFS can share whole blocks of the source. Others are copied faster in user space.
        if isinstance(piece, Span) and piece.size >= CHUNK and _are_aligned(piece.offset, stream.tell()):
            stream.flush()
            piece = piece.after_copying(stream.fileno())
        stream.writelines(piece.chunks())


def _are_aligned(*offsets: int) -> bool:
    return not any(offset % _BLOCK for offset in offsets)


def _reserve(descriptor: int, size: int) -> None:
    """A large file is written faster into space that was allotted at once."""
    if size >= _LARGE_FILE and hasattr(os, "posix_fallocate"):
        with suppress(OSError):  # the writes report a full disk
            os.posix_fallocate(descriptor, 0, size)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes other saves into `folder` wait. The lock ends with the process, however that ends."""
    descriptor = _lock(folder)
    try:
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _lock(folder: Path) -> int | None:
    if sys.platform == "win32":
        while True:
            with suppress(FileExistsError):
                return os.open(folder / ".shapewright.lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
            time.sleep(0.05)
    import fcntl

    descriptor = None
    with suppress(OSError):  # some file systems have no locks
        descriptor = os.open(folder, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def publish(finished: Path, target: Path) -> None:
    """Replaces `target`. Models that were loaded from it go on reading the old content."""
    for file in readers_of(target):
        file.hold()
    os.replace(finished, target)
