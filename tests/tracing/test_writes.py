"""A write must reach every array that shares its memory in NumPy, or be refused."""

import numpy as np
import pytest
from support import floats

import shapewright as sw

WEIGHTS = floats(30, 30)


def through_nested_views(x):
    y = x * 2
    column, whole = y.T[1:][::2], y.reshape(-1)
    column += 1
    whole[-1] = 7
    return y, column, whole, x


def base_after_view(x):
    view, copy, number = x[0], x[[0]], x[0, 0]
    x *= 3
    number += 1
    return view, copy, number, x


def overlapping(x):
    x[:, 1:] = x[:, :-1]
    x[::-1] += x
    return x


def into_zeros(x):
    out = np.zeros((2, *x.shape), np.float32)
    first, second = out
    first[:, 0] = 5
    second[:, 1:] = x[:, 1:]
    out[0] += x
    return out, first, second


def into_a_constant(x):
    matrix = np.eye(4) * 2
    flat = matrix.reshape(-1)
    before = x @ matrix
    matrix[0, 1] = 3
    matrix[:3, 3] = x[0, :3]
    flat[5] += x.sum()
    return before, matrix, flat


def variable_views_of_a_constant(x):
    table = np.zeros((9, 4))
    head, corner = table[: len(x)], table.T[1:][:, : len(x)]
    table += 1
    early = head + x
    table[0] = 5
    corner += x[0, 0]
    return early, head, corner, table


def into_a_copy_of_a_weight(x):
    total = WEIGHTS[0, :4].copy()
    total += x.sum(0)
    return total


def by_masks_and_positions(x):
    x[x < 0] = 0
    x[x > 1] *= 2
    x[np.arange(len(x)), x.argmin(1)] = -1
    x[x[:, 0] > 0] = x[0]
    return x


def by_out(x):
    y = np.empty_like(x)
    np.multiply(x, 2, out=y)
    np.clip(y, -1, 1, out=y)
    np.divide(1, x, out=y[::-1], where=x > 0)
    y[:, 0].fill(2)
    return y


def after_merging_heads(x):
    y = x.reshape(-1, 2, 2).transpose(1, 0, 2).reshape(2, -1)
    y += 1
    return y


def casts_as_numpy_does(x):
    y = np.zeros(x.shape, np.int32)
    y[...] = x * 10
    x += np.float64(0.5) * x.astype(float)
    return x, y


@pytest.mark.parametrize("inputs", [None, "n,4"])
@pytest.mark.parametrize(
    "fn",
    [
        through_nested_views,
        base_after_view,
        overlapping,
        into_zeros,
        into_a_constant,
        variable_views_of_a_constant,
        into_a_copy_of_a_weight,
        by_masks_and_positions,
        by_out,
        after_merging_heads,
        casts_as_numpy_does,
    ],
)
def test_writes_are_those_of_numpy(agrees, fn, inputs):
    others = [[floats(1, 4)], [floats(6, 4)]] if inputs else []
    agrees(fn, [floats(3, 4)], *others, inputs=inputs)


def view_or_copy(x):
    x.T.reshape(-1)[0] = 1
    return x


def into_a_weight(x):
    WEIGHTS[0, :4] = x[0]
    return WEIGHTS


def adding_to_a_weight(x):
    row = WEIGHTS[0, :4]
    row += x[0]
    return row


def through_a_broadcast(x):
    np.broadcast_to(x, (2, 3, 4))[0] = 1
    return x


def behind_a_real_view(x):
    out = np.zeros(4)
    flat = out.flat
    out += x[0]
    return x * flat[0]


@pytest.mark.parametrize(
    "fn, message",
    [
        (view_or_copy, "cannot tell whether the write at test_writes.py"),
        (into_a_weight, "plain NumPy array"),
        (adding_to_a_weight, "plain NumPy array"),
        (through_a_broadcast, "read-only"),
        (behind_a_real_view, "code outside the trace"),
    ],
)
def test_a_write_that_might_be_lost_is_refused(fn, message):
    with pytest.raises(sw.Refusal, match=message):
        sw.trace(fn, floats(3, 4), verify=False)


def test_a_long_chain_of_views(agrees):
    def fn(x):
        view = x
        for _ in range(1101):
            view = view.T
        x += 1
        view[0] = 0
        return x

    agrees(fn, [floats(3, 4)])


def test_adding_floats_to_integers_in_place_fails_as_in_numpy():
    def fn(x):
        x += 0.5
        return x

    with pytest.raises(TypeError, match="same_kind"):
        sw.trace(fn, np.arange(3))


def test_a_constant_is_taken_as_it_was_at_each_use():
    weights = np.ones(300, np.float32)

    def fn(x):
        first = x * weights
        weights[-1] = 2
        return first, x * weights

    result = sw.trace(fn, floats(300), verify=False)
    weights[-1] = 3

    assert [y[-1] for y in result.run(x=np.ones(300, np.float32))] == [1, 2]
