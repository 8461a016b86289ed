"""`--layout`."""

import numpy as np
import pytest
from deployment.passes import apply, signature
from numpy.testing import assert_allclose
from support import floats, model, ops, run

from shapewright.deployment import change_layout
from shapewright.errors import UsageError

CHANNELS_LAST = """(float[n, h, w, 3] x) => (float[n, h, w, 2] y) {
    first = Transpose<perm = [0, 3, 1, 2]>(x)
    mixed = Conv(first, weight)
    y = Transpose<perm = [0, 2, 3, 1]>(mixed)
}"""


def channels_last():
    return model(CHANNELS_LAST, weight=floats(2, 3, 1, 1))


@pytest.mark.parametrize(
    "layouts", [["x=nhwc:nchw", "y=NHWC->NCHW"], {"x": "nhwc:nchw", "y": ("bhwc", "bchw")}]
)
def test_transposes_that_cancel_are_removed(layouts):
    done = apply(change_layout, channels_last(), layouts)

    assert ops(done) == ["Conv"]
    assert signature(done.proto.graph.input) == {"x": ["n", 3, "h", "w"]}
    assert signature(done.proto.graph.output) == {"y": ["n", 2, "h", "w"]}


@pytest.mark.parametrize("seed", range(12))
def test_any_order_of_any_rank_agrees_with_numpy(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 4, random.integers(2, 6)).tolist()
    old = "abcde"[: len(shape)]
    first, last = ("".join(random.permutation(list(old))) for _ in range(2))
    source = model(
        f"(float{shape} x) => (float{shape} y, float{shape} z) {{ y = Softmax<axis = 1>(x) z = Add(y, x) }}"
    )
    x = floats(*shape)

    done = apply(change_layout, source, [f"x={old}:{first}", f"y={old}:{last}"], fold=seed % 2)

    y, z = run(done, x=np.einsum(f"{old}->{first}", x).copy())
    assert_allclose(y, np.einsum(f"{old}->{last}", run(source, x=x)[0]), rtol=1e-5)
    assert_allclose(z, run(source, x=x)[1], rtol=1e-5)


@pytest.mark.parametrize(
    "text, words",
    [
        ("xx=nhwc:nchw", 'did you mean "x"'),
        ("x=nchw", "the old order and the new one"),
        ("x=nhwc:nchh", "same letters"),
        ("x=hwc:chw", "has 4 axes"),
    ],
)
def test_a_wrong_layout_is_explained(text, words):
    with pytest.raises(UsageError, match=words):
        apply(change_layout, channels_last(), text)
