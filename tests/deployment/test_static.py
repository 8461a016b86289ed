"""`--static`."""

import re
import shlex

import numpy as np
import onnx
import pytest
from deployment.passes import apply, assert_same_outputs
from numpy.testing import assert_allclose
from support import floats, model, ops, run

from shapewright.cli import main
from shapewright.deployment import make_static
from shapewright.errors import Refusal


def static(source, **feeds):
    done = apply(make_static, source)
    assert not [op for op in ops(done) if re.fullmatch("If|Loop|Scan|Shape|Size|.*Sequence.*", op)]
    assert_same_outputs(done, source, feeds)
    return done


def counted(turns):
    return model(
        f"""(float[4, 3] x) => (float[3] last, float[t, 3] all) <int64 n = {{{turns}}}, bool go = {{1}}> {{
            first = ReduceMax<axes = [0], keepdims = 0>(x)
            last, all = Loop(n, go, first) <
                body = b (int64 i, bool c, float[3] s) => (bool d, float[3] t, float[3] u) {{
                d = Identity(c)
                [pick] row = Gather(x, i)
                t = Add(s, row)
                u = Tanh(t)
            }}>
        }}""",
        opset=13,
    )


@pytest.mark.parametrize("turns", [0, 1, 4])
def test_a_counted_loop_is_unrolled(turns):
    static(counted(turns), x=floats(4, 3))


def test_a_loop_that_stops_by_its_own_counter_and_holds_a_loop_and_an_if():
    source = model(
        """(float[2] x) => (float[2] y)
            <int64 zero = {0}, int64 one = {1}, int64 three = {3}, bool go = {1}> {
            k, y = Loop(, go, zero, x) <
              body = outer (int64 i, bool c, int64 j, float[2] s) => (bool d, int64 l, float[2] t) {
                l = Add(j, one)
                d = Less(l, three)
                r = Loop(l, , s) <body = inner (int64 m, bool e, float[2] u) => (bool f, float[2] v) {
                    f = Identity(e)
                    [add] v = Add(u, x)
                }>
                t = If(d) <then_branch = p () => (float[2] a) { [act] a = Tanh(r) },
                           else_branch = q () => (float[2] b) { b = Neg(r) }>
            }>
        }"""
    )

    assert ops(static(source, x=floats(2))).count("Tanh") == 2


@pytest.mark.parametrize("backwards, prepends", [(0, 0), (1, 0), (0, 1)])
def test_a_scan_keeps_its_axes_and_directions(backwards, prepends):
    source = model(
        f"""(float[2] h, float[2, 3] x) => (float[2] last, float[2, 3] all) {{
            last, all = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_output_axes = [1],
                scan_input_directions = [{backwards}], scan_output_directions = [{prepends}],
                body = b (float[2] s, float[2] item) => (float[2] t, float[2] u) {{
                    t = Sub(item, s) u = Tanh(t) }}>
        }}"""
    )

    static(source, h=floats(2), x=floats(2, 3))


def test_sequences_of_a_known_length_become_tensors():
    source = model(
        """(float[3, 2] x) => (float[3, 2] y) {
            rows = SplitToSequence(x)
            mapped = SequenceMap(rows) <body = b (float[1, 2] row) => (float[1, 2] t) { t = Softmax(row) }>
            y = ConcatFromSequence<axis = 0>(mapped)
        }"""
    )

    static(source, x=floats(3, 2))


def test_a_loop_that_fills_a_sequence():
    source = model(
        """(float[2] x) => (float[300, 2] y) <int64 n = {300}> {
            empty = SequenceEmpty()
            last, full = Loop(n, , x, empty) <
                body = b (int64 i, bool c, float[2] s, seq(float[2]) old)
                        => (bool d, float[2] t, seq(float[2]) new) {
                    d = Identity(c)  t = Cos(s)  new = SequenceInsert(old, t)
                }>
            y = ConcatFromSequence<axis = 0, new_axis = 1>(full)
        }"""
    )

    static(source, x=floats(2))


@pytest.mark.parametrize(
    "spans, stays",
    [
        ([range(3), range(1, 3)], False),
        ([range(1, 2), range(4), range(0, 5, 2)], False),
        ([range(-2, 0)], False),
        ([range(3), [3, 0, 1]], True),
    ],
)
def test_a_scatter_that_assigns_a_slice_goes(spans, stays):
    indices = np.stack(np.meshgrid(*spans, indexing="ij"), -1)
    shape = [*indices.shape[:-1], *(3, 4, 5)[len(spans) :]]
    text = f"(float[3, 4, 5] x, float{shape} new) => (float[3, 4, 5] y) {{ y = ScatterND(x, at, new) }}"

    done = static(model(text, at=indices), x=floats(3, 4, 5), new=floats(*shape, seed=1))

    assert ("ScatterND" in ops(done)) == stays


@pytest.mark.parametrize(
    "text, words",
    [
        ("(float[n] x) => (float[n] y) { y = Relu(x) }", "pin them: --dim n=SIZE"),
        (
            """(float[2] x, bool fast) => (float[2] y) { [choice] y = If(fast) <
                then_branch = a () => (float[2] p) { p = Relu(x) },
                else_branch = b () => (float[2] q) { q = Neg(x) }> }""",
            '(?s)If "choice" chooses its branch.*--set fast=VALUE',
        ),
        (
            """(float[20] x, int64 n) => (float[20] y) { y = Loop(n, , x) <
                body = b (int64 i, bool c, float[20] s) => (bool d, float[20] t) {
                    d = Identity(c) t = Cos(s) }> }""",
            "(?s)its count depends on data.*--set n=VALUE",
        ),
        (
            "(float[20] x) => (int64[1, n] y) { a = Relu(x) y = NonZero(a) }",
            "add --end a for.*with --start a$",
        ),
    ],
)
def test_a_refusal_says_what_would_do_it(text, words):
    with pytest.raises(Refusal, match=words):
        apply(make_static, model(text))


def test_unrolling_has_a_limit():
    source = model(
        """(float[2] x) => (float[2] y) <int64 n = {1000000000}> { y = Loop(n, , x) <
            body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
                    d = Identity(c) t = Cos(s) }> }"""
    )

    with pytest.raises(Refusal, match="past 50,000 added nodes"):
        apply(make_static, source)


DETECTOR = """(float[1, 3, 8, 8] images) => (float[n, 4] found, float[1, 1, 32] scores)
    <int64[5] anchors = {1, 2, 5, 4, 4}, int64[3] flat = {1, 32, 5}, int64[2] parts = {4, 1},
     int64[1] most = {5}, float[1] overlap = {0.5}, int64 last = {2}, int64 zero = {0}> {
    head = Conv<strides = [2, 2]>(images, w)
    grid = Reshape(head, anchors)
    moved = Transpose<perm = [0, 1, 3, 4, 2]>(grid)
    unit = Sigmoid(moved)
    rows = Reshape(unit, flat)
    boxes, confidence = Split<axis = 2>(rows, parts)
    scores = Transpose<perm = [0, 2, 1]>(confidence)
    kept = NonMaxSuppression(boxes, scores, most, overlap)
    which = Gather<axis = 1>(kept, last)
    own = Gather(boxes, zero)
    found = Gather(own, which)
}"""


def test_the_suggested_split_of_a_detector_chains(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = model(DETECTOR, w=floats(10, 3, 2, 2))
    onnx.save(source, "detector.onnx")
    command = ["reshape", "detector.onnx", "--static", "--max-rank", "4", "-o", "device.onnx"]
    assert main(command) == 1
    ends, starts = re.search("add (.*) for the static part.* with (.*)", capsys.readouterr().err).groups()

    assert main([*command, *shlex.split(ends)]) == 0
    assert main(["reshape", "detector.onnx", "-o", "tail.onnx", *shlex.split(starts)]) == 0

    images = floats(1, 3, 8, 8)
    middle = dict(
        zip(
            [value.name for value in onnx.load("device.onnx").graph.output], run("device.onnx", images=images)
        )
    )
    (found,) = run(
        "tail.onnx", **{value.name: middle[value.name] for value in onnx.load("tail.onnx").graph.input}
    )
    assert_allclose(found, run(source, images=images)[0], rtol=1e-5)


def test_a_split_is_suggested_only_at_tensors_of_the_file():
    source = model(
        """(float[20] x) => (int64[1, k] y) <int64 n = {3}> {
            a = Relu(x)
            b, all = Loop(n, , a) <
              body = g (int64 i, bool c, float[20] s) => (bool d, float[20] t, int64[1, k] u) {
                d = Identity(c)  t = Cos(s)  u = NonZero(t) }>
            y = ReduceMax<axes = [0], keepdims = 0>(all)
        }""",
        opset=13,
    )

    with pytest.raises(Refusal, match="add --end a for"):
        apply(make_static, source)
