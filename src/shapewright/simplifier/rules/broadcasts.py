"""Expand, Tile and ConstantOfShape: done as late as possible, and not at all where broadcasting does it."""

from __future__ import annotations

import numpy as np

from ...builder.editing import made_by
from ...builder.evaluation import QUANTIZING
from ...dims import Shape
from ...graph import Node, Value, dtypes
from ...ops.elementwise import ARITHMETIC, COMPARISONS, UNARY
from ...ops.layout import REGROUPING
from ...ops.recurrent import INITIAL_STATES
from ..rewrite_builder import RewriteBuilder
from ..table import Replacement, rewrite

_REPEATING = ("Expand", "ConstantOfShape")
_BROADCASTING = [*ARITHMETIC, *COMPARISONS, "Where"]


def seed_of(build: RewriteBuilder, x: Value) -> Value | None:
    """The value that `x` is a broadcast of."""
    node = x.producer
    if node is None or node.op not in _REPEATING:
        return None
    if node.op == "Expand":
        return node.input(0)
    fill = node.attrs.get("value")
    return build.constant(np.array(0, np.float32) if fill is None else fill.array().reshape(()))


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


@rewrite("Expand")
def shorten_expand(build: RewriteBuilder, node: Node) -> Value | None:
    """An Expand that repeats nothing is a Reshape; Expand(Expand(x)) == Expand(x)."""
    x, shape = node.input(0), node.output.info.dims
    if _padded(x.info.dims, len(shape)) == shape:
        return build.reshape(x, shape)
    seed, inner = seed_of(build, x), made_by(x, *REGROUPING)
    if inner and _padded(inner.input(0).info.dims, x.info.rank) == x.info.dims:
        seed = inner.input(0)
    return seed and build.expand(seed, shape)


@rewrite("Tile")
def tile_as_expand(build: RewriteBuilder, node: Node) -> Value | None:
    """A Tile that repeats only axes of size 1 is an Expand."""
    x, shape = node.input(0), node.output.info.dims
    return build.expand(x, shape) if all(old in (1, new) for old, new in zip(x.info.dims, shape)) else None


def _broadcast(shapes: list[Shape], rank: int) -> Shape | None:
    """The result's shape, if the operands plainly agree."""
    sizes = [{*dims} - {1} for dims in zip(*[_padded(shape, rank) for shape in shapes])]
    return (
        None if any(len(dims) > 1 for dims in sizes) else tuple([dims.pop() if dims else 1 for dims in sizes])
    )


@rewrite(*_BROADCASTING, *UNARY, "Cast", "IsNaN", "IsInf", after=_REPEATING)
def expand_afterwards(build: RewriteBuilder, node: Node) -> Value | None:
    """f(Expand(x), y) == Expand(f(x, y)), and the Expand goes if y has the shape already."""
    for x in node.inputs:
        seed = seed_of(build, x) if x else None
        if x is None or seed is None or build.model.opset < 8 or made_by(seed, *QUANTIZING):
            continue
        inputs = [seed if other is x else other for other in map(node.input, range(len(node.inputs)))]
        shape = node.output.info.dims
        small = _broadcast([other.info.dims for other in inputs], len(shape))
        is_whole = small == shape and max(other.info.rank for other in inputs) == len(shape)
        is_free = len(x.uses) == 1 or all(other.const for other in inputs)
        if is_whole or (small is not None and is_free and _can_expand(node)):
            return build.expand(build.like(node, *inputs), shape)
    return None


def _can_expand(node: Node) -> bool:
    """onnxruntime has no Expand for the rarer types."""
    return dtypes.is_native(node.output.info.dtype)


@rewrite(*REGROUPING, "Transpose", "Slice", "Gather", "Tile", after=_REPEATING)
def rearrange_uniform(build: RewriteBuilder, node: Node) -> Value | None:
    """Any arrangement of one repeated number is that number, repeated."""
    seed = seed_of(build, node.input(0))
    if seed is None or seed.const is None or seed.const.size != 1:
        return None
    return build.full(node.output.info.dims, seed.const.array())


@rewrite("MatMul", after=["Expand"])
def broadcast_in_matmul(build: RewriteBuilder, node: Node) -> Value | None:
    """Expand(a) @ b == a @ b, if b has the leading dims already."""
    for index in 0, 1:
        expand, other = made_by(node.input(index), "Expand"), node.input(1 - index)
        if expand is None or min(expand.input(0).info.rank, other.info.rank) < 2:
            continue
        seed, batch = expand.input(0), node.output.info.dims[:-2]
        if seed.info.dims[-2:] == expand.output.info.dims[-2:] and other.info.dims[:-2] == batch:
            return build.like(node, *((other, seed) if index else (seed, other)))
    return None


@rewrite("LSTM", "GRU", "RNN", after=_REPEATING)
def drop_zero_state(build: RewriteBuilder, node: Node) -> Replacement:
    """LSTM(x, zeros, zeros) == LSTM(x), and likewise GRU and RNN."""
    inputs = list(node.inputs)
    for index in INITIAL_STATES:
        state = node.optional_input(index)
        if state is not None and build.fill(seed_of(build, state)) == 0:
            inputs[index] = None
    if inputs == list(node.inputs):
        return None
    results = dict(zip(node.outputs, build.ops(node.op, len(node.outputs), *inputs, **node.attrs)))
    for old, new in results.items():
        if not old.name:  # an output that was left out stays so
            new.name = ""
    return results
