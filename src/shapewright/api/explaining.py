"""`explain`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ..dims import Expr
from ..graph import Model, inline_functions, paused_gc
from ..inference import Inputs, input_shapes
from ..report.explain import Explanation, Options, explanation
from ..retargeting import Freed, Policy, Reader, Request, free, prepare
from .inferring import unknown_op_notes
from .simplifying import promised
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
        trials = _Trials(own.copy(), progress)
        inference = inferred(model, own)
        path = os.fspath(model) if isinstance(model, str | os.PathLike) else _UNSAVED
        return explanation(path, inference, inputs, dims, trials.attempt, unknown_op_notes(inference))


class _Trials:
    """Does what `reshape` does, up to its first run."""

    def __init__(self, model: Model, progress: Progress) -> None:
        self._model, self._progress = model, progress

    def _fresh(self) -> Model:
        model = self._model.copy()
        self._promised = promised(model)
        prepare(model, ())
        return model

    def attempt(self, options: Options) -> tuple[Request, Freed | None]:
        if self._progress:
            self._progress("trying " + " ".join(options.words()))
        model = self._fresh()
        request = Reader(model, self._fresh).read(options.inputs, options.batch, options.dims, thorough=False)
        if not request.hints:
            return request, None
        renamed = {
            old.name: new
            for key, shape in input_shapes(model).items()
            for old, new in zip(shape or (), request.freed[key] or ())
            if isinstance(old, Expr) and old.name
        }
        kept, unused = [condition.substituted(renamed) for condition in self._promised], [model]
        policy = Policy(options.assume)
        return request, free(lambda: unused.pop() if unused else self._fresh(), request, policy, kept)
