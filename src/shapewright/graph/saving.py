"""Writing a model and its data file so that a failure at any point leaves the old ones whole."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import TooComplex, UsageError
from . import dtypes, schema, wire
from .model import Model
from .sources import readers_of
from .stored import StoredTensor
from .tensor import Tensor
from .writing import MAX_MESSAGE, Placement, Writer


def save(model: Model, path: str | os.PathLike[str]) -> None:
    pieces = Writer(model.ir_version, Placement()).model(model)
    for file in readers_of(Path(path)):
        file.hold()
    with open(f"{path}.tmp", "wb") as stream:
        stream.writelines(wire.stream(pieces))
    os.replace(f"{path}.tmp", path)


@contextmanager
def runnable(model: Model) -> Iterator[str | bytes]:
    yield wire.joined(Writer(model.ir_version, Placement()).model(model))
