"""Making matrices of tensors: ONNX's Flatten, and the operands of old Gemm nodes."""

from __future__ import annotations

from typing import NamedTuple

from ..dims import Facts, Shape, format_shape, product
from ..errors import ShapeError


def flatten(shape: Shape, axis: int = 1) -> Shape:
    """The matrix that ONNX's Flatten makes of `shape`."""
    rank = len(shape)
    if not -rank <= axis <= rank:
        raise ShapeError(f"cannot flatten at axis {axis}: rank {rank} allows {-rank} to {rank}")
    return product(shape[:axis]), product(shape[axis:])


def matmul_compatible(a: Shape, b: Shape, facts: Facts | None = None) -> bool | None:
    """Whether `numpy.matmul` takes the two shapes. None if that depends on their symbols."""
    if not a or not b:
        return False
    facts = facts or Facts()
    verdicts = [facts.eq(a[-1], b[-2 if len(b) > 1 else 0])]
    for left, right in zip(a[:-2][::-1], b[:-2][::-1]):
        ways = {facts.eq(left, right), facts.eq(left, 1), facts.eq(right, 1)}
        verdicts.append(True if True in ways else None if None in ways else False)
    return False if False in verdicts else None if None in verdicts else True


def flatten_for_matmul(facts: Facts, a: Shape, b: Shape) -> tuple[Shape, Shape]:
    """ngraph-onnx's rule: shapes that matmul may take stay, and otherwise both are flattened at axis 1."""
    if matmul_compatible(a, b, facts) is not False:
        return a, b
    if not a or not b or matmul_compatible(flatten(a), flatten(b), facts) is False:
        raise _no_product(a, b)
    return flatten(a), flatten(b)


class GemmRepair(NamedTuple):
    """How a Gemm's operands become the matrices `a`, [M, K], and `b`, [K, N]."""

    reverse_first: bool
    """False: Flatten at axis 1 each operand of rank above 2, then transpose as the flags say.
    True: reverse all axes of each flagged operand, then Flatten both at axis 1."""
    a: Shape
    b: Shape


def repair_gemm(facts: Facts, a_shape: Shape, b_shape: Shape, trans_a: bool, trans_b: bool) -> GemmRepair:
    """The first order whose inner sizes are known to agree, else the first where they can, as required."""
    step_a, step_b = -1 if trans_a else 1, -1 if trans_b else 1
    orders = []
    if len(a_shape) > 1 and len(b_shape) > 1:
        orders.append(GemmRepair(False, flatten(a_shape)[::step_a], flatten(b_shape)[::step_b]))
    if a_shape and b_shape:
        orders.append(GemmRepair(True, flatten(a_shape[::step_a]), flatten(b_shape[::step_b])))
    for verdict in True, None:
        for order in orders:
            if facts.eq(order.a[1], order.b[0]) is verdict:
                facts.require_equal(order.a[1], order.b[0], what="equal inner sizes")
                return order
    raise _no_product(a_shape, b_shape)


def _no_product(a: Shape, b: Shape) -> ShapeError:
    return ShapeError(f"cannot multiply {format_shape(a)} by {format_shape(b)}, even as flattened matrices")
