"""`shapewright reshape` commands that can be pasted into a shell."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..dims import Dim, symbols_of
from ..inference import Shapes
from .naming import Naming


class Options(NamedTuple):
    """What `reshape` is asked for."""

    batch: bool = False
    inputs: tuple[str, ...] = ()
    dims: tuple[str, ...] = ()
    assume: bool = False

    def words(self) -> list[str]:
        words = ["--batch"] * self.batch
        for flag, texts in ("--input", self.inputs), ("--dim", self.dims):
            for text in texts:
                words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
        return words + ["--assume"] * self.assume


class Suggestion(NamedTuple):
    purpose: str
    arguments: list[str]

    @property
    def command(self) -> str:
        if os.name == "nt":
            from subprocess import list2cmdline

            return list2cmdline(self.arguments)
        return " ".join(map(_quoted, self.arguments))


def _quoted(word: str) -> str:
    """Control characters become escapes that the shell reads back, so that the command prints safely."""
    if word.isprintable():
        return shlex.quote(word)
    signs = [
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\{byte:03o}"
        for byte in os.fsencode(word)
    ]
    return f"$'{''.join(signs)}'"


def suggestion(purpose: str, path: str, options: Options, suffix: str) -> Suggestion:
    """It writes beside the model, under a name that is not in use."""
    path = f".{os.sep}{path}" if path.startswith("-") else path
    stem = path.removesuffix(Path(path).suffix)
    names = (f"{stem}.{suffix}{f'-{n}' if n > 1 else ''}.onnx" for n in itertools.count(1))
    output = next(name for name in names if not os.path.lexists(name))
    return Suggestion(purpose, ["shapewright", "reshape", path, *options.words(), "-o", output])


def specs(naming: Naming, shapes: Shapes, keys: Sequence[str]) -> tuple[str, ...]:
    """The `shapes` of the inputs called `keys`, as `--input` takes them."""
    texts = []
    for key in keys:
        dims = ",".join(map(_spelled, shapes[key] or ()))
        is_plain = re.fullmatch(r"[\w./:-]+", key) or len(naming.in_file) > 1
        texts.append(f"{key}:{dims}" if is_plain else dims)
    return tuple(texts)


def _spelled(dim: Dim) -> str:
    """`?` keeps a free dim whose name cannot be typed."""
    return str(dim).replace(" ", "") if all(map(str.isidentifier, symbols_of(dim))) else "?"
