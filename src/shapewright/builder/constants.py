"""One copy of each constant, in the main graph; and constants that are computed from others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import numpy as np

from ..graph import Array, Graph, Model, Tensor, Value, dtypes, wire
from ..onnx_file.stored import SparseTensor

SHARED_ELEMENTS = 256
"""Constants up to this size are compared whole."""
LIGHT_ELEMENTS = 4096
"""Results up to this size are computed at once, and kept."""
_MAX_WORK = 32


class Derived(Tensor):
    """A weight that is computed from others when it is written, and never held."""

    __slots__ = ("work",)
    work: int
    """How many steps that takes."""


def derived(dtype: int, shape: tuple[int, ...], compute: Callable[..., Array], *sources: Tensor) -> Tensor:
    """`compute` on the arrays of `sources`."""

    def array() -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(compute(*[source.array() for source in sources]), dtypes.to_numpy(dtype))

    tensor = Derived(dtype, shape, array)
    tensor.work = 1 + sum(source.work for source in sources if isinstance(source, Derived))
    is_light = max(other.size for other in (tensor, *sources)) <= LIGHT_ELEMENTS
    return Tensor.of(array()) if is_light or tensor.work > _MAX_WORK else tensor


def reshaped(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    if type(tensor) in (Tensor, Derived):
        return derived(tensor.dtype, shape, lambda array: array.reshape(shape), tensor)
    return tensor.reshaped(shape)


def dense(value: Value | None) -> Tensor | None:
    """The constant that `value` is. A sparse one does not count, since any use of it would fill it in."""
    return None if value is None or isinstance(value.const, SparseTensor) else value.const


def content_key(tensor: Tensor) -> tuple[int, tuple[int, ...], bytes]:
    content = tensor.content()
    return tensor.dtype, tensor.shape, content if type(content) is bytes else wire.joined([content])


def pool_constants(model: Model) -> None:
    """Makes every dense constant an initializer of the main graph, and merges equal ones."""
    root, found = model.graph, dict[Tensor, list[Value]]()
    _collect(model, root, found, _repeated_names(root))
    alike: dict[object, list[Tensor]] = {}
    for tensor in found:
        small = tensor.size <= SHARED_ELEMENTS
        alike.setdefault(content_key(tensor) if small else (tensor.dtype, tensor.shape), []).append(tensor)
    for group in alike.values():
        for equal in [group] if len(group) == 1 or group[0].size <= SHARED_ELEMENTS else _split(group):
            first = found[equal[0]][0]
            root.initializers.append(first)
            for tensor in equal:
                for value in found[tensor]:
                    if value is not first:
                        value.replace_with(first)


def _repeated_names(root: Graph) -> set[str]:
    """Returns the names that a value shares with an output, or with a value of another graph."""
    inner = root.subgraphs()
    if not inner:
        return set()
    counts = Counter(
        [value.name for graph in (root, *inner) for value in (*graph.own_values(), *graph.ports)]
    )
    return {name for name, count in counts.items() if count > 1}


def _collect(model: Model, graph: Graph, found: dict[Tensor, list[Value]], repeated: set[str]) -> None:
    values: list[Value] = []
    sparse: list[Value] = []
    for value in graph.initializers:
        (values if dense(value) else sparse).append(value)
    graph.initializers = sparse
    for node in graph.take_nodes():
        if node.op == "Constant" and dense(value := node.output):
            values.append(value)
            value.producer = None
        else:
            graph.nodes.append(node)
            for inner in node.graphs.values() if node.graphs else ():
                _collect(model, inner, found, repeated)
    for value in values:
        if graph is not model.graph and value.name in repeated:
            value.rename(model.fresh_name(value.name))
        assert value.const is not None
        found.setdefault(value.const, []).append(value)


def _split(group: list[Tensor]) -> list[list[Tensor]]:
    """Sets of equal weights. Only those that agree in a sample are read whole."""
    groups = [group]
    for key in Tensor.sample_key, Tensor.digest:
        finer: dict[object, list[Tensor]] = {}
        for index, tensors in enumerate(groups):
            for tensor in tensors:
                finer.setdefault((index, key(tensor) if len(tensors) > 1 else None), []).append(tensor)
        groups = list(finer.values())
    return groups


def sort_constants(graph: Graph) -> None:
    """Puts the initializers in the order of their first use, which no earlier edit has a say in."""
    unplaced = dict.fromkeys(graph.initializers)
    used = {value: None for node in graph.walk() for value in node.inputs if value in unplaced}
    graph.initializers = [value for value in used | unplaced if value is not None]
