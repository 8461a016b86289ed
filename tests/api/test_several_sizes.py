"""One call makes a model for each of several sizes, and they share their weights."""

import json
import pickle
from pathlib import Path

import onnx
import pytest
from numpy.testing import assert_allclose
from support import floats, model, run

import shapewright as sw
from shapewright.cli import main

W, SCALE = floats(64, 64), floats(64, seed=1)
SOURCE = model("(float[b,n,64] x) => (y) { p = MatMul(x, w)  y = Mul(p, scale) }", w=W, scale=SCALE)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(SOURCE, "m.onnx")


def assert_right(path, b, n):
    assert [dim.dim_value for dim in onnx.load(path).graph.input[0].type.tensor_type.shape.dim] == [b, n, 64]
    x = floats(b, n, 64)
    assert_allclose(run(path, x=x)[0], x @ W * SCALE, atol=1e-4)


def written():
    return sorted(path.name for path in Path().iterdir() if path.name != "m.onnx")


@pytest.mark.parametrize(
    "dims", ["--dim b=1,2 --dim n=3,5", "--dim b=1,2,n=3,5", "--dim b=[1,2] --dim n=3,5,"]
)
def test_lists_pair_up_and_each_weight_is_stored_once(dims):
    for _ in range(2):  # the second call replaces the files of the first
        assert main(["reshape", "m.onnx", *dims.split(), "-o", "out-{b}x{n}.onnx"]) == 0
        assert written() == ["out-1x3.onnx", "out-2x5.onnx", "outx.onnx.data"]
    assert_right("out-1x3.onnx", 1, 3)
    assert_right("out-2x5.onnx", 2, 5)
    assert Path("outx.onnx.data").stat().st_size == W.nbytes


def test_a_later_call_with_other_sizes_leaves_the_first_models_whole():
    sw.reshape("m.onnx", dims={"b": 1, "n": [3, 5]}).save("out-{n}.onnx")
    sw.reshape("m.onnx", dims={"b": 1, "n": [5, 7]}).save("out-{n}.onnx")
    for n in 3, 5, 7:
        assert_right(f"out-{n}.onnx", 1, n)


def test_results_can_be_indexed_and_pickled():
    results = pickle.loads(pickle.dumps(sw.reshape(SOURCE, dims={"b": 2, "n": range(1, 4)})))
    assert [result.shapes["y"] for result in results] == [(2, n, 64) for n in (1, 2, 3)]
    assert results.sizes[2] == {"b": 2, "n": 3}
    with pytest.raises(sw.UsageError, match=r"results\[0\]"):
        results.to_proto()


def test_json_lists_each_model(capsys):
    main(["reshape", "m.onnx", "--dim", "n=3,5", "-o", "{n}.onnx", "--json"])
    assert [one["output"] for one in json.loads(capsys.readouterr().out)["results"]] == ["3.onnx", "5.onnx"]


@pytest.mark.parametrize(
    "words, cause",
    [
        ("--dim n=3,5 -o out.onnx", "model-{n}.onnx"),
        ("--dim n=3,3 -o {n}.onnx", "twice"),
        ("--dim n=3,5 --dim b=1,2,3 -o {n}{b}.onnx", "pair up"),
        ("--dim n=3,5 -o none/{n}.onnx", "create the folder"),
        ("--dim n=3 --cache-output new -o out.onnx", "--cache"),
    ],
)
def test_wrong_calls_write_nothing(words, cause, capsys):
    assert main(["reshape", "m.onnx", *words.split()]) == 2
    assert cause in capsys.readouterr().err and written() == []
