"""The options together, through `reshape`, on files as users have them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from deployment.passes import signature
from numpy.testing import assert_allclose
from support import floats, model, run

import shapewright as sw
from shapewright.errors import Refusal

EXAMPLES = Path(__file__).parents[2] / "examples"
SHUFFLE = """({kind}[n, 4, h, 3] x, bool negate) => ({kind}[n, 4, h, 3] y)
    <int64[5] split = {{0, 2, 2, -1, 3}}, int64[4] join = {{0, 4, -1, 3}}> {{
    groups = Reshape(x, split)
    swapped = Transpose<perm = [0, 2, 1, 3, 4]>(groups)
    joined = Reshape(swapped, join)
    y = If(negate) <then_branch = a () => ({kind}[n, 4, h, 3] p) {{ p = Neg(joined) }},
                    else_branch = b () => ({kind}[n, 4, h, 3] q) {{ q = Abs(joined) }}>
}}"""


@pytest.mark.parametrize("opset, ir, kind", [(7, 3, "float"), (11, 6, "float16"), (21, 10, "float")])
def test_every_option_at_once(opset, ir, kind):
    source = model(SHUFFLE.format(kind=kind), opset, ir)

    result = sw.reshape(
        source,
        {"x": [2, 5, 3, 4]},
        values={"negate": True},
        layout=["x=nchw:nhwc", "y=nchw:nhwc"],
        batch=2,
        batch_first=True,
        static=True,
        max_rank=4,
    )

    assert result.report.verification.complete
    assert max(len(shape) for shape in result.shapes.values()) == 4
    assert signature(result.to_proto().graph.input) == {"x": [2, 5, 3, 4]}
    x = floats(2, 5, 3, 4).astype(np.float16 if kind == "float16" else np.float32)
    assert_allclose(run(result, x=x)[0], -x[..., [0, 2, 1, 3]])


@pytest.fixture(scope="module")
def bounded():
    """A model that fails above 13 tokens."""
    names = ["input_ids", "attention_mask", "token_type_ids"]
    return sw.reshape(EXAMPLES / "bert.onnx", dict.fromkeys(names, "batch,seq"), verify=False)


@pytest.mark.parametrize(
    "options",
    [
        {"values": "token_type_ids=0"},
        {"layout": "attention_mask=bs:sb"},
        {"end": "pooler_output"},
        {"batch_first": True},
    ],
)
def test_recorded_conditions_outlive_a_pass(bounded, options):
    result = sw.reshape(bounded, **options)

    metadata = {entry.key: entry.value for entry in result.to_proto().metadata_props}
    assert metadata["shapewright.conditions"] == "seq <= 13"
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(result, **{value.name: np.ones((14, 14), np.int64) for value in result.to_proto().graph.input})


def test_a_value_outside_the_recorded_conditions_is_refused(bounded):
    with pytest.raises(Refusal, match="seq <= 13"):
        sw.reshape(bounded, values={"token_type_ids": np.zeros((1, 14), np.int64)})


def test_weights_stay_on_disk(tmp_path, monkeypatch):
    text = """(float[1, 2, 2, 2, 8192] x, float gain) => (float[1, 2, 2, 2, 3] y) {
        a = MatMul(x, w) y = Pow(a, gain) }"""
    onnx.save(model(text, w=floats(1, 2, 1, 8192, 3)), tmp_path / "big.onnx")
    load = sw.graph.Tensor.array
    read = []
    monkeypatch.setattr(sw.graph.Tensor, "array", lambda tensor: read.append(tensor.size) or load(tensor))

    sw.reshape(tmp_path / "big.onnx", values="gain=2", end="y", static=True, max_rank=4, verify=False)

    assert max(read) < 8192


def test_importing_the_passes_loads_no_runtime():
    heavy = "{'onnx', 'onnxruntime', 'shapewright.verification', 'shapewright.retargeting'}"
    code = f"import sys, shapewright.deployment; sys.exit(bool({heavy} & set(sys.modules)))"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
