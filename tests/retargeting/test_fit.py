"""The fitter, against plain arithmetic."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapewright.dims import symbol
from shapewright.retargeting.lengths.fit import Formula, fit, parting_sizes

n, m = symbol("n"), symbol("m")


def fits(rule, *lengths, **options):
    return fit([rule(size) for size in lengths], [{"n": size} for size in lengths], [n], **options)


def single(rule):
    return lambda size: float(np.float32(rule(size)))


WHOLE = {
    "a quarter": lambda n: n // 4,
    "a half and one": lambda n: n // 2 + 1,
    "from the end": lambda n: n - 7,
    "up to a size": lambda n: 200 - n,
    "up to a multiple": lambda n: -n % 7,
    "half of that": lambda n: -n % 14 // 2,
    "whole windows": lambda n: (n + 6) // 7 * 7,
    "a share": lambda n: n * 3 // 4,
    "relative positions": lambda n: 2 * n - 1,
    "a limit": lambda n: min(n, 60),
    "a least size": lambda n: max(n, 40),
}
REAL = {
    "1/n": lambda n: 1 / n,
    "0.1/n": lambda n: 0.1 / n,
    "0.4*n": lambda n: 0.4 * n,
    "1.41421/sqrt(n)": lambda n: (2 / n) ** 0.5,
    "(n/(n - 1))": lambda n: n / (n - 1),
    "1.4427*log(n)": math.log2,
    "2/(n - 1)": lambda n: 2 / (n - 1),
}


@pytest.mark.parametrize("name", WHOLE)
def test_an_integer_is_fitted(name):
    (found,) = fits(WHOLE[name], 24, 37, 58, 83)
    assert [found.at({"n": size}) for size in range(1, 200)] == [WHOLE[name](size) for size in range(1, 200)]


@pytest.mark.parametrize("lengths", [(24,), (24, 51)])
@pytest.mark.parametrize("text", REAL)
def test_a_float_is_fitted(text, lengths):
    found = fits(single(REAL[text]), *lengths, factors=[0.4])
    assert text in map(str, found)
    assert found[0].at({"n": 99}) == pytest.approx(REAL[text](99), rel=1e-6)


def test_a_second_number_takes_a_third_export():
    rule = single(lambda n: (n + 0.1) / 37)
    assert fits(rule, 24, 51) == []
    assert fits(rule, 24, 51, 70)[0].at({"n": 9}) == pytest.approx(rule(9), rel=1e-5)


def test_two_dims_are_joined():
    sizes = [{"n": 30, "m": 11}, {"n": 47, "m": 20}, {"n": 64, "m": 9}]
    assert [found.dim for found in fit([19, 27, 55], sizes, [n, m])] == [n - m]
    assert str(fit([30 / 11, 47 / 20, 64 / 9], sizes, [n, m])[0]) == "(n/m)"


@pytest.mark.parametrize("value", [17, 0.7310586, 0.3, math.inf, 2**62])
def test_one_value_is_not_fitted_by_a_tuned_number(value):
    assert fit([value], [{"n": 24}], [n]) == []


def test_equal_values_leave_the_rivals_that_they_cannot_exclude():
    assert n // 4 in [found.dim for found in fits(lambda _: 4, 16, 18)]
    assert n % 2 in [found.dim for found in fits(lambda _: 1, 49, 79)]
    assert fits(lambda _: 1, 49, 79, remainders=False) == []
    assert fits(lambda _: 4, 16, 29, remainders=False) == []


def test_the_sizes_that_part_the_fits_leave_one():
    rivals = fits(lambda n: n // 2, 40, 50)
    assert len(rivals) == 2
    assert len(fits(lambda n: n // 2, 40, 50, parting_sizes(rivals, {"n": 50})["n"])) == 1
    assert parting_sizes([Formula(n), Formula(2 * n, factor=0.5)], {"n": 5}) is None


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(2, 300), st.integers(-20, 300)), min_size=1, max_size=4))
def test_every_fit_gives_the_values(points):
    sizes = [{"n": size} for size, _ in points]
    for found in fit([value for _, value in points], sizes, [n, (n + 1) // 2]):
        assert [found.at(at) for at in sizes] == [value for _, value in points]
