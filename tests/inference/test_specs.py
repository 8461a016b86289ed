"""Shapes as users type them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapewright import ShapewrightError, UsageError
from shapewright.dims import symbol
from shapewright.inference import asked_shapes, wanted_shapes

ONE = {"x": (1, 3, 224, 224)}
BATCH = symbol("batch")


@pytest.mark.parametrize(
    "spec",
    [
        "x:batch,3,480,640",
        "x=batch,3,480,640",
        "x:batchx3x480x640",
        "x:[batch,3,480,640]",
        "x[batch,3,480,640]",
        "batch,3,480,640",
        " x : ( batch , 3 , 480 , 640 , ) \r\n",
        "x: ['batch', 3, 480, 640]",
        '"x:batch,3,480,640"',
        "'x':batch,3,480,640",
        "x:batch 3 480 640",
        "x:batch;3;480;640",
        "x:batch\u00d73\u00d7480\u00d7640",
        "x:batch x 3 x 480 x 640",
        "x:batch*3*480*640",
        "x\uff1abatch\uff0c\uff13\uff0c480\uff0c640",
        "\ufeffx:batch,\u00a03,480,640",
        {"x": "batch,3,480,640"},
        {"x": ("batch", "3", 480, 640)},
    ],
)
def test_spellings_of_one_shape(spec):
    assert asked_shapes(spec, ONE) == {"x": (BATCH, 3, 480, 640)}


@pytest.mark.parametrize(
    "spec", ["x:?,3,4,5", "x:-1,3,4,5", "x:-1x3x4x5", "x:?x3x4x5", "x:(None,3,4,5)", "\u22121,3,4,5"]
)
def test_spellings_of_an_unnamed_dim(spec):
    assert asked_shapes(spec, ONE) == {"x": (None, 3, 4, 5)}


def test_names_of_dims_may_hold_an_x():
    assert list(map(str, asked_shapes("1x3xHxW", ONE)["x"])) == ["1", "3", "H", "W"]
    assert list(map(str, asked_shapes("1,3,max_h,min(a,b)", ONE)["x"])) == ["1", "3", "max_h", "min(a, b)"]


def test_names_of_inputs_may_hold_any_sign():
    current = {"input": (1,), "input:0": (1, 2), "a,b=c": (1,)}
    assert asked_shapes(["input:0:4,5", "a,b=c=7"], current) == {"input:0": (4, 5), "a,b=c": (7,)}


@pytest.mark.parametrize("spec", ["a:1x3,b:2x4", "a[1,3],b[2,4]", "a:1,3 b:2,4", "a=1,3;b=2,4"])
def test_one_spec_may_hold_several_inputs(spec):
    assert asked_shapes(spec, {"a": (1, 1), "b": (1, 1)}) == {"a": (1, 3), "b": (2, 4)}


@pytest.mark.parametrize(
    "spec, cause",
    [
        ("X:1,3,4,5", 'no input named "X"'),
        ("x:1,3,4", "has 4 dims"),
        ("x:1,3,4,-2", "no size"),
        ("x:1,3,4,2.5", "cannot read the dim"),
        ("x:1,3,,5", "cannot read the dim"),
        ("x", "given no shape"),
        (["x:1,3,4,5", "x:2,3,4,5"], "two different shapes"),
        ({"x": [1, 3, 4, 5.0]}, "no dim"),
        ({"x": 5}, "no list of dims"),
        ([1, 3, 4, 5], "cannot read `inputs`"),
    ],
)
def test_a_bad_shape_names_its_fault(spec, cause):
    with pytest.raises(UsageError, match=cause):
        asked_shapes(spec, ONE)


def test_inputs_that_are_left_out_follow_the_dims_that_they_share():
    past, seq = symbol("past"), symbol("seq")
    current = {"ids": (BATCH, seq), "mask": (BATCH, past + seq)}
    assert wanted_shapes(current, asked_shapes("ids:2,5", current), ["past=7"]) == {
        "ids": (2, 5),
        "mask": (2, 12),
    }


@given(
    st.lists(st.sampled_from([*"x:=,;[]()?-+*/% '\"0139ab\u00d7", "//", "min(", "9" * 30]), max_size=14).map(
        "".join
    )
)
def test_any_text_gives_a_shape_or_an_error_of_ours(text):
    try:
        shapes = wanted_shapes(ONE, asked_shapes(text, ONE))
    except ShapewrightError as error:
        assert error.message
    else:
        assert len(shapes["x"]) == 4


@pytest.mark.parametrize("spec", ["x:context", "x:max_len", "x:1xcontext"])
def test_a_name_is_not_cut_at_an_x_to_fit_the_rank(spec):
    with pytest.raises(UsageError, match="dims"):
        asked_shapes(spec, {"x": (1,) * spec.count("x")})


@pytest.mark.parametrize(
    "spec, shape",
    [("x:[1,480],", ["1", "480"]), ("x:max_b\u00d7max_n", ["max_b", "max_n"]), ("HxW", ["H", "W"])],
)
def test_more_spellings(spec, shape):
    assert list(map(str, asked_shapes(spec, {"x": (1, 1)})["x"])) == shape


CACHE = {"ids": (1, 1), "past.0.key": (1, 2), "past.0.value": (1, 2), "past.1.key:0": (1, 2)}


@pytest.mark.parametrize("spec", ["past.*:3,4", "'past*'=3x4", {"past.?.*": [3, 4]}, "ids:1,1 past.*:3,4"])
def test_a_glob_names_many_inputs(spec):
    asked = asked_shapes(spec, CACHE)
    assert [name for name, shape in asked.items() if shape == (3, 4)] == list(CACHE)[1:]


def test_a_full_name_outranks_a_glob():
    assert asked_shapes(["*:3,4", "ids:3,9"], CACHE) == dict.fromkeys(CACHE, (3, 4)) | {"ids": (3, 9)}


def test_a_glob_that_matches_nothing_lists_the_inputs():
    with pytest.raises(UsageError, match=r"past\.0\.key"):
        asked_shapes("present.*:3,4", CACHE)


def test_a_dim_may_be_set_twice_if_the_sizes_agree():
    current = {"ids": (BATCH, 2), "mask": (BATCH, 2)}
    asked = asked_shapes("mask:5,2", current)
    assert wanted_shapes(current, asked, {"batch": 5})["ids"] == (5, 2)
    with pytest.raises(UsageError, match="give it once"):
        wanted_shapes(current, asked, {"batch": 6})
