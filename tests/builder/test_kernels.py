"""Every kernel that folds constants gives what onnxruntime gives, and so does every op without one."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from support import assert_alike, floats, model, ops, run

import shapewright as sw
from shapewright import inference, onnx_file
from shapewright.builder.evaluation import evaluate
from shapewright.ops.kernels import APPROXIMATE, KERNELS

UNARY = """Abs Ceil Cos Cosh Exp Floor Log Reciprocal Sign Sin Sinh Sqrt Tan Tanh IsNaN Neg Not Round Atan Erf
    Relu Sigmoid NonZero Transpose Softmax Trilu Clip""".split()  # noqa: SIM905
BINARY = "Add Sub Mul Div Pow Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor Mod".split()  # noqa: SIM905
REDUCTIONS = [f"Reduce{name}" for name in ("Sum", "Mean", "Max", "Min", "Prod", "L2")]
FORMS = [
    *[f"{op}(a)" for op in UNARY],
    *[f"{op}(a, row)" for op in BINARY],
    *[f"{op}(a, b, row)" for op in ("Min", "Max", "Sum")],
    *[f"{op}{form}" for op in REDUCTIONS for form in ("(a)", "<axes=[1]>(a)", "<keepdims=0>(a, one)")],
    *[f"{op}<noop_with_empty_axes=1>(a)" for op in REDUCTIONS],
    *[f"Cast<to={to}>(tame)" for to in (1, 6, 7, 9, 10, 11)],
    *[f'Pad<mode="{mode}">(a, pads)' for mode in ("constant", "edge", "reflect", "wrap")],
    "Pad(a, pads, high)", "Pad(a, crops)", "Pad<pads=[0,1,2,0], value=2.0>(a)",
    "Mod<fmod=1>(a, row)", "Pow(tame, two)", "Softmax<axis=0>(tame)", "Softmax(cube)",
    "Clip(a, low, high)", 'Clip(a, "", high)', "Clip(a, high, low)", "Clip<min=1.0>(a)",
    "Where(mask, a, row)", "Expand(row, shape)", "Tile(a, shape)", "Concat<axis=-1>(a, b)",
    "Gather<axis=1>(a, picks)", "GatherElements<axis=1>(a, picks)", "GatherND(a, picks)",
    "ScatterND(a, one_row, wide)", 'ScatterND<reduction="add">(a, one_row, wide)',
    "Slice(a, minus, far_back, one, minus)", "Slice<starts=[1], ends=[9], axes=[1]>(a)", "Split<axis=1>(a)",
    "Trilu<upper=0>(a, back)", "CumSum(a, back)", "CumSum<reverse=1>(a, back)",
    "MatMul(tame, tame)", 'Einsum<equation="ij,kj->ki">(tame, tame)',
    "Gemm<transA=1, alpha=0.5, beta=2.0>(tame, tame, row)", "Gemm<beta=0.0>(tame, tame, a)",
    "Range(low, far, step)", "ConstantOfShape(shape)", "ConstantOfShape<value=int32[1] {7}>(shape)",
]  # fmt: skip
TYPES = [np.float32, np.float16, np.float64, np.int64, np.int32, np.uint8, bool]


def operands(dtype):
    tame = np.abs(floats(6, 6)) * 4
    a, b = floats(6, 6, seed=1) * 9, floats(6, 6, seed=2) * 9
    if np.dtype(dtype).kind == "f":
        a[0], b[1, :3] = [0.5, 2.5, -0.0, np.inf, -np.inf, 6e4], [np.nan, -np.inf, 1e-7]
    else:
        a, b = a.astype(np.int64), b.astype(np.int64)
        a[0, :2] = 2**30
    typed = {"a": a, "b": b, "tame": tame, "row": np.array([3, -2, 1, 7, 2, -5]), "wide": tame[:1]}
    typed |= {"cube": tame.reshape(2, 3, 6), "low": 1, "high": 4, "two": 2, "far": 300, "step": 1.1}
    fixed = {"one": [1], "minus": [-1], "back": -1, "far_back": [-9], "shape": [2, 6], "one_row": [[4]]}
    fixed |= {"pads": [0, 1, 2, 0], "crops": [0, -1, 2, 0], "picks": [[1, -1], [0, 3]], "mask": tame > 2}
    return {name: np.asarray(x).astype(dtype) for name, x in typed.items()} | fixed


def one_node(form, opset, constants):
    made = model(f"() => (float[] y) {{ y = {form} }}", opset)
    made.graph.output[0].ClearField("type")
    for name in dict.fromkeys(filter(None, made.graph.node[0].input)):
        made.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(constants[name]), name))
    return made


def folded(proto):
    loaded = onnx_file.load(proto)
    node = loaded.graph.nodes[0]
    results = evaluate(inference.infer(loaded), node, [x and x.const for x in node.inputs])
    return results and results[0].array()


def test_every_kernel_has_a_form_here():
    assert {form.split("(")[0].split("<")[0] for form in FORMS} == KERNELS.keys()


@pytest.mark.parametrize("form", FORMS)
def test_a_kernel_equals_onnxruntime(form):
    compared = 0
    for dtype in TYPES:
        for opset in (9, 12, 19) if dtype is np.float32 else (19,):
            proto = one_node(form, opset, operands(dtype))
            try:
                (expected,) = run(proto)
            except Exception:  # the op has no such form or type in this opset
                continue
            got, compared = folded(proto), compared + 1
            if proto.graph.node[0].op_type in APPROXIMATE and expected.dtype.kind == "f":
                unit = 8 * np.finfo(expected.dtype).eps
                assert_alike(got, expected, rtol=unit, atol=unit)
            else:
                assert_array_equal(got, expected, strict=True)
    assert compared or ("noop" in form and tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32))


RNN = {"a": floats(3, 2, 2), "w": floats(1, 8, 2), "r": floats(1, 8, 2)}
WITHOUT_KERNEL = [
    (13, "c = BatchNormalization(a, p, p, p, v)",
     {"a": floats(1, 2, 3, 3) + 5, "p": floats(2), "v": np.float32([0.5, 2])}),
    (17, "c = ConvTranspose<group=2>(a, w, b)",
     {"a": floats(1, 2, 2, 2), "w": floats(2, 1, 2, 2), "b": floats(2)}),
    (14, 'c = LSTM<hidden_size=2>(a, w, r, "", n)', {**RNN, "n": np.int32([1, 2])}),
    (17, "m, i = MaxPool<kernel_shape=[2,2]>(a)  c = Cast<to=1>(i)", {"a": floats(2, 2, 3, 2)}),
    (17, 'c = Resize<mode="cubic">(a, "", s)', {"a": floats(1, 2, 5, 5), "s": np.float32([1, 1, 1.02, 1.3])}),
    (11, "c = LogSoftmax(a)", {"a": floats(2, 2, 2, 2)}),
]  # fmt: skip


@pytest.mark.parametrize(("opset", "nodes", "constants"), WITHOUT_KERNEL)
def test_any_other_op_is_folded_by_onnxruntime_or_stays(opset, nodes, constants, monkeypatch):
    source = model(f"(float[1] x) => (float[?,?,?,?] y) {{ {nodes}  y = Add(x, c) }}", opset, **constants)
    result = sw.simplify(source, verify=False)
    assert ops(result) == ["Add"]
    assert_array_equal(run(result, x=floats(1))[0], run(source, x=floats(1))[0])

    monkeypatch.setattr("shapewright.builder.runtime.onnxruntime_module", lambda: None)
    assert ops(sw.simplify(source, verify=False)) == ops(source)


def test_a_logarithm_before_a_floor_has_the_last_bit_of_the_runtime():
    source = model(
        "(float[1] x) => (float[?] y) { l = Log(n)  q = Div(l, unit)  c = Floor(q)  y = Add(x, c) }",
        n=np.float32(1.1) ** np.arange(1, 200, dtype=np.float32), unit=np.log(np.float32(1.1)),
    )  # fmt: skip
    result = sw.simplify(source, verify=False)
    assert ops(result) == ["Add"]
    assert_array_equal(run(result, x=floats(1))[0], run(source, x=floats(1))[0])


def test_a_large_weight_is_split_as_the_file_is_written():
    source = model(
        """(float[b,64] x) => (float[b,64] y) {
            q, k, v = Split<axis=1>(w)  a = MatMul(x, q)  c = MatMul(a, k)  y = MatMul(c, v) }""",
        13, w=floats(64, 192) / 8,
    )  # fmt: skip
    result = sw.simplify(source, verify=False)
    assert ops(result) == ["MatMul"] * 3
    assert_array_equal(run(result, x=floats(2, 64))[0], run(source, x=floats(2, 64))[0])


def test_half_precision_is_summed_in_single():
    proto = one_node("ReduceSum(a, zero)", 17, {"a": np.ones((3000, 2), np.float16), "zero": [0]})
    assert folded(proto).tolist() == [[3000, 3000]]
