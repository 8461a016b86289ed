"""Takes the nodes that two models share out of both, so that they need not run.

A node with the same op, attributes and constants gives the same outputs for the same inputs. So its inputs
become outputs of the model, to be compared, and its outputs become inputs, which both models are given alike.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path

from ..dims import Shape, symbols_of
from ..errors import ShapewrightError
from ..graph import Declared, Info, Model, Node, Tensor, Value, dtypes
from ..graph.spans import SourceFile, Span
from ..inference import infer
from .records import InferredModel, Verification

Pairs = list[tuple[Node, Node]]

_WEIGHT_BYTES = 16 << 10


def without_shared(
    original: InferredModel, result: InferredModel, wanted: Callable[[Node, Node], bool]
) -> tuple[InferredModel, InferredModel] | None:
    """Returns both models without the `wanted` pairs of nodes, or None if there are none.

    A shared node goes too if it reads an output of theirs whose shape is not known.
    """
    ours, theirs = original.model.copy(), result.model.copy()
    counterparts = dict(_shared(ours, theirs))
    pairs: Pairs = []
    unknown: set[Value] = set()
    for node in ours.graph.nodes:
        if node in counterparts and (wanted(node, counterparts[node]) or not unknown.isdisjoint(node.inputs)):
            pairs.append((node, counterparts[node]))
            unknown.update(v for v in node.outputs if v.info.shape is None or not v.info.dtype)
    if not pairs:
        return None
    same_dims = original.shapes == result.shapes
    for pair in pairs:
        _take_out((ours, theirs), pair, same_dims)
    try:
        return _inferred(ours, [node for node, _ in pairs]), _inferred(theirs, [node for _, node in pairs])
    except ShapewrightError:  # a shape was guessed wrongly
        return None


def in_own_terms(
    found: Verification, original: InferredModel, result: InferredModel, how: str
) -> Verification:
    """Returns the record of a comparison without some nodes, less the dims and outputs that this added."""
    dims, outputs = {*original.inference.facts.order, *result.inference.facts.order}, set(result.output_names)
    checks = [
        own._replace(
            kind=own.kind + how,
            sizes={name: size for name, size in own.sizes.items() if name in dims},
            uncovered=tuple([name for name in own.uncovered if name in outputs]),
        )
        for own in found.checks
    ]
    return replace(found, checks=tuple(checks))


def is_worth_skipping(node: Node, other: Node) -> bool:
    """Returns whether two paired nodes hold the same weights, or make a size that depends on the data.

    Such a size would be large or empty on the values that stand in for the skipped nodes' outputs.
    """
    pairs = [(a, b) for a, b in zip(node.inputs, other.inputs) if a is not None and b is not None]
    for a, b in (*pairs, *zip(node.outputs, other.outputs)):
        if a.info.shape is None or b.info.shape is None or _numbers(a.info.shape) != _numbers(b.info.shape):
            return False
    weights = [
        (a.const, b.const) for a, b in pairs if a.const is not None and a.const.nbytes >= _WEIGHT_BYTES
    ]
    if weights:
        is_activation = any(a.const is None for a, _ in pairs)
        return is_activation and all(_same_constant(a, b) for a, b in weights)
    read = symbols_of(*[dim for a, _ in pairs for dim in a.info.shape or ()])
    known = read | symbols_of(*[entry for a, _ in pairs if a.info.known for entry in a.info.data or ()])
    return not symbols_of(*[dim for value in node.outputs for dim in value.info.shape or ()]) <= known


def _numbers(shape: Shape) -> list[int | None]:
    return [dim if isinstance(dim, int) else None for dim in shape]


def _shared(ours: Model, theirs: Model) -> Pairs:
    """Pairs nodes of the same op and attributes: by the name of their output, and the rest in order."""
    groups: dict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
    for side, model in enumerate([ours, theirs]):
        for node in model.graph.nodes:
            if not node.graphs and node.outputs and node.output.const is None:
                groups[signature(node, model)][side].append(node)
    pairs: Pairs = []
    for first, second in groups.values():
        named = {node.output.name: node for node in second}
        rest = [node for node in first if node.output.name not in named]
        pairs += [(node, named.pop(node.output.name)) for node in first if node.output.name in named]
        if len(rest) == len(named):
            pairs += zip(rest, named.values())
    return pairs


def signature(node: Node, model: Model) -> Hashable:
    """Returns what is equal for two nodes that compute the same of the same inputs."""
    attributes = [
        (name, v.digest() if isinstance(v, Tensor) else v) for name, v in sorted(node.attrs.items())
    ]
    given = [value is not None for value in node.inputs]
    return node.op, model.opsets.get(node.domain), tuple(attributes), tuple(given), len(node.outputs)


def _take_out(models: tuple[Model, Model], nodes: tuple[Node, Node], same_dims: bool) -> None:
    label = str(nodes[0]).replace('"', "")
    for slot, operands in enumerate(zip(*[node.inputs for node in nodes])):
        if operands[0] is None or operands[1] is None or _same_constant(operands[0].const, operands[1].const):
            continue
        name = _name_free_in(models, f"input {slot} of {label}")
        for model, operand in zip(models, operands):
            assert operand is not None
            copy = Node("Identity", [operand], [Value(name)])  # the operand may be a port, and keeps its name
            model.graph.nodes.append(copy)
            model.graph.add_output(copy.output, name)
    for slot, outputs in enumerate(zip(*[node.outputs for node in nodes])):
        if not any(value.uses for value in outputs):
            continue
        name = _name_free_in(models, f"output {slot} of {label}")
        infos = [_likely_info(*side) for side in zip(models, nodes, outputs)]
        for model, output, info in zip(models, outputs, infos):
            given = Value(name)
            given.info = infos[0] if same_dims else info
            given.declared = Declared(given.info.dtype, None, given.info.container)
            output.replace_with(given)
            model.graph.inputs.append(given)


def _same_constant(a: Tensor | None, b: Tensor | None) -> bool:
    if a is None or b is None or (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    place = _place_in_file(a)
    return a is b or (place is not None and place == _place_in_file(b)) or a.digest() == b.digest()


def _place_in_file(tensor: Tensor) -> tuple[Path, int] | None:
    span = tensor.content()
    if isinstance(span, Span) and isinstance(span.source, SourceFile) and span.source.is_unchanged():
        return span.source.path, span.offset
    return None


def _name_free_in(models: tuple[Model, Model], name: str) -> str:
    while any(name in model.names for model in models):
        name += "'"
    for model in models:
        model.names.add(name)
    return name


def _likely_info(model: Model, node: Node, output: Value) -> Info:
    """Returns what is known of an output. What is not known is taken to be as in the node's first input."""
    first = next((value.info for value in node.inputs if value is not None), Info())
    stated = [port.declared for port in model.graph.ports if port.name == output.name and port.declared]
    dtype = output.info.dtype or (stated[0].dtype if stated else 0) or first.dtype or dtypes.FLOAT
    shape = first.shape if output.info.shape is None else output.info.shape
    return Info(dtype, shape, container=output.info.container)


def _inferred(model: Model, gone: list[Node]) -> InferredModel:
    graph = model.graph
    for node in gone:
        node.unlink()
    taken_out = set(gone)
    graph.nodes = [node for node in graph.nodes if node not in taken_out]
    for port in graph.ports:
        port.declared = port.declared and port.declared._replace(dims=None)
    model.tidy()
    return InferredModel(model, infer(model, {value.name: value.info.shape for value in graph.inputs}))
