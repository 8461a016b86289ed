"""Each rewrite leaves the ops that it should, and onnxruntime gives the same results before and after."""

import re

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from support import floats, model, ops, run

import shapewright as sw

END = 2**63 - 1
SIZES = [{"a": 2, "b": 3, "h": 6, "w": 4}, {"a": 1, "b": 5, "h": 4, "w": 10}]


def written(shape, body, opset):
    """`W[2,3]` is a random weight, `P[2]` a positive one, `I[1,2]` integers, `S[1]` and `F[0.5]` scalars."""
    arrays = {}

    def constant(match):
        kind, numbers, name = match[1], eval(f"[{match[2]}]"), f"k{len(arrays)}"
        if kind in "WP":
            weight = floats(*numbers, seed=len(arrays))
            arrays[name] = weight if kind == "W" else np.abs(weight) + 0.5
        else:
            array = np.array(numbers, np.float32 if kind == "F" else np.int64)
            arrays[name] = array if kind == "I" else array.reshape(())
        return name

    body = re.sub(r"\b([WPIFS])\[(.*?)\]", constant, body)
    return model(f"(float[{shape}] x) => (float[] y) {{ {body} }}", opset, **arrays)


def check(shape, body, expected, opset=18):
    original = written(shape, body, opset)
    small = sw.simplify(original, verify=False).to_proto()
    onnx.checker.check_model(small, full_check=True)
    for sizes in SIZES:
        x = floats(*eval(f"[{shape}]", dict(sizes)))
        assert_allclose(run(small, x=x)[0], run(original, x=x)[0], atol=1e-4, rtol=1e-4, strict=True)
    assert " ".join(ops(small)) == expected
    assert sw.simplify(small, verify=False).to_proto().graph.node == small.graph.node
    return small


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
        ("a,1,4", "y = Transpose<perm=[1,0,2]>(x)", "Reshape"),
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
        ("m = Mul(x, W[4,1,1]) s = Add(m, W[4,1,1]) y = Conv<pads=[1,1,1,1]>(s, W[6,4,3,3])", "Mul Add Conv"),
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
    check("a,b,4", body, expected, opset)


def test_a_size_keeps_its_formula_where_that_is_shorter_than_its_normal_form():
    body = """n = Shape<start=1>(x) m = Shape<end=1>(x) d = Sub(m, n) q = Div(d, I[2]) k = Add(q, I[9])
        y = ConstantOfShape(k)"""
    check("a,b", body, "Shape Shape Sub Div Add ConstantOfShape")
