"""Chains of Reshape, Flatten, Squeeze, Unsqueeze and Transpose."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ...builder.editing import made_by, sole_producer
from ...builder.emitter import is_static
from ...dims import Shape, divide_exactly
from ...graph import Node, Value, dtypes
from ...ops.elementwise import ARITHMETIC, COMPARISONS, UNARY
from ...ops.layout import REGROUPING
from ...ops.reductions import REDUCTIONS, reduced_axes
from ..fusable import masks_attention
from ..rewrite_builder import PLACEHOLDER, RewriteBuilder
from ..table import rewrite
from ..views import Step, perm_of, scatters, spellings, step_of, view_of
from .activations import ends_gelu

LAYOUT = (*sorted(REGROUPING), "Transpose")

_POINTWISE = frozenset([*UNARY, *ARITHMETIC, *COMPARISONS, "Cast", "Clip"])
_REDUCING = (*REDUCTIONS, "ArgMax", "ArgMin")
_MAX_CHAIN = 8
_LOW_RANK = 4
_LARGE = 4096


class _Cost(NamedTuple):
    nodes: int
    transposes: int
    rank: int
    """Of its largest Transpose."""


def _cost(steps: Sequence[Step]) -> _Cost:
    # Runtimes match attention by its Reshape and Transpose of rank 4, so a pair is not lowered further.
    transposes, rank = 0, _LOW_RANK if len(steps) < 3 else 0
    for _, perm in steps:
        if perm is not None:
            transposes, rank = transposes + 1, max(rank, len(perm))
    return _Cost(len(steps), transposes, rank)


def _scatters(steps: Sequence[Step]) -> bool:
    """Returns whether a step copies a large tensor element by element, which is slower than two others."""
    shapes = [step.shape for step in steps if step.perm and scatters(step.perm)]
    return any(math.prod(dim for dim in shape if isinstance(dim, int)) >= _LARGE for shape in shapes)


def _may_be_idle(source: Shape, shape: Shape, transposes: bool) -> bool:
    """Whether a step by itself may have a shorter form."""
    return source == shape or (transposes and 1 in source)


@lru_cache(maxsize=4096)
def _shorter(shapes: tuple[Shape, ...], steps: tuple[Step, ...], dying: int) -> list[tuple[int, list[Step]]]:
    """Better ways to the end of a chain whose last `dying` steps serve nothing else, each with its start."""
    found, (shape, perm) = [], steps[-1]
    for start in range(len(steps)):
        if start == len(steps) - 1 and not _may_be_idle(shapes[start], shape, perm is not None):
            break
        view = view_of(shapes[start], steps[start:])
        replaced = steps[max(start, len(steps) - dying) :]
        old = _cost(replaced)
        for chain in spellings(shapes[start], view, shape) if view else ():
            new = _cost(chain)
            if _scatters(chain) and not _scatters(replaced):
                continue
            # At an equal cost, a chain that starts earlier may leave the shared steps without a use.
            if new.transposes <= old.transposes and (
                new < old or (new == old and start < len(steps) - dying)
            ):
                ends_alike = bool(chain) and (chain[-1].perm is None) == (perm is None)
                found.append(((new.nodes - old.nodes, new[1:], not ends_alike, start), start, chain))
    return [(start, chain) for _, start, chain in sorted(found, key=lambda option: option[0])]


def _chain(last: Node) -> tuple[list[Node], int]:
    """The layout nodes that lead to `last`, and how many at the end serve nothing else."""
    chain, dying = [last], 1
    while len(chain) < _MAX_CHAIN and (node := made_by(chain[-1].inputs[0], *LAYOUT)):
        if node.input(0).info.shape is None or node.output.info.shape is None:
            break
        dying += dying == len(chain) and len(node.output.uses) == 1
        chain.append(node)
    return chain[::-1], dying


def _options(chain: list[Node], dying: int) -> list[tuple[int, list[Step]]]:
    return _shorter(tuple([node.input(0).info.dims for node in chain]), tuple(map(step_of, chain)), dying)


def _follow(build: RewriteBuilder, x: Value, steps: Sequence[Step]) -> Value:
    for shape, perm in steps:
        x = build.reshape(x, shape) if perm is None else build.transpose(x, perm)
    return x


def _computed_targets(build: RewriteBuilder, source: Shape, steps: Sequence[Step]) -> int | None:
    """How many of the steps need sizes at run time. None if one cannot be written at all."""
    count = 0
    for shape, perm in steps:
        if perm is None and not build.regrouping(source, shape).is_free:
            if not build.can_reshape(source, shape):
                return None
            count += 1
        source = shape
    return count


def _is_worth_respelling(shared: list[Node], replaced: list[Node], steps: list[Step]) -> bool:
    """Returns whether as many steps as before gain anything. `shared` holds the nodes that they bypass.

    Some converters take a Transpose or a Squeeze, and fail on the Reshape that does the same.
    """
    if shared and all(user.op in LAYOUT for user in shared[-1].output.uses):
        return True  # that node goes, once its other readers have bypassed it too
    old, new = _cost(list(map(step_of, replaced))), _cost(steps)
    if new.transposes < old.transposes:
        return new.transposes > 0
    return old.rank > _LOW_RANK or not any(node.op == "Squeeze" for node in replaced)


@rewrite(*LAYOUT)
def collapse_chain(build: RewriteBuilder, node: Node) -> Value | None:
    """A chain is at most Reshape, Transpose, Reshape, where axes that move together are one axis."""
    x = node.input(0)
    if not made_by(x, *LAYOUT) and not _may_be_idle(
        x.info.dims, node.output.info.dims, node.op == "Transpose"
    ):
        return None
    chain, dying = _chain(node)
    if len(chain) == 2 and chain[0].op == node.op == "Unsqueeze" and masks_attention(node.output):
        return None
    for start, steps in _options(chain, dying):
        x, replaced = chain[start].input(0), chain[max(start, len(chain) - dying) :]
        old_steps = list(map(step_of, replaced))
        computed = _computed_targets(build, x.info.dims, steps)
        if computed is None:
            continue
        if len(steps) == len(replaced) and not _is_worth_respelling(
            chain[start : -len(replaced)], replaced, steps
        ):
            continue
        is_minor = (
            computed and _cost(steps)[:2] == _cost(old_steps)[:2] and _cost(old_steps).rank <= _LOW_RANK
        )
        if is_minor and computed > (_computed_targets(build, replaced[0].input(0).info.dims, old_steps) or 0):
            continue
        return _follow(build, x, steps)
    return None


@rewrite("Reshape")
def name_the_target(build: RewriteBuilder, node: Node) -> Value | None:
    """A Reshape needs no target from data if the shape of its result is known without it."""
    target = node.optional_input(1)
    if target is None or target.const is not None or made_by(target, PLACEHOLDER):
        return None
    return build.reshape(node.input(0), node.output.info.dims)


def _pointwise_operand(node: Node | None) -> Value | None:
    """The one tensor that a pointwise node reads besides scalars, if nothing else reads its result."""
    if node is None or node.op not in _POINTWISE or len(node.output.uses) != 1 or ends_gelu(node):
        return None
    tensors = {value for value in node.inputs if value is not None and value.info.shape != ()}
    return tensors.pop() if len(tensors) == 1 else None


@rewrite(*LAYOUT, after=_POINTWISE)
def collapse_across_pointwise(build: RewriteBuilder, node: Node) -> Value | None:
    """g(f(h(x))) == f(g(h(x))) for layout ops g and h and a pointwise f, where g and h then shorten."""
    between, x = list[tuple[Node, Value]](), node.input(0)
    while len(between) < _MAX_CHAIN and x.producer and (operand := _pointwise_operand(x.producer)):
        between.append((x.producer, operand))
        x = operand
    inner = sole_producer(x, *LAYOUT) if between else None
    if inner is None:
        return None
    chain, dying = _chain(inner)
    chain = [*chain[-dying:], node]
    for start, steps in _options(chain, len(chain)):
        x = chain[start].input(0)
        is_shorter = start < dying and len(steps) < len(chain) - start
        if (
            is_shorter
            and steps[-1:] != [Step(())]
            and _computed_targets(build, x.info.dims, steps) is not None
        ):
            x = _follow(build, x, steps)
            for step, operand in reversed(between):
                x = build.like(step, *[x if value is operand else value for value in step.inputs])
            return x
    return None


@rewrite(*REGROUPING, after=_REDUCING)
def keep_reduced_axes(build: RewriteBuilder, node: Node) -> Value | None:
    """A reduction that is then given back its axes, or rid of them, can do that itself."""
    reduction = sole_producer(node.input(0), *_REDUCING)
    if reduction is None:
        return None
    dims, keeps = reduction.input(0).info.dims, not reduction.attrs.get("keepdims", 1)
    axes = reduced_axes(build.inference.call(reduction), len(dims))
    shape = tuple([1 if axis in axes else dim for axis, dim in enumerate(dims) if keeps or axis not in axes])
    return build.like(reduction, keepdims=int(keeps)) if shape == node.output.info.dims else None


@rewrite("Transpose", after=["Softmax", "LogSoftmax"])
def softmax_in_place(build: RewriteBuilder, node: Node) -> Value | None:
    """Softmax between a Transpose and its inverse is a Softmax along another axis."""
    softmax = sole_producer(node.input(0), "Softmax", "LogSoftmax")
    inner = softmax and sole_producer(softmax.input(0), "Transpose")
    if softmax is None or inner is None or build.model.opset < 13:
        return None
    perm = perm_of(inner)
    if [perm[axis] for axis in perm_of(node)] != sorted(perm):
        return None
    return build.like(softmax, inner.input(0), axis=perm[softmax.attrs.get("axis", -1)])


@rewrite("Reshape", after=["Transpose"])
def shuffle_pixels(build: RewriteBuilder, node: Node) -> Value | None:
    """DepthToSpace and SpaceToDepth are defined as these Reshape, Transpose, Reshape chains of rank 6."""
    if node.output.info.rank != 4 or node.output.info.dtype != dtypes.FLOAT or build.model.opset < 11:
        return None
    chain, dying = _chain(node)
    for start in range(len(chain) - dying, len(chain) - 1):
        x, shape = chain[start].input(0), node.output.info.dims
        if x.info.rank != 4 or not is_static([shape[1], x.info.dims[1]]) or shape[1] == x.info.dims[1]:
            continue
        view = view_of(x.info.dims, list(map(step_of, chain[start:])))
        for op, settings, definition in _shuffles(x.info.dims, shape):
            if view is not None and view == view_of(x.info.dims, definition):
                return build.op(op, x, **settings)
    return None


def _shuffles(source: Shape, shape: Shape) -> Iterator[tuple[str, dict[str, Any], list[Step]]]:
    deep, wide = (source, shape) if divide_exactly(source[1], shape[1]) else (shape, source)
    (n, depth, h, w), c = deep, wide[1]
    block = math.isqrt(depth // c) if isinstance(depth, int) and isinstance(c, int) and c else 0
    if wide != (n, c, h * block, w * block) or depth != c * block * block:
        return
    tiles = n, c, h, block, w, block
    if source == wide:
        yield "SpaceToDepth", {"blocksize": block}, [Step(tiles), Step(deep, (0, 3, 5, 1, 2, 4))]
        return
    for mode, split, perm in (
        ("DCR", (n, block, block, c, h, w), (0, 3, 4, 1, 5, 2)),
        ("CRD", (n, c, block, block, h, w), (0, 1, 4, 2, 5, 3)),
    ):
        yield "DepthToSpace", {"blocksize": block, "mode": mode}, [Step(split), Step(tiles, perm)]
