"""Models in a short notation, and the check that a rewrite keeps their results."""

import re

import numpy as np
import onnx
from support import assert_alike, floats, model, ops, run

import shapewright as sw

END = 2**63 - 1
SIZES = [{"a": 2, "b": 3, "h": 6, "w": 4}, {"a": 1, "b": 5, "h": 4, "w": 10}]


def written(shape, body, opset):
    """`W[2,3]` is a random weight, `P[2]` a positive one, `I[1,2]` integers, `S[1]` and `F[0.5]` scalars."""
    arrays = {}

    def constant(match):
        kind, numbers, name = match[1], eval(f"[{match[2]}]"), f"k{len(arrays)}"
        if kind in "WP":
            weight = floats(*numbers, seed=len(arrays))
            arrays[name] = weight if kind == "W" else np.abs(weight) + 0.5
        else:
            array = np.array(numbers, np.float32 if kind == "F" else np.int64)
            arrays[name] = array if kind == "I" else array.reshape(())
        return name

    body = re.sub(r"\b([WPIFS])\[(.*?)\]", constant, body)
    return model(f"(float[{shape}] x) => (float[] y) {{ {body} }}", opset, **arrays)


def check(shape, body, expected, opset=18):
    original = written(shape, body, opset)
    small = sw.simplify(original, verify=False).to_proto()
    onnx.checker.check_model(small, full_check=True)
    for sizes in SIZES:
        x = floats(*eval(f"[{shape}]", dict(sizes)))
        assert_alike(run(small, x=x)[0], run(original, x=x)[0], atol=1e-4, rtol=1e-4)
    assert expected is None or " ".join(ops(small)) == expected
    assert sw.simplify(small, verify=False).to_proto().graph.node == small.graph.node
    return small
