"""A freed model takes the forms that run fast, and still gives the original's rows."""

import numpy as np
import pytest
from retargeting.exports import IMAGE, assert_equal_to_export, image, ints
from retargeting.test_batch import assert_rowwise
from support import floats, model, ops

import shapewright as sw

ML = ["ai.onnx.ml"]


@pytest.mark.parametrize("baked", [1, 2])
@pytest.mark.parametrize(
    "shape, axes, rows_in, rows_out",
    [
        ("{},5,3", "scan_input_axes=[1], scan_output_axes=[1]", 0, 0),
        ("{},5,3", "scan_input_axes=[-2], scan_output_axes=[-1], scan_input_directions=[1]", 0, 0),
        ("5,{},3", "scan_input_axes=[0]", 1, 1),
    ],
)
def test_a_scan_carries_the_batch_through_its_body(shape, axes, rows_in, rows_out, baked):
    original = model(
        f"""(float[{shape.format(baked)}] x) => (last, all) {{
            last, all = Scan(start, x) <num_scan_inputs=1, {axes},
                body = b (float[{baked},3] h, float[{baked},3] step) =>
                    (float[{baked},3] next, float[{baked},3] out) {{
                    sum = Add(h, step)  next = Tanh(sum)  out = Neg(next) }}> }}""",
        start=np.tile(floats(1, 3), (baked, 1)),
    )
    x = floats(*map(int, shape.format(4).split(",")))
    request = {"inputs": shape.format("batch")}
    result = assert_rowwise(original, {"x": x}, baked, {"x": rows_in}, [0, rows_out], **request)
    assert "Loop" not in ops(result)


@pytest.mark.parametrize("shape", [(1, 5), (5, 1, 3), (1, 3)])
def test_a_scan_over_scalars_or_over_the_baked_row_keeps_the_rows_apart(shape):
    axis, step = (1, "[1]") if shape == (1, 5) else (0, list(shape[1:]))
    original = model(
        f"""(float{list(shape)} x) => (y) {{
            y = Scan(x) <num_scan_inputs=1, scan_input_axes=[{axis}], scan_output_axes=[{axis}],
                body = b (float{step} step) => (float{step} out) {{ out = Softmax<axis=0>(step) }}> }}"""
    )
    rows = shape.index(1)
    x = floats(*shape[:rows], 4, *shape[rows + 1 :])
    request = {"inputs": {"x": [*shape[:rows], "batch", *shape[rows + 1 :]]}}
    assert_rowwise(original, {"x": x}, 1, {"x": rows}, [rows], **request)


def test_nearest_neighbours_need_no_loop_over_rows():
    original = model(
        """(float[1,4] x) => (float[1,2] y) {
            same, far = Scan(x, known) <num_scan_inputs=1,
                body = b (float[1,4] own, float[4] other) => (float[1,4] kept, float[1] gap) {
                    kept = Identity(own)  d = Sub(own, other)  gap = ReduceSumSquare<keepdims=0>(d, one) }>
            t = Transpose(far)  least, at = TopK<largest=0>(t, two)
            picked = ai.onnx.ml.ArrayFeatureExtractor(labels, at)  y = Reshape(picked, back) }""",
        domains=ML, known=floats(9, 4, seed=1), labels=floats(9), one=ints(1), two=ints(2), back=ints(1, 2),
    )  # fmt: skip
    assert "Loop" not in ops(assert_rowwise(original, {"x": floats(5, 4)}))


def test_a_depthwise_mix_of_experts_makes_no_patches():
    original = model(
        """(float[1,4,5,6] x) => (y) {
            mean = GlobalAveragePool(x)  f = Flatten(mean)  shares = MatMul(f, router)
            mixed = MatMul(shares, experts)  w = Reshape(mixed, kernel)  b = MatMul(shares, biases)
            bias = Reshape(b, flat)  y = Conv<group=4, pads=[1,1,1,1], strides=[2,1]>(x, w, bias) }""",
        router=floats(4, 3), experts=floats(3, 36), biases=floats(3, 4),
        kernel=ints(4, 1, 3, 3), flat=ints(4),
    )  # fmt: skip
    result = assert_rowwise(original, {"x": floats(3, 4, 5, 6)})
    assert ops(result).count("Conv") == 3
    assert "Loop" not in ops(result)


GRID = """r = Expand(zero, grid)  c = Expand(columns, grid)  rows = Unsqueeze(r, last)
    cells = Unsqueeze(c, last)  at = Concat<axis=-1>(rows, cells)  n = Neg(x)  y = ScatterND(x, at, n)"""


@pytest.mark.parametrize(
    "columns, left", [((0, 1, 2), set()), ((2, 0, 1), {"ScatterND"}), ((-1, 0, 1), {"ScatterND", "Mod"})]
)
def test_a_scatter_stays_only_if_it_moves_something_and_wraps_only_negative_indices(columns, left):
    original = model(
        f"(float[1,3] x) => (y) {{ {GRID} }}",
        zero=ints(0),
        columns=ints(*columns),
        grid=ints(1, 3),
        last=ints(-1),
    )
    result = assert_rowwise(original, {"x": floats(4, 3)})
    assert {"ScatterND", "Mod"} & set(ops(result)) == left


@pytest.mark.parametrize(
    "parts",
    [
        "a, b = Split<num_outputs=2>(t)  q = Squeeze(a, zero)  k = Squeeze(b, zero)",
        "a = Slice(t, zero, one)  b = Slice(t, one, two)  q = Squeeze(a, zero)  k = Squeeze(b, zero)",
        "q = Gather(t, first)  k = Gather(t, final)",
    ],
)
def test_heads_are_taken_apart_before_their_tokens_are_moved_last(parts):
    original = model(
        f"""(float[1,5,12] x) => (y) {{ h = Reshape(x, heads)  t = Transpose<perm=[2,0,3,4,1]>(h)
            {parts}  y = Sub(q, k) }}""",
        heads=ints(1, 5, 2, 2, 3), zero=ints(0), one=ints(1), two=ints(2),
        first=np.array(0), final=np.array(-1),
    )  # fmt: skip
    nodes = assert_rowwise(original, {"x": floats(3, 5, 12)}).to_proto().graph.node
    assert [len(node.attribute[0].ints) for node in nodes if node.op_type == "Transpose"] == [4, 4]


@pytest.mark.parametrize("more, halves", [("y = Relu(c)", 1), ("y = Add(c, g)", 0)])
def test_a_gelu_gets_back_the_half_that_was_moved_into_a_weight(more, halves):
    export = image(
        f"d = Div(x, root)  e = Erf(d)  a = Add(e, one)  g = Mul(x, a)  c = Conv(g, weight, bias)  {more}",
        root=np.float32(2**0.5), one=np.float32(1), weight=floats(2, 2, 1, 1), bias=floats(2),
    )  # fmt: skip
    result = sw.reshape(export(6, 8), IMAGE, reference=export(7, 9))
    assert_equal_to_export(result, export, 5, 11)
    assert ops(result).count("Mul") == 1 + halves


def test_padding_stays_a_constant_where_the_result_is_bounded_to_it():
    export = image(
        "p = Pad(x, pads)  y = Conv<strides=[2,2]>(p, weight)",
        pads=ints(0, 0, 0, 0, 0, 0, 1, 1), weight=floats(3, 2, 3, 3),
    )  # fmt: skip
    result = sw.reshape(export(12, 12), IMAGE)
    assert_equal_to_export(result, export, 16, 6)
    graph = result.to_proto().graph
    (pad,) = [node for node in graph.node if node.op_type == "Pad"]
    assert pad.input[1] in [tensor.name for tensor in graph.initializer]
