"""The builder's nodes compute in onnxruntime what plain integers and NumPy do."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import floats, model, ops, run

from shapewright import graph, inference, onnx_file
from shapewright.builder import Builder, NeedsOpset, repair_legacy, upgraded
from shapewright.dims import evaluate, parse_dim, symbol
from shapewright.dims.expr import combine
from shapewright.errors import Refusal

a, b, c = map(symbol, "abc")


def builder(opset, **shapes):
    inputs = ", ".join(f"float[{','.join('?' * len(shape))}] {name}" for name, shape in shapes.items())
    loaded = onnx_file.load(model(f"({inputs}) => () {{}}", opset))
    return Builder(inference.start(loaded, shapes), loaded.graph)


def finished(build, *values):
    for index, value in enumerate(values):
        build.graph.add_output(value, f"out{index}")
        build.graph.ports[-1].declared = graph.Declared(value.info.dtype, None)
    build.model.tidy()
    return onnx_file.to_proto(build.model)


def random_dim(rng, depth):
    if not depth:
        return rng.choice([a, b, c, rng.randint(-5, 9)])
    x, y = random_dim(rng, depth - 1), random_dim(rng, rng.randrange(depth))
    divisor = rng.choice([2, 3, 8, b + 1])
    return rng.choice(
        [x + y, x - y, x * y, x // divisor, x % divisor, combine("min", [x, y]), combine("max", [x, y])]
    )


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 18])
def test_random_dims_are_emitted_exactly(opset):
    rng = random.Random(opset)
    dims = [random_dim(rng, 3) for _ in range(60)]
    build = builder(opset, x=(a, b), y=(3, c))
    proto = finished(
        build, *map(build.scalar, dims[:20]), *[build.vector(dims[i : i + 4]) for i in range(20, 60, 4)]
    )

    for sizes in itertools.product([0, 1, 7], [0, 2, 5], [1, 12]):
        got = run(proto, x=floats(*sizes[:2]), y=floats(3, sizes[2]))
        assert np.hstack(got).tolist() == [evaluate(dim, dict(zip("abc", sizes))) for dim in dims]


@pytest.mark.parametrize("opset", [8, 18])
@pytest.mark.parametrize("sizes", [(1, 0), (0, 1), (1, 4), (4, 4)])
def test_a_broadcast_size_may_be_empty(opset, sizes):
    build = builder(opset, x=(a, b))
    proto = finished(build, build.scalar(combine("broadcast", [a, b])))
    assert run(proto, x=floats(*sizes))[0] == np.broadcast_shapes(*[(size,) for size in sizes])[0]


@pytest.mark.parametrize(
    "first, second, wanted", [("32*a", "b", "a"), ("a+b", "a", "b"), ("2*a+3*b+1", "4*b", "a*b")]
)
def test_symbols_that_no_axis_has_alone_are_solved_for(first, second, wanted):
    shape, sizes = (parse_dim(first), parse_dim(second)), {"a": 3, "b": 5}
    build = builder(18, x=shape)
    proto = finished(build, build.scalar(parse_dim(wanted)))
    assert run(proto, x=floats(*[evaluate(dim, sizes) for dim in shape]))[0] == eval(wanted, sizes)


def test_a_symbol_that_cannot_be_solved_for_is_refused():
    build = builder(18, x=(a + b,))
    assert build.can_emit(2 * a + 2 * b) and not build.can_emit(a)
    with pytest.raises(Refusal, match="cannot be computed"):
        build.scalar(a)


def test_a_dim_is_computed_once():
    build = builder(18, x=(a, b))
    assert ops(finished(build, build.vector([a * b, 2]), build.vector([3, a * b]))).count("Mul") == 1


@pytest.mark.parametrize(
    "shape, nodes",
    [
        ((a, b, 2, 2), 1),
        ((a * b, 4), 1),
        ((1, a, b, 4), 1),
        ((a, 4 * b), 1),
        ((b, a, 4), 4),
        ((4 * a * b,), 1),
    ],
)
@pytest.mark.parametrize("sizes", [(2, 3), (0, 3), (2, 0)])
def test_reshape_is_right_for_empty_tensors(shape, nodes, sizes):
    build = builder(18, x=(a, b, 4))
    proto = finished(build, build.reshape(build.graph.inputs[0], shape))
    x = floats(*sizes, 4)

    assert_array_equal(
        run(proto, x=x)[0], x.reshape([evaluate(d, dict(zip("ab", sizes))) for d in shape]), strict=True
    )
    assert len(ops(proto)) <= nodes


def test_an_old_opset_asks_for_a_newer_one_and_keeps_its_weights():
    w, x = floats(64, 64), floats(3, 64)
    old = onnx_file.load(model("(float[a, 64] x) => (float[a, 64] y) { y = MatMul(x, w) }", opset=9, w=w))
    build = Builder(inference.infer(old), old.graph)
    with pytest.raises(NeedsOpset, match="Range") as caught:
        build.arange(0, a)

    new = upgraded(old, caught.value.version)

    assert (new.opset, [value.name for value in new.graph.inputs]) == (11, ["x"])
    assert_allclose(run(onnx_file.to_proto(new), x=x)[0], x @ w, atol=1e-4)


def test_a_gemm_on_images_gets_a_flatten():
    w, bias, x = floats(5, 12), floats(5), floats(2, 3, 2, 2)
    text = "(float[2, 3, 2, 2] x) => (float[2, 5] y) { y = Gemm<transB=1>(x, w, bias) }"
    old = onnx_file.load(model(text, opset=9, w=w, bias=bias))

    assert repair_legacy(old)
    assert_allclose(run(onnx_file.to_proto(old), x=x)[0], x.reshape(2, 12) @ w.T + bias, atol=1e-5)
