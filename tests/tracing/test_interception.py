"""Variable sizes reach NumPy's constructors and captured arrays, and nothing of that outlives the trace."""

import math
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from numpy import zeros
from support import floats

import shapewright as sw

TABLE = floats(10, 3)
IDS = [[np.array([[1, 2, 3]])], [np.array([[9], [0]])], [np.array([[4, 4, 4, 4, 1]] * 3)]]


def by_name(ids):
    return zeros(ids.shape) + len(ids)


def by_late_import(ids):
    from numpy import ones as filled

    return filled(ids.shape)


def by_default(ids, table=TABLE, make=np.ones):
    return table[ids] * make(ids.shape)[..., None]


def by_argument(weights, ids):
    return weights["layers"][0][1][ids]


class Base:
    positions = TABLE * 2

    def embed(self, ids):
        return TABLE[ids] + self.positions[: ids.shape[1]] + by_name(ids)[..., None]


class Weights(NamedTuple):
    table: np.ndarray


@dataclass(frozen=True, slots=True)
class Slotted:
    weights: Weights


class Network(Base):
    def __init__(self):
        self.parts = SimpleNamespace(slotted=Slotted(Weights(TABLE + 1)))

    def __call__(self, ids):
        return super().embed(ids) + self.parts.slotted.weights.table[ids]


def closure():
    table = TABLE + 5
    return lambda ids: table[ids]


@cache
def ramp(n):
    return np.arange(n) * np.ones(n)


@pytest.mark.parametrize(
    "fn",
    [
        by_name,
        by_late_import,
        by_default,
        lambda ids: [getattr(np, name)(ids.shape) for name in ("zeros", "ones")],
        lambda ids: (
            ids[..., None]
            + np.random.default_rng(0).permutation(np.arange(4)) * np.random.default_rng(0).random(4)
        ),
        partial(by_argument, {"layers": [(None, TABLE)]}),
        Base().embed,
        Network(),
        closure(),
        lambda ids: np.asarray(np.hanning(10))[ids],
        lambda ids: ramp(ids.shape[1]) + ramp(10)[ids],
    ],
)
def test_however_the_function_got_at_them(agrees, fn):
    agrees(fn, *IDS, inputs="b,n")


def state():
    modules = type(np), type(math), np.zeros, math.sqrt, dict(vars(np))["zeros"]
    return modules, zeros, id(TABLE), id(Base.positions), "len" in globals(), id(by_default.__defaults__)


def test_nothing_outlives_the_trace():
    network, before = Network(), state()
    weights = network.parts.slotted.weights
    ramp.cache_clear()

    sw.trace(lambda ids: (network(ids), by_default(ids), ramp(10)[ids]), *IDS[0], inputs="b,n", verify=False)

    assert state() == before and type(np) is ModuleType
    assert network.parts.slotted.weights is weights
    assert type(ramp(10)) is np.ndarray


def test_nothing_outlives_an_exception():
    def fn(ids):
        return by_default(ids) + by_name(ids) / (1 // 0)

    before = state()
    with pytest.raises(ZeroDivisionError):
        sw.trace(fn, *IDS[0], inputs="b,n")

    assert state() == before


def test_another_thread_sees_plain_numpy():
    original, seen = np.zeros, []

    def look():
        made = np.zeros(3), zeros(3), np.eye(2), TABLE[1:], TABLE + 1, TABLE.copy(), np.asarray(TABLE)
        seen.extend([getattr(np, "zeros") is vars(np)["zeros"], {type(array) for array in made}])  # noqa: B009

    def fn(x):
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        return zeros(x.shape)

    sw.trace(fn, floats(2), inputs="n", verify=False)

    assert seen == [True, {np.ndarray}]
    assert np.zeros is original


def test_traces_may_overlap_in_threads():
    both, first_done, before = threading.Barrier(2, timeout=20), threading.Event(), state()

    def traced(is_second):
        def fn(ids):
            both.wait()
            assert not is_second or first_done.wait(20)
            return TABLE[ids] + by_name(ids)[..., None]

        result = sw.trace(fn, *IDS[0], inputs="b,n", verify=False)
        first_done.set()
        return result.run(ids=IDS[1][0])[0]

    with ThreadPoolExecutor(2) as pool:
        for output in pool.map(traced, [False, True]):
            np.testing.assert_allclose(output, TABLE[IDS[1][0]] + 2, rtol=1e-6)
    assert state() == before


def test_a_traced_array_that_was_kept_is_refused():
    kept = []
    sw.trace(lambda x: kept.extend([x, x.shape[0]]) or -x, floats(2), inputs="n", verify=False)

    for use in lambda: kept[0] + 1, lambda: kept[1] + 1, lambda: sw.trace(lambda x: x + kept[0], floats(2)):
        with pytest.raises(sw.Refusal, match="outside its trace"):
            use()


def test_what_the_function_stores_is_left_plain():
    class Layer:
        def __init__(self):
            self.mask, self.state, self.cache = None, TABLE, {}

        def __call__(self, x):
            self.mask, self.cache["twice"], self.state = np.tril(np.ones((4, 4))), TABLE * 2, x
            return x + self.mask[: len(x)]

    layer = Layer()
    sw.trace(layer, floats(2, 4), inputs="n,4", verify=False)

    assert type(layer.mask) is type(layer.cache["twice"]) is np.ndarray
    assert layer.state is TABLE


def test_a_constant_that_was_kept_out_of_reach_goes_on_working():
    kept = deque()

    def fn(x):
        kept.append(np.tril(np.ones((4, 4))))
        return x + kept[0][: len(x)]

    for _ in range(2):
        assert sw.trace(fn, floats(2, 4), inputs="n,4").report.verification.complete
    np.testing.assert_array_equal(kept[0][1] * 2, [2, 2, 0, 0])


def test_any_of_numpy_works_on_constants(agrees):
    def fn(x):
        grid = np.zeros((3, 3))
        np.fill_diagonal(grid, 2)
        grid.flat[1] = np.median(np.arange(5))
        return x @ np.linalg.inv(grid) * float(grid.sum()) + np.hanning(3) + max(np.ones(2).tolist())

    agrees(fn, [floats(2, 3)], [floats(5, 3)], inputs="n,3")
