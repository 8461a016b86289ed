"""Other exports and samples settle what one file leaves open. An export at a new size is the oracle."""

import re

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from retargeting.exports import export, image, ints, sequence
from support import floats, model, run

import shapewright as sw

SEQ, IMAGE = {"x": [1, "n", 4]}, {"x": [1, 2, "h", "w"]}
f32 = np.float32


def assert_equal_at(result, make, *sizes):
    shape = (1, *sizes, 4) if len(sizes) == 1 else (1, 2, *sizes)
    x = abs(floats(*shape)) - 0.6
    for actual, expected in zip(run(result, x=x), run(make(*sizes), x=x), strict=True):
        assert actual.shape == expected.shape
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def assert_equal_or_stopped(result, make, size):
    if all(condition.holds({"n": size}) for condition in result.conditions):
        assert_equal_at(result, make, size)
    else:
        with pytest.raises(Exception, match="shapewright requires"):
            run(result, x=floats(1, size, 4))


def freed(make, baked, *others, **options):
    return sw.reshape(make(baked), SEQ, reference=[make(size) for size in others], **options)


def operated(op, number):
    return sequence(f"y = {op}(x, number)", number=lambda n: f32(number(n)))


def summed(op, number):
    body = f"z = Greater(x, zero)  votes = Cast<to=1>(z)  s = ReduceSum(votes, one)  y = {op}(s, number)"
    return sequence(body, zero=f32(0), one=ints(1), number=lambda n: f32(number(n)))


def cut(end, step=lambda n: 1):
    body = "y = Slice(x, zero, end, one, by)"
    return sequence(body, zero=ints(0), one=ints(1), end=lambda n: ints(end(n)), by=lambda n: ints(step(n)))


def pooled(window, stride):
    body = "t = Transpose<perm=[0,2,1]>(x)  y = MaxPool<kernel_shape=[{}], strides=[{}]>(t)"
    return lambda n: sequence(body.format(window(n), stride(n)))(n)


MEAN = sequence("s = ReduceSum(x, one)  y = Div(s, n)", one=ints(1), n=f32)
FITTED = {
    "Bessel's correction": operated("Mul", lambda n: n / (n - 1)),
    "a binary logarithm": operated("Mul", np.log2),
    "a logarithm to the trained length": operated("Mul", lambda n: np.log(n) / np.log(512)),
    "the norm of a DCT": operated("Mul", lambda n: (2 / n) ** 0.5),
    "label smoothing": operated("Add", lambda n: 0.1 / n),
    "the number of elements": operated("Div", lambda n: 4 * n),
    "a geometric mean": operated("Pow", lambda n: 1 / n),
    "a vote": summed("Greater", lambda n: 0.4 * n),
    "a factor that looks typed": operated("Mul", lambda n: n * 0.37),
    "a scale for each channel": sequence("y = Mul(x, by)", by=lambda n: f32([1, n, 3, 1 / n])),
    "the same scale for each channel": sequence("y = Mul(x, by)", by=lambda n: np.full(4, 0.3 * n, f32)),
    "a roll by a quarter": sequence("y = Gather<axis=1>(x, at)", at=lambda n: (np.arange(n) + n // 4) % n),
    "the first quarter": cut(lambda n: n // 4),
    "padding by a quarter": sequence("y = Pad(x, pads)", pads=lambda n: ints(0, n // 4, 0, 0, n // 4, 0)),
    "a spread to twice the length": sequence(
        "m = ReduceMax(x, one)  y = Expand(m, to)", one=ints(1), to=lambda n: ints(1, 2 * n, 4)
    ),
    "one cut follows and one stays": sequence(
        "a = Slice(x, zero, quarter, one)  b = Slice(x, zero, five, one)  y = Concat<axis=1>(a, b)",
        zero=ints(0),
        one=ints(1),
        five=ints(5),
        quarter=lambda n: ints(n // 4),
    ),
}
UNFITTED = {
    "eight evenly spaced frames": cut(lambda n: 2**62, lambda n: n // 8),
    "a length penalty": summed("Div", lambda n: ((5 + n) / 6) ** 0.6),
    "a moving maximum over half": pooled(lambda n: n // 2, lambda n: 1),
    "six maxima": pooled(lambda n: n // 6, lambda n: n // 6),
    "a slope in an attribute": lambda n: sequence(f"y = LeakyRelu<alpha={1 / n}>(x)")(n),
}


@pytest.mark.parametrize("name", FITTED)
def test_three_exports_give_a_derived_number_its_formula(name):
    result = freed(FITTED[name], 24, 37, 59)
    for size in 16, 30, 71:
        assert_equal_at(result, FITTED[name], size)
    assert "guess" not in [decision.grade for decision in result.report.decisions]


@pytest.mark.parametrize("name", UNFITTED)
def test_a_number_that_cannot_be_computed_is_refused_with_its_node(name):
    with pytest.raises(sw.Refusal) as caught:
        freed(UNFITTED[name], 24, 37, 59)
    assert '"y"' in caught.value.node


def test_a_number_that_outputs_hardly_show_is_still_taken_from_the_reference():
    make, x = FITTED["a vote"], (np.arange(48)[None, :, None] < [5, 14, 19, 20]).astype(f32)
    assert run(freed(make, 24, 48), x=x)[0].tolist() == run(make(48), x=x)[0].tolist()


def test_the_export_that_is_kept_back_rejects_a_fit():
    make = operated("Mul", lambda n: (n + 0.1) / 37)
    with pytest.raises(sw.Refusal, match="--reference"):
        freed(make, 24, 37, 59)
    assert_equal_at(freed(make, 24, 37, 59, 80), make, 13)


def test_where_fits_part_the_result_is_held_and_the_export_that_settles_it_is_named():
    make = cut(lambda n: n // 2 + 1)
    result = freed(make, 40, 50)
    for size in 30, 31:
        assert_equal_or_stopped(result, make, size)
    named = int(re.search(r"--reference at n=(\d+)", str(result))[1])
    assert_equal_at(freed(make, 40, 50, named), make, 31)


def test_equal_values_confirm_no_constant_if_a_formula_gives_them_too():
    with pytest.raises(sw.Refusal, match="--reference at n="):
        freed(cut(lambda n: n // 4), 16, 18)


def test_a_square_reference_does_not_tell_height_from_width():
    make = image("y = Div(x, by)", by=lambda h, w: f32(w))
    held = sw.reshape(make(8, 8), IMAGE, reference=make(12, 12))
    assert not all(condition.holds({"h": 5, "w": 7}) for condition in held.conditions)
    assert_equal_at(sw.reshape(make(8, 8), IMAGE, reference=make(12, 10)), make, 5, 7)


def test_a_constant_that_only_the_square_export_shares_is_read_for_each_use():
    def make(h, w):
        second = "first" if h == w else "second"
        return export(
            (1, 2, h, w), f"a = Div(x, first)  y = Add(a, {second})", {"first": f32(h), "second": f32(w)}
        )

    assert_equal_at(sw.reshape(make(8, 8), IMAGE, reference=make(12, 10)), make, 5, 7)


def test_operands_may_be_swapped_and_idle_nodes_added():
    other = sequence(
        "i = Identity(x)  r = Relu(i)  c = Cast<to=1>(r)  y = Mul(by, c)", by=lambda n: f32(0.37 * n)
    )
    make = sequence("r = Relu(x)  y = Mul(r, by)", by=lambda n: f32(0.37 * n))
    assert_equal_at(sw.reshape(make(24), SEQ, reference=other(37)), make, 9)


def test_a_number_inside_a_branch_is_fitted():
    make = sequence(
        """top = ReduceMax<keepdims=0>(x)  c = Greater(top, zero)
           y = If(c) <then_branch = a () => (float[] p) { p = Mul(x, by) },
                      else_branch = b () => (float[] q) { q = Neg(x) }>""",
        zero=f32(0),
        by=lambda n: f32(0.37 * n),
    )
    assert_equal_at(freed(make, 24, 37), make, 9)


def padded_if_odd(n):
    body = "t = Transpose<perm=[0,2,1]>({})  y = MaxPool<kernel_shape=[2], strides=[2]>(t)"
    if n % 2:
        return sequence("p = Pad(x, pads)  " + body.format("p"), pads=ints(0, 0, 0, 0, 1, 0))(n)
    return sequence(body.format("x"))(n)


def test_the_result_is_built_on_a_reference_that_has_a_node_which_the_model_lacks():
    own = padded_if_odd(24)
    own.graph.output[0].name = own.graph.node[-1].output[0] = "pooled"
    onnx.helper.set_model_props(own, {"author": "someone"})
    result = sw.reshape(own, SEQ, reference=[padded_if_odd(37), padded_if_odd(58), padded_if_odd(63)])
    for size in 10, 13:
        assert_equal_at(result, padded_if_odd, size)
    proto = result.to_proto()
    assert [port.name for port in proto.graph.output] == ["pooled"]
    assert ("author", "someone") in [(entry.key, entry.value) for entry in proto.metadata_props]


def test_a_mismatch_names_the_reference_and_the_place_where_the_graphs_part():
    def make(n):
        body = f"a = MatMul(x, first)  b = {'Relu' if n < 30 else 'Tanh'}(a)  y = MatMul(b, second)"
        return sequence(body, first=floats(4, 4), second=floats(4, 4, seed=1))(n)

    with pytest.raises(sw.Mismatch, match="differs from the reference") as caught:
        freed(make, 24, 37)
    assert 'Relu "b" here, but Tanh "b" there' in str(caught.value)


@pytest.mark.parametrize("columns", [4, 64])
def test_a_length_that_was_folded_into_a_weight_is_named(columns):
    make = sequence("y = MatMul(x, weight)", weight=lambda n: floats(4, columns) / n)
    with pytest.raises(sw.Mismatch, match='"weight" of MatMul "y" differs in the reference'):
        freed(make, 12, 18)


def test_weights_may_differ_by_rounding():
    make = sequence("y = MatMul(x, weight)", weight=lambda n: floats(4, 64) * n / n)
    assert_equal_at(freed(make, 12, 19), make, 5)


def test_an_export_that_contradicts_the_shapes_is_an_error():
    make = sequence("y = Reshape(x, to)", to=lambda n: ints(n, 4) if n < 30 else ints(2 * n, 2))
    with pytest.raises(sw.Refusal, match="in the reference at n=37") as caught:
        freed(make, 24, 37)
    assert caught.value.node == 'Reshape "y"'


def test_a_dynamic_reference_settles_a_guess():
    dynamic = model("(float[1,n,4] x) => (float[1,1,4] y) { y = ReduceMean(x, one) }", one=ints(1))
    assert_equal_at(sw.reshape(MEAN(20), SEQ, reference=dynamic), MEAN, 33)


def sample_of(make, size):
    x = floats(1, size, 4)
    return {"x": x, "y": run(make(size), x=x)[0]}


@pytest.mark.parametrize("end", [lambda n: 4, lambda n: n // 4, lambda n: n - 12])
def test_a_sample_picks_among_the_candidates(end):
    assert_equal_at(sw.reshape(cut(end)(16), SEQ, sample=sample_of(cut(end), 29)), cut(end), 42)


def test_a_sample_that_every_rival_would_match_confirms_nothing():
    make = cut(lambda n: n // 4)
    with pytest.raises(sw.Refusal, match="--reference at n="):
        sw.reshape(make(16), SEQ, sample=sample_of(make, 18))
    assert_equal_at(sw.reshape(make(16), SEQ, sample=[sample_of(make, 18), sample_of(make, 29)]), make, 42)


def test_a_sample_whose_outputs_hide_the_number_confirms_nothing():
    make = sequence("s = ReduceSum(x, one)  d = Div(s, n)  y = ArgMax<axis=2>(d)", one=ints(1), n=f32)
    with pytest.raises(sw.Refusal, match="matched either way"):
        sw.reshape(make(20), SEQ, sample=sample_of(make, 33))


def test_a_reference_at_the_same_width_settles_nothing_about_the_width():
    make = image("y = Div(x, by)", by=lambda h, w: f32(w))
    with pytest.raises(sw.Refusal, match="`w`"):
        sw.reshape(make(8, 11), IMAGE, reference=make(12, 11))


def test_a_sample_that_the_result_cannot_take_is_refused():
    source = model("(float[1,n,4] x) => (float[1,n,4] y) { y = Relu(x) }")
    with pytest.raises(sw.Refusal, match="the sample"):
        sw.reshape(source, "1,20,4", sample={"x": floats(1, 33, 4), "y": floats(1, 33, 4)})


def test_a_reference_with_other_inputs_is_a_wrong_call():
    other = model("(float[1,9,4] x, float[1] z) => (y) { y = Add(x, z) }")
    with pytest.raises(sw.UsageError, match="2 inputs"):
        sw.reshape(MEAN(20), SEQ, reference=other)


def test_a_table_is_compared_in_the_rows_that_no_run_reads():
    def table(n):
        rows = np.arange(n, dtype=f32)[:, None]
        return rows + (100 if n > 30 else 0) * (rows > 20)

    make = sequence("a = Add(x, table)  y = ReduceMin(a, one)", table=table, one=ints(1))
    with pytest.raises(sw.Mismatch, match='the table of Add "a"'):
        freed(make, 24, 37)
