"""Random graphs, spelled as exporters spell them, give the same results once simplified."""

import contextlib
import itertools
import math
import random

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnxruntime.capi import onnxruntime_pybind11_state as state
from support import assert_alike, floats, ops, run

from shapewright import inference, onnx_file, simplifier
from shapewright.errors import ShapeError

END = 2**63 - 1
LOAD_ERRORS = [state.Fail, state.InvalidGraph, state.InvalidArgument, state.NotImplemented]
OLD_ATTRIBUTES = {"Slice": (10, ("starts", "ends", "axes")), "Pad": (11, ("pads",))}


class Script:
    """A graph that grows by random steps. Each step reads its sizes from tensors at run time."""

    def __init__(self, seed, opset, shape, dtype=np.float32):
        self.rng, self.opset, self.shape, self.dtype = random.Random(seed), opset, shape, np.dtype(dtype)
        self.nodes, self.constants, self.pool = [], [], {"x": shape}

    def proto(self, outputs):
        kind = onnx.helper.np_dtype_to_tensor_dtype(self.dtype)
        x = onnx.helper.make_tensor_value_info("x", kind, self.shape)
        ports = [onnx.helper.make_tensor_value_info(name, kind, None) for name in outputs]
        body = onnx.helper.make_graph(self.nodes, "g", [x], ports, self.constants)
        return onnx.helper.make_model(
            body, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", self.opset)]
        )

    def op(self, name, *inputs, count=1, **attrs):
        since, settings = OLD_ATTRIBUTES.get(name, (0, ()))
        if self.opset < since and all(isinstance(x, list) for x in inputs[1:]):
            inputs, attrs = inputs[:1], attrs | dict(zip(settings, inputs[1:]))
        names = [self.named(x) for x in inputs]
        outputs = [f"v{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(onnx.helper.make_node(name, names, outputs, **attrs))
        return outputs[0] if count == 1 else outputs

    def named(self, x):
        if isinstance(x, str):
            return x
        array = np.asarray(x, np.int64) if isinstance(x, int | list) else np.asarray(x, self.dtype)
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
                if self.opset < 11 or self.dtype != np.float32:
                    with pytest.raises(ValueError, match="missing from input feed"):
                        run(self.proto([y]))  # it loads, so the opset and the type have these nodes
                loaded = onnx_file.load(self.proto([y]))
                inference.infer(loaded)
            except (ShapeError, *LOAD_ERRORS):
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
    # onnxruntime may abort as it loads a Slice that goes backwards, if it takes the result to be empty.
    steps = [1, 1, 1, 2] if 0 in s.pool[x] or s.dtype != np.float32 else [1, 1, 1, 2, -1]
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
    return s.op("Slice", x, s.rng.choice(bounds), s.rng.choice(bounds), [axis], [s.rng.choice(steps)])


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


def in_other_order(s, x):
    """A few steps between a Transpose and its inverse, with a residual."""
    perm = s.rng.sample(range(len(s.pool[x])), len(s.pool[x]))
    y = first = s.op("Transpose", x, perm=perm)
    shape = [s.pool[x][axis] for axis in perm]
    for _ in range(s.rng.randint(1, 4)):
        axis, kind = s.rng.randrange(len(perm)), s.rng.randrange(7)
        if kind == 0 and isinstance(shape[axis], int):
            y = s.op("Mul", y, floats(shape[axis], *[1] * (len(perm) - axis - 1)))
        elif kind == 1:
            pads = [int(index == axis) for index in range(2 * len(perm))]
            y = s.op("Slice", s.op("Pad", y, pads), [0], [-1], [axis])
        elif kind == 2:
            y = s.op("Slice", s.op("Concat", y, s.op("Neg", first), axis=axis), [1], [END], [axis])
            return s.op("Transpose", y, perm=np.argsort(perm).tolist())
        elif kind == 3:
            keeps = s.rng.randrange(2)
            total = s.with_axes("ReduceSum", y, [axis if keeps else 0], keepdims=keeps)
            y = s.op("Sub", y, total)
        else:
            y = s.op("Add", s.op("Tanh", y), s.rng.choice([first, 0.5]))
    if s.rng.random() < 0.2:
        return s.with_axes("ReduceSum", y, [s.axis(x)], keepdims=0)
    return s.op("Transpose", y, perm=np.argsort(perm).tolist() if s.rng.random() < 0.8 else perm)


def convolve(s, x):
    if len(s.pool[x]) not in (3, 4) or not isinstance(width := s.pool[x][1], int) or not 0 < width < 50:
        return x
    sides, rng = len(s.pool[x]) - 2, s.rng
    if rng.random() < 0.5:
        x = s.op("Pad", x, [0, 0, *[rng.randrange(2)] * sides, 0, 0, *[rng.randrange(3)] * sides])
    weight = floats(4, width, *[rng.choice([1, 2])] * sides, seed=len(s.nodes)) / 3
    y = s.op("Conv", x, weight, pads=[rng.randrange(2)] * (2 * sides))
    if rng.random() < 0.4:
        y = s.op("Slice", y, [0], [-1], [2])
    if rng.random() < 0.5:
        return s.op("BatchNormalization", y, floats(4), floats(4, seed=1), floats(4, seed=2), np.ones(4))
    return s.op(rng.choice(["Add", "Mul"]), y, floats(4, *[1] * sides))


def convs_together(s, x):
    """Convs side by side, in a row, or beside a pool or an upsampling."""
    if len(s.pool[x]) not in (3, 4) or not isinstance(width := s.pool[x][1], int) or not 0 < width < 50:
        return x
    sides, rng, kind = len(s.pool[x]) - 2, s.rng, s.rng.randrange(4)

    def conv(y, inputs, outputs, size=1, group=1):
        bias = [floats(outputs, seed=len(s.nodes))] * rng.randrange(2)
        weight = floats(outputs, inputs // group, *[size] * sides, seed=len(s.nodes)) / 3
        return s.op("Conv", y, weight, *bias, pads=[size // 2] * (2 * sides), group=group)

    if kind == 0:
        group = rng.choice([1, width])
        other = rng.choice([x, s.op("Mul", x, 0.5), conv(x, width, width, 1, group)])
        return s.op(rng.choice(["Add", "Sub"]), *rng.sample([conv(x, width, width, 3, group), other], 2))
    if kind == 1:
        return conv(conv(x, width, 8, rng.choice([1, 3])), 8, 4, rng.choice([1, 3]))
    if kind == 2:
        window = {"kernel_shape": [2] * sides, "strides": [2] * sides, "pads": [1] * (2 * sides)}
        return s.op("AveragePool", conv(x, width, 4), count_include_pad=rng.randrange(2), **window)
    small = rng.choice([s.op("GlobalMaxPool", x), s.op("Slice", x, [0], [END], [2], [2])])
    large = s.op("Resize", small, np.zeros(0), np.zeros(0), s.op("Shape", x), mode="nearest")
    return conv(s.op("Concat", *rng.sample([x, large], 2), axis=1), 2 * width, rng.choice([1, 4]))


def mlp(s, x):
    """Two layers with a residual, and then a cut or a Transpose that they may pass."""
    if not isinstance(width := s.pool[x][-1], int) or not 0 < width < 50:
        return x
    rank, seed = len(s.pool[x]), len(s.nodes)
    y = s.op("Add", s.op("MatMul", x, floats(width, 8, seed=seed)), floats(8))
    y = s.op("MatMul", s.op("Mul", y, s.op("Sigmoid", y)), floats(8, width, seed=seed) / 3)
    y = s.op("Add", y, s.rng.choice([x, floats(width)]))
    if s.rng.random() < 0.4:
        return s.op("Transpose", y, perm=[0, rank - 1, *range(1, rank - 1)][:rank])
    return s.op("Gather", y, s.rng.choice([0, -1, [0]]), axis=s.axis(x))


def repeat(s, x):
    axis, sizes = s.axis(x), s.sizes(x)
    copies = [2 if index == axis + 1 else 1 for index in range(len(sizes) + 1)]
    sizes[axis] = s.op("Mul", sizes[axis], [2])
    return s.op("Reshape", s.op("Tile", s.with_axes("Unsqueeze", x, [axis + 1]), copies), s.vector(sizes))


def attend(s, x):
    if len(s.pool[x]) < 2:
        return x
    rank = len(s.pool[x])
    swap, queries = [*range(rank - 2), rank - 1, rank - 2], s.op("Concat", x, s.op("Tanh", x), axis=0)
    sizes = s.sizes(x)
    keys = s.op("Tile", s.with_axes("Unsqueeze", x, [1]), [1, 2, *[1] * (rank - 1)])
    keys = s.op("Reshape", keys, s.vector([s.op("Mul", sizes[0], [2]), *sizes[1:]]))
    return s.op("Tanh", s.op("MatMul", queries, s.op("Mul", s.op("Transpose", keys, perm=swap), 0.1)))


def large_constant(s, x):
    """One that is computed only as the file is written."""
    table = s.op(s.rng.choice(["Neg", "Abs", "Transpose"]), floats(70, 70, seed=len(s.nodes)))
    halves = s.op("Split", table, count=2, axis=1, **({"num_outputs": 2} if s.opset >= 18 else {}))
    table = s.rng.choice([halves[1], s.op("Mul", table, 0.5)])
    return s.op("Add", x, s.op("Gather", s.op("Reshape", table, [-1]), s.rng.randrange(2000)))


def dead_end(s, x):
    """What a node that nothing reads needs of the sizes must not count."""
    s.op("Reshape", x, [-1])
    s.op("Slice", x, [0], [0], [0])
    return s.op("Neg", x)


LAYOUT = [transpose, transpose, reshape, reshape, squeeze, flatten]
EVERYTHING = [*LAYOUT, expand, slice_, slice_, halves, gather, concat, pad, pointwise, pointwise, binary]
EVERYTHING += [reduce, linear, nonzero]
EVERYTHING += [
    in_other_order,
    in_other_order,
    convolve,
    convolve,
    convs_together,
    convs_together,
    mlp,
    repeat,
    repeat,
    attend,
    large_constant,
    dead_end,
]
SHAPES = [("a", "b", 12), ("a", 4, "b", 6), (2, "a", 1, 4), (2, 4, 6), (1, 3, 4, 2), ("a", 0, 4)]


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
    pairs = list(zip(results[: len(sources)], results[len(sources) :]))
    if any(-1 in target and not source.size for source, target in pairs):  # which ONNX leaves undefined
        return False
    return all(size or not old for source, target in pairs for old, size in zip(source.shape, target))


def check_random_graph(seed):
    rng = random.Random(seed)
    shape = rng.choice(SHAPES)
    dtype = rng.choice([np.float32] * 4 + [np.float16])
    script = Script(seed, rng.choice([7, 9, 10, 11, 13, 13, 17, 18, 21]), shape, dtype)
    original = script.grow(rng.sample(EVERYTHING, 8), rng.randint(3, 10))
    small, pins = simplified(original), 0
    for a, b in itertools.product([3, 0, 1, 4], [5, 0, 1]):
        x = floats(*[{"a": a, "b": b}.get(dim, dim) for dim in shape], seed=seed).astype(dtype)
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
                tolerance = (1e-4 if dtype is np.float32 else 2e-2) * np.abs(wanted).max(initial=1)
                assert_alike(got, wanted, atol=tolerance)
    if 0 not in shape:
        assert len(ops(simplified(small))) <= len(ops(small))


@pytest.mark.parametrize("seed", range(160))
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
