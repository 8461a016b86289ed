"""Loads a model into onnxruntime or onnx's reference evaluator."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..graph import Model, dtypes
from ..onnx_file import runnable
from .records import Feeds, Outputs

REFERENCE = "onnx's reference evaluator"
_MAX_REASON = 400
_SOURCE_LOCATION = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|\S+\.(?:cc|h|cpp):\d+ (?:.*?\) )?"
)


class RunFailure(Exception):
    """A runtime could not load or run a model. Its text is the runtime's reason, on one line."""

    @staticmethod
    def of(error: BaseException) -> RunFailure:
        reason = _SOURCE_LOCATION.sub("", " ".join(str(error).split())).strip() or type(error).__name__
        return RunFailure(reason if len(reason) <= _MAX_REASON else reason[:_MAX_REASON] + "...")


class Session:
    """A loaded model. With no `runtime` named, it takes the first that can load it."""

    def __init__(
        self, model: Model, file: Path | None = None, runtime: str = "", optimised: bool = False
    ) -> None:
        ort = None if runtime == REFERENCE or _has_foreign_ports(model) else _onnxruntime()
        self._run: Callable[[Feeds], Outputs] | None = None
        failures = []
        with nullcontext(str(file)) if file else runnable(model) as source:
            if ort is not None:
                self.runtime = f"onnxruntime {ort.__version__}"
                try:
                    self._run = _in_onnxruntime(ort, source, optimised)
                except Exception as error:
                    failures.append(RunFailure.of(error))
            if ort is None or (failures and not runtime):
                self.runtime = REFERENCE
                try:
                    self._run = _in_evaluator(source)
                except Exception as error:
                    failures.append(RunFailure.of(error))
        if self._run is None:
            raise failures[0]
        self.rejection = failures[0] if failures else None
        """Why onnxruntime did not load it, if the evaluator had to."""

    def __call__(self, feeds: Feeds) -> Outputs:
        assert self._run is not None
        with as_run_failure():
            return self._run(feeds)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self._run = None  # frees the weights, whoever still refers to the session


class Function(Session):
    """A function in the place of a loaded model."""

    def __init__(self, run: Callable[[Feeds], Outputs], runtime: str) -> None:
        self._run, self.runtime, self.rejection = run, runtime, None


@contextmanager
def as_run_failure() -> Iterator[None]:
    """Around foreign code, which may raise anything, and warns of the NaNs that made-up inputs cause."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        raise RunFailure.of(error) from None


def _onnxruntime() -> ModuleType | None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        return None
    module: ModuleType = onnxruntime
    return module


def _has_foreign_ports(model: Model) -> bool:
    """onnxruntime exchanges only the element types that NumPy has by itself."""
    ports = (*model.graph.feeds, *model.graph.ports)
    types = {port.declared.dtype for port in ports if port.declared} - {dtypes.UNDEFINED}
    return not all(map(dtypes.is_native, types))


def _in_onnxruntime(ort: Any, source: str | bytes, optimised: bool) -> Callable[[Feeds], Outputs]:
    options, quiet = ort.SessionOptions(), ort.RunOptions()
    if not optimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = quiet.log_severity_level = 4
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # both pay off only on repeated shapes
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # The fallback prints to stdout, and would only try the same provider again.
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    return lambda feeds: list(session.run(None, feeds, quiet))


def _in_evaluator(source: str | bytes) -> Callable[[Feeds], Outputs]:
    import onnx
    from onnx.reference import ReferenceEvaluator

    proto = onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source, "protobuf")
    evaluator = ReferenceEvaluator(proto)
    return lambda feeds: [
        v if v is None or isinstance(v, list) else np.asarray(v) for v in evaluator.run(None, feeds)
    ]
