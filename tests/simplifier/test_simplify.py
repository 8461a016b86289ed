"""What `simplify` promises of a whole model: sizes, subgraphs, constants and files."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support import assert_alike, floats, model, ops, run

import shapewright as sw
from shapewright import onnx_file, simplifier
from shapewright.ops.kernels import KERNELS


def ints(*numbers):
    return np.array(numbers, np.int64)


def simplified(proto, **shapes):
    loaded = onnx_file.load(proto)
    simplifier.simplify(loaded, shapes or None)
    return onnx_file.to_proto(loaded)


def all_ops(body):
    inner = [op for node in body.node for a in node.attribute if a.HasField("g") for op in all_ops(a.g)]
    return [node.op_type for node in body.node if node.op_type != "Constant"] + inner


def same(original, small, **feeds):
    for got, wanted in zip(run(small, **feeds), run(original, **feeds), strict=True):
        assert_alike(got, wanted, atol=1e-4, rtol=1e-4)


HEADS = """(float[batch, seq, 8] x) => (float[batch, seq, 2, 4] y) {
    s = Shape(x) b = Gather(s, zero) n = Gather(s, one) to = Concat<axis=0>(b, n, tail)
    y = Reshape(x, to) }"""


def heads():
    return model(HEADS, zero=ints(0), one=ints(1), tail=ints(2, 4))


@pytest.mark.parametrize("shapes, target", [({}, [0, 0, 2, 4]), ({"x": (3, 5, 8)}, [3, 5, 2, 4])])
def test_a_computed_target_becomes_a_constant(shapes, target):
    small = simplified(heads(), **shapes)
    assert ops(small) == ["Reshape"]
    assert [onnx.numpy_helper.to_array(tensor).tolist() for tensor in small.graph.initializer] == [target]


@pytest.mark.parametrize("count", [0, 3])
def test_a_size_that_depends_on_data_is_read_from_its_tensor(count):
    text = """(float[n] x) => (float[?, 2] y) { i = NonZero(x) s = Shape(i) k = Gather(s, one)
        to = Concat<axis=0>(k, two) y = ConstantOfShape(to) }"""
    original = model(text, one=ints(1), two=ints(2))
    same(original, simplified(original), x=np.float32([1] * count + [0, 0]))


@pytest.mark.parametrize("opset", [11, 18])
def test_merging_axes_still_takes_an_empty_list(opset):
    text = """(float[batch, n, 2] x) => (float[batch, ?] y) { r = Relu(x) s = Shape(x) b = Gather(s, zero)
        n = Gather(s, one) m = Mul(n, two) to = Concat<axis=0>(b, m) t = Reshape(r, to)
        u = Unsqueeze%s y = Flatten<axis=2>(u) }""" % ("(t, one)" if opset > 12 else "<axes=[1]>(t)")
    original = model(text, opset, zero=ints(0), one=ints(1), two=ints(2))
    same(original, simplified(original), x=floats(3, 0, 2))


BRANCHES = """(float[n, 4] x, bool flag) => (float[n, 4] y) {
    s = Shape(x) width = Gather(s, one) wide = Greater(width, one)
    p = If(wide) <then_branch = t () => (float[] a) { v = Neg(x) a = Identity(v) },
                  else_branch = e () => (float[] b) { v = Abs(x) b = Identity(v) }>
    y = If(flag) <then_branch = t2 () => (float[] c) { v = Relu(p) c = Reshape(v, s) },
                  else_branch = e2 () => (float[] d) {
                      v = Add(one, one) f = Cast<to=1>(v) d = Mul(p, f) }> }"""


@pytest.mark.parametrize("flag", [True, False])
def test_a_decided_if_goes_and_an_open_one_is_simplified_inside(flag):
    original = model(BRANCHES, one=ints(1))
    small = simplified(original)
    assert all_ops(small.graph) == ["Neg", "If", "Relu", "Mul"]
    same(original, small, x=floats(3, 4), flag=np.array(flag))


@pytest.mark.parametrize("flag, rows", [(True, 2), (False, 0), (False, 3)])
def test_what_a_branch_needs_is_not_assumed_outside_it(flag, rows):
    text = """(float[n, 4] x, bool flag) => (float[] y, float[] z) {
        y = If(flag) <then_branch = t () => (float[] a) { a = Reshape(x, eight) },
                      else_branch = e () => (float[] b) { b = Reshape(x, flat) }>
        z = Slice(x, zero, two, zero) }"""
    original = model(text, eight=ints(8), flat=ints(-1), zero=ints(0), two=ints(2))
    same(original, simplified(original), x=floats(rows, 4), flag=np.array(flag))


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_loop_whose_state_grows_keeps_reading_its_size(trips):
    text = """(float[1, 4] x, int64 trips) => (float[?, 4] y, int64[?] sizes) {
        y, sizes = Loop(trips, , x) <body = b (int64 i, bool go, float[?, 4] state)
                => (bool on, float[?, 4] more, int64 size) {
            on = Identity(go) s = Shape(state) size = Gather(s, zero) o = Shape(x) r = Reshape(x, o)
            more = Concat<axis=0>(state, r) }> }"""
    original = model(text, zero=np.int64(0))
    small = simplified(original)
    assert "Reshape" not in all_ops(small.graph)
    same(original, small, x=floats(1, 4), trips=np.array(trips))


def test_work_before_a_loop_stays_outside_it():
    text = """(float[n, 4] x, int64 trips) => (float[n, 4] y) { m = MatMul(x, w)
        y = Loop(trips, , x) <body = b (int64 i, bool go, float[n, 4] state) => (bool on, float[n, 4] more) {
            on = Identity(go) more = Add(m, state) }> }"""
    assert ops(simplified(model(text, w=floats(4, 4)))) == ["MatMul", "Loop"]


def test_a_table_cut_to_the_length_leaves_the_length_plain():
    text = """(float[n] x) => (float[?] y) { s = Shape(x) t = Slice(table, zero, s) y = Add(x, t) }"""
    small = sw.simplify(model(text, table=floats(512), zero=ints(0)), verify=False).to_proto()
    assert small.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "n"


def test_random_ops_are_neither_folded_nor_merged():
    text = """(float[4] x) => (float[4] y) { a = RandomUniformLike(w) b = RandomUniformLike(w)
        c = Dropout(x, half, yes) d = Sub(a, b) y = Add(c, d) }"""
    original = model(text, w=floats(4), half=np.float32(0.5), yes=np.True_)
    assert ops(simplified(original)) == ops(original)


def test_quantized_weights_stay_quantized():
    text = """(float[n, 4] x) => (float[n, 4] y) { q = QuantizeLinear(w, scale) d = DequantizeLinear(q, scale)
        m = MatMul(x, d) a = Add(m, bias) y = Mul(a, scale) }"""
    original = model(text, w=floats(4, 4), bias=floats(4), scale=np.float32(0.1))
    assert ops(simplified(original)) == ops(original)


def test_an_initializer_that_callers_may_override_is_not_folded():
    text = """(float[2, 3] x, int64[2] to, float gain) => (float[?, ?] y) {
        g = Neg(gain) m = Mul(x, g) y = Reshape(m, to) }"""
    original = model(text, to=ints(2, 3), gain=np.float32(-1))
    same(original, simplified(original), x=floats(2, 3), to=ints(3, 2), gain=np.array(5, np.float32))


@pytest.mark.parametrize(
    "body",
    ["w = ConstantOfShape<value=float[1] {2}>(size)", "w = Expand(row, size)", "w = Cast<to=1>(halves)"],
)
def test_folding_never_bloats_the_file(body):
    arrays = {"size": ints(512, 512), "row": floats(512), "halves": floats(512, 512).astype(np.float16)}
    used = {name: array for name, array in arrays.items() if name in body}
    original = model(f"(float[n, 512] x) => (float[n, 512] y) {{ {body} y = MatMul(x, w) }}", **used)
    assert simplified(original).ByteSize() < original.ByteSize() + 200


def test_a_huge_constant_is_never_computed():
    text = """(float[1] x) => (float[1] y) {
        big = ConstantOfShape(size) s = ReduceMax<keepdims=0>(big) y = Add(x, s) }"""
    assert ops(simplified(model(text, size=ints(10**6, 10**6)))) == ["ConstantOfShape", "ReduceMax", "Add"]


def test_equal_weights_are_stored_once():
    w = floats(40, 40)
    other = w.copy()
    other[0, 0] += 1
    text = "(float[n, 40] x) => (float[n, 40] y) { p = MatMul(x, a) q = MatMul(p, b) y = MatMul(q, c) }"
    original = model(text, a=w, b=w, c=other)
    small = simplified(original)
    assert [tensor.name for tensor in small.graph.initializer] == ["a", "c"]
    same(original, small, x=floats(2, 40))


def test_half_precision_stays_and_never_overflows():
    text = "(float16[n, 2] x) => (float16[n, 2] y) { g = Gemm(x, w) y = Mul(g, k) }"
    w = np.float16([[300, 1], [1, 1]])
    fused = simplified(model(text, w=w, k=np.float16(2)))
    assert (ops(fused), fused.graph.initializer[0].data_type) == (["Gemm"], onnx.TensorProto.FLOAT16)
    assert ops(simplified(model(text, w=w, k=np.float16(300)))) == ["Gemm", "Mul"]


def test_folded_weights_are_held_one_at_a_time(tmp_path):
    count, weight = 24, floats(512, 512)
    body = " ".join(
        f"t{i} = Transpose(w{i}) m{i} = MatMul(h{i}, t{i}) h{i + 1} = Mul(m{i}, k)" for i in range(count)
    )
    weights = {f"w{i}": weight + i for i in range(count)}
    original = model(
        f"(float[n, 512] h0) => (float[n, 512] h{count}) {{ {body} }}", k=np.float32(1e-4), **weights
    )
    onnx.save(original, tmp_path / "in.onnx")

    tracemalloc.start()
    sw.simplify(tmp_path / "in.onnx", verify=False).save(tmp_path / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < count * weight.nbytes / 3
    assert ops(onnx.load(tmp_path / "out.onnx")) == ["MatMul"] * count


CONSTANT_NODES = {
    "Div": "y = Div(i, j)",
    "Mod": "y = Mod(i, j)",
    "Cast": "y = Cast<to=6>(a)",
    "Round": "h = Cast<to=1>(i) q = Div(h, two) y = Round(q)",
    "Erf": "y = Erf(a)",
    "Pow": "y = Pow(a, two)",
    "Slice": "y = Slice(a, minus, far, one, minus)",
    "Split": "p, y = Split<axis=1, num_outputs=2>(a)",
    "Pad": 'y = Pad<mode="reflect">(a, pads)',
    "Clip": "y = Clip(a, , two)",
    "Trilu": "y = Trilu<upper=0>(a)",
    "CumSum": "y = CumSum(a, axis)",
    "GatherElements": "y = GatherElements<axis=1>(a, j)",
    "GatherND": "y = GatherND<batch_dims=1>(a, column)",
    "ScatterND": "y = ScatterND(a, order, b)",
    "Gemm": "y = Gemm<transB=1, alpha=0.5>(a, b, two)",
    "Softmax": "y = Softmax<axis=0>(a)",
    "ReduceL2": "y = ReduceL2(a, one)",
    "ReduceMean": "y = ReduceMean<keepdims=0>(a)",
    "NonZero": "y = NonZero(i)",
    "Elu": "y = Elu(a)",
}


@pytest.mark.parametrize("op", CONSTANT_NODES)
def test_a_folded_node_gives_what_onnxruntime_computes(op):
    rng = np.random.default_rng(0)
    arrays = {"a": 3 * floats(12, 13), "b": floats(12, 13, seed=1), "two": np.float32(2), "axis": np.int64(1)}
    arrays |= {"i": rng.integers(-9, 9, (12, 13)), "j": rng.choice([-4, -1, 2, 3], (12, 13))}
    arrays |= {"minus": ints(-2), "far": ints(-99), "one": ints(1), "pads": ints(1, 0, 2, 3)}
    arrays |= {"column": rng.integers(0, 13, (12, 1)), "order": rng.permutation(12).reshape(12, 1)}
    original = model(f"() => (float[] z) {{ {CONSTANT_NODES[op]} z = Cast<to=1>(y) }}", **arrays)
    small = simplified(original)

    assert set(ops(small)) <= {"Identity"}
    assert (op in KERNELS) == (op != "Elu")  # which goes to onnxruntime
    same(original, small)


def test_a_constant_node_that_would_fail_stays():
    text = "(int64[200] x) => (int64[200] y) { q = Div(a, b) y = Add(x, q) }"
    assert ops(simplified(model(text, a=np.arange(200), b=np.arange(200)))) == ["Div", "Add"]


def test_outputs_keep_their_names_when_their_nodes_go():
    text = "(float[n, 2] x) => (float[n, 2] same, float[n, 2] p, float[n, 2] q, int64[1] width) {"
    original = model(text + "same = Identity(x) p = Sin(x) q = Sin(x) width = Shape<start=1>(x) }")
    small, x = simplified(original), floats(3, 2)
    assert [port.name for port in small.graph.output] == ["same", "p", "q", "width"]
    assert_array_equal(run(small, x=x)[3], [2])
    same(original, small, x=x)


def test_the_bytes_do_not_depend_on_the_process(tmp_path):
    onnx.save(model(BRANCHES, one=ints(1)), tmp_path / "in.onnx")
    script = "import sys, shapewright; shapewright.simplify('in.onnx', verify=False).save(sys.argv[1])"
    for seed in "12":
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, seed], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


@pytest.mark.parametrize("keepdims", [0, 1])
def test_long_sequences_become_plain_tensors(keepdims):
    steps = [f"a{i} = SequenceAt(parts, i{i})  s{i + 1} = SequenceInsert(s{i}, a{i})" for i in range(300)]
    original = model(
        f"""(float[300, 2] x) => (float[] y) {{
            parts = SplitToSequence<keepdims={keepdims}>(x)  s0 = SequenceEmpty()  {" ".join(steps)}
            y = ConcatFromSequence<axis=0>(s300) }}""",
        **{f"i{i}": np.int64(-1 - i) for i in range(300)},
    )
    small = simplified(original)
    assert set(ops(small)) == {"Gather", "Concat"}
    same(original, small, x=floats(300, 2))
