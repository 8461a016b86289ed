"""`--start` and `--end`."""

import numpy as np
import pytest
from deployment.passes import apply, inferred, signature
from deployment.random_graphs import RandomGraph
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


@pytest.mark.parametrize("seed", range(15))
def test_random_cuts_chain(seed):
    graph = RandomGraph(seed)
    source = graph.model()
    needed = {value.name for value in source.graph.output}
    for node in reversed(source.graph.node):
        if needed & set(node.output):
            needed |= set(node.input)
    name = graph.pick([name for name, _ in graph.tensors[:-1] if name in needed])

    head, tail = apply(cut, source, None, name), apply(cut, source, name)

    (middle,) = run(head, **{value.name: graph.feeds[value.name] for value in head.proto.graph.input})
    assert signature(tail.proto.graph.input)[name] == list(middle.shape)
    feeds = {value.name: (graph.feeds | {name: middle})[value.name] for value in tail.proto.graph.input}
    for actual, expected in zip(run(tail, **feeds), run(source, **graph.feeds), strict=True):
        assert_allclose(actual, expected)


@pytest.mark.parametrize("batch", ["2", "batch"])
def test_a_tail_needs_no_earlier_tensor_for_its_shape_alone(batch):
    source = model(
        f"""(float[{batch}, 4] x) => (float[{batch}, 4] y) {{
            a = Tanh(x)  size = Shape(a)  b = ReduceMax<axes = [1]>(a)  y = Expand(b, size) }}""",
        opset=13,
    )

    tail = apply(cut, source, "b")

    assert list(signature(tail.proto.graph.input)) == ["b"]
    assert_allclose(run(tail, b=floats(2, 1))[0], floats(2, 1).repeat(4, 1))


def test_a_shape_that_only_folding_reveals_is_stated_too():
    source = model(
        """(float[4] x) => (float[n] y) {
            pads = ReduceMax<axes = [1], keepdims = 0>(table)  padded = Pad(x, pads)  y = Relu(padded) }""",
        opset=13,
        table=np.ones((2, 200), np.int64) * np.arange(200) // 199,
    )

    assert signature(apply(cut, source, None, "padded").proto.graph.output) == {"padded": [6]}
    assert signature(apply(cut, source, "padded").proto.graph.input) == {"padded": [6]}
