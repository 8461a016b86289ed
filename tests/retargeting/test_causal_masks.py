"""Causal masks as transformers makes them when it is given no attention mask."""

import numpy as np
import pytest
from retargeting.exports import ATTEND, SEQ, assert_equal_to_export, assert_fails, causal, ints, sequence
from support import floats

import shapewright as sw

ON_X = ATTEND.format("x")
CUT = "mask = Slice(wide, zero, n, one)"
SIZES = {"zero": ints(0), "one": ints(1), "n": ints}


def blank(spare):
    return lambda n: np.full((n, n + spare), -1e9, np.float32)


def later(spare):
    return lambda n: (np.arange(n + spare) > np.arange(n)[:, None]).astype(np.float32)


def triangle(spare, body=CUT, **constants):
    return sequence(
        f"upper = Trilu(blank, k)  wide = Mul(upper, later)  {body}  {ON_X}",
        blank=blank(spare), later=later(spare), k=np.array(1), **SIZES, **constants,
    )  # fmt: skip


@pytest.mark.parametrize("n", [1, 5, 12, 13, 40])
def test_a_triangle_that_is_one_key_too_wide_takes_any_length(n):
    export = triangle(1)
    assert_equal_to_export(sw.reshape(export(12), SEQ), export, n)


def test_a_mask_whose_keys_are_all_taken_by_index_takes_any_length():
    export = triangle(0, "at = Add(keys, zero)  mask = Gather<axis=1>(wide, at)", keys=np.arange)
    assert_equal_to_export(sw.reshape(export(12), SEQ), export, 40)


def test_it_holds_as_far_as_a_learned_table_of_positions():
    table = floats(30, 4, seed=5)
    export = sequence(
        f"""upper = Trilu(blank, k)  wide = Mul(upper, later)  {CUT}  rows = Gather(table, ids)
            e = Add(x, rows)  {ATTEND.format("e")}""",
        blank=blank(1), later=later(1), k=np.array(1), table=table, ids=np.arange, **SIZES,
    )  # fmt: skip
    result = sw.reshape(export(12), SEQ)
    assert list(map(str, result.conditions)) == ["n <= 30"]
    assert_equal_to_export(result, export, 30)


def test_a_window_that_the_file_still_compares_is_kept_beyond_the_baked_length():
    export = sequence(
        f"""old = LessOrEqual(keys, oldest)  hidden = Or(later, old)  f = Cast<to=1>(hidden)
            wide = Mul(blank, f)  {CUT}  {ON_X}""",
        keys=lambda n: np.arange(n + 1), oldest=lambda n: np.arange(n)[:, None] - 20,
        blank=blank(1), later=lambda n: later(1)(n) > 0, **SIZES,
    )  # fmt: skip
    assert_equal_to_export(sw.reshape(export(12), SEQ), export, 40)


FOLDED = {
    "alone": sequence(
        f"wide = Identity(folded)  {CUT}  {ON_X}", folded=lambda n: causal(n + 1, window=20)[:n], **SIZES
    ),
    "joined with a causal comparison": sequence(
        f"""new = Greater(keys, queries)  hidden = Or(local, new)  f = Cast<to=1>(hidden)
            mask = Mul(f, low)  {ON_X}""",
        keys=np.arange,
        queries=lambda n: np.arange(n)[:, None],
        local=lambda n: causal(n, window=20) < 0,
        low=np.float32(-1e9),
    ),
    "beside a triangle, as in GPT-Neo": triangle(
        1, "own = Slice(wide, zero, n, one)  mask = Add(own, local)", local=lambda n: causal(n, window=20)
    ),
}


@pytest.mark.parametrize("name", FOLDED)
def test_a_folded_mask_may_hide_a_window_and_so_is_bounded(name):
    export = FOLDED[name]
    result = sw.reshape(export(12), SEQ)
    assert_equal_to_export(result, export, 7)
    assert_fails(result, 1, 40, 4)
