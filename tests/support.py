"""What tests share: small models from text, and onnxruntime as the oracle."""

import re

import numpy as np
import onnx
import onnxruntime


def model(text, opset=18, ir=9, domains=(), **arrays):
    """A model from ONNX's text syntax, starting at the graph's signature. `arrays` become initializers."""
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    quoted = {}  # onnx 1.18 cannot parse a dim in quotes

    def plain(match):
        quoted[name := f"quoted_{len(quoted)}"] = match[1]
        return name

    text = re.sub(
        r"\b(?:u?int|float|double|bool)\d*\[[^\]]*\]", lambda m: re.sub('"(.*?)"', plain, m[0]), text
    )
    proto = onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> g {text}")
    for port in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        for dim in port.type.tensor_type.shape.dim:
            if dim.dim_param in quoted:
                dim.dim_param = quoted[dim.dim_param]
    for name, array in arrays.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return proto


def run(source, /, **feeds):
    """The outputs of a proto, a path or a result in onnxruntime, with its optimiser off."""
    if hasattr(source, "to_proto"):
        source = source.to_proto()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    content = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"]).run(None, feeds)


def assert_alike(actual, expected, **tolerances):
    """`assert_allclose` with equal shapes and types, for which NumPy 1 has no option."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, **tolerances)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def ops(source):
    """The op types of the main graph, in order, without Constant."""
    proto = source.to_proto() if hasattr(source, "to_proto") else source
    return [node.op_type for node in proto.graph.node if node.op_type != "Constant"]


def subject(source, **options):
    """An inferred model for verification, from a proto or from the arguments of `model`."""
    from shapewright import inference, onnx_file, verification

    loaded = onnx_file.load(model(source, **options) if isinstance(source, str) else source)
    return verification.InferredModel(loaded, inference.infer(loaded))
