"""The summary claims no more than was compared, and a check that could not run is no success."""

import pickle
import sys

import numpy as np
import onnx
import pytest
from support import floats, model, subject

import shapewright as sw
from shapewright.errors import Mismatch, Refusal, UsageError
from shapewright.graph import dtypes
from shapewright.report import Report
from shapewright.verification import (
    FREED_MODEL,
    Check,
    FreedDim,
    Verification,
    check_equal,
    check_sample,
    load_sample,
)

SEQ = FreedDim("seq", 20, can_grow=True)


def compared(size, **fields):
    return Check("equal", {"seq": size}, 0.0, **fields)


@pytest.mark.parametrize(
    "checks, verified, gap",
    [
        ([compared(20)], False, "values at another seq than 20"),
        ([compared(20), Check("runs", {"seq": 9}, None, ("y",))], False, "values at another seq than 20"),
        ([compared(20), compared(9, uncovered=("z",))], False, "the values of z at another seq"),
        ([compared(20), compared(9)], True, "values at a seq above 20"),
        ([compared(9), compared(30, partial=True)], True, "beyond the first 20 positions"),
        ([compared(20), compared(33, against="the reference")], True, None),
        ([compared(20), compared(33, against=FREED_MODEL)], False, "values at another seq than 20"),
        ([compared(9), compared(33, against=FREED_MODEL)], False, "values at seq=33"),
        ([compared(9), compared(12, against=FREED_MODEL)], True, None),
    ],
)
def test_the_word_verified_needs_values_at_the_new_sizes(checks, verified, gap):
    found = Verification(tuple(checks), "a runtime", notes=tuple(map(str, range(30))), freed=(SEQ,))
    text = str(Report("reshape", verification=found))
    assert found.verified == verified == ("verified" in text)
    last = text.splitlines()[-1]
    assert (last.startswith("not compared: ") and gap in last) if gap else "not compared" not in text


def test_a_freed_length_with_nothing_to_compare_it_with_is_not_called_verified():
    source = model("(float[1, 20, 4] x) => (float[1, 80] y) { y = Reshape(x, to) }", to=[1, 80])
    report = sw.reshape(source, "1,seq,4").report
    assert "verified" not in str(report) and "another seq" in str(report).splitlines()[-1]
    assert report.to_dict()["verification"]["verified"] is False
    assert str(pickle.loads(pickle.dumps(report))) == str(report)


def test_a_pin_that_leaves_a_size_open_says_so_first():
    source = model("(float[batch, 8] x) => (int64[2, ?] found) { found = NonZero(x) }")
    assert str(sw.reshape(source, batch=1).report).startswith("not static: sizes stay open in found")


def looked_up(rows, columns):
    """It fails unless it has over 2 rows, which inference cannot know."""
    body = "z = Mul(x, zero) s = ReduceSum<keepdims=0>(z) i = Cast<to=7>(s) j = Add(i, two) y = Gather(x, j)"
    return subject(f"(float[{rows}, {columns}] x) => (float[] y) {{ {body} }}", zero=np.float32(0), two=2)


@pytest.mark.parametrize("columns", [5, "m"])
def test_a_pin_at_which_the_original_fails_is_refused(columns):
    assert check_equal(looked_up("n", "m"), looked_up(4, columns)).verified
    with pytest.raises(Refusal, match="does not run at the sizes that you ask for"):
        check_equal(looked_up("n", "m"), looked_up(2, columns))


def test_a_reference_or_a_sample_that_cannot_run_is_refused():
    failing = looked_up(2, 5)
    assert check_equal(failing, failing).skipped
    with pytest.raises(Refusal, match="could not be compared with the reference"):
        check_equal(failing, failing, against="the reference", required=True)
    free = looked_up("n", "m")
    with pytest.raises(Refusal, match="the original fails on the sample"):
        check_equal(free, free, sample=load_sample({"x": floats(2, 5)}, free.model))


def test_verify_names_the_sizes_that_only_the_second_model_takes():
    static, free = (model(f"(float[2, {n}] x) => (float[] y) {{ y = Neg(x) }}") for n in (5, "seq"))
    assert "other sizes of seq" in sw.verify(static, free).verification.notes[0]
    assert not sw.verify(free, free).verification.notes


def test_each_of_several_samples_is_run():
    source = model("(float[n] x) => (float[n] y) { y = Neg(x) }")
    samples = [{"x": floats(size), "y": -floats(size)} for size in (21, 34)]
    checks = sw.verify(source, source, sample=samples).verification.checks
    assert [check.sizes["n"] for check in checks if "sample" in check.kind] == [21, 34, 21, 34]
    with pytest.raises(Mismatch, match="from the sample at n=34"):
        sw.verify(source, source, sample=[samples[0], {"x": floats(34), "y": floats(34)}])


@pytest.mark.parametrize(
    "other",
    [
        "(float[n] x) => (float[n] y) { y = Abs(x) }",
        "(float[n] x) => (float[] y) { y = Concat<axis = 0>(x, x) }",
        "(float[n] x, float z) => (float[n] y) { y = Add(x, z) }",
        "(double[n] x) => (double[n] y) { y = Neg(x) }",
        "(float[n] x) => (float[n] y) { y = acme.Mystery(x) }",
    ],
)
def test_every_mismatch_says_what_to_do_next(other):
    with pytest.raises(Mismatch) as caught:
        sw.verify(model("(float[n] x) => (float[n] y) { y = Neg(x) }"), model(other, domains=["acme"]))
    assert caught.value.hint and "--no-verify" not in caught.value.hint


@pytest.mark.skipif(onnx.__version__ < "1.19", reason="its evaluator has no arithmetic in bfloat16")
def test_a_sample_in_bfloat16_is_read_back_from_its_raw_bytes(tmp_path):
    x = floats(2, 4).astype(dtypes.to_numpy(dtypes.BFLOAT16))
    np.savez(tmp_path / "s.npz", x=x, y=-x)
    negated = subject("(bfloat16[n, 4] x) => (bfloat16[n, 4] y) { y = Neg(x) }")
    assert check_sample(negated, load_sample(tmp_path / "s.npz", negated.model)).difference == 0
    with pytest.raises(UsageError, match="raw bytes"):
        load_sample(tmp_path / "s.npz", subject("(float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }").model)


@pytest.mark.parametrize(
    "body", ["y = BatchNormalization(x, p, q, p, v)", "y = Softmax<axis = 1>(x)"], ids=["norm", "softmax"]
)
def test_the_evaluator_reads_an_old_opset_as_onnxruntime_does(body, monkeypatch):
    arrays = {"p": floats(4), "q": floats(4, seed=1), "v": floats(4) ** 2 + 1}
    proto = model(f"(float[2, 4, 3] x) => (float[2, 4, 3] y) {{ {body} }}", opset=11, **arrays)
    (y,) = sw.infer(proto).run(x=floats(2, 4, 3))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    old = subject(proto)
    assert check_sample(old, load_sample({"x": floats(2, 4, 3), "y": y}, old.model)).complete
