"""Takes chance out of a model.

A seed would not do, since each row must get the same draw in any batch. So each draw gets one fixed outcome.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..graph import Graph, Model, Node, Tensor, Value, dtypes
from ..onnx_file import inline_functions
from ..ops import has_trait
from .records import InferredModel, of_ops

DRAWS_NOTE = "the model draws random numbers; each draw was given one fixed value on both sides"

_UNIFORM_DRAW = 0.6
_NORMAL_DRAW = 0.25


def all_nodes(model: Model) -> Iterator[Node]:
    """Yields the nodes of the graph, of its subgraphs and of the local functions."""
    for graph in (model.graph, *[function.body for function in model.functions.values()]):
        yield from graph.walk()


def has_draws(model: Model) -> bool:
    return any(map(_draws, of_ops(all_nodes(model), _may_draw)))


def _may_draw(node: Node) -> bool:
    return has_trait(node, "random") or node.op == "Dropout"


def _draws(node: Node) -> bool:
    training = node.optional_input(2) if node.op == "Dropout" else None
    return has_trait(node, "random") or (training is not None and training.info.data != (0,))


def without_draws(subject: InferredModel) -> InferredModel:
    """Returns the model with a fixed outcome for each draw."""
    if not has_draws(subject.model):
        return subject
    model = subject.model.copy()
    fix_draws(model)
    return InferredModel(model, subject.inference)


def fix_draws(model: Model) -> None:
    inline_functions(model)
    drawing = set(filter(_draws, of_ops(model.graph.walk(), _may_draw)))
    graphs = [model.graph] if drawing else []
    for graph in graphs:
        for node in graph.take_nodes():
            graphs += node.graphs.values()
            if node in drawing:
                _fix(node, graph, model)
            else:
                graph.nodes.append(node)


def _fix(node: Node, graph: Graph, model: Model) -> None:
    """Appends to the graph what stands for the node."""

    def add(op: str, *inputs: Value | None, **attrs: object) -> Value:
        graph.nodes.append(Node(op, inputs, [Value(model.fresh_name("drawn"))], attrs))
        return graph.nodes[-1].output

    def constant(content: object, dtype: type = np.float32) -> Value:
        graph.initializers.append(Value(model.fresh_name("draw"), Tensor.of(np.array(content, dtype))))
        return graph.initializers[-1]

    def become(op: str, *inputs: Value, **attrs: object) -> None:
        node.op, node.attrs, node.origin = op, attrs, None
        node.set_inputs(inputs)

    get = node.attrs.get
    match node.op:
        case "RandomNormal" | "RandomNormalLike":
            node.set_attrs(mean=get("mean", 0.0) + _NORMAL_DRAW * get("scale", 1.0), scale=1e-30)
        case "RandomUniform" | "RandomUniformLike":
            number = (1 - _UNIFORM_DRAW) * get("low", 0.0) + _UNIFORM_DRAW * get("high", 1.0)
            node.set_attrs(low=number, high=number)
        case "Bernoulli":
            hit = add("Greater", add("Cast", node.input(0), to=dtypes.FLOAT), constant(_UNIFORM_DRAW))
            become("Cast", hit, to=get("dtype", node.input(0).info.dtype or dtypes.FLOAT))
        case "Multinomial":
            likeliest = add("ArgMax", node.input(0), axis=1)
            drawn = add("Tile", likeliest, constant([1, get("sample_size", 1)], np.int64))
            become("Cast", drawn, to=get("dtype", dtypes.INT32))
        case "Dropout":  # it keeps every element, and scales it as in training
            given = node.optional_input(1)
            ratio = constant(0.5) if given is None else add("Cast", given, to=dtypes.FLOAT)
            kept = add("Sub", constant(1), add("Mul", ratio, add("Cast", node.input(2), to=dtypes.FLOAT)))
            kept = add("Cast", kept, to=node.input(0).info.dtype or dtypes.FLOAT)
            node.set_inputs([add("Div", node.input(0), kept)])
    graph.nodes.append(node)
