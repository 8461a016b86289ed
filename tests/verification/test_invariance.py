import numpy as np
import pytest
from support import floats, subject

from shapewright.errors import Mismatch
from shapewright.verification import check_padding, check_prefix, check_runs

TABLE = floats(16, 4)
FRONT = "pos = Slice(table, zero, n)"
BACK = "start = Sub(eight, n) pos = Slice(table, start, eight)"
MASKED = "m = Cast<to = 9>(mask) keep = Unsqueeze(m, one)"
INVERTED = "c = Cast<to = 9>(mask) m = Not(c) keep = Unsqueeze(m, one)"
CAUSAL = "dims = Shape(scores) all = Expand(yes, dims) keep = Trilu<upper = 0>(all)"
OPEN = "keep = Identity(yes)"


def attention(length, keep, cut=FRONT, extra="z = Gather<axis = 1>(y, zero)"):
    return subject(
        f"""(float[2, {length}, 4] x, int64[2, {length}] mask) => (float[] y, float[] z) {{
            n = Shape<start = 1, end = 2>(x) {cut} h = Add(x, pos)
            t = Transpose<perm = [0, 2, 1]>(h) scores = MatMul(h, t) {keep}
            hidden = Where(keep, scores, low) p = Softmax(hidden) y = MatMul(p, h) {extra} }}""",
        table=TABLE,
        zero=[0],
        one=[1],
        eight=[8],
        yes=True,
        low=np.float32(-1e9),
    )


@pytest.mark.parametrize(
    "check, keep", [(check_padding, MASKED), (check_padding, INVERTED), (check_prefix, CAUSAL)]
)
def test_a_table_cut_from_the_front_passes_and_one_cut_from_the_back_fails(check, keep):
    found = check(attention(8, keep), attention("seq", keep), "seq", 8)
    assert found.complete and min(c.sizes["seq"] for c in found.checks) < 8
    with pytest.raises(Mismatch, match="seq=6"):
        check(attention(8, keep), attention("seq", keep, BACK), "seq", 8)


@pytest.mark.parametrize("check, keep", [(check_padding, OPEN), (check_prefix, OPEN), (check_prefix, MASKED)])
def test_a_law_that_the_original_breaks_does_not_apply(check, keep):
    assert check(attention(8, keep), attention("seq", keep, BACK), "seq", 8) is None


def test_an_output_that_sees_the_padding_is_reported_as_uncovered():
    models = [attention(length, MASKED, extra="z = ReduceMean(y, one)") for length in (8, "seq")]
    found = check_padding(*models, "seq", 8)
    assert not found.complete and found.uncovered == ("z",)


def test_a_causal_model_is_checked_beyond_the_baked_length():
    found = check_prefix(attention(8, CAUSAL), attention("seq", CAUSAL), "seq", 8)
    assert max(check.sizes["seq"] for check in found.checks) > 8
    slides = "over = Sub(n, eight) start = Max(over, zero) end = Add(start, n) pos = Slice(table, start, end)"
    with pytest.raises(Mismatch, match="seq=12"):
        check_prefix(attention(8, CAUSAL), attention("seq", CAUSAL, slides), "seq", 8)


def test_a_model_whose_positions_never_meet_confirms_no_cut():
    text = "(float[1, %s, 4] x) => (float[] y) { n = Shape<start = 1, end = 2>(x) %s y = Add(x, pos) }"
    arrays = {"table": TABLE, "zero": [0]}
    assert check_prefix(*[subject(text % (n, FRONT), **arrays) for n in (8, "seq")], "seq", 8) is None


def test_an_input_of_lengths_acts_as_a_mask():
    text = """(float[%s, 2, 2] x, int32[2] lens) => (float[] y)
        { y = RNN<hidden_size = 3, direction = "reverse">(x, w, r, , lens) }"""
    arrays = {"w": floats(1, 3, 2), "r": floats(1, 3, 3)}
    models = [subject(text % n, **arrays) for n in (8, "seq")]
    assert check_padding(*models, "seq", 8).complete
    assert check_prefix(*models, "seq", 8) is None


def decoder(past, total, positions="position_ids", scale="Identity"):
    return subject(
        f"""(float[1, 2, 4] x, float[1, {past}, 4] cache, int64[1, {total}] mask, int64[1, 2] {positions})
            => (float[] y, float[] present) {{
            pos = Gather(table, {positions}) h = Add(x, pos) present = Concat<axis = 1>(cache, h)
            t = Transpose<perm = [0, 2, 1]>(present) s = MatMul(h, t) scores = {scale}(s) {MASKED}
            hidden = Where(keep, scores, low) p = Softmax(hidden) y = MatMul(p, present) }}""",
        table=TABLE,
        one=[1],
        low=np.float32(-1e9),
    )


def test_a_shorter_cache_equals_the_original_with_its_oldest_entries_masked():
    assert check_padding(decoder(6, 8), decoder("past", '"past+2"'), "past", 6).complete
    with pytest.raises(Mismatch):
        check_padding(decoder(6, 8), decoder("past", '"past+2"', scale="Neg"), "past", 6)


def test_a_cache_is_not_checked_where_positions_may_count_it():
    assert check_padding(decoder(6, 8, "ids"), decoder("past", '"past+2"', "ids"), "past", 6) is None


def test_a_result_alone_must_run_and_have_its_inferred_shapes():
    result = subject("(float[n, m] x) => (float[] y) { y = Transpose(x) }")
    assert len(check_runs(result).checks) == 3
    output = result.model.graph.outputs[0]
    output.info = result.model.graph.inputs[0].info
    with pytest.raises(Mismatch, match=r"but \[n, m\] was inferred"):
        check_runs(result)


def test_a_result_that_runs_only_at_the_baked_size_is_a_mismatch():
    result = subject("(float[n] x) => (float[] y) { y = Reshape(x, to) }", to=[5, 5])
    result.inference.facts.conditions.clear()
    assert "--sample" in check_runs(result).skipped[0]
    with pytest.raises(Mismatch, match="runs at n=25, but fails at n="):
        check_runs(result, baked={"n": 25})


def test_a_size_that_only_the_chosen_branch_rules_out_is_no_fault():
    result = subject(
        """(float[1, n] x, int64 sr) => (float[] y) { c = Equal(sr, rate)
            y = If(c) <then_branch = t () => (float[] u) { u = Gather<axis = 1>(x, ninth) },
                       else_branch = e () => (float[] v) { v = ReduceSum<keepdims = 0>(x, one) }> }""",
        rate=16000,
        ninth=8,
        one=[1],
    )
    assert min(check.sizes["n"] for check in check_runs(result, baked={"n": 20}).checks) > 8
