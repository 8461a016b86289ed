"""Single nodes that onnx's own tests lack: onnxruntime's ops, ai.onnx.ml, old opsets and odd forms."""

from functools import cache

import numpy as np
import onnx
from onnx import helper
from onnx_cases import Case
from support import run

_random = np.random.default_rng(0)


def f(*shape):
    return _random.standard_normal(shape).astype(np.float32)


def u8(*shape):
    return _random.integers(0, 200, shape).astype(np.uint8)


def i32(value):
    return np.array(value, np.int32)


def i64(value):
    return np.array(value, np.int64)


def f32(value):
    return np.array(value, np.float32)


def node(op, *arrays, outputs=1, version=21, **attrs):
    domain, _, op_type = op.replace("ms.", "com.microsoft.").replace("ml.", "ai.onnx.ml.").rpartition(".")
    names = ["" if array is None else f"x{index}" for index, array in enumerate(arrays)]
    feeds = {name: np.asarray(array) for name, array in zip(names, arrays) if name}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    results = [f"y{index}" for index in range(outputs)]
    made = helper.make_node(op_type, names, results, domain=domain, **attrs)
    body = helper.make_graph([made], "g", inputs, [onnx.ValueInfoProto(name=name) for name in results])
    opsets = [helper.make_opsetid(*pair) for pair in (("", version), ("com.microsoft", 1), ("ai.onnx.ml", 3))]
    proto = helper.make_model(body, opset_imports=opsets, ir_version=10)
    return Case(f"{op}{[np.shape(a) for a in arrays]}{attrs}", proto, feeds, run(proto, **feeds))


def _attention():
    mask = i32([[1, 1, 0], [1, 1, 1]])
    longer = i32([[1, 1, 1, 1, 1, 1, 0], [0, 1, 1, 1, 1, 1, 1]])
    weights = f(8, 24), f(24)
    yield node("ms.Attention", f(2, 3, 8), *weights, mask, None, f(1, 2, 3, 3), num_heads=2)
    yield node("ms.Attention", f(2, 3, 8), *weights, i32([2, 3]), num_heads=2)
    yield node("ms.Attention", f(2, 3, 8), *weights, i32([2, 3, 0, 1]), num_heads=2)
    yield node("ms.Attention", f(2, 3, 8), *weights, longer, f(2, 2, 2, 4, 4), outputs=2, num_heads=2)
    yield node("ms.Attention", f(2, 3, 8), f(8, 20), f(20), num_heads=2, qkv_hidden_sizes=[4, 4, 12])
    yield node("ms.QAttention", u8(2, 3, 8), u8(8, 24), f(24), f32(0.01), f32(0.01), mask, num_heads=2)
    yield node("ms.MultiHeadAttention", f(2, 5, 8), f(2, 3, 8), f(2, 3, 12), None, mask, num_heads=2)
    yield node("ms.MultiHeadAttention", f(2, 5, 8), f(2, 2, 3, 4), f(2, 2, 3, 4), num_heads=2)
    past = f(2, 2, 4, 4), f(2, 2, 4, 4)
    three = f(2, 3, 8), f(2, 3, 8), f(2, 3, 8)
    yield node("ms.MultiHeadAttention", *three, None, longer, f(2, 2, 3, 7), *past, outputs=3, num_heads=2)
    heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    for length in 4, 9:
        cache = f(2, 2, length, 8), f(2, 2, length, 8), i32([4, 4]), i32(5)
        yield node("ms.GroupQueryAttention", f(2, 1, 32), f(2, 1, 16), f(2, 1, 16), *cache, **heads)
        yield node("ms.GroupQueryAttention", f(2, 1, 64), None, None, *cache, **heads)
    yield node("ms.GroupQueryAttention", f(2, 3, 64), *[None] * 4, i32([2, 2]), i32(3), **heads)
    yield node("ms.RotaryEmbedding", f(2, 3, 8), i64([[0, 1, 2], [2, 3, 4]]), f(9, 2), f(9, 2))
    yield node("ms.RotaryEmbedding", f(2, 2, 3, 4), i64([1]), f(9, 2), f(9, 2))


def _fused():
    for op in "ms.Gelu", "ms.QuickGelu", "ms.FastGelu":
        yield node(op, f(2, 3))
    yield node("ms.BiasGelu", f(2, 3, 4), f(4))
    yield node("SimplifiedLayerNormalization", f(2, 3, 4), f(4))
    for op in "ms.SkipLayerNormalization", "ms.SkipSimplifiedLayerNormalization":
        for skip in (2, 3, 4), (1, 3, 4), (3, 4):
            yield node(op, f(2, 3, 4), f(*skip), f(4))
        yield node(op, f(3, 4), f(3, 4), f(4))
    ids, mask = i32([[1, 2, 0], [3, 1, 1]]), i32([[1, 1, 0], [1, 1, 1]])
    yield node(
        "ms.EmbedLayerNormalization", ids, mask, f(5, 4), f(6, 4), f(2, 4), f(4), f(4), mask, outputs=3
    )
    yield node("ms.FusedConv", f(2, 3, 5), f(4, 3, 2), f(4), f(2, 4, 4), activation="Relu")
    yield node("ms.FusedGemm", f(2, 3), f(3, 4), f(4), activation="Relu")
    yield node("ms.FusedMatMul", f(2, 4, 3), f(2, 5, 4), transA=1, transB=1)
    yield node("ms.FusedMatMul", f(3, 2, 4), f(2, 4, 5), transBatchA=1)
    yield node("ms.CDist", f(2, 3), f(4, 3), metric="sqeuclidean")
    yield node("ms.ExpandDims", f(2, 3), i32(-1))
    yield node("ms.Inverse", f(2, 3, 3))
    experts = {"k": 1, "activation_type": "swiglu", "swiglu_fusion": 1}
    yield node("ms.MoE", f(3, 4), f(3, 2), f(2, 16, 4), None, f(2, 4, 8), **experts)
    yield node("ms.MoE", f(2, 3, 4), f(6, 2), f(2, 16, 4), None, f(2, 4, 8), **experts)
    yield node("ms.LinearAttention", f(2, 3, 8), f(2, 3, 4), f(2, 3, 6), outputs=2, **_LINEAR)
    yield node("ms.CausalConvWithState", f(2, 3, 5), f(3, 1, 3), outputs=2)


_LINEAR = {"q_num_heads": 2, "kv_num_heads": 1, "update_rule": "linear"}


def _quantized():
    q = f32(0.1), np.uint8(3)
    yield node("ms.MatMulNBits", f(2, 3, 32), u8(5, 2, 8), f(10), K=32, N=5, bits=4, block_size=16)
    yield node("ms.GatherBlockQuantized", u8(5, 16), i64([[0, 1, 4], [2, 2, 3]]), f(5, 2), block_size=16)
    yield node("ms.DynamicQuantizeMatMul", f(2, 3, 4), u8(4, 5), *q)
    yield node("ms.MatMulIntegerToFloat", u8(2, 3, 4), u8(4, 5), f32(0.1), f(5))
    yield node("ms.QGemm", u8(2, 3), *q, u8(3, 4), *q)
    yield node("ms.QGemm", u8(2, 3), *q, u8(3, 4), *q, i32([1, 2, 3, 4]), f32(9), q[1])
    for op in "ms.QLinearAdd", "ms.QLinearMul":
        yield node(op, u8(2, 1, 4), *q, u8(3, 1), *q, f32(2), q[1])
    for op in "ms.QLinearSigmoid", "ms.QLinearLeakyRelu":
        yield node(op, u8(2, 3), *q, *q)
    yield node("ms.QLinearSoftmax", u8(2, 3, 4), *q, f32(1 / 256), q[1], axis=1, opset=13)
    yield node("ms.QLinearConcat", *q, u8(2, 3), *q, u8(2, 4), *q, axis=1)
    yield node("ms.QLinearWhere", f(2, 3) > 0, u8(2, 3), *q, u8(3), *q, *q)
    for last in 0, 1:
        yield node("ms.QLinearGlobalAveragePool", u8(2, 3, 4, 5), *q, *q, channels_last=last)
        yield node("ms.QLinearAveragePool", u8(2, 3, 4, 5), *q, *q, kernel_shape=[2, 2], channels_last=last)
    yield node("ms.QLinearConv", u8(2, 5, 5, 3), *q, u8(4, 3, 2, 2), *q, f32(9), q[1], channels_last=1)
    yield node("ms.NhwcMaxPool", u8(2, 4, 5, 3), kernel_shape=[2, 2])
    scales = f32([0.1]), u8(1)
    yield node(
        "ms.DynamicQuantizeLSTM", f(3, 2, 4), u8(1, 4, 20), u8(1, 5, 20), *[None] * 5, *scales, *scales,
        outputs=3, hidden_size=5,
    )  # fmt: skip


def _classical():
    x = f(4, 3)
    yield node("ml.Scaler", x, scale=[1.0, 2.0, 3.0], offset=[0.0, 1.0, 0.0])
    yield node("ml.Normalizer", x, norm="L2")
    yield node("ml.Imputer", x, imputed_value_floats=[1.0], replaced_value_float=0.0)
    yield node("ml.OneHotEncoder", i64([[1], [2]]), cats_int64s=[1, 2, 3])
    yield node("ml.CategoryMapper", i64([1, 2]), cats_int64s=[1, 2], cats_strings=["a", "b"])
    yield node("ml.FeatureVectorizer", x, f(4, 2), inputdimensions=[3, 2])
    yield node("ml.ArrayFeatureExtractor", f(5), i64([0, 3]))
    yield node("ml.LinearRegressor", x, coefficients=f(6), intercepts=f(2), targets=2)
    yield node("ml.SVMRegressor", x, coefficients=f(3), rho=[0.5], kernel_params=[0.0] * 3)
    for scored, labels in (1, [0, 1]), (2, [0, 1]), (3, [0, 1, 2]):
        linear = {"coefficients": f(3 * scored), "classlabels_ints": labels, "outputs": 2}
        yield node("ml.LinearClassifier", x, intercepts=f(scored), **linear)
    for classes in 2, 3, 4:
        pairs = classes * (classes - 1) // 2
        for odds in {}, {"prob_a": f(pairs), "prob_b": f(pairs)}:
            yield node(
                "ml.SVMClassifier", x, outputs=2, classlabels_ints=range(classes), rho=f(pairs),
                vectors_per_class=[1] * classes, support_vectors=f(3 * classes), kernel_type="RBF",
                coefficients=f(classes * (classes - 1)), kernel_params=[0.5, 0.0, 3.0], **odds,
            )  # fmt: skip
    tree = {
        f"nodes_{name}": [0] for name in ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    }
    tree |= {"nodes_modes": ["LEAF"], "nodes_values": [0.0]}
    leaves = {"treeids": [0], "nodeids": [0], "ids": [0], "weights": [1.0]}
    votes, targets = ({f"{kind}_{k}": v for k, v in leaves.items()} for kind in ("class", "target"))
    yield node("ml.TreeEnsembleClassifier", x, outputs=2, classlabels_strings=["a", "b"], **tree, **votes)
    yield node("ml.TreeEnsembleRegressor", x, n_targets=2, **tree, **targets)


def _forms():
    for a, b in [((4,), (4,)), ((4,), (4, 3)), ((3, 4), (4,)), ((2, 3, 4), (4, 5)), ((4,), (2, 4, 3))]:
        yield node("MatMul", f(*a), f(*b))
    yield node("Softmax", f(2, 3, 4), version=11)
    yield node("Softmax", f(2, 3, 4, 2), version=11, axis=2)
    yield node("ReduceSum", f(2, 3, 4), version=11, axes=[1], keepdims=0)
    yield node("ReduceMean", f(2, 3, 4), version=13, axes=[-1])
    yield node("Slice", f(4, 5), version=9, starts=[1], ends=[-1])
    yield node("Slice", f(4, 5), i64([0, 1]), i64([4, 3]))
    yield node("Pad", f(2, 3), version=10, pads=[0, 1, 0, 2])
    yield node("Split", f(2, 5), version=11, outputs=2, axis=1, split=[2, 3])
    yield node("TopK", f(2, 5), version=9, outputs=2, k=2)
    yield node("Upsample", f(2, 3, 4, 4), version=7, scales=[1.0, 1.0, 2.0, 1.5])
    yield node("Upsample", f(2, 3, 4, 4), f32([1, 1, 2, 2]), version=9)
    yield node("Resize", f(2, 3, 4, 4), f32([1, 1, 2, 0.5]), version=10)
    yield node("Resize", f(2, 3, 4, 4), f32([]), f32([]), i64([2, 3, 7, 5]), version=11, mode="linear")
    yield node("Resize", f(2, 3, 4, 4), None, None, i64([2, 3, 7, 5]))
    yield node("LayerNormalization", f(2, 3, 4), f(3, 4), f(4))
    yield node("Einsum", f(2, 3, 4), f(1, 4, 5), equation="...ij,...jk")
    yield node("LSTM", f(3, 2, 4), f(2, 20, 4), f(2, 20, 5), None, i32([3, 2]), f(2, 2, 5), f(2, 2, 5),
               outputs=3, hidden_size=5, direction="bidirectional")  # fmt: skip
    yield node("MaxPool", f(2, 3, 1, 5), kernel_shape=[2, 2], strides=[2, 2])
    yield node("MaxRoiPool", f(2, 3, 6, 6), f32([[0, 0, 0, 3, 3], [1, 1, 1, 4, 4]]), pooled_shape=[2, 2])


@cache
def extra_cases():
    return [*_attention(), *_fused(), *_quantized(), *_classical(), *_forms()]
