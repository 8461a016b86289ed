"""onnxruntime's transformer optimiser still finds the attention of a simplified model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import floats, model, run

import shapewright as sw

pytest.importorskip("sympy")
optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")

SPREAD = "m1 = Unsqueeze(mask, one)  m2 = Unsqueeze(m1, two)  kept = Cast<to=1>(m2)  lost = Sub(unit, kept)"
MULTIPLIED = f"{SPREAD}  bias = Mul(lost, low)"
CHOSEN = f"{SPREAD}  hidden = Cast<to=9>(lost)  bias = Where(hidden, low, lost)"
EAGER = "p = MatMul(q, k)  scores = Div(p, root)"
SCALED_TWICE = "qs = Mul(q, half)  ks = Mul(k, half)  scores = MatMul(qs, ks)"


def encoder(mask, scores):
    perms = {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}
    heads = [
        f"{n}1 = MatMul(h, w{n})  {n}2 = Add(b{n}, {n}1)  {n}3 = Reshape({n}2, split)"
        f"  {n} = Transpose<perm={perm}>({n}3)"
        for n, perm in perms.items()
    ]
    weights = {f"w{name}": floats(32, 32, seed=seed) / 6 for seed, name in enumerate("qkvo")}
    biases = {f"b{name}": floats(32, seed=seed) for seed, name in enumerate("qkvon")}
    numbers = {"unit": 1, "low": -1e4, "root": 4, "half": 0.5}
    return model(
        f"""(float[b,s,32] x, int64[b,s] mask) => (float[b,s,32] y) {{
            h = LayerNormalization(x, bn, bn)  {mask}  {"  ".join(heads)}  {scores}
            masked = Add(scores, bias)  weights = Softmax(masked)  c = MatMul(weights, v)
            t = Transpose<perm=[0,2,1,3]>(c)  r = Reshape(t, join)  o = MatMul(r, wo)  a = Add(bo, o)
            sum = Add(a, h)  y = LayerNormalization(sum, bn, bn) }}""",
        17, one=[1], two=[2], split=[0, 0, 2, 16], join=[0, 0, 32], **weights, **biases,
        **{name: np.float32(number) for name, number in numbers.items()},
    )  # fmt: skip


@pytest.mark.parametrize(("mask", "scores"), [(MULTIPLIED, EAGER), (CHOSEN, SCALED_TWICE)])
def test_the_attention_of_bert_can_be_fused(mask, scores):
    source = encoder(mask, scores)
    result = sw.simplify(source, verify=False).to_proto()
    feeds = {"x": floats(2, 3, 32), "mask": np.array([[1, 1, 0], [1, 2, 1]])}
    assert_allclose(run(result, **feeds)[0], run(source, **feeds)[0], atol=1e-4)

    fused = optimizer.optimize_by_fusion(result, "bert")

    assert fused.get_fused_operator_statistics()["Attention"] == 1
    feeds["mask"][1, 1] = 1
    assert_allclose(run(fused.model, **feeds)[0], run(source, **feeds)[0], atol=1e-4)
