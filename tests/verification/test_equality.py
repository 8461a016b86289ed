import sys

import numpy as np
import onnx
import pytest
from support import floats, subject

from shapewright.errors import Mismatch, UsageError
from shapewright.verification import Check, Verification, check_equal, load_sample, sessions

RELU = "(float[n, m] x) => (float[] y) { y = Relu(x) }"


def unary(body, signature="float[n, m] x", out="float[] y", **options):
    return subject(f"({signature}) => ({out}) {{ {body} }}", **options)


def test_equal_models_pass_at_several_sizes_that_differ():
    found = check_equal(subject(RELU), unary("y = Max(x, zero)", "float[a, b] x", zero=np.float32(0)))

    sizes = [tuple(check.sizes.values()) for check in found.checks]
    assert len(set(sizes)) == 3 and all(n != m for n, m in sizes)
    assert found.complete and found.difference == 0 and found.runtime.startswith("onnxruntime")


def test_a_small_wrong_scale_is_named_with_sizes_difference_and_tolerance():
    with pytest.raises(Mismatch, match=r'(?s)"y".* at n=\d+, m=\d+.*largest difference .*, tolerance'):
        check_equal(subject(RELU), unary("r = Relu(x) y = Mul(r, k)", k=np.float32(1.001)))


def test_swapped_axes_are_caught_though_the_shape_is_right():
    turned = unary("y = Transpose(x)")
    poured = unary("t = Transpose(x) s = Shape(t) y = Reshape(x, s)")
    with pytest.raises(Mismatch, match="values differ"):
        check_equal(turned, poured)


def test_a_fault_beside_huge_values_is_caught():
    def masked(scale):
        body = "a = Mul(x, k) y = Where(keep, a, low)"
        constants = {"k": np.float32(scale), "low": np.float32(-3e38), "keep": np.arange(8) < 2}
        return unary(body, "float[n, 8] x", **constants)

    with pytest.raises(Mismatch):
        check_equal(masked(1), masked(1.01))


@pytest.mark.parametrize("kind", ["int64", "bool", "float"])
def test_an_ignored_mask_is_caught_even_in_a_single_row(kind):
    signature = f"float[1, 6] x, {kind}[1, 6] mask"
    with pytest.raises(Mismatch):
        check_equal(
            unary("m = Cast<to = 1>(mask) y = Mul(x, m)", signature), unary("y = Identity(x)", signature)
        )


@pytest.mark.parametrize("wrong", [{"a": "Abs"}, {"b": "Abs"}])
def test_both_branches_of_a_flag_are_run(wrong):
    def branching(a="Relu", b="Neg"):
        body = f"""y = If(c) <then_branch = t () => (float[] p) {{ p = {a}(x) }},
                              else_branch = e () => (float[] q) {{ q = {b}(x) }}>"""
        return unary(body, "float[2, 5] x, bool c")

    with pytest.raises(Mismatch):
        check_equal(branching(), branching(**wrong))


def test_a_static_side_gives_one_size_and_ports_match_by_position():
    found = check_equal(subject(RELU), subject("(float[4, 9] a) => (float[] b) { b = Relu(a) }"))
    assert found.checks and all(check.sizes == {"n": 4, "m": 9} for check in found.checks)


def test_ports_in_another_order_match_by_name():
    body = "{ y = Sub(a, b) z = Neg(a) }"
    ours = subject(f"(float[n] a, float[n] b) => (float[] y, float[] z) {body}")
    assert check_equal(ours, subject(f"(float[n] b, float[n] a) => (float[] z, float[] y) {body}")).complete


@pytest.mark.parametrize(
    "other, message",
    [
        ("(float[n, 5] x) => (float[] y) { y = Relu(x) }", r"float32\[n, 5\]"),
        ("(float[n] x) => (float[] y) { y = Relu(x) }", 'input "x"'),
        ("(double[n, 4] x) => (double[] y) { y = Relu(x) }", "float64"),
        ("(float[n, 4] x, float w) => (float[] y) { y = Mul(x, w) }", "different inputs"),
        ("(float[n, 4] x) => (float[] y, float[] z) { y = Relu(x) z = Neg(x) }", "different outputs"),
        ("(float[n, 4] x) => (double[] y) { y = Cast<to = 11>(x) }", 'output "y"'),
    ],
)
def test_unlike_signatures_say_how(other, message):
    with pytest.raises(Mismatch, match=message):
        check_equal(unary("y = Relu(x)", "float[n, 4] x"), subject(other))


def test_dims_fix_sizes_and_bad_ones_are_usage_errors():
    even = unary("y = Reshape(x, to)", to=np.array([0, -1, 2]))
    assert {check.sizes["m"] for check in check_equal(even, even, dims={"m": 10}).checks} == {10}
    with pytest.raises(UsageError, match="cannot both run at m=9"):
        check_equal(even, even, dims={"m": 9})
    with pytest.raises(UsageError, match="their dims are n, m"):
        check_equal(even, even, dims={"k": 2})


def test_a_result_that_fails_to_load_or_run_is_a_mismatch():
    with pytest.raises(Mismatch, match="does not load"):
        check_equal(subject(RELU), unary("y = local.Mystery(x)", domains=["local"]))
    beyond = "i = Cast<to = 7>(x) j = Add(i, far) y = Gather(table, j)"
    with pytest.raises(Mismatch, match="fails to run at n="):
        check_equal(subject(RELU), unary(beyond, far=np.int64(99), table=floats(3)))


def test_absurd_memory_is_not_attempted():
    huge = unary(
        "big = ConstantOfShape(size) s = ReduceSum(big) y = Add(x, s)", size=np.array([10**7, 10**7])
    )
    assert "400,000 GB" in check_equal(huge, huge).skipped[0]


def test_outputs_that_are_all_nan_are_said_to_prove_little():
    nan = unary("y = Mul(x, k)", k=np.float32("nan"))
    found = check_equal(nan, nan)
    assert not found.complete and found.difference is None and "proves little" in found.notes[0]


def test_a_sample_serves_where_no_valid_inputs_can_be_made():
    picky = unary("a = Mul(x, k) i = Cast<to = 7>(a) y = Gather(t, i)", k=np.float32(1e6), t=floats(3))
    assert "--sample" in check_equal(picky, picky).skipped[0]
    assert check_equal(picky, picky, sample=load_sample({"x": np.zeros((2, 2))}, picky.model)).complete


def test_the_evaluator_stands_in_for_a_missing_onnxruntime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert check_equal(subject(RELU), subject(RELU)).runtime == sessions.REFERENCE
    with pytest.raises(Mismatch):
        check_equal(subject(RELU), unary("y = Abs(x)"))


@pytest.mark.parametrize("kind, ir", [("float", 999), ("bfloat16", 9)])
def test_the_evaluator_takes_what_onnxruntime_cannot(kind, ir):
    if kind == "bfloat16" and onnx.__version__ < "1.19":
        pytest.skip("its evaluator has no arithmetic in bfloat16")

    def of(op):
        return unary(f"y = {op}(x)", f"{kind}[n, 5] x", f"{kind}[] y", ir=ir)

    assert check_equal(of("Neg"), of("Neg")).runtime == sessions.REFERENCE
    with pytest.raises(Mismatch):
        check_equal(of("Neg"), of("Abs"))


def test_one_large_model_is_loaded_at_a_time(monkeypatch):
    monkeypatch.setattr(sessions, "_WHOLE_BYTES", -1)
    live, most = set(), []

    class Counted:
        def __init__(self, *args):
            self.run = real(*args)
            live.add(id(self))
            most.append(len(live))

        def __call__(self, *args):
            return self.run(*args)

        def __del__(self):
            live.discard(id(self))

    real = sessions._load
    monkeypatch.setattr(sessions, "_load", Counted)
    with pytest.raises(Mismatch):
        check_equal(subject(RELU), unary("y = Abs(x)"))
    assert len(most) > 2 and max(most) == 1


def test_progress_names_each_step():
    steps = []
    check_equal(subject(RELU), subject(RELU), dims={"n": 2, "m": 3}, progress=steps.append)
    assert list(dict.fromkeys(steps)) == [
        "loading the original",
        "running the original at n=2, m=3",
        "loading the result",
        "running the result at n=2, m=3",
    ]


def test_records_add_up():
    first = Verification((Check("equal", {"n": 2}, 1e-6),), "a", notes=("note",))
    both = first + Verification((Check("runs", {}, None),), "a", ("why",), ("note",))
    assert (len(both.checks), both.runtime, both.notes, both.difference) == (2, "a", ("note",), 1e-6)
    assert first.complete and not both.complete
    assert str(first.checks[0]) == "equal at n=2: largest difference 1e-06"
