"""Row i of a freed model is the original on row i. The oracle is the original itself, in onnxruntime."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import floats, model, ops, run

import shapewright as sw


def by_rows(original, feeds, baked=1, axes=None, output_axes=None):
    """The original's outputs on `baked` rows at a time, joined."""
    axes = axes or dict.fromkeys(feeds, 0)
    first, axis = next(iter(axes.items()))
    parts = []
    for start in range(0, feeds[first].shape[axis], baked):
        rows = range(start, start + baked)
        parts.append(run(original, **feeds | {k: feeds[k].take(rows, axis) for k, axis in axes.items()}))
    outputs = list(zip(*parts))
    return [np.concatenate(np.atleast_1d(*o), a) for o, a in zip(outputs, output_axes or [0] * len(outputs))]


def assert_rowwise(original, feeds, baked=1, axes=None, output_axes=None, **request):
    result = sw.reshape(original, **(request or {"batch": True}), verify=False)
    for actual, expected in zip(
        run(result, **feeds), by_rows(original, feeds, baked, axes, output_axes), strict=True
    ):
        assert actual.shape == expected.shape
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    assert sw.reshape(original, **(request or {"batch": True})).report.verification.checks
    return result


@pytest.mark.parametrize("baked", [1, 2])
def test_batch_times_heads_keeps_rows_apart(baked):
    original = model(
        f"""(float[{baked},5,6] x) => (float[{baked},5,6] y)
        <int64[4] split = {{{baked},5,2,3}}, int64[3] fold = {{{2 * baked},5,3}},
         int64[4] unfold = {{{baked},2,5,3}}, int64[3] back = {{{baked},5,6}}> {{
            h = Reshape(x, split)  t = Transpose<perm=[0,2,1,3]>(h)  q = Reshape(t, fold)
            k = Transpose<perm=[0,2,1]>(q)  s = MatMul(q, k)  b = Add(s, bias)  p = Softmax(b)
            o = MatMul(p, q)  u = Reshape(o, unfold)  m = Transpose<perm=[0,2,1,3]>(u)  y = Reshape(m, back)
        }}""",
        bias=np.tile(floats(2, 5, 5), (baked, 1, 1)),
    )
    result = assert_rowwise(original, {"x": floats(6, 5, 6)}, baked)
    assert ops(result).count("Transpose") == 3


def test_a_minus_one_does_not_swallow_the_batch():
    original = model("(float[1,4,6] x) => (float[1,8,3] y) <int64[3] to = {1,-1,3}> { y = Reshape(x, to) }")
    assert_rowwise(original, {"x": floats(3, 4, 6)})


def test_class_token_is_repeated_for_each_row():
    original = model(
        "(float[1,3,4] x) => (float[1,4,4] y) { y = Concat<axis=1>(token, x) }", token=floats(1, 1, 4)
    )
    assert_rowwise(original, {"x": floats(3, 3, 4)})


def test_sequence_first_input_has_its_batch_on_axis_one():
    original = model(
        """(float[5,1,4] x) => (float[5,1,4] y) <int64[2] flat = {5,4}, int64[3] back = {5,1,4}>
        { a = Reshape(x, flat)  b = Softmax<axis=0>(a)  y = Reshape(b, back) }"""
    )
    result = assert_rowwise(original, {"x": floats(5, 3, 4)}, axes={"x": 1}, output_axes=[1])
    assert result.report.inputs[0].batch_axes == {"batch": 1}


def test_recurrent_state_has_its_batch_on_axis_one():
    original = model(
        """(float[1,5,4] x, float[1,1,3] state) => (float[1,1,3] next)
        { t = Transpose<perm=[1,0,2]>(x)  all, next = GRU<hidden_size=3>(t, w, r, , , state) }""",
        w=floats(1, 9, 4),
        r=floats(1, 9, 3),
    )
    feeds = {"x": floats(3, 5, 4), "state": floats(1, 3, 3)}
    assert_rowwise(original, feeds, axes={"x": 0, "state": 1}, output_axes=[1])


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceSum<keepdims=0>(x)",
        "z = Gather<axis=0>(x, zero)  y = Softmax<axis=0>(z)",
        "s = Shape(x)  c = Cast<to=1>(s)  n = ReduceSum(c)  y = Div(x, n)",
        "t = Transpose(x)  f = Flatten<axis=0>(t)  y = CumSum(f, one)",
        "a = Squeeze(x)  b = Transpose(a)  c = MatMul(a, b)  y = Flatten<axis=0>(c)",
        "a = Squeeze(x)  c = Gemm<transB=1>(a, a)  y = Flatten<axis=0>(c)",
        "a = Concat<axis=0>(x, x)  b = Relu(a)  c, d = Split<num_outputs=2>(b)  y = Sub(c, x)",
        "i = ArgMax<axis=1, keepdims=0>(x)  j = Sub(i, three)  a = Squeeze(x)  y = Gather(a, j)",
    ],
)
def test_ops_across_the_baked_row_stay_within_each_row(body):
    original = model(
        f"(float[1,3,4] x) => (y) <int64 zero = {{0}}, int64 one = {{1}}, int64 three = {{3}}> {{ {body} }}"
    )
    result = sw.reshape(original, batch=True)
    x = floats(3, 3, 4)
    expected = np.stack([run(original, x=row[None])[0] for row in x])
    assert_allclose(run(result, x=x)[0].reshape(expected.shape), expected, rtol=1e-5, atol=1e-6)


def test_baked_row_indices_become_a_range():
    original = model(
        """(float[2,5,3] x, int64[2] last) => (float[2,3] y) <int64[2] starts = {0,5}>
        { flat = Flatten<axis=2>(x)  at = Add(last, starts)  y = Gather(flat, at) }"""
    )
    result = assert_rowwise(original, {"x": floats(4, 5, 3), "last": np.array([4, 0, 2, 1])}, baked=2)
    x = floats(3, 5, 3)
    assert_array_equal(run(result, x=x, last=np.array([1, 4, 0]))[0], x[[0, 1, 2], [1, 4, 0]])


def test_scatter_with_data_dependent_indices_stays_in_its_row():
    original = model(
        """(float[1,4] x, int64[1,2] at) => (float[1,4] y) <int64[2] to = {2,1}, int64[1] flat = {-1},
         int64[2] back = {1,4}, float[2] new = {7,8}>
        { a = Reshape(x, flat)  i = Reshape(at, to)  b = ScatterND(a, i, new)  y = Reshape(b, back) }"""
    )
    assert_rowwise(original, {"x": floats(3, 4), "at": np.array([[0, 1], [-1, 2], [3, 0]])})


def test_a_constant_that_differs_between_baked_rows_is_refused():
    original = model("(float[2,3] x) => (float[2,3] y) { y = Add(x, per_row) }", per_row=floats(2, 3))
    with pytest.raises(sw.Refusal, match='"per_row", which differs between the baked rows'):
        sw.reshape(original, batch=True)


def test_rows_that_meet_are_refused_with_the_node():
    original = model("(float[2,3] x) => (float[2,3] y) { [mix] y = Softmax<axis=0>(x) }")
    with pytest.raises(sw.Refusal) as caught:
        sw.reshape(original, inputs={"x": ["batch", 3]})
    assert caught.value.node == 'Softmax "mix"'


def test_data_dependent_sizes_run_in_a_loop_around_the_smallest_region():
    original = model(
        """(float[1,6] x) => (float[1,1] y)
        { a = Relu(x)  at = NonZero(a)  f = Cast<to=1>(at)  s = ReduceSum(f)  y = Neg(s) }"""
    )
    result = assert_rowwise(original, {"x": floats(4, 6)})
    assert {"Relu", "Loop", "Neg"} <= set(ops(result))
    assert "NonZero" in result.report.notes[0]


def test_dynamic_quantization_keeps_a_scale_for_each_row():
    original = model(
        """(float[1,4] x) => (float[1,2] y)
        { q, scale, zero = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, zero)
          f = Cast<to=1>(i)  y = Mul(f, scale) }""",
        w=np.arange(8, dtype=np.uint8).reshape(4, 2),
    )
    assert_rowwise(original, {"x": floats(3, 4) * np.float32([[1], [10], [100]])})


def test_an_output_whose_size_differs_by_row_is_refused():
    original = model("(float[1,6] x) => (int64[2,?] y) { y = NonZero(x) }")
    with pytest.raises(sw.Refusal, match="result of its own size"):
        sw.reshape(original, batch=True)


def test_detections_keep_their_batch_column():
    original = model(
        """(float[1,6,4] boxes, float[1,1,6] scores) => (float[?,5] y)
        <int64[1] most = {4}, float[1] overlap = {0.5}, float[1] least = {0}, int64[1] first = {0},
         int64 third = {2}, int64[2] flat = {6,4}> {
            picked = NonMaxSuppression(boxes, scores, most, overlap, least)
            row = Gather<axis=1>(picked, first)  at = Gather<axis=1>(picked, third)
            all = Reshape(boxes, flat)  kept = Gather(all, at)
            number = Cast<to=1>(row)  y = Concat<axis=1>(number, kept)
        }"""
    )
    feeds = {"boxes": floats(3, 6, 4), "scores": floats(3, 1, 6, seed=1)}
    rows = [run(original, **{name: array[[i]] for name, array in feeds.items()})[0] for i in range(3)]
    expected = np.concatenate([row + np.float32([i, 0, 0, 0, 0]) for i, row in enumerate(rows)])
    assert_array_equal(run(sw.reshape(original, batch=True), **feeds)[0], expected)


@pytest.mark.parametrize("flag", [True, False])
def test_sizes_inside_both_branches_are_freed_and_the_flag_is_not(flag):
    original = model(
        """(float[1,2,3] x, bool[1] flag) => (float[1,6] y) <int64[2] to = {1,6}> {
            y = If(flag) <then_branch = t () => (float[1,6] a) { a = Reshape(x, to) },
                          else_branch = e () => (float[1,6] b) { b = ConstantOfShape(to) }> }"""
    )
    assert_rowwise(original, {"x": floats(3, 2, 3), "flag": np.array([flag])}, axes={"x": 0})


def test_a_branch_on_a_rows_values_is_taken_for_each_row():
    original = model(
        """(float[1,3] x) => (float[1,3] y) <float zero = {0}> {
            s = ReduceSum<keepdims=0>(x)  c = Greater(s, zero)
            y = If(c) <then_branch = t () => (float[1,3] a) { a = Relu(x) },
                       else_branch = e () => (float[1,3] b) { b = Neg(x) }> }"""
    )
    assert_rowwise(original, {"x": np.float32([[1, 2, -1], [-4, 1, 1], [3, 3, 3]])})


def test_a_loop_carries_the_batch_in_its_state():
    original = model(
        """(float[1,4,3] x) => (float[1,3] last, float[4,1,3] all) <int64 n = {4}, int64[2] to = {1,3}> {
            last, all = Loop(n, , start) <body = b (int64 i, bool go, float[1,3] h) =>
                (bool on, float[1,3] next, float[1,3] out) {
                on = Identity(go)  step = Gather<axis=1>(x, i)  r = Reshape(step, to)
                sum = Add(h, r)  next = Tanh(sum)  out = Identity(next) }> }""",
        start=floats(1, 3),
    )
    result = assert_rowwise(original, {"x": floats(3, 4, 3)}, output_axes=[0, 1])
    assert ops(result).count("Loop") == 1


@pytest.mark.parametrize("baked", [1, 2])
def test_a_trip_count_that_is_the_batch_follows_it(baked):
    original = model(
        f"""(float[{baked},3] x) => (float[{baked},3] y) <int64 n = {{{baked}}}, bool yes = {{1}}> {{
            y = Loop(n, yes) <body = b (int64 i, bool go) => (bool on, float[3] out) {{
                on = Identity(go)  row = Gather(x, i)  out = Softmax(row) }}> }}"""
    )
    assert_rowwise(original, {"x": floats(4, 3)}, baked)


def test_each_row_draws_its_own_noise():
    original = model(
        "(float[1,8] x) => (float[1,8] y) { noise = RandomNormal<shape=[1,8]>()  y = Add(x, noise) }"
    )
    (y,) = run(sw.reshape(original, batch=True), x=np.zeros((2, 8), np.float32))
    assert not np.array_equal(y[0], y[1])


def test_two_batches_stay_independent():
    original = model(
        """(float[2,4] text, float[1,4] image) => (float[2,1] pairs, float[1,4] own)
        { own = Relu(image)  t = Transpose(own)  pairs = MatMul(text, t) }"""
    )
    text, image = floats(3, 4), floats(5, 4, seed=1)
    pairs, _ = run(sw.reshape(original, batch=True), text=text, image=image)
    assert_allclose(pairs, text @ np.maximum(image, 0).T, rtol=1e-5)


@pytest.mark.parametrize("target, baked", [("1,8,3", 1), ("2,8,3", 2), ("1,-1,3", 1), ("2,-1,3", 2)])
def test_a_batch_that_is_named_but_baked_inside_is_freed(target, baked):
    original = model(f"(float[batch,4,6] x) => (y) <int64[3] to = {{{target}}}> {{ y = Reshape(x, to) }}")
    assert_rowwise(original, {"x": floats(4, 4, 6)}, baked)


def test_named_rows_that_are_written_into_one_baked_buffer_are_kept_apart():
    original = model(
        """(float[batch,1,4] x) => (y) {
            top, at = MaxPool<kernel_shape=[2], strides=[2]>(x)  own = Mod(at, four)
            index = Reshape(own, column)  values = Reshape(top, flat)
            filled = ScatterND(zeros, index, values)  y = Reshape(filled, back) }""",
        four=np.int64(4),
        column=np.array([-1, 1]),
        flat=np.array([-1]),
        zeros=np.zeros(4, np.float32),
        back=np.array([1, 1, 4]),
    )
    assert_rowwise(original, {"x": floats(3, 1, 4)})


FOLDED = "(float[batch,4,6] x) => ({} y) <int64[3] to = {{1,-1,3}}> {{ y = Reshape(x, to) }}"


@pytest.mark.parametrize("declared", ["float[batch,8,3]", "float[1,8,3]"])
def test_a_pin_frees_a_batch_first_where_the_declared_output_shows_it_baked(declared):
    assert_rowwise(model(FOLDED.format(declared)), {"x": floats(4, 4, 6)}, batch=4)


def test_a_pin_keeps_the_meaning_of_a_model_that_runs_as_it_is_declared():
    original, x = model(FOLDED.format("float[1,?,3]")), floats(4, 4, 6)
    pinned = sw.reshape(original, dims={"batch": 4})
    assert_array_equal(run(pinned, x=x)[0], x.reshape(1, -1, 3))
    assert "--traced-at batch=1" in pinned.report.notes[0]
    with pytest.raises(sw.Refusal, match="--traced-at batch=1"):
        sw.reshape(original, batch=4)


def test_pinning_leaves_a_model_that_mixes_its_rows_as_it_is():
    original = model("(float[batch,6] x) => (y) <int64[2] to = {3,-1}> { y = Reshape(x, to) }")
    x = floats(2, 6)
    assert_array_equal(run(sw.reshape(original, batch=2), x=x)[0], x.reshape(3, -1))


def test_a_batch_that_is_free_already_is_left_alone():
    original = model("(float[batch,4,6] x) => (y) <int64[2] to = {0,-1}> { y = Reshape(x, to) }")
    assert list(sw.reshape(original, batch=True).to_proto().graph.node) == list(original.graph.node)


def test_a_static_batch_moves_to_another_number():
    original = model("(float[2,4,6] x) => (float[2,24] y) <int64[2] to = {2,24}> { y = Reshape(x, to) }")
    result = sw.reshape(original, batch=5)
    assert result.shapes["y"] == (5, 24)
    assert_array_equal(run(result, x=floats(5, 4, 6))[0], floats(5, 4, 6).reshape(5, 24))


def test_an_old_opset_is_raised_only_when_new_nodes_need_it():
    text = "(float[1,3,4] x) => (float[1,4,4] y) { y = Concat<axis=1>(token, x) }"
    result = assert_rowwise(model(text, opset=7, ir=4, token=floats(1, 1, 4)), {"x": floats(3, 3, 4)})
    assert result.to_proto().opset_import[0].version > 7
    kept = sw.reshape(model("(float[1,3] x) => (float[1,3] y) { y = Relu(x) }", opset=7, ir=4), batch=True)
    assert kept.to_proto().opset_import[0].version == 7


def test_verify_compares_a_freed_batch_row_by_row():
    text = """(float[{},4,6] x) => (y) <int64[2] to = {{{}}}>
        {{ t = Transpose<perm=[{}]>(x)  y = Reshape(t, to) }}"""
    original = model(text.format(1, "1,24", "1,0,2"))
    assert any(
        "row by row" in check.kind
        for check in sw.verify(original, sw.reshape(original, batch=True)).verification.checks
    )
    with pytest.raises(sw.Mismatch):
        sw.verify(original, model(text.format("batch", "-1,24", "1,0,2")))


def test_a_shared_input_that_was_spread_over_the_baked_rows_reaches_every_row():
    original = model(
        """(float[2,3] x, float[1,1] time) => (float[2,3] y) <int64[2] to = {2,1}>
        { each = Expand(time, to)  embedded = MatMul(each, weight)  y = Add(x, embedded) }""",
        weight=floats(1, 3),
    )
    assert_rowwise(original, {"x": floats(6, 3), "time": floats(1, 1)}, 2, axes={"x": 0})


def test_a_constant_output_with_an_entry_for_each_baked_row_grows_with_them():
    original = model(
        "(float[2,3] x) => (y, n) { y = Relu(x)  n = Identity(lengths) }", lengths=np.array([3, 3])
    )
    assert_rowwise(original, {"x": floats(6, 3)}, 2)


def test_a_sequence_that_a_loop_fills_is_built_for_each_row():
    original = model(
        """(float[1,4,3] x) => (y) <int64 n = {4}, bool yes = {1}> {
            empty = SequenceEmpty()
            all = Loop(n, yes, empty) <body = b (int64 i, bool go, seq(float) old) =>
                (bool on, seq(float) new) {
                on = Identity(go)  step = Gather<axis=1>(x, i)  r = Relu(step)
                new = SequenceInsert(old, r) }>
            y = ConcatFromSequence<axis=1, new_axis=1>(all) }"""
    )
    assert_rowwise(original, {"x": floats(3, 4, 3)})
