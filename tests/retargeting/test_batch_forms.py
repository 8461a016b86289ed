"""Batches in the forms that real exports have: states, detections, shared sizes and row numbers."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import floats, ops, run
from support import model as any_model

import shapewright as sw


def model(text, opset=17, **more):
    return any_model(text, opset, **more)


def by_rows(source, axis=0, /, **feeds):
    """The outputs for each row on its own, joined."""
    count = next(iter(feeds.values())).shape[axis]
    rows = [run(source, **{name: a.take([i], axis) for name, a in feeds.items()}) for i in range(count)]
    return [np.concatenate([np.atleast_1d(part) for part in parts], axis) for parts in zip(*rows)]


def assert_close(actual, expected):
    for mine, theirs in zip(actual, expected, strict=True):
        assert mine.shape == theirs.shape
        assert_allclose(mine, theirs, rtol=1e-4, atol=1e-4)


def test_a_named_batch_that_runs_into_the_time_axis_is_freed():
    source = model(
        """(float[N,3,4] x) => (float[N,5] y) {
            a = Reshape(x, steps)  all, last = GRU<hidden_size=5>(a, w, u)  y = Reshape(last, rows) }""",
        steps=[-1, 1, 4], rows=[-1, 5], w=floats(1, 15, 4), u=floats(1, 15, 5),
    )  # fmt: skip
    x = floats(3, 3, 4)
    assert_close(run(sw.reshape(source, batch=True), x=x), by_rows(source, x=x))


def test_a_state_gets_no_batch_without_its_signal():
    source = model(
        """(float[seq_len,6] x, float[1,1,4] h) => (float[1,1,4] last) {
            a = Unsqueeze(x, one)  all, last = GRU<hidden_size=4>(a, w, u, , , h) }""",
        one=[1], w=floats(1, 12, 6), u=floats(1, 12, 4),
    )  # fmt: skip
    with pytest.raises(sw.Refusal, match=r'"x" .* has none'):
        sw.reshape(source, batch=True)


def test_a_state_has_its_batch_on_one_axis_going_in_and_out():
    source = model(
        """(float[1,4] x, float[3,1,1,4] state) => (float[1,4] y, float[3,1,1,4] state_out) {
            a0 = Unsqueeze(x, zero)
            h0 = Gather(state, i0)  o0, l0 = GRU<hidden_size=4>(a0, w, u, , , h0)  a1 = Squeeze(o0, one)
            r0 = Reshape(l0, rank4)  s1 = ScatterND(state, at0, r0)
            h1 = Gather(s1, i1)  o1, l1 = GRU<hidden_size=4>(a1, w, u, , , h1)  a2 = Squeeze(o1, one)
            r1 = Reshape(l1, rank4)  state_out = ScatterND(s1, at1, r1)  y = Squeeze(a2, zero) }""",
        zero=[0], one=[1], i0=0, i1=1, at0=[[0]], at1=[[1]], rank4=[1, 1, 1, 4],
        w=floats(1, 12, 4), u=floats(1, 12, 4),
    )  # fmt: skip
    result = sw.reshape(source, batch=True)
    state = floats(*[dim if isinstance(dim, int) else 2 for dim in result.shapes["state"]])
    assert run(result, x=floats(2, 4), state=state)[1].shape == state.shape != (3, 1, 1, 4)


def test_setting_the_batch_sets_that_of_a_state_with_unnamed_dims():
    source = model(
        """(float[?,?] input, float[2,?,8] state) => (float[?,8] y) {
            level = ReduceMean<axes=[1]>(input)  h = Gather(state, zero)  a = MatMul(h, w)
            y = Add(level, a) }""",
        zero=0, w=floats(8, 8),
    )  # fmt: skip
    result = sw.reshape(source, batch=1)
    assert (result.shapes["state"], result.shapes["y"]) == ((2, 1, 8), (1, 8))


@pytest.mark.skipif(
    tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 23), reason="needs onnxruntime 1.23"
)
def test_each_row_of_a_first_prompt_keeps_its_own_positions():
    source = model(
        """(float[1,4,32] q, float[1,4,16] k, float[1,4,16] v, int32[1] last, int64[1,4] positions)
            => (float[1,4,32] y, float[1,1,4,16] keys, float[1,1,4,16] values) {
            y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>(
                q, k, v, "", "", last, total, cos, sin, positions) }""",
        total=np.int32(4), domains=["com.microsoft"],
        cos=floats(32, 8), sin=floats(32, 8, seed=1),
    )  # fmt: skip
    feeds = {
        "q": floats(2, 4, 32),
        "k": floats(2, 4, 16),
        "v": floats(2, 4, 16, seed=1),
        "last": np.int32([3, 3]),
    }
    feeds["positions"] = np.array([[0], [5]]) + np.arange(4)
    expected = by_rows(source, **feeds)
    assert_close(run(sw.reshape(source, batch=True), **feeds), expected)


def test_a_node_that_leads_to_no_output_is_no_obstacle():
    source = model("(float[1,4] x) => (float[1,4] y) { unused = NonZero(x)  y = Relu(x) }")
    assert_close(run(sw.reshape(source, batch=True), x=floats(3, 4)), by_rows(source, x=floats(3, 4)))


def test_a_slice_that_takes_no_row_is_no_crash():
    source = model(
        """(float[1,2,6] x) => (float[?,?,?,?] y) {
            s = Slice<axes=[0,1], starts=[3,0], ends=[0,5]>(x)  y = Unsqueeze<axes=[2]>(s) }""",
        opset=9,
    )
    assert run(sw.reshape(source, batch=True), x=floats(3, 2, 6))[0].size == 0


def test_a_merged_decoder_keeps_its_batch():
    source = model(
        """(float[batch,2,n,4] key, bool use_cache_branch) => (float[?,2,?,4] present) {
            present = If(use_cache_branch) <
                then_branch = a () => (float[0,2,1,4] t) { t = Constant<value=float[0,2,1,4] {}>() },
                else_branch = b () => (float[batch,2,n,4] e) { e = Relu(key) }> }"""
    )
    feeds = {"key": floats(3, 2, 5, 4), "use_cache_branch": np.array(False)}
    assert_close(run(sw.reshape(source, batch=True), **feeds), run(source, **feeds))


def test_the_batch_of_sequence_first_attention_is_found():
    source = model(
        """(float[6,1,8] q, float[6,1,8] k, float[6,1,8] v) => (float[6,1,8] y) {
            q1 = Reshape(q, heads)  k1 = Reshape(k, heads)  v1 = Reshape(v, heads)
            q2 = Transpose<perm=[1,0,2]>(q1)  k2 = Transpose<perm=[1,2,0]>(k1)
            v2 = Transpose<perm=[1,0,2]>(v1)
            s = MatMul(q2, k2)  p = Softmax(s)  o = MatMul(p, v2)  t = Transpose<perm=[1,0,2]>(o)
            y = Reshape(t, back) }""",
        heads=[6, 2, 4], back=[6, 1, 8],
    )  # fmt: skip
    feeds = {name: floats(6, 3, 8, seed=seed) for seed, name in enumerate("qkv")}
    assert_close(run(sw.reshape(source, batch=True), **feeds), by_rows(source, 1, **feeds))


def test_detections_that_are_padded_to_a_fixed_count_are_batched():
    source = model(
        """(float[1,20,4] boxes, float[1,20] scores) => (float[1,10,5] y) {
            b = Gather(boxes, first)  s = Gather(scores, first)  keep = Greater(s, limit)
            n1 = NonZero(keep)  at1 = Transpose(n1)  kept_b = GatherND(b, at1)
            n2 = NonZero(keep)  at2 = Transpose(n2)  kept_s = GatherND(s, at2)
            column = Unsqueeze(kept_s, one)  both = Concat<axis=1>(kept_b, column)
            top = Slice(both, zero, ten)
            shape = Shape(top)  count = Gather(shape, zero)  lack = Sub(ten, count)
            pads = Concat<axis=0>(zero, zero, lack, zero)  full = Pad(top, pads)
            y = Unsqueeze(full, zero) }""",
        first=0, limit=np.float32(0.5), zero=[0], one=[1], ten=[10],
    )  # fmt: skip
    feeds = {"boxes": floats(3, 20, 4), "scores": floats(3, 20)}
    assert_close(run(sw.reshape(source, batch=True), **feeds), by_rows(source, **feeds))


def test_a_resize_to_a_size_that_all_rows_share_is_batched():
    source = model(
        """(float[1,2,4,4] x, int64[2] size) => (float[?,?,?,?] y) {
            s = Shape(x)  lead = Slice(s, zero, two)  sizes = Concat<axis=0>(lead, size)
            y = Resize<mode="linear">(x, , , sizes) }""",
        zero=[0], two=[2],
    )  # fmt: skip
    x, size = floats(3, 2, 4, 4), np.array([6, 9])
    expected = np.concatenate([run(source, x=row[None], size=size)[0] for row in x])
    assert_close(run(sw.reshape(source, "x:batch,2,4,4"), x=x, size=size), [expected])


def test_a_convolution_with_a_group_for_each_row_is_batched():
    source = model(
        """(float[2,3,5,5] x, float[2,4,3,1,1] k) => (float[2,4,5,5] y) {
            a = Reshape(x, fold)  w = Reshape(k, stack)  c = Conv<group=2>(a, w)  y = Reshape(c, back) }""",
        fold=[1, 6, 5, 5], stack=[8, 3, 1, 1], back=[2, 4, 5, 5],
    )  # fmt: skip
    x, k = floats(3, 3, 5, 5), floats(3, 4, 3, 1, 1)
    expected = np.einsum("bchw,boc->bohw", x, k[..., 0, 0])
    assert_close(run(source, x=x[:2], k=k[:2]), [expected[:2]])
    assert_close(run(sw.reshape(source, batch=True), x=x, k=k), [expected])


def test_a_classifier_that_ends_in_a_zip_map_is_batched():
    source = model(
        """(float[1,2] x) => (int64[1] label, seq(map(int64, float)) chances) {
            label, p = ai.onnx.ml.LinearClassifier<
                classlabels_ints=[0,1], coefficients=[1.0,-2.0,0.5,3.0], intercepts=[0.0,0.1]>(x)
            chances = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(p) }""",
        domains=["ai.onnx.ml"],
    )
    x = floats(3, 2)
    expected = [run(source, x=row[None])[1][0] for row in x]
    assert run(sw.reshape(source, batch=True), x=x)[1] == [pytest.approx(row, abs=1e-5) for row in expected]


def test_a_resize_to_a_shared_size_needs_no_loop():
    source = model(
        """(float[2,1,4,4] x, int64[2] size) => (float[?,?,?,?] y) {
            sizes = Concat<axis=0>(lead, size)  big = Resize<mode="linear">(x, , , sizes)  y = Relu(big) }""",
        lead=[2, 1],
    )
    result, x, size = sw.reshape(source, "x:batch,1,4,4"), floats(4, 1, 4, 4), np.array([6, 9])
    expected = np.concatenate([run(source, x=pair, size=size)[0] for pair in np.split(x, 2)])
    assert_close(run(result, x=x, size=size), [expected])
    assert "Loop" not in ops(result)


def test_a_reshape_to_a_shared_size_runs_row_by_row():
    source = model("(float[1,12] x, int64[2] size) => (float[?,?] y) { y = Reshape(x, size) }")
    x = floats(3, 12)
    (y,) = run(sw.reshape(source, "x:batch,12"), x=x, size=np.array([3, 4]))
    assert_array_equal(y, x.reshape(9, 4))


def test_a_state_that_is_left_out_follows_the_batch():
    source = model(
        """(float[5,1,4] x, float[1,1,3] h) => (float[1,1,3] next) {
            all, next = GRU<hidden_size=3>(x, w, r, , , h) }""",
        w=floats(1, 9, 4),
        r=floats(1, 9, 3),
    )
    feeds = {"x": floats(5, 2, 4), "h": floats(1, 2, 3)}
    assert_close(run(sw.reshape(source, "x:5,batch,4"), **feeds), by_rows(source, 1, **feeds))


COUNT = "s = Shape(x)  n = Gather(s, zero)"


@pytest.mark.parametrize("baked", [1, 2])
def test_a_column_that_counts_the_rows_goes_on_counting(baked):
    source = model(
        f"""(float[{baked},2] x) => (float[{baked},3] y) {{ {COUNT}  r = Range(zero, n, one)
            f = Cast<to=1>(r)  column = Unsqueeze(f, last)  y = Concat<axis=1>(column, x) }}""",
        zero=0, one=1, last=[1],
    )  # fmt: skip
    x = floats(3, 2)
    assert_array_equal(run(sw.reshape(source, batch=True), x=x)[0], np.column_stack([range(3), x]))


@pytest.mark.parametrize("baked", [1, 2])
def test_a_division_by_the_batch_is_refused(baked):
    source = model(f"(float[{baked},2] x) => (y) {{ {COUNT}  f = Cast<to=1>(n)  y = Div(x, f) }}", zero=0)
    with pytest.raises(sw.Refusal, match="number of rows"):
        sw.reshape(source, batch=True)


def test_outputs_that_no_row_reaches_get_the_batch_unless_they_are_tables():
    source = model(
        """(float[1,3] x) => (y, length, counted, anchors) {
            y = Relu(x)  length = Identity(three)  s = Shape(x)  counted = Expand(ramp, s)
            anchors = Identity(table) }""",
        three=[3], ramp=[0, 1, 2], table=floats(1, 5, 4),
    )  # fmt: skip
    outputs = run(sw.reshape(source, batch=True), x=floats(2, 3))
    assert [output.shape for output in outputs] == [(2, 3), (2,), (2, 3), (1, 5, 4)]
    assert sw.verify(source, sw.reshape(source, batch=True)).verification.checks


def test_an_output_that_counts_the_detections_counts_those_of_all_rows():
    source = model(
        """(float[1,6,4] boxes, float[1,1,6] scores) => (picked, count) {
            picked = NonMaxSuppression(boxes, scores, most)  count = Shape<end=1>(picked) }""",
        most=[4],
    )
    picked, count = run(sw.reshape(source, batch=True), boxes=floats(3, 6, 4), scores=floats(3, 1, 6))
    assert count.tolist() == [len(picked)]


def test_a_batch_of_no_rows_is_refused():
    with pytest.raises(sw.Refusal, match="no rows"):
        sw.reshape(model("(float[0,3] x, float[0,3] z) => (y) { y = Concat<axis=1>(x, z) }"), batch=True)


def test_a_loop_around_an_unknown_op_declares_no_undefined_type():
    text = "(float[1,2,3] x) => (float[1,6] y) { m = acme.Mystery(x)  y = Reshape(m, to) }"
    result = sw.reshape(model(text, domains=["acme"], to=[1, 6]), batch=True, verify=False)
    (loop,) = [node for node in result.to_proto().graph.node if node.op_type == "Loop"]
    assert all(
        port.type.tensor_type.elem_type for port in loop.attribute[0].g.output if port.HasField("type")
    )


@pytest.mark.parametrize("baked", [1, 2])
@pytest.mark.parametrize(
    "op, groups, kernel, looped",
    [
        ("Conv<group=@>", 1, (6, 4, 1, 1), False),
        ("Conv<group=@, strides=[2,2]>", 1, (6, 4, 1, 1), False),
        ("Conv<group=@, pads=[1,0,1,2], strides=[2,1]>", 2, (6, 2, 3, 2), False),
        ('Conv<group=@, auto_pad="SAME_UPPER">', 4, (4, 1, 3, 3), False),
        ("Conv<group=@, dilations=[2,2]>", 4, (8, 1, 2, 2), False),
        ("ConvTranspose<group=@>", 1, (4, 4, 2, 2), True),
    ],
)
def test_a_convolution_with_weights_for_each_row_is_batched(op, groups, kernel, looped, baked):
    def export(rows):
        return model(
            f"""(float[{rows},4,5,6] x, float{[rows, *kernel]} k, float[{rows},{kernel[0]}] bias) => (y) {{
                a = Reshape(x, fold)  w = Reshape(k, stack)  b = Reshape(bias, flat)
                c = {op.replace("@", str(groups * rows))}(a, w, b)  s = Shape<start=2>(c)
                back = Concat<axis=0>(lead, s)  y = Reshape(c, back) }}""",
            fold=[1, -1, 5, 6], stack=[-1, *kernel[1:]], flat=[-1], lead=[rows, -1],
        )  # fmt: skip

    feeds = {"x": floats(3, 4, 5, 6), "k": floats(3, *kernel), "bias": floats(3, kernel[0])}
    result = sw.reshape(export(baked), batch=True)
    assert_close(run(result, **feeds), by_rows(export(1), **feeds))
    assert ("Loop" in ops(result)) == looped
