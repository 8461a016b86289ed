"""What an input means is read from the graph. No name here gives it away, unless the test says so."""

import numpy as np
import pytest
from support import floats, model

from shapewright import inference, onnx_file
from shapewright.inference.input_roles import input_roles

f32 = np.float32


def roles(text, inferred=True, **options):
    loaded = onnx_file.load(model(text, **options))
    if inferred:
        inference.infer(loaded)
    return input_roles(loaded.graph)


@pytest.mark.parametrize("inferred", [True, False])
@pytest.mark.parametrize(
    "kind, masking, on, off",
    [
        ("int64", "c = Cast<to=1>(m) d = Sub(one, c) e = Mul(d, low) z = Add(s, e)", 1, 0),
        ("float", "e = Mul(m, low) z = Add(s, e)", 0, 1),
        ("bool", "z = Where(m, low, s)", 0, 1),
        ("bool", "n = Not(m) z = Where(n, low, s)", 1, 0),
        ("float", "d = Sub(one, m) b = Cast<to=9>(d) e = Where(b, low, d) z = Add(s, e)", 1, 0),
        ("float", "z = Add(s, m)", 0, -1e4),
    ],
)
def test_a_mask_and_its_polarity_are_found(kind, masking, on, off, inferred):
    text = f"(float[b,n] x, {kind}[b,n] m) => (float[] y) {{ s = Tanh(x) {masking} y = Softmax(z) }}"
    found = roles(text, inferred, one=f32(1), low=f32(-1e9))
    assert (found["m"].kind, found["m"].on, found["m"].off) == ("mask", on, off)
    assert found["x"].kind == "data"


@pytest.mark.parametrize("inferred", [True, False])
def test_a_decoder_has_tokens_positions_and_a_cache(inferred):
    found = roles(
        """(int64[b,s] i, int64[b,s] j, float[b,p,4] k) => (float[b,s,t] y, float[b,t,4] z) {
            e = Gather(words, i) f = Gather(places, j) h = Add(e, f) z = Concat<axis=-2>(k, h)
            u = Transpose<perm=[0,2,1]>(z) scores = MatMul(h, u) y = Softmax(scores) }""",
        inferred,
        words=floats(99, 4),
        places=floats(40, 4),
    )
    assert [role.kind for role in found.values()] == ["tokens", "positions", "cache"]
    assert (found["k"].axis, found["k"].output) == (1, "z")
    assert found["i"].limits == ((99,) if inferred else ())


def test_each_state_of_a_recurrent_op_has_its_own_output():
    found = roles(
        """(float[n,b,2] x, float[1,b,3] p, float[1,b,3] q) => (float[1,b,3] u, float[1,b,3] v) {
            all, v, u = LSTM<hidden_size=3>(x, w, r, , , p, q) }""",
        w=floats(1, 12, 2),
        r=floats(1, 12, 3),
    )
    assert [(role.kind, role.output) for role in found.values()][1:] == [("state", "v"), ("state", "u")]


def test_a_state_that_is_spelled_out_is_found_by_its_name():
    text = "(float[b,3] x, float[b,3] state) => (float[b,3] y, float[b,3] stateN) {"
    found = roles(text + "stateN = Add(x, state) y = Tanh(stateN) }")
    assert (found["state"].kind, found["state"].output) == ("state", "stateN")


@pytest.mark.parametrize(
    "shape, first, axis", [("b,8,h,w", "Identity(x)", 1), ("b,h,w,8", "Transpose<perm=[0,3,1,2]>(x)", 3)]
)
def test_an_image_has_its_channels_where_the_convolution_reads_them(shape, first, axis):
    found = roles(f"(float[{shape}] x) => (float[] y) {{ t = {first} y = Conv(t, k) }}", k=floats(2, 8, 1, 1))
    assert (found["x"].kind, found["x"].axis) == ("image", axis)
