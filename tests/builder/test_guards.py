"""A model stops outside its conditions in every runtime, and the file states them as text."""

import ast
import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import floats, model, ops, run

import shapewright as sw
from shapewright import inference, onnx_file
from shapewright.builder import CONDITIONS_KEY, lift_guards, place_guards
from shapewright.dims import Condition, at_most, equal, multiple, symbol, unequal

a, b = symbol("a"), symbol("b")
RELEASED = Path(__file__).with_name("released")

CONDITIONS = [
    [[at_most(a, 3)]],
    [[multiple(a, 2)], [multiple(b, 3)]],
    [[at_most(a, 4)], [at_most(a + b, 6)]],
    [[equal(a, b)]],
    [[unequal(a, b)], [at_most(2, b)]],
    [[at_most(a, 2), equal(a, 2 * b)], [unequal(b, 4)]],
]


def guarded(conditions, opset):
    loaded = onnx_file.load(model("(float[a,b] x) => (float[a,b] y) { y = Neg(x) }", opset))
    place_guards(inference.infer(loaded), conditions)
    return loaded


def metadata(proto):
    return {entry.key: entry.value for entry in proto.metadata_props}


@pytest.mark.parametrize("opset", [7, 9, 11, 18])
@pytest.mark.parametrize("options", CONDITIONS)
def test_a_guard_fails_just_outside_its_conditions_and_inference_finds_them(options, opset):
    conditions = [Condition(tuple(relations)) for relations in options]
    loaded = guarded(conditions, opset)
    proto = onnx_file.to_proto(loaded)
    found = sw.infer(proto).conditions
    for sizes in itertools.product(range(1, 7), repeat=2):
        x, named = floats(*sizes), dict(zip("ab", sizes))
        holds = all(condition.holds(named) for condition in conditions)
        assert all(condition.holds(named) for condition in found) == holds
        if holds:
            assert_array_equal(run(proto, x=x)[0], -x)
        else:
            with pytest.raises(Exception, match="shapewright requires"):
                run(proto, x=x)
    lift_guards(loaded)
    assert ops(onnx_file.to_proto(loaded)) == ["Neg"]


def in_openvino(proto, folder):
    """Asynchronous, since a plain call on one thread swallows every error."""
    openvino = pytest.importorskip("openvino")
    onnx.save(proto, folder / "m.onnx")
    compiled = openvino.Core().compile_model(folder / "m.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request = compiled.create_infer_request()

    def call(x):
        request.start_async([x])
        request.wait()
        return request.get_output_tensor().data.copy()

    return call


def after_onnxsim(proto, _):
    simplified, _ = pytest.importorskip("onnxsim").simplify(proto)
    return lambda x: run(simplified, x=x)[0]


def after_onnxslim(proto, _):
    slimmed = pytest.importorskip("onnxslim").slim(proto)
    return lambda x: run(slimmed, x=x)[0]


@pytest.mark.parametrize("tool", [in_openvino, after_onnxsim, after_onnxslim])
@pytest.mark.parametrize("opset", [8, 17])
@pytest.mark.parametrize(("relation", "bad"), [(at_most(a, 4), 5), (multiple(a, 2), 1), (equal(a, 4), 3)])
def test_a_guard_on_the_only_variable_dim_holds_in_other_tools(relation, bad, opset, tool, tmp_path):
    source = model("(float[1,1,a] x) => (float[1,2,a] y) { y = Conv(x, w) }", opset, w=floats(2, 1, 1))
    loaded = onnx_file.load(source)
    place_guards(inference.infer(loaded), [Condition((relation,))])
    loaded.states_symbols = False
    call = tool(onnx_file.to_proto(loaded), tmp_path)
    assert_allclose(call(floats(1, 1, 4)), run(source, x=floats(1, 1, 4))[0], atol=1e-5)
    with pytest.raises(Exception):  # noqa: B017  each runtime has its own
        call(floats(1, 1, bad))


def positions():
    return model(
        """(float[1,n,4] x) => (float[1,n,4] y) {
            s = Shape(x)  n = Gather(s, one)  at = Range(zero, n, one)  p = Gather(table, at)
            y = Add(x, p) }""",
        zero=0, one=1, table=floats(8, 4),
    )  # fmt: skip


def test_the_end_of_a_table_is_guarded_since_openvino_reads_past_it(tmp_path):
    call = in_openvino(sw.reshape(positions(), batch=True).to_proto(), tmp_path)
    assert call(floats(2, 8, 4)).shape == (2, 8, 4)
    with pytest.raises(Exception):  # noqa: B017
        call(floats(2, 9, 4))


def test_a_condition_is_guarded_when_simplifying_removes_the_node_that_enforced_it():
    source = model(
        "(float[n] x) => (float[n] y) { p = Reshape(x, pairs)  q = Reshape(p, flat)  y = Neg(q) }",
        pairs=[-1, 2], flat=[-1],
    )  # fmt: skip
    onnx.helper.set_model_props(source, {CONDITIONS_KEY: "n % 2 == 0"})
    with pytest.raises(Exception, match="shapewright requires n % 2 == 0"):
        run(sw.simplify(source), x=floats(3))


@pytest.mark.parametrize("name", ["n", "print('hello')", "batch size", "batch-size", "class", "max", "a.b"])
def test_conditions_outlive_their_guards_and_a_name_stays_text(name):
    source = model("(float[n] x) => (float[n] y) { y = Neg(x) }")
    source.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    loaded = onnx_file.load(source)
    loaded.metadata[CONDITIONS_KEY] = ""
    place_guards(inference.infer(loaded), [Condition((multiple(symbol(name), 4),))])

    bare = sw.simplify(onnx_file.to_proto(loaded), skip="guards").to_proto()

    text = metadata(bare)[CONDITIONS_KEY]
    assert text == ("n % 4 == 0" if name == "n" else f"(dims[{name!r}]) % 4 == 0") and ast.parse(text)
    assert ops(bare) == ["Neg"]
    with pytest.raises(Exception, match="shapewright requires"):
        run(sw.simplify(bare), x=floats(5))
    with pytest.raises(sw.Refusal):
        sw.reshape(bare, {"x": [5]})


@pytest.mark.parametrize("text", ["__import__('os')", "n >", "(" * 500, "n // 0 == 1", "other <= 3"])
def test_recorded_conditions_that_are_not_ours_are_left_unread(text):
    source = model("(float[n] x) => (float[n] y) { y = Neg(x) }")
    onnx.helper.set_model_props(source, {CONDITIONS_KEY: text})
    assert ops(sw.simplify(source)) == ["Neg"]


@pytest.mark.parametrize(("name", "bad"), [("remainder.onnx", 17), ("limit.onnx", 33)])
def test_the_first_form_of_guard_is_read_replaced_and_lifted(name, bad):
    old, x = RELEASED / name, floats(2, 3, 12)
    renewed, pinned = sw.simplify(old), sw.reshape(old, dims={"batch": 2, "n": 12})
    for result in renewed, pinned:
        assert_allclose(run(result, x=x)[0], run(old, x=x)[0], atol=1e-5)
    assert "Reshape" not in ops(renewed) and "Squeeze" not in ops(pinned)
    with pytest.raises(Exception, match="shapewright requires"):
        run(renewed, x=np.zeros((2, 3, bad), np.float32))
    with pytest.raises(sw.Refusal):
        sw.reshape(old, dims={"batch": 2, "n": bad})
