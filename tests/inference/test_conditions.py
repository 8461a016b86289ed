"""Conditions are exact, and they and the shapes are short."""

import numpy as np
from inferring import Inferred
from support import floats


def test_five_strided_convolutions_give_one_floor():
    steps = " ".join(f"x{i + 1} = Conv<strides=[2], pads=[1, 1]>(x{i}, w)" for i in range(5))
    inferred = Inferred(f"(float[1, 1, height] x0) => (float[] x5) {{ {steps} }}", w=floats(1, 1, 3))
    assert inferred.check(height=[1, 32, 33]).shape("x5") == "[1, 1, (height + 31)//32]"


def test_a_chain_of_pools_keeps_the_last_element_as_onnxruntime_does():
    steps = " ".join(f"x{i + 1} = MaxPool<kernel_shape=[2], strides=[2]>(x{i})" for i in range(3))
    inferred = Inferred(f"(float[1, 1, height] x0) => (float[] x3) {{ {steps} }}")
    assert inferred.check(height=range(1, 18)).shape("x3") == "[1, 1, max(height//8, 1)]"


def test_a_skip_connection_needs_a_multiple():
    inferred = Inferred("""(float[1, 1, height] x) => (float[] y) <float[3] up = {1, 1, 4}> {
        a = MaxPool<kernel_shape=[2], strides=[2]>(x)
        b = MaxPool<kernel_shape=[2], strides=[2]>(a)
        c = Resize(b, , up)
        y = Concat<axis=1>(c, x)
    }""").check(height=range(1, 14))
    assert inferred.conditions == ["height % 4 == 0"]
    assert (inferred.shape("b"), inferred.shape()) == ("[1, 1, height//4]", "[1, 2, height]")
    assert inferred.inference.conditions()[0].node == 'Concat "y"'


def test_positions_sliced_from_a_large_constant_must_lie_inside_their_table():
    inferred = Inferred(
        """(float[seq] x) => (float[] y) <int64[1] zero = {0}, int64[1] one = {1}, int64 two = {2}> {
            n = Shape(x)
            ids = Slice(positions, zero, n, one)
            shifted = Add(ids, two)
            y = Gather(table, shifted)
        }""",
        positions=np.arange(512)[None],
        table=floats(300, 2),
    )
    assert inferred.check(seq=[1, 298, 299, 600]).conditions == ["seq <= 298"]


def test_relative_positions_bound_the_length():
    inferred = Inferred(
        """(float[seq] x) => (float[] y)
            <int64 zero = {0}, int64 one = {1}, int64[1] last = {1}, int64 mid = {7}> {
            n = Size(x)
            row = Range(zero, n, one)
            column = Unsqueeze(row, last)
            gaps = Sub(column, row)
            ids = Add(gaps, mid)
            y = Gather(table, ids)
        }""",
        table=floats(15),
    )
    assert inferred.check(seq=range(6, 11)).conditions == ["seq <= 8"]


def test_a_mask_must_cover_the_past_and_the_new_tokens():
    inferred = Inferred("""(float[past, 2] a, float[seq, 2] b, float[1, mask_len] mask) => (float[] y) {
        keys = Concat<axis=0>(a, b)
        y = MatMul(mask, keys)
    }""")
    assert inferred.check(past=[1, 2], seq=[1, 3], mask_len=[2, 4, 5]).conditions == [
        "mask_len == past + seq"
    ]


def test_dims_that_merely_broadcast_are_not_equal():
    inferred = Inferred("(float[a] p, float[b] q) => (float[] y) { s = Add(p, q) y = Mul(s, p) }")
    assert inferred.check(a=[1, 2, 3], b=[1, 2, 3]).conditions == ["a == b or a == 1 or b == 1"]


def test_a_product_of_padded_sizes_is_split_into_a_condition_on_each():
    inferred = Inferred("""(float[h, w] x) => (float[] y) <int64[2] three = {3, 3}, int64[2] four = {4, 4}> {
        s = Shape(x)
        up = Add(s, three)
        blocks = Div(up, four)
        whole = Mul(blocks, four)
        y = Reshape(x, whole)
    }""")
    assert inferred.check(h=[3, 4, 6, 8], w=[2, 4, 5, 8]).conditions == ["h % 4 == 0", "w % 4 == 0"]


def test_a_bound_that_is_learned_late_tidies_earlier_shapes():
    inferred = Inferred(
        """(float[1, 1, seq] x) => (float[] y, float[] z) <int64[1] one = {1}, int64[1] end = {9999999999},
            int64[1] axis = {2}> {
            y = Slice(x, one, end, axis)
            z = Conv(x, w)
        }""",
        w=floats(1, 1, 2),
    )
    assert inferred.check(seq=[1, 2, 5]).shape() == "[1, 1, seq - 1]"


def test_a_bound_that_is_learned_late_settles_an_earlier_rank():
    inferred = Inferred(
        "(float[1, 1, seq] x) => (float[] y, float[] z) { y = Squeeze(x) z = Conv(x, w) }", w=floats(1, 1, 2)
    )
    assert (inferred.check(seq=[1, 2, 5]).shape(), inferred.conditions) == ("[seq]", ["seq >= 2"])


def test_sizes_that_depend_on_the_same_data_share_a_bounded_symbol():
    inferred = Inferred("""(bool[n, 3] a, bool[n, 3] b) => (int64[] y, int64[] z, int64[] other) {
        y = NonZero(a)
        copy = Identity(a)
        z = NonZero(copy)
        other = NonZero(b)
    }""")
    assert inferred.shape("y") == inferred.shape("z") != inferred.shape("other")
    assert str(inferred.inference.facts.opaque["nonzero_0"][1]) == "3*n"


def test_an_expression_that_grows_too_large_becomes_a_fresh_dim():
    steps = " ".join(
        f"a{i} = Mul(s{i}, s{i}) b{i} = Add(a{i}, other) s{i + 1} = Div(b{i}, three)" for i in range(12)
    )
    inferred = Inferred(f"""(float[n] x, float[m] w) => (float[] y) <int64[1] three = {{3}}> {{
        s0 = Shape(x) other = Shape(w) {steps} y = ConstantOfShape(s12)
    }}""")
    assert inferred.shape() == "[constantofshape_0]"
