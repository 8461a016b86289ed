"""Costs, against counts by hand."""

import numpy as np
import pytest
from support import floats, model

import shapewright as sw


def costs(proto, **dims):
    return sw.explain(proto, dims=dims).to_dict()["costs"]


def at(cost, **sizes):
    return eval(cost["formula"], sizes)


def test_convolutions(pyramid):
    found = costs(pyramid, batch=2, height=32, width=16)

    # For each output element, one for each weight of its filter.
    by_hand = 2 * 4 * (16 * 8 * 27 + 8 * 4 * 36 + 4 * 2 * 36)
    assert found["multiply_adds"]["value"] == by_hand
    assert at(found["multiply_adds"], batch=1, height=5, width=7) == 4 * (3 * 4 * 27 + 2 * 2 * 36 + 36)
    assert found["parameters"] == 4 * 3 * 9 + 4 * 4 * 9  # the shared filter once, and no scales
    assert found["weight_bytes"] == 4 * (found["parameters"] + 4)


def test_matmul():
    dense = model("(float[n, s, 6] x) => (float[n, s, 7] y) { y = MatMul (x, w) }", w=floats(6, 7))
    assert costs(dense, n=2, s=5)["multiply_adds"] == {"formula": "42*n*s", "brief": "42*n*s", "value": 420}


@pytest.mark.parametrize("batch, seq", [(1, 5), (3, 11)])
def test_attention_of_a_static_model_is_a_formula_in_the_dims_that_can_be_freed(attention, batch, seq):
    projection, scores, mixing = seq * 8 * 8, 2 * seq * seq * 4, 2 * seq * 4 * seq
    by_hand = batch * (projection + scores + mixing)

    assert costs(attention, batch=batch, seq=seq)["multiply_adds"]["value"] == by_hand
    assert at(costs(attention)["multiply_adds"], batch=batch, seq=seq) == by_hand


def test_work_on_weights_alone_is_free():
    merged = model(
        "(float[n, 4] x) => (float[n, 4] y) { w = MatMul (a, b)  y = MatMul (x, w) }",
        a=floats(4, 2),
        b=floats(2, 4),
    )
    assert costs(merged, n=3)["multiply_adds"]["value"] == 3 * 4 * 4


def test_loop_counts_its_body_for_each_turn():
    looped = model(
        """(float[n, 4] x) => (float[n, 4] y) {
            y = Loop (three, , x) <body = turn (int64 i, bool go, float[n, 4] a) => (bool on, float[n, 4] b) {
                on = Identity (go)
                b = MatMul (a, w)
            }>
        }""",
        three=np.int64(3),
        w=floats(4, 4),
    )
    assert costs(looped, n=5)["multiply_adds"]["value"] == 3 * 5 * 4 * 4


def test_branch_that_data_picks_counts_as_the_costlier():
    forked = model(
        """(float[n, 4] x, bool flag) => (float[n, 4] y) {
            y = If (flag) <
                then_branch = once () => (float[n, 4] a) { a = MatMul (x, w) },
                else_branch = twice () => (float[n, 4] c) { b = MatMul (x, w)  c = MatMul (b, w) }>
        }""",
        w=floats(4, 4),
    )
    assert costs(forked, n=5)["multiply_adds"]["value"] == 2 * 5 * 4 * 4


@pytest.mark.parametrize("n", [1, 10, 64, 500])
def test_peak_is_the_fullest_step_at_every_size(n):
    """The wide layer is the peak for short inputs, and the square one for long inputs."""
    proto = model(
        """(float[n, 2] x) => (float[n, 1] y) {
            wide = MatMul (x, up)
            narrow = MatMul (wide, down)
            turned = Transpose (narrow)
            square = MatMul (narrow, turned)
            same = Identity (square)
            y = ReduceSum (same, last)
        }""",
        up=floats(2, 64),
        down=floats(64, 3),
        last=[1],
    )
    by_hand = 4 * (2 * n + max(64 * n + 3 * n, 3 * n + 3 * n + n * n))

    assert costs(proto, n=n)["peak_activation_bytes"]["value"] == by_hand
    assert at(costs(proto)["peak_activation_bytes"], n=n) == by_hand


def test_size_known_only_at_run_time_is_named_and_can_be_set():
    picked = model(
        """(float[n, 4] x, bool[n] keep) => (float[?, 6] y) {
            [pick] rows = Compress <axis = 0> (x, keep)
            y = MatMul (rows, w)
        }""",
        w=floats(4, 6),
    )
    ((name, node),) = sw.explain(picked).to_dict()["run_time_sizes"].items()

    assert node == 'Compress "pick"'
    assert costs(picked, n=9, **{name: 7})["multiply_adds"]["value"] == 7 * 4 * 6


def test_brief_formula_is_close_to_the_exact_one(pyramid):
    cost = costs(pyramid)["multiply_adds"]
    sizes = {"batch": 3, "height": 640, "width": 480}

    assert cost["brief"].startswith("about ")
    assert eval(cost["brief"].removeprefix("about "), dict(sizes)) == pytest.approx(
        at(cost, **sizes), rel=0.02
    )


def many_products(long, short):
    """One product with a wide matrix, and many with a narrow one, each at a length of its own."""
    names = [f"x{index}" for index in range(long + short)]
    ports = ", ".join(f"float[seq_{name}, 4] {name}" for name in names)
    results = ", ".join(f"float[seq_{name}, ?] y_{name}" for name in names)
    nodes = [
        f"y_{name} = MatMul ({name}, {'wide' if index < long else 'narrow'})"
        for index, name in enumerate(names)
    ]
    return model(
        f"({ports}) => ({results}) {{ {' '.join(nodes)} }}", wide=floats(4, 100), narrow=floats(4, 1)
    )


def test_brief_formula_keeps_small_terms_that_add_up():
    sizes = {f"seq_x{index}": 10 for index in range(31)}
    brief = costs(many_products(1, 30), **sizes)["multiply_adds"]["brief"]

    assert eval(brief.removeprefix("about "), sizes) == pytest.approx(10 * 4 * (100 + 30), rel=0.01)


def test_no_brief_formula_where_too_many_terms_count():
    cost = costs(many_products(0, 150), **{f"seq_x{index}": 10 for index in range(150)})["multiply_adds"]

    assert (cost["value"], cost["brief"]) == (150 * 10 * 4, "")
