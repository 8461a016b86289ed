"""Seeded graphs whose tensors have up to 8 axes."""

import math
import string

import numpy as np
import onnx
from onnx import helper, numpy_helper

MAX_RANK = 8
MAX_ELEMENTS = 4000


class RandomGraph:
    """Each method adds one op on a tensor, and returns the result's name and shape."""

    def __init__(self, seed, steps=8):
        self.random = np.random.default_rng(seed)
        self.opset = int(self.random.choice([11, 13, 18]))
        self.nodes, self.weights, self.feeds = [], [], {}
        self.tensors = [self.input(self.shape(self.random.integers(4, 8)))]
        ops = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("add_")]
        while len(self.tensors) <= steps:
            mark = len(self.nodes)
            name, shape = self.pick(ops)(*self.pick(self.tensors[-2:]))
            if 0 < len(shape) <= MAX_RANK and 0 < math.prod(shape) <= MAX_ELEMENTS:
                self.tensors.append((name, tuple(map(int, shape))))
            else:
                del self.nodes[mark:]

    def model(self):
        def port(name, shape):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        inputs = [port(name, x.shape) for name, x in self.feeds.items()]
        outputs = [port(*tensor) for tensor in self.tensors[-2:]]
        graph = helper.make_graph(self.nodes, "g", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8)

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def shape(self, rank):
        return tuple(self.random.choice([1, 2, 2, 3], rank).tolist())

    def axes(self, shape):
        return sorted(self.random.permutation(len(shape))[: self.random.integers(1, len(shape) + 1)].tolist())

    def input(self, shape):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(self.random.standard_normal(shape), np.float32)
        return name, shape

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def operand(self, shape):
        if self.random.random() < 0.5:
            return self.input(tuple(shape))[0]
        return self.constant(np.asarray(self.random.standard_normal(shape), np.float32))

    def node(self, op, *inputs, count=1, **attrs):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = [f"t{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op, names, outputs, f"n{len(self.nodes)}", **attrs))
        return outputs[0]

    def broadcast(self, shape):
        """Another shape that broadcasts with `shape`, and the joint one."""
        other = [self.pick([1, size if size > 1 else 2]) for size in shape][self.random.integers(3) :]
        return other, np.broadcast_shapes(shape, other)

    def add_reshape(self, x, shape):
        factors = [p for size in shape for p in ([2, size // 2] if size % 2 == 0 else [size])]
        new = [1] * self.random.integers(2, MAX_RANK + 1)
        for factor in factors:
            new[self.random.integers(len(new))] *= factor
        return self.node("Reshape", x, np.int64(new)), new

    def add_transpose(self, x, shape):
        perm = self.random.permutation(len(shape)).tolist()
        return self.node("Transpose", x, perm=perm), [shape[axis] for axis in perm]

    def add_unary(self, x, shape):
        return self.node(self.pick(["Tanh", "Neg", "Sigmoid"]), x), shape

    def add_binary(self, x, shape):
        other, joint = self.broadcast(shape)
        return self.node(self.pick(["Add", "Mul", "Sub"]), self.operand(other), x), joint

    def add_where(self, x, shape):
        other, joint = self.broadcast(shape)
        flags = np.asarray(self.random.random(other) < 0.5)
        third, joint = self.broadcast(joint)
        return self.node("Where", flags, x, self.operand(third)), joint

    def add_expand(self, x, shape):
        other, _ = self.broadcast((1, *shape))
        return self.node("Expand", x, np.int64(other or [1])), np.broadcast_shapes(shape, other)

    def add_tile(self, x, shape):
        repeats = self.random.choice([1, 1, 2], len(shape))
        return self.node("Tile", x, repeats), repeats * shape

    def add_matmul(self, x, shape):
        other, joint = self.broadcast(shape[:-2])
        if len(shape) < 2 or self.random.random() < 0.2:
            return self.node("MatMul", x, self.operand(shape[-1:])), shape[:-1]
        return self.node("MatMul", x, self.operand([*other, shape[-1], 2])), [*joint, shape[-2], 2]

    def add_einsum(self, x, shape):
        sizes = dict(zip(string.ascii_lowercase, shape)) | {"z": 2}
        left = list(sizes)[:-1]
        right = [str(label) for label in self.random.permutation([*[left[a] for a in self.axes(shape)], "z"])]
        result = [str(label) for label in self.random.permutation(list(sizes)) if self.random.random() < 0.8]
        text = f"{''.join(left)},{''.join(right)}->{''.join(result)}"
        other = self.operand([sizes[label] for label in right])
        return self.node("Einsum", x, other, equation=text), [sizes[k] for k in result if self.opset >= 12]

    def add_reduction(self, x, shape):
        op, axes = self.pick(["ReduceSum", "ReduceMax", "ReduceMean", "ReduceL2"]), self.axes(shape)
        keep = int(self.random.integers(2))
        result = [1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes]
        if self.opset >= (13 if op == "ReduceSum" else 18):
            return self.node(op, x, np.int64(axes), keepdims=keep), result
        return self.node(op, x, axes=axes, keepdims=keep), result

    def add_along_axis(self, x, shape):
        axis = int(self.random.integers(-len(shape), len(shape)))
        if self.random.random() < 0.5:
            return self.node("Softmax", x, axis=axis), shape
        return self.node("CumSum", x, np.int64(axis)), shape

    def add_top(self, x, shape):
        axis = int(self.random.integers(len(shape)))
        return self.node("TopK", x, np.int64([1]), count=2, axis=axis), (*shape[:axis], 1, *shape[axis + 1 :])

    def add_norm(self, x, shape):
        if self.opset >= 17 and shape[-1] > 1 and self.random.random() < 0.6:
            axis = int(self.random.integers(len(shape)))
            return self.node(
                "LayerNormalization", x, self.operand(shape[axis:]), axis=axis, epsilon=0.1
            ), shape
        if len(shape) < 3:
            return x, ()
        scale, bias = (self.operand(shape[1:2]) for _ in range(2))
        return self.node("InstanceNormalization", x, scale, bias, epsilon=0.1), shape

    def add_concat(self, x, shape):
        axis = int(self.random.integers(len(shape)))
        other, joint = ((*shape[:axis], size, *shape[axis + 1 :]) for size in (1, shape[axis] + 1))
        return self.node("Concat", self.operand(other), x, axis=axis), joint

    def add_split(self, x, shape):
        axis = int(self.random.integers(len(shape)))
        sizes, result = [shape[axis] - 1, 1], (*shape[:axis], shape[axis] - 1, *shape[axis + 1 :])
        if self.opset >= 13:
            return self.node("Split", x, np.int64(sizes), count=2, axis=axis), result
        return self.node("Split", x, count=2, axis=axis, split=sizes), result

    def add_slice(self, x, shape):
        axes = self.axes(shape)
        parts = {axis: self.pick([(0, 9, 2), (-1, -9, -1), (-2, 9, 1), (9, -9, -2)]) for axis in axes}
        result = [len(range(size)[slice(*parts.get(axis, [None]))]) for axis, size in enumerate(shape)]
        starts, ends, steps = map(np.int64, zip(*parts.values()))
        return self.node("Slice", x, starts, ends, np.int64(axes), steps), result

    def add_pad(self, x, shape):
        pads = self.random.choice([0, 0, 0, 1], (2, len(shape)))
        return self.node("Pad", x, pads.ravel(), mode=self.pick(["constant", "edge"])), pads.sum(0) + shape

    def add_resize(self, x, shape):
        scales = self.random.choice([1, 1, 2], len(shape))
        return self.node("Resize", x, np.float32([]), np.float32(scales)), scales * shape

    def add_gather(self, x, shape):
        axis, picks = int(self.random.integers(len(shape))), self.shape(self.random.integers(4))
        indices = self.random.integers(-shape[axis], shape[axis], picks)
        return self.node("Gather", x, indices, axis=axis), (*shape[:axis], *picks, *shape[axis + 1 :])

    def add_gather_elements(self, x, shape):
        axis = int(self.random.integers(len(shape)))
        return self.node(
            "GatherElements", x, self.node("ArgMax", self.operand(shape), axis=axis), axis=axis
        ), (
            *shape[:axis],
            1,
            *shape[axis + 1 :],
        )

    def add_gather_nd(self, x, shape):
        depth, picks = int(self.random.integers(1, len(shape) + 1)), self.shape(self.random.integers(1, 5))
        indices = np.stack([self.random.integers(-size, size, picks) for size in shape[:depth]], -1)
        return self.node("GatherND", x, indices), (*picks, *shape[depth:])

    def add_assignment(self, x, shape):
        depth = int(self.random.integers(1, len(shape) + 1))
        spans = [range(self.random.integers(size), size, self.pick([1, 1, 2])) for size in shape[:depth]]
        indices = np.stack(np.meshgrid(*spans, indexing="ij"), -1)
        return self.node("ScatterND", x, indices, self.operand(indices.shape[:-1] + shape[depth:])), shape
