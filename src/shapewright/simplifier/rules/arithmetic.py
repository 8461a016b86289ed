"""Elementwise ops that do nothing, or that two nodes do where one would."""

from __future__ import annotations

import math

import numpy as np

from ...builder.editing import made_by, orders, sole_producer
from ...dims import Dim
from ...graph import Node, Value, dtypes
from ...ops import has_trait
from ...ops.elementwise import COMPARISONS
from ..rewrite_builder import RewriteBuilder
from ..table import CONSTANT, rewrite

WIDE_FLOATS = (dtypes.FLOAT, dtypes.DOUBLE)

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": True, "Or": False, "Xor": False}
_ONE_SIDED = ("Sub", "Div", "Pow")


def stretched(build: RewriteBuilder, x: Value, node: Node) -> Value:
    """`x`, broadcast to the shape of the result of `node`."""
    return build.expand(x, node.output.info.dims)


@rewrite("Identity", "Sum", "Min", "Max", "Mean", "Concat")
def drop_lone_operand(build: RewriteBuilder, node: Node) -> Value | None:
    """f(x) == x"""
    return node.input(0) if len(node.inputs) == 1 else None


@rewrite("Dropout")
def drop_dropout(build: RewriteBuilder, node: Node) -> Value | None:
    """Dropout(x) == x outside training."""
    training = node.optional_input(2)
    if (training and training.info.data != (0,)) or any(mask.uses for mask in node.outputs[1:]):
        return None
    return node.input(0) if build.model.opset >= 7 or node.attrs.get("is_test") else None


def _is_filled_with(build: RewriteBuilder, constant: Value, number: int) -> bool:
    if constant.info.data:  # far faster than asking NumPy
        return set(constant.info.data) == {number}
    fill = build.fill(constant)
    return fill is not None and fill.item() == number


@rewrite(*_NEUTRAL, after=[CONSTANT])
def drop_neutral_operand(build: RewriteBuilder, node: Node) -> Value | None:
    """x + 0 == x * 1 == x & True == x"""
    for x, other in orders(node)[: 1 if node.op in _ONE_SIDED else 2]:
        if other.const is not None and _is_filled_with(build, other, _NEUTRAL[node.op]):
            if other.info.shape == () or (x.info.rank and x.info.dims == node.output.info.dims):
                return x
            if node.op in ("And", "Or") or other.const.size > 1:
                return stretched(build, x, node)
    return None


@rewrite("And", "Or", "Mul")
def absorb_operand(build: RewriteBuilder, node: Node) -> Value | None:
    """x & False == False, x | True == True, x & x == x; and x * 0 == 0 for integers, which are never NaN."""
    for x, other in orders(node) if node.output.info.dtype in (dtypes.BOOL, *dtypes.INTEGERS) else ():
        fill = build.fill(other)
        if fill is not None and fill == (node.op == "Or"):
            return build.full(node.output.info.dims, fill)
        if x is other and node.op != "Mul":
            return x
    return None


@rewrite("Not", "Neg", after=["Not", "Neg"])
def cancel_involution(build: RewriteBuilder, node: Node) -> Value | None:
    """f(f(x)) == x"""
    inner = made_by(node.input(0), node.op)
    return inner.input(0) if inner else None


@rewrite("Relu", "Abs", "Floor", "Ceil", "Round", "Sign")
def drop_repetition(build: RewriteBuilder, node: Node) -> Value | None:
    """f(f(x)) == f(x)"""
    return node.input(0) if made_by(node.input(0), node.op) else None


@rewrite("CastLike")
def name_the_type(build: RewriteBuilder, node: Node) -> Value | None:
    """CastLike(x, y) == Cast(x, the type of y)"""
    to = node.input(1).info.dtype
    return build.op("Cast", node.input(0), to=to, **node.attrs) if to else None


@rewrite("Cast")
def shorten_casts(build: RewriteBuilder, node: Node) -> Value | None:
    """Cast(x, its own type) == x; and Cast(Cast(x, a), b) == Cast(x, b) if `a` holds every x."""
    x, to = node.input(0), node.output.info.dtype
    if to and x.info.dtype == to:
        return x
    inner = made_by(x, "Cast")
    if inner is None or not all(map(_is_number, (inner.input(0).info.dtype, x.info.dtype, to))):
        return None
    first, middle, last = map(dtypes.to_numpy, (inner.input(0).info.dtype, x.info.dtype, to))
    # NumPy calls int64 to float64 safe, though it rounds.
    is_exact = np.can_cast(first, middle) and (first.kind == middle.kind or first.itemsize < middle.itemsize)
    # An integer that is out of range wraps, and a float does not.
    wraps_alike = middle.kind != "f" or first.kind == "f" or np.can_cast(first, last)
    return build.cast(inner.input(0), to) if (is_exact or first.kind == "b") and wraps_alike else None


def _is_number(dtype: int) -> bool:
    return dtype == dtypes.BOOL or dtype in dtypes.INTEGERS or dtype in (*WIDE_FLOATS, dtypes.FLOAT16)


@rewrite("Where")
def decide_where(build: RewriteBuilder, node: Node) -> Value | None:
    """Where(True, a, b) == Where(c, a, a) == a; Where(~c, a, b) == Where(c, b, a); c is known inside."""
    condition, a, b = map(node.input, range(3))
    fill = build.fill(condition)
    if fill is not None or a is b:
        return stretched(build, a if a is b or fill else b, node)
    if negation := made_by(condition, "Not"):
        return build.like(node, negation.input(0), b, a)
    for index in 1, 2:
        inner = made_by(node.input(index), "Where")
        if inner and inner.input(0) is condition:
            return stretched(build, build.like(node, *node.inputs[:index], inner.input(index)), node)
    return None


def _extent(build: RewriteBuilder, x: Value) -> tuple[Dim, Dim] | None:
    fill = build.fill(x)
    return (int(fill), int(fill)) if fill is not None else x.info.extent


@rewrite(*COMPARISONS)
def decide_comparison(build: RewriteBuilder, node: Node) -> Value | None:
    """a < b everywhere if the greatest a is below the least b."""
    if node.input(0).info.dtype not in dtypes.INTEGERS:
        return None
    a, b = [_extent(build, node.input(index)) for index in ((1, 0) if "Greater" in node.op else (0, 1))]
    if a is None or b is None:
        return None
    le, slack = build.facts.le, int(node.op.endswith("OrEqual"))
    always, never = le(a[1] + 1, b[0] + slack), le(b[1] + slack, a[0])
    if node.op == "Equal":
        always, never = False, always or le(b[1] + 1, a[0])
    return build.full(node.output.info.dims, np.array(bool(always))) if always or never else None


@rewrite("Mul", after=["Reciprocal", "Div"])
def divide_directly(build: RewriteBuilder, node: Node) -> Value | None:
    """x * (1 / y) == x / y"""
    for x, other in orders(node):
        inverse = sole_producer(other, "Reciprocal", "Div")
        if inverse and x is not other and _is_inverse(build, inverse) and build.may_round(node):
            return build.op("Div", x, inverse.input(len(inverse.inputs) - 1))
    return None


def _is_inverse(build: RewriteBuilder, node: Node) -> bool:
    top = node.input(0)
    is_one_over = top.info.shape == () and top.info.dtype in dtypes.FLOATS and build.fill(top) == 1
    return node.op == "Reciprocal" or is_one_over


def scaling(node: Node | None) -> tuple[Value, float] | None:
    """The `x` and the number `k` for which `node` computes `x * k`, in a wide float type."""
    if node is None or node.op not in ("Mul", "Div") or node.output.info.dtype not in WIDE_FLOATS:
        return None
    for x, other in orders(node)[: 1 if node.op == "Div" else 2]:
        if other.const is not None and other.const.size == 1 and other.info.rank <= len(x.info.shape or ()):
            number = float(other.const.array().item())
            if 1e-12 < abs(number) < 1e12:
                return x, 1 / number if node.op == "Div" else number
    return None


@rewrite("Mul", "Div", after=["Mul", "Div"])
def merge_scales(build: RewriteBuilder, node: Node) -> Value | None:
    """(x * j) * k == x * (j * k)"""
    outer = scaling(node)
    inner = outer and scaling(sole_producer(outer[0], "Mul", "Div"))
    if outer is None or inner is None:
        return None
    is_exact = all(abs(math.frexp(scale)[0]) == 0.5 for _, scale in (outer, inner))  # powers of two
    if not is_exact and not build.may_round(node):
        return None
    return build.op("Mul", inner[0], np.array(inner[1] * outer[1], dtypes.to_numpy(node.output.info.dtype)))


@rewrite("Pow", after=[CONSTANT])
def multiply_out_square(build: RewriteBuilder, node: Node) -> Value | None:
    """x ** 2 == x * x, unless a reduction follows: runtimes find a normalization by its Pow."""
    x, exponent = node.input(0), node.input(1)
    if x.info.dtype not in WIDE_FLOATS or exponent.info.shape != () or build.fill(exponent) != 2:
        return None
    return None if any(has_trait(user, "reduces") for user in node.output.uses) else build.op("Mul", x, x)
