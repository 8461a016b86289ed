"""Random programs of a length n. Each is freed from its export at one n, and compared at others."""

import random
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from retargeting.exports import TABLE, causal, export, ints
from support import floats, run

import shapewright as sw

# A step takes `x[1, m, 4]` and a small number, and returns its nodes, its constants and the new m.


def heads(m, k):
    nodes = "a = Reshape(x, to)  b = Transpose<perm=[0,2,1,3]>(a)  c = Softmax<axis=2>(b)"
    nodes += "  d = Transpose<perm=[0,2,1,3]>(c)  y = Reshape(d, back)"
    return nodes, {"to": ints(1, m, 2, 2), "back": ints(1, m, 4)}, m


def strided(m, k):
    nodes = """a = Transpose<perm=[0,2,1]>(x)  b = Conv<strides=[2], pads=[1,1]>(a, w)
        y = Transpose<perm=[0,2,1]>(b)"""
    return nodes, {"w": floats(4, 4, 3) / 2}, (m + 1) // 2


def causal_convolution(m, k):
    nodes = "p = Pad(x, pads)  a = Transpose<perm=[0,2,1]>(p)  b = Conv(a, w)  y = Transpose<perm=[0,2,1]>(b)"
    return nodes, {"w": floats(4, 4, k) / 2, "pads": ints(0, k - 1, 0, 0, 0, 0)}, m


def chunks(m, k):
    padded = m + -m % k
    nodes = """p = Pad(x, pads)  a = Reshape(p, to)  b = MatMul(a, w)  c = Reshape(b, back)
        d = Slice(c, zero, end, one)  y = Add(x, d)"""
    sizes = {"to": ints(1, padded // k, 4 * k), "back": ints(1, padded, 4), "end": ints(m)}
    return nodes, {"pads": ints(0, 0, 0, 0, -m % k, 0), "w": floats(4 * k, 4 * k) / 4, **sizes}, m


def roll(m, k):
    nodes = "a = Slice(x, cut, end, one)  b = Slice(x, zero, cut, one)  y = Concat<axis=1>(a, b)"
    return nodes, {"cut": ints(min(k, 2)), "end": ints(2**62)}, m


def token(m, k):
    return "y = Concat<axis=1>(c, x)", {"c": floats(1, k - 1, 4)}, m + k - 1


def shift(m, k):
    return "y = Slice(x, one, end, one)", {"end": ints(m)}, m - 1


def spread(m, k):
    return "a = ReduceMax(x, one)  b = Expand(a, to)  y = Sub(x, b)", {"to": ints(1, m, 4)}, m


def positions(m, k):
    return "p = Gather(table, ids)  y = Add(x, p)", {"table": np.tile(TABLE, (2, 1)), "ids": np.arange(m)}, m


def attention(m, k):
    nodes = (
        "t = Transpose<perm=[0,2,1]>(x)  s = MatMul(x, t)  a = Add(s, mask)  p = Softmax(a)  y = MatMul(p, x)"
    )
    return nodes, {"mask": causal(m)}, m


def skip(m, k):
    nodes = """a = Transpose<perm=[0,2,1]>(x)  p = MaxPool<kernel_shape=[2], strides=[2]>(a)
        u = Resize(p, , , to)  b = Transpose<perm=[0,2,1]>(u)  y = Add(x, b)"""
    return nodes, {"to": ints(1, 4, m)}, m


def gain(m, k):
    return "y = Mul(x, by)", {"by": np.float32(0.3 * k)}, m


def first_half(m, k):
    return "y = Slice(x, zero, end, one)", {"end": ints(m // 2)}, m // 2


def centred(m, k):
    return "s = ReduceSum(x, one)  a = Div(s, count)  y = Sub(x, a)", {"count": np.float32(m)}, m


PLAIN = [
    heads,
    strided,
    causal_convolution,
    chunks,
    roll,
    token,
    shift,
    spread,
    positions,
    attention,
    skip,
    gain,
]
UNCLEAR = [first_half, centred]


def program(seed, kinds):
    chance = random.Random(seed)
    steps = [(chance.choice(kinds), chance.choice([2, 3, 5])) for _ in range(chance.randint(2, 5))]

    def exported(n):
        body, constants, m = "v0 = Identity(x)", {"zero": ints(0), "one": ints(1)}, n
        for index, (step, k) in enumerate(steps):
            nodes, own, m = step(m, k)
            names = {name: f"{name}_{index}" for name in (*own, *re.findall(r"(\w+) = ", nodes))}
            names |= {"x": f"v{index}", "y": f"v{index + 1}"}
            body += "  " + re.sub(
                r"\b\w+\b(?!=)", lambda word, names=names: names.get(word[0], word[0]), nodes
            )
            constants |= {names[name]: array for name, array in own.items()}
        return export((1, n, 4), f"{body}  y = Identity(v{len(steps)})", constants)

    return exported, chance


def outcomes(exported, baked, sizes, **options):
    """Returns how often the result is right. It may be refused, or fail at a size, but never differ."""
    try:
        result = sw.reshape(exported(baked), "1,n,4", verify=False, **options)
    except sw.Refusal:
        return 0
    right = 0
    for n in sizes:
        x = floats(1, n, 4, seed=n)
        if all(condition.holds({"n": n}) for condition in result.conditions):
            (actual,), (expected,) = run(result, x=x), run(exported(n), x=x)
            assert actual.shape == expected.shape
            assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)
            right += 1
        else:
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                run(result, x=x)
    return right


def tally(seeds, kinds, references=()):
    right = 0
    for seed in seeds:
        exported, chance = program(seed, kinds)
        baked, sizes = chance.randint(60, 90), [chance.randint(40, 59), chance.randint(50, 110)]
        try:
            right += outcomes(exported, baked, sizes, reference=[exported(n) for n in references])
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
    return right / (2 * len(seeds))


def test_one_export_of_a_plain_program_is_mostly_enough():
    assert tally(range(80), PLAIN) > 0.75


def test_a_step_that_one_export_leaves_open_is_never_guessed():
    assert tally(range(100, 140), PLAIN + UNCLEAR * 2) > 0.1


def test_more_exports_settle_the_open_steps():
    assert tally(range(200, 220), PLAIN + UNCLEAR * 2, references=(53, 96, 111)) > 0.7
