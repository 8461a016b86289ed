"""Seeded random graphs: the conditions hold just where onnxruntime runs, and every shape is then true."""

import random

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from shapewright import ShapeError, inference, onnx_file
from shapewright.dims import evaluate, symbols_of

END = 2**63 - 1
SEEDS = 1000


class Maker:
    """Every tensor that it offers has rank 3."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.nodes, self.constants, self.tensors = [], [], ["x", "y"]

    def node(self, op, *inputs, outputs=1, **attrs):
        names = [f"{op}_{len(self.nodes)}_{index}" for index in range(outputs)]
        given = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(op, given, names, **attrs))
        return names[-1]

    def constant(self, value):
        array = np.array(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(onnx.numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def pick(self, *options):
        return self.random.choice(options)

    def tensor(self):
        return self.pick(self.tensors[-1], self.pick(*self.tensors))

    def axis(self):
        return self.pick(1, 2, 2, -1)

    def size(self, depth=2):
        """A vector of one integer, computed from shapes."""
        kind = self.pick("dim", "dim", "number", "op", "op", "float", "where") if depth else "dim"
        if kind == "dim":
            return self.node("Gather", self.node("Shape", self.tensor()), [self.axis()])
        if kind == "number":
            return self.constant([self.random.randint(-3, 6)])
        size = self.size(depth - 1)
        if kind == "float":
            scaled = self.node(
                self.pick("Mul", "Div"), self.node("Cast", size, to=1), self.pick(0.5, 2.0, 3.0)
            )
            return self.node("Cast", self.node(self.pick("Floor", "Ceil", "Identity"), scaled), to=7)
        if kind == "where":
            test = self.node(self.pick("Equal", "Less", "GreaterOrEqual"), size, [self.pick(1, 2, 5)])
            return self.node("Where", test, size, self.size(0))
        op = self.pick("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max")
        numbers = op in ("Mul", "Div", "Mod")
        return self.node(op, size, [self.pick(2, 3, -2)] if numbers else self.size(depth - 1))

    def window(self):
        kernel = self.pick(1, 2, 3, 4)
        pads = [self.random.randrange(kernel), self.random.randrange(kernel)]
        return kernel, {"strides": [self.pick(1, 2, 3)], "dilations": [self.pick(1, 1, 2)], "pads": pads}

    def conv(self, x):
        kernel, attrs = self.window()
        return self.node(self.pick("Conv", "ConvTranspose"), x, np.ones((2, 2, kernel)), **attrs)

    def pool(self, x):
        kernel, attrs = self.window()
        op = self.pick("MaxPool", "AveragePool")
        return self.node(op, x, kernel_shape=[kernel], ceil_mode=self.pick(0, 1), **attrs)

    def slice(self, x):
        start, end = (self.pick(self.size(), [self.pick(0, 1, -1, -2, 3, END, -END)]) for _ in range(2))
        return self.node("Slice", x, start, end, [self.axis()], [self.pick(1, 1, 2, 3, -1, -2)])

    def pad(self, x):
        pads = self.node("Concat", [self.pick(0, 1, 2)], self.pick([0], [2], self.size()), axis=0)
        return self.node("Pad", x, pads, "", [self.axis()])

    def mirror(self, x):
        return self.node("Pad", x, [0, 0, self.pick(1, 3), 0, 0, 2], mode=self.pick("reflect", "edge"))

    def resize(self, x):
        return self.node("Resize", x, "", [1.0, 1.0, self.pick(0.5, 1.5, 2.0, 0.25, 1 / 3)])

    def reshape(self, x):
        return self.node("Reshape", x, self.pick([0, -1, 2], [0, 3, -1], [-1, 2, 4], [0, 1, -1], [0, 0, -1]))

    def join(self, x):
        return self.node("Concat", x, self.tensor(), axis=self.axis())

    def split(self, x):
        count = self.pick(2, 3)
        return self.node("Split", x, outputs=count, num_outputs=count, axis=self.axis())

    def add(self, x):
        return self.node("Add", x, self.tensor())

    def multiply(self, x):
        return self.node("MatMul", x, self.node("Transpose", self.tensor(), perm=[0, 2, 1]))

    def reduce(self, x):
        return self.node("ReduceSum", x, [self.axis()])

    def repeat(self, x):
        return self.node(self.pick("Tile", "Expand"), x, self.node("Concat", [1, 1], self.size(1), axis=0))

    def gather(self, x):
        ends = [self.node("Squeeze", self.size(1)) for _ in range(2)]
        return self.node("Gather", x, self.node("Range", *ends, self.pick(1, 2, -1)), axis=self.axis())

    def model(self):
        steps = [
            self.conv,
            self.pool,
            self.slice,
            self.slice,
            self.pad,
            self.mirror,
            self.resize,
            self.reshape,
        ]
        steps += [self.join, self.split, self.add, self.multiply, self.reduce, self.repeat, self.gather]
        for _ in range(self.random.randint(1, 5)):
            self.tensors.append(self.pick(*steps)(self.tensor()))
        shapes = {"x": ["n", 2, "a"], "y": ["n", 2, "b"]}
        inputs = [helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items()]
        outputs = [onnx.ValueInfoProto(name=name) for node in self.nodes for name in node.output]
        body = helper.make_graph(self.nodes, "g", inputs, outputs, self.constants)
        return helper.make_model(body, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


def session_of(proto):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads, options.enable_mem_reuse = 4, 1, False
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def outcome(proto, session, sizes):
    try:
        feeds = {name: np.ones((sizes["n"], 2, sizes[dim]), np.float32) for name, dim in ("xa", "yb")}
        return (session or session_of(proto)).run(None, feeds)
    except Exception:
        return None


def joins_an_empty_tensor(proto, arrays):
    """onnxruntime's Concat does not check an empty input's other axes. ONNX does, and so do we."""
    shapes = {value.name: array.shape for value, array in zip(proto.graph.output, arrays)}
    for node in proto.graph.node:
        if node.op_type == "Concat" and len(result := shapes[node.output[0]]) == 3:
            other = 2 if node.attribute[0].i == 1 else 1
            given = [shapes[name] for name in node.input if name in shapes]
            if 0 in result or any((shape[0], shape[other]) != (result[0], result[other]) for shape in given):
                return True
    return False


def disagreement(seed):
    maker = Maker(seed)
    proto = maker.model()
    model = onnx_file.load(proto)
    try:
        inferred = inference.infer(model)
        conditions = inferred.conditions()
    except ShapeError:
        inferred = conditions = None
    try:
        session = session_of(proto)
    except Exception:
        return None  # onnx's own inference refuses it, at times wrongly
    for _ in range(12):
        sizes = {"n": maker.pick(1, 2, 3), "a": maker.random.randint(1, 13)}
        sizes["b"] = maker.pick(sizes["a"], maker.random.randint(1, 13))
        arrays = outcome(proto, session, sizes)
        holds = conditions is not None and all(condition.holds(sizes) for condition in conditions)
        if arrays is None:
            if holds and not inferred.facts.opaque:
                return f"does not run at {sizes}, though {list(map(str, conditions))} hold"
        elif joins_an_empty_tensor(proto, arrays):
            continue
        elif not holds:
            return f"runs at {sizes}, outside {conditions and list(map(str, conditions))}"
        else:
            for value, array in zip(model.graph.outputs, arrays):
                claims = zip((*value.info.shape, *(value.info.data or ())), (*array.shape, *array.flat[:9]))
                for claim, true in claims:
                    stated = isinstance(claim, int) or symbols_of(claim) & sizes.keys()
                    if stated and symbols_of(claim) <= sizes.keys() and evaluate(claim, sizes) != true:
                        return f"{value} claims {claim} at {sizes}, not {true}"
    return None


@pytest.mark.parametrize("first", range(0, SEEDS, 100))
def test_shapes_and_conditions_agree_with_onnxruntime(first):
    found = [f"seed {seed}: {text}" for seed in range(first, first + 100) if (text := disagreement(seed))]
    assert not found, "\n".join(found)
