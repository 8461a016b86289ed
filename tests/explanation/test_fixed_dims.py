"""What is said of each fixed dim, against what `reshape` then does."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import floats, model, run

import shapewright as sw
from shapewright.cli import main


def fixed(proto, **dims):
    return {dim["name"]: dim for dim in sw.explain(proto, dims=dims).to_dict()["fixed"]}


def carried_out(suggestion):
    """The file that a suggested command writes."""
    assert main(suggestion["arguments"][1:]) == 0
    return suggestion["arguments"][-1]


def test_counts_the_constants_that_bake_each_dim(attention):
    dims = fixed(attention)

    assert {name: dim["status"] for name, dim in dims.items()} == {
        "batch": "free",
        "seq": "free",
        "features": "blocked",
    }
    assert dims["batch"]["constants"] == dims["seq"]["constants"] == {"Reshape": 2}
    assert dims["features"]["node"] == 'MatMul "projected"'
    with pytest.raises(sw.Refusal):
        sw.reshape(attention, "x:1,5,features")


def test_suggested_command_frees_what_it_says(attention, saved):
    (suggestion,) = sw.explain(saved(attention)).to_dict()["next"]
    freed, x = carried_out(suggestion), floats(3, 5, 8)

    assert suggestion["purpose"] == "free batch and seq"
    assert_allclose(run(freed, x=x)[0][2:], run(attention, x=x[2:])[0], atol=1e-5)
    assert run(freed, x=floats(2, 9, 8))[0].shape == (2, 9, 8)


def test_suggested_command_gives_the_size_asked_about(attention, saved):
    (suggestion,) = sw.explain(saved(attention), "x:4,7,8").to_dict()["next"]
    assert sw.infer(carried_out(suggestion)).shapes["y"] == (4, 7, 8)


def test_own_names_for_fixed_dims_are_kept_in_the_command(attention, saved):
    found = sw.explain(saved(attention), "x:rows,n,8").to_dict()

    assert found["costs"]["sizes"] == {"batch": 1, "seq": 5}
    assert list(map(str, sw.infer(carried_out(found["next"][0])).shapes["y"])) == ["rows", "n", "8"]


def test_shapes_that_reshape_would_refuse_are_not_suggested(attention, saved):
    (suggestion,) = sw.explain(saved(attention), "x:1,2*k,8").to_dict()["next"]
    assert suggestion["purpose"] == "free batch and seq"


def test_suggested_command_pins_the_nearest_size_that_works(pyramid, saved):
    (suggestion,) = sw.explain(saved(pyramid), "x:1,3,33,36").to_dict()["next"]
    assert sw.infer(carried_out(suggestion)).shapes["x"] == (1, 3, 32, 37)


def test_suggested_command_never_names_a_file_that_exists(attention, saved):
    taken = saved(attention, "model.dynamic.onnx")
    output = sw.explain(saved(attention)).to_dict()["next"][0]["arguments"][-1]
    assert output != taken and not os.path.exists(output)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", ["serving_default/入力 é,a=b:0", "-it's $(false)\n\x1b[2J"])
def test_printed_command_survives_a_shell(renamed, saved, tmp_path, monkeypatch, name):
    pair = model("(float[1, 5, 4] x, float[1, 5, 4] z) => (float[1, 5, 4] y) { y = Add (x, z) }")
    saved(renamed(pair, {"x": name}), "-my model's *.onnx")
    monkeypatch.chdir(tmp_path)
    text = str(sw.explain("-my model's *.onnx"))
    script = (
        f'shapewright() {{ "{sys.executable}" -m shapewright "$@" --no-verify; }}\n{text.splitlines()[-1]}'
    )

    subprocess.run(["bash", "-c", script], check=True, capture_output=True)

    assert "\x1b" not in text
    assert list(map(str, sw.infer("-my model's *.dynamic.onnx").shapes[name])) == ["batch", "seq", "4"]


def test_sides_that_a_dense_layer_ties_down_are_blocked():
    dense = model(
        """(float[1, 3, 6, 5] x) => (float[1, 2] y) {
            flat = Flatten (x)
            [dense] y = MatMul (flat, weight)
        }""",
        weight=floats(90, 2),
    )
    dims = fixed(dense)

    assert [dims[name]["status"] for name in ("batch", "height", "width")] == ["free", "blocked", "blocked"]
    assert dims["height"]["node"] == 'MatMul "dense"'
    assert sw.explain(dense).to_dict()["next"][0]["arguments"][3:-2] == ["--batch"]


def test_guess_is_reported_and_kept_out_of_the_command():
    scaled = model(
        "(float[1, 7, 4] x) => (float[1, 7, 4] y) { [scale] y = Div (x, seven) }", seven=np.float32(7)
    )
    seq = fixed(scaled)["seq"]

    assert (seq["status"], seq["node"]) == ("unclear", 'Div "scale"')
    assert [found["purpose"] for found in sw.explain(scaled).to_dict()["next"]] == ["free batch"]
    with pytest.raises(sw.Refusal):
        sw.reshape(scaled, "x:1,seq,4")
    sw.reshape(scaled, "x:1,seq,4", assume=True)


def test_table_that_a_run_must_confirm_is_offered_second():
    placed = model("(float[1, 7, 4] x) => (float[1, 7, 4] y) { y = Add (x, table) }", table=floats(1, 7, 4))
    found = sw.explain(placed).to_dict()

    assert (found["fixed"][1]["status"], found["fixed"][1]["accepts"]) == ("confirmable", "at most 7")
    assert [suggestion["purpose"] for suggestion in found["next"]] == [
        "free batch",
        "free batch and seq, if a run confirms it",
    ]


def test_batch_that_is_named_and_yet_baked_is_found():
    labelled = model("(float[batch, 2, 3] x) => (float[?, ?] y) { y = Reshape (x, flat) }", flat=[1, -1])
    found = sw.explain(labelled, dims={"batch": 4})

    assert run(labelled, x=floats(4, 2, 3))[0].shape == (1, 24)
    assert found.works and "batch is baked at 1 inside" in str(found)
    assert fixed(labelled)["batch"]["named"]


def test_mask_that_covers_a_cache_is_the_sum_of_two_lengths():
    cached = model(
        """(float[1, 3, 4] x, float[1, 1, 6, 4] past_keys, float[1, 9] mask) => (float[1, 1, 3, 9] y) {
            new = Unsqueeze (x, one)
            keys = Concat <axis = 2> (past_keys, new)
            turned = Transpose <perm = [0, 1, 3, 2]> (keys)
            scores = MatMul (new, turned)
            y = Add (scores, mask)
        }""",
        one=[1],
    )
    assert "mask:batch,past+seq" in sw.explain(cached).to_dict()["next"][0]["arguments"]


def test_channels_last_image_is_named_so():
    keras = model(
        """(float[1, 8, 6, 3] x) => (float[1, 2, 8, 6] y) {
            first = Transpose <perm = [0, 3, 1, 2]> (x)
            y = Conv (first, weight)
        }""",
        weight=floats(2, 3, 1, 1),
    )
    assert [(name, dim["size"]) for name, dim in fixed(keras).items()] == [
        ("batch", 1),
        ("height", 8),
        ("width", 6),
        ("channels", 3),
    ]
