"""Runs the layers of a static transformer on a matrix of tokens, where it normalizes after each residual.

Given static tensors of rank 3, onnxruntime fuses such an Add and its LayerNorm into a kernel that takes
several times as long on the CPU. A pinned BERT would be slower than its dynamic source. On a matrix the two
stay apart, and each MatMul and its bias become one Gemm.

A stream is a connected set of nodes that treat all tokens alike. It is flattened whole, or not at all.
"""

from __future__ import annotations

from collections.abc import Container

from ..builder.editing import made_by
from ..builder.emitter import is_static
from ..dialects.matrices import flatten
from ..errors import Refusal
from ..graph import Node, Unknown, Value, dtypes
from ..ops.elementwise import POINTWISE
from ..ops.layout import REGROUPING
from ..ops.reductions import reduced_axes
from .regions import biases, is_projection, is_quantized
from .resolve import runnable
from .rewrite_builder import RewriteBuilder

FLATTEN_RESIDUALS = "flatten-residuals"

_IN_LAYER_NORM = ({"LayerNormalization"}, {"ReduceMean", "Sub"})
"""The ops that read the input of a LayerNorm, as one op and spelled out."""


def flatten_residuals(build: RewriteBuilder) -> list[Node]:
    """Flattens the streams that take fewer nodes so, in subgraphs too. Returns the changed nodes."""
    changed, seeds = [], []
    for node in build.graph.nodes:
        if node.op == "Add" and _reader_ops(node) in _IN_LAYER_NORM:
            seeds.append(node)
        for subgraph in runnable(build, node.graphs.values()) if node.graphs else ():
            changed += flatten_residuals(build.inside(subgraph))
    if not seeds or build.model.opset < 7:
        return changed
    own, seen, chosen = set(build.graph.nodes), set[Node](), set[Node]()
    for seed in seeds:
        if seed not in seen and _is_residual(seed):
            stream = _stream(build, seed, own)
            seen |= stream
            if _is_worth_flattening(stream):
                chosen |= stream
    return changed + _apply(build, chosen) if chosen else changed


def _reader_ops(node: Node) -> set[str]:
    return {user.op for user in node.output.uses}


def _tokens(node: Node) -> list[Value]:
    """Returns the inputs that are not constants."""
    return [x for x in node.inputs if x is not None and x.const is None]


def _holds_tokens(value: Value) -> bool:
    """Returns whether `value` has the static shape `[batch, length, width]`, and is not empty."""
    shape = value.info.shape
    return shape is not None and len(shape) == 3 and is_static(shape) and 0 not in shape


def _is_residual(add: Node) -> bool:
    info = add.output.info
    return info.dtype == dtypes.FLOAT and [x.info.shape for x in _tokens(add)] == [info.shape] * 2


def _stream(build: RewriteBuilder, seed: Node, own: Container[Node]) -> set[Node]:
    stream, reached, met, waiting = set[Node](), set[Value](), {seed}, [seed]
    while waiting:
        node = waiting.pop()
        if node not in own or not _joins(build, node):
            continue
        stream.add(node)
        for value in {*_tokens(node), node.output} - reached:
            reached.add(value)
            unmet = {other for other in (value.producer, *value.uses) if other and other not in met}
            met |= unmet
            waiting += unmet
    return stream


def _joins(build: RewriteBuilder, node: Node) -> bool:
    """Returns whether `node` treats all the tokens of its inputs alike."""
    tokens = _tokens(node)
    if len(node.outputs) != 1 or not tokens or not all(map(_holds_tokens, [node.output, *tokens])):
        return False
    if any(x.info.dims[:2] != node.output.info.dims[:2] for x in tokens):
        return False
    if is_projection(node):
        return True
    has_tables = any(x is not None and x.const is not None and x.info.rank > 1 for x in node.inputs)
    try:
        return not has_tables and _works_on_last_axis(build, node)
    except (Unknown, Refusal):
        return False


def _works_on_last_axis(build: RewriteBuilder, node: Node) -> bool:
    if node.op == "Add":
        # A model that normalizes before each layer has just its last residual fused, so the stream ends here.
        readers = _reader_ops(node)
        return not any(ops < readers for ops in _IN_LAYER_NORM)
    if node.op == "LayerNormalization":
        return node.attrs.get("axis", -1) in (-1, 2) and _tokens(node) == [node.input(0)]
    if node.op == "ReduceMean":
        return reduced_axes(build.inference.call(node), 3) == [2]
    return node.op in POINTWISE


def _is_worth_flattening(stream: set[Node]) -> bool:
    """Returns whether the Gemms save more nodes than the edges take Reshapes, none beside a quantizer."""
    entering = {x for node in stream for x in _tokens(node) if x.producer not in stream}
    leaving = [node.output for node in stream if not node.output.uses.keys() <= stream]
    if any(map(is_quantized, [*entering, *leaving])):
        return False
    added = sum(not made_by(x, *REGROUPING) or not x.uses.keys() <= stream for x in entering)
    added += sum(any(user.op not in REGROUPING for user in x.uses.keys() - stream) for x in leaving)
    return added < sum(node.op == "MatMul" and any(biases(node)) for node in stream)


def _apply(build: RewriteBuilder, stream: set[Node]) -> list[Node]:
    nodes, matrices = build.begin(), dict[Value, Value]()
    untouched = set(nodes) - stream
    for node in nodes:
        if node not in stream:
            build.passed(node)
            continue
        for x in _tokens(node):
            if x not in matrices:
                matrices[x] = build.reshape(x, flatten(x.info.dims, -1))
        node.set_inputs([x and matrices.get(x, x) for x in node.inputs])
        old, new = node.output, Value(build.model.fresh_name(f"{node.output.name}_rows"))
        node.set_outputs([new])
        if node.op == "LayerNormalization":
            build.set(node, axis=-1)
        elif node.op == "ReduceMean":
            build.set(node, axes=(-1 if build.model.opset >= 11 else 1,))
        build.keep(node)
        restored = build.reshape(new, old.info.dims)
        restored.name = old.name
        old.replace_with(restored)
        matrices[restored] = new
    return [node for node in build.graph.nodes if node not in untouched]
