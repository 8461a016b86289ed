"""Builds and runs .tflite files with LiteRT's own schema and interpreter, apart from our reader."""

from pathlib import Path

import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
interpreter = pytest.importorskip("ai_edge_litert.interpreter")
flatbuffers = pytest.importorskip("flatbuffers")

MODELS = Path(__file__).parent / "tflite" / "models"
FILES = {path.stem: path for path in sorted(MODELS.iterdir()) if path.suffix in (".tflite", ".circle")}
OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def table(kind, /, **fields):
    made = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        assert hasattr(made, name), name
        setattr(made, name, value)
    return made


def parse(content):
    return schema.ModelT.InitFromPackedBuf(content, 0)


def pack(model, identifier=b"TFL3"):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), identifier)
    return bytes(builder.Output())


def op_names(content):
    model = parse(content)
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    return [OP_NAMES[codes[op.opcodeIndex]] for graph in model.subgraphs for op in graph.operators or []]


def started(content, inputs, strict=True):
    if content[4:8] == b"CIR0":
        model = parse(content)
        model.version = 3
        content = pack(model)
    kernels = interpreter.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runtime = interpreter.Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    for port, x in zip(runtime.get_input_details(), inputs, strict=True):
        if tuple(port["shape"]) != x.shape:
            runtime.resize_tensor_input(port["index"], x.shape, strict)
    runtime.allocate_tensors()
    return runtime


def call(runtime, inputs):
    for port, x in zip(runtime.get_input_details(), inputs, strict=True):
        runtime.set_tensor(port["index"], x)
    runtime.invoke()
    return [runtime.get_tensor(port["index"]) for port in runtime.get_output_details()]


def run(content, *inputs):
    return call(started(content, inputs), inputs)


def row_by_row(content, *inputs):
    rows = [run(content, *[x[i : i + 1] for x in inputs]) for i in range(len(inputs[0]))]
    return [np.concatenate(parts) for parts in zip(*rows)]


def random_inputs(content, batch):
    graph, random = parse(content).subgraphs[0], np.random.default_rng(0)
    made = []
    for tensor in [graph.tensors[index] for index in graph.inputs]:
        shape = (batch, *tensor.shape[1:])
        if tensor.type == schema.TensorType.FLOAT32:
            made.append(random.normal(size=shape).astype(np.float32))
        else:
            made.append(
                random.integers(0, 60, shape, "i1" if tensor.type == schema.TensorType.INT8 else "i4")
            )
    return made


def assert_close(found, wanted):
    for got, true in zip(found, wanted, strict=True):
        assert got.shape == true.shape
        allowed = 2e-3 * max(np.abs(true).max(), 1e-3) if true.dtype.kind == "f" else 1
        np.testing.assert_allclose(got.astype(float), true.astype(float), atol=allowed)


def assert_stored_shapes_are_true(content, *inputs):
    runtime = started(content, inputs)
    call(runtime, inputs)
    graph = parse(content).subgraphs[0]
    real = {tensor["index"]: tensor["shape"].tolist() for tensor in runtime.get_tensor_details()}
    for index in {int(i) for op in graph.operators for i in (*op.inputs, *op.outputs) if i >= 0}:
        tensor = graph.tensors[index]
        stated = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
        stated = [] if stated is None else list(stated)
        assert [own if size == -1 else size for size, own in zip(stated, real[index], strict=True)] == real[
            index
        ]


class Graph:
    """Builds a model op by op. A tensor is its index, and an array or a list becomes a constant."""

    def __init__(self, parent=None):
        self.model = table("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")])
        if parent:
            self.model = parent.model
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.index = len(self.model.subgraphs)
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape=(), dtype="float32", data=None, scale=None):
        tensor = table("Tensor", shape=list(shape), type=getattr(schema.TensorType, dtype.upper()))
        tensor.name = f"t{self.index}_{len(self.graph.tensors)}"
        if -1 in shape:
            tensor.shape, tensor.shapeSignature = [abs(size) for size in shape], list(shape)
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(table("Buffer", data=np.frombuffer(data.tobytes(), "u1")))
        if scale:
            tensor.quantization = table("QuantizationParameters", scale=[scale], zeroPoint=[3])
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *shape, **more):
        self.graph.inputs.append(self.tensor(shape, **more))
        return self.graph.inputs[-1]

    def constant(self, content, **more):
        array = content if isinstance(content, np.ndarray) else np.array(content, np.int32)
        return self.tensor(array.shape, array.dtype.name, array, **more)

    def op(self, kind, *inputs, out=((),), dtype="float32", scale=None, options="", **fields):
        """`out` has the shape of each output."""
        code = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        version = 2 if kind == "BROADCAST_TO" else 1
        custom = kind if code == schema.BuiltinOperator.CUSTOM else None
        codes = {"deprecatedBuiltinCode": min(code, 127), "builtinCode": code, "customCode": custom}
        self.model.operatorCodes.append(table("OperatorCode", version=version, **codes))
        op = table("Operator", opcodeIndex=len(self.model.operatorCodes) - 1)
        op.inputs = [x if isinstance(x, int) else self.constant(x) for x in inputs]
        op.outputs = [self.tensor(shape, dtype, scale=scale) for shape in out]
        if options:
            op.builtinOptions = table(f"{options}Options", **fields)
            op.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
        self.graph.operators.append(op)
        return op.outputs[0] if len(out) == 1 else op.outputs

    def finish(self, *outputs):
        self.graph.outputs = list(outputs)
        return pack(self.model)

    def measured(self, *outputs):
        """Finishes the model, with the shapes that LiteRT finds stored as a converter would."""
        content = self.finish(*outputs)
        inputs = random_inputs(content, self.graph.tensors[self.graph.inputs[0]].shape[0])
        runtime = started(content, inputs)
        call(runtime, inputs)
        for found in runtime.get_tensor_details():
            if found["index"] < len(self.graph.tensors):
                self.graph.tensors[found["index"]].shape = found["shape"].tolist()
        return pack(self.model)
