"""Brings a model to the form that the passes expect, with the same results."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ..builder import Builder, branch_nodes
from ..graph import Graph, Model, Node, dtypes
from ..inference import Inference, taken_branch
from ..onnx_file import inline_functions
from ..ops import has_trait, inputs_holding


def prepare(model: Model, asked: Collection[str]) -> list[str]:
    """Returns the inputs with a default that became constants, since sizes depend on them."""
    inline_functions(model)
    graph = model.graph
    frozen = [
        value
        for value in graph.inputs
        if value.default is not None
        and value.name not in asked
        and len(value.default.shape) < 2
        and (value.default.dtype == dtypes.INT64 or any(_is_setting(node, value) for node in value.uses))
    ]
    for value in frozen:
        value.const, value.default = value.default, None
    graph.inputs = [value for value in graph.inputs if value.const is None]
    graph.initializers += frozen
    return [value.name for value in frozen]


def _is_setting(node: Node, value: object) -> bool:
    return any(node.inputs[index] is value for index in inputs_holding(node, "ratio"))


def _draws_from_nothing(node: Node) -> bool:
    return not node.inputs and has_trait(node, "random")


def expose(inference: Inference) -> bool:
    """Inlines the decided Ifs, and gives noise an input for its shape. Returns whether there were any."""
    graph = inference.model.graph
    if not any(
        _draws_from_nothing(node) or (node.op == "If" and taken_branch(node)) for node in graph.walk()
    ):
        return False
    _expose(Builder(inference, graph), graph)
    inference.model.tidy()
    return True


def _expose(build: Builder, graph: Graph) -> None:
    pending = graph.take_nodes()[::-1]
    while pending:
        node = pending.pop()
        if node.op == "If" and (branch := taken_branch(node)):
            pending += branch_nodes(build, node, branch)[::-1]
            continue
        if _draws_from_nothing(node):
            node.set_inputs([build.full(node.attrs["shape"], np.zeros((), np.float32))])
            node.set_attrs(shape=None, dtype=node.output.info.dtype)
            node.op += "Like"
        for inner in node.graphs.values():
            _expose(build.inside(inner), inner)
        build.keep(node, infer=False)
