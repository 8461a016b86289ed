"""Random programs, with views and writes, against NumPy at sizes that they were not traced at."""

import copy
import random

import numpy as np
import pytest

from shapewright import Refusal

SIZES = [(2, 5), (3, 8), (1, 1), (4, 3), (2, 2)]
EXPRESSIONS = """
{a} + {b}; {a} - {b}; {a} * {k}; {a} // {k}; {a} % {k}; -{a}; abs({a}); {a} + {n}; {a} > {b}
np.minimum({a}, {b})
np.where({a} > {k}, {a}, {b}); np.clip({a}, -2, {n}); {a}.astype({t}); {a}.copy(); np.asarray({a}); {a} @ {b}
{a}[{i}]; {a}[{i}, {i}]; {a}[..., {i}]; {a}[{i}, {i}, {i}]; {a}[{s}]; {a}[:, {s}]; {a}[..., {s}]
{a}[{s}, {s}]
{a}.T; {a}.swapaxes({x}, {x}); np.moveaxis({a}, {x}, {x}); np.flip({a}, {x}); np.expand_dims({a}, {x})
{a}.reshape(-1); {a}.reshape({a}.shape[0], -1); {a}.reshape({a}.shape[::-1]); {a}.ravel(); {a}.reshape(-1, 2)
{a}.flatten(); np.ascontiguousarray({a}); np.split({a}, [{n}], {x})[1]; np.array_split({a}, 2, {x})[0]
{a}.sum({x}); {a}.max({x}, keepdims=True); {a}.argmin({x}); {a}.cumsum({x}); {a}.any({x}); np.tril({a}, {k})
np.concatenate([{a}, {b}], {x}); np.stack([{a}, {b}], {x}); np.tile({a}, 2); np.repeat({a}, 2, {x})
np.roll({a}, {n}, {x}); np.pad({a}, 1); np.zeros({a}.shape, {t}); np.ones_like({a}); np.zeros((3, 4), {t})
np.arange({n}); np.eye({n}); np.full(({n}, 4), {k}); np.broadcast_to({a}, (2, *{a}.shape))
"""
WRITES = """
{a} += {b}; {a} *= {k}; {a}[{i}] = {b}; {a}[{s}] += {k}; {a}[..., {s}] = {k}; {a}[{i}, {i}] = {k}
{a}[{i}] -= {b}
{a}[:, {s}] = {a}[:, {s}]; {a}[{a} > {k}] = {k}; {a}[{s}] = {b}[{s}]; np.add({a}, 1, out={b})
{a}[{i}][{i}] = {n}
{a}[{a} < {k}] += 1; {a}[...] = {b}.sum()
"""
BOUNDS = ["", "", "", "0", "1", "2", "-1", "-2", "n // 2", "n - 2", "b", "-b"]


def forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(";")]


class Filler(dict):
    def __init__(self, rng, count):
        self.rng, self.count = rng, count
        super().__init__(a=self.variable(), b=self.variable())

    def variable(self):
        return f"v{max(self.rng.randrange(self.count) for _ in range(2))}"

    def __missing__(self, key):
        choose = self.rng.choice
        if key == "s":
            return f"{choose(BOUNDS)}:{choose(BOUNDS)}:{choose(['', '', '', '2', '-1', '-2'])}"
        options = {
            "k": ["2", "3", "-2", "1"],
            "n": ["n", "b", "n // 2", "b + 1", "2"],
            "x": ["0", "1", "-1", "-2"],
            "t": ["np.float32", "np.float64", "np.int32", "np.int64"],
            "i": ["0", "-1", "None", ":", "n - 1", "[0]", "np.arange(b)", self["s"] if key == "i" else ""],
        }
        return choose(options[key])


def arrays(b, n):
    rng = np.random.default_rng(n)
    return [rng.integers(-4, 5, (b, n, 4)).astype(np.float32), rng.integers(-4, 5, (b, n))]


def compiled(lines, count):
    returned = ", ".join(f"v{index}" for index in range(count))
    source = "\n ".join(["def fn(v0, v1):", "b, n = v1.shape", *lines, f"return {returned}"])
    scope = {"np": np, "__name__": "program"}
    exec(source, scope)
    return scope["fn"]


def program(seed, length=8):
    """Its lines and its function. Each line is one that NumPy accepts at all `SIZES`."""
    rng, lines, count = random.Random(seed), [], 2
    while len(lines) < length:
        is_write = rng.random() < 0.4
        line = rng.choice(forms(WRITES if is_write else EXPRESSIONS)).format_map(Filler(rng, count))
        line = line if is_write else f"v{count} = {line}"
        fn = compiled([*lines, line], count + (not is_write))
        try:
            results = [fn(*arrays(*sizes)) for sizes in SIZES]
        except (ValueError, IndexError, TypeError, DeprecationWarning):
            continue
        if all(np.size(x) < 5000 and np.all(abs(x * 1.0) < 1e5) for result in results for x in result):
            lines, count = [*lines, line], count + (not is_write)
    return lines, compiled(lines, count)


def check(agrees, seed):
    lines, fn = program(seed)
    print(*lines, sep="\n")
    examples = [arrays(*sizes) for sizes in SIZES]
    try:
        agrees(fn, *copy.deepcopy(examples), inputs="v0:b,n,4 v1:b,n")
        agrees(fn, examples[0])
    except Refusal as refusal:
        if "cannot tell whether the write" not in refusal.message:
            raise
        return False
    return True


# Before 2.3, NumPy only warns of an index outside an empty result.
@pytest.mark.filterwarnings("error:Out of bound index:DeprecationWarning")
@pytest.mark.parametrize("start", range(0, 150, 30))
def test_right_or_refused_for_unknown_strides(agrees, start):
    traced = [check(agrees, seed) for seed in range(start, start + 30)]

    assert sum(traced) >= 24
