"""Rounding and chance raise no alarm, and hide no real fault."""

import numpy as np
import pytest
from support import floats, subject

from shapewright.errors import Mismatch
from shapewright.verification import check_equal

THIRD = "a = Div(x, three) h = Mul(a, three)"  # x, give or take a rounding error


def pair(tail, out="float[] y", kind="float", **arrays):
    """The model `tail` of h, with h = x; with h nearly x; and with h clearly not x."""
    three = np.array(3, np.float16 if kind == "float16" else np.float32)
    heads = ["h = Identity(x)", THIRD, "a = Div(x, three) h = Add(x, a)"]
    text = "({}[64, 500] x) => ({}) {{ {} {} }}"
    return [subject(text.format(kind, out, head, tail), three=three, **arrays) for head in heads]


@pytest.mark.parametrize(
    "models",
    [
        pytest.param(lambda: pair("b = Mul(h, k) y = Sin(b)", k=np.float32(1e4)), id="ill-conditioned"),
        pytest.param(lambda: pair("b = Mul(h, k) y = Floor(b)", k=np.float32(3e3)), id="steps"),
        pytest.param(
            lambda: pair(
                "q = QuantizeLinear(h, s, z) y = DequantizeLinear(q, s, z)", s=np.float32(0.02), z=np.int8(0)
            ),
            id="quantized",
        ),
        pytest.param(lambda: pair("y = Exp(h)", "float16[] y", "float16"), id="float16"),
        pytest.param(
            lambda: pair("b = Mul(h, k) y = Cast<to = 7>(b)", "int64[] y", k=np.float32(3e3)), id="integers"
        ),
    ],
)
def test_rounding_passes_and_a_real_change_does_not(models):
    original, rounded, wrong = models()
    assert check_equal(original, rounded).complete
    with pytest.raises(Mismatch):
        check_equal(original, wrong)


def test_argmax_may_flip_on_a_tie():
    def best(head):
        body = f"{head} both = Concat<axis = 1>(h, w) y = ArgMax<axis = 1>(both)"
        return subject(f"(float[200, 1] x, float[200, 1] v) => (int64[] y) {{ {body} }}", three=np.float32(3))

    tie = "t = Add(x, v) w = Sub(t, v) "
    found = check_equal(best(tie + "h = Identity(x)"), best(tie + THIRD))
    assert found.difference == 1 and "tie" in found.notes[0]


def test_noise_is_measured_through_the_table_of_a_model_that_takes_tokens():
    def of(head):
        body = f"x = Gather(table, ids) {head} b = Mul(h, k) y = Sin(b)"
        constants = {"table": floats(50, 8), "k": np.float32(1e4), "three": np.float32(3)}
        return subject(f"(int64[n, m] ids) => (float[] y) {{ {body} }}", **constants)

    assert check_equal(of("h = Identity(x)"), of(THIRD)).difference > 2e-4


def test_a_small_scale_on_a_quantized_output_is_caught():
    def of(scale):
        body = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, t, z)"
        constants = {"s": np.float32(0.05), "t": np.float32(0.05 * scale), "z": np.int8(0)}
        return subject(f"(float[64, 500] x) => (float[] y) {{ {body} }}", **constants)

    with pytest.raises(Mismatch):
        check_equal(of(1), of(1.002))


@pytest.mark.parametrize("draw", ["RandomNormalLike", "RandomUniformLike"])
def test_random_models_get_the_same_noise_on_both_sides(draw):
    def of(body):
        return subject(f"(float[n, 4] x) => (float[] y) {{ {body} }}")

    original = of(f"r = {draw}(x) y = Add(x, r)")
    found = check_equal(original, of(f"a = Identity(x) r = {draw}(a) y = Add(r, a)"))
    assert found.complete and "random" in found.notes[0]
    with pytest.raises(Mismatch):
        check_equal(original, of(f"r = {draw}(x) y = Sub(x, r)"))


@pytest.mark.parametrize(
    "draw",
    [
        "d = Multinomial<sample_size = 9>(h) y = Cast<to = 1>(d)",
        "p = Sigmoid(h) y = Bernoulli(p)",
        "y = Dropout(h, ratio, training)",
    ],
)
def test_values_are_compared_through_every_kind_of_draw(draw):
    def of(head):
        constants = {"ratio": np.float32(0.3), "training": True}
        return subject(f"(float[n, 4] x) => (float[] y) {{ h = {head}(x) {draw} }}", **constants)

    assert check_equal(of("Identity"), of("Identity")).complete
    with pytest.raises(Mismatch, match="values differ"):
        check_equal(of("Identity"), of("Neg"))


def test_a_table_that_rounds_otherwise_passes_though_no_input_reaches_it():
    def of(rates):
        body = f"{rates} angle = Mul(at, rate) table = Sin(angle) y = Add(x, table)"
        at, period = np.arange(4096, dtype=np.float32)[:, None], np.float32([1.1, 1.3, 1.7, 2.3, 3.1])
        exact = np.nextafter(1 / period, np.float32(9))
        arrays = {"at": at, "period": period, "rounded": exact, "wrong": exact * np.float32(1.0001)}
        return subject(f"(float[4096, 5] x) => (float[] y) {{ {body} }}", **arrays)

    assert check_equal(of("rate = Reciprocal(period)"), of("rate = Identity(rounded)")).difference > 2e-4
    with pytest.raises(Mismatch):
        check_equal(of("rate = Reciprocal(period)"), of("rate = Identity(wrong)"))


def test_a_cancelling_sum_may_round_otherwise_in_a_model_that_takes_integers():
    def of(head, last="Sub"):
        body = f"""e = Gather(table, ids) {head} mean = ReduceMean(h, one) a = Mul(mean, mean)
                   s = Mul(h, h) b = ReduceMean(s, one) y = {last}(b, a)"""
        arrays = {"table": floats(16, 64) + 30, "one": [1], "three": np.float32(3)}
        return subject(f"(int64[1, 512] ids) => (float[] y) {{ {body} }}", **arrays)

    original = of("h = Identity(e)")
    assert check_equal(original, of("t = Div(e, three) h = Mul(t, three)")).complete
    with pytest.raises(Mismatch):
        check_equal(original, of("h = Mul(e, three)"))


def test_noise_that_would_excuse_anything_verifies_nothing():
    original, rounded, _ = pair("b = Mul(h, k) y = Sin(b)", k=np.float32(1e9))
    found = check_equal(original, rounded)
    assert not found.verified and found.not_compared
