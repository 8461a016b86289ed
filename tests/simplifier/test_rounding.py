"""Floats that lead to a size, a rounding or a comparison keep their last bit."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import floats, model, ops, run

import shapewright as sw
from shapewright.dims import evaluate

NUMBERS = [1, 2, 3, 4, 14, 32, 100, 160, 441, 16000, 0.5, 0.25, 0.75, 1.5, 0.7, 0.1, 1 / 3, 44100 / 48000]


def random_size_arithmetic(rng):
    """`x[0, n]` has no elements, so that `n` may be large. `k` is the computed size, and `y` has it."""
    to, dtype = rng.choice([(1, np.float32), (1, np.float32), (11, np.float64)])
    constants = {"times": [rng.choice([1, 1, 1, 2, 3, 160])], "zero": [0]}
    lines = ["s = Shape<start=1>(x)", "m = Mul(s, times)", f"v0 = Cast<to={to}>(m)"]
    count = rng.randint(1, 4)
    for step in range(count):
        op = rng.choice(["Mul", "Mul", "Div", "Div", "Div", "Add", "Max", "Floor", "Ceil", "Sqrt", "inverse"])
        constants[f"c{step}"] = dtype(rng.choice(NUMBERS))
        if op == "inverse":
            lines += [f"r{step} = Reciprocal(v{step})", f"v{step + 1} = Mul(r{step}, c{step})"]
        else:
            operand = "" if op in ("Floor", "Ceil", "Sqrt") else f", c{step}"
            lines.append(f"v{step + 1} = {op}(v{step}{operand})")
    lines += [f"r = {rng.choice(['Floor', 'Ceil', 'Round', 'Identity'])}(v{count})", "k = Cast<to=7>(r)"]
    lines += ["sizes = Concat<axis=0>(zero, k)", "y = ConstantOfShape(sizes)"]
    return model(f"(float[0,n] x) => (int64[1] k, float[0,?] y) {{ {' '.join(lines)} }}", **constants)


def check_size_arithmetic(seed, tries=40):
    rng = random.Random(seed)
    source = random_size_arithmetic(rng)
    claimed = sw.infer(source).shapes["y"][1]
    before, after = sw.infer(source), sw.simplify(source, verify=False)
    for _ in range(tries):
        n = rng.randint(1, 10 ** rng.randint(2, 6) * 8)
        n = max(n - n % rng.choice([1, 1, 10, 441, 480]) + rng.choice([-1, 0, 0, 1]), 1)
        x = np.zeros((0, n), np.float32)
        size = before.run(x=x)[0].item()
        if size >= 0:
            assert after.run(x=x)[0].item() == size
            assert isinstance(claimed, int) or claimed.symbols != {"n"} or evaluate(claimed, {"n": n}) == size


@pytest.mark.parametrize("seed", range(80))
def test_a_size_that_is_computed_in_floats_keeps_its_rounding(seed):
    check_size_arithmetic(seed)


@pytest.mark.parametrize(
    ("nodes", "formula"),
    [("a = Div(f, three)  r = Floor(a)", "n//3"), ("a = Mul(f, half)  r = Ceil(a)", "(n + 1)//2")],
)
def test_exact_float_arithmetic_becomes_whole_numbers(nodes, formula):
    source = model(
        f"""(float[n] x) => (float[?] y) {{
            s = Shape(x)  f = Cast<to=1>(s)  {nodes}  k = Cast<to=7>(r)  y = ConstantOfShape(k) }}""",
        three=np.float32(3), half=np.float32(0.5),
    )  # fmt: skip
    result = sw.simplify(source, verify=False)
    assert str(result.shapes["y"][0]) == formula and "Cast" not in ops(result)


@pytest.mark.parametrize("last", ["Floor(b)", "Sin(b)", "Round(b)"])
def test_scales_of_data_do_not_merge_before_a_step(last):
    source = model(
        f"(float[n] x) => (float[n] y) {{ a = Div(x, p)  b = Mul(a, q)  y = {last} }}",
        p=np.float32(16000), q=np.float32(100),
    )  # fmt: skip
    x = np.arange(0, 1e6, 80, dtype=np.float32)
    assert_array_equal(run(sw.simplify(source, verify=False), x=x)[0], run(source, x=x)[0])


def test_a_reciprocal_before_a_floor_stays():
    source = model(
        "(float[n] x) => (float[n] y) { r = Reciprocal(x)  s = Mul(r, side)  t = Mul(s, x)  y = Floor(t) }",
        side=np.float32(800),
    )
    x = np.arange(1, 2000, dtype=np.float32)
    assert_array_equal(run(sw.simplify(source, verify=False), x=x)[0], run(source, x=x)[0])


def test_a_scale_stays_out_of_half_precision_weights_that_would_underflow():
    source = model(
        "(float16[4,64] x) => (float16[4,8] y) { p = MatMul(x, w)  y = Mul(p, k) }",
        w=(floats(64, 8) * 2e-3).astype(np.float16), k=np.float16(1e-4),
    )  # fmt: skip
    x = (floats(4, 64) * 1000).astype(np.float16)
    assert_allclose(run(sw.simplify(source, verify=False), x=x)[0], run(source, x=x)[0], atol=1e-5)
