"""`--set`."""

import numpy as np
import pytest
from deployment.passes import apply, inferred, signature
from numpy.testing import assert_allclose, assert_array_equal
from support import floats, model, ops, run

from shapewright import onnx_file
from shapewright.deployment import defaults_note, fix_inputs
from shapewright.errors import Refusal, UsageError
from shapewright.verification import Sample

RATES = """(float[batch, 4] x, int64 sr) => (float[batch, 4] y) <int64 high = {16000}> {
    is_high = Equal(sr, high)
    y = If(is_high) <then_branch = a () => (float[batch, 4] p) { p = Relu(x) },
                     else_branch = b () => (float[batch, 4] q) { q = Neg(x) }>
}"""
MASKED = "(float[batch, seq] x, float[batch, seq] mask) => (float[batch, seq] y) { y = Add(x, mask) }"


@pytest.mark.parametrize("values", ["sr=16000", [" sr = 16000 "], "sr:1.6e4", {"sr": 16000}, {"sr": "16000"}])
def test_the_branch_that_a_value_decides_is_all_that_is_left(values):
    done = apply(fix_inputs, model(RATES), values)

    assert ops(done) == ["Relu"]
    assert signature(done.proto.graph.input) == {"x": ["batch", 4]}


@pytest.mark.parametrize(
    "kind, text, expected",
    [
        ("bool[1]", "true", [True]),
        ("bool[2]", "False,1", [False, True]),
        ("float[3]", "[.5, -1e-1, 2]", [0.5, -0.1, 2]),
        ("float16[n]", "1 2", [1, 2]),
        ("int32[2, 2]", "1,2,3,4", [[1, 2], [3, 4]]),
        ("int64[a, b]", "[[1, 2], [3, 4]]", [[1, 2], [3, 4]]),
        ("int64[a, b]", "1,2", [[1, 2]]),
        ("uint8[2, 1]", "7", [[7], [7]]),
        ("string[1]", "a, b", ["a, b"]),
    ],
)
def test_values_as_users_type_them(kind, text, expected):
    done = apply(fix_inputs, model(f"({kind} v) => ({kind} y) {{ y = Identity(v) }}"), f"v={text}")

    (y,) = run(done)
    assert_array_equal(y, np.array(expected, y.dtype))


def test_an_array_from_a_file_pins_the_dims_that_it_shares(tmp_path):
    np.save(tmp_path / "mask.npy", floats(2, 3).astype(np.float64))

    done = apply(fix_inputs, model(MASKED), f"mask={tmp_path / 'mask.npy'}")

    assert signature(done.proto.graph.input) == {"x": [2, 3]}
    assert_allclose(run(done, x=floats(2, 3))[0], 2 * floats(2, 3))


@pytest.mark.parametrize("opset", [7, 18])
def test_one_number_fills_an_input_whose_sizes_stay_free(opset):
    done = apply(fix_inputs, model(MASKED, opset=opset), "mask=2")

    assert signature(done.proto.graph.input) == {"x": ["batch", "seq"]}
    assert_allclose(run(done, x=floats(3, 5))[0], floats(3, 5) + 2)


def test_one_number_does_not_decide_a_length():
    source = model(MASKED.replace("float[batch, seq] mask", "float[batch, total] mask"))

    with pytest.raises(UsageError, match="no other input gives `total`"):
        apply(fix_inputs, source, "mask=1")


def test_defaults_become_constants_and_fold():
    text = "(float[2] x, float[2] w) => (float[2] y) { v = Neg(w) y = Mul(x, v) }"
    source = model(text, w=np.float32([2, 3]))
    assert "--set defaults" in defaults_note(onnx_file.load(source))

    done = apply(fix_inputs, source, "defaults")

    assert ops(done) == ["Mul"]
    assert list(signature(done.proto.graph.input)) == ["x"]
    assert defaults_note(done.step.inference.model) is None


@pytest.mark.parametrize(
    "values, words",
    [
        ("rs=1", 'no input named "rs"'),
        ("sr", "gives no value"),
        ("sr=", "gives no value"),
        ("sr=fast", "cannot read 'fast'"),
        ("sr=1.5", "int64, which cannot hold 1.5"),
        ("sr=99999999999999999999999", "cannot hold"),
        ("sr=1,2", r"has the shape \[2\]"),
        ("sr=missing.npy", "cannot read missing.npy"),
        (["sr=1", "sr=2"], "given twice"),
        (7, "cannot read 7"),
    ],
)
def test_bad_values_are_named(values, words):
    with pytest.raises(UsageError, match=words):
        apply(fix_inputs, model(RATES), values)


def test_a_value_at_which_the_model_cannot_run_is_refused():
    source = model("(float[6] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }")

    with pytest.raises(Refusal, match='with the value of "to": Reshape'):
        apply(fix_inputs, source, "to=4,2")


@pytest.mark.parametrize("rate, keeps_outputs", [(16000, True), (8000, False)])
def test_a_samples_outputs_count_only_at_the_same_value(rate, keeps_outputs):
    step = apply(fix_inputs, model(RATES), "sr=16000").step
    sample = Sample({"x": floats(1, 4), "sr": np.array(rate)}, {0: floats(1, 4)})

    carried = step.carry(sample, inferred(model(RATES)))

    assert list(carried.inputs) == ["x"]
    assert bool(carried.outputs) == keeps_outputs
