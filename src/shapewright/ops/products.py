"""Products of matrices, and Einsum."""

from __future__ import annotations

import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..dialects import repair_gemm
from ..dims import Dim, Shape, product
from ..errors import ShapeError
from ..graph import Info, dtypes
from .call import Op
from .lanes import NEW, Lane, along, lane_rule, setting
from .properties import describe_op
from .registry import cost_rule, microsoft, shape_rule

MATMULS = {
    **dict.fromkeys(["MatMul", "MatMulInteger"], 1),
    **dict.fromkeys(microsoft("FusedMatMul TransposeMatMul FusedMatMulActivation MatMulInteger16"), 1),
    **dict.fromkeys(microsoft("MatMulIntegerToFloat DynamicQuantizeMatMul GemmFastGelu"), 1),
    "QLinearMatMul": 3,
}
"""Each with the index of its right operand."""
GEMMS = {"Gemm": (1, 2), "com.microsoft.FusedGemm": (1, 2), "com.microsoft.QGemm": (3, 6)}
"""Each with the indices of B and C."""
PACKED_MATMULS = microsoft("MatMulNBits MatMulBnb4")


def _axis_order(op: Op, rank: int, side: str) -> list[int]:
    """The axes of an operand in the order that a plain MatMul would take them."""
    order = list(range(rank))
    if rank > 2 and op.attr(f"transBatch{side}"):
        order = [*order[1:-1], 0, rank - 1]
    if rank > 1 and op.attr(f"trans{side}"):
        order[-2:] = order[-1], order[-2]
    return order


def _operands(op: Op) -> tuple[Shape, Shape]:
    a, b = op.input(0).dims, op.input(MATMULS[op.name]).dims
    if not a or not b:
        raise ShapeError("cannot multiply a scalar")
    if op.node.attrs:
        return tuple([a[i] for i in _axis_order(op, len(a), "A")]), tuple(
            [b[i] for i in _axis_order(op, len(b), "B")]
        )
    return a, b


def _matmul_type(op: Op) -> int:
    match op.node.op_type:
        case "MatMulInteger" | "MatMulInteger16":
            return dtypes.INT32
        case "QLinearMatMul":
            return op.input(7).dtype
        case "MatMulIntegerToFloat":
            return op.input(2).dtype
    return op.input(0).dtype or op.input(1).dtype


describe_op(
    *MATMULS,
    traits="multiplies_matrices sums",
    inputs="data data quantization...",
    attributes={"alpha": "factor"},
)
describe_op(
    *microsoft("DynamicQuantizeMatMul"),
    traits="multiplies_matrices sums scales_by_all_values",
    inputs="data weight...",
)
describe_op(*microsoft("GemmFastGelu"), traits="multiplies_matrices sums", inputs="data data weight")
describe_op(
    "QLinearMatMul",
    traits="multiplies_matrices sums",
    inputs="data quantization quantization data quantization...",
)


@shape_rule(*MATMULS)
def matmul(op: Op, x: Info, *_: Info | None) -> Info:
    if x.shape is None or op.input(MATMULS[op.name]).shape is None:
        return Info(_matmul_type(op))
    a, b = _operands(op)
    op.equal(a[-1], b[-2 if len(b) > 1 else 0], "equal inner sizes")
    columns = b[-1:] if len(b) > 1 else ()
    return Info(_matmul_type(op), (*op.broadcast(a[:-2], b[:-2]), *a[-2:-1], *columns))


@lane_rule(*MATMULS)
def matmul_lanes(op: Op, a: Info, *_: Info | None) -> Iterator[Lane]:
    right = MATMULS[op.name]
    b, rank = op.input(right), op.outputs[0].rank
    # Scales, zero points and biases: a vector follows the columns, and more than that may follow any axis.
    extras = [x for i, x in enumerate(op.inputs) if x and i not in (0, right) and product(x.dims) != 1]
    if op.name == "com.microsoft.DynamicQuantizeMatMul" or any(x.rank > 1 for x in extras):
        return
    left_axes, right_axes = _axis_order(op, a.rank, "A"), _axis_order(op, b.rank, "B")
    plain = left_axes == sorted(left_axes) and right_axes == sorted(right_axes)
    stacked = max(a.rank, b.rank, 2) - 2
    ordered = not (op.attr("transBatchA") or op.attr("transBatchB"))
    for axis in range(NEW if ordered else 0, stacked):
        sides = {0: left_axes, right: right_axes}
        places = {i: axis - stacked + len(order) - 2 for i, order in sides.items() if len(order) > 1}
        if places:
            axes = {i: place if place < 0 else sides[i][place] for i, place in places.items()}
            yield along(op, axes, axis, broadcasts=tuple(axes))
    per_row = any(op.optional(i) in extras for i in _ROW_PARAMETERS.get(op.node.op_type, ()))
    if a.rank > 1 and not per_row:
        yield along(op, {0: left_axes[-2]}, stacked)
    elif a.rank == 1 and b.rank <= 2 and plain:
        yield along(op, {0: NEW}, NEW)
    if b.rank > 1 and not extras:
        yield along(op, {right: right_axes[-1]}, rank - 1)


_ROW_PARAMETERS = {"MatMulInteger": [2], "QLinearMatMul": [1, 2, 6, 7], "MatMulIntegerToFloat": [2, 4]}


@cost_rule(*MATMULS)
def matmul_cost(op: Op, *_: Info | None) -> Dim:
    return product(op.outputs[0].dims) * _operands(op)[0][-1]


describe_op(*PACKED_MATMULS, traits="multiplies_matrices sums", inputs="data weight...")


@shape_rule(*PACKED_MATMULS, same_type=True)
def packed_matmul(op: Op, x: Info, *_: Info | None) -> Info:
    inner, columns = op.integer("K"), op.integer("N")
    if not op.attr("transB", 1):
        inner, columns = columns, inner
    op.equal(x.dims[-1], inner, "equal inner sizes")
    return x.with_shape(*x.dims[:-1], columns)


@lane_rule(*PACKED_MATMULS)
def packed_matmul_lanes(op: Op, x: Info, *_: Info | None) -> list[Lane]:
    return [along(op, {0: axis}, axis) for axis in range(NEW, x.rank - 1)]


@cost_rule(*PACKED_MATMULS)
def packed_matmul_cost(op: Op, x: Info, *_: Info | None) -> Dim:
    return product(x.dims) * op.outputs[0].dims[-1]


def gemm_matrices(op: Op) -> tuple[Shape, Shape]:
    """[M, K] and [K, N]."""
    a, b = (
        op.unknown_shape(2) if x.shape is None else x.shape
        for x in (op.input(0), op.input(GEMMS[op.name][0]))
    )
    trans_a, trans_b = bool(op.attr("transA")), bool(op.attr("transB"))
    if len(a) == len(b) == 2:
        return a[::-1] if trans_a else a, b[::-1] if trans_b else b
    if len(a) == 1 and len(b) == 2 and not trans_a:  # onnxruntime reads a vector as one row
        return (1, *a), b[::-1] if trans_b else b
    repair = repair_gemm(op.facts, a, b, trans_a, trans_b)
    return repair.a, repair.b


def _gemm_operands(op: Op) -> tuple[Shape, Shape]:
    """From opset 29, A has any rank and keeps its leading axes."""
    if op.name != "Gemm" or op.opset < 29:
        return gemm_matrices(op)
    a, b = op.input(0).dims, op.shape_of(op.input(1), 2)
    return tuple([a[axis] for axis in _axis_order(op, len(a), "A")]), b[::-1] if op.attr("transB") else b


describe_op(
    "Gemm",
    *microsoft("FusedGemm"),
    traits="multiplies_matrices sums",
    inputs="data data term",
    attributes={"alpha": "factor", "beta": "factor"},
)
describe_op(
    *microsoft("QGemm"),
    traits="multiplies_matrices sums",
    inputs="data quantization quantization data quantization quantization term quantization quantization",
    attributes={"alpha": "factor"},
)


@shape_rule(*GEMMS)
def gemm(op: Op, x: Info, *_: Info | None) -> Info:
    (*rows, inner), (taken, columns) = _gemm_operands(op)
    op.equal(inner, taken, "equal inner sizes")
    bias = op.optional(GEMMS[op.name][1])
    if bias is not None and bias.shape is not None:
        op.stretch(bias.shape, (*rows, columns))
    if op.name == "com.microsoft.QGemm":
        zero = op.optional(8)
        return Info(dtypes.FLOAT if zero is None else zero.dtype, (*rows, columns))
    return x.with_shape(*rows, columns)


@lane_rule(*GEMMS)
def gemm_lanes(op: Op, a: Info, *_: Info | None) -> Iterator[Lane]:
    right, third = GEMMS[op.name]
    bias = op.optional(third)
    rank = 0 if bias is None else bias.rank
    rest = {
        "broadcasts": (third,),
        "edit": setting(broadcast=1) if op.opset < 7 and op.name == "Gemm" else None,
    }
    if op.name == "Gemm" and op.opset >= 29:
        for axis, own in enumerate(_axis_order(op, a.rank, "A")[:-1]):
            yield along(op, {0: own, third: axis - a.rank + rank}, axis, **rest)
    elif a.rank == op.input(right).rank == 2:
        yield along(op, {0: int(bool(op.attr("transA"))), third: rank - 2}, 0, **rest)
        if op.name != "com.microsoft.QGemm":
            yield along(op, {right: int(not op.attr("transB")), third: rank - 1}, 1, **rest)


@cost_rule(*GEMMS)
def gemm_cost(op: Op, *_: Info | None) -> Dim:
    left, right = _gemm_operands(op)
    return product(left) * right[1]


class Equation(NamedTuple):
    """An Einsum's label for each axis. Those of an ellipsis are "-1", "-2"... from its right end."""

    inputs: list[list[str]]
    output: list[str]


def _labels(term: str, hidden: int) -> list[str]:
    before, dots, after = term.partition("...")
    if not all(letter in string.ascii_letters for letter in before + after):
        raise ShapeError(f"has the term {term!r}, which holds more than letters and one ellipsis")
    return [*before, *map(str, range(-hidden if dots else 0, 0)), *after]


def _terms(text: str) -> tuple[list[str], str]:
    left, arrow, right = text.replace(" ", "").partition("->")
    if not arrow:
        right = "..." * ("..." in left) + "".join(
            sorted(c for c in left if c.isalpha() and left.count(c) == 1)
        )
    return left.split(","), right


def equation(text: str, ranks: Sequence[int]) -> Equation:
    terms, result = _terms(text)
    hidden = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks)]
    inputs = [_labels(term, count) for term, count in zip(terms, hidden)]
    if len(terms) != len(ranks) or [len(labels) for labels in inputs] != list(ranks):
        raise ShapeError(f"has the equation {text!r}, which does not fit inputs of rank {list(ranks)}")
    output = _labels(result, max(hidden))
    if not set(output) <= {label for labels in inputs for label in labels}:
        raise ShapeError(f"has the equation {text!r}, whose output has a letter that no input has")
    return Equation(inputs, output)


def _label_sizes(op: Op, inputs: Sequence[Info]) -> tuple[dict[str, Dim], list[str]]:
    terms, _ = _terms(op.attr("equation"))
    shapes = [x.dims if "..." in term else op.shape_of(x, len(term)) for x, term in zip(inputs, terms)]
    parsed = equation(op.attr("equation"), [*map(len, shapes), *[0] * (len(inputs) - len(terms))])
    sizes: dict[str, Dim] = {}
    for labels, shape in zip(parsed.inputs, shapes):
        own: dict[str, Dim] = {}
        for label, dim in zip(labels, shape):
            own[label] = op.equal(own.get(label, dim), dim, "equal sizes along a diagonal")
        for label, dim in own.items():
            (sizes[label],) = op.broadcast((sizes.get(label, dim),), (dim,))
    return sizes, parsed.output


describe_op("Einsum", traits="multiplies_matrices sums", inputs="data...")


@shape_rule("Einsum", same_type=True)
def einsum(op: Op, *inputs: Info) -> Info:
    sizes, output = _label_sizes(op, inputs)
    return inputs[0].with_shape(*[sizes[label] for label in output])


@lane_rule("Einsum")
def einsum_lanes(op: Op, *inputs: Info) -> Iterator[Lane]:
    text = op.attr("equation")
    parsed = equation(text, [x.rank for x in inputs])
    for axis, label in enumerate(parsed.output):
        if all(labels.count(label) < 2 for labels in parsed.inputs):
            axes = {i: labels.index(label) for i, labels in enumerate(parsed.inputs) if label in labels}
            yield along(op, axes, axis, broadcasts=tuple(axes))
    terms, result = _terms(text)
    letter = next((letter for letter in string.ascii_letters if letter not in text), None)
    everyone = tuple(range(len(inputs)))
    for chosen in dict.fromkeys([*[(index,) for index in everyone], everyone]) if letter else ():
        wider = ",".join([f"{letter}{term}" if i in chosen else term for i, term in enumerate(terms)])
        yield along(op, dict.fromkeys(chosen, NEW), NEW, edit=setting(equation=f"{wider}->{letter}{result}"))


@cost_rule("Einsum")
def einsum_cost(op: Op, *inputs: Info) -> Dim:
    return product(_label_sizes(op, inputs)[0].values()) if len(inputs) > 1 else 0
