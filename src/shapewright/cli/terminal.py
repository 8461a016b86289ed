"""Writes to standard output and standard error, whatever they are connected to."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from ..errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TextIO


def progress(doing: str) -> None:
    """Shows one line on a terminal, which the next call replaces."""
    if sys.stderr is None or not sys.stderr.isatty():
        return
    from ..report.text import printable

    with suppress(OSError):  # on Windows, NUL says that it is a terminal, and has no size
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        sys.stderr.write(f"\r{printable(doing and f'{doing} ...')[: width - 1]:{width - 1}}\r")
        sys.stderr.flush()


def say(text: str, stream: TextIO | None) -> None:
    """Prints `text`. A stream that is closed, or that nobody reads, is no error."""
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would complain on leaving
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise UsageError(
                f"cannot write the summary to standard output: {error.strerror}",
                hint="send it somewhere else; any file that was asked for is written",
            ) from None


def is_standard_output(path: str) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno()))
    except (OSError, AttributeError, ValueError):
        return False
