"""MatMul and Gemm, each where it takes fewer nodes."""

from __future__ import annotations

import numpy as np

from ...builder.constants import dense, derived
from ...builder.editing import made_by, orders, sole_producer
from ...builder.evaluation import QUANTIZING
from ...dialects.matrices import flatten
from ...dims import Dim
from ...dims import product as size_of
from ...graph import Node, Value
from ...ops.layout import REGROUPING
from ...ops.products import equation
from ..channels import FLOATS, own_weight
from ..fusable import feeds_fusable_scores
from ..regions import ROW_OPS, is_projection, rebuilt, token_regions
from ..rewrite_builder import RewriteBuilder
from ..table import Replacement, rewrite
from ..views import perm_of

_MAX_SIBLINGS = 16
_SHORT_ROW = 128
"""A runtime adds a bias and applies an activation row by row, which for shorter rows is most of the time."""


def _is_plain_product(build: RewriteBuilder, node: Node) -> bool:
    """Whether it multiplies two float matrices that no quantizer has marked."""
    if node.output.info.dtype not in FLOATS or build.model.opset < 7:
        return False
    return all(x.info.rank == 2 and not made_by(x, *QUANTIZING) for x in map(node.input, (0, 1)))


@rewrite("Add", after=["MatMul", "Gemm"])
def add_in_gemm(build: RewriteBuilder, node: Node) -> Value | None:
    """a @ b + c == Gemm(a, b, c) for matrices, where c does not widen the result."""
    for y, c in orders(node) if node.output.info.rank == 2 else ():
        product = sole_producer(y, "MatMul", "Gemm")
        if product is None or y is c or product.optional_input(2) or not _is_plain_product(build, product):
            continue
        if y.info.dims == node.output.info.dims:
            attrs = {**product.attrs, "beta": None}
            return build.op("Gemm", product.input(0), product.input(1), c, **attrs)
    return None


@rewrite("Gemm", "MatMul", after=["Transpose"])
def transpose_in_gemm(build: RewriteBuilder, node: Node) -> Value | None:
    """a.T @ b == Gemm(a, b, transA=1)"""
    for index, flag in enumerate(("transA", "transB")):
        inner = made_by(node.input(index), "Transpose")
        if inner is None or perm_of(inner) != (1, 0) or not _is_plain_product(build, node):
            continue
        if made_by(inner.input(0), *QUANTIZING) or (node.op == "MatMul" and build.model.opset < 11):
            continue
        inputs = [inner.input(0) if place == index else x for place, x in enumerate(node.inputs)]
        return build.op("Gemm", *inputs, **{**node.attrs, flag: 1 - node.attrs.get(flag, 0)})
    return None


@rewrite(*REGROUPING, after=["MatMul", "Gemm"])
def multiply_in_place(build: RewriteBuilder, node: Node) -> Value | None:
    """(x.reshape(-1, k) @ w + b).reshape(*x.shape[:-1], n) == x @ w + b"""
    product = sole_producer(node.input(0), "Gemm", "MatMul")
    rows = product and made_by(product.input(0), *REGROUPING)
    if (
        product is None
        or rows is None
        or not _is_plain_product(build, product)
        or product.attrs.get("transA")
    ):
        return None
    x, weight, bias = rows.input(0), product.input(1), product.optional_input(2)
    if product.attrs.get("alpha", 1) != 1 or (
        bias and (product.attrs.get("beta", 1) != 1 or bias.info.rank > 1)
    ):
        return None
    (_, width), (_, columns), shape = rows.output.info.dims, product.output.info.dims, node.output.info.dims
    if len(shape) < 3 or shape[-1] != columns:
        return None
    is_dying = len(rows.output.uses) == 1
    if x.info.dims != (*shape[:-1], width) and not (is_dying and _saves_sizes(build, node, x, width)):
        return None
    if product.attrs.get("transB"):
        tensor = own_weight(weight)
        weight = build.constant(derived(tensor.dtype, tensor.shape[::-1], np.transpose, tensor), weight.name)
    result = build.op("MatMul", build.reshape(x, (*shape[:-1], width)), weight)
    return build.op("Add", result, bias) if bias else result


def _saves_sizes(build: RewriteBuilder, node: Node, x: Value, width: Dim) -> bool:
    shape = node.output.info.dims
    needs_sizes = not build.regrouping(node.input(0).info.dims, shape).is_free
    return needs_sizes and build.regrouping(x.info.dims, (*shape[:-1], width)).is_free


def _projection(build: RewriteBuilder, product: Node) -> tuple[Value, Value, Node] | None:
    """The weight, the bias and the last node of `regroup(x @ w + b)`, where a matrix regroups as freely."""
    if product.op != "MatMul" or len(product.output.uses) != 1 or product.output.info.dtype not in FLOATS:
        return None
    (add,), (x, weight) = product.output.uses, map(product.input, (0, 1))
    if add.op != "Add" or len(add.output.uses) != 1 or weight.const is None or weight.info.rank != 2:
        return None
    (last,), bias = add.output.uses, add.input(int(add.inputs[0] is product.output))
    columns = weight.info.dims[1:]
    if last.op not in REGROUPING or bias.const is None or bias.info.dims != columns:
        return None
    shape = last.output.info.dims
    is_free = build.regrouping((flatten(x.info.dims, -1)[0], *columns), shape).is_free
    return (weight, bias, last) if is_free and shape[-1:] != columns else None


@rewrite(*REGROUPING, after=["Add"])
def project_as_matrix(build: RewriteBuilder, node: Node) -> Replacement:
    """regroup(x @ w + b) == regroup(Gemm(x.reshape(-1, k), w, b)), where several share that Reshape."""
    add = sole_producer(node.input(0), "Add")
    product = add and (sole_producer(add.input(0), "MatMul") or sole_producer(add.input(1), "MatMul"))
    if product is None or build.model.opset < 7:
        return None
    x = product.input(0)
    if x.info.rank < 3 or not 1 < len(x.uses) <= _MAX_SIBLINGS or made_by(x, *QUANTIZING):
        return None
    if not _projection(build, product):
        return None
    found = [_projection(build, user) for user in x.uses if user.inputs[0] is x]
    siblings = [parts for parts in found if parts and (parts[2] is node or parts[2] in build.waiting)]
    shape = flatten(x.info.dims, -1)
    if len(siblings) < 2 or not build.regrouping(x.info.dims, shape).is_free:
        return None
    if any(feeds_fusable_scores(last.output) for _, _, last in siblings):
        return None
    rows = build.reshape(x, shape)
    return {
        last.output: build.reshape(build.op("Gemm", rows, weight, bias), last.output.info.dims)
        for weight, bias, last in siblings
    }


@rewrite("Add", after=["MatMul"])
def flatten_narrow_layers(build: RewriteBuilder, node: Node) -> Value | None:
    """f(x @ v + a) @ w + b == the same of x.reshape(-1, k), reshaped back, where the rows are short."""
    last = sole_producer(node.input(0), "MatMul") or sole_producer(node.input(1), "MatMul")
    if last is None or node.output.info.rank < 3 or not is_projection(last) or build.model.opset < 7:
        return None
    before = [
        x.producer.op for x in (last.inputs[0], *node.inputs) if x and x.producer and x.producer is not last
    ]
    if ROW_OPS.isdisjoint(before):
        return None  # no other layer is near
    if node.output.info.dtype not in FLOATS or not build.facts.le(
        last.input(0).info.dims[-1], _SHORT_ROW - 1
    ):
        return None
    # The weights may yet take a scale that follows, and become Convs before a Transpose.
    if any(user.op == "Mul" and any(map(dense, user.inputs)) for user in node.output.uses):
        return None
    if any(
        user.op == "Transpose" and perm_of(user)[1] == node.output.info.rank - 1 for user in node.output.uses
    ):
        return None
    for region in token_regions(node):
        first, x = region.nodes[-1], region.sources[0]
        if first is not last and is_projection(first):
            if [user.op for user in first.output.uses] != ["Add"]:
                return None
            rows = build.reshape(x, flatten(x.info.dims, -1))
            return build.reshape(rebuilt(region.nodes, {x: rows}, build.like), node.output.info.dims)
    return None


@rewrite("Einsum")
def multiply_matrices(build: RewriteBuilder, node: Node) -> Value | None:
    """An Einsum that sums over the axes that two tensors share is a MatMul of them, transposed."""
    if len(node.inputs) != 2 or node.output.info.dtype not in FLOATS:
        return None
    a, b = node.input(0), node.input(1)
    (left, right), output = equation(node.attrs["equation"], [a.info.rank, b.info.rank])
    sizes = dict(zip([*left, *right], [*a.info.dims, *b.info.dims]))
    if any(len(set(labels)) < len(labels) for labels in (left, right, output)):
        return None
    if tuple(map(sizes.get, left)) != a.info.dims or made_by(a, *QUANTIZING) or made_by(b, *QUANTIZING):
        return None
    batch = [label for label in output if label in left and label in right]
    rows = [label for label in output if label not in right]
    columns = [label for label in output if label not in left]
    inner = [label for label in left if label not in output]
    if not (inner and rows and columns) or set(inner) != set(right) - set(output):
        return None

    def matrices(x: Value, labels: list[str], *axes: list[str]) -> Value:
        moved = build.transpose(x, [labels.index(label) for group in axes for label in group])
        return build.reshape(moved, [size_of([sizes[label] for label in group]) for group in axes])

    lead = [[label] for label in batch]
    stack = [*lead, rows] if batch else [[label] for label in rows]
    result = build.op("MatMul", matrices(a, left, *stack, inner), matrices(b, right, *lead, inner, columns))
    order = batch + rows + columns
    return build.transpose(
        build.reshape(result, [sizes[label] for label in order]), [*map(order.index, output)]
    )
