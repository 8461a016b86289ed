"""Fields that name tensors stay true when the graph changes."""

import numpy as np
import onnx
import pytest
from support import floats, model

import shapewright as sw

SCALED = "(float[1,4] x) => (float[1,4] y) { p = MatMul(x, w)  y = Mul(p, k) }"


def scaled(**arrays):
    return model(SCALED, w=floats(4, 4), k=np.float32(2), **arrays)


def test_quantization_annotations_keep_their_parameters_or_go_with_their_tensor():
    source = scaled(p_scale=np.float32(0.25), y_scale=np.float32(0.5))
    for name in "p", "y":
        annotation = source.graph.quantization_annotation.add(tensor_name=name)
        annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=f"{name}_scale")
    graph = sw.simplify(source).to_proto().graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    assert [annotation.tensor_name for annotation in graph.quantization_annotation] == ["y"]
    assert stored["y_scale"] == 0.5 and "p_scale" not in stored


def test_sharding_specs_name_only_tensors_of_their_node():
    source = scaled()
    source.ir_version = 11
    source.configuration.add(name="two", num_devices=2)
    devices = source.graph.node[0].device_configurations.add(configuration_id="two")
    for name in "x", "w":
        devices.sharding_spec.add(tensor_name=name, device=[0, 1])
    for node in sw.simplify(source, verify=False).to_proto().graph.node:
        named = {spec.tensor_name for devices in node.device_configurations for spec in devices.sharding_spec}
        assert named <= {*node.input, *node.output}


def test_a_model_for_training_is_inferred_but_not_rewritten():
    source = scaled()
    source.training_info.add().update_binding.add(key="w", value="new_w")
    assert sw.infer(source).to_proto().training_info == source.training_info
    with pytest.raises(sw.Refusal, match="training"):
        sw.simplify(source)
