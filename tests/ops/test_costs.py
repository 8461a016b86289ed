"""Multiply-adds, as onnxruntime counts them: on inputs of ones, each adds 1 to the output."""

import numpy as np
import pytest
from op_cases import extra_cases, node

from shapewright import inference, onnx_file
from shapewright.dims import Expr
from shapewright.ops import MULTIPLY_ADDS


def counted(case):
    model = onnx_file.load(case.model)
    op = inference.infer(model).call(model.graph.nodes[0])
    return MULTIPLY_ADDS[op.name](op, *op.inputs)


@pytest.mark.parametrize(
    "op, shapes, attrs",
    [
        ("Conv", [(2, 4, 7, 6), (6, 2, 3, 2)], {"group": 2, "strides": [2, 1]}),
        ("ConvTranspose", [(2, 4, 5), (4, 3, 3)], {"group": 2, "strides": [2]}),
        ("MatMul", [(2, 1, 3, 4), (5, 4, 6)], {}),
        ("MatMul", [(4,), (5, 4, 6)], {}),
        ("Gemm", [(4, 3), (5, 4)], {"transA": 1, "transB": 1}),
        ("Einsum", [(2, 3, 4), (2, 4, 5)], {"equation": "bij,bjk->bik"}),
        ("ms.FusedMatMul", [(2, 4, 3), (4, 5)], {"transA": 1}),
    ],
)
def test_products_count_each_multiplication(op, shapes, attrs):
    case = node(op, *[np.ones(shape, np.float32) for shape in shapes], **attrs)
    assert counted(case) == case.expected[0].sum()


def test_attention_counts_its_scores_and_its_weighted_sum():
    q, k, v = (np.ones(shape, np.float32) for shape in [(2, 5, 8), (2, 3, 8), (2, 3, 12)])
    assert counted(node("ms.MultiHeadAttention", q, k, v, num_heads=2)) == 2 * 5 * 3 * 8 + 2 * 5 * 3 * 12


def test_every_form_that_has_a_rule_has_a_positive_cost():
    nodes = [(case, case.model.graph.node[0]) for case in extra_cases()]
    costs = [counted(case) for case, n in nodes if f"{n.domain}.{n.op_type}".lstrip(".") in MULTIPLY_ADDS]
    assert len(costs) > 25
    assert all(isinstance(cost, Expr) or cost > 0 for cost in costs)
