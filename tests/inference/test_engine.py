"""Unknown ops, custom rules, functions, annotations and bad nodes."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from inferring import Inferred
from onnx_cases import node_cases
from op_cases import extra_cases
from support import floats, model

import shapewright
from shapewright import InvalidModel, ShapewrightError, inference, onnx_file, ops
from shapewright.dims import format_shape

CUSTOM = """(float[n, 4] x) => (float[n, 4] y, float[n, 4] z) <float[7, 7] h> {
    h = acme.Halve(x)
    y = Relu(h)
    z = Relu(x)
}"""


def test_an_unknown_op_takes_only_its_rank_and_type_from_the_file():
    inferred = Inferred(CUSTOM, domains=["acme"])
    assert (inferred.shape("y"), inferred.shape("z")) == ("[halve_0, halve_1]", "[n, 4]")
    assert list(inferred.inference.unknown_ops) == ["acme.Halve"]


@pytest.fixture
def registry():
    yield
    ops.RULES.pop("acme.Halve", None)


def test_a_custom_rule_gives_shapes_and_conditions(registry):
    @ops.shape_rule("acme.Halve")
    def halve(op, x):
        op.multiple(x.dims[0], 2, "an even length")
        return x.with_shape(x.dims[0] // 2, *x.dims[1:])

    inferred = Inferred(CUSTOM, domains=["acme"])
    assert (inferred.shape(), inferred.conditions) == ("[n//2, 4]", ["n % 2 == 0"])
    assert not inferred.inference.unknown_ops


def test_a_fault_in_a_custom_rule_is_not_blamed_on_the_model(registry):
    ops.shape_rule("acme.Halve")(lambda op, x: x.with_shape(1.5))
    with pytest.raises(TypeError, match=r"acme\.Halve gave the size 1\.5"):
        Inferred(CUSTOM, domains=["acme"])


def test_a_function_is_inferred_for_each_call():
    text = """(float[n, 3] a, float[m] b) => (float[] y, float[] z) {
        y = local.Twice<along=1>(a)
        z = local.Twice<along=0>(b)
    }
    <domain: "local", opset_import: ["": 18]>
    Twice <along> (x) => (r) { r = Concat<axis: int = @along>(x, x) }"""
    inferred = Inferred(text, domains=["local"]).check(n=[2], m=[5])
    assert (inferred.shape("y"), inferred.shape("z")) == ("[n, 6]", "[2*m]")


def test_an_initializer_that_callers_may_override_has_no_known_value():
    inferred = Inferred(
        "(float[6] x, int64[2] to) => (float[] y) { y = Reshape(x, to) }", to=np.array([2, 3])
    )
    assert inferred.shape() == "[reshape_0, reshape_1]"


def test_an_old_gemm_flattens_its_operands():
    inferred = Inferred(
        "(float[n, 2, 3, 3] x) => (float[] y) { y = Gemm<transB=1, broadcast=1>(x, w, b) }",
        opset=6,
        w=floats(5, 18),
        b=floats(5),
    )
    assert inferred.shape() == "[n, 5]"


def test_an_unranked_input_keeps_what_the_op_fixes():
    inferred = Inferred("(float[] x) => (float[] y) { y = Conv(x, w) }", w=floats(5, 3, 1))
    assert inferred.values["y"].info.shape[1] == 5


def declared(text, **options):
    loaded = onnx_file.load(model(text, **options))
    inference.declare(loaded, inference.infer(loaded).facts.opaque)
    values = (*loaded.graph.inputs, *loaded.graph.ports)
    return {value.name: format_shape(value.declared.dims) for value in values}


def test_unnamed_input_dims_get_distinct_names_that_the_outputs_use():
    assert declared("(float[?, -1] x) => (float[9, 9] y) { y = Transpose(x) }") == {
        "x": "[x_0, x_1]",
        "y": "[x_1, x_0]",
    }


@pytest.mark.parametrize("stated, kept", [("found", "found"), ("n", "nonzero_0"), ("5", "nonzero_0")])
def test_an_outputs_own_name_stays_for_a_size_that_depends_on_data(stated, kept):
    assert declared(f"(float[n] x) => (int64[a, {stated}] y) {{ y = NonZero(x) }}")["y"] == f"[1, {kept}]"


@pytest.mark.parametrize(
    "node",
    [
        "Add(x)",
        "Relu(x, x)",
        "MatMul(x)",
        "Concat<axis=0.5>(x, x)",
        'Transpose<perm="ab">(x)',
        "Cast(x)",
        "Gather(, x)",
        "MaxPool(x)",
        "Reshape(x)",
    ],
)
def test_a_malformed_node_is_named(node):
    with pytest.raises(InvalidModel, match=r'^\w+ "y" '):
        Inferred(f"(float[2, 2, 2] x) => (float[] y) {{ y = {node} }}")


def damaged(proto, chooser):
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    node = chooser.choice(copy.graph.node)
    harm = chooser.randrange(6)
    if harm < 3 and node.attribute:
        attribute = chooser.choice(node.attribute)
        value = chooser.choice([0, -7, 2**40, 1.5, "text", [1, -9], [0.5], ["a"], None])
        node.attribute.remove(attribute)
        node.attribute.extend([] if value is None else [onnx.helper.make_attribute(attribute.name, value)])
    elif harm < 4 and node.input:
        node.input[chooser.randrange(len(node.input))] = chooser.choice(["", *node.input])
    elif harm == 4:
        del node.input[chooser.randrange(len(node.input) + 1) :]
    elif copy.graph.input and (value := chooser.choice(copy.graph.input)).type.HasField("tensor_type"):
        value.type.tensor_type.ClearField("shape")
        if chooser.random() < 0.5:
            shape = [2] * chooser.randrange(3)
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
    return copy


def test_a_damaged_node_gives_a_result_or_one_of_our_errors():
    chooser, refused = random.Random(0), 0
    for case in (*node_cases(), *extra_cases() * 4):
        try:
            loaded = onnx_file.load(damaged(case.model, chooser))
            inference.declare(loaded, inference.infer(loaded).facts.opaque)
            onnx_file.to_proto(loaded)
        except ShapewrightError:
            refused += 1
    assert refused > 500


def test_the_documented_custom_op_is_inferred_and_batched():
    page = (Path(__file__).parents[2] / "docs" / "custom-ops.md").read_text(encoding="utf-8")
    text = "(float[1, seq, 3] x) => (float[a, b, c] y) { y = com.acme.PairMerge(x, w) }"
    proto = model(text, domains=["com.acme"], w=floats(6, 5))
    try:
        exec(page.split("```python")[1].split("```")[0], {})
        freed = shapewright.reshape(proto, batch="batch", verify=False)
    finally:
        for table in ops.RULES, ops.LANES, ops.PROPERTIES:
            table.pop("com.acme.PairMerge", None)
    assert [str(condition) for condition in freed.conditions] == ["seq % 2 == 0"]
    assert format_shape(freed.shapes["y"]) == "[batch, seq//2, 5]"
    assert [node.op_type for node in freed.to_proto().graph.node] == ["PairMerge"]
