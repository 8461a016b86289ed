"""Runs models in LiteRT, in a child process."""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..graph import Array, wire
from ..onnx_file import reporting_failures
from .model import LiteModel
from .writing import encode

_SECONDS = 600
_SECONDS_OF_AN_UNKNOWN_LOOP = 10
"""A WHILE that we do not understand may never end on made-up inputs."""


class RunFailed(Exception):
    """LiteRT could not load or run a model."""


class Outcome(NamedTuple):
    outputs: dict[str, Array]
    shapes: dict[tuple[int, int], tuple[int, ...]]
    """Of each tensor, by the index of its subgraph and its own. XNNPACK does not tell them."""


class LiteRT:
    """Close it, or use it in a `with`."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="shapewright-", ignore_cleanup_errors=True)
        self._paths: dict[LiteModel, Path] = {}
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> LiteRT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop()
        self._folder.cleanup()

    def _stop(self) -> None:
        if self._child is not None:
            with suppress(OSError), self._child as child:
                child.kill()
            self._child = None

    def _path(self, model: LiteModel) -> str:
        if model not in self._paths:
            path = Path(self._folder.name, f"{len(self._paths)}.tflite")
            with reporting_failures(path), open(path, "wb") as stream:
                stream.writelines(wire.stream(encode(model.file, for_litert=True)))
            self._paths[model] = path
        return str(self._paths[model])

    def run(
        self, model: LiteModel, feeds: Mapping[str, Any], xnnpack: bool = False, calls: int = 1
    ) -> Outcome:
        """Runs the model from its first state. With several `calls`, the earlier ones get other inputs."""
        inputs = [np.asarray(feeds[name], order="C") for name in model.view.input_names]
        is_open = any(op.kind == "WHILE" and not part.is_known for op, part in model.view.parts.items())
        request = (
            _SECONDS_OF_AN_UNKNOWN_LOOP if is_open else _SECONDS,
            self._path(model),
            xnnpack,
            inputs,
            calls,
        )
        if self._child is None:
            command = [sys.executable, str(Path(__file__).with_name("worker.py"))]
            pipe = subprocess.PIPE
            self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        assert self._child.stdin is not None and self._child.stdout is not None
        try:
            pickle.dump(request, self._child.stdin)
            self._child.stdin.flush()
            answer = pickle.load(self._child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._stop()
            raise RunFailed("LiteRT crashed, or took too long") from None
        if isinstance(answer, str):
            raise RunFailed(answer)
        return Outcome(dict(zip(model.view.output_names, answer[0])), answer[1])
