"""The options together, through `reshape`, on files as users have them."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from deployment.passes import signature
from numpy.testing import assert_allclose
from support import floats, model, run

import shapewright as sw
from shapewright import builder, inference, onnx_file
from shapewright.dims import Condition, at_most, symbol
from shapewright.errors import Refusal
from shapewright.graph import Tensor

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
    """A model that only its guard stops above 13 tokens."""
    source = onnx_file.load(
        model(
            """(float[batch, seq] x, float[batch, seq] bias) => (float[batch, seq] y) {
                sum = Add(x, bias)  y = Relu(sum) }"""
        )
    )
    conditions = [Condition((at_most(symbol("seq"), 13),))]
    builder.place_guards(inference.infer(source), conditions)
    builder.record_conditions(source, conditions)
    return onnx_file.to_proto(source)


@pytest.mark.parametrize(
    "options",
    [
        {"values": "bias=1"},
        {"layout": "x=bs:sb"},
        {"end": "sum"},
        {"start": "sum"},
        {"batch_first": True},
    ],
)
def test_recorded_conditions_outlive_a_pass(bounded, options):
    result = sw.reshape(bounded, **options)

    metadata = {entry.key: entry.value for entry in result.to_proto().metadata_props}
    assert metadata["shapewright.conditions"] == "seq <= 13"
    with pytest.raises(Exception, match="shapewright requires seq <= 13"):
        run(result, **{value.name: floats(14, 14) for value in result.to_proto().graph.input})


def test_a_value_outside_the_recorded_conditions_is_refused(bounded):
    with pytest.raises(Refusal, match="seq <= 13"):
        sw.reshape(bounded, values={"bias": floats(1, 14)})


def test_weights_stay_on_disk(tmp_path, monkeypatch):
    text = """(float[1, 2, 2, 2, 8192] x, float gain) => (float[1, 2, 2, 2, 3] y) {
        a = MatMul(x, w) y = Pow(a, gain) }"""
    onnx.save(model(text, w=floats(1, 2, 1, 8192, 3)), tmp_path / "big.onnx")
    load = Tensor.array
    read = []
    monkeypatch.setattr(Tensor, "array", lambda tensor: read.append(tensor.size) or load(tensor))

    sw.reshape(tmp_path / "big.onnx", values="gain=2", end="y", static=True, max_rank=4, verify=False)

    assert max(read) < 8192


def test_importing_the_passes_loads_no_runtime():
    heavy = "{'onnx', 'onnxruntime', 'shapewright.verification', 'shapewright.retargeting'}"
    code = f"import sys, shapewright.deployment; sys.exit(bool({heavy} & set(sys.modules)))"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
