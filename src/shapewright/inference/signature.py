"""The shapes of a model's inputs as dims, and the annotations that state inferred shapes."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ..dims import Dim, Expr, Shape, parse_dim, symbol
from ..errors import ShapewrightError
from ..graph import Declared, Info, Model

_PLACEHOLDERS = frozenset(["", "?", "-1", "None", "none", "*", "-", "unk", "unknown", "dynamic"])


def _dim(spelled: int | str | None) -> Dim | None:
    """None for a dim that is unknown and has no name of its own."""
    if not isinstance(spelled, str):
        return None if spelled is None or spelled < 0 else spelled
    if spelled.strip() in _PLACEHOLDERS:
        return None
    try:
        dim = parse_dim(spelled)
    except ShapewrightError:
        return symbol(spelled)
    # Exporters write `past + 1` for `past + seq`, and `batch-size` is one name.
    trusted = isinstance(dim, Expr) and not dim.const and all(weight > 0 for _, weight in dim.terms)
    return dim if trusted else symbol(spelled)


def input_shapes(model: Model) -> dict[str, Shape | None]:
    """Each input's shape. An unnamed dim gets a name of its own, such as `x_2` for axis 2 of `x`."""
    inputs = {value.name: value.declared and value.declared.dims for value in model.graph.inputs}
    read = {name: None if dims is None else list(map(_dim, dims)) for name, dims in inputs.items()}
    taken = {n for dims in read.values() for dim in dims or () if isinstance(dim, Expr) for n in dim.symbols}
    return {
        name: None
        if dims is None
        else tuple([unnamed_dim(name, axis, taken) if dim is None else dim for axis, dim in enumerate(dims)])
        for name, dims in read.items()
    }


def unnamed_dim(input_name: str, axis: int, taken: set[str]) -> Dim:
    stem = re.sub(r"\W+", "_", input_name, flags=re.ASCII).strip("_")
    name = f"{stem if stem[:1].isalpha() else 'input' + stem}_{axis}"
    while name in taken:
        name += "_"
    taken.add(name)
    return symbol(name)


def declaration(info: Info) -> Declared:
    dims = None if info.shape is None else tuple([d if isinstance(d, int) else str(d) for d in info.shape])
    return Declared(info.dtype, dims, info.container)


def declare(model: Model, opaque: Mapping[str, object]) -> None:
    """States the inferred shapes on the model's inputs and outputs."""
    for value in model.graph.feeds:
        if value.declared and value.info.shape is not None and not value.info.container:
            old = value.declared.dims or ()
            new = list(declaration(value.info).dims or ())
            if len(old) == len(new):
                new = [a if _dim(a) == dim else b for a, b, dim in zip(old, new, value.info.dims)]
            value.declared = value.declared._replace(dims=tuple(new))
    for value, port in zip(model.graph.outputs, model.graph.ports):
        info = value.info
        if port.declared is None:
            port.declared = declaration(info)
        elif info.shape is not None and not info.container:
            port.declared = port.declared._replace(dims=declaration(info).dims)
