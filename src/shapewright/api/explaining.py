"""`explain`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ..errors import ShapewrightError
from ..explanation import Explanation, Options, check_target, explain_model
from ..graph import Model
from ..inference import Inputs, NodeError, Shapes, explained, input_shapes
from ..inference.dim_names import DimNames
from ..onnx_file import inline_functions, paused_gc
from ..retargeting import Evidence, Freed, Policy, Request
from ..retargeting.batch import batch_axes
from ..retargeting.model_source import ModelSource
from . import tflite
from .inferring import unknown_op_notes
from .sources import Progress, Source, opened, subject

_UNSAVED = "model.onnx"
"""Stands in commands for a model that is not a file."""


def explain(
    model: Source,
    inputs: Inputs | None = None,
    *,
    dims: Mapping[str, Any] | Sequence[str] | None = None,
    target: str | None = None,
    progress: Progress = None,
) -> Explanation:
    """The sizes that the model takes, which of its fixed dims can be freed, and what it costs.

    With `inputs` or `dims`, also whether it runs at those sizes, and if not, why. The model is never run.
    With `target` ("triton", "trtexec" or "openvino"), the result prints as the settings for that tool.
    """
    if target is not None:
        check_target(target)
    with paused_gc():
        reopen = (
            partial(tflite.as_onnx, model, target=target)
            if tflite.is_tflite(model)
            else partial(opened, model)
        )
        own = reopen()
        inline_functions(own)
        try:
            batches = batch_axes(own, input_shapes(own))
            names = DimNames(own, batches)
        except NodeError as error:
            raise explained(error, reopen(), None) from None
        path = os.fspath(model) if isinstance(model, str | os.PathLike) else _UNSAVED
        attempt = partial(_attempt, model, names, batches, progress)
        cache_attempt = partial(_cache_attempt, model, own, progress)
        return explain_model(path, names, inputs, dims, target, attempt, cache_attempt, _notes(model, names))


def _notes(source: Source, names: DimNames) -> list[str]:
    if not tflite.is_tflite(source):
        return unknown_op_notes(names.inference)
    lite = tflite.opened(source)
    notes = tflite.unknown_op_notes(lite)
    if any(x and x.is_quantized for operator in lite.file.main.operators for x in operator.inputs):
        notes.append("the costs and the page count each quantized tensor as float32")
    return notes


def _attempt(
    source: Source, names: DimNames, batches: list[dict[str, int]], progress: Progress, options: Options
) -> tuple[Request, Freed | None]:
    """Does what `reshape` does, up to its first run."""
    if progress:
        progress("trying " + " ".join(options.words()))
    work = ModelSource(names.merged_copy(), names.merged_copy, options.inputs, batches)
    request = work.request(options.batch, options.dims, thorough=False)
    if not request.hints:
        return request, None
    freed = work.free(request, Policy(assume=options.assume))
    tflite.require_writable(source, request, freed)
    return request, freed


def _cache_attempt(
    source: Source, model: Model, progress: Progress, slots: int, dims: Mapping[str, int]
) -> Shapes | None:
    """Does what `reshape --batch 1 --cache` does before it pins, and returns the shapes of the inputs."""
    if tflite.is_tflite(source):
        return None
    from ..decoders import fix_cache

    evidence = Evidence(partial(subject, source), (), (), assume=False, verify=False, progress=progress)
    try:
        fixed = fix_cache(model.copy, slots, "full", 1, evidence)
        fixed.remaining(dims)
    except ShapewrightError:
        return None
    return input_shapes(fixed.inference.model)
