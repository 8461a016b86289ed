"""Large models run in stretches, and the layers that two of them share need not run."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import floats, model, run, subject

from shapewright import inference, onnx_file
from shapewright.errors import Mismatch
from shapewright.verification import InferredModel, check_equal, equality, sessions, stretches

f32 = np.float32
WIDTH = 64  # a matrix has 16 KiB, which is the least that counts as a weight


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(sessions, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(sessions, "STRETCH_BYTES", 0)  # so that it never falls back on the whole model
    monkeypatch.setattr(stretches, "STRETCH_BYTES", 40_000)
    monkeypatch.setattr(equality, "_LARGE_BYTES", 0)


def weights(count):
    return {f"w{i}": floats(WIDTH, WIDTH, seed=i) / 8 for i in range(count)}


def layers(activation="h{next} = Tanh(m{i})", count=6, **constants):
    body = " ".join(f"m{i} = MatMul(h{i}, w{i}) " + activation.format(i=i, next=i + 1) for i in range(count))
    return model(f"(float[n, {WIDTH}] h0) => (float[] h{count}) {{ {body} }}", **weights(count) | constants)


STEPS = [
    "{o} = MatMul({a}, {w})",
    "t{o} = Transpose({w}) {o} = MatMul({a}, t{o})",
    "{o} = Add({a}, {b})",
    """s{o} = SequenceConstruct({a}, {b}) m{o} = MatMul({a}, {w})
       e{o} = SequenceAt(s{o}, one) {o} = Add(m{o}, e{o})""",
    """{o} = If(yes) <then_branch = t () => (float[] p{o}) {{ p{o} = MatMul({a}, {w}) }},
                      else_branch = e () => (float[] q{o}) {{ q{o} = Neg({b}) }}>""",
]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(STEPS), *[st.integers(0, 99)] * 3), min_size=3, max_size=12))
def test_a_run_in_stretches_equals_a_whole_one(steps):
    body = [
        step.format(o=f"v{k + 1}", a=f"v{max(0, k - a % 2)}", b=f"v{b % (k + 1)}", w=f"w{w % 6}")
        for k, (step, a, b, w) in enumerate(steps)
    ]
    outputs = f"float[] v{len(steps)}, float[] v1, float[] w0, float[n, {WIDTH}] v0"
    proto = model(
        f"(float[n, {WIDTH}] v0) => ({outputs}) {{ {' '.join(body)} }}", one=1, yes=True, **weights(6)
    )
    x = floats(3, WIDTH)
    with sessions.open_session(subject(proto).model) as session:
        for found, wanted in zip(session({"v0": x}), run(proto, v0=x), strict=True):
            assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def test_weights_that_are_converted_at_the_start_are_read_where_they_are_used(monkeypatch):
    converted = " ".join(f"t{i} = Transpose(w{i})" for i in range(6))
    used = " ".join(f"h{i + 1} = MatMul(h{i}, t{i})" for i in range(6))
    proto = model(f"(float[n, {WIDTH}] h0) => (float[] h6) {{ {converted} {used} }}", **weights(6))
    parts, load = [], sessions._load
    monkeypatch.setattr(sessions, "_load", lambda *given: parts.append(given[3]) or load(*given))
    sessions.open_session(subject(proto).model)
    assert [[port.name for port in part.graph.ports] for part in parts] == [["h2"], ["h4"], ["h6"]]


@pytest.mark.parametrize("external", [False, True])
def test_a_file_is_verified_without_writing_anything(external, tmp_path, monkeypatch):
    onnx.save(layers(), tmp_path / "m.onnx", save_as_external_data=external, location="m.data")
    monkeypatch.setattr("tempfile.TemporaryDirectory", None)
    monkeypatch.setattr("shapewright.onnx_file.saving.draft", None)
    loaded = [onnx_file.load(tmp_path / "m.onnx") for _ in range(2)]
    assert check_equal(*[InferredModel(own, inference.infer(own)) for own in loaded]).verified


def test_shared_layers_run_once_and_what_lies_between_them_at_every_size():
    same = "a{i} = Neg(m{i}) t{i} = Tanh(a{i}) h{next} = Neg(t{i})"
    found = check_equal(subject(layers()), subject(layers(same)))
    kinds = [check.kind for check in found.checks[:4]]
    assert (
        found.verified and kinds == ["equal to the original"] + ["equal to the original, layer by layer"] * 3
    )
    assert all(check.sizes.keys() == {"n"} for check in found.checks)


def test_a_fault_between_shared_layers_or_in_a_weight_is_caught():
    cut = "s{i} = Slice(m{i}, zero, five) h{next} = Tanh(s{i})"  # the whole run has fewer than five rows
    for wrong in layers(cut, zero=[0], five=[5]), layers(w3=floats(WIDTH, WIDTH, seed=3) / 7.9):
        with pytest.raises(Mismatch, match='"h6"'):
            check_equal(subject(layers()), subject(wrong))


def test_a_factor_may_move_across_a_shared_layer():
    def of(body):
        return subject(f"(float[n, {WIDTH}] x) => (float[] y) {{ {body} }}", two=f32(2), **weights(1))

    found = check_equal(of("a = Mul(x, two) y = MatMul(a, w0)"), of("a = MatMul(x, w0) y = Mul(a, two)"))
    assert found.verified and not any("layer by layer" in check.kind for check in found.checks)
