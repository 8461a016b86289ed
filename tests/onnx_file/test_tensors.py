"""Every element type, in every form that a file can hold it, against onnx's own reader."""

import tracemalloc

import numpy as np
import onnx
import pytest
from google.protobuf.message import EncodeError
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from support import floats, model, run

from shapewright.graph import Tensor, dtypes, wire
from shapewright.onnx_file import load, save, to_proto

TYPES = [number for number in TensorProto.DataType.values() if number in dtypes.NAMES and number]


@pytest.fixture(autouse=True)
def small_files_are_read_in_parts(monkeypatch):
    monkeypatch.setattr("shapewright.onnx_file.loading._READ_WHOLE", 0)


def sample(dtype, count):
    numbers = np.arange(count) % 2 + (
        dtype != TensorProto.BOOL and "INT2" not in TensorProto.DataType.Name(dtype)
    )
    if dtype == TensorProto.STRING:
        return np.array([f"é{number}" for number in numbers], object)
    return numbers.astype(np.float32).astype(helper.tensor_dtype_to_np_dtype(dtype))


def holding(tensor):
    proto = model("() => (float[] y) { y = Identity(w) }")
    proto.graph.initializer.append(tensor)
    return proto


@pytest.mark.parametrize("count", [0, 5, 20_001])
@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("dtype", TYPES, ids=TensorProto.DataType.Name)
def test_element_types(dtype, typed, count):
    array = sample(dtype, count)
    stored = helper.make_tensor("w", dtype, [count], array) if typed else numpy_helper.from_array(array, "w")
    loaded = load(holding(stored))
    (value,) = loaded.graph.initializers
    tensor, fresh = value.const, Tensor.of(array)

    assert tensor.array().dtype == array.dtype
    assert tensor.array().tolist() == array.tolist()
    assert (tensor.sample_key(), tensor.digest()) == (fresh.sample_key(), fresh.digest())
    assert to_proto(loaded).graph.initializer[0] == stored
    for value.const in tensor.reshaped((count, 1)), fresh.reshaped((count, 1)):
        written = numpy_helper.to_array(to_proto(loaded).graph.initializer[0])
        assert (written.dtype, written.tolist()) == (array.dtype, array.reshape(count, 1).tolist())
    if dtype != TensorProto.STRING:
        assert tensor.nbytes == len(numpy_helper.from_array(array).raw_data)
        assert dtypes.name_of(dtype) == array.dtype.name


def test_digests_tell_apart_what_samples_do_not():
    a, b = np.zeros(5000, np.float32), np.zeros(5000, np.float32)
    b[7] = -0.0
    tensors = [Tensor.of(array) for array in (a, b, a.view(np.int32), a.reshape(50, 100))]

    assert tensors[0].sample_key() == tensors[1].sample_key()
    assert len({tensor.digest() for tensor in tensors}) == 4


@pytest.mark.parametrize(
    "attribute, expected",
    [
        ("value_int = 3", np.int64(3)),
        ("value_ints = [1, -2]", np.int64([1, -2])),
        ("value_float = 0.1", np.float32(0.1)),
        ("value_floats = [0.1, 2.0]", np.float32([0.1, 2])),
        ('value_string = "a"', np.array("a", object)),
        ('value_strings = ["a", "b"]', np.array(["a", "b"], object)),
        ("value = int32[1,2] {4, 5}", np.int32([[4, 5]])),
    ],
)
def test_constant_forms(attribute, expected):
    (node,) = load(model(f"() => (float[] y) {{ y = Constant<{attribute}>() }}")).graph.nodes

    assert_array_equal(node.output.const.array(), expected, strict=True)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors_read_as_dense_and_stay_sparse(indices):
    parts = numpy_helper.from_array(np.float32([2, 3]), "w"), numpy_helper.from_array(np.int64(indices))
    sparse = helper.make_sparse_tensor(*parts, [2, 3])
    proto = model("() => (float[2,3] y) { y = Add(w, c) }")
    proto.graph.sparse_initializer.append(sparse)
    proto.graph.node.insert(0, helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    loaded = load(proto)

    for value in loaded.graph.nodes[1].inputs:
        assert_array_equal(value.const.array(), [[0, 2, 0], [0, 0, 3]])
    assert to_proto(loaded) == proto


def test_weights_stay_on_disk_wherever_they_are(tmp_path):
    proto = model(
        """(bool c) => (float[?] y) {
            k = Constant<value = float[1] {0}>() f = local.F(k)
            b = If(c) <then_branch = t () => (float[?] p) { p = Neg(inner) },
                       else_branch = e () => (float[?] q) { q = Neg(f) }>
            y = Sum(f, b, w, typed) }
        <domain: "local", opset_import: ["": 18]>
        F (a) => (b) { k = Constant<value = float[1] {0}>() b = Add(a, k) }""",
        domains=["local"],
    )
    graph, weight = proto.graph, floats(2_000_000)
    for node in graph.node[0], proto.functions[0].node[0]:
        node.attribute[0].t.CopyFrom(numpy_helper.from_array(weight))
    graph.node[2].attribute[0].g.initializer.append(numpy_helper.from_array(weight, "inner"))
    graph.initializer.append(numpy_helper.from_array(weight, "w"))
    graph.initializer.append(helper.make_tensor("typed", TensorProto.FLOAT, weight.shape, weight))
    onnx.save(proto, tmp_path / "in.onnx")

    tracemalloc.start()
    loaded = load(tmp_path / "in.onnx")
    digests = {value.const.digest() for value in loaded.graph.initializers}
    save(loaded, tmp_path / "out.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < weight.nbytes / 2 and len(digests) == 1
    assert_array_equal(run(tmp_path / "out.onnx", c=np.array(True)), run(proto, c=np.array(True)))


def test_a_proto_too_large_for_one_message_is_handled_in_parts(monkeypatch):
    def too_large(_):
        raise EncodeError

    proto = model("(float[4] x) => (float[4] y) { y = Sum(x, a, b) }", a=floats(900, 4), b=floats(900, 4))
    whole = proto.SerializeToString
    monkeypatch.setattr(wire, "MAX_MESSAGE", 20_000)

    class ModelProto:
        def __new__(cls, **fields):
            return onnx.ModelProto(**fields) if fields else super().__new__(cls)

        SerializeToString, ListFields = too_large, staticmethod(proto.ListFields)

    assert to_proto(load(ModelProto())).SerializeToString() == whole()
