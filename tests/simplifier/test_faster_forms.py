"""The rewrites that save work at run time apply where they should, and keep onnxruntime's results."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rewrite_cases import check, written
from support import assert_alike, floats, model, ops, run

import shapewright as sw

IMAGE = "a,4,h,w"
SAME3 = "Conv<pads=[1,1,1,1]>"
GELU = "d = Div(p, F[1.4142135]) e = Erf(d) o = Add(e, F[1]) m = Mul(p, o) g = Mul(m, F[0.5])"
GELU_OPS = "Div Erf Add Mul Mul"
seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    "body, expected",
    [
        (f"p = {SAME3}(x, W[6,4,3,3], W[6]) q = Conv(x, W[6,4,1,1]) y = Add(q, p)", "Conv"),
        (f"p = {SAME3}(x, W[6,4,3,3]) q = Conv(x, W[6,4,1,1], W[6]) y = Sub(q, p)", "Conv"),
        ("p = Conv<pads=[1,1,1,1], group=4>(x, W[4,1,3,3], W[4]) y = Add(x, p)", "Conv"),
        ('p = Conv<auto_pad="SAME_UPPER", group=2>(x, W[4,2,3,5]) y = Sub(p, x)', "Conv"),
        (f"n = BatchNormalization(x, W[4], W[4], W[4], P[4]) p = {SAME3}(x, W[4,4,3,3])"
         " q = Conv(x, W[4,4,1,1]) s = Add(n, q) y = Add(s, p)", "Conv"),
        ("p = Conv<pads=[0,1,0,1]>(x, W[4,4,1,3]) q = Conv<pads=[1,0,1,0]>(x, W[4,4,3,1])"
         " y = Add(p, q)", "Conv Conv Add"),
        ("p = Conv<pads=[1,1,1,1], group=4>(x, W[4,1,3,3]) q = Conv(x, W[4,4,1,1])"
         " y = Add(p, q)", "Conv Conv Add"),
        ("p = Conv(x, W[1,4,1,1]) y = Add(x, p)", "Conv Add"),
        (f"p = {SAME3}(x, W[4,4,3,3]) s = Add(x, p) y = Mul(s, p)", "Conv Add Mul"),
        (f"p = {SAME3}(x, W[6,4,3,3], W[6]) y = Conv(p, W[5,6,1,1], W[5])", "Conv"),
        (f"p = Conv(x, W[6,4,1,1]) y = {SAME3}(p, W[5,6,3,3], W[5])", "Conv"),
        ("p = Conv(x, W[6,4,1,1], W[6]) y = Conv<strides=[2,2]>(p, W[5,6,3,3])", "Conv"),
        (f"p = Conv(x, W[6,4,1,1], W[6]) y = {SAME3}(p, W[5,6,3,3])", "Conv Conv"),
        ("p = Conv(x, W[1,4,1,1]) y = Conv(p, W[8,1,1,1])", "Conv Conv"),
    ],
)  # fmt: skip
def test_convs_merge_where_one_does_the_work_of_both(body, expected):
    check(IMAGE, body, expected)


@st.composite
def convs(draw, inputs, outputs, group=1):
    numbers = lambda count, low, high: [draw(st.integers(low, high)) for _ in range(count)]  # noqa: E731
    kernel, stride, dilation = numbers(2, 1, 3), draw(st.sampled_from([1, 1, 2])), draw(st.integers(1, 2))
    centred = [dilation * (size - 1) // 2 for size in kernel] * 2
    pads = draw(st.sampled_from([centred, centred, numbers(4, 0, 1)]))
    bias = draw(st.sampled_from(["", f", W[{outputs}]"]))
    attributes = f"pads={pads}, strides={[stride] * 2}, dilations={[dilation] * 2}, group={group}"
    return f"Conv<{attributes}>(%s, W[{outputs},{inputs // group},{kernel[0]},{kernel[1]}]{bias})"


def assert_same_where_it_runs(body, shape, sizes):
    original = written(shape, body, 18)
    try:
        expected = [run(original, x=floats(*size))[0] for size in sizes]
    except Exception:
        return
    small = sw.simplify(original, verify=False)
    for size, wanted in zip(sizes, expected):
        assert_alike(run(small, x=floats(*size))[0], wanted, atol=1e-4, rtol=1e-4)


@seeded
@given(st.sampled_from([1, 2, 4]).flatmap(lambda g: st.tuples(convs(4, 4, g), convs(4, 4, g))), st.booleans())
def test_any_two_convs_side_by_side_keep_their_sum(pair, is_fixed):
    body = f"p = {pair[0] % 'x'} q = {pair[1] % 'x'} s = Sub(p, q) y = Relu(s)"
    assert_same_where_it_runs(body, "2,4,9,11" if is_fixed else IMAGE, [(2, 4, 9, 11)])


@seeded
@given(convs(4, 8), st.sampled_from(["Conv(%s, W[4,4,1,1])", "Conv(%s, W[4,4,1,1], W[4])"]))
def test_any_conv_beside_a_pointwise_one_keeps_its_result(conv, pointwise):
    body = f"p = {pointwise % 'x'} q = {conv % 'p'} r = Relu(q) s = Slice(r, I[0], I[4], I[1])"
    body += f" t = {conv % 's'} y = Conv(t, W[3,8,1,1], W[3])"
    assert_same_where_it_runs(body, IMAGE, [(2, 4, 23, 20)])


DOUBLED = "s = Constant<value=float[4] {1,1,2,2}>()"


@pytest.mark.parametrize(
    "body, expected",
    [
        (f'{DOUBLED} r = Resize<mode="linear">(x, , s) y = Conv(r, W[3,4,1,1], W[3])', "Conv Resize"),
        (f'{DOUBLED} r = Resize<mode="cubic">(x, , s) y = Conv(r, W[4,4,1,1], W[4])', "Conv Resize"),
        (f"{DOUBLED} r = Resize(x, , s) y = Conv(r, W[9,4,1,1])", "Resize Conv"),
        (f"{DOUBLED} r = Resize(x, , s) y = {SAME3}(r, W[3,4,3,3])", "Resize Conv"),
        ("s = Constant<value=float[4] {1,1,0.5,0.5}>() r = Resize(x, , s)"
         " y = Conv(r, W[3,4,1,1])", "Resize Conv"),
        ('p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) s = Shape(x) r = Resize<mode="linear">(p, , , s)'
         " c = Concat<axis=1>(r, x) y = Conv(c, W[3,8,1,1], W[3])", "MaxPool Conv Conv * Resize Add"),
        ('p = GlobalMaxPool(x) s = Shape(x) r = Resize<mode="linear">(p, , , s) n = Neg(x)'
         " c = Concat<axis=1>(n, r, x) y = Conv(c, W[4,12,1,1], W[4])",
         "GlobalMaxPool Neg Concat Conv Conv Add"),
        ("p = Conv(x, W[6,4,1,1], W[6]) y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(p)",
         "AveragePool Conv"),
        ("p = Conv(x, W[6,4,1,1], W[6]) y = GlobalAveragePool(p)", "GlobalAveragePool Conv"),
        ("p = Conv(x, W[6,4,1,1], W[6]) y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1],"
         " count_include_pad=1>(p)", "Conv AveragePool"),
        ("g = GlobalMaxPool(x) m = Mul(g, x) y = Add(x, m)", "GlobalMaxPool Add Mul"),
        ("g = Sigmoid(x) m = Mul(g, x) y = Add(x, m)", "Sigmoid Mul Add"),
    ],
)  # fmt: skip
def test_work_moves_to_the_smaller_map(body, expected):
    found = [op for op in ops(check(IMAGE, body, None)) if op != "Shape"]
    before, has_sizes, after = expected.partition(" * ")
    assert " ".join(found) == expected or (has_sizes and " ".join(found).startswith(before))
    assert " ".join(found).endswith(after)


@pytest.mark.parametrize(
    "cut",
    ["Gather<axis=1>(t, S[0])", "Gather<axis=1>(t, S[-1])", "Gather<axis=1>(t, I[1])",
     "Slice(t, I[-1], I[END], I[1])", "Slice(t, I[0], I[1], I[-2])"],
)  # fmt: skip
def test_only_the_token_that_is_read_goes_through_the_last_layers(cut):
    body = (
        "u = Softmax<axis=1>(x) n = LayerNormalization(u, W[4], W[4]) q = MatMul(n, W[4,200])"
        f" p = Add(q, W[200]) {GELU} v = MatMul(g, W[200,4]) r = Add(u, v)"
        f" t = LayerNormalization(r, W[4], W[4]) y = {cut}"
    )
    assert ops(check("a,b,4", body, None))[:3] == [
        "Softmax",
        cut.split("(")[0].split("<")[0],
        "LayerNormalization",
    ]


@pytest.mark.parametrize(
    "body, expected",
    [
        ("p = MatMul(x, W[4,5]) t = Softmax<axis=1>(p) y = Gather<axis=1>(t, S[0])", "MatMul Softmax Gather"),
        ("p = MatMul(x, W[4,5]) t = Relu(p) y = Slice(t, I[1], I[END], I[1])", "MatMul Relu Slice"),
        ("p = MatMul(x, W[4,5]) t = Relu(p) y = Gather<axis=2>(t, S[0])", "MatMul Relu Gather"),
        ("p = MatMul(x, W[4,2]) t = Relu(p) y = Slice(t, I[0,0], I[1,2], I[1,2])", "Slice MatMul Relu"),
        ("p = MatMul(x, W[4,2]) u = Unsqueeze(p, I[2]) e = Expand(u, I[3,1])"
         " t = ReduceMean<keepdims=0>(e, I[2]) y = Gather<axis=-2>(t, S[0])", None),
        ("t = Relu(x) y = Gather<axis=1>(t, S[0])", "Relu Gather"),
        ("m = ReduceMax(x, I[1]) s = Sub(x, m) t = MatMul(s, W[4,5]) y = Slice(t, I[0], I[1], I[1])",
         "ReduceMax Sub Slice MatMul"),
    ],
)  # fmt: skip
def test_a_cut_passes_only_what_keeps_rows_apart(body, expected):
    check("a,b,4", body, expected)


TOKENS = "f = Reshape(c, I[0,8,-1]) p = Transpose<perm=[0,2,1]>(f)"


@pytest.mark.parametrize(
    "shape, body, expected",
    [
        ("a,5,3,4", f"q = MatMul(x, W[4,16]) p = Add(q, W[16]) {GELU} v = MatMul(g, W[16,4]) b = Add(v, W[4])"
         " s = Mul(b, W[4]) y = Transpose<perm=[0,3,1,2]>(s)", f"Transpose Conv {GELU_OPS} Conv"),
        ("a,12,4", "q = MatMul(x, W[4,8]) b = Add(q, W[8]) t = Transpose<perm=[0,2,1]>(b)"
         " y = Reshape(t, I[0,8,3,4])", "Transpose Reshape Conv"),
        ("a,h,w,4", "q = MatMul(x, W[4,8]) y = Transpose<perm=[0,3,1,2]>(q)", "MatMul Transpose"),
        ("a,5,3,4", "q = MatMul(x, W[4,2]) y = Transpose<perm=[0,3,1,2]>(q)", "MatMul Transpose"),
        ("a,5,3,4", "q = MatMul(x, W[4,8]) y = Transpose<perm=[0,3,2,1]>(q)", "MatMul Transpose"),
        (IMAGE, f"c = {SAME3}(x, W[8,4,3,3]) {TOKENS} {GELU} q = MatMul(g, W[8,2]) y = Add(q, W[2])",
         f"Conv {GELU_OPS} Conv Reshape Transpose"),
        (IMAGE, f"c = {SAME3}(x, W[8,4,3,3]) {TOKENS} y = MatMul(p, W[8,9])",
         "Conv Reshape Transpose MatMul"),
        ("a,16,b", "y = Conv<group=16, pads=[4,0], dilations=[2]>(x, W[16,1,3], W[16])",
         "Unsqueeze Conv Squeeze"),
        ("a,1,300", "y = Conv<strides=[64]>(x, W[130,1,128])", "Unsqueeze Conv Squeeze"),
        ("a,1,300", "y = Conv<strides=[5]>(x, W[128,1,10])", "Conv"),
        ("a,16,b", "y = Conv<pads=[1,1]>(x, W[16,16,3])", "Conv"),
    ],
)  # fmt: skip
def test_layers_become_convs_over_an_image(shape, body, expected):
    check(shape, body, expected)


@pytest.mark.parametrize(
    "shape, body, expected",
    [
        (IMAGE, "m = Mul(x, W[4,1,1]) s = Add(m, W[1,4,1,1]) y = Relu(s)", "BatchNormalization Relu"),
        (IMAGE, f"m = Div(x, F[3]) s = Sub(m, F[2]) y = {SAME3}(s, W[4,4,3,3])", "BatchNormalization Conv"),
        (IMAGE, "m = Mul(x, F[3]) s = Add(m, F[2]) y = Tanh(s)", "Mul Add Tanh"),
        (IMAGE, "m = Mul(x, W[4,1,1]) s = Add(m, W[4,1,1]) y = Floor(s)", "Mul Add Floor"),
        ("a,4,b", "m = ReduceMean(x, I[2]) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, I[2])"
         " e = Add(v, F[0.001]) r = Sqrt(e) n = Div(d, r) y = Mul(n, W[4,1])", "InstanceNormalization"),
        ("a,b,4", "y = Pow(x, F[2])", "Mul"),
        ("a,b,4", "p = Pow(x, F[2]) y = ReduceMean(p, I[2])", "Pow ReduceMean"),
        ("a,b,4", "q = MatMul(x, W[4,8]) p = Add(q, W[8]) g = Relu(p) v = MatMul(g, W[8,4]) y = Add(v, W[4])",
         "Reshape Gemm Relu Gemm Shape Reshape"),
        ("a,b,4", "q = MatMul(x, W[4,128]) p = Add(q, W[128]) g = Relu(p) v = MatMul(g, W[128,4])"
         " y = Add(v, W[4])", "MatMul Add Relu MatMul Add"),
    ],
)  # fmt: skip
def test_elementwise_ops_take_the_form_that_reads_the_tensor_least(shape, body, expected):
    check(shape, body, expected)


def padded_as_tensorflow(kernel, stride, before):
    """The Pad that timm computes for a Conv. `before` is the share of the total that goes first."""
    return (
        f"s = Shape<start=2>(x) u = Add(s, I[{stride - 1}]) n = Div(u, I[{stride}]) m = Mul(n, I[{stride}])"
        f" r = Add(m, I[{kernel - stride}]) t = Sub(r, s) {before} e = Sub(t, b)"
        " widths = Concat<axis=0>(I[0,0], b, I[0,0], e) p = Pad(x, widths)"
        f" y = Conv<strides=[{stride},{stride}]>(p, W[3,4,{kernel},{kernel}])"
    )


@pytest.mark.parametrize("kernel, stride", [(3, 2), (5, 2), (2, 2), (7, 4), (4, 3)])
def test_tensorflows_padding_goes_into_the_conv_and_no_other_does(kernel, stride):
    lower = "g = Add(t, I[1]) b = Div(g, I[2])"
    for before, is_folded in ("b = Div(t, I[2])", True), (lower, False):
        original = written(IMAGE, padded_as_tensorflow(kernel, stride, before), 18)
        small = sw.simplify(original, verify=False)
        assert (ops(small) == ["Conv"]) == is_folded
        for size in range(1, 10):
            x = floats(1, 4, size, 11 - size)
            assert_alike(run(small, x=x)[0], run(original, x=x)[0], atol=1e-5)


@seeded
@given(st.lists(st.sampled_from(["xyo", "xy", "xo", "yo", "x"]), min_size=3, max_size=5), st.randoms())
def test_any_einsum_of_two_tensors_is_numpys(roles, random):
    sizes = {label: random.choice([1, 2, 3]) for label in "abcde"}
    terms = [[label for label, role in zip("abcde", roles) if side in role] for side in "xyo"]
    left, right, result = ["".join(random.sample(term, len(term))) for term in terms]
    if not left or not right:
        return
    x, w = (floats(*map(sizes.get, term), seed=len(term)) for term in (left, right))
    dims = ",".join(random.choice([label, str(sizes[label])]) for label in left)
    equation = f"{left},{right}->{result}"
    source = model(f'(float[{dims}] x) => (float[] y) {{ y = Einsum<equation="{equation}">(x, w) }}', w=w)
    assert_alike(run(sw.simplify(source, verify=False), x=x)[0], np.einsum(equation, x, w), atol=1e-5)


def test_an_einsum_that_multiplies_matrices_is_a_matmul():
    check("a,b,4", 'y = Einsum<equation="abc,cd->abd">(x, W[4,5])', "MatMul")
    check("a,b,4", 'y = Einsum<equation="aid,ajd->aij">(x, x)', "Transpose MatMul")


@pytest.mark.parametrize(
    "low, last, is_added",
    [("-3.4e38", "MatMul(p, x)", True), ("-1e4", "MatMul(p, x)", False), ("-3.4e38", "Sin(p)", False)],
)
@pytest.mark.parametrize("limit", [0, 99])
def test_a_mask_is_added_to_the_scores_if_it_absorbs_them(low, last, is_added, limit):
    body = (
        "k = Transpose<perm=[0,2,1]>(x) s = MatMul(x, k) r = ReduceSum(k, I[1])"
        f" m = Less(r, F[{limit}]) w = Where(m, F[{low}], s) p = Softmax(w) y = {last}"
    )
    assert ("Add" in ops(check("a,b,4", body, None))) == is_added


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_scatter_at_every_stored_index_goes(is_whole):
    grid = np.stack(np.indices((2, 3)), -1)[:: 1 if is_whole else -1]
    source = model("(float[2,3,4] x) => (float[] y) { n = Neg(x) y = ScatterND(x, grid, n) }", grid=grid)
    small, x = sw.simplify(source, verify=False), floats(2, 3, 4)
    assert ("ScatterND" not in ops(small)) == is_whole
    assert_alike(run(small, x=x)[0], run(source, x=x)[0])


def test_the_weights_of_a_conv_stay_in_its_branch():
    branch = "g () => (float[] {0}) {{ {0}0 = Conv(x, {1}) {0} = Mul({0}0, scale) }}"
    source = model(
        "(float[a,4,h,w] x, bool c) => (float[] y) { y = If(c)"
        f" <then_branch={branch.format('p', 'v')}, else_branch={branch.format('q', 'w')}> }}",
        v=floats(8, 4, 3, 3), w=floats(8, 4, 3, 3, seed=1), scale=np.float32(3),
    )  # fmt: skip
    small, x = sw.simplify(source).to_proto(), floats(2, 4, 5, 5)
    for attribute in small.graph.node[0].attribute:
        assert [node.op_type for node in attribute.g.node] == ["Conv"]
        assert len(attribute.g.initializer) == 1
    assert sw.simplify(small).to_proto().graph.node == small.graph.node
    for c in np.array(True), np.array(False):
        assert_alike(run(small, x=x, c=c)[0], run(source, x=x, c=c)[0], atol=1e-5)


def test_transposes_that_copy_rows_are_not_merged_into_one_that_copies_elements():
    body = "t = Transpose<perm=[0,2,1,3,4]>(x) r = Reshape(t, I[0,-1,256]) y = Transpose<perm=[0,2,1]>(r)"
    check("a,2,3,5,256", body, "Transpose Reshape Transpose")


ROTARY = (
    "s = ReduceMean(x, I[0,1]) sin = Sin(s) l, r = Split<axis=-1, num_outputs=2>(x) n = Neg(r)"
    " t = Concat<axis=-1>(n, l) m = Mul(t, sin)"
)


@pytest.mark.parametrize(
    "body, expected",
    [
        (f"{ROTARY} y = Add(m, sin)", "ReduceMean Sin Split Concat Mul Mul Add"),
        (f"{ROTARY} y = Relu(m)", "ReduceMean Sin Split Neg Concat Mul Relu"),
        (f"{ROTARY.replace('-1', '1')} y = Add(m, sin)", "ReduceMean Sin Split Neg Concat Mul Add"),
        (f"{ROTARY.replace('I[0,1]', 'I[0,3]')} y = Add(m, sin)", "ReduceMean Sin Split Neg Concat Mul Add"),
    ],
)
def test_rotary_embeddings_take_their_sign_from_shared_sines(body, expected):
    check("a,2,b,8", body, expected)


def guarded_attention(length, axis=-1):
    body = f"""(float[a,{length},{length}] x, float[a,{length},2] v) => (float[] y) {{
        p = Softmax<axis={axis}>(x) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v) }}"""
    return model(body, 18, zero=np.zeros(1, np.float32))


@pytest.mark.parametrize(
    "length, axis, expected",
    [
        ("n", -1, "Softmax ReduceSum IsNaN MatMul Where"),
        ("n", 1, "Softmax IsNaN Where MatMul"),
        (3, -1, "Softmax IsNaN Where MatMul"),
    ],
)
def test_rows_that_a_mask_hides_are_cleared_after_the_product(length, axis, expected):
    source = guarded_attention(length, axis)
    small = sw.simplify(source).to_proto()
    assert " ".join(ops(small)) == expected
    for n in (3, 40, 0) if length == "n" else (length,):
        x, v = floats(2, n, n), floats(2, n, 2)
        x[0, :1], x[1, 1:2, :2], x[1, 2:3, :1] = -np.inf, -np.inf, np.nan
        assert_alike(run(small, x=x, v=v)[0], run(source, x=x, v=v)[0], atol=1e-6)


@pytest.mark.parametrize(
    "layer, fill, expected",
    [
        ("y = LSTM<hidden_size=3>(x, W[1,12,4], W[1,12,3], , , z, z)", 0, "LSTM"),
        ('"", y = GRU<hidden_size=3, linear_before_reset=1>(x, W[1,9,4], W[1,9,3], W[1,18], , z)', 0, "GRU"),
        ("y = RNN<hidden_size=3>(x, W[1,3,4], W[1,3,3], , , z)", 1, "Shape Concat Expand RNN"),
    ],
)
def test_a_recurrent_layer_starts_from_zeros_by_itself(layer, fill, expected):
    state = f"n = Shape<start=1, end=2>(x) s = Concat<axis=0>(I[1], n, I[3]) z = Expand(F[{fill}], s)"
    small = check("b,a,4", f"{state} {layer}", expected)
    assert [name for name in small.graph.node[-1].output if name] == ["y"]


def test_a_hard_sigmoid_is_found_after_a_layer_has_taken_its_shift():
    body = "c = Conv(x, W[4,4,1,1]) s = Add(c, F[3]) r = Clip(s, F[0], F[6]) y = Div(r, F[6])"
    check(IMAGE, body, "Conv HardSigmoid")


def test_a_cut_that_leaves_nothing_of_one_row_stays_after_the_layer():
    check("a,1,4", "p = MatMul(x, W[4,8]) y = Slice(p, I[0], I[-1], I[1])", "MatMul Slice")


def test_two_masks_become_one_that_is_added_to_the_scores():
    body = (
        "k = Transpose<perm=[0,1,3,2]>(x) s = MatMul(x, k) r = ReduceSum(s, I[0,1]) causal = Less(r, F[0])"
        " w = Where(causal, s, F[-3e38]) n = ReduceMin(k, I[1,2]) padding = Mul(n, F[9]) t = Add(w, padding)"
        " p = Softmax(t) y = MatMul(p, x)"
    )
    assert ops(check("a,2,b,4", body, None))[-5:] == ["Where", "Add", "Add", "Softmax", "MatMul"]
