"""Each op's ONNX view, against LiteRT: the same graph built at two sizes must be one resize apart."""

import numpy as np
import pytest
from lite_models import (
    Graph,
    assert_close,
    assert_stored_shapes_are_true,
    call,
    op_names,
    pack,
    parse,
    random_inputs,
    row_by_row,
    run,
    schema,
    started,
    table,
)

import shapewright as sw


def weights(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def scalar(number, dtype=np.int32):
    return np.array(number, dtype)


def positive(g, x):
    return g.op("EXP", x)


def flags(g, x):
    return g.op("GREATER", x, scalar(0, np.float32), dtype="bool")


def pool(kind, **more):
    fields = {"strideH": 2, "strideW": 2, "filterHeight": 3, "filterWidth": 3, **more}
    return lambda g, x, h, w: g.op(kind, x, options="Pool2D", **fields)


def strided(begin, end, steps, **masks):
    return lambda g, x, h, w: g.op("STRIDED_SLICE", x, begin, end, steps, options="StridedSlice", **masks)


UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG_SOFTMAX LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1"
UNARY += " ROUND SIGN SIN SQUARE TANH ZEROS_LIKE GELU"
BINARY = "ADD ATAN2 DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL SQUARED_DIFFERENCE SUB"
CASES = {
    **{kind: lambda g, x, h, w, kind=kind: g.op(kind, x) for kind in UNARY.split()},
    **{kind: lambda g, x, h, w, kind=kind: g.op(kind, x, positive(g, x)) for kind in BINARY.split()},
    **{kind: lambda g, x, h, w, kind=kind: g.op(kind, positive(g, x)) for kind in ("LOG", "SQRT", "RSQRT")},
    **{
        kind: lambda g, x, h, w, kind=kind: g.op(kind, x, [1, -2], options="Reducer")
        for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
    },
    "any": lambda g, x, h, w: g.op("REDUCE_ANY", flags(g, x), [3], dtype="bool", options="Reducer"),
    "select": lambda g, x, h, w: g.op("SELECT", flags(g, x), x, positive(g, x)),
    "prelu": lambda g, x, h, w: g.op("PRELU", x, weights(1, 1, 4)),
    "arg max": lambda g, x, h, w: g.op(
        "ARG_MAX", x, scalar(3), dtype="int32", options="ArgMax", outputType=2
    ),
    "cumsum": lambda g, x, h, w: g.op("CUMSUM", x, scalar(1), options="Cumsum"),
    "l2 norm": lambda g, x, h, w: g.op("L2_NORMALIZATION", x, options="L2Norm"),
    "lrn": lambda g, x, h, w: g.op(
        "LOCAL_RESPONSE_NORMALIZATION",
        x,
        options="LocalResponseNormalization",
        radius=1,
        bias=1,
        alpha=1,
        beta=1,
    ),
    "max pool": pool("MAX_POOL_2D"),
    "valid pool": pool("AVERAGE_POOL_2D", padding=1),
    "l2 pool": pool("L2_POOL_2D"),
    "pool over the height": lambda g, x, h, w: pool(
        "AVERAGE_POOL_2D", padding=1, filterHeight=h, strideH=h, filterWidth=1, strideW=1
    )(g, x, h, w),
    "global pool that says same": lambda g, x, h, w: pool(
        "MAX_POOL_2D", filterHeight=h, strideH=h, filterWidth=w, strideW=w
    )(g, x, h, w),
    "grouped conv": lambda g, x, h, w: g.op(
        "CONV_2D", x, weights(6, 3, 3, 2), weights(6), options="Conv2D", strideH=2, strideW=1
    ),
    "valid transposed conv": lambda g, x, h, w: g.op(
        "TRANSPOSE_CONV",
        *([1, 2 * h + 1, 2 * w + 1, 3], weights(3, 3, 3, 4), x),
        options="TransposeConv",
        **{"padding": 1, "strideH": 2, "strideW": 2},
    ),
    "space to depth": lambda g, x, h, w: g.op("SPACE_TO_DEPTH", x, options="SpaceToDepth", blockSize=2),
    "mirror pad": lambda g, x, h, w: g.op(
        "MIRROR_PAD", x, [[0, 0], [1, 1], [2, 2], [0, 0]], options="MirrorPad"
    ),
    "reshape by options": lambda g, x, h, w: g.op("RESHAPE", x, options="Reshape", newShape=[1, h * w, 4]),
    "rows of a dense layer": lambda g, x, h, w: g.op(
        "FULLY_CONNECTED", x, weights(5, 4), -1, options="FullyConnected"
    ),
    "squeeze of the batch": lambda g, x, h, w: g.op(
        "EXPAND_DIMS", g.op("SQUEEZE", x, options="Squeeze"), [0]
    ),
    "index of the batch": lambda g, x, h, w: g.op(
        "EXPAND_DIMS", strided([0], [1], [1], shrinkAxisMask=1)(g, x, h, w), [0]
    ),
    "slice of whole axes": lambda g, x, h, w: g.op("SLICE", x, [0, 0, 0, 1], [1, h, w, 2]),
    "strided slice of whole axes": lambda g, x, h, w: strided([0, 0, 0, 1], [1, h, w, 4], [1, 1, 1, 2])(
        g, x, h, w
    ),
    "ellipsis": strided([0, 0, 1], [0, 0, 3], [1, 1, 1], ellipsisMask=1, newAxisMask=2),
    "reverse": lambda g, x, h, w: g.op("REVERSE_V2", x, [2]),
    "pack": lambda g, x, h, w: g.op("PACK", x, positive(g, x), options="Pack", valuesCount=2, axis=3),
    "unpack": lambda g, x, h, w: g.op("UNPACK", x, out=[()] * 4, options="Unpack", num=4, axis=3)[2],
    "split v": lambda g, x, h, w: g.op(
        "SPLIT_V", x, [1, -1], scalar(3), out=[()] * 2, options="SplitV", numSplits=2
    )[1],
    "tile": lambda g, x, h, w: g.op("TILE", x, [1, 1, 1, 2]),
    "broadcast": lambda g, x, h, w: g.op(
        "CONCATENATION", x, g.op("BROADCAST_TO", weights(4), [1, h, w, 4]), options="Concatenation", axis=3
    ),
    "fill": lambda g, x, h, w: g.op(
        "CONCATENATION", x, g.op("FILL", [1, h, w, 1], scalar(2, np.float32)), options="Concatenation", axis=3
    ),
    "constant of ones": lambda g, x, h, w: g.op(
        "CONCATENATION", x, np.ones((1, h, w, 1), np.float32), options="Concatenation", axis=3
    ),
    "grid of columns": lambda g, x, h, w: g.op("ADD", x, np.arange(w, dtype=np.float32).reshape(w, 1) + 0.5),
    "reshape to a computed shape": lambda g, x, h, w: g.op(
        "RESHAPE", positive(g, x), g.op("SHAPE", x, dtype="int32", options="Shape", outType=2)
    ),
    "update of a channel": lambda g, x, h, w: g.op(
        "DYNAMIC_UPDATE_SLICE", x, g.op("SUM", x, [3], options="Reducer", keepDims=True), [0, 0, 0, 2]
    ),
    "sizes by segments": lambda g, x, h, w: g.op(
        "RESHAPE",
        x,
        g.op(
            "UNSORTED_SEGMENT_PROD",
            *(g.op("SHAPE", x, dtype="int32", options="Shape", outType=2), [0, 1, 1, 2], scalar(3)),
            **{"dtype": "int32", "out": [(3,)]},
        ),
    ),
    "gather": lambda g, x, h, w: g.op("GATHER", x, [3, 0], options="Gather", axis=3),
    "one hot": lambda g, x, h, w: g.op(
        "ONE_HOT",
        CASES["arg max"](g, x, h, w),
        *(scalar(4), scalar(1, np.float32), scalar(0, np.float32)),
        **{"options": "OneHot", "axis": -1},
    ),
    "batch matmul": lambda g, x, h, w: g.op(
        "BATCH_MATMUL", x, positive(g, x), options="BatchMatMul", adjY=True
    ),
}


def built(case, height, width):
    graph = Graph()
    return graph.measured(CASES[case](graph, graph.input(1, height, width, 4), height, width))


@pytest.mark.parametrize("case", CASES)
def test_a_resized_op_is_the_op_built_at_that_size(case):
    original, wanted = built(case, 10, 14), built(case, 18, 6)
    (x,) = random_inputs(wanted, 1)

    content = sw.reshape(original, "1,18,6,4", verify=False).to_bytes()

    assert_close(run(content, x), run(wanted, x))
    assert_stored_shapes_are_true(content, x)


@pytest.mark.parametrize("batch", [3, True])
@pytest.mark.parametrize("case", CASES)
def test_an_op_takes_a_batch(case, batch):
    original = built(case, 10, 14)
    (x,) = random_inputs(original, 3)

    content = sw.reshape(original, batch=batch, verify=False).to_bytes()

    assert_close(run(content, x), row_by_row(original, x))
    assert_stored_shapes_are_true(content, x)


def test_a_shared_constant_is_copied_before_it_is_edited():
    graph = Graph()
    x, other, target = graph.input(1, 6, 4), graph.input(1, 8, 3), graph.constant([1, 24])
    original = graph.measured(graph.op("RESHAPE", x, target), graph.op("RESHAPE", other, target))

    content = sw.reshape(original, {"t0_0": [1, 9, 4]}, verify=False).to_bytes()

    assert [y.shape for y in run(content, weights(1, 9, 4), weights(1, 8, 3))] == [(1, 36), (1, 24)]


def test_a_dense_layer_over_a_flattened_map_does_not_turn_a_larger_map_into_rows():
    graph = Graph()
    x = graph.input(1, 4, 6, 2)
    original = graph.measured(graph.op("FULLY_CONNECTED", x, weights(5, 48), -1, options="FullyConnected"))

    with pytest.raises(sw.Refusal, match="FULLY_CONNECTED"):
        sw.reshape(original, "1,8,6,2")


def quantized_grid(width):
    graph = Graph()
    x = graph.input(1, 5, width, 1, dtype="int8", scale=0.25)
    grid = graph.constant((4 * np.arange(width) + 3).astype(np.int8).reshape(width, 1), scale=0.25)
    return graph.measured(graph.op("ADD", x, grid, dtype="int8", scale=0.5, options="Add"))


def test_a_rebuilt_constant_is_quantized_as_the_old_one_was():
    (x,) = random_inputs(quantized_grid(20), 1)

    content = sw.reshape(quantized_grid(12), "1,5,20,1", verify=False).to_bytes()

    np.testing.assert_array_equal(run(content, x), run(quantized_grid(20), x))


def test_a_rebuilt_constant_that_outgrows_its_quantization_is_refused():
    with pytest.raises(sw.Refusal, match="quantization cannot hold"):
        sw.reshape(quantized_grid(12), "1,5,40,1")


def streaming(batch):
    """Keeps its last two frames in a resource variable, as a wake word model does."""
    graph = Graph()
    setup = Graph(graph)

    def handle(own):
        return own.op("VAR_HANDLE", dtype="resource", options="VarHandle", container="", sharedName="frames")

    setup.op("ASSIGN_VARIABLE", handle(setup), np.ones((batch, 2, 4), np.float32), out=[])
    graph.op("CALL_ONCE", out=[], options="CallOnce", initSubgraphIndex=setup.index)
    x, state = graph.input(batch, 1, 4), handle(graph)
    old = graph.op("READ_VARIABLE", state, out=[(batch, 2, 4)])
    joined = graph.op("CONCATENATION", old, x, out=[(batch, 3, 4)], options="Concatenation", axis=1)
    kept = graph.op("SLICE", joined, [0, 1, 0], [batch, 2, 4], out=[(batch, 2, 4)])
    graph.op("ASSIGN_VARIABLE", state, kept, out=[])
    return graph.finish(graph.op("RESHAPE", joined, [batch, 12], out=[(batch, 12)]))


@pytest.mark.parametrize("asked", [{"batch": 3}, {"inputs": "3,1,4"}])
def test_each_row_gets_a_state_of_its_own(asked):
    result = sw.reshape(streaming(1), **asked)

    frames = weights(4, 3, 1, 4)
    ours, theirs = (started(content, frames[:1]) for content in (result.to_bytes(), streaming(3)))
    for frame in frames:
        assert_close(call(ours, [frame]), call(theirs, [frame]))
    assert len(result.report.inputs) == len(result.report.outputs) == 1
    assert result.report.verification.verified


def branching(length):
    graph = Graph()
    branches = Graph(graph), Graph(graph)
    for branch, kind in zip(branches, ("NEG", "EXP")):
        made = branch.op(kind, branch.input(1, length, 4), out=[(1, length, 4)])
        branch.finish(branch.op("RESHAPE", made, [1, 4 * length], out=[(1, 4 * length)]))
    x = graph.input(1, length, 4)
    condition = flags(graph, graph.op("SUM", x, [0, 1, 2], options="Reducer"))
    indices = {"thenSubgraphIndex": branches[0].index, "elseSubgraphIndex": branches[1].index}
    return graph.finish(graph.op("IF", condition, x, out=[(1, 4 * length)], options="If", **indices))


@pytest.mark.parametrize("sign", [1, -1])
def test_both_branches_of_an_if_are_resized(sign):
    x = sign * weights(1, 9, 4)

    content = sw.reshape(branching(6), "1,9,4", verify=False).to_bytes()

    assert_close(run(content, x), run(branching(9), x))


def test_an_if_that_each_row_decides_for_itself_is_refused_by_name():
    with pytest.raises(sw.Refusal, match="once for each row") as caught:
        sw.reshape(branching(6), batch=3)

    assert caught.value.node.startswith('IF "')


def test_the_decomposition_of_a_composite_is_resized():
    graph = Graph()
    body = Graph(graph)
    body.finish(body.op("RESHAPE", body.input(1, 6, 4), [1, 6, 2, 2], out=[(1, 6, 2, 2)]))
    y = graph.op("STABLEHLO_COMPOSITE", graph.input(1, 6, 4), out=[(1, 6, 2, 2)])
    op = graph.graph.operators[0]
    op.builtinOptions2 = table(
        "StableHLOCompositeOptions",
        name="heads",
        decompositionSubgraphIndex=body.index,
        compositeAttributes=[0],
    )
    op.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    x = weights(2, 9, 4)

    content = sw.reshape(graph.finish(y), "2,9,4", verify=False).to_bytes()

    assert_close(run(content, x), [x.reshape(2, 9, 2, 2)])


@pytest.mark.parametrize("asked", [{"batch": 2}, {"inputs": "1,9,4"}])
def test_a_custom_op_that_a_new_size_reaches_is_refused_by_name(asked):
    graph = Graph()
    original = graph.finish(graph.op("Anchors", graph.input(1, 6, 4), out=[(1, 6, 4)]))

    with pytest.raises(sw.Refusal) as caught:
        sw.reshape(original, **asked)

    assert caught.value.node == 'CUSTOM:Anchors "t0_1"'


def test_a_custom_op_that_no_new_size_reaches_stays():
    graph = Graph()
    x, other = graph.input(1, 6, 4), graph.input(5)
    original = graph.finish(graph.op("NEG", x, out=[(1, 6, 4)]), graph.op("Anchors", other, out=[(7,)]))

    result = sw.reshape(original, {"t0_0": [1, 9, 4]})

    assert [port.after for port in result.report.outputs] == [(1, 9, 4), (7,)]
    assert op_names(result.to_bytes()) == ["NEG", "CUSTOM"]
    assert not result.report.verification.verified


def with_metadata(content, **entries):
    model = parse(content)
    model.metadata = []
    for name, text in entries.items():
        model.metadata.append(table("Metadata", name=name, buffer=len(model.buffers)))
        model.buffers.append(table("Buffer", data=np.frombuffer(text, "u1")))
    return pack(model)


def test_metadata_that_states_the_old_size_is_named():
    original = with_metadata(built("RELU", 10, 14), camera=b'{"width": 14}', author=b"version 2.14.0")

    notes = sw.reshape(original, "1,18,6,4", verify=False).report.notes

    assert notes == ['the metadata "camera" is unchanged, and holds the old size 14']


def test_a_memory_plan_for_the_old_size_is_refused():
    with pytest.raises(sw.Refusal, match="OfflineMemoryAllocation"):
        sw.reshape(with_metadata(built("RELU", 10, 14), OfflineMemoryAllocation=bytes(16)), batch=2)


def test_a_new_op_raises_the_runtime_version():
    original = with_metadata(
        built("constant of ones", 10, 14), min_runtime_version=b"1.14.0".ljust(16, b"\0")
    )

    model = parse(sw.reshape(original, batch=True, verify=False).to_bytes())

    assert bytes(model.buffers[model.metadata[0].buffer].data).rstrip(b"\0") == b"2.5.0"


def test_a_reference_at_the_new_size_settles_a_guess_or_rules_it_out():
    def cropped(width, start):
        graph = Graph()
        return graph.measured(graph.op("SLICE", graph.input(1, width, 4), [0, start, 0], [-1, -1, -1]))

    with pytest.raises(sw.Refusal, match="--assume"):
        sw.reshape(cropped(22, 5), "1,44,4")
    assert sw.reshape(cropped(22, 5), "1,44,4", reference=cropped(44, 5)).report.verification.verified
    with pytest.raises(sw.Mismatch):
        sw.reshape(cropped(22, 5), "1,44,4", reference=cropped(44, 10))
