"""Shapes and conditions agree with onnxruntime in corners that real exports reach."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import floats, model, run

import shapewright as sw


def runs(source, **feeds):
    try:
        run(source, **feeds)
    except Exception:
        return False
    return True


@pytest.mark.parametrize(
    "node",
    [
        "ConvTranspose<output_shape=[7]>(x, w)",
        "ConvTranspose<output_shape=[9], strides=[2], output_padding=[1]>(x, w)",
        'MaxPool<auto_pad="SAME_UPPER", kernel_shape=[1], strides=[2]>(x)',
        'MaxPool<auto_pad="SAME_LOWER", kernel_shape=[2], strides=[5]>(x)',
        'AveragePool<auto_pad="SAME_UPPER", kernel_shape=[1], strides=[2]>(x)',
    ],
)
def test_the_conditions_fail_just_where_the_runtime_does(node):
    source = model(f"(float[1,1,n] x) => (y) {{ y = {node} }}", w=floats(1, 1, 3))
    conditions = sw.infer(source).conditions
    for n in range(1, 13):
        assert all(c.holds({"n": n}) for c in conditions) == runs(source, x=floats(1, 1, n)), n


def test_a_crop_that_undoes_a_pad_leaves_no_condition():
    source = model(
        """(float[1,n] x) => (y) {
            n = Shape<start=1>(x)  odd = Mod(n, two)  pads = Concat<axis=0>(lead, odd)  padded = Pad(x, pads)
            none = Equal(odd, zero)  a = Cast<to=7>(none)  all = Mul(a, most)
            some = Not(none)  b = Cast<to=7>(some)  minus = Neg(b)  back = Mul(odd, minus)
            end = Add(all, back)
            cropped = Slice(padded, zero, end, one)  y = Concat<axis=0>(x, cropped) }""",
        two=[2], one=[1], zero=[0], lead=[0] * 3, most=[2**31 - 1],
    )  # fmt: skip
    assert all(runs(source, x=floats(1, n)) for n in range(1, 6))
    assert sw.infer(source).conditions == []


@pytest.mark.parametrize("hot", [1, -1])
def test_repeats_that_come_from_a_one_hot_are_known(hot):
    source = model(
        """(float[2,1,4] x, float[3] t) => (y) {
            n = Shape(t)  values = Concat<axis=0>(one, n)  repeats = OneHot(hot, depth, values)
            flat = Reshape(repeats, all)  y = Tile(x, flat) }""",
        one=[1], hot=[hot], all=[-1], depth=3,
    )  # fmt: skip
    assert sw.infer(source).shapes["y"] == run(source, x=floats(2, 1, 4), t=floats(3))[0].shape


@pytest.mark.parametrize("transposed, width", [(0, 16), (1, 32)])
def test_a_four_bit_product_may_be_transposed(transposed, width):
    node = f"com.microsoft.MatMulBnb4<K=32, N=16, block_size=16, quant_type=1, transB={transposed}>"
    arrays = {"w": np.ones(256, np.uint8), "peaks": np.ones(32, np.float32)}
    source = model(
        f"(float[1,{width}] x) => (y) {{ y = {node}(x, w, peaks) }}", domains=["com.microsoft"], **arrays
    )
    assert sw.infer(source).shapes["y"] == run(source, x=floats(1, width))[0].shape


def test_an_output_behind_an_unknown_op_keeps_its_shape_until_an_input_changes():
    source = model("(float[n,16] x) => (float[1,10,4] y) { y = plugins.Detect(x) }", domains=["plugins"])

    def declared(result):
        return [dim.dim_value for dim in result.to_proto().graph.output[0].type.tensor_type.shape.dim]

    assert declared(sw.simplify(source, verify=False)) == [1, 10, 4]
    assert declared(sw.infer(source, "x:5,32")) == [0, 0, 0]


def test_an_image_and_its_smaller_state_may_use_the_same_names():
    source = model(
        """(float[1,3,height,width] x, float[1,channels,height,width] state) => (y) {
            a = Conv<strides=[4,4], pads=[1,1,1,1]>(x, w)  b = Conv<strides=[2,2]>(a, w)
            s = Shape(b)  h = Expand(state, s)  y = Concat<axis=1>(b, h) }""",
        w=floats(3, 3, 3, 3),
    )
    feeds = {"x": floats(1, 3, 64, 96), "state": floats(1, 3, 7, 11)}
    assert_allclose(run(sw.simplify(source), **feeds)[0], run(source, **feeds)[0], atol=1e-4)


def test_a_sum_of_many_inputs_with_unnamed_dims_has_a_short_shape():
    ports = ", ".join(f"float[?,?] x{i}" for i in range(60))
    nodes = " ".join(f"s{i} = Add(s{i - 1}, x{i})" for i in range(1, 60))
    result = sw.infer(model(f"({ports}) => (s59) {{ s0 = Relu(x0) {nodes} }}"))
    sizes = {f"x{i}_{axis}": 3 for i in range(60) for axis in (0, 1)}
    assert len(str(result.shapes["s59"])) < 300
    assert all(c.holds(sizes) for c in result.conditions)
    assert not all(c.holds(sizes | {"x1_0": 2}) for c in result.conditions)
