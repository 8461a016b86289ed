"""Says whether a model or the sizes that were asked of it are at fault, and which sizes would work."""

from __future__ import annotations

from collections.abc import Mapping

from ..dims import Condition, Shape, nearest_sizes, symbols_of
from ..errors import InvalidModel, Refusal
from ..graph import Model
from .failures import NodeError
from .run import infer
from .signature import input_shapes


def explained(error: NodeError, model: Model, shapes: Mapping[str, Shape | None] | None) -> Exception:
    """Returns an error that blames the unedited `model` if it fails at its own shapes, and else `shapes`."""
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
