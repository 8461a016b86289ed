"""Random graphs at one baked row: whatever they do, each row of the result is the original on that row."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import floats, model, run

import shapewright as sw


def regrouped(rng, shape):
    count, dims = int(np.prod(shape)), []
    while count > 1 and len(dims) < 3:
        dims.append(rng.choice([d for d in range(1, count + 1) if not count % d]))
        count //= dims[-1]
    dims.insert(rng.randrange(len(dims) + 1), count)
    return dims


def step(rng, x, earlier, constant):
    """One node on the array `x`, as text with `@` for it."""
    axis = rng.randrange(x.ndim)
    size = x.shape[axis]
    same = [name for name, other in earlier.items() if other.shape == x.shape]
    some = [dim if rng.random() < 0.5 else 1 for dim in x.shape[rng.randrange(x.ndim) :]]
    perm = rng.sample(range(x.ndim), x.ndim)
    return rng.choice(
        [
            lambda: f"Reshape(@, {constant(regrouped(rng, x.shape))})",
            lambda: f"Reshape(@, {constant(regrouped(rng, x.shape))})",
            lambda: f"Transpose<perm={perm}>(@)",
            lambda: f"Softmax<axis={axis}>(@)",
            lambda: f"ReduceMax(@, {constant([axis])})",
            lambda: f"Add(@, {constant(floats(*some))})",
            lambda: f"Mul(@, {rng.choice(same)})",
            lambda: f"Concat<axis={axis}>(@, {rng.choice([*same, constant(floats(*x.shape))])})",
            lambda: f"MatMul(@, {constant(floats(x.shape[-1], 2))})",
            lambda: f"Unsqueeze(@, {constant([axis])})",
            lambda: f"Flatten<axis={axis}>(@)",
            lambda: f"Expand(@, {constant([2 if dim == 1 else 1 for dim in x.shape])})",
            lambda: f"Tile(@, {constant([1 + (index == axis) for index in range(x.ndim)])})",
            lambda: f"Gather<axis={axis}>(@, {constant([size - 1, 0])})",
            lambda: f"Slice(@, {constant([size // 2])}, {constant([size])}, {constant([axis])})",
        ]
    )()


def random_model(seed):
    rng, constants, lines = random.Random(seed), {}, []
    arrays = {"v0": floats(1, 4, 6)}

    def constant(value):
        constants[f"c{len(constants)}"] = np.asarray(value)
        return f"c{len(constants) - 1}"

    for index in range(7):
        lines.append(
            f"v{index + 1} = " + step(rng, arrays[f"v{index}"], arrays, constant).replace("@", f"v{index}")
        )
        built = model(f"(float[1,4,6] v0) => (v{index + 1}) {{ {' '.join(lines)} }}", **constants)
        (arrays[f"v{index + 1}"],) = run(built, v0=arrays["v0"])
    return built


@pytest.mark.parametrize("seed", range(120))
def test_rows_of_a_random_graph_stay_apart(seed):
    original, x = random_model(seed), floats(3, 4, 6, seed=seed)
    result = sw.reshape(original, batch=True, verify=False)
    axis = result.report.outputs[0].batch_axes["batch"]
    expected = np.concatenate([run(original, v0=row[None])[0] for row in x], axis)
    assert_allclose(run(result, v0=x)[0], expected, rtol=1e-5, atol=1e-5)
