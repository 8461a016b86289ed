"""Loads a model into onnxruntime or onnx's reference evaluator."""

from __future__ import annotations

import copy
import math
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..builder.runtime import onnxruntime_module
from ..errors import ShapewrightError
from ..graph import Model, dtypes
from ..onnx_file import runnable
from .draws import fix_draws, has_draws
from .limits import LONG, RunFailure, bounding_python, machine_memory, run_bounded, time_limit
from .records import CannotLoad, Feeds, InferredModel, Oracle, Outputs, Progress, tell
from .stretches import MOST_IN_MEMORY, MOST_NODES, Part, Run, Stretches, forget_shapes
from .weights import weight_bytes, weights_of

REFERENCE = "onnx's reference evaluator"

_WHOLE_BYTES = 16 << 20
"""A model with more weights than this is given them as inputs."""
_WHOLE_NODES = 4 * MOST_NODES
_EVALUATOR_OPSET = 18
_EVALUATOR_COPIES = 8
"""It holds the weights several times over."""
_MAX_REASON = 400
_SOURCE_LOCATION = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|\S+\.(?:cc|h|cpp):\d+ (?:.*?\) )?"
)
_warning_filters = threading.RLock()

_BoundedRun = Callable[[Feeds, float], Outputs]


class Session:
    """A loaded model, or a function in the place of one. A call may take `seconds`."""

    def __init__(self, run: _BoundedRun, runtime: str, seconds: float = LONG) -> None:
        self._run: _BoundedRun | None = run
        self.runtime, self.seconds = runtime, seconds
        self.rejection: RunFailure | None = None
        """Why onnxruntime did not load it, if the evaluator had to."""
        self.is_light = False
        """Whether it takes so little memory that another may be loaded beside it."""

    @staticmethod
    def of_function(function: Oracle, runtime: str = "") -> Session:
        def run(feeds: Feeds, seconds: float) -> Outputs:
            with _as_run_failure(), _without_warnings(), bounding_python(seconds):
                return function(feeds)

        return Session(run, runtime)

    def __call__(self, feeds: Feeds, seconds: float | None = None) -> Outputs:
        assert self._run is not None
        return self._run(feeds, seconds or self.seconds)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """Frees the weights, whoever still refers to the session."""
        self._run = None


def open_session(
    model: Model,
    file: Path | None = None,
    runtime: str = "",
    *,
    as_given: bool = False,
    optimised: bool = False,
) -> Session:
    """Loads a model for a check. With no `runtime` named, it takes the first that can load it.

    A model that is run `as_given` by the user is not to fail over the shapes that we inferred for it.
    """
    size = weight_bytes(model)
    seconds = time_limit(model, size)
    ort = None if runtime == REFERENCE or _has_foreign_ports(model) else onnxruntime_module()
    failures: list[RunFailure] = []
    if ort is not None:
        load = partial(_load, ort, optimised, 1 if size <= _WHOLE_BYTES else _threads())
        ways: list[Callable[[], Run]] = []
        is_heavy = _packed_bytes(model) > _WHOLE_BYTES or size > MOST_IN_MEMORY
        if is_heavy or len(model.graph.nodes) > _WHOLE_NODES:
            ways.append(
                lambda: Stretches(model, Part.whole(model.graph), load, partial(_prepare, as_given, False))
            )
        if size <= MOST_IN_MEMORY:
            ways.append(lambda: load(_in_one_piece(model), file))
            if as_given:
                ways.append(lambda: load(_unannotated(_in_one_piece(model))))
        for way in ways:
            try:
                session = Session(partial(_run_bounded, ort, way()), _name(ort), seconds)
            except RunFailure as failure:
                failures.append(failure)
            else:
                session.is_light = size <= _WHOLE_BYTES and len(model.graph.nodes) <= _WHOLE_NODES
                return session
        if runtime or size > MOST_IN_MEMORY:
            raise failures[0]
    if size > machine_memory() // _EVALUATOR_COPIES:
        raise RunFailure(f"only {REFERENCE} could run it, which would not fit in memory")
    try:
        session = Session(_in_evaluator(model, file), REFERENCE, seconds)
    except RunFailure as failure:
        raise (*failures, failure)[0] from None
    session.rejection = failures[0] if failures else None
    return session


def open_part(model: Model, part: Part, *, as_given: bool = False) -> Session:
    """Loads a part of a model into onnxruntime. A call returns the part's ends, with each draw fixed."""
    ort = None if _has_foreign_ports(model) else onnxruntime_module()
    if ort is None:
        raise RunFailure("only onnxruntime runs a part of a model")
    run = Stretches(model, part, partial(_load, ort, False, _threads()), partial(_prepare, as_given, True))
    return Session(partial(_run_bounded, ort, run), _name(ort))


def open_for_user(model: Model, file: Path | None) -> Session:
    """Loads a model whole, for many runs that may take any time."""
    ort = None if _has_foreign_ports(model) else onnxruntime_module()
    if ort is not None:
        with suppress(RunFailure):
            run = _load(ort, False, _threads(), model, file)
            return Session(partial(_run_bounded, ort, run), _name(ort), math.inf)
    session = open_session(model, file)
    session.seconds = math.inf
    return session


def open_blameless(subject: InferredModel, label: str, progress: Progress, as_given: bool = True) -> Session:
    """Loads a model that is not to blame if no runtime can load it."""
    tell(progress, f"loading {label}")
    try:
        return open_session(subject.model, subject.file, as_given=as_given)
    except RunFailure as error:
        raise CannotLoad(f"{label} cannot be loaded here: {error}") from None


def _packed_bytes(model: Model) -> int:
    """Returns the size of the main graph's weights in a runtime that packs a copy for each reader."""
    return sum(tensor.nbytes * len(value.uses) for value, tensor in weights_of(model.graph).items())


def _prepare(as_given: bool, fixes_draws: bool, piece: Model) -> None:
    if fixes_draws and has_draws(piece):
        fix_draws(piece)
    if as_given:
        forget_shapes(piece)


def _in_one_piece(model: Model) -> Model:
    """Returns the model as if it had no data file, so that it is run from memory and not beside that file."""
    model = copy.copy(model)
    model.origin = None
    return model


def _unannotated(model: Model) -> Model:
    model = model.copy()
    forget_shapes(model)
    return model


@contextmanager
def _as_run_failure() -> Iterator[None]:
    """Surrounds foreign code, which may raise anything."""
    try:
        yield
    except (RunFailure, ShapewrightError):
        raise
    except Exception as error:
        reason = _SOURCE_LOCATION.sub("", " ".join(str(error).split())).strip() or type(error).__name__
        raise RunFailure(reason if len(reason) <= _MAX_REASON else reason[:_MAX_REASON] + "...") from None


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Surrounds NumPy code, which warns of the NaNs that made-up inputs cause.

    The filters belong to the whole process, so only one thread at a time may change them.
    """
    with _warning_filters, np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _name(ort: ModuleType) -> str:
    return f"onnxruntime {ort.__version__}"


def _threads() -> int:
    """Returns the number of threads that the user asks for, or 0 for one a core."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else 0


def _has_foreign_ports(model: Model) -> bool:
    """Returns whether a port has an element type that NumPy lacks, which onnxruntime cannot exchange."""
    ports = (*model.graph.feeds, *model.graph.ports)
    types = {port.declared.dtype for port in ports if port.declared} - {dtypes.UNDEFINED}
    return not all(map(dtypes.is_native, types))


def _load(ort: Any, optimised: bool, threads: int, model: Model, file: Path | None = None) -> Run:
    options = ort.SessionOptions()
    if not optimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # both pay off only on repeated shapes
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with nullcontext(str(file)) if file else runnable(model) as source, _as_run_failure():
        # The fallback prints to stdout, and would only try the same provider again.
        session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    return lambda feeds, run_options: list(session.run(None, feeds, run_options))


def _run_bounded(ort: Any, run: Run, feeds: Feeds, seconds: float) -> Outputs:
    options = ort.RunOptions()
    options.log_severity_level = 4

    def stop() -> None:
        options.terminate = True  # it takes effect before the next node

    with _as_run_failure():
        return run_bounded(partial(run, feeds, options), stop, seconds)


def _in_evaluator(model: Model, file: Path | None) -> _BoundedRun:
    import onnx
    from onnx.reference import ReferenceEvaluator

    with (
        nullcontext(str(file)) if file else runnable(model) as source,
        _as_run_failure(),
        _without_warnings(),
    ):
        proto = onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source, "protobuf")
        if model.opset < _EVALUATOR_OPSET:  # it misreads old versions, as of BatchNormalization and Softmax
            with suppress(Exception):
                proto = onnx.version_converter.convert_version(proto, _EVALUATOR_OPSET)
        evaluator = ReferenceEvaluator(proto)
    has_loops = any(node.op == "Loop" for node in model.graph.walk())

    def run(feeds: Feeds, seconds: float) -> Outputs:
        with _as_run_failure(), _without_warnings(), bounding_python(seconds) if has_loops else nullcontext():
            outputs = evaluator.run(None, feeds)
        return [v if v is None or isinstance(v, list) else np.asarray(v) for v in outputs]

    return run
