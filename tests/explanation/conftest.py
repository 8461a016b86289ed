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
