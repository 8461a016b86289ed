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
from shapewright.graph import Tensor
from shapewright.verification import InferredModel, check_equal, equality, sessions, stretches
from shapewright.verification.weights import WeightReader

f32 = np.float32
WIDTH = 64  # a matrix has 16 KiB, which is the least that counts as a weight


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(sessions, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(sessions, "MOST_IN_MEMORY", 0)  # so that it never falls back on the whole model
    monkeypatch.setattr(stretches, "MOST_IN_MEMORY", 40_000)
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


def chain(start, first, last, stem):
    steps = [
        f"{stem}{i + 1} = MatMul({stem + str(i) if i > first else start}, w{i})" for i in range(first, last)
    ]
    return " ".join(steps)


MERGED = f"""(float[n, {WIDTH}] x, bool cached) => (float[] y, float[] z) {{
    s = Tanh(x)
    b, z = If(cached) <
        then_branch = t () => (float[] p6, float[] k) {{ {chain("s", 0, 6, "p")} k = Identity(x) }},
        else_branch = e () => (float[] q6, float[] q3) {{ {chain("x", 1, 6, "q")} }}>
    y = MatMul(b, w0)
}}"""
REPEATED = f"""(float[n, {WIDTH}] x, int64 trips, bool starts) => (float[] y, float[] rows) {{
    y, rows = Loop(trips, starts, x) <
        body = b (int64 i, bool c, float[n, {WIDTH}] h) => (bool more, float[n, {WIDTH}] p6, int64 j) {{
            {chain("h", 0, 6, "p")} more = Less(i, two) j = Identity(i) }}>
}}""".replace("float[] rows", "int64[] rows")


@pytest.mark.parametrize(
    ("text", "settings"),
    [(MERGED, {"cached": flag}) for flag in (True, False)]
    + [(REPEATED, {"trips": n, "starts": on}) for n, on in [(2, True), (9, True), (0, True), (2, False)]],
)
def test_a_stretch_may_end_inside_a_branch_or_a_loop(text, settings, monkeypatch):
    proto, held, read = model(text, two=2, **weights(6)), [], WeightReader.__call__
    monkeypatch.setattr(WeightReader, "__call__", lambda *given: held.append(len(given[1])) or read(*given))
    feeds = {"x": floats(3, WIDTH)} | {name: np.array(value) for name, value in settings.items()}
    with sessions.open_session(subject(proto).model) as session:
        for found, wanted in zip(session(feeds), run(proto, **feeds), strict=True):
            assert found.shape == wanted.shape
            assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    assert max(held) <= 2


@pytest.mark.parametrize("padding", range(4))
def test_weights_are_read_whatever_their_place_in_the_file(padding, tmp_path):
    proto, x = layers(), floats(3, WIDTH)
    proto.producer_name = "p" * (1 + padding)
    onnx.save(proto, tmp_path / "m.onnx")
    loaded = onnx_file.load(tmp_path / "m.onnx")
    inference.infer(loaded)
    with sessions.open_session(loaded) as session:
        for _ in range(3):
            assert_allclose(session({"h0": x})[0], run(proto, h0=x)[0], rtol=1e-4, atol=1e-5)


def test_a_graph_of_many_nodes_is_loaded_in_stretches(monkeypatch):
    monkeypatch.setattr(stretches, "MOST_IN_MEMORY", 1 << 30)
    monkeypatch.setattr(stretches, "MOST_NODES", 5)
    sizes, load, x = [], sessions._load, floats(3, WIDTH)
    monkeypatch.setattr(
        sessions, "_load", lambda *given: sizes.append(len(given[3].graph.nodes)) or load(*given)
    )
    with sessions.open_session(subject(layers()).model) as session:
        assert_allclose(session({"h0": x})[0], run(layers(), h0=x)[0], rtol=1e-4, atol=1e-5)
    assert sizes == [5, 5, 2]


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
    assert found.verified
    assert [check.kind for check in found.checks[:4]] == ["equal to the original, layer by layer"] * 4
    assert all(check.sizes.keys() == {"n"} for check in found.checks)


def test_a_fault_between_shared_layers_or_in_a_weight_is_caught():
    cut = "s{i} = Slice(m{i}, zero, five) h{next} = Tanh(s{i})"  # the whole run has fewer than five rows
    for wrong in layers(cut, zero=[0], five=[5]), layers(w3=floats(WIDTH, WIDTH, seed=3) / 7.9):
        with pytest.raises(Mismatch, match='"h6"'):
            check_equal(subject(layers()), subject(wrong))


def test_a_size_that_a_rewrite_bakes_in_is_caught_though_it_was_not_inferred():
    cut = "s{i} = Slice(m{i}, zero, far) h{next} = Add(s{i}, m{i})"
    right = "h{next} = Add(m{i}, m{i})"
    wrong = subject(layers(cut, zero=[0], far=[2**62]))
    wrong.model.graph.nodes[1].input(2).const = Tensor.of(np.int64([2]))
    with pytest.raises(Mismatch, match="fails to run"):
        check_equal(subject(layers(right)), wrong)


def test_a_factor_may_move_across_a_shared_layer():
    def of(body):
        return subject(f"(float[n, {WIDTH}] x) => (float[] y) {{ {body} }}", two=f32(2), **weights(1))

    found = check_equal(of("a = Mul(x, two) y = MatMul(a, w0)"), of("a = MatMul(x, w0) y = Mul(a, two)"))
    assert found.verified and not any("layer by layer" in check.kind for check in found.checks)
