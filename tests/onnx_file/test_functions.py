"""Local functions mean the same inlined as they do in onnxruntime."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support import floats, model, run

from shapewright.errors import InvalidModel, Refusal, TooComplex
from shapewright.onnx_file import inline_functions, instantiate, is_call, load, to_proto


def function(name, text, opset=18):
    return f'<domain: "local", opset_import: ["": {opset}, "local": 1]> {name} {text} '


def calling(body, *functions):
    signature = "(float[2,3] x, bool c) => (float[2,3] y)"
    return model(f"{signature} {{ {body} }} {''.join(functions)}", ir=10, domains=["local"])


SCALE = function(
    "Scale",
    """<by: float = 2.0> (a) => (b)
    { k = Constant<value_float: float = @by>() [m] b = Mul(a, k) }""",
)
BRANCH = function(
    "Branch",
    """<by> (a, c) => (b) {
    b = If(c) <then_branch = t () => (float[2,3] p) { p = local.Scale<by: float = @by>(a) },
               else_branch = e () => (float[2,3] q) { q = Neg(a) }> }""",
)
CLIP = function("Limit", "(a, low, high) => (b) { b = Clip(a, low, high) }")
PAIR = function("Pair", "(a) => (b, d) { b = Neg(a) d = Abs(b) }")
CASES = {
    "default and given attributes": calling("k = local.Scale(x) y = local.Scale<by = 3.0>(k)", SCALE),
    "nested, in a subgraph": calling("y = local.Branch<by = 5.0>(x, c)", BRANCH, SCALE),
    "omitted inputs": calling(
        'h = Constant<value_float = 0.1>() a = local.Limit(x, "", h) y = local.Limit(a)', CLIP
    ),
    "several outputs": calling("a, b = local.Pair(x) y = Add(a, b)", PAIR),
    "an unset attribute": calling(
        "y = local.S(x)", function("S", "<n> (a) => (b) { b = Softmax<axis: int = @n>(a) }")
    ),
}


@pytest.mark.parametrize("proto", CASES.values(), ids=CASES)
def test_inlining_keeps_the_results(proto):
    loaded, feeds = load(proto), {"x": floats(2, 3), "c": np.array(True)}
    untouched = loaded.copy()

    inline_functions(loaded)
    result = to_proto(loaded)

    assert not result.functions and loaded.opsets == {"": 18}
    onnx.checker.check_model(result, full_check=True)
    assert_array_equal(run(result, **feeds), run(proto, **feeds))
    assert_array_equal(run(to_proto(untouched), **feeds), run(proto, **feeds))


def test_omitted_repeated_and_passed_through_outputs():
    body = function("F", "(a) => (n, n, a, m) { n = Neg(a) m = Abs(a) }")
    loaded, x = load(calling("p, q, r = local.F(x) y = Sum(p, q, r)", body)), floats(2, 3)

    inline_functions(loaded)

    assert_array_equal(run(to_proto(loaded), x=x, c=np.array(True))[0], -x)


def test_overloads_are_told_apart():
    bodies = [function("F", f"(a) => (b) {{ b = {op}(a) }}") for op in ("Abs", "Neg")]
    proto, x = calling("a = local.F(x) y = local.F(a)", *bodies), floats(2, 3)
    proto.functions[1].overload = proto.graph.node[1].overload = "other"
    loaded = load(proto)

    inline_functions(loaded)

    assert_array_equal(run(to_proto(loaded), x=x, c=np.array(True))[0], -abs(x))


def test_an_instance_has_bound_constants_and_fresh_names():
    loaded = load(CASES["default and given attributes"])
    bodies = [instantiate(loaded, node) for node in loaded.graph.nodes if is_call(loaded, node)]

    assert [body.nodes[0].output.const.array() for body in bodies] == [2, 3]
    assert len({node.output.name for graph in (loaded.graph, *bodies) for node in graph.nodes}) == 6


def test_a_body_from_another_opset_is_inlined_only_if_it_means_the_same():
    same = load(calling("y = local.F(x)", function("F", "(a) => (b) { b = Neg(a) }", opset=13)))
    other = load(calling("y = local.F(x)", function("F", "(a) => (b) { b = Softmax(a) }", opset=11)))

    inline_functions(same)

    assert [node.op for node in same.graph.nodes] == ["Neg"]
    with pytest.raises(Refusal, match="Softmax of opset 11"):
        inline_functions(other)


def test_recursion_is_invalid():
    bodies = [function(a, f"(a) => (b) {{ b = local.{b}(a) }}") for a, b in ("FG", "GF")]

    with pytest.raises(InvalidModel, match="calls itself"):
        load(calling("y = local.F(x)", *bodies))


def branches(inner):
    graph = "g () => (float[2,3] r) { r = " + inner + " }"
    return f"If(a) <then_branch = {graph}, else_branch = e () => (float[2,3] s) {{ s = Neg(a) }}>"


TWICE = "g () => (float[2,3] r) { r = If(a) <then_branch: graph = @body, else_branch: graph = @body> }"


@pytest.mark.parametrize(
    "levels, body, message",
    [
        (40, "t = NEXT(a) b = NEXT(t)", "1,000,000 nodes"),
        (70, "b = NEXT(a)", "64 deep"),
        (2000, "b = NEXT(a)", "64 deep"),
        (35, f"b = {branches('NEXT(a)')}", "subgraphs more than 30"),
        (25, f"b = NEXT<body = {TWICE}>(a)", "1,000,000 nodes"),
    ],
)
def test_expansion_that_blows_up_is_refused(levels, body, message):
    text = "<body> (a) => (b) { " + body + " }"
    bodies = [function(f"F{i}", text.replace("NEXT", f"local.F{i + 1}")) for i in range(levels)]
    last = function(f"F{levels}", "<body> (a) => (b) { b = If(a) <then_branch: graph = @body> }")

    with pytest.raises(TooComplex, match=message):
        load(calling("y = local.F0<body = g () => (float r) { r = Neg(x) }>(x)", *bodies, last))
