"""Random graphs, spelled as exporters spell them, give the same results once simplified."""

import contextlib
import itertools
import math
import random

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import floats, ops, run

from shapewright import inference, onnx_file, simplifier
from shapewright.errors import ShapeError

END = 2**63 - 1


class Script:
    """A graph that grows by random steps. Each step reads its sizes from tensors at run time."""

    def __init__(self, seed, opset, shape):
        self.rng, self.opset, self.shape = random.Random(seed), opset, shape
        self.nodes, self.constants, self.pool = [], [], {"x": shape}

    def proto(self, outputs):
        x = onnx.helper.make_tensor_value_info("x", 1, self.shape)
        ports = [onnx.helper.make_tensor_value_info(name, 1, None) for name in outputs]
        body = onnx.helper.make_graph(self.nodes, "g", [x], ports, self.constants)
        return onnx.helper.make_model(
            body, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", self.opset)]
        )

    def op(self, name, *inputs, count=1, **attrs):
        names = [self.named(x) for x in inputs]
        outputs = [f"v{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(onnx.helper.make_node(name, names, outputs, **attrs))
        return outputs[0] if count == 1 else outputs

    def named(self, x):
        if isinstance(x, str):
            return x
        array = np.asarray(x, np.int64) if isinstance(x, int | list) else np.asarray(x, np.float32)
        self.constants.append(onnx.numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def with_axes(self, name, x, axes, since=13, **attrs):
        return (
            self.op(name, x, axes, **attrs) if self.opset >= since else self.op(name, x, axes=axes, **attrs)
        )

    def sizes(self, x):
        return [self.op("Gather", self.op("Shape", x), [axis]) for axis in range(len(self.pool[x]))]

    def vector(self, parts):
        return self.op("Concat", *parts, axis=0)

    def axis(self, x):
        return self.rng.randrange(len(self.pool[x]))

    def grow(self, steps, count):
        last = "x"
        for _ in range(count):
            x, mark = self.rng.choice([last] * 3 + [self.rng.choice(list(self.pool))]), len(self.nodes)
            y = self.rng.choice(steps)(self, x) if self.pool[x] else x
            try:
                loaded = onnx_file.load(self.proto([y]))
                inference.infer(loaded)
            except ShapeError:
                del self.nodes[mark:]
                continue
            if (shape := loaded.graph.outputs[0].info.shape) is not None and len(shape) < 7:
                self.pool[y], last = shape, y
        return self.proto(list(dict.fromkeys([last, self.rng.choice(list(self.pool))])))


def transpose(s, x):
    return s.op("Transpose", x, perm=s.rng.sample(range(len(s.pool[x])), len(s.pool[x])))


def reshape(s, x):
    sizes, axis, rng = s.sizes(x), s.axis(x), s.rng
    dim = s.pool[x][axis]
    if rng.random() < 0.15:
        rng.shuffle(sizes)
    elif (
        isinstance(dim, int) and dim > 3 and (part := rng.choice([k for k in range(1, dim) if dim % k == 0]))
    ):
        sizes[axis : axis + 1] = [part], [dim // part]
    elif axis:
        sizes[axis - 1 : axis + 1] = [s.op("Mul", *sizes[axis - 1 : axis + 1])]
    if rng.random() < 0.3:
        sizes[rng.randrange(len(sizes))] = [-1]
        return s.op("Reshape", x, s.vector(sizes))
    return s.op("Reshape", x, s.vector(sizes), **({"allowzero": rng.randrange(2)} if s.opset >= 14 else {}))


def squeeze(s, x):
    ones = [axis for axis, dim in enumerate(s.pool[x]) if dim == 1]
    return (
        s.with_axes("Squeeze", x, [s.rng.choice(ones)]) if ones else s.with_axes("Unsqueeze", x, [s.axis(x)])
    )


def flatten(s, x):
    return s.op("Flatten", x, axis=s.axis(x))


def expand(s, x):
    sizes = [s.rng.choice([[1], [2], s.sizes("x")[0]]) if dim == 1 else [1] for dim in s.pool[x]]
    return s.op(s.rng.choice(["Expand", "Tile"]), x, s.vector(sizes))


def slice_(s, x):
    axis = s.axis(x)
    size = s.sizes(x)[axis]
    bounds = [
        [0],
        [0],
        [1],
        [2],
        [-1],
        [-2],
        [END],
        [END],
        size,
        s.op("Div", size, [2]),
        s.op("Sub", size, [1]),
    ]
    return s.op(
        "Slice", x, s.rng.choice(bounds), s.rng.choice(bounds), [axis], [s.rng.choice([1, 1, 1, 2, -1])]
    )


def halves(s, x):
    axis, cut = s.axis(x), s.rng.choice([1, 2])
    parts = [s.op("Slice", x, [0], [cut], [axis]), s.op("Slice", x, [cut], [END], [axis])]
    parts[0] = s.rng.choice([parts[0], s.op("Neg", parts[0])])
    return s.op("Concat", *parts[:: s.rng.choice([1, -1])], axis=axis)


def gather(s, x):
    axis = s.axis(x)
    count = s.op("Gather", s.op("Shape", x), axis)
    indices = [0, -1, [0], [1], [0, 1], [0, 1, 2, 3], s.op("Range", s.rng.randrange(2), count, 1)]
    return s.op("Gather", x, s.rng.choice(indices), axis=axis)


def concat(s, x):
    other = s.rng.choice([name for name, shape in s.pool.items() if shape == s.pool[x]])
    return s.op("Concat", x, other, axis=s.axis(x) - s.rng.choice([0, len(s.pool[x])]))


def pad(s, x):
    return s.op("Pad", x, [s.rng.choice([0, 0, 0, 1]) for _ in range(2 * len(s.pool[x]))])


def pointwise(s, x):
    if s.rng.random() < 0.4:
        return s.op(s.rng.choice(["Relu", "Neg", "Tanh", "Identity", "Abs"]), x)
    name, number = s.rng.choice(["Add", "Sub", "Mul", "Div"]), s.rng.choice([1.0, 1.0, 2.0, 0.0])
    shape = [s.rng.choice([1, dim]) if isinstance(dim, int) else 1 for dim in (1, *s.pool[x])]
    constant = np.full(shape[s.rng.randrange(len(shape) + 1) :], number or float(name == "Div"))
    return s.op(name, *(x, constant)[:: 1 if name == "Div" else s.rng.choice([1, -1])])


def binary(s, x):
    other = s.rng.choice(list(s.pool))
    filled = s.op("ConstantOfShape", s.op("Shape", x))
    a, b = s.rng.sample([x, s.rng.choice([other, filled])], 2)
    if s.rng.random() < 0.3:
        condition = s.op("Less", s.rng.choice([x, filled]), 0.25)
        return s.op("Where", s.rng.choice([condition, s.op("Not", condition)]), a, b)
    return s.op(s.rng.choice(["Add", "Sub", "Mul", "Max"]), a, b)


def reduce(s, x):
    if s.rng.random() < 0.3:
        return s.op("Softmax", x, axis=s.axis(x))
    return s.with_axes("ReduceSum", x, [s.axis(x)], keepdims=s.rng.randrange(2))


def linear(s, x):
    if not isinstance(width := s.pool[x][-1], int) or not 0 < width < 50:
        return x
    columns, seed = s.rng.choice([4, 6]), len(s.nodes)
    return s.op("Add", s.op("MatMul", x, floats(width, columns, seed=seed)), floats(columns, seed=seed))


def nonzero(s, x):
    flat = s.op("Reshape", x, [-1])
    return s.op("Gather", flat, s.op("NonZero", s.op("Greater", flat, 0.25)))


LAYOUT = [transpose, transpose, reshape, reshape, squeeze, flatten]
EVERYTHING = [*LAYOUT, expand, slice_, slice_, halves, gather, concat, pad, pointwise, pointwise, binary]
EVERYTHING += [reduce, linear, nonzero]
SHAPES = [("a", "b", 12), ("a", 4, "b", 6), (2, "a", 1, 4), (2, 4, 6)]


def simplified(proto, shapes=None):
    loaded = onnx_file.load(proto)
    simplifier.simplify(loaded, shapes)
    return onnx_file.to_proto(loaded)


def is_meant(proto, x):
    """Whether no computed size of 0 is read as "copy this axis". Such a Reshape works only by accident."""
    targets = [
        n.input[1] for n in proto.graph.node if n.op_type == "Reshape" and not any(a.i for a in n.attribute)
    ]
    probe = onnx.ModelProto.FromString(proto.SerializeToString())
    sources = [n.input[0] for n in proto.graph.node if n.op_type == "Reshape" and n.input[1] in targets]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sources + targets)
    results = run(probe, x=x)[len(proto.graph.output) :]
    pairs = zip(results[: len(sources)], results[len(sources) :])
    return all(size or not old for source, target in pairs for old, size in zip(source.shape, target))


def check_random_graph(seed):
    rng = random.Random(seed)
    shape = rng.choice(SHAPES)
    original = Script(seed, rng.choice([11, 13, 18]), shape).grow(
        rng.sample(EVERYTHING, 8), rng.randint(3, 10)
    )
    small, pins = simplified(original), 0
    for a, b in itertools.product([3, 0, 1, 4], [5, 0, 1]):
        x = floats(*[{"a": a, "b": b}.get(dim, dim) for dim in shape])
        expected = None
        with contextlib.suppress(Exception):
            expected = run(original, x=x) if is_meant(original, x) else None
        if expected is None:
            continue
        results = [run(small, x=x)]
        if x.size and (pins := pins + 1) < 3:
            results.append(run(simplified(original, {"x": x.shape}), x=x))
        for result in results:
            for got, wanted in zip(result, expected):
                assert_allclose(got, wanted, atol=1e-4, rtol=1e-4, strict=True)
    assert ops(simplified(small)) == ops(small)


@pytest.mark.parametrize("seed", range(120))
def test_a_random_graph_is_right_at_every_size_that_it_took(seed):
    check_random_graph(seed)


@pytest.mark.parametrize("seed", range(120))
def test_a_layout_chain_that_cuts_evenly_is_at_most_three_nodes(seed):
    rng = random.Random(seed)
    script = Script(seed, 18, (2, 4, 8, 2))
    x = np.arange(128, dtype=np.float32).reshape(2, 4, 8, 2)
    name, expected = "x", x
    for _ in range(rng.randint(2, 7)):
        if rng.random() < 0.5:
            perm = rng.sample(range(expected.ndim), expected.ndim)
            name, expected = script.op("Transpose", name, perm=perm), expected.transpose(perm)
        else:
            shape = [2 ** rng.randrange(3) for _ in range(rng.randint(1, 3))]
            shape.insert(rng.randrange(len(shape)), 128 // math.prod(shape))
            name, expected = script.op("Reshape", name, shape), expected.reshape(shape)

    small = simplified(script.proto([name]))

    assert_array_equal(run(small, x=x)[0], expected, strict=True)
    assert len(ops(small)) <= 3 and ops(small).count("Transpose") <= 1
