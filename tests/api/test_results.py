"""What the public functions take and return."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import floats, model, ops, run

import shapewright as sw

BAKED = "(float[1,2,3] x) => (float[1,6] y) <int64[2] to = {1,6}> { y = Reshape(x, to) }"


def test_a_model_is_never_changed_in_place():
    proto = model(BAKED)
    before = proto.SerializeToString()
    freed = sw.reshape(proto, batch=True)
    written = freed.to_proto().SerializeToString()
    assert sw.reshape(freed, dims={"batch": 4}).shapes["y"] == (4, 6)
    assert proto.SerializeToString() == before
    assert freed.to_proto().SerializeToString() == written


def test_a_result_runs():
    x = floats(5, 2, 3)
    assert_array_equal(sw.reshape(model(BAKED), batch=True).run(x=x)[0], x.reshape(5, 6))


def test_what_was_not_changed_is_kept():
    proto = model(BAKED, opset=15)
    proto.doc_string, proto.producer_name = "a model", "an exporter"
    proto.metadata_props.add(key="labels", value="a,b")
    proto.graph.node[0].name, proto.graph.node[0].doc_string = "flatten", "a node"
    result = sw.reshape(proto, batch=True).to_proto()
    for field in "doc_string", "producer_name", "metadata_props", "opset_import", "ir_version":
        assert getattr(result, field) == getattr(proto, field)
    assert (result.graph.node[0].name, result.graph.node[0].doc_string) == ("flatten", "a node")


def test_a_shape_that_can_be_overridden_is_frozen_and_a_weight_is_not():
    proto = model(
        "(float[1,2,3] x, int64[2] to, float[6] gain) => (y) { r = Reshape(x, to)  y = Mul(r, gain) }",
        to=np.array([1, 6]),
        gain=floats(6),
    )
    result = sw.reshape(proto, batch=True)
    assert [value.name for value in result.to_proto().graph.input] == ["x", "gain"]
    assert result.run(x=floats(3, 2, 3))[0].shape == (3, 6)


def test_a_notebook_shows_the_summary_with_names_as_text():
    proto = model(BAKED)
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "<script>"
    page = sw.infer(proto)._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


@pytest.mark.parametrize("source", [None, 5, ["a.onnx"]])
def test_what_is_no_model_is_an_error_of_ours(source):
    with pytest.raises(sw.ShapewrightError):
        sw.infer(source)


def test_asking_for_the_sizes_that_a_file_has_resolves_its_shape_arithmetic():
    proto = model("(float[2,3] x) => (float[2,3] y) { s = Shape(x)  r = Relu(x)  y = Reshape(r, s) }")
    assert ops(sw.reshape(proto, "2,3")) == ["Relu"]


@pytest.mark.skipif(np.__version__ < "2", reason="trace needs NumPy 2")
def test_simplifying_keeps_a_guard_against_an_empty_input():
    traced = sw.trace(lambda x: x * 2 if len(x) else x + 1, floats(3), inputs={"x": ["n"]})
    with pytest.raises(Exception, match="shapewright requires"):
        run(sw.simplify(traced), x=floats(0))
