"""Each rewrite leaves the ops that it should, and onnxruntime gives the same results before and after."""

import onnxruntime
import pytest
from rewrite_cases import check
from support import ops


@pytest.mark.parametrize(
    "body",
    [
        "t = Identity(r)",
        "t = Dropout(r)",
        "t = Cast<to=1>(r)",
        "t = CastLike(r, x)",
        "d = Cast<to=11>(r) t = Cast<to=1>(d)",
        "m = Mul(F[1], r) t = Sub(m, F[0])",
        "n = Neg(r) t = Neg(n)",
        "t = Relu(r)",
        "t = Slice(r, I[0], I[END], I[1])",
        "s = Shape<start=1, end=2>(x) t = Slice(r, I[0], s, I[1])",
        "t = Pad(r, I[0,0,0,0,0,0])",
        "s = Shape(x) t = Expand(r, s)",
        "t = Tile(r, I[1,1,1])",
        "s = Shape(x) t = Resize(r, , , s)",
        "t = Gather<axis=2>(r, I[0,1,2,3])",
        "s = Shape(x) z = ConstantOfShape(s) t = Add(r, z)",
        "s = Shape(x) n = Gather(s, S[1]) i = Range(S[0], n, S[1]) t = Gather<axis=1>(r, i)",
        "s = Shape(x) n = Gather(s, S[2]) c = Equal(n, S[4]) t = Where(c, r, x)",
        "s = Shape(x) n = Gather(s, S[1]) i = Range(S[0], n, S[1]) c = Less(i, S[0])"
        " u = Unsqueeze(c, I[1]) t = Where(u, x, r)",
        "p, q = Split<axis=2>(r, I[1,3]) t = Concat<axis=2>(p, q)",
        "c = Concat<axis=2>(x, r) t = Slice(c, I[4], I[8], I[2])",
        "e = Slice(x, I[0], I[0], I[2]) t = Concat<axis=2>(e, r)",
        "s = SequenceConstruct(x) l = SequenceInsert(s, r) t = SequenceAt(l, S[-1])",
        "s = SplitToSequence<axis=2>(r, S[2]) t = ConcatFromSequence<axis=2>(s)",
        "p = Transpose<perm=[1,2,0]>(r) t = Transpose<perm=[2,0,1]>(p)",
        "f = Flatten<axis=2>(r) s = Shape(x) t = Reshape<allowzero=1>(f, s)",
    ],
)
def test_what_does_nothing_goes(body):
    check("a,b,4", f"r = Relu(x) {body} y = Sin(t)", "Relu Sin")


@pytest.mark.parametrize(
    "body, expected",
    [
        ("h = Cast<to=10>(x) y = Cast<to=1>(h)", "Cast Cast"),
        ("i = Cast<to=7>(x) y = Cast<to=1>(i)", "Cast Cast"),
        ("y = Sub(F[0], x)", "Sub"),
        ("y = Mul(x, F[0])", "Mul"),
        ("y = Slice(x, I[-1], I[-END], I[1], I[-1])", "Slice"),
        ("y = Slice(x, I[0], I[4], I[1])", "Slice"),
        ("y = Gather<axis=2>(x, I[0,1,2])", "Gather"),
    ],
)
def test_what_only_looks_idle_stays(body, expected):
    check("a,b,4", body, expected)


@pytest.mark.parametrize(
    "shape, body, expected",
    [
        ("a,1,b", "y = Transpose<perm=[1,0,2]>(x)", "Transpose"),
        ("a,1,4", "y = Transpose<perm=[1,0,2]>(x)", "Transpose"),
        ("a,b,4", "u = Unsqueeze(x, I[0]) t = Transpose<perm=[0,2,1,3]>(u)"
         " y = Squeeze(t, I[0])", "Transpose"),
        ("a,b,4", "t = Transpose<perm=[0,2,1]>(x) r = Tanh(t) y = Transpose<perm=[0,2,1]>(r)", "Tanh"),
        ("a,b,4", "t = Transpose<perm=[0,2,1]>(x) s = Softmax(t) y = Transpose<perm=[0,2,1]>(s)", "Softmax"),
        ("a,b,4", "m = ReduceMax<keepdims=0>(x, I[2]) y = Unsqueeze(m, I[2])", "ReduceMax"),
        ("a,b", "n = Neg(x) p = Transpose(x) q = Transpose(n)"
         " y = Concat<axis=0>(p, q)", "Neg Concat Transpose"),
        ("a,8,3,5", "r = Reshape(x, I[-1,2,2,2,3,5]) t = Transpose<perm=[0,1,4,2,5,3]>(r)"
         " y = Reshape(t, I[-1,2,6,10])", "DepthToSpace"),
        ("a,8,3,5", "r = Reshape(x, I[-1,2,2,2,3,5]) t = Transpose<perm=[0,3,4,1,5,2]>(r)"
         " y = Reshape(t, I[-1,2,6,10])", "DepthToSpace"),
        ("a,3,4,6", "r = Reshape(x, I[-1,3,2,2,3,2]) t = Transpose<perm=[0,3,5,1,2,4]>(r)"
         " y = Reshape(t, I[-1,12,2,3])", "SpaceToDepth"),
        ("a,b,4", "p = Slice(x, I[1], I[END], I[1]) y = Slice(p, I[1], I[3], I[2])", "Slice"),
        ("a,9", "p = Slice(x, I[1], I[8], I[1], I[2]) y = Slice(p, I[1], I[9], I[1], I[2])", "Slice"),
        ("a,4", "p = Slice(x, I[0], I[2], I[1]) q = Slice(x, I[2], I[END], I[-1])"
         " y = Mul(q, p)", "Split Mul"),
        ("a,b", "p = Sin(x) q = Sin(x) y = Add(p, q)", "Sin Add"),
        ("a,b", "r = Reciprocal(x) s = Sin(x) y = Mul(s, r)", "Sin Div"),
        ("a,b", "m = Mul(x, F[3]) y = Div(m, F[7])", "Mul"),
        ("a,b", "r = Relu(x) y = Clip(r, F[-1], F[0.5])", "Clip"),
        ("a,1", "e = Expand(x, I[1,4]) y = Add(e, W[4])", "Add"),
        ("a,b", "s = Shape(x) n = Gather(s, S[0]) m = Gather(s, S[1]) i = Range(S[0], n, S[1])"
         " j = Range(S[0], m, S[1]) u = Unsqueeze(i, I[1]) e = Expand(u, s) f = Expand(j, s)"
         " p = Unsqueeze(e, I[2]) q = Unsqueeze(f, I[2]) g = Concat<axis=2>(p, q)"
         " v = Sin(x) y = ScatterND(x, g, v)", "Sin"),
    ],
)  # fmt: skip
def test_chains_shorten(shape, body, expected):
    check(shape, body, expected)


def test_axes_that_move_together_become_one():
    body = (
        """r = Reshape(x, I[-1,2,4,3,4,5]) t = Transpose<perm=[0,1,3,2,4,5]>(r) y = Reshape(t, I[-1,16,5])"""
    )
    small = check("a,8,12,5", body, "Reshape Transpose Reshape")
    assert len(small.graph.node[1].attribute[0].ints) == 4


NORM = "BatchNormalization(c, W[4], W[4], W[4], P[4])"


@pytest.mark.parametrize(
    "body, expected",
    [
        (f"c = Conv(x, W[4,4,3,3]) y = {NORM}", "Conv"),
        (f"c = Conv<group=2>(x, W[4,2,3,3], W[4]) y = {NORM}", "Conv"),
        (f"c = ConvTranspose<group=2, strides=[2,2]>(x, W[4,2,3,3]) y = {NORM}", "ConvTranspose"),
        ("c = Conv(x, W[4,4,1,1]) m = Div(c, P[4,1,1]) y = Sub(W[1,4,1,1], m)", "Conv"),
        (f"c = Relu(x) n = {NORM} m = Mul(n, W[4,1,1]) y = Add(m, F[2])", "Relu BatchNormalization"),
        ("m = Mul(x, W[4,1,1]) s = Add(m, W[4,1,1]) y = Conv<group=2>(s, W[6,2,3,3])", "Conv"),
        (
            "m = Mul(x, W[4,1,1]) s = Add(m, W[4,1,1]) y = Conv<pads=[1,1,1,1]>(s, W[6,4,3,3])",
            "BatchNormalization Conv",
        ),
        ("p = Pad(x, I[0,0,1,0,0,0,2,1]) y = Conv<pads=[0,1,0,0]>(p, W[4,4,3,3])", "Conv"),
        ("p = Pad(x, I[0,0,1,1,0,0,1,1]) y = AveragePool<kernel_shape=[3,3]>(p)", "AveragePool"),
        ("p = Pad(x, I[0,0,1,1,0,0,1,1], F[1]) y = Conv(p, W[4,4,3,3])", "Pad Conv"),
        ('p = Pad<mode="edge">(x, I[0,0,1,1,0,0,1,1]) y = Conv(p, W[4,4,3,3])', "Pad Conv"),
        ("p = Pad(x, I[0,0,1,1,0,0,1,1]) y = MaxPool<kernel_shape=[3,3]>(p)", "Pad MaxPool"),
        (f"c = Conv(x, W[4,4,1,1]) n = {NORM} y = Add(n, c)", "Conv BatchNormalization Add"),
        (f"c = Conv(x, W[4,4,3,3]) n = {NORM} y = Mul(n, W[3,1,1,1,1])", "Conv Mul"),
    ],
)
def test_convolutions_take_what_is_linear(body, expected):
    check("a,4,h,w", body, expected)


@pytest.mark.parametrize(
    "shape, body, expected",
    [
        ("a,3", f"m = MatMul(x, W[3,4]) c = Add(m, W[4]) y = {NORM}", "Gemm"),
        ("a,3", f"c = Gemm<transB=1, alpha=2.0, beta=0.5>(x, W[4,3], W[1,4]) y = {NORM}", "Gemm"),
        ("a,3", "m = MatMul(x, W[3,1]) y = Add(m, W[4])", "MatMul Add"),
        ("a,3", "t = Transpose(x) y = MatMul(x, t)", "Gemm"),
        ("a,b,3", "r = Reshape(x, I[-1,3]) g = Gemm<transB=1>(r, W[4,3], W[4]) s = Shape<end=2>(x)"
         " to = Concat<axis=0>(s, I[4]) y = Reshape(g, to)", "MatMul Add"),
        ("a,b,3", "m = MatMul(x, W[3,4]) p = Add(m, W[4]) t = Transpose(p) y = Mul(t, F[0.3])",
         "MatMul Add Transpose"),
        ("2,5,3", "m = MatMul(x, W[3,4]) p = Add(m, W[4]) q = Reshape(p, I[2,5,2,2]) n = MatMul(x, W[3,4])"
         " r = Add(W[4], n) k = Reshape(r, I[2,5,2,2]) y = Mul(q, k)",
         "Reshape Gemm Reshape Gemm Reshape Mul"),
    ],
)  # fmt: skip
def test_products(shape, body, expected):
    check(shape, body, expected)


LAYER_NORM = """m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, F[2]) v = ReduceMean<axes=[-1]>(p)
    e = Add(v, F[0.001]) s = Sqrt(e) n = Div(d, s) g = Mul(n, W[4]) y = Add(g, W[4])"""
RMS_NORM = (
    "p = Mul(x, x) v = ReduceMean(p, I[-1]) e = Add(v, F[0.001]) s = Sqrt(e) n = Div(x, s) y = Mul(W[4], n)"
)
GELU = "d = Div(x, F[2**0.5]) e = Erf(d) p = Add(e, F[1]) m = Mul(x, p) y = Mul(m, F[0.5])"
TANH_GELU = """h = Mul(x, F[0.5]) c = Pow(x, F[3]) k = Mul(c, F[0.044715]) s = Add(x, k)
    u = Mul(s, F[0.7978845608]) t = Tanh(u) p = Add(t, F[1]) y = Mul(h, p)"""
HARD_SWISH = "p = Add(x, F[3]) c = Clip(p, F[0], F[6]) m = Mul(x, c) y = Div(m, F[6])"


@pytest.mark.parametrize(
    "body, opset, expected",
    [
        (LAYER_NORM, 17, "LayerNormalization"),
        (LAYER_NORM, 16, "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"),
        (RMS_NORM, 23, "RMSNormalization"),
        (GELU, 20, "Gelu"),
        (GELU, 19, "Div Erf Add Mul Mul"),
        (GELU.replace("2**0.5", "1.41"), 20, "Div Erf Add Mul Mul"),
        (TANH_GELU, 20, "Gelu"),
        (HARD_SWISH, 14, "HardSwish"),
        (HARD_SWISH, 13, "HardSigmoid Mul"),
    ],
)
def test_spelled_out_ops_fuse_where_the_opset_has_them(body, opset, expected):
    if opset == 23 and tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 23):
        pytest.skip("this onnxruntime does not have opset 23")
    check("a,b,4", body, expected, opset)


def test_a_size_keeps_its_formula_where_that_is_shorter_than_its_normal_form():
    body = """n = Shape<start=1>(x) m = Shape<end=1>(x) d = Sub(m, n) q = Div(d, I[2]) k = Add(q, I[9])
        y = ConstantOfShape(k)"""
    check("a,b", body, "Shape Shape Sub Div Add ConstantOfShape")


TO_LAST, TO_FIRST = "Transpose<perm=[0,2,3,1]>", "Transpose<perm=[0,3,1,2]>"


@pytest.mark.parametrize(
    "body, expected",
    [
        (f"t = {TO_LAST}(x) p = Pad(t, I[0,1,0,0,0,0,2,0]) m = Mul(p, W[3]) y = {TO_FIRST}(m)", "Pad Mul"),
        (f"t = {TO_LAST}(x) r = Tanh(t) s = Add(t, r) c = Concat<axis=3>(s, t) y = {TO_FIRST}(c)",
         "Tanh Add Concat"),
        (f"t = {TO_LAST}(x) r = Relu(t) y = ReduceMean<keepdims=0>(r, I[1,2])", "Relu ReduceMean"),
        (f"t = {TO_LAST}(x) m = ReduceMax(t, I[1,2]) g = Sigmoid(m) s = Mul(t, g) y = {TO_FIRST}(s)",
         "ReduceMax Sigmoid Mul"),
        (f"t = {TO_LAST}(x) p, q = Split<axis=3>(t, I[1,2]) s = Sub(p, q) y = {TO_FIRST}(s)", "Split Sub"),
        (f"t = {TO_LAST}(x) r = Relu(x) u = {TO_LAST}(r) y = Add(t, u)", "Relu Add Transpose"),
        (f"t = {TO_LAST}(x) r = Relu(t) y = MatMul(r, W[3,2])", "Transpose Relu MatMul"),
    ],
)  # fmt: skip
def test_transposes_sink_until_they_cancel(body, expected):
    check("a,3,h,w", body, expected)


def test_transposes_cancel_across_quantizers_whose_pairs_stay():
    pair = "q{0} = QuantizeLinear<axis={1}>({0}, P[3]) d{0} = DequantizeLinear<axis={1}>(q{0}, P[3])".format
    body = f"{pair('x', 1)} t = {TO_LAST}(dx) {pair('t', 3)} r = Tanh(dt) {pair('r', -1)} y = {TO_FIRST}(dr)"
    pairs = "QuantizeLinear DequantizeLinear"
    check("a,3,h,w", body, f"{pairs} {pairs} Tanh {pairs}")


@pytest.mark.parametrize(
    "shape, body, expected",
    [
        ("1,6,1,1", f"y = {TO_LAST}(x)", "Transpose"),
        ("1,6,1,1", f"t = {TO_LAST}(x) y = Squeeze(t, I[1,2])", "Reshape"),
        ("2,6", "r = Reshape(x, I[2,1,2,3]) s = Squeeze(r, I[1]) n = Neg(r) y = Add(s, n)",
         "Reshape Squeeze Neg Add"),
    ],
)  # fmt: skip
def test_a_reshape_replaces_a_transpose_or_a_squeeze_only_to_save_a_node(shape, body, expected):
    check(shape, body, expected)


def repeated_heads(name):
    return f"""u{name} = Unsqueeze({name}, I[2]) e{name} = Expand(u{name}, I[1,1,3,1,1])
        r{name} = Reshape(e{name}, I[0,6,-1,4])"""


@pytest.mark.parametrize("shape", ["a,2,b,4", "1,2,5,4"])
def test_grouped_attention_does_not_repeat_its_keys_and_values(shape):
    body = f"""k = Tanh(x) v = Sin(x) c = Concat<axis=1>(x, k, v) q = Slice(c, I[0], I[2], I[2])
        {repeated_heads("k")} {repeated_heads("v")} t = Transpose<perm=[0,1,3,2]>(rk) m = Mul(t, F[0.3])
        s = MatMul(q, m) p = Softmax(s) y = MatMul(p, rv)"""
    assert "Expand" not in ops(check(shape, body, None))


def test_a_product_keeps_its_batch_axes():
    body = """k = Tanh(x) p = Reshape(x, I[-1,3,4]) q = Reshape(k, I[-1,4,3]) m = MatMul(p, q)
        y = Reshape(m, I[-1,2,3,3])"""
    check("a,2,3,4", body, "Tanh Reshape MatMul")


KERAS_3_NORM = """m = GlobalAveragePool(x) d = Sub(x, m) p = Mul(d, d) v = GlobalAveragePool(p)
    z = GlobalAveragePool(d) q = Mul(z, z) u = Sub(v, q) c = Max(u, F[0]) e = Add(c, F[0.001]) s = Sqrt(e)
    r = Reciprocal(s) k = Mul(r, W[4]) g = Mul(d, k) y = Add(g, W[4])"""
KERAS_2_NORM = """m = GlobalAveragePool(x) d = Sub(x, m) p = Mul(d, d) v = GlobalAveragePool(p)
    e = Add(v, F[0.001]) s = Sqrt(e) r = Reciprocal(s) k = Mul(r, W[4]) g = Mul(x, k) o = Mul(m, k)
    b = Sub(W[4], o) y = Add(g, b)"""


@pytest.mark.parametrize("body", [KERAS_2_NORM, KERAS_3_NORM])
def test_the_layer_norm_of_keras_becomes_one_op_or_the_form_that_runtimes_fuse(body):
    check("a,b,4", body, "LayerNormalization", 17)
    check("a,b,4", body, "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add", 15)


@pytest.mark.parametrize("opset", [13, 18])
def test_upsampling_by_copies_is_a_resize(opset):
    body = f"""t = {TO_LAST}(x) u = Unsqueeze(t, I[2]) e = Tile(u, I[1,1,2,1,1]) r = Reshape(e, I[0,8,6,3])
        v = Unsqueeze(r, I[3]) f = Tile(v, I[1,1,1,3,1]) s = Reshape(f, I[0,8,18,3]) y = {TO_FIRST}(s)"""
    check("a,3,4,6", body, "Resize", opset)
    tiled = "u = Unsqueeze(x, I[2,4]) e = Tile(u, I[1,1,2,1,2,1]) y = Reshape(e, I[0,3,8,12])"
    assert "Resize" not in ops(check("a,3,4,6", tiled, None, opset))


def test_a_convolution_between_space_and_batch_is_dilated():
    swap = "Transpose<perm=[1,0,2,3]>"
    body = f"""p = Pad(x, I[0,0,2,2,0,0,3,2]) t = {swap}(p) s = SpaceToDepth<blocksize=2>(t) u = {swap}(s)
        c = Conv(u, W[2,3,3,3]) v = {swap}(c) d = DepthToSpace<blocksize=2>(v)
        k = Slice(d, I[0], I[5], I[2]) y = {swap}(k)"""
    check("a,3,5,6", body, "Conv")


def test_a_convolution_of_one_axis_takes_its_padding_and_its_bias():
    body = """p = Pad(x, I[0,0,2,0,0,0]) u = Unsqueeze(p, I[2]) c = Conv(u, W[2,3,1,3]) s = Squeeze(c, I[2])
        y = Add(s, W[2,1])"""
    check("a,3,b", body, "Unsqueeze Conv Squeeze")


@pytest.mark.parametrize("perm", ["2,0,3,1,4", "2,0,3,4,1"])
def test_a_fused_projection_is_split_at_rank_4(perm):
    body = f"""r = Reshape(x, I[0,0,3,2,4]) t = Transpose<perm=[{perm}]>(r) p, q, s = Split(t, I[1,1,1])
        k = Squeeze(p, I[0]) m = Squeeze(q, I[0]) n = Squeeze(s, I[0]) d = Sub(k, m) y = Mul(d, n)"""
    check("a,b,24", body, "Reshape Transpose Split Sub Mul")
