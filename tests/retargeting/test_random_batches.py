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


class Program:
    """Writes one random node after another, in the forms of one opset and for one element type."""

    def __init__(self, seed):
        self.rng, self.constants, self.lines = random.Random(seed), {}, []
        self.opset = self.rng.choice([7, 9, 11, 13, 18])
        self.dtype = self.rng.choice([np.float32, np.float32, np.float16])
        self.arrays = {"v0": floats(1, 4, 6).astype(self.dtype)}

    def constant(self, value):
        array = np.asarray(value)
        self.constants[f"c{len(self.constants)}"] = (
            array.astype(self.dtype) if array.dtype.kind == "f" else array
        )
        return f"c{len(self.constants) - 1}"

    def call(self, op, since, **settings):
        """The settings are attributes before opset `since`, and inputs from it on."""
        if self.opset < since:
            return f"{op}<{', '.join(f'{name}={value}' for name, value in settings.items())}>(@)"
        return f"{op}(@, {', '.join(map(self.constant, settings.values()))})"

    def step(self, x):
        """One node on the array `x`, as text with `@` for it."""
        rng, constant = self.rng, self.constant
        axis = rng.randrange(x.ndim)
        size = x.shape[axis]
        same = [name for name, other in self.arrays.items() if other.shape == x.shape]
        some = [dim if rng.random() < 0.5 else 1 for dim in x.shape[rng.randrange(x.ndim) :]]
        perm = rng.sample(range(x.ndim), x.ndim)
        on_any = [
            lambda: f"Transpose<perm={perm}>(@)",
            lambda: f"Mul(@, {rng.choice(same)})",
            lambda: f"Concat<axis={axis}>(@, {rng.choice([*same, constant(floats(*x.shape))])})",
            lambda: self.call("Unsqueeze", 13, axes=[axis]),
            lambda: f"Flatten<axis={axis}>(@)",
        ]
        if not x.size:  # an empty tensor can only be passed on, or joined to a full one
            full = [dim or 2 for dim in x.shape]
            refill = f"Concat<axis={x.shape.index(0)}>(@, {constant(floats(*full))})"
            return refill if x.shape.count(0) == 1 and rng.random() < 0.4 else rng.choice(on_any)()
        on_full = [
            lambda: f"Reshape(@, {constant(regrouped(rng, x.shape))})",
            lambda: f"Reshape(@, {constant(regrouped(rng, x.shape))})",
            lambda: f"Softmax<axis={axis}>(@)",
            lambda: self.call("ReduceMax", 18, axes=[axis]),
            lambda: f"Add(@, {constant(floats(*some))})",
            lambda: f"MatMul(@, {constant(floats(x.shape[-1], 2))})",
            lambda: f"Gather<axis={axis}>(@, {constant([size - 1, 0])})",
            lambda: self.call("Slice", 10, starts=[size // 2], ends=[size], axes=[axis]),
            lambda: self.call("Slice", 10, starts=[size], ends=[rng.choice([0, size])], axes=[axis]),
            lambda: f"Tile(@, {constant([1 + (index == axis) for index in range(x.ndim)])})",
        ]
        if self.opset >= 8:
            on_full.append(lambda: f"Expand(@, {constant([2 if dim == 1 else 1 for dim in x.shape])})")
        return rng.choice(on_any + on_full)()

    def grow(self):
        """Adds a node, and now and then one that leads to no output. Returns the model so far."""
        old, new = f"v{len(self.arrays) - 1}", f"v{len(self.arrays)}"
        if self.opset >= 9 and self.rng.random() < 0.1:
            self.lines.append(f"{old}_float = Cast<to=1>({old})  {old}_dead = NonZero({old}_float)")
        self.lines.append(f"{new} = " + self.step(self.arrays[old]).replace("@", old))
        kind = "float16" if self.dtype == np.float16 else "float"
        text = f"({kind}[1,4,6] v0) => ({new}) {{ {' '.join(self.lines)} }}"
        built = model(text, self.opset, ir=8, **self.constants)
        (self.arrays[new],) = run(built, v0=self.arrays["v0"])
        return built


@pytest.mark.parametrize("seed", range(200))
def test_rows_of_a_random_graph_stay_apart(seed):
    program = Program(seed)
    original = [program.grow() for _ in range(7)][-1]
    x = floats(3, 4, 6, seed=seed).astype(program.dtype)
    result = sw.reshape(original, batch=True, verify=False)
    axis = result.report.outputs[0].batch_axes["batch"]
    expected = np.concatenate([run(original, v0=row[None])[0] for row in x], axis)
    (actual,), tolerance = run(result, v0=x), 2e-2 if program.dtype == np.float16 else 1e-5
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
