"""`explain --for`: what Triton, trtexec and OpenVINO are told, against runs of the model."""

import json
import re
import shlex

import numpy as np
import onnxruntime
import pytest
from support import floats, model, run

import shapewright as sw
from shapewright.cli import main


def triton(source, **dims):
    """The largest batch, and the fields of each port."""
    text = str(sw.explain(source, dims=dims, target="triton"))
    fields = re.findall(r'name: (".*")\n +data_type: TYPE_(\w+)\n +dims: (\[.*\])(\n +reshape: .*)?', text)
    ports = {json.loads(name): (kind, json.loads(dims), bool(rest)) for name, kind, dims, rest in fields}
    return int(re.search(r"^max_batch_size: (\d+)$", text, re.MULTILINE)[1]), ports, text


def profile(source, **dims):
    """The shapes of each input, as trtexec splits them."""
    words = shlex.split(
        str(sw.explain(source, dims=dims, target="trtexec")).replace("\\\n", ""), comments=True
    )
    assert words[0] == "trtexec"
    found = {}
    for kind, specs in re.findall(r"--(min|opt|max)Shapes=(\S+)", " ".join(words)):
        pairs = [spec.rsplit(":", 1) for spec in specs.split(",")]
        found[kind] = {name.strip("'"): tuple(map(int, shape.split("x"))) for name, shape in pairs}
    return found


def feeds_for(source, shapes):
    kinds = {port.name: port.type.tensor_type.elem_type for port in source.graph.input}
    made = {
        1: lambda shape: floats(*shape),
        7: lambda shape: np.ones(shape, np.int64),
        9: lambda _: np.array(True),
    }
    return {name: made[kind](shapes.get(name)) for name, kind in kinds.items()}


def test_triton_batches_and_states_each_port_as_onnxruntime_reports_it(pyramid):
    most, ports, text = triton(pyramid, batch=32)
    session = onnxruntime.InferenceSession(pyramid.SerializeToString())

    assert most == 32 and "dynamic_batching" in text
    assert "#   height: a multiple of 8 or up to 3 less" in text
    for port in *session.get_inputs(), *session.get_outputs():
        assert ports[port.name] == ("FP32", [d if isinstance(d, int) else -1 for d in port.shape[1:]], False)


def test_triton_reshapes_a_port_that_is_the_batch_alone():
    scores = model("(int64[n, 4] x) => (int64[n] y) { y = ReduceSum <keepdims = 0> (x, one) }", one=[1])
    assert triton(scores)[1] == {"x": ("INT64", [4], False), "y": ("INT64", [1], True)}


@pytest.mark.parametrize(
    "text, cause",
    [
        ("(float[1, 4] x) => (float[1, 4] y) { y = Relu (x) }", "no free batch"),
        ("(float[n, 4] x) => (float[4, n] y) { y = Transpose (x) }", '"y" does not have'),
        ("(float[n, 4] x, float s) => (float[n, 4] y) { y = Mul (x, s) }", '"s" does not have'),
        ("(float[batch, 2, 2] x) => (float[?, ?] y) { y = Reshape (x, flat) }", "baked at 1"),
        ("(float[n, 4] x) => (float[n, 4] y) { [mix] y = Softmax <axis = 0> (x) }", 'Softmax "mix" lets'),
    ],
)
def test_triton_does_not_batch_what_cannot_be_stacked(text, cause):
    most, ports, config = triton(model(text, flat=[1, -1]))

    assert most == 0 and "dynamic_batching" not in config
    assert cause in config and "--batch-first" in config
    assert len(ports["x"][1]) > 1 and ports.get("s", ("FP32", [1], False)) == ("FP32", [1], False)


def test_triton_is_left_to_fill_in_outputs_that_the_file_leaves_vague():
    _, ports, text = triton(model("(float[n, 4] x) => (float[n, m] y) { y = Relu (x) }"))
    assert list(ports) == ["x"] and "Triton fills them in" in text


@pytest.mark.parametrize("name", ["pyramid", "embedder", "decoder", "voice", "forked", "looped"])
def test_model_runs_at_each_shape_of_the_profile(name, request):
    source = request.getfixturevalue(name)
    found = profile(source)

    assert list(found) == ["min", "opt", "max"] and found["min"] != found["max"]
    for shapes in found.values():
        run(source, **feeds_for(source, shapes))
    for key in found["opt"]:
        assert all(a <= b <= c for a, b, c in zip(*[shapes[key] for shapes in found.values()]))


def test_profile_reaches_the_limits_of_the_model_or_the_sizes_given(embedder, decoder, pyramid, renamed):
    assert profile(embedder)["max"]["x"] == (8, 16, 4)
    assert profile(decoder)["min"]["past_key"] == (1, 2, 0, 4)
    assert profile(renamed(pyramid, {"x": "x:0"}), batch=2, height=640, width=480)["max"] == {
        "x:0": (2, 3, 640, 480)
    }


def test_bounds_of_two_lengths_follow_from_their_sum(decoder):
    text = str(sw.explain(decoder, target="openvino"))
    assert '"[1..,1..48]"' in text and '"[1..,2,0..47,4]"' in text


def test_static_model_needs_no_profile(attention):
    assert profile(attention) == {}


@pytest.mark.parametrize("name", ["pyramid", "embedder", "decoder", "attention"])
def test_openvino_takes_the_bounds_and_agrees_within_them(name, request, saved):
    ov = pytest.importorskip("openvino")
    source, scope = request.getfixturevalue(name), {}
    exec(str(sw.explain(saved(source), target="openvino")), scope)
    compiled = ov.Core().compile_model(scope["model"], "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    for shapes in profile(source).values() or [{"x": (1, 5, 8)}]:
        feeds = feeds_for(source, shapes)
        np.testing.assert_allclose(compiled(feeds)[0], run(source, **feeds)[0], atol=1e-3, rtol=1e-3)


def test_openvino_rejects_a_size_beyond_the_bounds(embedder, saved):
    ov = pytest.importorskip("openvino")
    scope = {}
    exec(str(sw.explain(saved(embedder), dims={"batch": 4}, target="openvino")), scope)
    compiled = ov.Core().compile_model(scope["model"], "CPU")

    assert str(scope["model"].input("x").partial_shape) == "[1..4,1..16,4]"
    with pytest.raises(RuntimeError, match=r"1\.\.16"):
        compiled({"x": floats(1, 17, 4), "gate": floats(1, 17, 1)})


def test_names_stay_text_in_every_target(embedder, renamed, saved):
    path = saved(renamed(embedder, {"x": 'a"\nimport os\\'}))
    for target in "triton", "trtexec", "openvino":
        assert not re.search("^import os", str(sw.explain(path, target=target)), re.MULTILINE)


def test_command_prints_the_settings_alone(pyramid, saved, capsys):
    assert main(["explain", saved(pyramid), "--for", "triton"]) == 0
    assert capsys.readouterr().out == triton(pyramid)[2] + "\n"


def test_size_that_fails_and_unknown_target_are_errors(pyramid):
    with pytest.raises(sw.Refusal, match="height=32"):
        sw.explain(pyramid, dims={"height": 33}, target="trtexec")
    with pytest.raises(sw.UsageError, match="triton, trtexec, openvino"):
        sw.explain(pyramid, target="tensorrt")
