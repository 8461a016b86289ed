"""Opens whatever a user passes as a model."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from ..dims import Condition, Shape, nearest_sizes, symbols_of
from ..errors import InvalidModel, Refusal
from ..graph import Model, load, source_path
from ..inference import Inference, NodeError, infer, input_shapes
from .result import Result

if TYPE_CHECKING:
    import onnx

    from ..verification import Sample, Subject

Source: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto | Result"
SampleSource: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any]"
Progress: TypeAlias = Callable[[str], None] | None


def opened(source: Source) -> Model:
    """A model of our own, which may be edited."""
    return source._model.copy() if isinstance(source, Result) else load(source)


def inferred(source: Source, model: Model, shapes: Mapping[str, Shape | None] | None = None) -> Inference:
    try:
        return infer(model, shapes)
    except NodeError as error:
        raise explained(error, source, shapes) from None


def subject(source: Source, shapes: Mapping[str, Shape | None] | None = None) -> Subject:
    """The model as it is, for verification."""
    from ..verification import Subject

    model = opened(source)
    file = None if isinstance(source, Result) else source_path(model)
    return Subject(model, inferred(source, model, shapes), file)


def read_sample(sample: SampleSource | None, model: Model) -> Sample | None:
    if sample is None:
        return None
    from ..verification import load_sample

    return load_sample(sample, model)


def explained(error: NodeError, source: Source, shapes: Mapping[str, Shape | None] | None) -> Exception:
    """Blames the file if it fails at its own shapes, and else the `shapes` that were asked for."""
    model = opened(source)
    try:
        conditions = infer(model).conditions()
    except NodeError as own:
        hint = "the model cannot run at any size; export it again"
        return InvalidModel(
            f"the model is not valid: {own.message}", node=own.node, details=own.details, hint=hint
        )
    sizes = sizes_of(input_shapes(model), shapes or {})
    return size_refusal(conditions, sizes, error)


def sizes_of(named: Mapping[str, Shape | None], shapes: Mapping[str, Shape | None]) -> dict[str, int]:
    """The numbers that `shapes` gives to the dims that are plain names in `named`."""
    return {
        str(name): size
        for key, shape in named.items()
        for name, size in zip(shape or (), shapes.get(key) or ())
        if isinstance(size, int) and symbols_of(name) == {str(name)}
    }


def size_refusal(conditions: list[Condition], sizes: Mapping[str, int], error: NodeError | None) -> Refusal:
    broken = [c for c in conditions if c.symbols <= sizes.keys() and not c.holds(sizes)]
    nearest = {name: near for name, near in nearest_sizes(conditions, sizes).items() if near}
    shown = {name: sizes[name] for name in sizes if any(name in c.symbols for c in broken)} or sizes
    at = ", ".join(f"{name}={size}" for name, size in shown.items()) or "these shapes"
    hint = "; ".join(f"{name}={' or '.join(map(str, near))}" for name, near in nearest.items())
    return Refusal(
        f"the model cannot run at {at}" + (f": {error.message}" if error else ""),
        node=error.node if error else next((c.node for c in broken), ""),
        details=[*(error.details if error else ()), *[f"it needs {c}  (from {c.node})" for c in broken[:4]]],
        hint=f"the nearest valid sizes are {hint}"
        if hint
        else "`shapewright explain` shows the sizes that it takes",
    )
