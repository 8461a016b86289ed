"""Symbolic results and translations against the same reshapes on numbers."""

import itertools
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from support import model, run

from shapewright.dialects import DIALECTS, Reshape, resolve_onnx
from shapewright.dims import Facts, evaluate, multiple, parse_dim, simplified
from shapewright.errors import Refusal, ShapeError

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))
VECTORS = [json.loads(line) for line in Path(__file__).with_name("vectors.jsonl").read_text().splitlines()]
GRID = [dict(zip("ab", sizes)) for sizes in itertools.product([0, 1, 2, 3, 4, 6], repeat=2)]
NPX, LEGACY = "mxnet-npx", "mxnet-legacy"


def dims(text):
    return tuple(map(parse_dim, text.split()))


SIZES = dims("a a b b 2*a a+b a*b a//2 (b+1)//2 b+1 1 1 2 3 4 6 0")


def at(sizes, shape):
    return tuple(evaluate(dim, sizes) for dim in shape)


def attempt(function, *args):
    try:
        return function(*args)
    except ShapeError:
        return None


def drawn(rng):
    dialect = rng.choice([*DIALECTS, NPX, LEGACY])
    flag, grammars = DIALECTS[dialect]
    value = rng.choice(list(grammars))
    shape = rng.choices(SIZES, k=rng.randint(0, 4))
    pattern = rng.choices([*grammars[value].codes] * 2 + [-1, 0, 1, 2, 2, 3, 4], k=rng.randint(0, 4))
    options = {flag: value} if flag else {}
    if dialect == "ngraph-v0":
        options["input_order"] = rng.sample(range(len(shape)), len(shape))
    return Reshape(pattern, dialect, **options), shape


def test_conditions_hold_exactly_where_numbers_succeed_and_the_shapes_agree():
    rng = random.Random(0)
    for _ in range(4 * ROUNDS):
        op, shape = drawn(rng)
        inferred = attempt(op.infer, shape)
        for sizes in GRID:
            allowed = inferred is not None and all(c.holds(sizes) for c in inferred.conditions)
            expected = attempt(op.infer, at(sizes, shape))
            assert (at(sizes, inferred) if allowed else None) == expected, (op, shape, sizes)


def test_computed_entries_are_allowed_exactly_where_they_are_sizes_that_fit():
    rng = random.Random(0)
    entries = SIZES + dims("-1 -1 -1 a//2 b//2 2 a-1 a//b")
    for _ in range(4 * ROUNDS):
        facts, allowzero = Facts(), rng.random() < 0.3
        if rng.random() < 0.3:
            facts.require(multiple(parse_dim("a"), 2))
        points = [sizes for sizes in GRID if all(c.holds(sizes) for c in facts.conditions.values())]
        shape = tuple(rng.choices(SIZES, k=rng.randint(1, 3)))
        pattern = rng.choices(entries + shape * 5, k=rng.randint(1, 4))
        result = attempt(resolve_onnx, facts, shape, pattern, allowzero)
        for sizes in points:
            if not sizes["b"] and parse_dim("a//b") in pattern:
                continue
            numbers = at(sizes, pattern)
            expected = attempt(resolve_onnx, Facts(), at(sizes, shape), numbers, allowzero)
            context = shape, pattern, allowzero, sizes
            if result is not None and all(c.holds(sizes) for c in facts.conditions.values()):
                assert at(sizes, result) == expected, context
            elif all(n >= 1 - allowzero for n, entry in zip(numbers, pattern) if not isinstance(entry, int)):
                assert expected is None, context


@pytest.mark.parametrize(
    ("shape", "pattern", "result", "conditions"),
    [
        ("b s 12", "b -1 4", "b 3*s 4", ["b >= 1"]),
        ("b 12", "b n 4", "b n 4", ["n >= 1", "b == 0 or n == 3"]),
        ("b 4*(p+s)", "-1 p+s", "4*b p+s", ["p + s >= 1"]),
        ("b s", "-1 4", "b*s//4 4", ["(b*s) % 4 == 0"]),
        ("b even", "0 even//2 -1", "b even//2 2", ["even//2 >= 1", "b >= 1"]),
        ("b even//2 6", "-1 even", "3*b even", ["even >= 1"]),
        ("b 3", "b-1 -1", "b-1 3*b//(b-1)", ["b - 1 >= 1", "(3*b) % (b - 1) == 0"]),
    ],
)
def test_results_and_conditions_are_short(shape, pattern, result, conditions):
    facts = Facts()
    facts.assume(multiple(parse_dim("even"), 2))
    assert resolve_onnx(facts, dims(shape), dims(pattern)) == dims(result)
    assert list(map(str, facts.conditions.values())) == conditions


def test_copied_sums_are_never_multiplied_out():
    shape = dims(" ".join(f"s{axis}+1" for axis in range(12)))
    assert resolve_onnx(Facts(), shape, [0] * 11 + [-1]) == resolve_onnx(Facts(), shape, shape) == shape


def test_windows_ask_each_axis_to_divide():
    facts = Facts()
    resolve_onnx(facts, dims("b h w 96"), dims("b h//7 7 w//7 7 96"))
    assert list(map(str, simplified(facts.conditions.values()))) == ["h % 7 == 0", "w % 7 == 0"]


@pytest.mark.parametrize("nonempty", [False, True])
def test_a_translation_gives_the_same_array_wherever_its_source_succeeds(nonempty):
    rng = random.Random(nonempty)
    compared = 0
    for _ in range(2 * ROUNDS):
        op, shape = drawn(rng)
        arrays = [np.arange(np.prod(at(s, shape), dtype=int)).reshape(at(s, shape)) for s in GRID]
        arrays = [x for x, s in zip(arrays, GRID) if not nonempty or (x.size and all(s.values()))]
        pairs = [(x, y) for x in arrays if (y := attempt(op, x)) is not None]
        for dialect, known in itertools.product(DIALECTS if pairs else (), [shape, None]):
            try:
                other = op.to(dialect, shape=known, nonempty=nonempty)
            except Refusal:
                continue
            compared += 1
            assert other.dialect == dialect
            assert all(np.array_equal(other(x), y) for x, y in pairs), (op, shape, other)
    assert compared > ROUNDS


def test_every_plain_vector_translates_to_every_dialect():
    for case in VECTORS:
        op = Reshape(case["pattern"], case["dialect"], **case["options"])
        if case["result"] is not None and 0 not in case["shape"] and not op.is_transpose:
            for dialect in DIALECTS:
                assert list(op.to(dialect, case["shape"]).infer(case["shape"])) == case["result"], case


@pytest.mark.parametrize(
    ("op", "shape", "expected"),
    [
        (Reshape([-2, -5], NPX), "b 3 4", Reshape([0, 12], "onnx")),
        (Reshape([-2, -5], NPX), "b 3 4", Reshape([-1, 12])),
        (Reshape([-2, -5], NPX), "b h w", Reshape([0, -1], "ngraph-v1", special_zero=True)),
        (Reshape([-2, -5], NPX), None, Reshape([0, -3], LEGACY)),
        (Reshape([0, -1], "onnx"), "b h w", Reshape([-2, -1], NPX)),
        (Reshape([0, -1], "ngraph-v1", special_zero=True), "b h w", Reshape([0, -3], LEGACY)),
        (Reshape([-3, -4], NPX), "1 h w", Reshape([-3, 0], LEGACY)),
        (Reshape([0, 5]), "b 3", Reshape([0, 5], "onnx", allowzero=True)),
        (Reshape(["b", "s", 3, 4]), "b s 12", Reshape([0, 0, 3, 4], "onnx")),
        (Reshape([0, 3, 4], "onnx"), "2 12", Reshape([2, 3, 4], "ngraph-v0", input_order=[0, 1])),
        (Reshape([6], "ngraph-v0", input_order=[1, 0]), "1 6", Reshape([6], "loco")),
    ],
)
def test_translations(op, shape, expected):
    assert op.to(expected.dialect, shape=shape and dims(shape)) == expected


@pytest.mark.parametrize(
    ("op", "shape", "dialect", "reason"),
    [
        (Reshape([-1, 4]), "b 3 4", "loco", "loco cannot hold a symbol"),
        (Reshape([-1, 4]), "0 3 4", "loco", "size 0"),
        (Reshape([6], "ngraph-v0", input_order=[1, 0]), "2 3", "onnx", "needs a Transpose"),
        (Reshape([0, 0, 12], "onnx"), "b s 3 4", "numpy", "no constant pattern of numpy gives b, s"),
        (Reshape([-2, -5], NPX), "b h w", "onnx", "nonempty=True"),
        (Reshape([-2, -5], NPX), None, "onnx", "shape="),
    ],
)
def test_no_translation_says_why(op, shape, dialect, reason):
    with pytest.raises(Refusal, match=reason):
        op.to(dialect, shape=shape and dims(shape))


def test_a_translation_keeps_to_the_options_given():
    op = Reshape([0, 5]).to("onnx", shape=(0, 3), allowzero=False)
    assert op == Reshape([0, 5], "onnx")


@pytest.mark.parametrize("batch", [0, 1, 5])
def test_onnxruntime_agrees_about_empty_batches(batch):
    x = np.zeros((batch, 3, 4), np.float32)
    graph = "(float[b, h, w] x) => (float[m, n] y) { y = Reshape(x, to) }"
    exact = Reshape([-2, -5], NPX).to("onnx", shape=("b", 3, 4))
    assert run(model(graph, to=exact.pattern), x=x)[0].shape == (batch, 12)
    loose = Reshape([-2, -5], NPX).to("onnx", shape=("b", "h", "w"), nonempty=True)
    if batch:
        assert run(model(graph, to=loose.pattern), x=x)[0].shape == (batch, 12)
    else:
        with pytest.raises((Fail, InvalidArgument, RuntimeException)):
            run(model(graph, to=loose.pattern), x=x)
