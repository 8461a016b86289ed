"""The sizes and values that are made for a model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import floats, model, run, subject

from shapewright.dims import at_most, equal, multiple, symbol
from shapewright.verification import check_equal
from shapewright.verification.inputs import InputGenerator, Style
from shapewright.verification.ports import Ports
from shapewright.verification.sizes import ValidSizes

h, w = symbol("h"), symbol("w")


def image(*relations):
    made = subject("(float[n, 3, h, w] x) => (float[] y) { y = Relu(x) }")
    for relation in relations:
        made.inference.facts.require(relation)
    return made


@given(st.integers(1, 64), st.integers(1, 5000), st.integers(1, 12), st.integers(0, 2))
def test_sizes_meet_the_conditions_of_both_models(step, least, other_step, turn):
    most = least + step * other_step
    ours, theirs = (
        image(multiple(h, step), at_most(least, h)),
        image(multiple(h, other_step), at_most(h, most)),
    )

    first, second = Ports(ours, theirs).space().choose(turn)

    assert first == second
    assert first["h"] % step == first["h"] % other_step == 0 and least <= first["h"] <= most


def test_joint_conditions_are_searched():
    (sizes,) = ValidSizes.of(image(equal((h // 16) * (w // 16), 49), at_most(w, 200))).choose()
    assert (sizes["h"] // 16) * (sizes["w"] // 16) == 49
    assert ValidSizes.of(image(multiple(h, 32), equal(h, w))).where((symbol("0:w"), 33)).choose() is None


def test_an_expression_matches_a_name_and_a_number():
    def cache(*dims):
        inputs = ", ".join(f"float[{dim}] {name}" for name, dim in zip("abc", dims))
        return subject(f"({inputs}) => (float[] y) {{ y = Concat<axis = 0>(a, b, c) }}")

    summed = cache('"past+seq"', "past", "seq")
    ours, theirs = Ports(cache("total", "p", "s"), summed).space().choose()
    assert ours["total"] == theirs["past"] + theirs["seq"] and ours["p"] != ours["s"]
    assert Ports(summed, cache(10, "p", 3)).space().choose()[0] == {"past": 7, "seq": 3}


@pytest.mark.parametrize(
    "text, arrays",
    [
        ("(int64[n, m] x) => (float[] y) { y = Gather(t, x) }", {"t": floats(2, 4)}),
        (
            "(int32[n, m] x) => (float[] y) { a = Add(x, k) y = Gather(t, a) }",
            {"t": floats(5), "k": np.int32(3)},
        ),
        ("(float[n, m] x, int64[n, 9] i) => (float[] y) { y = GatherElements<axis = 1>(x, i) }", {}),
        ("(float[n, m] x, int64[9, 2] i) => (float[] y) { y = GatherND(x, i) }", {}),
        ("(int64[n, m] position_ids) => (float[] y) { y = Gather(t, position_ids) }", {"t": floats(5, 2)}),
        ("(float[n, m] x) => (float[] y) { y = Log(x) }", {}),
        ("(int64[n, m] x, int64[n, m] d) => (int64[] y) { y = Div(x, d) }", {}),
        ("(float[n, m, 2] x, int64[2] to) => (float[] y) { y = Reshape(x, to) }", {}),
        (
            "(float[m, n, 2] x, int32[n] l) => (float[] y) { y = RNN<hidden_size = 3>(x, w, r, , l) }",
            {"w": floats(1, 3, 2), "r": floats(1, 3, 3)},
        ),
        ("(string[n] x) => (string[] y) { y = Identity(x) }", {}),
        ("(seq(float[2, k]) x) => (float[] y) { y = ConcatFromSequence<axis = 0>(x) }", {}),
        ("(float[] x, uint8[n] u) => (float[] y, uint8[] v) { y = Neg(x) v = Identity(u) }", {}),
    ],
)
def test_the_first_inputs_made_are_valid(text, arrays):
    proto = model(text, **arrays)
    made = subject(proto)
    for turn in range(3):
        outputs = run(proto, **InputGenerator(made).feeds(ValidSizes.of(made).choose(turn)[0], Style(turn)))
        assert all(out.size and (out.dtype.kind != "f" or np.isfinite(out).all()) for out in outputs)
    assert check_equal(made, made).complete


def test_masks_have_other_padding_in_each_row_and_lengths_fit_their_axis():
    made = subject(
        """(float[n, m] x, int64[n, m] attention_mask, int64[n] k) => (bool[] y) {
            s = Shape<start = 1>(x) e = Squeeze(s) r = Range(zero, e, one)
            u = Unsqueeze(k, last) y = Less(r, u) }""",
        zero=np.int64(0),
        one=np.int64(1),
        last=np.array([1]),
    )
    feeds = InputGenerator(made).feeds({"n": 3, "m": 9}, Style(padding="end"))
    for lengths in (feeds["attention_mask"].sum(1), feeds["k"]):
        assert len(set(lengths)) == 3 and lengths.min() > 0 and lengths.max() == 9


def test_group_query_attention_gets_its_lengths():
    made = subject(
        """(float[1, s, 16] q, float[1, s, 8] k, float[1, s, 8] v, int32[1] a, int32 b) => (float[] y) {
            y, pk, pv = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>
                (q, k, v, , , a, b) }""",
        domains=["com.microsoft"],
    )
    feeds = InputGenerator(made).feeds({"s": 5})
    assert (feeds["a"].tolist(), feeds["b"].tolist()) == ([4], 5)
    assert check_equal(made, made).complete


def test_tamer_values_are_tried_after_nans():
    fussy = subject(
        "(float[n, m] x) => (float[] y) { s = ReduceMin(x) a = Mul(s, k) y = Acosh(a) }", k=np.float32(99)
    )
    assert check_equal(fussy, fussy).complete
