"""Opens whatever a user passes as a model."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ..dims import Shape
from ..graph import Model
from ..inference import Inference, NodeError, explained, infer, separate_shared_names
from ..onnx_file import load, source_path
from . import tflite
from .result import Result

if TYPE_CHECKING:
    import onnx

    from ..verification import InferredModel, Sample

Source: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto | Result"
SampleSource: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any]"
Progress: TypeAlias = Callable[[str], None] | None


def opened(source: Source) -> Model:
    """A model of our own, which may be edited."""
    tflite.refuse(source)
    if not isinstance(source, Result):
        model = load(source)
        separate_shared_names(model)
        return model
    model = source._inference.model.copy()
    model.skipped = frozenset()
    return model


def inferred(source: Source, model: Model, shapes: Mapping[str, Shape | None] | None = None) -> Inference:
    try:
        return infer(model, shapes)
    except NodeError as error:
        raise explained(error, opened(source), shapes) from None


def subject(
    source: Source, shapes: Mapping[str, Shape | None] | None = None, model: Model | None = None
) -> InferredModel:
    """The model as it is, for verification. `model` is an unedited copy, if the caller has one."""
    from ..verification import InferredModel

    model = model or opened(source)
    file = None if isinstance(source, Result) else source_path(model)
    return InferredModel(model, inferred(source, model, shapes), file)


def read_samples(samples: SampleSource | Sequence[SampleSource] | None, model: Model) -> list[Sample]:
    if not listed(samples):
        return []
    from ..verification import load_samples

    return load_samples(listed(samples), model)


def listed(given: Any) -> list[Any]:
    """Returns the entries of an argument that takes one thing, or a list of them."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]
