"""A Loop or a Scan stops carrying what it never changes, and keeps onnxruntime's results."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_alike, floats, model, run

import shapewright as sw


def looping(op, turns, inner="c"):
    """Carries one value for each turn, which is an expression of the body's inputs c0, c1, ..."""
    slots = range(len(turns))
    typed = lambda stem: "".join(f"float[2] {stem}{k}, " for k in slots)  # noqa: E731
    listed = lambda stem: "".join(f"{stem}{k}, " for k in slots)  # noqa: E731
    steps = " ".join(f"d{k} = {turn}" for k, turn in enumerate(turns)).replace("c", inner)
    steps += f" seen = Sum({listed(inner)}row)"
    if op == "Loop":
        body = f"""g (int64 i, bool on, {typed(inner)[:-2]}) => (bool more, {typed("d")}float[2] seen) {{
            more = Identity(on) row = Gather(rows, i) {steps} }}"""
        call = f'count = Size(marks) {listed("y")}all = Loop<body={body}>(count, "", {listed("x")[:-2]})'
    else:
        body = f"g ({typed(inner)}float[2] row) => ({typed('d')}float[2] seen) {{ {steps} }}"
        call = f"{listed('y')}all = Scan<num_scan_inputs=1, body={body}>({listed('x')}rows)"
    ports = f"({typed('x')}float[n,2] rows, float[n] marks) => ({typed('y')}float[n,2] all)"
    return model(f"{ports} {{ {call} }}", 18)


def carried_after_simplifying(source, **options):
    small = sw.simplify(source, verify=False, **options).to_proto()
    onnx.checker.check_model(small, full_check=True)
    starts = {port.name: floats(2, seed=k) for k, port in enumerate(source.graph.input[:-2])}
    for n in 1, 3:
        feeds = starts | {"rows": floats(n, 2), "marks": floats(n)}
        for actual, expected in zip(run(small, **feeds), run(source, **feeds)):
            assert_alike(actual, expected, atol=1e-5)
    (node,) = [node for node in small.graph.node if node.op_type in ("Loop", "Scan")]
    return len(node.output) - 1


@pytest.mark.parametrize("op", ["Loop", "Scan"])
@pytest.mark.parametrize(
    "turns, kept",
    [
        (["Identity(c0)", "Mul(c0, c1)", "Identity(c2)"], 1),
        (["Identity(c1)", "Identity(c0)"], 2),
        (["Identity(c0)", "Identity(c0)"], 1),
    ],
)
def test_only_values_that_change_are_carried(op, turns, kept):
    assert carried_after_simplifying(looping(op, turns)) == kept
    assert carried_after_simplifying(looping(op, turns), skip="loops") == len(turns)


def test_a_loop_keeps_one_value_and_a_scan_needs_none():
    turns = ["Identity(c0)", "Identity(c1)"]
    assert [carried_after_simplifying(looping(op, turns)) for op in ("Loop", "Scan")] == [1, 0]


def test_a_value_whose_name_the_body_hides_is_still_carried():
    assert carried_after_simplifying(looping("Scan", ["Identity(c0)", "Neg(c1)"], inner="x")) == 2


TURNS = st.sampled_from(["Identity(c0)", "Identity(c1)", "Identity(c2)", "Add(c0, c2)", "Mul(c1, row)"])


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["Loop", "Scan"]), st.lists(TURNS, min_size=3, max_size=3))
def test_any_body_keeps_its_results(op, turns):
    changing = sum(turn != f"Identity(c{k})" for k, turn in enumerate(turns))
    assert carried_after_simplifying(looping(op, turns)) == max(changing, op == "Loop")


def test_a_loop_that_never_runs_gives_its_first_values():
    source = looping("Loop", ["Neg(c0)", "Identity(c1)"])
    feeds = {"x0": floats(2), "x1": floats(2, seed=1), "rows": floats(0, 2), "marks": floats(0)}
    outputs = run(sw.simplify(source, verify=False).to_proto(), **feeds)
    assert np.array_equal(outputs[:2], [feeds["x0"], feeds["x1"]])
