"""Inputs aim at the places where a graph changes its behaviour."""

import numpy as np
import pytest
from support import floats, subject
from verification.decoder_models import decoder

from shapewright.errors import Mismatch
from shapewright.verification import check_equal

f32 = np.float32
FLOATS, INTEGERS = "(float[b,64] x) => (float[] y)", "(int64[b,8] x) => (int64[] y)"
STATIC_TOKENS = "(int64[1,8] x) => (float[] y)"
SAME = "y = Identity(x)"


def branches(condition, then="Neg", otherwise="Identity"):
    return f"""{condition} y = If(c) <then_branch = t () => (float[] u) {{ u = {then}(x) }},
                                      else_branch = e () => (float[] v) {{ v = {otherwise}(x) }}>"""


UNLIKE = {
    "ReLU6": (FLOATS, "y = Clip(x, p, q)", "y = Relu(x)", f32(0), f32(6)),
    "an inner ReLU6": (FLOATS, "h = Neg(x) y = Clip(h, p, q)", "h = Neg(x) y = Relu(h)", f32(0), f32(6)),
    "an op that saturates": (
        FLOATS,
        "y = HardSigmoid<alpha=0.05>(x)",
        "h = Mul(x, p) y = Add(h, q)",
        f32(0.05),
        f32(0.5),
    ),
    "a remainder": (INTEGERS, "a = Abs(x) y = Mod(a, p)", "y = Abs(x)", 5000, 0),
    "a narrow type": (INTEGERS, "b = Cast<to=3>(x) y = Cast<to=7>(b)", SAME, 0, 0),
    "a far clip": (FLOATS, "y = Min(x, p)", SAME, f32(900), 0),
    "< and <=": (
        FLOATS,
        "c = Less(x, p) y = Where(c, x, q)",
        "c = LessOrEqual(x, p) y = Where(c, x, q)",
        f32(0.3),
        f32(9),
    ),
    "x[:32]": (FLOATS, "y = Slice(x, p, q)", SAME, [0], [32]),
    "x[-100:]": (FLOATS, "y = Slice(x, p, q)", SAME, [-100], [1 << 62]),
    "a padding id": (INTEGERS, "c = Equal(x, p) y = Where(c, q, x)", SAME, 0, -100),
    "a rare id": (INTEGERS, "c = Equal(x, p) y = Where(c, q, x)", SAME, 50256, 1),
    "negative integers": (INTEGERS, "y = Abs(x)", SAME, 0, 0),
    "negative indices": (
        FLOATS.replace("x)", "x, int64[9] i)"),
        "y = Gather<axis=1>(x, i)",
        "a = Abs(i) y = Gather<axis=1>(x, a)",
        0,
        0,
    ),
    "a table's last row": (
        STATIC_TOKENS,
        "y = Gather(p, x)",
        "m = Mod(x, q) y = Gather(p, m)",
        floats(900, 2),
        899,
    ),
    "a branch on values": (
        FLOATS,
        branches("m = ReduceMean<keepdims=0>(x) c = Greater(m, p)"),
        SAME,
        f32(2),
        0,
    ),
    "a branch on a size": (FLOATS, branches("s = Shape(x) n = Gather(s, q) c = Equal(n, p)"), SAME, 17, 0),
    "a branch on a setting": (FLOATS.replace("x)", "x, int64 k)"), branches("c = Equal(k, p)"), SAME, 77, 0),
}


@pytest.mark.parametrize("name", UNLIKE)
@pytest.mark.parametrize("step", [1, -1])
def test_models_that_differ_only_at_a_threshold_are_told_apart(name, step):
    ports, first, second, p, q = UNLIKE[name]
    models = [subject(f"{ports} {{ {body} }}", p=p, q=q) for body in (first, second)][::step]
    assert check_equal(models[0], models[0]).verified
    with pytest.raises(Mismatch):
        check_equal(*models)


def test_a_decode_step_that_ignores_its_new_token_is_told_apart():
    deaf = decoder(1, 32, values="Mul(present_value, old)", old=f32(np.arange(33) < 32)[:, None])
    with pytest.raises(Mismatch):
        check_equal(subject(decoder(1, 32)), subject(deaf))


def test_a_model_that_is_right_only_for_padding_at_the_end_is_told_apart():
    ports = "(float[1,8] x, int64[1,8] mask) => (float[] y)"
    by_count = "n = ReduceSum(mask) k = Less(ramp, n) m = Cast<to=1>(k) y = Mul(x, m)"
    by_mask = subject(f"{ports} {{ m = Cast<to=1>(mask) y = Mul(x, m) }}")
    with pytest.raises(Mismatch):
        check_equal(by_mask, subject(f"{ports} {{ {by_count} }}", ramp=np.arange(8)))


def test_an_integer_divisor_is_never_zero():
    divided = subject("(int64[n] x, int64[n] d) => (int64[] y) { a = Mul(d, two) y = Mod(x, a) }", two=2)
    assert any("edge values" in check.kind for check in check_equal(divided, divided).checks)


def test_a_threshold_that_is_too_large_to_run_is_named():
    text = "(float[n, 900] x) => (float[] y) { y = Slice(x, p, q) }"
    cut = subject(text, p=[0], q=[60000])
    assert "too large to run" in check_equal(cut, cut).notes[0]


def test_each_branch_is_run_at_sizes_that_suit_it():
    def of(op):
        body = f"""y = If(c) <then_branch = t () => (float[] u) {{ u = Add(x, wide) }},
                              else_branch = e () => (float[] v) {{ v = {op}(x, narrow) }}>"""
        return subject(
            f"(float[n, m] x, bool c) => (float[] y) {{ {body} }}", wide=floats(5), narrow=floats(29, 3)
        )

    assert not check_equal(of("MatMul"), of("MatMul")).notes
    assert 29 in [check.sizes["m"] for check in check_equal(of("MatMul"), of("MatMul")).checks]
