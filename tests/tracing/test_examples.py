"""The examples and the docs' code run, and their models are right at sizes that they were not traced at."""

import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import floats, ops, run

ROOT = Path(__file__).parents[2]


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


CASES = {
    "classifier": ("classify", [floats(batch, 3, 8, 8) for batch in (1, 3, 17)]),
    "attention": ("attend", [floats(batch, seq, 32) for batch, seq in [(1, 1), (3, 8), (4, 33)]]),
    "patches": ("patchify", [pixels(2, 16, 16, 3), pixels(1, 50, 7, 3), pixels(3, 96, 81, 3)]),
    "yolo": ("decode", [floats(2, 27, 1, 1), floats(1, 27, 20, 12), floats(3, 27, 9, 9)]),
}


@pytest.mark.parametrize("name", CASES)
def test_example_is_right_at_three_other_sizes(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = runpy.run_path(str(ROOT / "examples" / "numpy" / f"{name}.py"), run_name="__main__")
    path, (function, arrays) = tmp_path / f"{name}.onnx", CASES[name]

    onnx.checker.check_model(path, full_check=True)
    assert scope["result"].conditions == []
    for array in arrays:
        wanted = scope[function](array)
        outputs = run(path, **{onnx.load(path).graph.input[0].name: array})
        for pair in zip(outputs, wanted.values() if isinstance(wanted, dict) else [wanted], strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4, strict=True)


def test_the_classifier_needs_no_shape_arithmetic():
    result = runpy.run_path(str(ROOT / "examples" / "numpy" / "classifier.py"))["export"]()

    assert ops(result) == ["Reshape", "Gemm", "Relu", "Gemm", "Softmax", "ArgMax"]


@pytest.mark.parametrize("page", ["trace.md", "how-to/export-numpy.md"])
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
    scope = {"__name__": "page"}

    for block in blocks:
        exec(block, scope)

    assert scope["result"].report.verification.complete
