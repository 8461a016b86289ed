"""Whether a size works, with onnxruntime as the judge, and what is said when it does not."""

import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import floats, model, run

import shapewright as sw

often = settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])


def runs(proto, **shapes):
    try:
        run(proto, **{name: floats(*shape) for name, shape in shapes.items()})
    except Exception as error:
        assert "ONNXRuntimeError" in str(error)
        return False
    return True


def size(proto, inputs=None, **dims):
    return sw.explain(proto, inputs, dims=dims).to_dict()["size"]


@often
@given(height=st.integers(1, 40), width=st.integers(1, 40))
def test_verdict_and_nearest_sizes_agree_with_onnxruntime(pyramid, height, width):
    found = size(pyramid, {"x": [1, 3, height, width]})

    assert found["works"] == runs(pyramid, x=(1, 3, height, width))
    assert found["works"] or runs(pyramid, x=(1, 3, found["closest"]["height"], found["closest"]["width"]))
    if "height" in found["nearest"]:
        below, above = found["nearest"]["height"]
        assert [n for n in range(below, above + 1) if runs(pyramid, x=(1, 3, n, 8))] == [below, above]


@often
@given(
    rows=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    lengths=st.tuples(*[st.sampled_from([1, 7, 16, 17])] * 2),
)
def test_axes_that_share_a_name_may_be_given_different_sizes(embedder, rows, lengths):
    shapes = {"x": (rows[0], lengths[0], 4), "gate": (rows[1], lengths[1], 1)}
    assert sw.explain(embedder, shapes).works == runs(embedder, **shapes)


def test_failure_names_the_node_its_shapes_the_path_and_the_rule(pyramid):
    found = size(pyramid, "1x3x33x32")
    failure = found["failure"]

    assert failure["node"] == 'Add "join"'
    assert [operand["shape"] for operand in failure["operands"]] == [[1, 4, 9, 8], [1, 4, 10, 8]]
    for operand in failure["operands"]:
        assert [eval(str(dim), dict(found["sizes"])) for dim in operand["expression"]] == operand["shape"]
    assert [[(hop["node"], hop["size"]) for hop in path["hops"]] for path in failure["paths"]] == [
        [("", 33), ('Conv "down1"', 17), ('Conv "down2"', 9)],
        [("", 33), ('Conv "down1"', 17), ('Conv "down2"', 9), ('Conv "down3"', 5), ('Resize "up"', 10)],
    ]
    assert {(path["hops"][0]["tensor"], path["hops"][0]["axis"]) for path in failure["paths"]} == {("x", 2)}
    assert [rule["dims"] for rule in found["broken"]] == [["height"]]


def test_text_names_height_and_width_on_one_screen(pyramid):
    text = str(sw.explain(pyramid, "x:1,3,641,481"))

    assert "fails at batch=1, height=641, width=481" in text
    assert "height=640 or 645; width=480 or 485" in text
    assert "a multiple of 8 or up to 3 less" in text
    assert "x[2] 641 -> Conv 321 -> Conv 161 -> Conv 81 -> Resize 162" in text
    assert len(text.splitlines()) <= 30


def test_path_goes_through_shape_arithmetic(embedder):
    found = size(embedder, seq=20)

    assert [[hop["size"] for hop in path["hops"]] for path in found["failure"]["paths"]] == [[20], [20, 16]]
    assert found["nearest"] == {"seq": [16]}


def test_dim_answers_to_its_name_in_the_file_and_to_ours(pyramid):
    assert size(pyramid, **{"p2o.DynamicDimension.1": 33}) == size(pyramid, height=33)
    assert sw.explain(pyramid).to_dict()["aliases"]["height"] == "p2o.DynamicDimension.1"


def test_size_for_some_dims_says_what_the_others_need(pyramid):
    found = size(pyramid, height=32)
    assert found["works"] and [rule["dims"] for rule in found["remaining"]] == [["width"]]


def test_size_that_no_other_dim_can_rescue_fails():
    windows = model(
        """(float[h, w] x) => (float[?, ?] y) {
            height = Shape <end = 1> (x)
            width = Shape <start = 1> (x)
            rows = Div (height, four)
            columns = Div (width, four)
            target = Concat <axis = 0> (rows, four, columns, four)
            [windows] parts = Reshape <allowzero = 1> (x, target)
            y = Flatten (parts)
        }""",
        four=np.int64([4]),
    )
    found = size(windows, h=10)

    assert not any(runs(windows, x=(10, width)) for width in range(1, 13))
    assert found["works"] is False and found["nearest"] == {"h": [8, 12]}


@pytest.mark.parametrize("question", [{"inputs": "x:3,5,8"}, {"dims": {"batch": 3}}])
def test_fixed_dim_fails_at_the_input_and_again_inside(attention, question):
    found = sw.explain(attention, **question).to_dict()["size"]

    assert found["works"] is runs(attention, x=(3, 5, 8)) is False
    assert found["fixed"] == ["the file fixes batch at 1, in x[0]"]
    assert found["failure"]["node"] == 'Reshape "split"'
    assert found["failure"]["operands"][1]["values"] == [1, 5, 2, 4]


def test_fixed_model_works_at_its_own_size(attention):
    assert size(attention, "x:1,5,8")["outputs"] == {"y": [1, 5, 8]}


def test_failure_inside_a_branch_is_found_only_when_it_is_taken(forked):
    for n in range(1, 9):
        assert sw.explain(forked, dims={"n": n}).works == runs(forked, x=(n,))
    assert size(forked, n=7)["failure"]["node"] == 'Reshape "pair"'


def test_unknown_op_leaves_the_verdict_open():
    custom = model("(float[n, 4] x) => (float[?, ?] y) { y = acme.Warp (x) }", domains=["acme"])
    found = sw.explain(custom, dims={"n": 3})

    assert found.works is None and "no rule for the op acme.Warp" in str(found)
    assert found.to_dict()["costs"]["left_out"] == ['Warp "y"']


@pytest.mark.parametrize(
    "body, words",
    [
        ("y = Relu (x)", "any size"),
        ("y = Reshape (x, halves)", "even"),
        ("y = Reshape (x, sixes)", "a multiple of 6"),
        ("y = Add (x, five)", "only 1 or 5"),
        ("y = Gather (x, nine)", "at least 10"),
        ("z = Concat <axis = 0> (x, five) y = Reshape (z, sixes)", "a multiple of 6 plus 1"),
    ],
)
def test_accepted_sizes_in_words(body, words):
    arrays = {"halves": [-1, 2], "sixes": [-1, 6], "five": floats(5), "nine": [9]}
    found = sw.explain(model(f"(float[n] x) => (y) {{ {body} }}", **arrays))
    assert found.to_dict()["accepts"][0]["words"] == words


def test_model_is_left_as_it_was(attention):
    earlier = sw.infer(attention)
    before = attention.SerializeToString(), earlier.to_proto().SerializeToString()
    assert str(sw.explain(attention, dims={"batch": 2})) == str(sw.explain(earlier, dims={"batch": 2}))
    assert before == (attention.SerializeToString(), earlier.to_proto().SerializeToString())


def test_branch_that_the_data_picks_is_shown_where_it_cannot_run(voice):
    def side_runs(samples, wide):
        feeds = {"input": floats(1, samples), "state": floats(2, 1, 4), "wide": np.array(wide)}
        with suppress(Exception):
            return run(voice, **feeds)[0].size > 0
        return False

    for samples in (3, 7, 8, 15, 16, 40):
        found, sides = size(voice, batch=1, samples=samples), [side_runs(samples, w) for w in (True, False)]
        assert found["works"] == any(sides)
        assert bool(found["branches"]) == (sides == [False, True])
        assert all(sides) or found["closest"] == {"batch": 1, "samples": 16}
    text = str(sw.explain(voice, dims={"samples": 10}))
    assert 'but the then branch of If "rate" cannot run' in text and 'Conv "long"' in text
    assert 'at least 8   in the else branch of If "rate"' in text


def test_failure_in_a_later_turn_names_the_node_in_the_body(looped):
    assert not runs(looped, x=(13, 3)) and runs(looped, x=(12, 3))
    found = size(looped, turns=13, width=3)
    assert found["failure"]["node"] == 'Gather "stored"' and found["nearest"] == {"turns": [12]}


def test_static_model_says_what_would_fail_even_after_reshape(static_pyramid):
    found = size(static_pyramid, height=33, width=41)["after_reshape"]
    assert found["failure"]["node"] == 'Add "join"'
    assert found["closest"] == {"batch": 1, "height": 32, "width": 40}
    assert size(static_pyramid, height=40)["after_reshape"]["works"]
    assert size(static_pyramid, height=0)["after_reshape"]["works"] is False


def test_size_that_no_one_dim_can_mend_gets_a_valid_one(decoder):
    near = size(decoder, batch=1, seq=128, past=128)["closest"]
    assert 0 < near["seq"] + near["past"] <= 48


def test_dim_that_follows_others_may_be_given_a_size_of_its_own(decoder, voice):
    assert size(decoder, batch=1, seq=2, past=3)["inputs"]["attention_mask"] == [1, 5]
    assert size(decoder, batch=1, seq=2, past=3, **{"past + 1": 4})["failure"]["node"] == 'Add "mask"'
    assert size(voice, batch=2, samples=16, state_1=3)["works"] is False


@pytest.mark.parametrize(
    "ports, body, words",
    [
        ("float[a] x, float[b] z", "y = Add (x, z)", "a equals b, unless one is 1"),
        (
            "float[a] x, float[b] z",
            "c = Concat <axis = 0> (x, z) y = Reshape (c, sixes)",
            "a + b is a multiple of 6",
        ),
        ("float[a, b] x", "y = Reshape (x, sixes)", "a*b is a multiple of 6"),
        (
            "float[a] x, float[b] z",
            "n = Shape (x) c = Slice (z, zero, n) y = MatMul (x, c)",
            "a is at most b",
        ),
    ],
)
def test_condition_on_several_dims_is_a_clause(ports, body, words):
    found = sw.explain(model(f"({ports}) => (y) {{ {body} }}", sixes=[-1, 6], zero=[0]))
    assert [rule["words"] for rule in found.to_dict()["accepts"]] == [words]


@pytest.mark.parametrize("name", ["voice", "decoder", "joined", "looped", "embedder", "forked"])
def test_no_internal_expression_is_printed(name, request):
    source = request.getfixturevalue(name)
    failing = dict.fromkeys(sw.explain(source).to_dict()["costs"]["sizes"], 7)
    for found in sw.explain(source), sw.explain(source, dims=failing):
        assert not re.search(r"==|<=|%|\*min\(|is false", str(found))


def test_state_has_the_batch_and_no_height(voice):
    found = sw.explain(voice).to_dict()
    assert [port["shape"] for port in found["inputs"]] == [["batch", "samples"], [2, "batch", 4], []]
    assert found["outputs"][0]["shape"] == ["batch", 4]


def test_decoder_has_the_bytes_of_one_token(decoder, pyramid):
    feeds = {"input_ids": np.zeros((1, 1), np.int64), "attention_mask": floats(1, 1)}
    _, *cache = run(decoder, **feeds, past_key=floats(1, 2, 0, 4), past_value=floats(1, 2, 0, 4))
    found = sw.explain(decoder)

    assert found.to_dict()["decoder"]["bytes_per_token"] == sum(array.nbytes for array in cache)
    assert "64 B for each token" in str(found)
    assert sw.explain(pyramid).to_dict()["decoder"] is None
