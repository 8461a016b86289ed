"""What is not edited comes out as it went in; what is edited comes out valid."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper
from support import floats, model, ops, run

from shapewright.dims import symbol
from shapewright.graph import Declared, Graph, Info, Model, Node, Tensor, Value, dtypes
from shapewright.onnx_file import load, node_proto, save, to_proto

UNKNOWN_FIELD = b"\xfa\x3f\x03new"
BRANCHES = """(float[2] x, bool c) => (float[2] y) {
    y = If(c) <then_branch = t () => (float[2] p) { p = Add(a, x) },
               else_branch = e () => (float[2] q) { q = Neg(x) }>
    a = Relu(x) }"""


def edited_everywhere(source):
    loaded = load(source)
    for node in loaded.graph.walk():
        node.dirty = True
    return loaded


def annotated():
    proto = model(
        """(float[n,4] x) => (float[n,4] y) <float[n,4] a>
        { a = LeakyRelu<alpha = 0.1>(x) y = Add(a, w) }""",
        ir=10,
        w=floats(4),
    )
    graph = proto.graph
    proto.producer_name, proto.model_version = "exporter", 7
    ports = [*graph.input, *graph.output, *graph.value_info]
    for part in [proto, graph, *graph.node, *graph.initializer, *ports]:
        part.doc_string = f"about {type(part).__name__}"
        part.metadata_props.add(key="note", value="é")
        part.MergeFromString(UNKNOWN_FIELD)
    for port in ports:
        port.type.denotation = "TENSOR"
        port.type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    graph.node[0].attribute[0].doc_string = "the slope"
    graph.node[0].ClearField("domain")
    graph.node[1].ClearField("domain")
    return proto


@pytest.mark.parametrize("read", [load, edited_everywhere])
def test_notes_and_unknown_fields_survive(read):
    loaded = read(annotated())
    loaded.graph.nodes[0].output.info = Info(dtypes.FLOAT, (symbol("n"), 4))

    assert to_proto(loaded) == annotated()


def test_notes_survive_new_shapes_names_and_attributes():
    loaded, expected = load(annotated()), annotated()
    graph = loaded.graph
    graph.inputs[0].declared = graph.ports[0].declared = Declared(dtypes.FLOAT, (3, 4))
    graph.nodes[0].output.info = Info(dtypes.FLOAT, (3, 4))
    graph.nodes[0].set_attrs(alpha=0.5)
    graph.initializers[0].rename("bias")

    for port in [*expected.graph.input, *expected.graph.output, *expected.graph.value_info]:
        port.type.tensor_type.shape.dim[0].dim_value = 3
    expected.graph.node[0].attribute[0].f = 0.5
    expected.graph.initializer[0].name = expected.graph.node[1].input[1] = "bias"
    assert to_proto(loaded) == expected


def test_a_shape_that_inference_did_not_confirm_is_not_written():
    plain = model("(float[2] x) => (float[2] y) <float[9] a> { a = Relu(x) y = Neg(a) }")

    assert load(plain).graph.nodes[0].output.declared == Declared(dtypes.FLOAT, (9,))
    assert not to_proto(load(plain)).graph.value_info
    (noted,) = to_proto(load(annotated())).graph.value_info
    assert noted.doc_string and not noted.type.tensor_type.HasField("shape")


def test_every_kind_of_attribute_is_written_again():
    tensor, kind = numpy_helper.from_array(floats(2), "t"), helper.make_tensor_type_proto(1, [2])
    sparse = helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.array([0, 3])), [4])
    inner = helper.make_graph(
        [helper.make_node("Neg", ["x"], ["n"])], "i", [], [onnx.ValueInfoProto(name="n")]
    )
    single = {"i": -3, "f": 0.1, "s": b"\xff\x00", "t": tensor, "g": inner, "sp": sparse, "tp": kind}
    lists = {f"{name}s": [value, value] for name, value in single.items()}
    node = helper.make_node("Odd", ["x", "", "x"], ["y", ""], domain="local", zero=0, **single, **lists)
    node.attribute.append(helper.make_attribute("none", [], attr_type=onnx.AttributeProto.FLOATS))
    proto = model("(float[2] x) => (float[2] y) { y = Neg(x) }", domains=["local"])
    proto.graph.node[0].CopyFrom(node)

    (loaded,) = edited_everywhere(proto).graph.nodes

    assert (loaded.op, loaded.attrs["is"], loaded.attrs["none"]) == ("local.Odd", (-3, -3), ())
    assert node_proto(loaded) == node


@pytest.mark.parametrize(
    "kind, declared",
    [
        ('float[2,n,?,-1,0,"a+b"]', Declared(1, (2, "n", None, -1, 0, "a+b"))),
        ("float", Declared(1, ())),
        ("int64[]", Declared(7, None)),
        ("seq(float[2])", Declared(1, (2,), "sequence")),
        ("optional(seq(float[2]))", Declared(1, (2,), "optional sequence")),
        ("seq(map(int64, float))", Declared(0, None, "other")),
        ("map(int64, float)", Declared(0, None, "other")),
    ],
)
def test_declared_types(kind, declared):
    proto = model(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}")
    loaded = load(proto)

    assert loaded.graph.inputs[0].declared == loaded.graph.ports[0].declared == declared
    if declared.container != "other":
        loaded.graph.inputs[0].origin = None
    assert to_proto(loaded).graph.input == proto.graph.input


def test_unsorted_nodes_are_sorted_with_what_their_subgraphs_capture():
    result = to_proto(load(model(BRANCHES)))

    assert ops(result) == ["Relu", "If"]
    onnx.checker.check_model(result, full_check=True)
    assert_array_equal(run(result, x=np.float32([-1, 2]), c=np.array(True))[0], [-1, 4])


def test_sorting_moves_only_the_nodes_that_must_wait():
    text = "(float[2] x) => (float[2] y) { a = Sin(x) c = Neg(b) d = Cos(x) b = Abs(x) y = Sum(a, c, d) }"

    assert ops(to_proto(load(model(text)))) == ["Sin", "Cos", "Abs", "Neg", "Sum"]


def test_a_value_is_not_hidden_by_an_inner_one_of_the_same_name():
    loaded = load(model(BRANCHES))
    loaded.graph.nodes[0].output.rename("p")

    result = to_proto(loaded)

    onnx.checker.check_model(result, full_check=True)
    assert_array_equal(run(result, x=np.float32([-1, 2]), c=np.array(True))[0], [-1, 4])


def test_an_output_keeps_its_name_when_another_value_takes_it():
    loaded = load(model("(float[2] x) => (float[2] y) { a = Relu(x) y = Neg(a) }"))
    loaded.graph.nodes[0].output.rename("y")

    assert_array_equal(run(to_proto(loaded), x=np.float32([-1, 2]))[0], [0, -2])


def test_duplicate_node_names_are_made_unique():
    proto = model('(float[2] x) => (float[2] y) { [n] a = Relu(x) [n] b = Neg(a) ["n_1"] y = Abs(b) }')

    assert [node.name for node in to_proto(load(proto)).graph.node] == ["n", "n_2", "n_1"]


def test_an_initializer_that_is_an_input_is_a_default():
    proto = model("(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=floats(2))
    loaded = load(proto)

    assert [value.name for value in loaded.graph.feeds] == ["x"]
    assert loaded.graph.inputs[1].const is None
    assert to_proto(loaded) == proto


def test_before_ir_4_initializers_are_constants_and_are_listed_as_inputs():
    text = "(float[2] w, float[2] x) => (float[2] y) { y = Sum(x, w) }"
    loaded = load(model(text, opset=8, ir=3, w=floats(2)))
    graph, extra = loaded.graph, Value("extra", Tensor.of(floats(2, seed=1)))
    assert [value.name for value in graph.inputs] == ["x"]
    graph.initializers.append(extra)
    graph.nodes[0].set_input(2, extra)

    result = to_proto(loaded)

    assert [value.name for value in result.graph.input] == ["w", "x", "extra"]
    onnx.checker.check_model(result, full_check=True)


def test_the_default_domain_may_be_spelled_out():
    proto = model("(float[2] x) => (float[2] y) { y = Relu(x) }")
    proto.opset_import[0].domain = proto.graph.node[0].domain = "ai.onnx"
    loaded = load(proto)

    assert (loaded.opsets, loaded.graph.nodes[0].op) == ({"": 18}, "Relu")


def test_equal_attributes_and_constants_are_shared():
    constant = "Constant<value = float[1] {2}>()"
    a, b, _ = load(model(f"() => (float[1] y) {{ a = {constant} b = {constant} y = Add(a, b) }}")).graph.nodes

    assert a.attrs is b.attrs and a.output.const is b.output.const


def test_a_model_built_from_scratch_runs(tmp_path):
    graph, x, y = Graph("made"), Value("x"), Value("y")
    weight = Value("w", Tensor(dtypes.FLOAT, (64, 64), lambda: floats(64, 64).T))
    x.info = y.info = Info(dtypes.FLOAT, (2 * symbol("n"), 64))
    graph.inputs, graph.initializers = [x], [weight]
    graph.nodes = [Node("Gemm", [x, weight], [y], {"alpha": np.float32(2), "transB": np.int64(1)})]
    graph.add_output(y, "y")

    save(Model(graph, {"": 18}, 9), tmp_path / "m.onnx")

    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert onnx.load(tmp_path / "m.onnx").graph.output[0].type.tensor_type.shape.dim[0].dim_param == "2*n"
    assert_array_equal(run(tmp_path / "m.onnx", x=np.eye(64, dtype=np.float32))[0], 2 * floats(64, 64))


def test_loading_and_saving_do_not_import_onnx(tmp_path):
    onnx.save(annotated(), path := tmp_path / "m.onnx")
    script = (
        "import sys, shapewright.onnx_file as f; f.save(f.load(p := sys.argv[1]), p); print(*sys.modules)"
    )

    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()

    assert "shapewright.graph" in modules and "onnx" not in modules
