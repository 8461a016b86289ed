"""`export` with an `exporter`. NumPy plays the framework, and each export bakes its sizes."""

import tempfile

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from retargeting.exports import ints, sequence
from support import floats, model, run

import shapewright as sw

INPUTS = {"tokens": [1, "n", 4]}
EXAMPLE = floats(1, 24, 4)


def saving(make, calls=None):
    def exporter(arrays, path):
        if calls is not None:
            calls.append(arrays[0].shape[1])
        onnx.save(make(arrays[0].shape[1]), path)

    return exporter


def mean(x):
    return x.mean(1, keepdims=True)


MEAN = sequence("s = ReduceSum(x, one)  y = Div(s, n)", one=ints(1), n=np.float32)


def assert_same(result, source, *lengths):
    for length in lengths:
        x = floats(1, length, 4, seed=3)
        assert_allclose(run(result, tokens=x)[0], source(x), rtol=1e-4, atol=1e-6)


def assert_stops(result, *lengths):
    for length in lengths:
        assert not all(condition.holds({"n": length}) for condition in result.conditions)
        with pytest.raises(Exception, match="Non-zero status code"):
            run(result, tokens=floats(1, length, 4))


def test_a_baked_number_is_repaired_and_the_summary_says_how():
    calls = []
    result = sw.export(mean, EXAMPLE, inputs=INPUTS, sizes={"n": (5, 200)}, exporter=saving(MEAN, calls))
    assert_same(result, mean, 5, 61, 200)
    assert_stops(result, 4, 201)
    assert len(calls) == 2
    assert "as `n`" in str(result)
    assert "freed from static exports" in str(result)
    compared = {check.sizes["n"] for check in result.report.verification.checks}
    assert {5, 200} <= compared
    assert len(compared - set(calls)) >= 2


def test_a_dynamic_export_that_holds_is_taken_as_it_is():
    calls, dynamic = [], model("(float[1,L,4] x) => (float[1,L,4] y) { y = Tanh(x) }")
    result = sw.export(np.tanh, EXAMPLE, inputs=INPUTS, exporter=saving(lambda _: dynamic, calls))
    assert_same(result, np.tanh, 6, 96)
    assert len(calls) == 1
    assert result.shapes["output"] == result.shapes["tokens"]


def test_a_dynamic_export_with_a_baked_number_is_not_trusted():
    def make(n):
        return model("(float[1,L,4] x) => (y) { y = Mul(x, by) }", by=np.float32(0.37 * n))

    def source(x):
        return x * np.float32(0.37 * x.shape[1])

    assert_same(sw.export(source, EXAMPLE, inputs=INPUTS, exporter=saving(make)), source, 7, 90)


def test_sizes_that_the_source_rejects_become_conditions():
    def source(x):
        assert x.shape[1] % 6 == 0
        assert x.shape[1] <= 66
        return np.tanh(x)

    result = sw.export(source, EXAMPLE, inputs=INPUTS, exporter=saving(sequence("y = Tanh(x)")))
    assert_same(result, source, 6, 18, 66)
    assert_stops(result, 9, 20, 72)


WEIGHT = floats(4, 8)


def branching(x):
    return np.tanh(x @ WEIGHT) if x.shape[1] > 10 else -(x @ WEIGHT)


def branching_export(n):
    return sequence(f"m = MatMul(x, w)  y = {'Tanh' if n > 10 else 'Neg'}(m)", w=WEIGHT)(n)


def test_the_two_sides_of_a_python_branch_are_joined_and_share_their_weights():
    result = sw.export(branching, EXAMPLE, inputs=INPUTS, exporter=saving(branching_export))
    assert_same(result, branching, 6, 9, 10, 11, 96)
    assert "n <= 10" in str(result)
    proto = result.to_proto()
    onnx.checker.check_model(proto, full_check=True)
    assert proto.SerializeToString().count(WEIGHT.tobytes()) == 1
    assert_same(sw.reshape(result, dims={"n": 7}), branching, 7)


def test_a_branch_that_cannot_be_exported_becomes_a_condition_at_its_boundary():
    def make(n):
        assert n > 10
        return branching_export(n)

    result = sw.export(branching, EXAMPLE, inputs=INPUTS, exporter=saving(make))
    assert_same(result, branching, 11, 96)
    assert_stops(result, 10)
    assert "another path" in str(result)


def test_a_few_sizes_with_no_formula_get_a_graph_each():
    def source(x):
        return x + floats(x.shape[1], 4, seed=x.shape[1])

    make = sequence("y = Add(x, table)", table=lambda n: floats(n, 4, seed=n))
    result = sw.export(source, EXAMPLE, inputs=INPUTS, sizes={"n": (22, 25)}, exporter=saving(make))
    assert_same(result, source, 22, 23, 24, 25)
    assert_stops(result, 21, 26)


def test_an_export_that_differs_from_the_source_is_refused():
    with pytest.raises(sw.Refusal, match="differs from the source"):
        sw.export(np.tanh, EXAMPLE, inputs=INPUTS, exporter=saving(sequence("y = Sigmoid(x)")))


def test_a_failing_exporter_is_quoted_in_short_and_leaves_no_file(tmp_path, monkeypatch):
    def exporter(_, path):
        onnx.save(MEAN(3), path)
        raise RuntimeError("no rule for erfinv\n" + "advice\n" * 99)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(sw.Refusal, match="no rule for erfinv") as caught:
        sw.export(mean, EXAMPLE, inputs=INPUTS, exporter=exporter)
    assert "advice" not in str(caught.value)
    assert list(tmp_path.iterdir()) == []


def test_weights_in_a_file_of_their_own_outlive_the_export():
    weight = floats(4, 600)

    def exporter(arrays, path):
        made = sequence("y = MatMul(x, weight)", weight=weight)(arrays[0].shape[1])
        onnx.save(made, path, save_as_external_data=True)

    result = sw.export(lambda x: x @ weight, EXAMPLE, inputs=INPUTS, exporter=exporter)
    assert_same(result, lambda x: x @ weight, 9)


def test_the_result_can_be_pinned_and_progress_is_shown():
    lines = []
    result = sw.export(mean, EXAMPLE, inputs=INPUTS, exporter=saving(MEAN), progress=lines.append)
    assert_same(sw.reshape(result, dims={"n": 40}), mean, 40)
    assert any(line.startswith("exporting at n=") for line in lines)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"exporter": None}, "needs `exporter`"),
        ({"inputs": None}, "names no dim"),
        ({"inputs": {"tokens": [1, "n"]}}, "3 dims"),
        ({"sizes": {"m": (1, 9)}}, 'no dim named "m"'),
        ({"sizes": {"n": (9, 1)}}, "no range"),
        ({"sizes": {"n": 64}}, "no range"),
        ({"opset": 18}, "opset"),
        ({"kwargs": {"axis": 1}}, "fails on the examples"),
        ({"exporter": lambda arrays, path: None}, "wrote no file"),
    ],
)
def test_a_wrong_call_names_its_cause(options, cause):
    with pytest.raises(sw.UsageError, match=cause):
        sw.export(mean, EXAMPLE, **{"inputs": INPUTS, "exporter": saving(MEAN), **options})


def test_a_search_that_takes_too_long_is_refused(monkeypatch):
    monkeypatch.setattr("shapewright.exporting.budget.SECONDS", 0)
    monkeypatch.setattr("shapewright.exporting.budget._EXPORTS", 0)
    calls = []
    with pytest.raises(sw.Refusal, match="was not tried"):
        sw.export(mean, EXAMPLE, inputs=INPUTS, exporter=saving(MEAN, calls))
    assert len(calls) == 1
