import numpy as np
import pytest
from support import floats, subject

from shapewright.errors import Mismatch
from shapewright.inference import BatchPlace, Rows
from shapewright.verification import check_rows, load_sample


def both(text, baked=1, **arrays):
    """The model with B baked, and with it free."""
    return subject(text.replace("B", str(baked)), **arrays), subject(text.replace("B", "b"), **arrays)


def rows(baked=1, place=None, **more):
    return [Rows("b", baked, {"x": 0}, {"y": place or BatchPlace(0)}, **more)]


SOFTMAX = "(float[B, 3, m] x) => (float[] y) { y = Softmax(x) }"


@pytest.mark.parametrize("baked, counts", [(1, [1, 3, 2]), (2, [2, 3, 1]), (4, [4, 5, 1])])
def test_rows_are_checked_at_the_baked_size_and_at_others(baked, counts):
    found = check_rows(*both(SOFTMAX, baked), rows(baked))
    assert [check.sizes["b"] for check in found.checks] == counts and found.complete


def test_rows_mixed_by_a_reshape_led_with_minus_one_are_caught():
    text = "(float[B, 2, 3] x) => (float[] y) { t = Transpose<perm = [1, 0, 2]>(x) y = Reshape(t, to) }"
    with pytest.raises(Mismatch, match=r'"y" differs from the original at b=3'):
        check_rows(*both(text, to=np.array([-1, 6])), rows())


@pytest.mark.parametrize("baked", [1, 2])
def test_rows_that_affect_each_other_are_caught(baked):
    with pytest.raises(Mismatch):
        check_rows(*both("(float[B, 4] x) => (float[] y) { y = Softmax<axis = 0>(x) }", baked), rows(baked))


def test_a_constant_that_repeats_with_the_baked_period_is_caught():
    original = subject("(float[2, 4] x) => (float[] y) { y = Add(x, c) }", c=floats(2, 4))
    tiled = subject(
        "(float[b, 4] x) => (float[] y) { n = Shape<end = 1>(x) s = Slice(c, zero, n) y = Add(x, s) }",
        c=np.tile(floats(2, 4), (4, 1)),
        zero=np.array([0]),
    )
    with pytest.raises(Mismatch, match="b=3"):
        check_rows(original, tiled, rows(2))


def test_the_first_rows_mask_used_for_all_is_caught():
    text = "(float[B, 8] x, int64[B, 8] mask) => (float[] y) { m = Cast<to = 1>(mask) %s y = Mul(x, k) }"
    original, _ = both(text % "k = Identity(m)")
    _, wrong = both(text % "k = Gather(m, zero)", zero=np.array([0]))
    with pytest.raises(Mismatch):
        check_rows(original, wrong, [Rows("b", 1, {"x": 0, "mask": 0}, {"y": BatchPlace(0)})])


@pytest.mark.parametrize("baked", [1, 2])
def test_a_batch_inside_an_axis_is_found_by_its_place(baked):
    text = "(float[B, 2, 3] x) => (float[] y) { t = Transpose<perm = [1, 0, 2]>(x) y = Reshape(t, to) }"
    models = both(text, baked, to=np.array([-1]))
    assert check_rows(*models, rows(baked, BatchPlace(0, outer=2))).complete
    with pytest.raises(Mismatch):
        check_rows(*models, rows(baked, BatchPlace(0)))


@pytest.mark.parametrize("axis, to", [(-1, [-1, 6]), (-2, [-1, 1, 6])])
def test_a_new_leading_axis_holds_the_rows(axis, to):
    text = "(float[B, 6] x) => (float[] y) { y = Reshape(x, to) }"
    original, result = both(text, to=np.array([6]))[0], both(text, to=np.array(to))[1]
    assert check_rows(original, result, rows(place=BatchPlace(axis))).complete


def test_two_batches_are_checked_in_every_combination():
    text = (
        "(float[%s, 4] x, float[%s, 4] z) => (float[] y, float[] w) { y = Gemm<transB = 1>(x, z) w = %s(z) }"
    )
    batches = [
        Rows("a", 2, {"x": 0}, {"y": BatchPlace(0)}),
        Rows("b", 1, {"z": 0}, {"y": BatchPlace(1), "w": BatchPlace(0)}),
    ]
    original = subject(text % (2, 1, "Neg"))
    found = check_rows(original, subject(text % ("a", "b", "Neg")), batches)
    assert found.complete and {"a": 3, "b": 4} in [check.sizes for check in found.checks]
    with pytest.raises(Mismatch, match='"w"'):
        check_rows(original, subject(text % ("a", "b", "Abs")), batches)


def test_a_result_pinned_at_another_batch_is_checked_there():
    found = check_rows(both(SOFTMAX, 2)[0], both(SOFTMAX, 5)[0], rows(2), pinned={"b": 5})
    assert found.complete and {check.sizes["b"] for check in found.checks} == {5}


def test_lengths_that_the_original_bakes_stay_at_its_sizes():
    found = check_rows(both(SOFTMAX.replace(" m]", " 9]"))[0], both(SOFTMAX)[1], rows())
    assert {check.sizes["m"] for check in found.checks} == {9}


NMS = """(float[B, 12, 5] x) => (float[] y, int64[] count) {
    boxes, s = Split<axis = 2>(x, parts) scores = Transpose<perm = [0, 2, 1]>(s)
    kept = NonMaxSuppression(boxes, scores, most, half, half)
    count = Shape(kept) where = Gather<axis = 1>(kept, ends) found = GatherND(%s, where)
    ids = Cast<to = 1>(kept) y = Concat<axis = 1>(ids, found) }"""


@pytest.mark.parametrize("baked", [1, 2])
def test_detections_may_differ_only_in_their_row_numbers(baked):
    arrays = {"parts": [4, 1], "most": [9], "half": np.float32([0.5]), "ends": [0, 2]}
    original, result = both(NMS % "boxes", baked, **arrays)
    ragged = rows(baked, BatchPlace(0, ragged=True), totals=frozenset(["count"]))
    numbered = [ragged[0]._replace(numbered=frozenset(["y"]))]

    assert check_rows(original, result, numbered).difference == 0
    with pytest.raises(Mismatch):
        check_rows(original, result, ragged)
    flipped = (NMS % "other").replace("count =", "other = Slice(boxes, back, far, first, back) count =")
    with pytest.raises(Mismatch):
        check_rows(original, both(flipped, back=[-1], far=[-99], first=[0], **arrays)[1], numbered)


@pytest.mark.parametrize("baked", [1, 2])
def test_flat_indices_may_move_by_a_constant_for_each_row(baked):
    pool = "(float[B, 2, 6] x) => (int64[] y) { p, y = MaxPool<kernel_shape = [2], strides = [2]>(x) }"
    assert check_rows(*both(pool, baked), rows(baked, numbered=frozenset(["y"]))).complete
    with pytest.raises(Mismatch):
        check_rows(*both(pool, baked), rows(baked))


def test_a_samples_rows_are_used():
    text = "(float[B, 2] x) => (float[] y) { h = Neg(x) y = Max(h, top) }"
    original, result = both(text, top=np.float32(-1e3))[0], both(text, top=np.float32(-1e4))[1]
    assert check_rows(original, result, rows()).complete
    with pytest.raises(Mismatch, match="on the sample"):
        check_rows(original, result, rows(), sample=load_sample({"x": [[1, 5e3]]}, original.model))
