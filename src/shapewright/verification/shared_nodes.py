"""Takes the nodes that two models share out of both, so that they need not run.

A node with the same op, attributes and constants gives the same outputs for the same inputs. So its inputs
become outputs of the model, to be compared, and its outputs become inputs, which both models are given alike.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable

from ..errors import ShapewrightError
from ..graph import Declared, Info, Model, Node, Tensor, Value, dtypes
from ..inference import infer
from .records import InferredModel

Pairs = list[tuple[Node, Node]]


def is_foreign(node: Node, subject: InferredModel) -> bool:
    """Returns whether a runtime may lack the node's op: it is no standard op, and no local function."""
    is_local = any(key[:2] == (node.domain, node.op_type) for key in subject.model.functions)
    is_standard = not node.domain or node.domain.startswith("ai.onnx")
    return node.op in subject.inference.unknown_ops or not (is_standard or is_local)


def without_shared(
    original: InferredModel, result: InferredModel, wanted: Callable[[Node], bool]
) -> tuple[InferredModel, InferredModel] | None:
    """Returns both models without the `wanted` nodes that they share, or None if they share none.

    A shared node goes too if it reads an output of theirs whose shape is not known.
    """
    ours, theirs = original.model.copy(), result.model.copy()
    counterparts = dict(_shared(ours, theirs))
    pairs: Pairs = []
    unknown: set[Value] = set()
    for node in ours.graph.nodes:
        if node in counterparts and (wanted(node) or not unknown.isdisjoint(node.inputs)):
            pairs.append((node, counterparts[node]))
            unknown.update(
                value for value in node.outputs if value.info.shape is None or not value.info.dtype
            )
    if not pairs:
        return None
    for node, other in pairs:
        _take_out((ours, theirs), (node, other))
    try:
        return _inferred(ours, [node for node, _ in pairs]), _inferred(theirs, [node for _, node in pairs])
    except ShapewrightError:  # a shape was guessed wrongly
        return None


def _shared(ours: Model, theirs: Model) -> Pairs:
    """Pairs nodes of the same op and attributes: by the name of their output, and the rest in order."""
    groups: dict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
    for side, model in enumerate([ours, theirs]):
        for node in model.graph.nodes:
            if not node.graphs and node.outputs and node.output.const is None:
                groups[_signature(node, model)][side].append(node)
    pairs: Pairs = []
    for first, second in groups.values():
        named = {node.output.name: node for node in second}
        rest = [node for node in first if node.output.name not in named]
        pairs += [(node, named.pop(node.output.name)) for node in first if node.output.name in named]
        if len(rest) == len(named):
            pairs += zip(rest, named.values())
    return pairs


def _signature(node: Node, model: Model) -> Hashable:
    attributes = [
        (name, v.digest() if isinstance(v, Tensor) else v) for name, v in sorted(node.attrs.items())
    ]
    given = [value is not None for value in node.inputs]
    return node.op, model.opsets.get(node.domain), tuple(attributes), tuple(given), len(node.outputs)


def _take_out(models: tuple[Model, Model], nodes: tuple[Node, Node]) -> None:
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
        for model, node, output in zip(models, nodes, outputs):
            given = Value(name)
            given.info = _likely_info(model, node, output)
            given.declared = Declared(given.info.dtype, None, given.info.container)
            output.replace_with(given)
            model.graph.inputs.append(given)


def _same_constant(a: Tensor | None, b: Tensor | None) -> bool:
    return a is not None and b is not None and (a is b or a.digest() == b.digest())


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
