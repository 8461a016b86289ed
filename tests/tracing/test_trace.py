"""The call itself: inputs, outputs, conditions and errors."""

import inspect
import math
from collections import namedtuple
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from support import floats, ops, run

import shapewright as sw


def dims(port):
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]


def texts(result):
    return [str(condition) for condition in result.conditions]


def flatten(x):
    return x.reshape(x.shape[0], -1)


@pytest.mark.parametrize(
    "inputs", [{"x": ["batch", 3, 4]}, {"x": "batch,3,4"}, "x:batch,3,4", ["x[batch,3,4]"], "batchx3x4"]
)
def test_inputs_take_every_spelling(inputs):
    graph = sw.trace(flatten, floats(2, 3, 4), inputs=inputs, verify=False).to_proto().graph

    assert (dims(graph.input[0]), dims(graph.output[0])) == (["batch", 3, 4], ["batch", 12])
    assert [node.op_type for node in graph.node] == ["Reshape"]


def test_without_inputs_shapes_are_plain_and_the_model_is_static():
    seen = []
    result = sw.trace(lambda x: seen.append(x.shape) or flatten(x), floats(2, 3, 4), verify=False)

    assert [type(size) for size in seen[0]] == [int] * 3
    assert dims(result.to_proto().graph.output[0]) == [2, 12]


def test_dims_may_be_unnamed_or_expressions(agrees):
    def fn(past, new, mask):
        return np.concatenate([past, new]) * mask

    made = [[floats(p), floats(n), floats(p + n)] for p, n in [(3, 2), (1, 6), (0, 2)]]
    agrees(fn, *made, inputs={"past": ["p"], "new": ["n"], "mask": ["p + n"]})
    agrees(lambda x: x.reshape(-1, 8), [floats(24)], [floats(8)], inputs={"x": ["8*k"]})
    agrees(flatten, [floats(2, 3)], [floats(4, 5)], inputs={"x": [None, -1]})


@pytest.mark.parametrize(
    "examples, settings, message",
    [
        ([floats(2, 3)], {"inputs": "x:b,4"}, r"has the shape \[2, 3\], but `inputs` asks for \[b, 4\]"),
        ([floats(2, 3)], {"inputs": "x:n,n"}, "with n=2"),
        ([floats(2, 3)], {"inputs": "x:b,2*k"}, "gives no value to the names in 2"),
        ([floats(2, 3)], {"inputs": "x:b"}, "has 2 dims"),
        ([floats(2, 3)], {"inputs": {"y": ["b", 3]}}, 'no input named "y"'),
        ([floats(2, 3)], {"opset": 9}, "choose from 14"),
        ([floats(2), floats(2)], {}, "cannot be called with 2 examples"),
        ([], {}, "no example"),
        ([{"a": 1}], {}, "is no array"),
        ([np.ones(2, complex)], {}, "is no array"),
        ([[[1], [2, 3]]], {}, "is no array"),
    ],
)
def test_a_wrong_call_names_its_cause(examples, settings, message):
    with pytest.raises(sw.UsageError, match=message):
        sw.trace(flatten, *examples, **settings)


Pair = namedtuple("Pair", "low high")


@pytest.mark.parametrize(
    "fn, names",
    [
        (lambda x: x, ["output"]),
        (lambda x: (x, x, [x + 1, 2.5]), ["output_0", "output_1", "output_2_0", "output_2_1"]),
        (lambda x: {"add": x + 1, "sizes": {"n": x.shape[0]}}, ["add", "sizes.n"]),
        (lambda x: Pair(x.min(), x.max()), ["low", "high"]),
        (lambda output: -output, ["output_"]),
    ],
)
def test_outputs_are_named_and_verified(fn, names):
    result = sw.trace(fn, floats(3), inputs="n")

    onnx.checker.check_model(result.to_proto(), full_check=True)
    assert [port.name for port in result.to_proto().graph.output] == names
    assert result.report.verification.complete


@pytest.mark.parametrize("fn", [lambda x: None, lambda x: [], lambda x: {"x": -x}, lambda x: (x, "text")])
def test_what_cannot_be_an_output_is_refused(fn):
    with pytest.raises(sw.UsageError):
        sw.trace(fn, floats(3))


def test_inputs_are_named_by_parameters():
    def fn(first, *rest, scale):
        return (first + sum(rest)) * scale

    result = sw.trace(partial(fn, scale=2), floats(2), floats(2), [1.0, 2.0])

    assert [port.name for port in result.to_proto().graph.input] == ["first", "rest_0", "rest_1"]


def test_verification_finds_a_function_that_acts_otherwise_under_the_trace():
    with pytest.raises(sw.Mismatch):
        sw.trace(lambda x: x + (type(x.shape[0]) is int), floats(3), inputs="n")


def test_the_examples_are_left_as_they_were():
    def fn(x):
        x += 1
        return x

    example = np.zeros(3, np.float32)
    sw.trace(fn, example)

    assert not example.any()


@pytest.mark.parametrize(
    "fn, condition, inside, outside",
    [
        (lambda x: x * 2 if x.shape[0] > 4 else x, "n >= 5", 9, 4),
        (lambda x: x * 2 if x.shape[0] % 2 else -x, "n % 2 == 0", 2, 7),
        (lambda x: x[: min(len(x), 8)], "n <= 8", 8, 9),
        (lambda x: -x if x.shape == (6,) else x, "n == 6", 6, 5),
        (lambda x: -x if x.shape[0] / 4 < 2 else x, "n <= 7", 7, 8),
        (lambda x: -x if np.minimum(x.shape[0], 9) == 9 else x, "n <= 8", 3, 9),
        (lambda x: np.squeeze(x[None]), "n >= 2", 2, 1),
        (lambda x: np.ones(3) if x.size > 4 else x, "n >= 5", 5, 4),
        (lambda x: x[0] if len(x) > 1 else 0, "n >= 2", 2, 1),
        (lambda x: np.split(x, 3)[0], "n % 3 == 0", 9, 8),
        (lambda x: x.reshape(-1, 2), "n % 2 == 0", 4, 5),
        (lambda x: x + np.arange(8)[: len(x)], "n <= 8", 8, 9),
        (lambda x: x.astype(np.uint8) + len(x), "n <= 255", 255, 256),
    ],
)
def test_an_assumption_becomes_a_condition_that_the_model_enforces(agrees, fn, condition, inside, outside):
    result = agrees(fn, [abs(floats(6))], [abs(floats(inside))], inputs="n")

    assert texts(result) == [condition]
    assert "test_trace.py:" in result.conditions[0].node
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(result, x=floats(outside))


def test_a_branch_on_emptiness_is_enforced_too(agrees):
    result = agrees(lambda x: x.sum() if len(x) else np.float32(-1), [floats(3)], [floats(1)], inputs="n")

    with pytest.raises(Exception, match="shapewright requires"):
        run(result, x=floats(0))


def test_an_empty_batch_passes_through(agrees):
    def fn(x):
        y = np.zeros(x.shape, x.dtype)
        y[:, :2] = x[::-1, 2:] - x[:1, :2]
        return y.reshape(len(x), 2, 2), x[x[:, 0] > 0], x.sum(0), np.arange(len(x))

    agrees(fn, [floats(3, 4)], [floats(0, 4)], inputs="n,4")


def test_a_branch_that_the_sizes_settle_adds_no_condition(agrees):
    def fn(x, y):
        assert x.ndim == len(x.shape) == 2 and x.shape == y.shape and x.shape[1:] != ()
        assert isinstance(x, np.ndarray)
        return x + y

    result = agrees(fn, [floats(2, 3)] * 2, [floats(4, 1)] * 2, inputs="x:a,b y:a,b")

    assert (texts(result), ops(result)) == ([], ["Add"])


@pytest.mark.parametrize(
    "fn, message",
    [
        (lambda x: x * int(x.shape[0]), r"int\(\) needs the number itself, but the size n varies"),
        (lambda x: [x[i] for i in range(x.shape[0])], r"range\(\).* the size n varies"),
        (lambda x: x * float(x.shape[0]), r"float\(\) needs"),
        (lambda x: x * (x.shape[0] in {3, 4}), "a set, a dict or a cache needs"),
        (lambda x: [1.0] * x.shape[0], "the size n varies"),
        (lambda x: x * x.dtype.type(x.shape[0]), "the size n varies"),
        (lambda x: np.random.rand(9)[: x.shape[0]], "the size n varies"),
        (lambda x: np.random.rand(9)[x.argmax()], "needs the values"),
        (lambda x: np.random.default_rng().random(x.shape), "the size n varies"),
        (lambda x: list(x), "the size n varies"),
        (lambda x: x if x.sum() > 0 else -x, "a branch needs the values.*\n.*\n.*\n.*np.where"),
        (lambda x: x if len(x[x > 0]) else -x, "depends on an array's values"),
        (lambda x: x[: x.argmax()], "no whole number that the shapes determine"),
        (lambda x: x.tolist(), "cannot trace ndarray.tolist"),
        (lambda x: x.strides, "ndarray.strides needs"),
        (lambda x: np.fft.fft(x), "cannot trace numpy.fft.fft"),
        (lambda x: np.median(x), "cannot trace numpy.median"),
        (lambda x: np.gcd(x, x), "cannot trace numpy.gcd"),
        (lambda x: np.add.at(x, [0], 1), "cannot trace numpy.add.at"),
        (lambda x: np.sum(x, where=x > 0), "this call of numpy.sum.*where"),
        (lambda x: np.pad(x, 1, "mean"), "mode='mean'"),
        (lambda x: x * 1j, "complex"),
        (lambda x: x.reshape(-1, 2), r"numpy.reshape fails on traced float32\[n\]: .*the examples have n=3"),
        (lambda x: x[:, None] @ np.ones((2, 2)), "numpy.matmul fails on"),
        (lambda x: x[5], "indexing fails on .*the examples have n=3"),
    ],
)
def test_an_error_names_the_cause_and_the_line(fn, message):
    with pytest.raises(sw.Refusal, match=message) as caught:
        sw.trace(fn, floats(3), inputs="n")

    assert f"test_trace.py:{inspect.getsourcelines(fn)[1]}" in str(caught.value)


def test_a_size_that_a_condition_has_pinned_is_a_number(agrees):
    def fn(x):
        assert x.shape[0] == 3
        return sum(x[i] for i in range(x.shape[0]))

    assert texts(agrees(fn, [floats(3, 2)], [floats(3, 5)], inputs="n,m")) == ["n == 3"]


@pytest.mark.parametrize("opset", range(14, 24))
def test_each_opset(agrees, opset):
    if opset == 23 and tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 23):
        pytest.skip("this onnxruntime does not have opset 23")

    def fn(x):
        y = np.pad(x, 1).max(0) + np.tril(x).mean() + np.split(np.tile(x, 2), 2, 1)[1].sum()
        return np.sqrt(np.exp(y)), x.reshape(x.shape[::-1]), (x - x.mean()) / np.sqrt(x.var() + 1e-5)

    result = agrees(fn, [floats(2, 3)], [floats(4, 5)], inputs="a,b", opset=opset)

    assert result.to_proto().opset_import[0].version == opset


def test_an_op_that_the_opset_lacks_is_refused():
    with pytest.raises(sw.Refusal, match="opset 18"):
        sw.trace(lambda x: x & 3, np.arange(3), opset=17)


@pytest.mark.parametrize("rounded", [math.floor, math.ceil])
def test_any_share_of_a_size_rounds_as_in_python(rounded):
    def head(x):
        count = rounded(len(x) * 0.7)
        return x[:count] + np.arange(count, dtype=np.float32)

    result = sw.trace(head, floats(9), inputs={"x": ["n"]})
    for n in 1, 10, 33, 90:
        assert_array_equal(run(result, x=floats(n))[0], head(floats(n)))
