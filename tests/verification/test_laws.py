"""A pass states its law as two functions."""

import numpy as np
import pytest
from support import floats, subject

from shapewright.dims import symbol
from shapewright.errors import Mismatch, Refusal
from shapewright.verification import check_law

n, m = symbol("n"), symbol("m")
SUMS = "(float[n, m] x) => (float[] y) { y = CumSum(x, axis) }"


def sums(axis):
    return subject(SUMS, axis=np.int64(axis))


def test_feeds_and_outputs_are_mapped_by_functions():
    def transposed(run, feeds, _):
        return {"y": run({"x": feeds["x"].T.copy()})["y"].T}

    found = check_law("transposed", sums(0), sums(1), actual=transposed, same_dims=[(n, m), (m, n)])
    assert found.complete and len({tuple(check.sizes.values()) for check in found.checks}) == 3
    with pytest.raises(Mismatch, match='"y" differs from the original'):
        check_law("transposed", sums(0), sums(0), actual=transposed)


def test_the_result_may_be_fed_what_the_oracle_returned():
    whole = subject("(float[n] x) => (float[] h, float[] y) { h = Neg(x) y = Relu(h) }")
    half = subject("(float[k] h) => (float[] y) { y = Relu(h) }")
    assert check_law("half", whole, half, actual=lambda run, _, wanted: run({"h": wanted["h"]})).complete


def test_a_function_is_the_oracle_at_the_given_sizes_and_feeds():
    def numpy(feeds):
        return {"y": feeds["x"].cumsum(1)}

    found = check_law("equal", numpy, sums(1), sizes=[{"n": 1, "m": 99}], feeds=[{"x": floats(4, 5)}])
    assert [dict(check.sizes) for check in found.checks] == [{"n": 4, "m": 5}, {"n": 1, "m": 99}]
    with pytest.raises(Mismatch, match="from the source"):
        check_law("equal", numpy, sums(0), against="the source")


def test_both_sides_may_be_another_runtime_with_some_slack():
    def steps(offset):
        return lambda feeds: {"y": (feeds["x"] * 9).astype(np.int32) + offset}

    options = {"inputs_of": sums(0), "slack": {"y": 2}, "runtime": "other"}
    assert check_law("equal", steps(0), steps(2), **options).runtime == "other"
    with pytest.raises(Mismatch):
        check_law("equal", steps(0), steps(3), **options)


def test_a_required_check_that_cannot_run_is_a_refusal():
    def failing(_):
        raise ValueError("no way")

    assert "no way" in check_law("equal", failing, sums(0)).skipped[0]
    with pytest.raises(Refusal, match="no way"):
        check_law("equal", failing, sums(0), required=True)
