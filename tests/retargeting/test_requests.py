"""What a request means: dims that are named and yet baked, inputs that follow, and what a pin leaves open."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import floats, model, run

import shapewright as sw


def assert_same(result, truth, **feeds):
    assert_allclose(run(result, **feeds)[0], run(truth, **feeds)[0], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("node", ["Reshape(x, to)", "Gather(table, ids)"])
def test_a_named_length_that_a_condition_holds_at_one_size_is_freed(node):
    def export(n):
        text = f"(float[batch,seq,4] x) => (float[batch,seq,4] y) {{ p = {node}  y = Add(x, p) }}"
        return model(text, to=[-1, n, 4], table=floats(64, 4), ids=np.arange(n))

    result = sw.reshape(export(20), "batch,seq,4")
    assert_same(result, export(33), x=floats(2, 33, 4))
    assert "the file named `seq`, but had it baked at 20 inside" in result.report.notes


def split_heads(n, outputs="float[1,seq,2,2] y"):
    return model(f"(float[1,seq,4] x) => ({outputs}) {{ y = Reshape(x, to) }}", to=[-1, n, 2, 2])


@pytest.mark.parametrize("outputs", ["float[1,seq,2,2] y", "float[1,20,2,2] y"])
def test_a_declared_output_shows_the_traced_length(outputs):
    assert_same(sw.reshape(split_heads(20, outputs), "1,seq,4"), split_heads(33), x=floats(1, 33, 4))


def test_a_pin_that_the_model_cannot_run_at_frees_the_named_length_first():
    assert_same(sw.reshape(split_heads(20), dims={"seq": 33}), split_heads(33), x=floats(1, 33, 4))


def test_traced_at_frees_a_length_that_shows_no_sign():
    result = sw.reshape(split_heads(20, "y"), "1,length,4", traced_at={"length": 20})
    assert_same(result, split_heads(33), x=floats(1, 33, 4))


@pytest.mark.parametrize("traced_at", [{"sq": 20}, {"seq": 0}])
def test_a_wrong_traced_at_is_a_usage_error(traced_at):
    with pytest.raises(sw.UsageError):
        sw.reshape(split_heads(20), "1,seq,4", traced_at=traced_at)


def test_sides_whose_product_is_baked_need_traced_at():
    def export(h, w):
        return model("(float[1,2,h,w] x) => (y) { y = Reshape(x, to) }", to=[1, 2, h * w])

    with pytest.raises(sw.Refusal, match="--traced-at h=SIZE --traced-at w=SIZE"):
        sw.reshape(export(4, 6), "1,2,h,w")
    result = sw.reshape(export(4, 6), "1,2,h,w", traced_at={"h": 4, "w": 6})
    assert_same(result, export(5, 7), x=floats(1, 2, 5, 7))


def test_a_minus_one_that_swallows_the_sides_of_a_map_needs_traced_at():
    def export(h, w):
        body = "rows = Reshape(x, to)  y = Softmax(rows)"
        return model(f"(float[1,2,h,w] x) => (y) {{ {body} }}", to=[1, -1, h * w])

    with pytest.raises(sw.Refusal, match="--traced-at h=SIZE --traced-at w=SIZE"):
        sw.reshape(export(4, 6), "1,2,h,w")
    result = sw.reshape(export(4, 6), "1,2,h,w", traced_at={"h": 4, "w": 6})
    assert_same(result, export(5, 7), x=floats(1, 2, 5, 7))


def test_frames_that_are_cut_from_one_named_axis_are_no_sign():
    source = model("(float[1,n] x) => (y) { y = Reshape(x, to) }", to=[1, -1, 4])
    assert_same(sw.reshape(source, "1,n"), source, x=floats(1, 12))


def from_keras(first, second):
    source = model(
        f"(float[1,2,h,w] x) => (y) {{ a = Conv<strides=[2,2], {first}>(x, k)  y = Conv<{second}>(a, k) }}",
        k=floats(2, 2, 3, 3),
    )
    source.producer_name = "tf2onnx"
    return source


SAME = 'auto_pad="SAME_UPPER"'


def test_same_padding_that_tf2onnx_spelled_out_needs_traced_at():
    source = from_keras("pads=[0,0,1,1]", "pads=[1,1,1,1]")
    with pytest.raises(sw.Refusal, match="--traced-at h=SIZE --traced-at w=SIZE"):
        sw.reshape(source, "1,2,h,w")
    result = sw.reshape(source, "1,2,h,w", traced_at={"h": 8, "w": 8})
    assert_same(result, from_keras(SAME, SAME), x=floats(1, 2, 9, 7))


@pytest.mark.parametrize("pads", [("pads=[0,0,1,1]", SAME), ("pads=[1,1,1,1]", "pads=[1,1,1,1]")])
def test_a_padding_layer_in_a_dynamic_keras_model_is_no_sign(pads):
    source = from_keras(*pads)
    assert_same(sw.reshape(source, "1,2,h,w"), source, x=floats(1, 2, 9, 7))


def test_a_name_on_the_wrong_axis_of_an_output_is_no_sign():
    source = model("(float[batch,3] x) => (float[batch,?] y) { y = Transpose(x) }")
    assert list(sw.reshape(source, batch=True).to_proto().graph.node) == list(source.graph.node)


JOINED = """(float[1,past,4] old, float[1,seq,4] new, float[1,total,1] mask) => (y) {
    all = Concat<axis=1>(old, new)  y = Mul(all, mask) }"""


def test_a_dim_that_is_left_out_follows_the_sum_that_it_is_tied_to():
    assert sw.reshape(model(JOINED), dims={"past": 7, "seq": 2}).shapes["mask"] == (1, 9, 1)


def test_a_named_dim_does_not_follow_a_one_that_it_broadcasts_against():
    source = model("(float[images,4] x, float[prompts,4] z) => (y) { y = Add(x, z) }")
    assert str(sw.reshape(source, dims={"images": 1}).shapes["z"][0]) == "prompts"


def test_a_fixed_size_that_is_left_out_follows():
    def export(n):
        return model(f"(float[1,{n},4] x, float[1,{n},1] mask) => (y) {{ y = Mul(x, mask) }}")

    assert_same(sw.reshape(export(20), "x:1,seq,4"), export(9), x=floats(1, 9, 4), mask=floats(1, 9, 1))


@pytest.mark.parametrize(
    "text, left",
    [
        ("(float[batch,8] x) => (int64[2,?] found) { found = NonZero(x) }", '"found"'),
        ("(float[batch,seq] x) => (y) { y = Relu(x) }", '"seq"'),
        ("(float[batch,8] x) => (y) { [find] at = NonZero(x)  y = ReduceSum(at) }", '"find"'),
    ],
)
def test_a_pin_that_leaves_anything_dynamic_says_so_first(text, left):
    first = sw.reshape(model(text), batch=1).report.notes[0]
    assert "not static" in first
    assert left in first


@pytest.mark.parametrize("batch", [1, "batch"])
def test_inner_tensors_get_no_symbolic_annotations(batch):
    source = model(f"(float[{batch},4] x) => (float[{batch},4] y) {{ a = Relu(x)  y = Neg(a) }}")
    assert not sw.reshape(source, batch=True).to_proto().graph.value_info


def test_a_baked_product_of_the_batch_and_a_length_is_not_split_by_guessing():
    source = model("(float[batch,seq,6] x) => (y) { y = Reshape(x, to) }", to=[20, 6])
    with pytest.raises(sw.Refusal, match="--traced-at batch=SIZE --traced-at seq=SIZE"):
        sw.reshape(source, "batch,seq,6")
