"""What the summary says when options are chained, and how it words conditions."""

import pytest
from support import floats, model

import shapewright as sw
from shapewright.verification import Check, Verification

BAKED = model("(float[1, 2, 8] x) => (float[1, 2, 6] y) { y = Conv(x, w) }", w=floats(2, 2, 3))
MEAN = model("(float[1, 8, 4] x) => (float[1, 4] y) { y = ReduceMean<axes=[1], keepdims=0>(x) }")


def test_a_later_pass_is_no_evidence_for_a_freed_length():
    alone, chained = (
        sw.reshape(MEAN, {"x": ["batch", "n", 4]}, batch_first=on).report for on in (False, True)
    )
    assert not chained.verification.verified
    assert chained.verification.not_compared == alone.verification.not_compared
    assert "not static" not in str(chained)


def test_a_later_pass_does_not_claim_the_original_or_repeat_a_line():
    report = sw.reshape(BAKED, batch=2, static=True, max_rank=4).report
    lines = [line for line in str(report).splitlines() if "the step before" in line]
    kinds = [line.partition(":")[0].strip() for line in lines]
    assert report.verification.verified
    assert kinds == ["equal to the step before", "equal to the step before on large values"]


def test_a_later_pass_does_not_cover_an_output_that_an_earlier_one_left_out():
    first = Verification((Check("equal to the original", {}, 0.0, ("boxes",)),))
    later = Verification((Check("equal to the original", {}, 0.0),))
    sample = Verification((Check("equal to the sample", {}, 0.0, against="the sample"),))
    assert first.then(later).uncovered == ("boxes",)
    assert first.then(later).then(sample).verified


@pytest.mark.parametrize(("command", "text"), [(sw.simplify, "n: at least 3"), (sw.infer, "n >= 3")])
def test_conditions_are_in_words_but_for_infer(command, text):
    proto = model("(float[1, 2, n] x) => (float[] y) { y = Conv(x, w) }", w=floats(2, 2, 3))
    report = command(proto).report
    assert text in str(report) and report.to_dict()["conditions"][0]["condition"] == "n >= 3"
