"""Arrays from users: samples, examples for a traced function, and feeds."""

import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import floats, subject

from shapewright.errors import Mismatch, Refusal, UsageError
from shapewright.verification import Runner, check_function, check_sample, load_sample, run

X, IDS, TABLE = floats(2, 3), np.array([[0, 4, 2], [1, 1, 3]]), floats(5, seed=1)
Y = X + TABLE[IDS]


@pytest.fixture
def lookup():
    text = "(float[n, m] x, int64[n, m] ids) => (float[] y) { g = Gather(table, ids) y = Add(x, g) }"
    return subject(text, table=TABLE)


@pytest.mark.parametrize(
    "arrays",
    [
        {"in:x": X, "in:ids": IDS, "out:0": Y},
        {"y": Y, "ids": IDS, "x": X},
        {"x": X.astype(np.float64), "ids": IDS.astype(np.int32), "out:y": Y.astype(np.float64)},
        {"arr_0": X, "arr_1": IDS, "y": Y},
    ],
)
def test_spellings_of_a_sample_are_equivalent(lookup, arrays, tmp_path):
    np.savez(tmp_path / "s.npz", **arrays)
    sample = load_sample(tmp_path / "s.npz", lookup.model)
    assert_array_equal(sample.inputs["x"], X, strict=True)
    assert_array_equal(sample.inputs["ids"], IDS, strict=True)
    assert check_sample(lookup, sample).complete


def test_a_sample_with_other_outputs_is_a_mismatch_and_one_with_none_checks_nothing(lookup):
    with pytest.raises(Mismatch, match='"y" differs from the sample at n=2, m=3'):
        check_sample(lookup, load_sample({"x": X, "ids": IDS, "y": Y + 0.01}, lookup.model))
    assert not check_sample(lookup, load_sample({"x": X, "ids": IDS}, lookup.model)).checks


def test_a_sample_that_the_result_cannot_take_is_refused(lookup):
    sample = load_sample({"x": X, "ids": IDS[:1], "y": Y}, lookup.model)
    with pytest.raises(Refusal, match="does not take the sizes of the sample"):
        check_sample(lookup, sample)


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"x": X}, 'lacks the input "ids"'),
        ({"x": X, "idz": IDS}, '"idz", which is no input'),
        ({"x": X, "ids": IDS, "out:1": Y}, "no output"),
        ({"x": X[0], "ids": IDS}, r"shape \[3\], but the model takes \[n, m\]"),
        ({"x": X, "ids": X}, "float32 values that do not fit the model's int64"),
        ({"x": X, "ids": np.array([[{}]], object)}, "never unpickled"),
    ],
)
def test_a_bad_sample_names_its_fault(lookup, arrays, message, tmp_path):
    np.savez(tmp_path / "s.npz", **arrays)
    with pytest.raises(UsageError, match=message):
        load_sample(tmp_path / "s.npz", lookup.model)


def test_files_that_are_no_npz_are_refused(lookup, tmp_path):
    np.save(tmp_path / "one.npy", X)
    np.savez(tmp_path / "whole.npz", x=X, ids=IDS)
    whole = (tmp_path / "whole.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(whole[:100])
    (tmp_path / "damaged.npz").write_bytes(whole[:100] + b"!" * 40 + whole[140:])
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("x", "text")
    for name in ["one.npy", "cut.npz", "damaged.npz", "other.zip", "missing.npz", "."]:
        with pytest.raises(UsageError, match="the sample"):
            load_sample(tmp_path / name, lookup.model)


@pytest.mark.parametrize("wrap", [lambda y: y, lambda y: (y,), lambda y: [y], lambda y: {"out": y}])
def test_a_function_is_checked_at_its_examples_and_at_other_sizes(lookup, wrap):
    found = check_function(lambda x, ids: wrap(x + TABLE[ids]), lookup, [X, IDS])
    assert found.complete and len({tuple(check.sizes.values()) for check in found.checks}) == 4


def test_a_size_that_tracing_baked_is_caught(lookup):
    with pytest.raises(Mismatch, match="differs from the function at n=2, m=7"):
        check_function(lambda x, ids: x * (3 / x.shape[1]) + TABLE[ids], lookup, [X, IDS])


def test_a_function_gets_its_examples_integers_and_may_write_to_them():
    seen = set()

    def negate(x):
        seen.update(x.tolist())
        x *= -1
        return x

    example = np.array([100, 300])
    assert check_function(negate, subject("(int64[n] x) => (int64[] y) { y = Neg(x) }"), [example]).complete
    assert {number for number in seen if 0 < number < 1000} == {100, 300} == set(example.tolist())


def test_a_runner_takes_lists_and_can_be_reused(lookup):
    runner = Runner(lookup)
    assert_array_equal(runner({"x": X, "ids": IDS.tolist()})[0], Y)
    assert_array_equal(runner({"x": X[:1], "ids": IDS[:1]})[0], Y[:1])


def test_wrong_feeds_name_their_fault(lookup):
    with pytest.raises(UsageError, match=r'(?s)"ids" has the shape \[2, 2\].*m = 3'):
        run(lookup, {"x": X, "ids": IDS[:, :2]})
    with pytest.raises(Refusal, match="fails on these inputs at n=2, m=3"):
        run(lookup, {"x": X, "ids": IDS + 9})
    with pytest.raises(UsageError, match="at n=3: it needs n % 2 == 0"):
        run(subject("(float[n] x) => (float[] y) { y = Reshape(x, to) }", to=[-1, 2]), {"x": X[0]})
