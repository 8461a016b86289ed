"""Protobuf's wire format, one level at a time, so that large fields are never read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import TypeAlias

from .spans import Blob, Span, excerpt

LARGE = 4096
"""A field of this many bytes stays in its file."""
MAX_MESSAGE = 2**31 - 1
"""Protobuf's limit."""
MAX_UNMODELLED = 256 << 20
"""Of a field that is carried along in memory, such as a doc string."""

_WINDOW = 2 * LARGE
_LONGEST_HEADER = 20
_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_BYTES = [bytes([number]) for number in range(128)]


class WireError(Exception):
    """Bytes that are no protobuf message."""


class Truncated(WireError):
    """A field runs past the end of its message."""


class Oversized(WireError):
    """A field that must be held in memory is over `MAX_UNMODELLED`."""


class Deferred:
    """Bytes of a known size that are made only while they are written."""

    def __init__(self, size: int, make: Callable[[], bytes | memoryview]) -> None:
        self._size, self._make = size, make

    def __len__(self) -> int:
        return self._size

    def chunks(self) -> Iterator[bytes | memoryview]:
        content = self._make()
        assert len(content) == self._size
        yield content


Piece: TypeAlias = "bytes | Span | Deferred"


@cache
def _places(numbers: tuple[int, ...]) -> dict[int, int]:
    return {number << 3 | _SIZED: place for place, number in enumerate(numbers)}


def split(message: Blob, numbers: tuple[int, ...]) -> tuple[list[list[Blob]], bytes]:
    """The contents of the length-delimited fields with each of `numbers`, and the rest of the message."""
    found: list[list[Blob]] = [[] for _ in numbers]
    places = _places(numbers)
    rest = bytearray()
    span = message if isinstance(message, Span) else None
    # `data` is a window that starts `base` bytes into the message; `at` and `end` count from there.
    data, base, at, end = message if isinstance(message, bytes) else b"", 0, 0, len(message)
    refill = -1 if span else end
    try:
        while at < end:
            if at > refill:
                base, end, at = base + at, end - at, 0
                data = excerpt(message, base, _WINDOW)
                refill = end if len(data) == end else len(data) - LARGE - _LONGEST_HEADER
            start, tag = at, data[at]
            at += 1
            if tag > 127:
                tag, at = _read_varint(data, start)
            if tag & 7 != _SIZED or tag < 8:
                size = _scalar_size(tag, data, at)
            elif (size := data[at]) < 128:
                at += 1
            elif data[at + 1] < 128:
                size += (data[at + 1] - 1) << 7
                at += 2
            else:
                size, at = _read_varint(data, at)
            stop = at + size
            if stop > end:
                raise Truncated
            place = places.get(tag)
            if place is None:
                if size > MAX_UNMODELLED:
                    raise Oversized
                rest += data[start:stop] if size < LARGE else excerpt(message, base + start, stop - start)
            elif span is None or size < LARGE:
                found[place].append(data[at:stop])
            else:
                found[place].append(Span(span.source, span.offset + base + at, size))
            at = stop
    except IndexError:
        raise Truncated from None
    return found, bytes(rest)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while shift < 70:
        byte = data[at]
        number, at, shift = number | (byte & 127) << shift, at + 1, shift + 7
        if byte < 128:
            return number, at
    raise WireError


def _scalar_size(tag: int, data: bytes, at: int) -> int:
    kind = tag & 7
    if tag < 8 or kind not in (_VARINT, _FIXED64, _FIXED32):
        raise WireError
    return _read_varint(data, at)[1] - at if kind == _VARINT else 8 if kind == _FIXED64 else 4


def merged(occurrences: Sequence[Blob]) -> Blob:
    """A message field that occurs several times means their concatenation."""
    return occurrences[0] if len(occurrences) == 1 else b"".join(map(bytes, occurrences))


def varint(number: int) -> bytes:
    if 0 <= number < 128:
        return _BYTES[number]
    number &= (1 << 64) - 1
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


@lru_cache(maxsize=1 << 10)
def integer(number: int, value: int) -> bytes:
    return varint(number << 3) + varint(value)


def fixed32(number: int, content: bytes) -> bytes:
    return varint(number << 3 | _FIXED32) + content


@lru_cache(maxsize=1 << 12)
def header(number: int, size: int) -> bytes:
    if size < 1 << 14 and number < 16:
        tag = number << 3 | _SIZED
        return bytes((tag, size) if size < 128 else (tag, size & 127 | 128, size >> 7))
    return varint(number << 3 | _SIZED) + varint(size)


def field(number: int, content: bytes) -> bytes:
    return header(number, len(content)) + content


def text(number: int, content: str) -> bytes:
    encoded = content.encode("utf-8", "surrogateescape")
    return header(number, len(encoded)) + encoded


def nested(number: int, pieces: Sequence[Piece]) -> list[Piece]:
    """A field whose content is `pieces`."""
    return [header(number, sum(map(len, pieces))), *pieces]


def size_of(pieces: Iterable[Piece]) -> int:
    return sum(map(len, pieces))


def compacted(pieces: list[Piece]) -> list[Piece]:
    """The same bytes, with each run of those in memory as one piece."""
    runs: list[Piece] = []
    start = 0
    for index in [index for index, piece in enumerate(pieces) if type(piece) is not bytes]:
        runs += b"".join(pieces[start:index]), pieces[index]  # type: ignore[arg-type]
        start = index + 1
    return [*runs, b"".join(pieces[start:])]  # type: ignore[arg-type]


def stream(pieces: Iterable[Piece]) -> Iterator[bytes | memoryview]:
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
        else:
            yield from piece.chunks()


def joined(pieces: Iterable[Piece]) -> bytes:
    return b"".join(stream(pieces))
