"""Activations that exporters spell out, where the model's opset has them as one op."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...builder.constants import dense
from ...builder.editing import orders, sole_producer
from ...graph import Node, Value, dtypes
from ..rewrite_builder import RewriteBuilder
from ..table import rewrite

_TOLERANCE = 1e-6
_MAX_FACTORS = 4


def _number(value: Value | None, rank: int) -> float | None:
    """The value of a float constant that has one element, and adds no axis to a tensor of `rank`."""
    tensor = dense(value)
    if tensor is None or tensor.size != 1 or tensor.dtype != dtypes.FLOAT or len(tensor.shape) > rank:
        return None
    return float(tensor.array().item())


def _is(number: float | None, wanted: float) -> bool:
    return number is not None and math.isclose(number, wanted, rel_tol=_TOLERANCE)


def shift_of(value: Value) -> tuple[Value, float] | None:
    """The `x` and `k` of a private `x + k`."""
    add = sole_producer(value, "Add")
    for x, other in orders(add) if add else ():
        if (number := _number(other, x.info.rank)) is not None:
            return x, number
    return None


def _factors(node: Node, depth: int = _MAX_FACTORS) -> tuple[list[Value], float]:
    """A tree of private Muls, and Divs by numbers, as its tensors and one number."""
    tensors, number, rank = list[Value](), 1.0, node.output.info.rank
    for index, value in enumerate(map(node.input, (0, 1))):
        divides = index == 1 and node.op == "Div"
        constant, inner = (
            _number(value, min(rank, node.input(1 - index).info.rank)),
            sole_producer(value, "Mul", "Div"),
        )
        if constant:
            number *= 1 / constant if divides else constant
        elif divides:
            return [node.output], 1.0
        elif inner and depth:
            more, factor = _factors(inner, depth - 1)
            tensors, number = tensors + more, number * factor
        else:
            tensors.append(value)
    return tensors, number


def _product(value: Value) -> tuple[list[Value], float]:
    node = sole_producer(value, "Mul", "Div")
    return _factors(node) if node else ([value], 1.0)


def _gates(node: Node) -> Iterator[tuple[Value, Value, float]]:
    """Each reading of `node` as `x * gate * number`."""
    tensors, number = _factors(node) if node.output.info.dtype == dtypes.FLOAT else ([], 0)
    if len(tensors) == 2:
        yield tensors[0], tensors[1], number
        yield tensors[1], tensors[0], number


def _as_gelu(node: Node) -> tuple[Value, dict[str, str]] | None:
    for x, gate, number in _gates(node):
        shifted = shift_of(gate) if _is(number, 0.5) else None
        curve = sole_producer(shifted[0], "Erf", "Tanh") if shifted and shifted[1] == 1 else None
        if curve is None:
            continue
        tensors, slope = _product(curve.input(0))
        if curve.op == "Erf" and tensors == [x] and _is(slope, math.sqrt(0.5)):
            return x, {}
        is_tanh = curve.op == "Tanh" and len(tensors) == 1 and _is(slope, math.sqrt(2 / math.pi))
        if is_tanh and _is_cubic(tensors[0], x):
            return x, {"approximate": "tanh"}
    return None


def ends_gelu(node: Node) -> bool:
    """Runtimes fuse a Gelu that is spelled out, so its last factor must stay where it is."""
    return node.op in ("Mul", "Div") and _as_gelu(node) is not None


@rewrite("Mul", "Div", after=["Mul", "Div", "Add"])
def gelu(build: RewriteBuilder, node: Node) -> Value | None:
    """x/2 * (1 + erf(x/√2)) == Gelu(x), and likewise its approximation by tanh."""
    found = _as_gelu(node) if build.model.opset >= 20 else None
    return found and build.op("Gelu", found[0], **found[1])


def _is_cubic(value: Value, x: Value) -> bool:
    """Whether `value` is `x + 0.044715 * x**3`."""
    add = sole_producer(value, "Add")
    for first, second in orders(add) if add else ():
        tensors, number = _product(second)
        is_cube = tensors == [x] * 3 or (len(tensors) == 1 and base_of(tensors[0], 3) is x)
        if first is x and is_cube and _is(number, 0.044715):
            return True
    return False


def base_of(value: Value, exponent: int) -> Value | None:
    """The `x` of a private `x ** exponent`."""
    node = sole_producer(value, "Pow", "Mul")
    if node is None or node.op == "Mul":
        return node.input(0) if node and exponent == 2 and node.inputs[0] is node.inputs[1] else None
    power = dense(node.input(1))
    is_scalar = power is not None and power.size == 1 and len(power.shape) <= node.input(0).info.rank
    return node.input(0) if power and is_scalar and power.array().item() == exponent else None


def _ramp(build: RewriteBuilder, value: Value) -> tuple[Value, float, float] | None:
    """The `x`, `shift` and `top` of a private `clip(x + shift, 0, top)`."""
    clip = sole_producer(value, "Clip")
    if clip is None:
        return None
    shifted = shift_of(clip.input(0)) or (clip.input(0), 0.0)  # a layer may have taken the shift
    op = build.inference.call(clip)
    low, top = op.entries("min"), op.entries("max")
    return (*shifted, top[0]) if low == (0,) and top and isinstance(top[0], float) and top[0] > 0 else None


@rewrite("Mul", "Div", after=["Mul", "Div", "Clip"])
def hard_sigmoid(build: RewriteBuilder, node: Node) -> Value | None:
    """clip(x + 3, 0, 6) / 6 == HardSigmoid(x), also as one factor of a product."""
    if node.output.info.dtype != dtypes.FLOAT:
        return None
    tensors, number = _factors(node)
    for gate in tensors if len(tensors) <= 2 else ():
        ramp = _ramp(build, gate)
        if ramp and _is(number, 1 / ramp[2]) and tensors.count(gate) == 1 and build.may_round(node):
            x, shift, top = ramp
            result = build.op("HardSigmoid", x, alpha=1 / top, beta=shift / top)
            others = [tensor for tensor in tensors if tensor is not gate]
            return build.op("Mul", others[0], result) if others else result
    return None


@rewrite("Mul", after=["HardSigmoid"])
def hard_swish(build: RewriteBuilder, node: Node) -> Value | None:
    """x * HardSigmoid(x, 1/6, 1/2) == HardSwish(x)"""
    for x, other in orders(node) if build.model.opset >= 14 else ():
        gate = sole_producer(other, "HardSigmoid")
        if gate is None or gate.input(0) is not x or x.info.dtype != dtypes.FLOAT:
            continue
        if _is(gate.attrs.get("alpha"), 1 / 6) and _is(gate.attrs.get("beta", 0.5), 0.5):
            return build.op("HardSwish", x)
    return None


@rewrite("Clip")
def relu_in_clip(build: RewriteBuilder, node: Node) -> Value | None:
    """clip(relu(x), low, high) == clip(x, max(low, 0), high), and a Clip with no limits is nothing."""
    op = build.inference.call(node)
    if not op.has("min") and not op.has("max"):
        return node.input(0)
    relu, (low,) = sole_producer(node.input(0), "Relu"), op.entries("min", (0.0,))
    if relu is None or not isinstance(low, float) or node.output.info.dtype != dtypes.FLOAT:
        return None
    return build.like(node, relu.input(0), min=max(low, 0.0))
