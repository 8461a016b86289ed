"""`explain`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ..explanation import Explanation, Options, explanation
from ..graph import Model
from ..inference import Inputs
from ..onnx_file import inline_functions, paused_gc
from ..retargeting import Freed, Policy, Request
from ..retargeting.model_source import ModelSource
from .inferring import unknown_op_notes
from .sources import Progress, Source, inferred, opened

_UNSAVED = "model.onnx"
"""Stands in commands for a model that is not a file."""


def explain(
    model: Source,
    inputs: Inputs | None = None,
    *,
    dims: Mapping[str, Any] | Sequence[str] | None = None,
    progress: Progress = None,
) -> Explanation:
    """The sizes that the model takes, which of its fixed dims can be freed, and what it costs.

    With `inputs` or `dims`, also whether it runs at those sizes, and if not, why. The model is never run.
    """
    with paused_gc():
        own = opened(model)
        inline_functions(own)
        attempt = partial(_attempt, own.copy(), progress)
        inference = inferred(model, own)
        path = os.fspath(model) if isinstance(model, str | os.PathLike) else _UNSAVED
        return explanation(path, inference, inputs, dims, attempt, unknown_op_notes(inference))


def _attempt(model: Model, progress: Progress, options: Options) -> tuple[Request, Freed | None]:
    """Does what `reshape` does, up to its first run."""
    if progress:
        progress("trying " + " ".join(options.words()))
    work = ModelSource(model.copy(), model.copy, options.inputs)
    request = work.request(options.batch, options.dims, thorough=False)
    return request, work.free(request, Policy(options.assume)) if request.hints else None
