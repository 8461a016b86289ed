"""Each dialect against the answers of its own framework, and Reshape as a value."""

import copy
import doctest
import json
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shapewright.dialects import EntryError, Reshape
from shapewright.dims import Facts, symbol
from shapewright.errors import Refusal, ShapeError, TooComplex, UsageError

VECTORS = [json.loads(line) for line in Path(__file__).with_name("vectors.jsonl").read_text().splitlines()]
NPX, LEGACY, V0, V1 = "mxnet-npx", "mxnet-legacy", "ngraph-v0", "ngraph-v1"
b = symbol("b")


def outcome(op, shape):
    try:
        return list(op.infer(shape))
    except ShapeError:
        return None


def test_every_vector_gives_its_frameworks_answer():
    assert len(VECTORS) == 2000
    for case in VECTORS:
        op = Reshape(case["pattern"], dialect=case["dialect"], **case["options"])
        assert outcome(op, case["shape"]) == case["result"], case


def test_every_vector_reshapes_an_array_as_numpy_does():
    for case in VECTORS:
        op = Reshape(case["pattern"], dialect=case["dialect"], **case["options"])
        x = np.arange(np.prod(case["shape"], dtype=int)).reshape(case["shape"])
        if case["result"] is None:
            with pytest.raises(ShapeError):
                op(x)
            continue
        expected = (x.transpose(op.options["input_order"]) if op.is_transpose else x).reshape(case["result"])
        for y in op(x), op(x):
            assert y.shape == expected.shape and (y == expected).all(), case
            assert np.may_share_memory(x, y) == np.may_share_memory(x, expected), case


@pytest.mark.parametrize(
    ("dialect", "options", "shape", "pattern", "result"),
    [
        ("numpy", {}, [0, 3], [-1, 7], [0, 7]),
        ("numpy", {}, [2, 3], [-2, 3], None),
        ("numpy", {}, [1, 1], [], []),
        ("onnx", {}, [0, 3, 4], [0, -1], None),
        ("onnx", {}, [0, 3, 4], [0, 12], [0, 12]),
        ("onnx", {}, [0, 3, 4], [-1, 12], [0, 12]),
        ("onnx", {"allowzero": True}, [0, 3, 4], [0, -1], None),
        (V1, {"special_zero": True}, [0, 3, 4], [0, -1], [0, 12]),
        (V1, {"special_zero": True}, [0, 3, 4], [0, 5, -1], None),
        (V1, {"special_zero": True}, [2, 3], [0, 5], None),
        (V1, {"special_zero": False}, [0, 3], [-1, 0], [1, 0]),
        (V1, {"special_zero": False}, [2, 3], [-1, 0], None),
        (V0, {"input_order": []}, [], [1], [1]),
        (V0, {"input_order": []}, [1], [1], None),
        ("loco", {}, [2, 3], [7], None),
        ("loco", {}, [0, 3], [0], None),
        (NPX, {}, [6, 4], [-6, -1, 3, -1], None),
        (NPX, {}, [0, 4], [-6, 0, -1, 4], None),
        (NPX, {"reverse": True}, [4, 6], [-2, 2, 3, -6], [4, 2, 3]),
        (NPX, {"reverse": True}, [4, 6], [-2, -6, 2, 3], None),
        (LEGACY, {}, [2, 3, 4], [-1, 0], [8, 3]),
        (LEGACY, {}, [10, 5, 4], [-1, 0], [40, 5]),
        (LEGACY, {"reverse": True}, [10, 5, 4], [-1, 0], [50, 4]),
        (LEGACY, {}, [6, 4], [-4, 2, 3, -1], [2, 3, 4]),
        (LEGACY, {}, [6, 4, 5], [-4, 2, 3, -1, 1], [2, 3, 20, 1]),
        (LEGACY, {}, [6, 4], [-4, -1, 3, -1], [2, 3, 4]),
        (LEGACY, {}, [2, 3, 4], [-2, -1], [2, 3, 4, 1]),
        (LEGACY, {}, [2, 3], [-1, 4], None),
        (LEGACY, {}, [0, 4], [-4, 0, -1, 4], None),
        (LEGACY, {}, [0, 4], [0, -1], None),
        (LEGACY, {}, [], [-3], None),
    ],
)
def test_upstream_quirks_follow_the_documented_rule(dialect, options, shape, pattern, result):
    assert outcome(Reshape(pattern, dialect, **options), shape) == result


def test_elements_keep_their_order_after_the_input_order():
    op = Reshape([6], V0, input_order=[1, 0])
    assert op.is_transpose and not Reshape([6], V0, input_order=[0, 1]).is_transpose
    assert op([[0, 1, 2], [3, 4, 5]]).tolist() == [0, 3, 1, 4, 2, 5]
    x = np.arange(16).reshape(2, 2, 2, 2)
    assert Reshape([4, 4], "loco")(x)[0, 2] == x[0, 0, 1, 0]


@pytest.mark.parametrize(
    ("op", "shape", "result", "conditions"),
    [
        (Reshape([0, -1], "onnx"), ["B", 3, 4], "(B, 12)", ["B >= 1"]),
        (Reshape([-1, 4], "onnx"), ["B", 3, 4], "(3*B, 4)", []),
        (Reshape([2, 12], "onnx"), ["B", 3, 4], "(2, 12)", ["B == 2"]),
        (Reshape([0, -1], V1, special_zero=True), [None, 3, "?"], "(axis_0, 3*axis_2)", []),
        (Reshape([-2, -5], NPX), ["b", "past + seq", 4], "(b, 4*past + 4*seq)", []),
        (Reshape([-3, -6, -1, 4], NPX), ["b", "n"], "(n//4, 4)", ["b == 1", "n % 4 == 0"]),
        (Reshape(["n", -1]), ["b"], "(n, b//n)", ["n >= 1", "b % n == 0"]),
        (Reshape([4, 4], "loco"), ["b", 8], "(4, 4)", ["b == 2"]),
    ],
)
def test_symbols_carry_through_with_their_conditions(op, shape, result, conditions):
    inferred = pickle.loads(pickle.dumps(op.infer(shape)))
    assert (str(inferred), list(map(str, inferred.conditions))) == (result, conditions)


@pytest.mark.parametrize(
    ("op", "shape"),
    [(Reshape([3]), ["b", 2]), (Reshape(["b"], "loco"), ["b"]), (Reshape([-3], NPX), ["b + 2"])],
)
def test_a_pattern_that_no_sizes_can_meet_is_an_error(op, shape):
    with pytest.raises(ShapeError):
        op.infer(shape)


@pytest.mark.parametrize(
    ("op", "shape", "entry", "meaning"),
    [
        (Reshape([2, -3, -1], NPX), [2, 3, 4], 1, "in mxnet-npx, -3 drops an input axis of size 1"),
        (Reshape([2, 3, -3], LEGACY), [2, 3, 4], 2, "in mxnet-legacy, -3 multiplies two input sizes"),
        (Reshape([12, 1, 0], "onnx"), [3, 4], 2, "in onnx, 0 copies one input size"),
        (Reshape([-1, 5], "onnx"), [3, 4], 0, "-1 stands for the size"),
        (Reshape([-1, -1]), [3, 4], 1, "-1 stands for the size"),
        (Reshape([3, -2], "onnx"), [3, 4], 1, "its codes are 0, -1"),
        (Reshape([12, -1], "loco"), [3, 4], 1, "it has no codes"),
        (Reshape([-6, 3, -2], NPX), [12], 2, "-6 splits"),
        (Reshape([-5, 3, -4], LEGACY, reverse=True), [12], 0, "with reverse, -4 splits"),
    ],
)
def test_an_error_points_at_the_entry_and_says_what_it_means(op, shape, entry, meaning):
    with pytest.raises(EntryError) as raised:
        op.infer(shape)
    pattern, pointer, explanation = raised.value.details
    assert raised.value.entry == entry and str(shape) in raised.value.message
    assert pattern == str(list(op.pattern)) and meaning in explanation
    assert pattern[pointer.index("^") : len(pointer)] == str(op.pattern[entry])
    assert pattern[: pointer.index("^")].count(",") == entry


def test_a_wrong_count_explains_a_zero():
    with pytest.raises(ShapeError, match="0 is the size 0"):
        Reshape([0, 12], "onnx", allowzero=True).infer([2, 3, 4])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Reshape([1], "torch"), "no dialect 'torch'"),
        (lambda: Reshape([1], V1), "special_zero"),
        (lambda: Reshape([1], "onnx", reverse=True), "no option reverse"),
        (lambda: Reshape([1], "onnx", allowzero="no"), "True or False"),
        (lambda: Reshape([1], V0, input_order=["a"]), "axis numbers"),
        (lambda: Reshape([1.5]), "1.5"),
        (lambda: Reshape([True]), "True"),
        (lambda: Reshape(None), "None"),
        (lambda: Reshape("2,3"), "must be a list"),
        (lambda: Reshape(np.ones((2, 2), int)), "neither a whole number"),
        (lambda: Reshape([1]).infer(np.array(1)), "must be a list"),
        (lambda: Reshape([1]).infer([-1, 3]), "negative size"),
        (lambda: Reshape(["n", -1])(np.ones(4)), "n has no value"),
        (lambda: Reshape([1]).to(V0, input_order=[0]), "no input_order"),
    ],
)
def test_a_wrong_call_names_its_cause(call, cause):
    with pytest.raises(UsageError, match=cause):
        call()


def test_an_endless_pattern_is_refused():
    with pytest.raises(TooComplex):
        Reshape(iter(int, 1))


def test_spellings_of_one_reshape_are_one_value():
    op = Reshape([0, -1], "onnx")
    same = {op, Reshape(np.array([0, -1]), "onnx", allowzero=0), Reshape(("0", np.int32(-1)), dialect="onnx")}
    assert len(same) == 1 and Reshape(-1) == Reshape([-1])
    assert op not in (Reshape([0, -1], LEGACY), Reshape([0, -1], "onnx", allowzero=True), (0, -1))


@pytest.mark.parametrize(
    "op",
    [Reshape(["2*b", -1]), Reshape([6], V0, input_order=[1, 0]), Reshape([0], V1, special_zero=False)],
)
def test_a_reshape_prints_pickles_and_never_changes(op):
    assert eval(repr(op)) == pickle.loads(pickle.dumps(op)) == copy.deepcopy(op) == op
    with pytest.raises(AttributeError):
        op.pattern = ()
    with pytest.raises(AttributeError):
        del op.dialect
    with pytest.raises(TypeError):
        op.options["reverse"] = True


class StandardArray:
    """Has only what the Array API standard promises, and hides the sizes of `lazy` axes."""

    def __init__(self, values, lazy=()):
        self.values = values
        self.shape = tuple(None if axis in lazy else size for axis, size in enumerate(values.shape))

    def __array_namespace__(self):
        return SimpleNamespace(
            reshape=lambda x, shape: StandardArray(x.values.reshape(shape)),
            permute_dims=lambda x, axes: StandardArray(x.values.transpose(axes)),
        )


def test_an_array_api_array_is_reshaped_by_its_own_library():
    x = np.arange(24).reshape(2, 3, 4)
    assert_array_equal(Reshape([24], V0, input_order=[2, 1, 0])(StandardArray(x)).values, x.T.ravel())
    assert_array_equal(Reshape([-2, -5], NPX)(StandardArray(x, lazy=[0])).values, x.reshape(2, 12))
    with pytest.raises(Refusal, match="only one size"):
        Reshape([-2, -5], NPX)(StandardArray(x, lazy=[0, 1]))


def test_a_subclass_keeps_its_type():
    masked = np.ma.masked_less(np.arange(6), 2)
    assert Reshape([-1, 3])(masked).mask.tolist() == [[True, True, False], [False] * 3]


def test_a_traced_array_gets_dims_and_its_facts_get_the_conditions():
    traced = SimpleNamespace(shape=(SimpleNamespace(dim=b), 6), facts=Facts(), reshape=lambda dims: dims)
    assert Reshape([-6, -1, 2, -2], NPX)(traced) == (b // 2, 2, 6)
    assert [str(condition) for condition in traced.facts.conditions.values()] == ["b % 2 == 0"]
    assert Reshape([traced.shape[0], 2, 3])(traced) == (b, 2, 3)


def test_importing_it_leaves_onnx_alone():
    code = "import sys, shapewright.dialects; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_manuals_examples_run():
    failed, attempted = doctest.testfile(str(Path(__file__).parents[2] / "docs/dialects.md"), False)
    assert attempted and not failed
