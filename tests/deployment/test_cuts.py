"""`--start` and `--end`."""

import pytest
from deployment.passes import apply, inferred, signature
from numpy.testing import assert_allclose
from support import floats, model, ops, run

from shapewright.deployment import cut
from shapewright.errors import UsageError
from shapewright.verification import Sample

NET = """(float[batch, 1, h, 4] x, float[1] bias) => (float[batch, 1, m, 2] y, float[batch, 1, h, 4] other) {
    [pool] pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
    active = Relu(pooled)
    y = Add(active, bias)
    other = Neg(x)
}"""


def test_two_halves_chain_and_state_exact_shapes():
    head = apply(cut, model(NET), None, "active")
    tail = apply(cut, model(NET), "active", "y")

    assert signature(head.proto.graph.output) == {"active": ["batch", 1, "max(h//2, 1)", 2]}
    assert list(signature(head.proto.graph.input)) == ["x"]
    assert signature(tail.proto.graph.input) == {"active": ["batch", 1, "max(h//2, 1)", 2], "bias": [1]}
    x, bias = floats(2, 1, 7, 4), floats(1)
    assert_allclose(run(tail, active=run(head, x=x)[0], bias=bias)[0], run(model(NET), x=x, bias=bias)[0])


def test_naming_an_output_drops_the_others():
    assert ops(apply(cut, model(NET), None, ["other"])) == ["Neg"]


def test_a_start_may_be_one_of_a_nodes_several_outputs():
    source = model("(float[4] x) => (float[2] y) { a, b = Split<num_outputs = 2>(x) y = Sub(a, b) }")

    done = apply(cut, source, "a")

    assert_allclose(run(done, a=floats(2, seed=1), x=floats(4))[0], floats(2, seed=1) - floats(4)[2:])


def test_a_weight_may_become_an_input():
    done = apply(cut, model("(float[2] x) => (float[2] y) { y = Mul(x, w) }", w=floats(2)), "w")

    assert_allclose(run(done, x=floats(2), w=floats(2, seed=1))[0], floats(2) * floats(2, seed=1))


@pytest.mark.parametrize(
    "start, end, words",
    [
        (None, "actve", 'nearest names are "active"'),
        (None, "pool", 'that node makes "pooled"'),
        ("active", "other", 'no output depends on "active"'),
        (["pooled", "active"], "y", 'no output depends on "pooled"'),
    ],
)
def test_a_wrong_cut_is_explained(start, end, words):
    with pytest.raises(UsageError, match=words):
        apply(cut, model(NET), start, end)


def test_a_sample_is_run_up_to_the_start():
    feeds = {"x": floats(2, 1, 6, 4), "bias": floats(1)}
    y, other = run(model(NET), **feeds)
    tail = apply(cut, model(NET), "active", "y")

    carried = tail.step.carry(Sample(feeds, {0: y, 1: other}), inferred(model(NET)))

    assert list(carried.outputs) == [0]
    assert_allclose(run(tail, **carried.inputs)[0], y)
