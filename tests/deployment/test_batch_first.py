"""`--batch-first`."""

import numpy as np
import pytest
from deployment.passes import signature
from numpy.testing import assert_allclose
from support import floats, model, ops, run

import shapewright as sw
from shapewright.errors import Mismatch, Refusal


def batch_first(text, opset=18, **options):
    result = sw.reshape(model(text, opset), batch_first=True, **options)
    assert result.report.verification.checks
    graph = result.to_proto().graph
    return result, signature(graph.input) | signature(graph.output)


@pytest.mark.parametrize("batch", ["1", "batch"])
def test_a_state_and_a_sequence_get_their_rows_first(batch):
    result, shapes = batch_first(
        f"""(float[{batch}, 3] x, float[2, {batch}, 3] state) => (float[2, {batch}, 3] next) {{
            next = Add(state, x) }}"""
    )

    assert shapes == {"x": ["batch", 3], "state": ["batch", 2, 3], "next": ["batch", 2, 3]}
    x, state = floats(4, 3), floats(4, 2, 3, seed=1)
    assert_allclose(run(result, x=x, state=state)[0], state + x[:, None])


@pytest.mark.parametrize("batch", ["1", "2", "batch"])
@pytest.mark.parametrize("perm", [[0, 1, 2], [1, 0, 2], [1, 2, 0]])
def test_rows_that_share_an_axis_with_others_are_taken_apart(batch, perm):
    result, shapes = batch_first(
        f"""(float[{batch}, 3, 4] x) => (float[n] y) <int64[1] flat = {{-1}}> {{
            moved = Transpose<perm = {perm}>(x)  all = Reshape(moved, flat)  y = Tanh(all) }}"""
    )

    assert shapes["y"] == ["batch", 12]
    assert_allclose(run(result, x=floats(5, 3, 4))[0], np.tanh(floats(5, 12)), rtol=1e-5)


GAIN = """(float[1, 3] x, float gain) => (float[1, 3] y, float twice) {
    y = Mul(x, gain) twice = Add(gain, gain) }"""


@pytest.mark.parametrize("opset", [9, 18])
def test_a_flag_gains_the_batch_and_an_output_without_it_is_repeated(opset):
    result, shapes = batch_first(GAIN, opset)

    assert shapes == {"x": ["batch", 3], "gain": ["batch"], "y": ["batch", 3], "twice": ["batch"]}
    y, twice = run(result, x=floats(2, 3), gain=np.float32([3, 3]))
    assert_allclose(y, 3 * floats(2, 3))
    assert twice.tolist() == [6, 6]


@pytest.mark.parametrize("options", [{}, {"batch": 2, "static": True}])
def test_rows_that_disagree_on_a_flag_fail(options):
    result, _ = batch_first(GAIN, **options)

    with pytest.raises(Exception, match="same gain in every row"):
        run(result, x=floats(2, 3), gain=np.float32([3, 4]))


@pytest.mark.parametrize("options", [{}, {"batch": 2}, {"batch": 2, "static": True, "max_rank": 4}])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_rows_that_disagree_fail_in_openvino_too(options, shape):
    openvino = pytest.importorskip("openvino")
    port = f"float{list(shape)}" if shape else "float"
    text = f"(float[batch, 2, 3] x, {port} gain) => (float[batch, 2, 3] y) {{ y = Mul(x, gain) }}"
    core = openvino.Core()
    result, _ = batch_first(text, **options)
    compiled = core.compile_model(core.read_model(result.to_proto().SerializeToString()), "CPU")
    x, gain = floats(2, 2, 3), np.full((2, *shape), 3, np.float32)

    assert_allclose(compiled({"x": x, "gain": gain})[0], 3 * x, rtol=1e-2)
    gain.flat[-1] = 4
    with pytest.raises(RuntimeError):
        compiled({"x": x, "gain": gain})


@pytest.mark.parametrize("baked", ["1", "batch"])
def test_the_batch_may_be_pinned_too(baked):
    text = f"(float[{baked}, 3] x) => (float[3, {baked}] y) {{ y = Transpose(x) }}"

    assert batch_first(text, batch=4, static=True)[1] == {"x": [4, 3], "y": [4, 3]}


def test_a_model_that_is_ready_gains_no_node():
    assert ops(batch_first("(float[batch, 3] x) => (float[batch, 3] y) { y = Relu(x) }")[0]) == ["Relu"]


@pytest.mark.parametrize(
    "body, shape, words",
    [
        ("y = ReduceMax<keepdims = 0>(x)", "", "mixes the rows"),
        ("t = Transpose(x) y = MatMul(x, t)", "[batch, batch]", "mixes the rows"),
        ("i = NonZero(x) y = Cast<to = 1>(i)", "[2, n]", "depends on the data"),
    ],
)
def test_an_output_without_even_rows_is_refused(body, shape, words):
    with pytest.raises(Refusal, match=words):
        batch_first(f"(float[batch, 3] x) => (float{shape} y) {{ {body} }}")


def test_rows_that_meet_inside_are_found_by_the_check():
    with pytest.raises((Mismatch, Refusal)):
        batch_first("(float[batch, 3] x) => (float[batch, 3] y) { y = Softmax<axis = 0>(x) }")
