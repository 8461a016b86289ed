"""Conditions are exact, and they and the shapes are short."""

import numpy as np
import pytest
from inferring import Inferred
from support import floats

from shapewright.dims import parse_dim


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


def test_a_reshape_that_is_undone_gives_a_condition_on_each_dim():
    inferred = Inferred("""(float[b, h, w] x) => (float[] y)
        <int64[3] two = {1, 2, 2}, int64[3] free = {0, 1, 1}, int64[3] hole = {-1, 0, 0}> {
        s = Shape(x)
        halves = Div(s, two)
        even = Mul(halves, two)
        kept = Mul(even, free)
        to = Add(kept, hole)
        z = Reshape(x, to)
        y = Reshape(z, even)
    }""")
    assert inferred.check(b=[1, 3], h=[2, 3, 4], w=[2, 4, 5]).conditions == ["h % 2 == 0", "w % 2 == 0"]


@pytest.mark.parametrize(
    "steps, size",
    [
        ("a = Mul(n, m) b = Mul(a, two) c = Div(b, two) r = Div(c, m)", "n"),
        ("a = Mul(n, n) r = Sqrt(a)", "n"),
        ("a = Mul(n, n) r = Pow(a, half)", "n"),
        ("a = Sub(n, seven) r = Max(a, half)", "max(2*n - 14, 1)//2"),
        ("a = Range(half, n, seven) r = Size(a)", "(n + 6)//7"),
        ("a = Div(n, seven) r = Ceil(a)", "(n + 6)//7"),
    ],
)
def test_sizes_are_followed_through_floats(steps, size):
    inferred = Inferred(f"""(float[n] x, float[m] w) => (float[] y)
        <float seven = {{7}}, float two = {{2}}, float half = {{0.5}}, int64[1] zero = {{0}}> {{
        n0 = Size(x) n = Cast<to=1>(n0) m0 = Size(w) m = Cast<to=1>(m0)
        {steps}
        whole = Cast<to=7>(r) sizes = Unsqueeze(whole, zero) y = ConstantOfShape(sizes)
    }}""")
    assert inferred.check(n=[1, 7, 8, 30], m=[1, 3]).values["y"].info.shape == (parse_dim(size),)


@pytest.mark.parametrize("cut", ["at = Identity(back)", "s = Shape(x) at = Mod(back, s)", "at = Shape(w)"])
def test_a_roll_keeps_the_size(cut):
    inferred = Inferred(f"""(float[n] x, float[m] w) => (float[] y)
        <int64[1] zero = {{0}}, int64[1] back = {{-2}}, int64[1] end = {{9999999999}}> {{
        {cut}
        head = Slice(x, zero, at)
        tail = Slice(x, at, end)
        y = Concat<axis=0>(tail, head)
    }}""")
    assert inferred.check(n=range(1, 5), m=[2]).shape() == "[n]"


def test_a_slice_from_both_ends_is_one_maximum():
    inferred = Inferred("""(float[n] x) => (float[] y) <int64[1] one = {1}, int64[1] last = {-1}> {
        y = Slice(x, one, last)
    }""")
    assert inferred.check(n=range(1, 5)).shape() == "[max(n - 2, 0)]"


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


def test_a_sum_of_too_many_sizes_costs_only_that_axis():
    names = [f"x{index}" for index in range(500)]
    inputs = ", ".join(f"float[batch, n{name}] {name}" for name in names)
    inferred = Inferred(f"({inputs}) => (float[] y) {{ y = Concat<axis=1>({', '.join(names)}) }}")
    assert inferred.shape() == "[batch, concat_0]"


def test_grouped_attention_adds_several_tokens_to_a_past_only_for_one_row():
    inferred = Inferred(
        """(float[b, seq, 32] qkv, float[b, 1, past, 8] cache) => (float[] y, float[] k, float[] v)
            <int64[1] one = {1}> {
            rows = Shape<end=1>(qkv)
            new = Shape<start=1, end=2>(qkv)
            old = Shape<start=2, end=3>(cache)
            sum = Add(new, old)
            total = Cast<to=6>(sum)
            last = Sub(sum, one)
            each = Expand(last, rows)
            lengths = Cast<to=6>(each)
            y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
                qkv, , , cache, cache, lengths, total)
        }""",
        domains=["com.microsoft"],
    )
    assert inferred.check(b=[1, 2], seq=[1, 3], past=[1, 4]).shape("k") == "[b, 1, past + seq, 8]"
