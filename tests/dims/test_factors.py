"""The cutter of axes, against plain integers."""

import math
from collections import deque

from hypothesis import given
from hypothesis import strategies as st

from shapewright.dims import axes_at, symbol, take_axis

SHAPES = st.lists(st.integers(1, 12), min_size=1, max_size=5)


def cut(factor, outer, inner):
    return outer, inner


@given(SHAPES, st.integers(1, 60))
def test_an_axis_takes_its_size_and_leaves_the_rest(shape, size):
    factors = deque(shape)
    taken, fits = take_axis(factors, size, lambda factor: factor, cut)
    assert math.prod([*taken, *factors]) == math.prod(shape)
    assert fits == (math.prod(taken) == size)


def test_a_symbolic_factor_is_cut():
    n = symbol("n")
    factors = deque([2, 12 * n])
    assert take_axis(factors, 8 * n, lambda factor: factor, cut) == ([2, 4 * n], True)
    assert list(factors) == [3]


@given(SHAPES, st.integers(1, 60))
def test_a_factor_begins_after_so_many_elements(shape, start):
    starts = [
        (axis, outer) for axis, size in enumerate(shape) for outer in range(1, size + 1) if not size % outer
    ]
    assert axes_at(shape, start) == [
        (a, outer) for a, outer in starts if math.prod(shape[:a]) * outer == start
    ]
