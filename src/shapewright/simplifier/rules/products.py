"""MatMul and Gemm, each where it takes fewer nodes."""

from __future__ import annotations

import numpy as np

from ...builder.constants import derived
from ...builder.editing import made_by, orders, sole_producer
from ...builder.evaluation import QUANTIZING
from ...dialects.matrices import flatten
from ...dims import Dim
from ...graph import Node, Value
from ...ops.layout import REGROUPING
from ..fusable import feeds_fusable_scores
from ..rewrite_builder import RewriteBuilder
from ..table import Replacement, rewrite
from ..views import perm_of
from .weights import FLOATS, own_weight

_MAX_SIBLINGS = 16


def _is_plain_product(build: RewriteBuilder, node: Node) -> bool:
    """Whether it multiplies two float matrices that no quantizer has marked."""
    if node.output.info.dtype not in FLOATS or build.model.opset < 7:
        return False
    return all(x.info.rank == 2 and not made_by(x, *QUANTIZING) for x in map(node.input, (0, 1)))


@rewrite("Add", after=["MatMul", "Gemm"])
def add_in_gemm(build: RewriteBuilder, node: Node) -> Value | None:
    """a @ b + c == Gemm(a, b, c) for matrices, where c does not widen the result."""
    for y, c in orders(node):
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
