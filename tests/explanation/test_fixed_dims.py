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


def positioned(scores):
    """Attention over seven tokens with learned positions. `scores` turns `raw` into `scores`."""
    return model(
        f"""(float[1, 7, 4] x{", float[1, 7] mask" if "mask" in scores else ""}) => (float[1, 7, 4] y) {{
            h = Add (x, table)
            turned = Transpose <perm = [0, 2, 1]> (h)
            raw = MatMul (h, turned)
            {scores}
            shares = Softmax (scores)
            y = MatMul (shares, h)
        }}""",
        table=floats(1, 7, 4),
        future=np.triu(np.full((7, 7), -1e9, np.float32), 1),
        unit=np.float32(1),
        low=np.float32(-1e9),
        one=[1],
    )


@pytest.mark.parametrize(
    "scores",
    [
        "scores = Add (raw, future)",
        "lost = Sub (unit, mask) bias = Mul (lost, low) row = Unsqueeze (bias, one) scores = Add (raw, row)",
    ],
)
def test_table_that_a_run_can_confirm_is_offered_second(scores, saved):
    found = sw.explain(saved(positioned(scores))).to_dict()

    assert (found["fixed"][1]["status"], found["fixed"][1]["accepts"]) == ("confirmable", "at most 7")
    assert [suggestion["purpose"] for suggestion in found["next"]] == [
        "free batch",
        "free batch and seq, if a run confirms it",
    ]
    assert str(sw.infer(carried_out(found["next"][1])).shapes["y"][1]) == "seq"


@pytest.mark.parametrize("dims", [{}, {"seq": 5}])
def test_table_that_no_run_can_confirm_is_not_offered(dims):
    plain = positioned("scores = Identity (raw)")
    found = sw.explain(plain, dims=dims).to_dict()

    assert found["fixed"][1]["status"] == "unclear"
    assert [suggestion["purpose"] for suggestion in found["next"]] == ["free batch"]
    with pytest.raises(sw.Refusal):
        sw.reshape(plain, "x:1,seq,4")


def test_suggested_pin_gives_a_mask_that_covers_the_cache(decoder, saved):
    shapes = sw.infer(carried_out(sw.explain(saved(decoder)).to_dict()["next"][0])).shapes
    assert shapes["attention_mask"][1] == shapes["past_key"][2] + shapes["input_ids"][1] <= 48


@pytest.mark.parametrize("batch", ["?", "rows"])
@pytest.mark.parametrize("state", ["?", "cells"])
def test_suggested_pin_gives_a_state_the_batch(saved, batch, state):
    cell = model(
        f"""(float[{batch}, ?] input, float[2, {state}, 8] memory) => (float[?, 8] y) {{
            level = ReduceMean (input, one)
            h = Gather (memory, zero)
            y = Add (level, h)
        }}""",
        zero=np.int64(0),
        one=np.int64([1]),
    )
    shapes = sw.infer(carried_out(sw.explain(saved(cell)).to_dict()["next"][-1])).shapes
    assert shapes["memory"][1] == shapes["input"][0] == shapes["y"][0] == 1


def test_suggested_pin_lets_every_branch_run(voice, saved):
    pinned = carried_out(sw.explain(saved(voice), dims={"batch": 2, "samples": 9}).to_dict()["next"][0])
    for wide in True, False:
        feeds = {"input": floats(2, 16), "state": floats(2, 2, 4), "wide": np.array(wide)}
        assert_allclose(run(pinned, **feeds)[0], run(voice, **feeds)[0], atol=1e-5)


def test_reshape_takes_the_names_that_explain_shows(static_pyramid, pyramid):
    for source in static_pyramid, pyramid:
        assert sw.reshape(source, dims={"batch": 2, "height": 40, "width": 16}).shapes["x"] == (2, 3, 40, 16)


@pytest.mark.parametrize("shape", ["1, 2, 0, 4", "0, 2, 3, 4", "1, 0, 3, 4", "1, 2, 3, 0"])
def test_input_of_size_0_is_explained(shape):
    empty = model(f"(float[{shape}] key, float[{shape}] past) => (y) {{ y = Concat <axis = 2> (past, key) }}")
    found = sw.explain(empty)
    assert f"[{shape}]" in str(found) and "past" in found.to_html()


@pytest.mark.parametrize("shape, count", [("?, 4", 100), ("1, 4", 100), ("?, ?", 40)])
def test_many_inputs_share_their_dims(shape, count):
    ports = ", ".join(f"float[{shape}] x{n}" for n in range(count))
    nodes = " ".join(f"s{n} = Add (s{n - 1}, x{n})" for n in range(1, count))
    found = sw.explain(model(f"({ports}) => (s{count - 1}) {{ s0 = Relu (x0) {nodes} }}")).to_dict()

    assert len({str(port["shape"]) for port in found["inputs"]}) == 1
    assert len(found["next"][0]["arguments"]) < 12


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


def test_language_model_is_offered_a_fixed_cache_that_fits_its_positions(saved, tmp_path):
    language = model(
        """(int64[batch, seq] input_ids, int64[batch, seq] position_ids, float[batch, 1, past, 4] past_key)
            => (float[batch, seq, 30] logits, float[batch, 1, ?, 4] present_key) {
            embedded = Gather (words, input_ids)
            placed = Gather (places, position_ids)
            h = Add (embedded, placed)
            q = Unsqueeze (h, one)
            present_key = Concat <axis = 2> (past_key, q)
            turned = Transpose <perm = [0, 1, 3, 2]> (present_key)
            scores = MatMul (q, turned)
            sizes = Shape <start = 2> (scores)
            lows = Expand (low, sizes)
            old = Shape <start = 2, end = 3> (past_key)
            first = Add (old, one)
            future = Trilu (lows, first)
            masked = Add (scores, future)
            shares = Softmax (masked)
            mixed = MatMul (shares, present_key)
            flat = Squeeze (mixed, one)
            logits = MatMul (flat, back)
        }""",
        words=floats(30, 4),
        places=floats(100, 4, seed=1),
        back=floats(4, 30),
        low=np.float32(-1e9),
        one=np.int64([1]),
    )
    cached, pinned = sw.explain(saved(language)).to_dict()["next"]
    carried_out(cached)

    assert cached["arguments"][3:-2] == ["--batch", "1", "--cache", "64", "--dim", "seq=16,1"]
    for seq in 16, 1:
        shapes = sw.infer(tmp_path / f"model.static-{seq}.onnx").shapes
        assert (shapes["past_key"], shapes["logits"]) == ((1, 1, 64, 4), (1, seq, 30))
    assert sw.infer(carried_out(pinned)).shapes["present_key"] == (1, 1, 65, 4)
    assert "static-{seq}-2" in str(sw.explain(saved(language)))
