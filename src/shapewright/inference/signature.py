"""The shapes of a model's inputs as dims, and the annotations that state inferred shapes."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ..dims import Dim, Expr, Shape, parse_dim, symbol, symbols_of
from ..errors import ShapewrightError
from ..graph import Declared, Graph, Info, Model, Value, downstream
from ..ops import PROPERTIES, RULES

Spelled = tuple[int | str | None, ...]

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
    if not isinstance(dim, Expr) or dim.const < 0 or dim.const == 1:
        return symbol(spelled)
    return dim if all(weight > 0 for _, weight in dim.terms) else symbol(spelled)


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
    graph = model.graph
    for value in graph.inputs:
        if value.declared and value.info.shape is not None and "sequence" not in value.info.container:
            old = value.declared.dims or ()
            new = list(declaration(value.info).dims or ())
            if len(old) == len(new):
                new = [a if _dim(a) == dim else b for a, b, dim in zip(old, new, value.info.dims)]
            value.declared = value.declared._replace(dims=tuple(new))
    taken = symbols_of(*[dim for value in graph.inputs for dim in value.info.shape or ()])
    unknowable = _behind_unknown_ops(graph, opaque)
    for value, port in zip(graph.outputs, graph.ports):
        if port.declared is not None and value in unknowable:
            continue
        if port.declared is not None and port.declared.container != "other":
            dims = _output_dims(value.info, port.declared.dims, opaque, taken)
            port.declared = port.declared._replace(dims=dims)
        elif port.declared is None and value.info.dtype:
            port.declared = declaration(value.info)
    for body in graph.subgraphs():
        for value, port in (*zip(body.inputs, body.inputs), *zip(body.outputs, body.ports)):
            _correct(port, value.info)


def _behind_unknown_ops(graph: Graph, opaque: Mapping[str, object]) -> set[Value]:
    """Returns the outputs of which the file knows more than inference does, if its inputs are unchanged."""
    vague = [v for v in graph.outputs if v.info.shape is None or symbols_of(*v.info.shape) & opaque.keys()]
    if not vague or any(v.origin is None or v.declared != v.origin.declared for v in graph.inputs):
        return set()
    unknown = [node for node in graph.nodes if node.op not in RULES and node.op not in PROPERTIES]
    return downstream(graph, [value for node in unknown for value in node.outputs]).intersection(vague)


def _correct(port: Value, info: Info) -> None:
    """A runtime allocates a subgraph's outputs by their annotations, so a stale one must not stay."""
    stated = port.declared and port.declared.dims
    if port.declared is None or stated is None or info.shape is None or info.container:
        return
    if len(stated) != info.rank or any(_dim(old) not in (None, dim) for old, dim in zip(stated, info.shape)):
        dims = tuple([dim if isinstance(dim, int) else None for dim in info.shape])
        port.declared = port.declared._replace(dims=dims)


def _output_dims(
    info: Info, old: Spelled | None, opaque: Mapping[str, object], taken: frozenset[str]
) -> Spelled | None:
    """The file's own name stays where inference has nothing better, unless it is an input's."""
    names = [
        spelled if isinstance(dim := _dim(spelled), Expr) and taken.isdisjoint(dim.symbols) else None
        for spelled in old or ()
    ]
    new = declaration(info).dims
    if new is None:
        return None if old is None else tuple(names)
    if len(names) != len(new):
        return new
    vague = [isinstance(dim, Expr) and dim.symbols <= opaque.keys() for dim in info.dims]
    return tuple([name if name and is_vague else dim for name, is_vague, dim in zip(names, vague, new)])
