"""`--max-rank`."""

import itertools

import numpy as np
import onnx
import pytest
from deployment.passes import all_nodes, apply, assert_same_outputs, signature
from deployment.random_graphs import RandomGraph
from numpy.testing import assert_array_equal
from support import floats, model, ops

from shapewright.deployment import lower_rank
from shapewright.deployment.rank.groupings import transpose_moves
from shapewright.errors import Refusal, TooComplex, UsageError


def ranks(graph):
    """By onnx's own inference."""
    found = {
        v.name: len(v.type.tensor_type.shape.dim) for v in (*graph.value_info, *graph.input, *graph.output)
    }
    found |= {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    for node in graph.node:
        for attribute in node.attribute:
            found |= ranks(attribute.g)
    return found


def lowered(source, feeds, rank=4, **options):
    done = apply(lower_rank, source, rank, verify=False, **options)
    bare = onnx.ModelProto.FromString(done.proto.SerializeToString())
    del bare.graph.value_info[:]
    graph = onnx.shape_inference.infer_shapes(bare, strict_mode=True).graph
    high = {name for name, own in ranks(graph).items() if own > rank}
    assert high <= {value.name for value in (*graph.input, *graph.output)}
    assert {node.op_type for node in all_nodes(graph) if high & {*node.input, *node.output}} <= {"Reshape"}
    assert signature(graph.output) == signature(source.graph.output)
    assert_same_outputs(done, source, feeds)
    return done


@pytest.mark.parametrize("seed", range(120))
def test_random_graphs_of_high_rank(seed):
    graph = RandomGraph(seed)

    lowered(graph.model(), graph.feeds, rank=5 if seed % 5 == 0 else 4, fold=seed % 2 == 0)


def test_every_transpose_of_six_axes_takes_at_most_three_steps():
    x = np.arange(2 * 3 * 2 * 2 * 3 * 2).reshape(2, 3, 2, 2, 3, 2)
    for perm in itertools.permutations(range(6)):
        moves, moved = transpose_moves(x.shape, perm, 4), x
        for shape, order in moves:
            assert len(shape) <= 4
            moved = moved.reshape(shape).transpose(order)
        assert len(moves) <= 3
        assert_array_equal(moved.ravel(), x.transpose(perm).ravel())


WINDOWS = """(float[2, 4, 6, 5] x) => (float[12, 4, 5] y)
    <int64[6] split = {2, 2, 2, 3, 2, 5}, int64[3] windows = {12, 4, 5}> {
    tiles = Reshape(x, split)
    moved = Transpose<perm = [0, 1, 3, 2, 4, 5]>(tiles)
    y = Reshape(moved, windows)
}"""


def test_a_window_partition_costs_no_node():
    done = lowered(model(WINDOWS), {"x": floats(2, 4, 6, 5)})

    assert ops(done) == ["Reshape", "Transpose", "Reshape"]
    assert apply(lower_rank, model(WINDOWS), 4).verification.complete


@pytest.mark.parametrize("zero", [np.int8(3), np.uint8(100)])
def test_each_node_of_a_quantized_model_stays_between_pairs(zero):
    source = model(
        """(float[2, 3, 2, 3, 2] x) => (float[2, 3, 2, 3, 2] y) {
            q0 = QuantizeLinear(x, s, z)  d0 = DequantizeLinear(q0, s, z)
            moved = Transpose<perm = [4, 3, 2, 1, 0]>(d0)
            q1 = QuantizeLinear(moved, s, z)  d1 = DequantizeLinear(q1, s, z)
            bias = DequantizeLinear(w, s, z)
            sum = Add(d1, bias)
            q2 = QuantizeLinear(sum, wide, z)  y = DequantizeLinear(q2, wide, z)
        }""",
        s=np.float32(0.05),
        wide=np.float32(0.11),
        z=zero,
        w=np.arange(6).astype(zero.dtype).reshape(2, 3, 1, 1, 1),
    )

    graph = lowered(source, {"x": floats(2, 3, 2, 3, 2)}).proto.graph

    makers = {name: node.op_type for node in graph.node for name in node.output}
    for node in graph.node[1:-1]:
        sources = {makers.get(name) for name in node.input} - {None}
        readers = {other.op_type for other in graph.node if node.output[0] in other.input}
        if node.op_type == "QuantizeLinear":
            assert readers == {"DequantizeLinear"}
            assert "DequantizeLinear" not in sources
        elif node.op_type != "DequantizeLinear":
            assert (sources, readers) == ({"DequantizeLinear"}, {"QuantizeLinear"})


@pytest.mark.parametrize("flag", [True, False])
def test_both_branches_of_an_if_are_lowered(flag):
    source = model(
        """(float[2, 3, 2, 3, 2] x, bool flag) => (float[2, 3, 2, 3, 2] y) {
            a = Tanh(x)
            b = If(flag) <
                then_branch = t () => (float[2, 3, 2, 3, 2] p) { p = Transpose<perm = [4, 3, 2, 1, 0]>(a) },
                else_branch = e () => (float[2, 3, 2, 3, 2] q) { q = Softmax<axis = 1>(a) }>
            y = Add(a, b)
        }"""
    )

    lowered(source, {"x": floats(2, 3, 2, 3, 2), "flag": np.array(flag)})


@pytest.mark.parametrize(
    "body, result, opset",
    [
        ("y = GlobalAveragePool(x)", "2, 3, 1, 1, 1", 18),
        ("y = BatchNormalization(x, c, c, c, c)", "2, 3, 2, 3, 2", 18),
        ('y = Resize<mode = "linear">(x, , twice)', "2, 3, 4, 6, 4", 18),
        ('y = Resize<mode = "linear">(x, twice)', "2, 3, 4, 6, 4", 10),
        ("y = Upsample<scales = [1.0, 1.0, 2.0, 2.0, 2.0]>(x)", "2, 3, 4, 6, 4", 7),
        ("y = Resize<axes = [4, 2]>(x, , , sizes)", "2, 3, 3, 3, 5", 18),
        ("y = Slice<starts = [1, 1, 1], ends = [2, 2, 2], axes = [0, 2, 4]>(x)", "1, 3, 1, 3, 1", 9),
        ("y = Pad<pads = [1, 0, 1, 0, 1, 0, 0, 0, 0, 0], value = 2.0>(x)", "3, 3, 3, 3, 3", 9),
        ("m = ReduceMax<axes = [1, 3]>(x) y = Sub(x, m)", "2, 3, 2, 3, 2", 7),
        ("y = Trilu(x)", "2, 3, 2, 3, 2", 18),
        ("i = ArgMax<axis = 2>(x) y = OneHot<axis = 1>(i, two, off_on)", "2, 2, 3, 1, 3, 2", 18),
        ("i = ArgMax<axis = 4>(x) j = Concat<axis = 4>(i, i) y = GatherND(x, j)", "2, 3, 2, 3, 2, 3, 2", 18),
        ("i = ArgMax<axis = 4>(x) y = GatherND<batch_dims = 2>(x, i)", "2, 3, 2, 3, 3, 2", 18),
        ("q = QuantizeLinear(x, c) y = DequantizeLinear(q, c)", "2, 3, 2, 3, 2", 18),
        ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", "2, 3, 2, 3, 2", 18),
        ("h = Cast<to = 10>(x) t = Transpose(h) y = Cast<to = 1>(t)", "2, 3, 2, 3, 2", 18),
        ('y = Einsum<equation = "abcde->edcba">(x)', "2, 3, 2, 3, 2", 18),
        ('y = Einsum<equation = "...a,...b,c->...cab">(x, x, c)', "2, 3, 2, 3, 3, 2, 2", 18),
    ],
)
def test_other_ops_and_old_opsets(body, result, opset):
    arrays = {
        "c": np.float32([0.1, 0.2, 0.3]),
        "twice": np.float32([1, 1, 2, 2, 2]),
        "sizes": np.int64([5, 3]),
        "two": np.int64(2),
        "off_on": np.float32([0, 1]),
    }
    source = model(f"(float[2, 3, 2, 3, 2] x) => (float[{result}] y) {{ {body} }}", opset, **arrays)

    lowered(source, {"x": floats(2, 3, 2, 3, 2)})


@pytest.mark.parametrize(
    "text, words",
    [
        (
            """(float[1, 1, 2, 2, 2] x) => (float[1, 1, 1, 1, 1] y) {
                [pool] y = MaxPool<kernel_shape = [2, 2, 2]>(x) }""",
            'MaxPool "pool" to 4 axes: it slides a window',
        ),
        (
            "(float[n, 2, 2, 2, 2] x) => (float[n, 2, 2, 2, 2] y) { y = Relu(x) }",
            "pin the model too: --dim n=SIZE",
        ),
    ],
)
def test_what_cannot_be_lowered_is_named(text, words):
    with pytest.raises(Refusal, match=words):
        apply(lower_rank, model(text), 4)


@pytest.mark.parametrize("rank", [3, 0, "4", True])
def test_the_least_rank_is_four(rank):
    with pytest.raises(UsageError, match="from 4 up"):
        apply(lower_rank, model(WINDOWS), rank)


def test_a_rank_past_the_limit_is_refused():
    with pytest.raises(TooComplex, match="over 12 axes"):
        apply(lower_rank, model(f"(float{[2] * 13} x) => (float{[2] * 13} y) {{ y = Relu(x) }}"), 4)
