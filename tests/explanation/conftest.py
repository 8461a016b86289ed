"""Small models with the troubles of real ones."""

import numpy as np
import onnx
import pytest
from support import floats, model


@pytest.fixture
def pyramid():
    """A detector's neck, with dims named as Paddle names them. It adds a level to the next one, upsampled."""
    proto = model(
        """(float[n, 3, h, w] x) => (float[?, 4, ?, ?] y) {
            [down1] half = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, first)
            [down2] quarter = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (half, second)
            [down3] eighth = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (quarter, second)
            [up] wide = Resize (eighth, , scales)
            [join] sum = Add (quarter, wide)
            y = Relu (sum)
        }""",
        first=floats(4, 3, 3, 3),
        second=floats(4, 4, 3, 3),
        scales=np.float32([1, 1, 2, 2]),
    )
    dims = proto.graph.input[0].type.tensor_type.shape.dim
    for number, axis in enumerate((0, 2, 3)):
        dims[axis].dim_param = f"p2o.DynamicDimension.{number}"
    return proto


@pytest.fixture
def attention():
    """Self-attention with two heads, exported at one row of five tokens."""
    return model(
        """(float[1, 5, 8] x) => (float[1, 5, 8] y) {
            projected = MatMul (x, weight)
            [split] parts = Reshape (projected, apart)
            q = Transpose <perm = [0, 2, 1, 3]> (parts)
            k = Transpose <perm = [0, 2, 3, 1]> (parts)
            scores = MatMul (q, k)
            shares = Softmax (scores)
            mixed = MatMul (shares, q)
            back = Transpose <perm = [0, 2, 1, 3]> (mixed)
            [merge] y = Reshape (back, whole)
        }""",
        weight=floats(8, 8),
        apart=np.int64([1, 5, 2, 4]),
        whole=np.int64([1, 5, 8]),
    )


@pytest.fixture
def embedder():
    """It cuts a table of 16 positions to the length of its input, by shape arithmetic."""
    return model(
        """(float[batch, seq, 4] x, float[batch, seq, 1] gate) => (float[batch, seq, 4] y) {
            length = Shape <start = 1, end = 2> (x)
            [cut] positions = Slice (table, zero, length, one)
            [place] placed = Add (x, positions)
            [gated] y = Mul (placed, gate)
        }""",
        table=floats(1, 16, 4),
        zero=np.int64([0]),
        one=np.int64([1]),
    )


@pytest.fixture
def static_pyramid(pyramid):
    for dim, size in zip(pyramid.graph.input[0].type.tensor_type.shape.dim, (1, 3, 32, 32)):
        dim.dim_value = size
    return pyramid


@pytest.fixture
def voice():
    """A voice detector with a state. A flag picks one of two filters, of 16 samples and of 8."""
    return model(
        """(float[?, ?] input, float[2, ?, 4] state, bool wide) => (float[?, 4] y, float[2, ?, 4] stateN) {
            signal = Unsqueeze (input, one)
            h = Gather (state, zero)
            [rate] y = If (wide) <
                then_branch = long () => (float[?, 4] a) {
                    [long] a1 = Conv <strides = [4]> (signal, sixteen)
                    a2 = ReduceMean <keepdims = 0> (a1, two)
                    a = Add (a2, h)
                },
                else_branch = short () => (float[?, 4] b) {
                    [short] b1 = Conv <strides = [4]> (signal, eight)
                    b2 = ReduceMean <keepdims = 0> (b1, two)
                    b = Add (b2, h)
                }>
            row = Unsqueeze (y, zeros)
            stateN = Concat <axis = 0> (row, row)
        }""",
        sixteen=floats(4, 1, 16),
        eight=floats(4, 1, 8),
        one=np.int64([1]),
        two=np.int64([2]),
        zero=np.int64(0),
        zeros=np.int64([0]),
    )


@pytest.fixture
def forked():
    """It adds up pairs if it gets more than four numbers."""
    return model(
        """(float[n] x) => (float[?] y) {
            count = Size (x)
            long = Greater (count, four)
            y = If (long) <
                then_branch = pairs () => (float[?] a) {
                    [pair] two = Reshape (x, target)
                    a = ReduceSum <keepdims = 0> (two, last)
                },
                else_branch = same () => (float[?] b) { b = Identity (x) }>
        }""",
        four=np.int64(4),
        target=np.int64([-1, 2]),
        last=np.int64([1]),
    )


@pytest.fixture
def joined():
    """Its branches give one size only at some sizes, and a later node needs that size to be even."""
    return model(
        """(float[n] x, float[m] z, bool first) => (float[?, 2] y) {
            picked = If (first) <
                then_branch = one () => (float[?] a) { a = Relu (x) },
                else_branch = other () => (float[?] b) {
                    [threes] c = Reshape (z, threes)
                    b = Reshape (c, flat)
                }>
            [pairs] y = Reshape (picked, pairs)
        }""",
        threes=np.int64([-1, 3]),
        pairs=np.int64([-1, 2]),
        flat=np.int64([-1]),
    )


@pytest.fixture
def looped():
    """Each turn reads one of 12 stored rows, and splits the input's rows into threes."""
    return model(
        """(float[turns, width] x) => (float[?, ?] y) {
            shape = Shape (x)
            count = Gather (shape, zero)
            [rows] y = Loop (count, yes) <body = turn (int64 i, bool go) => (bool again, float[?] sums) {
                again = Identity (go)
                [stored] scale = Gather (table, i)
                row = Gather (x, i)
                scaled = Mul (row, scale)
                [threes] parts = Reshape (scaled, threes)
                sums = ReduceSum <keepdims = 0> (parts, last)
            }>
        }""",
        table=floats(12),
        threes=np.int64([-1, 3]),
        last=np.int64([1]),
        zero=np.int64(0),
        yes=np.array(True),
    )


@pytest.fixture
def decoder():
    """One attention layer with a cache, 48 positions, and dims as optimum names them."""
    return model(
        """(int64[batch, seq] input_ids, float[batch, "past + 1"] attention_mask,
            float[batch, 2, past, 4] past_key, float[batch, 2, past, 4] past_value)
            => (float[batch, 2, seq, 4] y,
                float[batch, 2, ?, 4] present_key, float[batch, 2, ?, 4] present_value) {
            embedded = Gather (words, input_ids)
            one_head = Unsqueeze (embedded, one)
            q = Concat <axis = 1> (one_head, one_head)
            present_key = Concat <axis = 2> (past_key, q)
            v = Neg (q)
            present_value = Concat <axis = 2> (past_value, v)
            turned = Transpose <perm = [0, 1, 3, 2]> (present_key)
            scores = MatMul (q, turned)
            total = Shape <start = 3> (scores)
            bias = Slice (biases, zero, total)
            [place] biased = Sum (scores, bias)
            mask = Unsqueeze (attention_mask, middle)
            [mask] masked = Add (biased, mask)
            shares = Softmax (masked)
            y = MatMul (shares, present_value)
        }""",
        words=floats(30, 4),
        biases=floats(48),
        zero=np.int64([0]),
        one=np.int64([1]),
        middle=np.int64([1, 2]),
    )


@pytest.fixture
def renamed():
    """Gives other names to a model's tensors, nodes and dims."""

    def rename(proto, names):
        graph = proto.graph
        for part in (*graph.input, *graph.output, *graph.initializer, *graph.node):
            part.name = names.get(part.name, part.name)
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        for port in (*graph.input, *graph.output):
            for dim in port.type.tensor_type.shape.dim:
                if dim.dim_param in names:
                    dim.dim_param = names[dim.dim_param]
        return proto

    return rename


@pytest.fixture
def saved(tmp_path):
    def save(proto, name="model.onnx"):
        onnx.save(proto, tmp_path / name)
        return str(tmp_path / name)

    return save
