import itertools

import numpy as np
import pytest

from shapewright.dialects import flatten, flatten_for_matmul, matmul_compatible, repair_gemm
from shapewright.dims import Facts, symbol
from shapewright.errors import ShapeError

n, c = symbol("n"), symbol("c")


@pytest.mark.parametrize(
    ("shape", "axis", "matrix"),
    [
        ((2, 3, 4), 0, (1, 24)),
        ((2, 3, 4), 1, (2, 12)),
        ((2, 3, 4), 3, (24, 1)),
        ((2, 3, 4), -1, (6, 4)),
        ((2, 3, 4), -3, (1, 24)),
        ((5,), 1, (5, 1)),
        ((), 0, (1, 1)),
        ((0, 3, 4), 1, (0, 12)),
        ((n, c, 4), 1, (n, 4 * c)),
    ],
)
def test_flatten(shape, axis, matrix):
    assert flatten(shape, axis) == matrix


@pytest.mark.parametrize(("shape", "axis"), [((2, 3, 4), 4), ((2, 3, 4), -4), ((), 1)])
def test_flatten_refuses_an_axis_out_of_range(shape, axis):
    with pytest.raises(ShapeError, match=f"axis {axis}"):
        flatten(shape, axis)


def test_shapes_are_compatible_when_numpy_multiplies_them():
    shapes = [shape for rank in range(5) for shape in itertools.product([0, 1, 2], repeat=rank)]
    for a, b in itertools.product(shapes, repeat=2):
        try:
            works = np.matmul(np.zeros(a), np.zeros(b)) is not None
        except ValueError:
            works = False
        assert matmul_compatible(a, b) is works, (a, b)


def test_compatibility_may_depend_on_a_symbol():
    assert matmul_compatible((n, 2, c), (n, c, 5)) is True
    assert matmul_compatible((n, 2, c), (3, c, 5)) is None
    assert matmul_compatible((n, 2, c), (3, c + 1, 5)) is False


@pytest.mark.parametrize(
    ("a", "b", "flat"),
    [
        ((2, 3, 1, 1), (3, 5), ((2, 3), (3, 5))),
        ((2, 3, 4), (12, 5), ((2, 12), (12, 5))),
        ((3,), (1, 4), ((3, 1), (1, 4))),
        ((2, 3, 4), (4, 5), ((2, 3, 4), (4, 5))),
    ],
)
def test_operands_are_flattened_only_when_they_must_be(a, b, flat):
    assert flatten_for_matmul(Facts(), a, b) == flat


@pytest.mark.parametrize(
    ("a", "b", "trans_b", "repair"),
    [
        ((2, 3, 2, 2), (5, 3, 2, 2), True, (False, (2, 12), (12, 5))),
        ((2, 8, 1, 1), (1, 1, 5, 8), True, (True, (2, 8), (8, 5))),
        ((2, 1, 1, 1), (1, 5), False, (False, (2, 1), (1, 5))),
        ((3,), (1, 4), False, (True, (3, 1), (1, 4))),
        ((n, 8, 1, 1), (5, 8), True, (False, (n, 8), (8, 5))),
    ],
)
def test_gemm_repair_takes_the_first_order_that_fits(a, b, trans_b, repair):
    assert repair_gemm(Facts(), a, b, False, trans_b) == repair


def test_gemm_repair_requires_inner_sizes_that_it_cannot_compare():
    facts = Facts()
    assert repair_gemm(facts, (c, n, 1), (8, 5), True, False) == (False, (n, c), (8, 5))
    assert list(map(str, facts.conditions.values())) == ["c == 8"]


@pytest.mark.parametrize(("a", "b"), [((2, 3, 4), (5, 6)), ((), (1, 6))])
def test_operands_that_never_fit_are_named(a, b):
    with pytest.raises(ShapeError, match="cannot multiply"):
        repair_gemm(Facts(), a, b, False, False)
    with pytest.raises(ShapeError, match="cannot multiply"):
        flatten_for_matmul(Facts(), a, b)
