"""A static transformer that normalizes after each residual runs on a matrix of tokens."""

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rewrite_cases import check, written
from support import assert_alike, floats, ops, run

import shapewright as sw

WIDTH = 128
ONE_OP = "{y} = LayerNormalization<axis=2>({x}, W[128], W[128])"
SPELLED = (
    "{y}m = ReduceMean<axes=[2]>({x}) {y}d = Sub({x}, {y}m) {y}p = Pow({y}d, F[2])"
    " {y}v = ReduceMean<axes=[2]>({y}p) {y}e = Add({y}v, F[0.001]) {y}r = Sqrt({y}e) {y}n = Div({y}d, {y}r)"
    " {y}g = Mul({y}n, W[128]) {y} = Add({y}g, W[128])"
)


def dense(x, y):
    return f"{y}0 = MatMul({x}, W[128,128]) {y}1 = Add({y}0, W[128]) {y} = Softsign({y}1)"


def layers(norm=ONE_OP, count=2, norms_first=False):
    lines, x = [], "x"
    for layer in range(count):
        a, b, total, normal = (f"{name}{layer}_" for name in "absn")
        lines += [norm.format(x=x, y=normal)] if norms_first else []
        lines += [dense(normal if norms_first else x, a), dense(a, b), f"{total} = Add({x}, {b})"]
        lines += [] if norms_first else [norm.format(x=total, y=normal)]
        x = total if norms_first else normal
    return " ".join([*lines, norm.format(x=x, y="y") if norms_first else f"y = Identity({x})"])


def as_onnxruntime_runs_it(proto, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "fused.onnx"), 3
    onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return ops(onnx.load(options.optimized_model_filepath))


@pytest.mark.parametrize(("norm", "opset"), [(ONE_OP, 17), (SPELLED, 13), (SPELLED, 9)])
def test_the_layers_run_between_two_reshapes(norm, opset, tmp_path):
    small = check("2,3,128", layers(norm), None, opset)
    found = ops(small)

    assert (found[0], found[-1], found.count("Reshape"), found.count("Gemm")) == ("Reshape", "Reshape", 2, 4)
    fused = as_onnxruntime_runs_it(small, tmp_path)
    assert fused.count("LayerNormalization") == 2 and "SkipLayerNormalization" not in fused


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ("a,3,128", layers()),
        ("2,3,128", layers(count=1)),
        ("2,3,128", layers(norms_first=True)),
        ("2,3,128", layers("{y} = LayerNormalization<axis=1>({x}, W[3,128])")),
    ],
    ids=["variable", "saves nothing", "normalizes first", "normalizes across tokens"],
)
def test_other_layers_keep_their_rank(shape, body):
    assert "Gemm" not in ops(check(shape, body, None))


def test_it_can_be_skipped():
    assert "Gemm" not in ops(sw.simplify(written("2,3,128", layers(), 17), skip="flatten-residuals"))


@pytest.mark.parametrize("batch", [1, 2])
def test_a_pinned_copy_can_be_freed_again(batch):
    source = written("a,b,128", layers(), 17)
    pinned = sw.reshape(source, {"x": [batch, 7, WIDTH]}).to_proto()
    assert "Gemm" in ops(pinned)

    freed, x = sw.reshape(pinned, {"x": ["a", "b", WIDTH]}), floats(3, 5, WIDTH)

    assert_alike(run(freed, x=x)[0], run(source, x=x)[0], atol=1e-4, rtol=1e-4)


STEPS = [
    "{y} = Mul({x}, W[128])",
    "{y} = Add({x}, W[3,128])",
    "{y} = Mul({x}, W[2,1,1])",
    "{y} = Softmax<axis=1>({x})",
    "{y} = Max({x}, {other})",
    "{y}c = Less({x}, {other}) {y} = Where({y}c, F[1], {x})",
    *[f"{{y}}m = ReduceMean<axes=[{axis}]>({{other}}) {{y}} = Sub({{x}}, {{y}}m)" for axis in (0, 1, -1)],
    "{y}m = ReduceMean({other}) {y} = Sub({x}, {y}m)",
    "{y}t = Transpose<perm=[1,0,2]>({x}) {y} = Reshape({y}t, I[2,3,128])",
]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 8)), min_size=1, max_size=4))
def test_any_nodes_beside_the_layers_keep_their_results(steps):
    body, names = layers(count=3).replace("y = ", "last = "), ["x", "n0_", "a1_", "s2_", "last"]
    for index, (step, other) in enumerate(steps):
        body += " " + step.format(x=names[-1], y=f"t{index}", other=names[other % len(names)])
        names.append(f"t{index}")
    source, x = written("2,3,128", f"{body} y = Neg({names[-1]})", 17), floats(2, 3, WIDTH)

    small = sw.simplify(source, verify=False).to_proto()

    onnx.checker.check_model(small, full_check=True)
    np.testing.assert_allclose(run(small, x=x)[0], run(source, x=x)[0], atol=2e-3)
    assert len(small.graph.node) <= len(source.graph.node)
