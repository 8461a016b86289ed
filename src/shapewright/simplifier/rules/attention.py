"""Attention: without the copies that exporters put around its products, and in a form that can be fused."""

from __future__ import annotations

import operator

import numpy as np

from ...builder.editing import made_by, orders, sole_producer
from ...builder.emitter import is_static
from ...dims import Dim, Shape, product
from ...dims.factors import quotient
from ...graph import Node, Value, dtypes
from ...ops.layout import REGROUPING
from ..fusable import has_fusable_scores, is_like_bert, is_like_whisper, masks_attention
from ..regions import typical_size
from ..rewrite_builder import RewriteBuilder
from ..table import Replacement, rewrite
from ..views import Step, perm_of, step_of, view_of
from .arithmetic import scaling
from .layout import LAYOUT

_MAX_STEPS = 5
_ABSORBING = -1e38
"""No score changes a number this low by being added to it."""


@rewrite("MatMul", after=["Where"])
def clear_rows_last(build: RewriteBuilder, node: Node) -> Value | None:
    """Where(IsNaN(p), 0, p) @ v == Where(IsNaN(sum(p)), 0, p @ v), where p is a Softmax with long rows.

    PyTorch clears in that way the rows that a mask hides whole. A Softmax's row is all NaN or has none.
    """
    where = sole_producer(node.input(0), "Where")
    test = where and sole_producer(where.input(0), "IsNaN")
    if where is None or test is None or where.inputs[2] is not test.inputs[0]:
        return None
    zero, weights = where.input(1), where.input(2)
    softmax, rank = made_by(weights, "Softmax"), weights.info.rank
    if softmax is None or softmax.attrs.get("axis", -1) not in (-1, rank - 1) or build.model.opset < 13:
        return None
    if build.fill(zero) != 0 or zero.info.dims not in ((), (1,)) or min(rank, node.input(1).info.rank) < 2:
        return None
    length = weights.info.dims[-1]
    if weights.info.dtype != dtypes.FLOAT or has_fusable_scores(softmax):
        return None
    if isinstance(length, int) and length <= 2 * typical_size(node.output.info.dims[-1:]):
        return None
    # onnxruntime 1.21 does not reduce an empty tensor along a negative axis.
    is_hidden = build.like(test, build.op("ReduceSum", weights, axes=(rank - 1,)))
    return build.like(where, is_hidden, zero, build.like(node, weights))


@rewrite("MatMul", after=[*LAYOUT, "Mul", "Div"])
def group_queries(build: RewriteBuilder, node: Node) -> Value | None:
    """q @ repeat_heads(k) == q @ k, where the heads that share a k are more rows of q.

    Grouped-query attention otherwise copies its whole cache of keys and values for each token.
    """
    steps, scale, x = list[Step](), 1.0, node.input(1)
    for _ in range(_MAX_STEPS):
        if step := sole_producer(x, *LAYOUT):
            steps.insert(0, step_of(step))
            x = step.input(0)
        elif scaled := scaling(sole_producer(x, "Mul", "Div")):
            x, scale = scaled[0], scale * scaled[1]
        else:
            break
    expand = sole_producer(x, "Expand")
    if (
        expand is None
        or not steps
        or node.input(1).info.rank < 3
        or (scale != 1 and not build.may_round(node))
    ):
        return None
    queries, (*lead, rows, columns) = node.input(0), steps[-1].shape
    group = _group_size(expand, rows * columns)
    groups = quotient(lead[-1], group) if group else None
    if groups is None or group is None or queries.info.dims[:-2] != tuple(lead):
        return None
    shared = _unrepeated(build, expand, steps, (*lead[:-1], groups))
    if shared is None:
        return None
    own = scaling(sole_producer(queries, "Mul", "Div"))
    if own and build.may_round(node):
        queries, scale = own[0], scale * own[1]
    queries = build.reshape(queries, (*lead[:-1], groups, group * queries.info.dims[-2], rows))
    if scale != 1:  # right before a MatMul, runtimes make it part of that
        queries = build.op("Mul", queries, np.array(scale, dtypes.to_numpy(node.output.info.dtype)))
    return build.reshape(build.like(node, queries, shared), node.output.info.dims)


def _group_size(expand: Node, matrix_size: Dim) -> int | None:
    """Returns how often `expand` repeats each whole matrix, if it does nothing else."""
    old, new = expand.input(0).info.dims, expand.output.info.dims
    axes = [axis for axis, (a, b) in enumerate(zip(old, new)) if a != b]
    if len(old) != len(new) or len(axes) != 1 or product(new[axes[0] + 1 :]) != matrix_size:
        return None
    times = new[axes[0]]
    return times if isinstance(times, int) and old[axes[0]] == 1 and times > 1 else None


def _unrepeated(build: RewriteBuilder, expand: Node, steps: list[Step], lead: Shape) -> Value | None:
    """Returns the matrices that `steps` make of the Expand, each only once."""
    source, (*heads, rows, columns) = expand.output.info.dims, steps[-1].shape
    view, last = view_of(source, steps), len(heads)
    if view is None:
        return None
    if len(view.sizes) < 2:
        return build.reshape(expand.input(0), (*lead, rows, columns))
    swap = (*range(last), last + 1, last)
    if view != view_of(source, [Step((*heads, columns, rows)), Step(steps[-1].shape, swap)]):
        return None
    return build.transpose(build.reshape(expand.input(0), (*lead, columns, rows)), swap)


@rewrite(*REGROUPING, after=["MatMul"])
def keep_batch_axes(build: RewriteBuilder, node: Node) -> Value | None:
    """(a.reshape(-1, m, k) @ b.reshape(-1, k, n)).reshape(*batch, m, n) == a @ b"""
    matmul = sole_producer(node.input(0), "MatMul")
    if matmul is None or node.output.info.rank != 4 or matmul.output.info.rank != 3:
        return None
    operands, (*batch, rows, columns) = list(map(matmul.input, (0, 1))), node.output.info.dims
    if matmul.output.info.dims != (product(batch), rows, columns):
        return None
    for x in operands:
        if not sole_producer(x, *REGROUPING) or x.info.rank != 3 or x.info.dims[0] != product(batch):
            return None
    sources = [x.producer.input(0).info.dims for x in operands if x.producer]
    shapes = [(*batch, *x.info.dims[1:]) for x in operands]
    if not any(map(operator.eq, sources, shapes)):
        return None
    return build.like(matmul, *map(build.reshape, operands, shapes))


@rewrite("Split", after=["Transpose"])
def split_heads_in_place(build: RewriteBuilder, node: Node) -> Replacement:
    """qkv.transpose(2, 0, 3, ...).unbind(0) == qkv with axes 2 and 3 as one, transposed and split by heads.

    That spares the Squeezes, and a Transpose of rank 5, which a runtime may turn into three slow ones.
    """
    transpose = sole_producer(node.input(0), "Transpose")
    reshape = transpose and sole_producer(transpose.input(0), "Reshape")
    if transpose is None or reshape is None or transpose.output.info.rank != 5 or node.attrs.get("axis", 0):
        return None
    (parts, *rest), dims = perm_of(transpose), reshape.output.info.dims
    if parts == 4 or not is_static(dims[parts : parts + 2]) or dims[parts] != len(node.outputs):
        return None
    shape, squeezes = transpose.output.info.dims[1:], [user for part in node.outputs for user in part.uses]
    if any(len(part.uses) != 1 or part.info.dims[0] != 1 for part in node.outputs):
        return None
    if any(user.op not in REGROUPING or user not in build.waiting for user in squeezes):
        return None
    if any(user.output.info.dims != shape for user in squeezes):
        return None
    heads = dims[parts + 1]
    merged = build.reshape(reshape.input(0), (*dims[:parts], dims[parts] * heads, *dims[parts + 2 :]))
    moved = build.transpose(merged, [axis - (axis > parts) for axis in rest])
    pieces = build.ops(
        "Split", len(squeezes), moved, axis=rest.index(parts + 1), split=(heads,) * len(squeezes)
    )
    return {user.output: piece for user, piece in zip(squeezes, pieces)}


@rewrite("MatMul", after=["Mul"])
def scale_scores_once(build: RewriteBuilder, node: Node) -> Value | None:
    """(q*a) @ (k*b) == (q @ k) * (a*b), with the one scale where a fused attention expects it."""
    queries, keys = (scaling(sole_producer(x, "Mul")) for x in node.inputs)
    if queries is None or keys is None:
        return None
    scale, dtype = queries[1] * keys[1], dtypes.to_numpy(node.output.info.dtype)
    if is_like_bert(node):  # a Mul would be taken for that of the mask
        return build.op("Div", build.like(node, queries[0], keys[0]), np.array(1 / scale, dtype))
    if is_like_whisper(node):
        return build.like(node, build.op("Mul", queries[0], np.array(scale, dtype)), keys[0])
    return None


@rewrite("Where", after=["Sub"])
def multiply_mask(build: RewriteBuilder, node: Node) -> Value | None:
    """Where(1 - m, low, 1 - m) == (1 - (m == 1)) * low, which a fused attention takes for a padding mask."""
    truth, low, sub = sole_producer(node.input(0), "Cast"), node.input(1), made_by(node.input(2), "Sub")
    if truth is None or sub is None or truth.input(0) is not sub.output or not masks_attention(node.output):
        return None
    cast, fill, one = made_by(sub.input(1), "Cast"), build.fill(low), sub.input(0)
    spread = cast and made_by(cast.input(0), "Unsqueeze")
    if cast is None or spread is None or fill is None or not np.isfinite(fill) or build.fill(one) != 1:
        return None
    mask = (made_by(spread.input(0), "Unsqueeze") or spread).input(0)
    is_plain = mask.info.dims == node.output.info.dims[::3] and cast.output.info.dims == node.output.info.dims
    if not is_plain or mask.info.dtype != dtypes.INT64 or build.model.opset < 9:
        return None
    kept = build.op("Unsqueeze", build.op("Equal", mask, build.scalar(1)), axes=(1,))
    kept = build.like(cast, build.op("Unsqueeze", kept, axes=(2,)))
    return build.op("Mul", build.op("Sub", one, kept), low)


@rewrite("Softmax", after=["Where", "Add"])
def add_mask(build: RewriteBuilder, node: Node) -> Value | None:
    """Softmax(Where(m, lowest, scores)) == Softmax(scores + Where(m, lowest, 0)), where m is the smaller.

    A second mask that is added after the Where, as in GPT-2, joins the first.
    """
    where, second = _masked_scores(node.input(0))
    if where is None or where.output.info.dtype != dtypes.FLOAT:
        return None
    mask, *choices = map(where.input, range(3))
    for scores, low in choices, choices[::-1]:
        fill, scaled = build.fill(low), scaling(scores.producer)
        is_attention = made_by(scaled[0] if scaled else scores, "MatMul") and _weighs_values(node)
        if fill is None or not fill <= _ABSORBING or not is_attention or low.info.rank > mask.info.rank:
            continue
        if typical_size(mask.info.dims) < typical_size(scores.info.dims) and low.info.dims in ((), (1,)):
            zero = np.array(0, np.float32)
            bias = build.like(where, mask, *[zero if x is scores else x for x in choices])
            bias = build.op("Add", bias, second) if second else bias
            return build.like(node, build.op("Add", scores, bias))
    return None


def _masked_scores(x: Value) -> tuple[Node | None, Value | None]:
    """Returns the Where that makes `x`, and the smaller tensor that is added to its result, if any."""
    add = sole_producer(x, "Add")
    for masked, other in orders(add) if add else ():
        where = sole_producer(masked, "Where")
        if where and typical_size(other.info.dims) < typical_size(masked.info.dims):
            return where, other
    return sole_producer(x, "Where"), None


def _weighs_values(softmax: Node) -> bool:
    """A NaN among the keys then reaches the result through the values, whatever the mask does with it."""
    return all(user.op == "MatMul" or user.op in REGROUPING for user in softmax.output.uses)


@rewrite("Mul", after=["Concat"])
def negate_sines(build: RewriteBuilder, node: Node) -> Value | None:
    """concat(-b, a) * sin == concat(b, a) * (sin * signs), where rotary embeddings share a computed sin."""
    for turned, sines in orders(node):
        concat = sole_producer(turned, "Concat")
        negation = concat and sole_producer(concat.input(0), "Neg")
        if concat is None or negation is None or sines.const or len(concat.inputs) != 2:
            continue
        width, half = turned.info.dims[-1], negation.output.info.dims[-1]
        if not isinstance(width, int) or not isinstance(half, int) or half == width:
            continue
        if node.output.info.dtype != dtypes.FLOAT or sines.info.dims[-1:] != (width,):
            continue
        if _is_shared(sines) and typical_size(sines.info.dims) < typical_size(turned.info.dims):
            signs = np.where(np.arange(width) < half, -1, 1).astype(np.float32)
            return build.like(node, build.like(concat, negation.input(0)), build.op("Mul", sines, signs))
    return None


def _is_shared(value: Value) -> bool:
    """Returns whether other nodes read the value too, or else the tensor that it is a view of."""
    view = made_by(value, *LAYOUT)
    return len(value.uses) > 1 or (view is not None and len(view.input(0).uses) > 1)
