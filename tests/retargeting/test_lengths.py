"""A model freed from one export must equal the export at another size, or fail; never differ."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from retargeting.exports import (
    ATTEND,
    IMAGE,
    SEQ,
    TABLE,
    assert_equal_to_export,
    assert_fails,
    causal,
    image,
    ints,
    sequence,
    sinusoid,
)
from support import floats, model, ops, run

import shapewright as sw


def grid(h, w):
    return np.stack(np.meshgrid(np.arange(w), np.arange(h))).astype(np.float32) + 0.5


def last_differs(h, w):
    rows, columns = np.arange(h)[:, None] == h - 1, np.arange(w) == w - 1
    return (rows * 2 + columns * 5).astype(np.float32)


FORCED_SEQUENCES = {
    "heads as long as the sequence": sequence(
        "a = Reshape(x, to)  b = Transpose<perm=[0,2,1,3]>(a)  c = Softmax<axis=2>(b)  y = Reshape(c, back)",
        to=lambda n: ints(1, n, 2, 2),
        back=lambda n: ints(2, n * 2),
    ),
    "position ids": sequence("p = Gather(table, ids)  y = Add(x, p)", table=TABLE, ids=np.arange),
    "a slice of a longer table": sequence(
        "p = Slice(table, start, end)  y = Add(x, p)", table=TABLE, start=ints(2), end=lambda n: ints(n + 2)
    ),
    "a range": sequence(
        "r = Range(zero, n, one)  p = Gather(table, r)  y = Add(x, p)", table=TABLE, zero=0, one=1, n=np.int64
    ),
    "a mask that is computed": sequence(
        "ones = ConstantOfShape<value=float[1] {-1e9}>(size)  mask = Trilu(ones, one) " + ATTEND.format("x"),
        size=lambda n: ints(n, n),
        one=1,
    ),
    "a pooled value that is spread back": sequence(
        "m = ReduceMax(x, one)  e = Expand(m, to)  y = Concat<axis=2>(x, e)",
        one=ints(1),
        to=lambda n: ints(1, n, 4),
    ),
    "a class token that is dropped again": sequence(
        "c = Concat<axis=1>(token, x)  s = Softmax<axis=1>(c)  first, y = Split<axis=1>(s, parts)",
        token=floats(1, 2, 4),
        parts=lambda n: ints(2, n),
    ),
    "a roll": sequence(
        "a = Slice(x, cut, end, one)  b = Slice(x, zero, cut, one)  y = Concat<axis=1>(a, b)",
        cut=lambda n: ints(n - 3),
        end=ints,
        zero=ints(0),
        one=ints(1),
    ),
    "a slice with 32-bit bounds": sequence(
        "s = Slice(table, zero, end, zero)  y = Add(x, s)",
        table=TABLE,
        zero=np.int32([0]),
        end=lambda n: np.int32([n]),
    ),
    "a one-hot position": sequence(
        "at = ArgMax<axis=1, keepdims=0>(x)  hot = OneHot<axis=1>(at, n, values)  y = Mul(x, hot)",
        n=np.int64,
        values=np.float32([0, 1]),
    ),
    "a reversal of the whole sequence": sequence(
        "y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)", n=ints
    ),
    "frames that meet a weight": sequence(
        "f = Gather<axis=1>(x, at)  t = Transpose<perm=[0,1,3,2]>(f)  y = MatMul(t, weight)",
        at=lambda n: np.arange(0, n - 2, 2)[:, None] + np.arange(3),
        weight=floats(3, 2),
    ),
    "a roll by indices": sequence("y = Gather<axis=1>(x, at)", at=lambda n: (np.arange(n) + 2) % n),
    "a loop over the positions": sequence(
        """t = Loop(n, yes) <body = b (int64 i, bool go) => (bool on, float[1,4] out)
           { on = Identity(go)  row = Gather<axis=1>(x, i)  out = Relu(row) }>
           u = Transpose<perm=[1,0,2]>(t)  y = Add(x, u)""",
        n=np.int64,
        yes=True,
    ),
    "sizes inside a branch": sequence(
        """s = ReduceSum<keepdims=0>(x)  c = Greater(s, zero)
           y = If(c) <then_branch = t () => (a) { a = Reshape(x, to) },
                      else_branch = e () => (b) { b = ConstantOfShape(to) }>""",
        zero=np.float32(0),
        to=lambda n: ints(1, 4 * n),
    ),
}
FORCED_IMAGES = {
    "tokens and back": image(
        "a = Reshape(x, flat)  b = Softmax(a)  y = Reshape(b, back)",
        flat=lambda h, w: ints(1, 2, h * w),
        back=lambda h, w: ints(1, 2, h, w),
    ),
    "patches": image(
        """a = Reshape(x, split)  b = Transpose<perm=[0,2,4,1,3,5]>(a)
           c = Reshape(b, flat)  y = MatMul(c, weight)""",
        split=lambda h, w: ints(1, 2, h // 2, 2, w // 2, 2),
        flat=lambda h, w: ints(1, h * w // 4, 8),
        weight=floats(8, 3),
    ),
    "a pooled value that is scaled back up": image(
        "p = GlobalAveragePool(x)  u = Resize(p, , by)  y = Concat<axis=1>(u, x)",
        by=lambda h, w: np.float32([1, 1, h, w]),
    ),
    "an anchor grid": image("y = Add(x, grid)", grid=grid),
    "anchors of two scales, joined": image(
        """p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)  a = Reshape(x, flat)  b = Reshape(p, flat)
           c = Concat<axis=2>(a, b)  d = Add(c, anchors)  y = Mul(d, strides)""",
        flat=ints(1, 2, -1),
        anchors=lambda h, w: np.concatenate([grid(h // s, w // s).reshape(2, -1) for s in (1, 2)], 1),
        strides=lambda h, w: np.float32([10] * (h * w) + [20] * (h * w // 4)),
    ),
    "a resize to the skip branch": image(
        "p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)  u = Resize(p, , , to)  y = Concat<axis=1>(u, x)",
        to=lambda h, w: ints(1, 2, h, w),
    ),
    "a mask that differs in its last row and column": image("y = Add(x, mask)", mask=last_differs),
    "one constant for both axes": image(
        "a = Unsqueeze(rows, one)  b = Add(x, a)  y = Mul(b, columns)",
        one=ints(1),
        rows=lambda h, w: np.arange(h, dtype=np.float32),
        columns=lambda h, w: np.arange(w, dtype=np.float32),
    ),
}


@pytest.mark.parametrize("name", FORCED_SEQUENCES)
@pytest.mark.parametrize("baked", [8, 13])
def test_shapes_alone_free_a_sequence(name, baked):
    export = FORCED_SEQUENCES[name]
    result = sw.reshape(export(baked), SEQ)
    for n in 5, baked, 22:
        assert_equal_to_export(result, export, n)


@pytest.mark.parametrize("name", FORCED_IMAGES)
def test_a_square_export_takes_other_images(name):
    export = FORCED_IMAGES[name]
    result = sw.reshape(export(8, 8), IMAGE)
    for h, w in (4, 6), (8, 8), (14, 10):
        assert_equal_to_export(result, export, h, w)


def test_a_pool_over_the_whole_map_stays_one():
    def export(h, w):
        return image(f"y = AveragePool<kernel_shape=[{h},{w}]>(x)")(h, w)

    assert_equal_to_export(sw.reshape(export(7, 7), IMAGE), export, 9, 4)


BOUNDED = {
    "a causal mask": sequence(ATTEND.format("x"), mask=causal),
    "a sliding window": sequence(ATTEND.format("x"), mask=lambda n: causal(n, 4)),
    "a distance bias": sequence(ATTEND.format("x"), mask=lambda n: np.float32(np.arange(n) - np.c_[:n]) / 8),
    "a sinusoid": sequence("y = Add(x, table)", table=sinusoid),
    "rotary angles": sequence(
        "c = Cos(angles)  y = Mul(x, c)", angles=lambda n: np.float32(np.c_[:n] * [1, 0.1, 0.01, 0.001])
    ),
    "a slice to the baked length": sequence(
        "y = Slice(x, zero, end, one)", zero=ints(0), one=ints(1), end=ints
    ),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_a_pattern_is_cut_shorter_but_not_carried_on(name):
    result = sw.reshape(BOUNDED[name](13), SEQ)
    assert [str(condition) for condition in result.conditions] == ["n <= 13"]
    assert_equal_to_export(result, BOUNDED[name], 6)
    assert_fails(result, 1, 14, 4)
    assert_fails(sw.simplify(result), 1, 14, 4)


@pytest.mark.parametrize("name", BOUNDED)
def test_assume_carries_a_pattern_on_and_lists_it(name):
    result = sw.reshape(BOUNDED[name](13), SEQ, assume=True)
    assert_equal_to_export(result, BOUNDED[name], 50)
    assert "guess" in [decision.grade for decision in result.report.decisions]


@pytest.mark.parametrize("name", BOUNDED)
def test_a_longer_reference_moves_the_bound_to_its_own_length(name):
    result = sw.reshape(BOUNDED[name](13), SEQ, reference=BOUNDED[name](30))
    assert_equal_to_export(result, BOUNDED[name], 24)
    assert_fails(result, 1, 31, 4)


def test_conditions_are_in_the_file():
    proto = sw.reshape(BOUNDED["a causal mask"](13), SEQ).to_proto()
    onnx.checker.check_model(proto, full_check=True)
    assert {entry.key: entry.value for entry in proto.metadata_props} == {"shapewright.conditions": "n <= 13"}


def test_a_pin_past_a_bound_says_what_would_lift_it():
    with pytest.raises(sw.Refusal, match="lifts the bound"):
        sw.reshape(BOUNDED["a causal mask"](13), {"x": [1, 20, 4]})


def test_a_static_length_moves_to_another_with_no_shape_arithmetic_left():
    result = sw.reshape(BOUNDED["a causal mask"](13), {"x": [1, 6, 4]})
    assert_equal_to_export(result, BOUNDED["a causal mask"], 6)
    assert not {"Shape", "Slice", "Reshape"} & set(ops(result))
    assert not result.to_proto().metadata_props


def test_a_run_confirms_cutting_the_table_of_a_causal_model():
    export = sequence("e = Add(x, table) " + ATTEND.format("e"), table=lambda n: TABLE[:n], mask=causal)
    result = sw.reshape(export(13), SEQ)
    assert_equal_to_export(result, export, 6)
    assert "confirmed" in [decision.grade for decision in result.report.decisions]


def test_a_reference_supplies_the_longer_table():
    export = sequence("y = Add(x, table)", table=lambda n: TABLE[:n])
    assert_equal_to_export(sw.reshape(export(13), SEQ, reference=export(30)), export, 21)


def cut(start, end):
    return sequence(
        "y = Slice(x, start, end, one)",
        one=ints(1),
        start=lambda n: ints(start(n)),
        end=lambda n: ints(end(n)),
    )


def scaled(by):
    return sequence("y = Mul(x, by)", by=lambda n: np.float32(by(n)))


# Each has a twin that gives the same file at n = 12, so only a second export can tell.
TRAPS = {
    "the first half": cut(lambda n: 0, lambda n: n // 2),
    "the first six": cut(lambda n: 0, lambda n: 6),
    "the last three": cut(lambda n: n - 3, lambda n: n),
    "the last quarter": cut(lambda n: -(n // 4), lambda n: n),
    "the last position": sequence("y = Gather<axis=1>(x, at)", at=lambda n: np.int64(n - 1)),
    "the middle position": sequence("y = Gather<axis=1>(x, at)", at=lambda n: np.int64(n // 2)),
    "a mean as a sum": sequence("s = ReduceSum(x, one)  y = Div(s, n)", one=ints(1), n=np.float32),
    "a scale by the root": scaled(lambda n: n**-0.5),
    "a scale by the logarithm": scaled(np.log),
    "a scale by twelve": scaled(lambda n: 12),
    "a spread to the length": sequence(
        "m = ReduceMax(x, one)  y = Expand(m, to)", one=ints(1), to=lambda n: ints(1, n, 4)
    ),
    "a spread to twelve": sequence(
        "m = ReduceMax(x, one)  y = Expand(m, to)", one=ints(1), to=ints(1, 12, 4)
    ),
    "coordinates": sequence("y = Add(x, at)", at=lambda n: np.linspace(-1, 1, n, dtype=np.float32)[:, None]),
    "reversed positions": sequence(
        "p = Gather(table, ids)  y = Add(x, p)", table=TABLE, ids=lambda n: np.arange(n)[::-1]
    ),
    "centred positions": sequence("y = Add(x, at)", at=lambda n: np.float32(np.c_[:n] - n // 2)),
    "a table from its end": sequence("y = Add(x, table)", table=lambda n: TABLE[-n:]),
    "two bins": sequence(
        "a = Reshape(x, to)  y = ReduceMax(a, two)", two=ints(2), to=lambda n: ints(1, 2, n // 2, 4)
    ),
    "bins of six": sequence(
        "a = Reshape(x, to)  y = ReduceMax(a, two)", two=ints(2), to=lambda n: ints(1, n // 6, 6, 4)
    ),
    "a roll by half": sequence("y = Gather<axis=1>(x, at)", at=lambda n: (np.arange(n) + n // 2) % n),
    "a position as a share": sequence(
        "at = ArgMax<axis=1>(x)  f = Cast<to=1>(at)  y = Div(f, last)", last=lambda n: np.float32(n - 1)
    ),
    "cell centres": sequence("y = Add(x, at)", at=lambda n: np.float32(np.c_[:n] + 0.5) / n),
    "stacked frames": sequence("y = Reshape(x, to)", to=lambda n: ints(1, n // 3, -1)),
    "the top half": sequence("y, at = TopK<axis=1>(x, k)", k=lambda n: ints(n // 2)),
}


@pytest.mark.parametrize("name", TRAPS)
def test_what_one_file_cannot_tell_is_refused_with_the_ways_on(name):
    with pytest.raises(sw.Refusal) as caught:
        sw.reshape(TRAPS[name](12), SEQ)
    assert caught.value.node
    assert "--assume" in caught.value.hint
    assert "--reference" in caught.value.hint


@pytest.mark.parametrize("name", TRAPS)
def test_a_second_export_picks_the_right_reading(name):
    result = sw.reshape(
        TRAPS[name](24 if "table" in name or "reversed" in name else 12),
        SEQ,
        reference=[TRAPS[name](19 if name == "a roll by half" else 18), TRAPS[name](42)],
    )
    assert_equal_to_export(result, TRAPS[name], 6)
    assert "guess" not in [decision.grade for decision in result.report.decisions]


def operated(op, number):
    return sequence(f"y = {op}(x, number)", number=lambda n: np.float32(number(n)))


def summed(op, number, terms="x"):
    return sequence(
        f"z = Greater(x, zero)  votes = Cast<to=1>(z)  s = ReduceSum({terms}, one)  y = {op}(s, number)",
        zero=np.float32(0),
        one=ints(1),
        number=lambda n: np.float32(number(n)),
    )


def rolled(by):
    return sequence("y = Gather<axis=1>(x, at)", at=lambda n: (np.arange(n) + by(n)) % n)


def stepped(by):
    return sequence(
        "y = Slice(x, zero, end, one, by)",
        zero=ints(0),
        end=ints(2**62),
        one=ints(1),
        by=lambda n: ints(by(n)),
    )


def padded(by):
    return sequence("y = Pad(x, pads)", pads=lambda n: ints(0, by(n), 0, 0, by(n), 0))


def pooled(op, window, stride):
    return lambda n: sequence(
        f"t = Transpose<perm=[0,2,1]>(x)  y = {op}<kernel_shape=[{window(n)}], strides=[{stride(n)}]>(t)"
    )(n)


DERIVED = {
    "Bessel's correction": scaled(lambda n: n / (n - 1)),
    "a binary logarithm": scaled(np.log2),
    "a logarithm to the trained length": scaled(lambda n: np.log(n) / np.log(512)),
    "the norm of a DCT": scaled(lambda n: (2 / n) ** 0.5),
    "label smoothing": operated("Add", lambda n: 0.1 / n),
    "the number of elements": operated("Div", lambda n: 4 * n),
    "a geometric mean": operated("Pow", lambda n: 1 / n),
    "a length penalty": summed("Div", lambda n: ((5 + n) / 6) ** 0.6),
    "a vote": summed("Greater", lambda n: 0.4 * n, "votes"),
    "a roll by a quarter": rolled(lambda n: n // 4),
    "eight evenly spaced frames": stepped(lambda n: n // 8),
    "padding by a quarter": padded(lambda n: n // 4),
    "a moving maximum over half": pooled("MaxPool", lambda n: n // 2, lambda n: 1),
    "six maxima": pooled("MaxPool", lambda n: n // 6, lambda n: n // 6),
    "a spread to twice the length": sequence(
        "m = ReduceMax(x, one)  y = Expand(m, to)", one=ints(1), to=lambda n: ints(1, 2 * n, 4)
    ),
}
CONSTANT = {
    "a typed scale": scaled(lambda n: 0.3),
    "the root of two": scaled(lambda n: 0.5**0.5),
    "a learned scale": scaled(lambda n: 0.7310586),
    "pixels": operated("Div", lambda n: 255),
    "a cube": operated("Pow", lambda n: 3),
    "the last two": cut(lambda n: -2, lambda n: n),
    "a roll by two": rolled(lambda n: 2),
    "every other frame": stepped(lambda n: 2),
    "padding by two": padded(lambda n: 2),
    "the chomp of a causal convolution": sequence(
        """t = Transpose<perm=[0,2,1]>(x)  c = Conv<dilations=[3], pads=[6,6]>(t, weight)
           y = Slice(c, zero, end, two)""",
        weight=floats(4, 4, 3),
        zero=ints(0),
        end=ints(-6),
        two=ints(2),
    ),
}


@pytest.mark.parametrize("baked", [24, 48])
@pytest.mark.parametrize("name", DERIVED)
def test_a_number_that_was_derived_from_the_length_is_refused(name, baked):
    with pytest.raises(sw.Refusal, match="--assume"):
        sw.reshape(DERIVED[name](baked), SEQ)


@pytest.mark.parametrize("name", CONSTANT)
def test_an_ordinary_constant_is_kept(name):
    assert_equal_to_export(sw.reshape(CONSTANT[name](24), SEQ), CONSTANT[name], 17)


def test_learned_scalars_are_not_taken_for_formulas():
    scales = {f"s{i}": np.float32(s) for i, s in enumerate(np.random.default_rng(0).lognormal(0, 0.3, 200))}
    body = "".join(f"v{i + 1} = Mul(v{i}, s{i})  " for i in range(200))
    export = image(f"v0 = Identity(x)  {body} y = Identity(v200)", **scales)
    assert_equal_to_export(sw.reshape(export(24, 40), IMAGE), export, 5, 6)


def test_the_smallest_double_is_an_ordinary_constant():
    tiny, x = np.finfo(np.float64).tiny, floats(1, 9).astype(np.float64)
    original = model("(double[1,6] x) => (y) { y = Max(x, tiny) }", tiny=tiny)
    assert_allclose(run(sw.reshape(original, "1,n"), x=x)[0], np.maximum(x, tiny))


def test_a_learned_scale_is_kept_beside_a_cache_that_was_exported_empty():
    original = model(
        "(float[1,5] x, float[1,0] cache) => (y) { all = Concat<axis=1>(cache, x)  y = Mul(all, by) }",
        by=np.float32(0.7310586),
    )
    x, cache = floats(1, 3), floats(1, 4, seed=1)
    result = sw.reshape(original, "x:1,n cache:1,past", assume=True)
    assert_allclose(run(result, x=x, cache=cache)[0], np.c_[cache, x] * 0.7310586, rtol=1e-5)


def test_an_offset_from_a_size_that_is_read_may_equal_an_inner_map():
    export = sequence(
        """half = Slice(x, zero, end, one, two)  size = Shape<start=1, end=2>(x)  edge = Sub(size, window)
           at = Cast<to=1>(edge)  y = Add(half, at)""",
        zero=ints(0),
        end=ints(2**62),
        one=ints(1),
        two=ints(2),
        window=ints(7),
    )
    assert_equal_to_export(sw.reshape(export(14), SEQ), export, 20)


def test_a_sample_with_outputs_settles_a_guess():
    export, x = TRAPS["a mean as a sum"], floats(1, 7, 4)
    result = sw.reshape(export(12), SEQ, sample={"x": x, "y": x.mean(1, keepdims=True)})
    assert_equal_to_export(result, export, 20)


@pytest.mark.parametrize(
    "export",
    [
        image("y = Add(x, table)", table=lambda h, w: floats(h, w)),
        image("f = Flatten(x)  y = MatMul(f, weight)", weight=lambda h, w: floats(2 * h * w, 3)),
    ],
)
def test_weights_that_fit_one_size_are_refused_even_with_assume(export):
    with pytest.raises(sw.Refusal, match="export the model again"):
        sw.reshape(export(4, 4), IMAGE, assume=True)


def test_padding_for_one_remainder_keeps_that_remainder():
    export = image("y = Conv<strides=[2,2], pads=[0,0,1,1]>(x, weight)", weight=floats(1, 2, 3, 3))
    result = sw.reshape(export(8, 8), IMAGE)
    assert_equal_to_export(result, export, 12, 6)
    assert_fails(result, 1, 2, 9, 8)


def test_a_pool_with_a_clamped_last_window_is_followed_exactly():
    def export(h, w):
        pool = "p = MaxPool<kernel_shape=[3,3], strides=[3,3], pads=[1,1,1,1], ceil_mode=1>(x)"
        _, _, rows, columns = run(image(pool.replace("p =", "y ="))(h, w), x=floats(1, 2, h, w))[0].shape
        return image(pool + " y = Reshape(p, to)", to=ints(2 * rows, columns))(h, w)

    result = sw.reshape(export(7, 9), IMAGE)
    for size in range(3, 13):
        assert_equal_to_export(result, export, size, 15 - size)


def test_a_cache_and_its_mask_are_freed_together_with_the_batch():
    def export(batch, past, n):
        return model(
            f"""(float[{batch},{n},4] x, float[{batch},{past},4] cache) => (y) {{
                keys = Concat<axis=1>(cache, x)  t = Transpose<perm=[0,2,1]>(keys)  s = MatMul(x, t)
                m = Add(s, mask)  p = Softmax(m)  o = MatMul(p, keys)  y = Reshape(o, to) }}""",
            mask=causal(past + n)[past:],
            to=ints(batch, 4 * n),
        )

    result = sw.reshape(export(1, 7, 3), {"x": ["batch", "n", 4], "cache": ["batch", "past", 4]}, assume=True)
    for sizes in (2, 5, 1), (3, 0, 4), (2, 12, 6):
        feeds = {"x": floats(sizes[0], sizes[2], 4), "cache": floats(*sizes[:2], 4, seed=1)}
        assert_allclose(run(result, **feeds)[0], run(export(*sizes), **feeds)[0], rtol=1e-4, atol=1e-5)


def test_a_length_is_freed_beside_a_batch_that_is_free_already():
    original = model("(float[batch,6,4] x) => (y) <int64[4] to = {-1,6,2,2}> { y = Reshape(x, to) }")
    x = floats(3, 5, 4)
    assert_allclose(run(sw.reshape(original, "batch,n,4"), x=x)[0], x.reshape(3, 5, 2, 2))


def test_a_dim_may_be_an_expression():
    export = FORCED_IMAGES["patches"]
    result = sw.reshape(export(8, 8), "1,2,2*a,2*b")
    assert result.conditions == []
    assert_equal_to_export(result, export, 4, 10)


def test_a_branch_on_the_length_holds_only_on_its_own_side():
    original = sequence(
        """s = Shape<start=1, end=2>(x)  c = Less(s, limit)
           y = If(c) <then_branch = t () => (a) { a = Relu(x) }, else_branch = e () => (b) { b = Neg(x) }>""",
        limit=ints(20),
    )
    result = sw.reshape(original(13), SEQ)
    assert_equal_to_export(result, original, 19)
    assert_fails(result, 1, 20, 4)


def test_an_op_with_no_rule_stops_a_length():
    original = model("(float[1,6] x) => (float[1,6] y) { y = acme.Mystery(x) }", domains=["acme"])
    with pytest.raises(sw.Refusal, match="Mystery"):
        sw.reshape(original, {"x": [1, "n"]})


def decoder_step(past, position):
    return model(
        f"""(float[1,1,4] x, float[1,{past},4] cache) => (y) {{ {position}  e = Add(x, position)
            keys = Concat<axis=1>(cache, e)  t = Transpose<perm=[0,2,1]>(keys)  s = MatMul(e, t)
            p = Softmax(s)  y = MatMul(p, keys) }}""",
        **({"table": TABLE, "row": np.array([[past]])} if position else {"position": TABLE[None, [past]]}),
    )


def test_a_position_that_was_folded_into_a_constant_stops_a_cache_from_being_freed():
    with pytest.raises(sw.Refusal, match="position after `past` is no input"):
        sw.reshape(decoder_step(6, ""), {"cache": [1, "past", 4]})


def test_a_baked_row_of_a_position_table_follows_the_cache_once_a_reference_agrees():
    def export(past):
        return decoder_step(past, "position = Gather(table, row)")

    with pytest.raises(sw.Refusal, match="row 6"):
        sw.reshape(export(6), {"cache": [1, "past", 4]})
    result = sw.reshape(export(6), {"cache": [1, "past", 4]}, reference=export(9))
    feeds = {"x": floats(1, 1, 4), "cache": floats(1, 3, 4)}
    assert_allclose(run(result, **feeds)[0], run(export(3), **feeds)[0], rtol=1e-5)


def test_a_mask_that_two_equal_lengths_shared_is_copied_for_each():
    original = model(
        """(float[1,5,4] source, float[1,5,4] target, float[1,1,5] mask) => (own, cross) {
            wide = Expand(mask, to)  bias = Neg(wide)  keys = Transpose<perm=[0,2,1]>(source)
            a = MatMul(source, keys)  own = Add(a, bias)  b = MatMul(target, keys)  cross = Add(b, bias) }""",
        to=ints(1, 5, 5),
    )
    result = sw.reshape(original, "source:1,src,4 target:1,tgt,4 mask:1,1,src")
    source, target, mask = floats(1, 7, 4), floats(1, 3, 4), floats(1, 1, 7)
    _, cross = run(result, source=source, target=target, mask=mask)
    assert_allclose(cross, target @ source.transpose(0, 2, 1) - mask, rtol=1e-5)


@pytest.mark.parametrize(
    "export, cause",
    [
        (
            image("y = Identity(anchors)", anchors=lambda h, w: floats(h, w)),
            "a constant that holds the size 6",
        ),
        (
            image("y = Div(x, diagonal)", diagonal=lambda h, w: np.float32(np.hypot(h, w))),
            "uses the number 11.66",
        ),
        (
            image("p = GlobalAveragePool(x)  y = Mul(p, area)", area=lambda h, w: np.float32(h * w)),
            "uses the number 60",
        ),
        (image("y = GridSample(x, grid)", grid=lambda h, w: floats(1, h, w, 2)), "may be"),
        (image("y = Mul(x, weights)", weights=lambda h, w: np.full((h, w), 1 / w, np.float32)), "holds 1/10"),
        (
            image("y = Div(x, sizes)", sizes=lambda h, w: np.float32([w, h]).reshape(2, 1, 1)),
            "uses the number",
        ),
        (
            image(
                "p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)  a = Add(p, grid)  y = Div(a, columns)",
                grid=lambda h, w: grid(h // 2, w // 2),
                columns=lambda h, w: np.float32(w // 2),
            ),
            "uses the number 5",
        ),
    ],
)
def test_constants_that_hold_an_image_size_are_refused(export, cause):
    with pytest.raises(sw.Refusal, match=cause):
        sw.reshape(export(6, 10), IMAGE)


def adaptive_average(x, bins):
    for axis in 2, 3:
        n = x.shape[axis]
        parts = [x.take(range(b * n // bins, -(-(b + 1) * n // bins)), axis) for b in range(bins)]
        x = np.stack([part.mean(axis) for part in parts], axis)
    return x


@pytest.mark.parametrize("baked, options", [(3, {}), (12, {"assume": True})])
def test_an_adaptive_pool_keeps_its_bins(baked, options):
    weight, step = floats(18, 2), baked // 3
    pool = f"p = AveragePool<kernel_shape=[{step},{step}], strides=[{step},{step}]>(x)"
    original = image(pool + " f = Flatten(p)  y = MatMul(f, weight)", weight=weight)(baked, baked)
    x = floats(1, 2, 7, 11)
    expected = adaptive_average(x, 3).reshape(1, 18) @ weight
    assert_allclose(run(sw.reshape(original, IMAGE, **options), x=x)[0], expected, rtol=1e-4, atol=1e-5)
