"""Models that hold an op that no runtime has are still compared."""

import numpy as np
import pytest
from support import floats, model, subject

import shapewright as sw
from shapewright.errors import Mismatch, Refusal
from shapewright.verification import check_equal, load_sample


def around(before="Relu", after="Neg", op="acme.Mystery<k = 1>", weight=1):
    body = f"a = {before}(x) m = {op}(a, w) again = acme.Other(m) y = {after}(again)"
    return subject(f"(float[n, 4] x) => (float[] y) {{ {body} }}", domains=["acme"], w=floats(3) * weight)


def test_what_goes_in_and_what_follows_are_compared():
    def of(before, after):
        body = f"{before} m = acme.Mystery(a) {after}"
        return subject(f"(float[n, 4] x) => (float[] y) {{ {body} }}", domains=["acme"], k=np.float32(-1))

    original = of("a = Neg(x)", "y = Neg(m)")
    found = check_equal(original, of("a = Mul(x, k)", "y = Mul(m, k)"))
    assert found.verified and "acme.Mystery" in found.notes[0] and found.checks[0].sizes.keys() == {"n"}
    with pytest.raises(Mismatch, match="input 0 of Mystery"):
        check_equal(original, of("a = Abs(x)", "y = Neg(m)"))
    with pytest.raises(Mismatch, match='"y"'):
        check_equal(original, of("a = Neg(x)", "y = Abs(m)"))


def test_other_weights_in_such_an_op_are_a_difference():
    assert check_equal(around(), around()).verified
    with pytest.raises(Mismatch, match="input 1 of Mystery"):
        check_equal(around(), around(weight=2))


def test_an_op_that_the_models_do_not_share_leaves_them_uncompared():
    other = around(op="acme.Mystery<k = 2>")
    found = check_equal(around(), other)
    assert not found.verified and "Mystery" in found.not_compared[0]
    with pytest.raises(Refusal, match="could not be compared"):
        check_equal(around(), other, sample=load_sample({"x": floats(2, 4)}, other.model))


def test_a_sample_is_run_up_to_such_an_op():
    found = check_equal(around(), around(), sample=load_sample({"x": floats(2, 4)}, around().model))
    assert "sample" in found.checks[0].kind


def test_a_freed_batch_is_checked_around_such_an_op():
    text = (
        "(float[1, 2, 3] x) => (float[1, 6] y) <float[1, 2, 3] m> { m = acme.Mystery(x) y = Reshape(m, to) }"
    )
    assert sw.reshape(model(text, domains=["acme"], to=[1, 6]), batch=True).report.verification.verified


def test_such_an_op_in_a_branch_is_compared_around_only_if_it_is_the_same():
    def of(before="Relu", k=1):
        body = f"""a = {before}(x) y = If(c) <
            then_branch = t () => (float[n, 4] u) {{ u = acme.Mystery<k = {k}>(a) }},
            else_branch = e () => (float[n, 4] v) {{ v = Neg(x) }}>"""
        return subject(f"(float[n, 4] x, bool c) => (float[] y) {{ {body} }}", domains=["acme"])

    assert check_equal(of(), of()).verified
    assert not check_equal(of(), of(k=2)).verified
    assert not check_equal(of(), of("Abs")).verified
