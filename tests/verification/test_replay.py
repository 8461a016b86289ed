"""Layers that two models share run once, and the original's other nodes run on their outputs."""

import numpy as np
import onnx
import pytest
from support import floats, model, subject

from shapewright.errors import Mismatch
from shapewright.graph import Tensor
from shapewright.verification import check_equal, equality, sessions
from shapewright.verification.layers import shared_layers

f32 = np.float32
WIDTH = 64
WEIGHTS = {f"w{i}": floats(WIDTH, WIDTH, seed=i) / 8 for i in range(3)}
NUMBERS = {
    "zero": [0],
    "one": [1],
    "half": [32],
    "end": [64],
    "ten": [10],
    "three": f32(3),
    "third": f32(1 / 3),
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(equality, "_SMALL_BYTES", 0)
    monkeypatch.setattr(equality, "_MUCH_WORK", 0)


def around(middle, tail="y = MatMul(c, w2)", **constants):
    body = f"a = MatMul(x, w0) {middle} c = MatMul(b, w1) {tail}"
    return subject(
        model(f"(float[n, {WIDTH}] x) => (float[] y) {{ {body} }}", **WEIGHTS | NUMBERS | constants)
    )


def is_by_layer(found):
    return found.verified and all("layer by layer" in check.kind for check in found.checks)


HALVES = "p = Slice(a, zero, half, one) q = Slice(a, half, end, one)"


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("b = Div(a, three)", "b = Mul(a, third)"),
        (
            f"{HALVES} b = Concat<axis=1>(q, p)",
            "p, q = Split<axis=1, num_outputs=2>(a) b = Concat<axis=1>(q, p)",
        ),
        ("r = RandomNormalLike(a) b = Add(a, r)", "r = RandomNormalLike(a) b = Add(r, a)"),
        ("b = Tanh(a)", "b = Tanh(a)"),
    ],
)
def test_a_right_rewrite_is_verified_at_several_sizes(ours, theirs):
    found = check_equal(around(ours), around(theirs))
    assert is_by_layer(found) and len({check.sizes["n"] for check in found.checks}) == 3


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("b = Div(a, three)", "b = Mul(a, almost)"),
        ("b = LeakyRelu<alpha=0.1>(a)", "b = LeakyRelu<alpha=0.11>(a)"),
        ("b = Sub(a, x)", "b = Sub(x, a)"),
        (
            f"{HALVES} b = Concat<axis=1>(q, p)",
            "q, p = Split<axis=1, num_outputs=2>(a) b = Concat<axis=1>(q, p)",
        ),
        (
            "p, q = Split<axis=1, num_outputs=2>(a) b = Concat<axis=1>(q, p)",
            "q, p = Split<axis=1, num_outputs=2>(a) b = Concat<axis=1>(q, p)",
        ),
        ("b = Tanh(a)", "s = Slice(a, zero, ten) b = Tanh(s)"),
        ("b = Abs(a)", "s = Sqrt(a) b = Mul(s, s)"),
        ("r = RandomNormalLike(a) b = Add(a, r)", "r = RandomNormalLike<scale=2.0>(a) b = Add(a, r)"),
    ],
)
def test_a_fault_between_layers_is_caught(ours, theirs):
    with pytest.raises(Mismatch, match='"y"'):
        check_equal(around(ours), around(theirs, almost=f32(0.3335)))


def test_a_weight_that_is_converted_on_its_way_is_shared_if_both_convert_it_alike():
    def tied(order, middle):
        body = f"a = MatMul(x, w0) {middle} t = Transpose<perm={order}>(w0) y = MatMul(b, t)"
        return subject(
            model(f"(float[n, {WIDTH}] x) => (float[] y) {{ {body} }}", w0=WEIGHTS["w0"], **NUMBERS)
        )

    ours, theirs = tied([1, 0], "b = Div(a, three)"), tied([1, 0], "b = Mul(a, third)")
    assert len(shared_layers(ours.model, theirs.model)) == 2 and is_by_layer(check_equal(ours, theirs))
    with pytest.raises(Mismatch):
        check_equal(ours, tied([0, 1], "b = Mul(a, third)"))


def test_a_function_of_the_same_name_may_have_another_body():
    def calling(op):
        text = f"""<ir_version: 8, opset_import: ["": 17, "local": 1]>
            g (float[n, {WIDTH}] x) => (float[] y) {{ a = MatMul(x, w0) y = local.F(a) }}
            <domain: "local", opset_import: ["": 17]> F (u) => (v) {{ v = {op}(u) }}"""
        proto = onnx.parser.parse_model(text)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS["w0"], "w0"))
        return subject(proto)

    with pytest.raises(Mismatch):
        check_equal(calling("Tanh"), calling("Sigmoid"))


def test_small_differences_may_not_add_up():
    def scaled(factor):
        body = " ".join(f"m{i} = MatMul(h{i}, w{i}) h{i + 1} = Mul(m{i}, factor)" for i in range(40))
        turns = {f"w{i}": np.roll(np.eye(WIDTH, dtype=f32), i + 1, 0) for i in range(40)}
        return subject(
            model(f"(float[n, {WIDTH}] h0) => (float[] h40) {{ {body} }}", factor=f32(factor), **turns)
        )

    with pytest.raises(Mismatch):
        check_equal(scaled(1), scaled(1.00002))


def test_a_fault_shows_though_later_nodes_turn_rounding_into_noise():
    def chaotic(middle):
        return around(middle, "d = Mul(c, huge) y = Sin(d)", huge=f32(1e9))

    assert is_by_layer(check_equal(chaotic("b = Div(a, three)"), chaotic("b = Mul(a, third)")))
    assert not check_equal(chaotic("b = Div(a, three)"), chaotic("b = Mul(a, three)")).verified


def test_a_difference_that_noise_could_hide_is_named():
    def noisy(middle):
        tail = "d = Mul(c, huge) s = Sin(d) hiss = Mul(s, faint) y = Add(c, hiss)"
        return around(middle, tail, huge=f32(1e9), faint=f32(0.1), almost=f32(0.334))

    found = check_equal(noisy("b = Div(a, three)"), noisy("b = Mul(a, almost)"))
    assert not found.verified and 'the inner value "b" differs' in found.not_compared[0]


def test_what_follows_the_last_difference_runs_once(monkeypatch):
    runs, load = [], sessions._load

    def counting(*given):
        run, read = load(*given), [value.name for value in given[3].graph.inputs]
        return lambda *own: runs.extend(read) or run(*own)

    monkeypatch.setattr(sessions, "_load", counting)
    found = check_equal(around("b = Div(a, three)"), around("b = Mul(a, third)"))
    assert runs.count("w0") == len(found.checks) and runs.count("w2") == 1


def test_an_output_that_is_never_a_number_is_not_called_verified():
    tail = "s = Abs(c) t = Neg(s) y = Log(t)"
    assert not check_equal(around("b = Div(a, three)", tail), around("b = Mul(a, third)", tail)).verified


def test_a_result_that_fails_where_the_original_runs_is_a_mismatch():
    ours = around("b = Tanh(a)")
    theirs = around("t = Tanh(a) b = Reshape(t, shape)", shape=[-1, WIDTH])
    theirs.model.graph.nodes[2].input(1).const = Tensor.of(np.int64([7, WIDTH]))  # as a faulty rewrite would
    with pytest.raises(Mismatch, match="fails to run"):
        check_equal(ours, theirs)
