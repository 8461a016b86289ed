"""Small models as a tracing exporter writes them. Each is a function of its sizes, and so its own oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import floats, model, run

SEQ, IMAGE = {"x": [1, "n", 4]}, {"x": [1, 2, "h", "w"]}


def assert_equal_to_export(result, export, *sizes):
    other = export(*sizes)
    x = floats(*[dim.dim_value for dim in other.graph.input[0].type.tensor_type.shape.dim], seed=3)
    actual, expected = run(result, x=x)[0], run(other, x=x)[0]
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def assert_fails(result, *shape):
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(result, x=floats(*shape))


def export(shape, body, constants, **options):
    return model(f"(float[{','.join(map(str, shape))}] x) => (y) {{ {body} }}", **options, **constants)


def ints(*values):
    return np.array(values, np.int64)


def sequence(body, **constants):
    """A model of `x[1, n, 4]`. A constant that is callable is computed from n."""
    return lambda n: export((1, n, 4), body, {k: c(n) if callable(c) else c for k, c in constants.items()})


def image(body, **constants):
    """A model of `x[1, 2, h, w]`."""
    return lambda h, w: export(
        (1, 2, h, w), body, {k: c(h, w) if callable(c) else c for k, c in constants.items()}
    )


def causal(n, window=10**6):
    gap = np.arange(n)[:, None] - np.arange(n)
    return np.where((gap >= 0) & (gap < window), 0, -1e9).astype(np.float32)


def sinusoid(n):
    angles = np.arange(n)[:, None] * np.array([1, 0.01])
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(n, 4).astype(np.float32)


ATTEND = """t = Transpose<perm=[0,2,1]>({0})  s = MatMul({0}, t)  m = Add(s, mask)
    p = Softmax(m)  y = MatMul(p, {0})"""
TABLE = floats(64, 4, seed=5)
