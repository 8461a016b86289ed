"""Writes a convolution whose weights differ by row in a form that can take a batch."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial, reduce

import numpy as np

from ...builder import Builder
from ...builder.constants import dense
from ...dims import product
from ...graph import Node, Value, downstream, dtypes
from ...inference import Inference
from ...ops import has_trait

_MOST_TAPS = 81
"""Patches take this many times the memory of the input. A larger kernel runs in a Loop over rows."""


def multiply_row_kernels(inference: Inference, batched: Iterable[Value]) -> list[Node]:
    """Replaces each Conv whose weight depends on a row, as in CondConv or StyleGAN. Returns those."""
    graph = inference.model.graph
    convs = [node for node in graph.nodes if node.op == "Conv" and node.input(1).const is None]
    if not convs:
        return []
    by_row = downstream(graph, batched, lambda node: not has_trait(node, "reads_shape"))
    convs = [node for node in convs if node.input(1) in by_row and _is_small(node)]
    build, replaced = Builder(inference, graph), set(convs)
    for node in graph.take_nodes():
        if node in replaced:
            node.output.replace_with(
                _biased(build, node, _by_experts(build, node) or _as_product(build, node))
            )
            node.unlink()
        else:
            build.keep(node, infer=False)
    inference.model.tidy()
    return convs


def _is_small(conv: Node) -> bool:
    weight = conv.input(1).info.shape
    if weight is None or conv.input(0).info.shape is None or conv.output.info.shape is None:
        return False
    return all(isinstance(size, int) for size in weight) and _taps(conv) <= _MOST_TAPS


def _taps(conv: Node) -> int:
    return math.prod(size for size in conv.input(1).info.dims[2:] if isinstance(size, int))


def _by_experts(build: Builder, conv: Node) -> Value | None:
    """`sum(share * Conv(x, expert))`, if a depthwise weight mixes fewer fixed experts than it has taps.

    A depthwise convolution does less work than making its patches would.
    """
    mix, shape = conv.input(1).producer, conv.input(1).info.dims
    while mix and has_trait(mix, "regroups"):
        mix = mix.input(0).producer
    if mix is None or mix.op != "MatMul" or (experts := dense(mix.input(1))) is None or shape[1] != 1:
        return None
    count = experts.shape[0]
    if experts.shape != (count, product(shape)) or count >= _taps(conv):
        return None
    shares, terms = build.reshape(mix.input(0), (1, count, *[1] * (len(shape) - 2))), []
    for index, expert in enumerate(experts.array().reshape(count, *shape)):
        part = build.op("Conv", conv.input(0), expert, **conv.attrs)
        terms.append(build.op("Mul", part, build.slice(shares, 1, index, index + 1)))
    return reduce(partial(build.op, "Add"), terms)


def _as_product(build: Builder, conv: Node) -> Value:
    """`weights[group, out, taps] @ patches[n, group, taps, positions]`"""
    x, weight = conv.input(0), conv.input(1)
    (count, channels, *sides), (filters, _, *sizes) = x.info.dims, weight.info.dims
    kernel, shape = [size for size in sizes if isinstance(size, int)], conv.output.info.dims
    taps, groups = math.prod(kernel), conv.attrs.get("group", 1)
    if taps > 1 or list(shape[2:]) != sides or any(conv.attrs.get("pads", ())):
        # Each filter of this convolution picks one tap of each window.
        picks = np.eye(taps, dtype=dtypes.to_numpy(x.info.dtype)).reshape(taps, 1, *kernel)
        window = {name: value for name, value in conv.attrs.items() if name != "group"}
        x = build.op("Conv", build.reshape(x, (count * channels, 1, *sides)), picks, **window)
    depth = channels // groups * taps
    patches = build.reshape(x, (count, groups, depth, product(shape[2:])))
    weights = build.reshape(weight, (1, groups, filters // groups, depth))
    return build.reshape(build.op("MatMul", weights, patches), shape)


def _biased(build: Builder, conv: Node, result: Value) -> Value:
    bias, (_, filters, *sides) = conv.optional_input(2), conv.output.info.dims
    if bias is None:
        return result
    return build.op("Add", result, build.reshape(bias, (1, filters, *[1] * len(sides))))
