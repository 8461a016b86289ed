"""A result loads in onnxruntime wherever its source does, in old opsets and with branches that cannot run."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_alike, floats, model, run

import shapewright as sw
from shapewright import onnx_file
from shapewright.builder import upgraded


def test_an_if_of_opset_10_keeps_its_unlike_branches_hidden():
    source = model(
        """(float[1,4] x, bool c) => (float[?,?] y) {
            y = If(c) <
                then_branch = a () => (float[?,?] u) {
                    h = Div(two, one)  to = Concat<axis=0>(two, h)  r = Reshape(x, to)  u = Identity(r) },
                else_branch = b () => (float[?,?] v) { v = Relu(x) }> }""",
        10, one=[1], two=[2],
    )  # fmt: skip
    result = sw.simplify(sw.simplify(source, verify=False), verify=False)
    for flag in True, False:
        feeds = {"x": floats(1, 4), "c": np.array(flag)}
        assert_array_equal(run(result, **feeds)[0], run(source, **feeds)[0], strict=True)


def test_a_branch_that_cannot_run_at_a_pin_loads_and_fails_only_when_it_is_taken():
    source = model(
        """(float[1,2,n] x, bool wide) => (float[?,?] y) {
            y = If(wide) <
                then_branch = a () => (float[?,?] t) { t = ReduceMean<axes=[2], keepdims=0>(x) },
                else_branch = b () => (float[?,?] e) { q = Squeeze(x, minus)  e = Gemm(q, w) }> }""",
        13, minus=[-1], w=floats(2, 2),
    )  # fmt: skip
    once = sw.reshape(source, "x:1,2,2", verify=False).to_proto()
    twice = sw.simplify(once, verify=False).to_proto()
    feeds = {"x": floats(1, 2, 2), "wide": np.array(True)}
    assert_allclose(run(twice, **feeds)[0], run(source, **feeds)[0])
    assert twice.graph.node == once.graph.node
    with pytest.raises(Exception, match="Squeeze"):
        run(twice, x=feeds["x"], wide=np.array(False))


@pytest.mark.parametrize("kind", ["float", "float16"])
@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (10, 'Pad<pads=[0,0,0,1,0,0,0,1], mode="reflect", value=0.0>(x)'),
        (10, "Pad<pads=[0,0,0,1,0,0,0,1], value=1.5>(x)"),
        (7, "Pad<pads=[0,0,0,1,0,0,0,1]>(x)"),
        (10, "Clip<max=0.5>(x)"),
        (9, 'Upsample<mode="linear">(x, up)'),
        (9, "Upsample(x, up)"),
        (10, 'Resize<mode="linear">(x, down)'),
        (10, "Resize(x, down)"),
        (10, "Resize(x, up)"),
    ],
)
def test_a_raised_opset_keeps_the_meaning_of_a_node(opset, node, kind):
    up, down = np.float32([1, 1, 2.5, 1.5]), np.float32([1, 1, 0.6, 0.75])
    source = model(f"({kind}[1,2,5,8] x) => ({kind}[?,?,?,?] y) {{ y = {node} }}", opset, up=up, down=down)
    x = floats(1, 2, 5, 8).astype(np.float32 if kind == "float" else np.float16)
    raised = onnx_file.to_proto(upgraded(onnx_file.load(source), 13))
    assert_alike(run(raised, x=x)[0], run(source, x=x)[0], atol=1e-3)
