"""Takes the nodes that two models share out of both, so that they need not run.

A node with the same op, attributes and constants gives the same outputs for the same inputs. So its inputs
become outputs of the model, to be compared, and its outputs become inputs, which both models are given alike.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from ..dims import symbols_of
from ..errors import ShapewrightError
from ..graph import Declared, Info, Model, Node, Value, dtypes
from ..inference import infer
from .layers import Pairs, paired_nodes, shared_layers
from .ports import Ports
from .records import InferredModel, Verification
from .sameness import Sameness, ValuePair, look_alike

LAYER_BY_LAYER = ", layer by layer"


def without_shared(
    original: InferredModel, result: InferredModel, wanted: Callable[[Node], bool], *, layers: bool = False
) -> tuple[InferredModel, InferredModel] | None:
    """Returns both models without the shared nodes that are `wanted`, or None if there are none.

    With `layers`, their shared layers go too. So does a shared node that reads an output of theirs whose
    shape is not known.
    """
    ours, theirs = original.model.copy(), result.model.copy()
    heavy = dict(shared_layers(ours, theirs) if layers else ())
    taken = {*heavy, *heavy.values()}
    counterparts = dict(paired_nodes(ours, theirs, lambda node: node not in taken)) | heavy
    pairs: Pairs = []
    unknown: set[Value] = set()
    for node in ours.graph.nodes:
        other = counterparts.get(node)
        if other is None:
            continue
        is_wanted = (node in heavy or wanted(node)) and (not layers or _look_alike(node, other))
        if is_wanted or not unknown.isdisjoint(node.inputs):
            pairs.append((node, other))
            unknown.update(v for v in node.outputs if v.info.shape is None or not v.info.dtype)
    if not pairs:
        return None
    models, same_dims = (ours, theirs), original.shapes == result.shapes
    given = [own for pair in pairs for own in _stand_ins(models, pair, same_dims)]
    positions = {value.name: k for k, value in enumerate(result.model.graph.feeds)}
    feeds = theirs.graph.feeds
    inputs = [feeds[positions[value.name]] for _, value in Ports(original, result).inputs]
    are_same = Sameness(ours, theirs, [*zip(ours.graph.feeds, inputs), *given])
    differing = {
        (a, b): f"input {slot} of {_label(node)}"
        for node, other in pairs
        for slot, (a, b) in enumerate(zip(node.inputs, other.inputs))
        if a is not None and b is not None and not are_same(a, b)
    }
    _hand_out(models, differing | {pair: f"{pair[0].name} on the way" for pair in are_same.assumed})
    for side, model in enumerate(models):
        _remove(model, {pair[side] for pair in pairs})
    for a, b in given:
        if a.uses or b.uses:
            ours.graph.inputs.append(a)
            theirs.graph.inputs.append(b)
    try:
        return _inferred(ours), _inferred(theirs)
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


def makes_a_size(node: Node) -> bool:
    """Returns whether the node makes a size that depends on the data.

    Such a size would be large or empty on the values that stand in for the outputs of layers.
    """
    inputs = [value for value in node.inputs if value is not None]
    if node.output.info.shape in [value.info.shape for value in inputs] and len(node.outputs) == 1:
        return False
    read = symbols_of(*[dim for a in inputs for dim in a.info.shape or ()])
    known = read | symbols_of(*[entry for a in inputs if a.info.known for entry in a.info.data or ()])
    return not symbols_of(*[dim for value in node.outputs for dim in value.info.shape or ()]) <= known


def _look_alike(node: Node, other: Node) -> bool:
    pairs = [*zip(node.inputs, other.inputs), *zip(node.outputs, other.outputs)]
    return all(look_alike(a, b) for a, b in pairs if a is not None and b is not None)


def _label(node: Node) -> str:
    return str(node).replace('"', "")


def _stand_ins(models: tuple[Model, Model], nodes: tuple[Node, Node], same_dims: bool) -> Iterator[ValuePair]:
    """Yields new values, which it puts in the place of the nodes' outputs."""
    for slot, outputs in enumerate(zip(*[node.outputs for node in nodes])):
        if not any(value.uses for value in outputs):
            continue
        name = _name_free_in(models, f"output {slot} of {_label(nodes[0])}")
        infos = [_likely_info(*side) for side in zip(models, nodes, outputs)]
        pair = Value(name), Value(name)
        for output, given, info in zip(outputs, pair, infos):
            given.info = infos[0] if same_dims else info
            given.declared = Declared(given.info.dtype, None, given.info.container)
            output.replace_with(given)
        yield pair


def _hand_out(models: tuple[Model, Model], labels: Mapping[ValuePair, str]) -> None:
    """Makes each pair of values an output of the models."""
    names = [_name_free_in(models, label) for label in labels.values()]
    for side, graph in enumerate([model.graph for model in models]):
        # The value may be a port, and keeps its name.
        copies = [Node("Identity", [pair[side]], [Value(name)]) for pair, name in zip(labels, names)]
        graph.nodes += copies
        graph.sink.set_inputs([*graph.sink.inputs, *[node.output for node in copies]])
        graph.ports += map(Value, names)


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


def _remove(model: Model, gone: set[Node]) -> None:
    graph = model.graph
    for node in gone:
        node.unlink()
    graph.nodes = [node for node in graph.nodes if node not in gone]
    for port in graph.ports:
        port.declared = port.declared and port.declared._replace(dims=None)
    model.tidy()


def _inferred(model: Model) -> InferredModel:
    return InferredModel(model, infer(model, {value.name: value.info.shape for value in model.graph.inputs}))
