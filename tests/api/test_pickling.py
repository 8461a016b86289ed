"""Results and errors cross process boundaries."""

import pickle

import onnx
import pytest
from numpy.testing import assert_allclose
from support import floats, model, run

import shapewright as sw


def test_a_result_outlives_its_source_file(tmp_path):
    w, path = floats(64, 64), tmp_path / "m.onnx"
    source = model("(float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=w)
    onnx.save(source, path, save_as_external_data=True, location="m.data")
    result = sw.reshape(path, batch=True)
    stored = pickle.dumps(result)
    for file in tmp_path.iterdir():
        file.unlink()
    copy = pickle.loads(stored)
    assert_allclose(run(copy, x=floats(3, 64))[0], floats(3, 64) @ w, atol=1e-4)
    assert str(copy.report) == str(result.report) and copy.shapes == result.shapes


@pytest.mark.parametrize(
    "text, asked",
    [
        ("(float[1,4] x) => (int64[2,?] y) { y = NonZero(x) }", {"batch": True}),
        ("(float[n] x, float[3] z) => (y) { y = Add(x, z) }", {"dims": {"n": 2}}),
        ("(float[n] x) => (y) { y = Relu(x) }", {"dims": {"m": 2}}),
    ],
)
def test_an_error_keeps_its_class_and_its_fields(text, asked):
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.reshape(model(text), **asked)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(caught.value, type(copy)) and copy.exit_status == caught.value.exit_status
    assert (str(copy), copy.node) == (str(caught.value), caught.value.node)
