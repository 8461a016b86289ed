"""The names of input axes, and requests that use them."""

import numpy as np
import pytest
from support import floats, model

from shapewright.dims import symbol
from shapewright.errors import UsageError
from shapewright.inference.dim_names import DimNames, in_file_names
from shapewright.onnx_file import load


def named(proto, *batches):
    names = DimNames(load(proto), batches)
    return {key: ",".join(map(str, shape)) for key, shape in names.named.items()}


def detector(dims):
    return model(f"(float[{dims}] x) => (y) {{ y = Conv (x, weight) }}", weight=floats(2, 3, 1, 1))


def decoder(seq, past, total):
    return model(
        f"""(float[1, {seq}, 4] x, float[1, 1, {past}, 4] past_keys, float[1, {total}] mask) => (y, keys) {{
            new = Unsqueeze (x, one)
            keys = Concat <axis = 2> (past_keys, new)
            turned = Transpose <perm = [0, 1, 3, 2]> (keys)
            scores = MatMul (new, turned)
            hidden = Add (scores, mask)
            y = Softmax (hidden)
        }}""",
        one=np.int64([1]),
    )


ROWS = {"x": 0, "past_keys": 0, "mask": 0}


@pytest.mark.parametrize("dims", ["1, 3, 8, 6", "?, 3, ?, ?", "unk__1, 3, unk__2, unk__3"])
def test_image_is_named_whatever_the_file_calls_its_dims(dims):
    assert named(detector(dims), {"x": 0}) == {"x": "batch,channels,height,width"}


def test_names_that_the_file_chose_stay():
    assert named(detector("n, 3, rows, columns"), {"x": 0}) == {"x": "n,channels,rows,columns"}


def test_unnamed_dim_that_meets_the_batch_is_the_batch():
    cell = model(
        """(float[?, ?] input, float[2, ?, 8] state) => (y) {
            level = ReduceMean <axes = [1]> (input)
            h = Gather (state, zero)
            y = Add (level, h)
        }""",
        zero=np.int64(0),
    )
    assert named(cell, {"input": 0})["state"].split(",")[1] == "batch"


@pytest.mark.parametrize("sizes", [(3, 6, 9), ("seq", "past", "total"), ("?", "?", "?")])
def test_mask_over_a_cache_is_the_sum_of_two_lengths(sizes):
    shapes = named(decoder(*sizes), ROWS)
    assert (shapes["past_keys"], shapes["mask"]) == ("batch,heads,past,head_size", "batch,past + seq")


def test_size_for_a_fixed_dim_reaches_every_input_that_has_it():
    asked, dims = in_file_names(load(decoder(3, 6, 9)), {}, ["past=10"], lambda: [ROWS])
    assert (asked, dims) == ({"past_keys": (1, 1, 10, 4), "mask": (1, 13)}, {})


def test_our_name_for_a_free_dim_becomes_the_files():
    asked, dims = in_file_names(load(detector("?, 3, unk__2, 6")), {}, "height=h,width=9", lambda: [{"x": 0}])
    assert dims == {"unk__2": symbol("h")} and asked["x"][3] == 9


def test_unknown_name_gets_the_nearest_of_ours():
    with pytest.raises(UsageError, match='did you mean "height"'):
        in_file_names(load(detector("1, 3, 8, 6")), {}, ["hieght=9"], lambda: [{"x": 0}])
