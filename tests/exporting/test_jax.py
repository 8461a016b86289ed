"""`export` through the exporter of a real other framework."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import floats, run

import shapewright as sw

jax = pytest.importorskip("jax")
jax2onnx = pytest.importorskip("jax2onnx")

WEIGHT = floats(8, 8)


def attend(x):
    length = x.shape[1]
    scores = (x @ WEIGHT) @ x.transpose(0, 2, 1) / length**0.5
    return (jax.nn.softmax(scores) @ x).reshape(x.shape[0], length * 2, 4)


def exporter(arrays, path):
    jax2onnx.to_onnx(attend, [array.shape for array in arrays], return_mode="file", output_path=path)


def test_a_jax_function_is_right_at_new_sizes():
    result = sw.export(attend, floats(1, 24, 8), inputs={"x": ["batch", "n", 8]}, exporter=exporter)
    for shape in (1, 7, 8), (4, 51, 8):
        x = floats(*shape, seed=2)
        assert_allclose(run(result, x=x)[0], np.asarray(attend(x)), rtol=1e-3, atol=1e-4)
