"""Generated models: many nodes, heavy weights, or a decoder with a cache."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from cases import CACHED_HEADS, DECODER_HEADS, GRAPH_WIDTH, HEAD_SIZE, WEIGHTS_WIDTH, Shapes, decoder_inputs
from onnx import TensorProto, helper, numpy_helper

_NODES_PER_LAYER, _HEADS = 50, 2


class _Draft:
    """A graph under construction."""

    def __init__(self, width: int) -> None:
        self._width, self._random = width, np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def constant(self, values: Any) -> str:
        self.tensors.append(numpy_helper.from_array(np.asarray(values), f"c{len(self.tensors)}"))
        return self.tensors[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant((self._random.random(shape, np.float32) - 0.5) * 3 / shape[0] ** 0.5)

    def model(self, output: str) -> onnx.ModelProto:
        return self.with_ports({"x": ["batch", "seq", self._width]}, {"y": output})

    def with_ports(self, inputs: Shapes, outputs: dict[str, str]) -> onnx.ModelProto:
        """Inputs of rank 2 hold integers. Outputs have the rank of a cache or of a sequence of vectors."""
        port = helper.make_tensor_value_info
        taken = [
            port(n, TensorProto.INT64 if len(s) == 2 else TensorProto.FLOAT, s) for n, s in inputs.items()
        ]
        given = [port(name, TensorProto.FLOAT, [None] * (4 if "present" in name else 3)) for name in outputs]
        self._nodes += [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        graph = helper.make_graph(self._nodes, "generated", taken, given, self.tensors)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def write_transformer(path: Path, nodes: int) -> None:
    """Encoder layers in which each `view` reads its sizes from Shape, as in a TorchScript export."""
    draft, width = _Draft(GRAPH_WIDTH), GRAPH_WIDTH
    op, weight = draft.op, draft.weight
    first, second, front = (draft.constant(np.int64(value)) for value in (0, 1, [0]))
    split, merged = (draft.constant(np.int64(tail)) for tail in ([_HEADS, width // _HEADS], [width]))
    scale = draft.constant(np.float32((width // _HEADS) ** -0.5))

    def view(x: str, tail: str) -> str:
        shape = op("Shape", x)
        sizes = [op("Unsqueeze", op("Gather", shape, axis), front) for axis in (first, second)]
        return op("Reshape", x, op("Concat", *sizes, tail, axis=0))

    def heads(x: str, *order: int) -> str:
        return op("Transpose", view(op("MatMul", x, weight(width, width)), split), perm=order)

    def dense(x: str) -> str:
        return op("Add", op("MatMul", x, weight(width, width)), weight(width))

    x = "x"
    for _ in range(nodes // _NODES_PER_LAYER):
        normal = op("LayerNormalization", x, weight(width))
        scores = op("MatMul", heads(normal, 0, 2, 1, 3), heads(normal, 0, 2, 3, 1))
        mixed = op("MatMul", op("Softmax", op("Mul", scores, scale)), heads(normal, 0, 2, 1, 3))
        x = op("Add", x, dense(view(op("Transpose", mixed, perm=(0, 2, 1, 3)), merged)))
        x = op("Add", x, dense(op("Relu", dense(op("LayerNormalization", x, weight(width))))))
    onnx.save(draft.model(x), path, "protobuf")


def write_wide(path: Path, inputs: int, own_lengths: bool) -> None:
    """Many inputs, each through a layer of its own, and then summed. Each may have its own named length."""
    draft = _Draft(GRAPH_WIDTH)
    op, weight = draft.op, draft.weight(GRAPH_WIDTH, GRAPH_WIDTH)
    heads = draft.constant(np.int64([_HEADS, GRAPH_WIDTH // _HEADS]))
    shapes = {f"x{i}": ["batch", f"seq{i}" if own_lengths else "seq", GRAPH_WIDTH] for i in range(inputs)}
    pooled = []
    for name in shapes:
        x = op("MatMul", name, weight)
        x = op("Reshape", x, op("Concat", op("Shape", x, end=2), heads, axis=0))
        pooled.append(op("ReduceMax", op("Softmax", x), axes=[1], keepdims=0))
    onnx.save(draft.with_ports(shapes, {"y": op("Sum", *pooled)}), path, "protobuf")


def write_heavy(path: Path, gibibytes: int, external: bool) -> None:
    """A stack of different 64 MiB matrices over the flattened rows."""
    draft, data = _Draft(WEIGHTS_WIDTH), path.with_suffix(".data")
    data.unlink(missing_ok=True)
    x = draft.op("Reshape", "x", draft.constant(np.int64([-1, WEIGHTS_WIDTH])))
    for _ in range(gibibytes * 2**30 // (4 * WEIGHTS_WIDTH**2)):
        x = draft.op("Tanh", draft.op("MatMul", x, draft.weight(WEIGHTS_WIDTH, WEIGHTS_WIDTH)))
        if external:
            draft.tensors[-1] = _moved(draft.tensors[-1], data)
    onnx.save(draft.model(draft.op("Reshape", x, draft.op("Shape", "x"))), path, "protobuf")


def _moved(tensor: TensorProto, data: Path) -> TensorProto:
    with data.open("ab") as stream:
        place = {"location": data.name, "offset": stream.tell(), "length": stream.write(tensor.raw_data)}
    return TensorProto(
        name=tensor.name,
        dims=tensor.dims,
        data_type=tensor.data_type,
        data_location=TensorProto.EXTERNAL,
        external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
    )


def write_decoder(path: Path, layers: int) -> None:
    """A decoder with grouped heads and a key-value cache, spelled as exporters spell it."""
    draft = _Draft(DECODER_HEADS * HEAD_SIZE)
    op, weight, width = draft.op, draft.weight, DECODER_HEADS * HEAD_SIZE

    def ints(*values: int) -> str:
        return draft.constant(np.int64(values))

    def heads(x: str, count: int) -> str:
        projected = op("MatMul", x, weight(width, count * HEAD_SIZE))
        return op("Transpose", op("Reshape", projected, ints(0, 0, count, HEAD_SIZE)), perm=(0, 2, 1, 3))

    def repeated(cache: str) -> str:
        group = DECODER_HEADS // CACHED_HEADS
        copies = op("Expand", op("Unsqueeze", cache, ints(2)), ints(1, 1, group, 1, 1))
        return op("Reshape", copies, ints(0, DECODER_HEADS, -1, HEAD_SIZE))

    zero, one = (draft.constant(np.int64(value)) for value in (0, 1))
    keys, new = (op("Gather", op("Shape", name), one) for name in ("attention_mask", "input_ids"))
    queries = op("Unsqueeze", op("Range", op("Sub", keys, new), keys, one), ints(1))
    is_real = op("Unsqueeze", op("Cast", "attention_mask", to=TensorProto.BOOL), ints(1, 2))
    is_seen = op("And", op("LessOrEqual", op("Range", zero, keys, one), queries), is_real)
    bias = op("Where", is_seen, *(draft.constant(np.float32(value)) for value in (0, -1e9)))
    x = op(
        "Add",
        op("Gather", weight(1000, width), "input_ids"),
        op("Gather", weight(2048, width), "position_ids"),
    )
    presents = {}
    for layer in range(layers):
        normal, caches = op("LayerNormalization", x, weight(width)), []
        for kind in "key", "value":
            caches.append(op("Concat", f"past.{layer}.{kind}", heads(normal, CACHED_HEADS), axis=2))
            presents[f"present.{layer}.{kind}"] = caches[-1]
        scores = op(
            "MatMul", heads(normal, DECODER_HEADS), op("Transpose", repeated(caches[0]), perm=(0, 1, 3, 2))
        )
        mixed = op("MatMul", op("Softmax", op("Add", scores, bias)), repeated(caches[1]))
        merged = op("Reshape", op("Transpose", mixed, perm=(0, 2, 1, 3)), ints(0, 0, width))
        x = op("Add", x, op("MatMul", merged, weight(width, width)))
        x = op(
            "Add",
            x,
            op("MatMul", op("Relu", op("MatMul", x, weight(width, 2 * width))), weight(2 * width, width)),
        )
    outputs = {"logits": op("MatMul", x, weight(width, 1000)), **presents}
    onnx.save(draft.with_ports(decoder_inputs(layers), outputs), path, "protobuf")
