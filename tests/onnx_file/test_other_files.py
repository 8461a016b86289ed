"""Saving destroys no file that the user did not name."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from numpy.testing import assert_allclose
from support import floats, model, run

import shapewright as sw

X = floats(1, 64)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("sub")


def write(path, data, seed):
    """The graph differs with the seed too, so that no graph is right with another's weights."""
    text = "(float[1,64] x) => (float[1,64] y) { p = MatMul(x, w)  y = Add(p, k) }"
    made = model(text, w=floats(64, 64, seed=seed), k=floats(1, seed=seed))
    onnx.save(made, path, save_as_external_data=True, location=data)


def assert_is(path, seed):
    assert_allclose(run(path, x=X)[0], X @ floats(64, 64, seed=seed) + floats(1, seed=seed), atol=1e-4)


@pytest.mark.parametrize("output_exists", [False, True])
@pytest.mark.parametrize("owner, output", [("backup.pb", "out.onnx"), ("parent", "sub/out.onnx")])
def test_the_data_of_another_model_stays(owner, output, output_exists):
    write("new.onnx", "new.bin", 2)
    if output_exists:
        write(output, "out.onnx.data", 1)
        shutil.move(f"{output}.data", "aside")
    write(owner, f"{output}.data", 1)
    sw.infer("new.onnx").save(output)
    assert_is(output, 2)
    assert_is(owner, 1)


def test_a_file_that_only_has_the_name_stays():
    write("new.onnx", "new.bin", 2)
    Path("train.data").write_text("rows")
    sw.infer("new.onnx").save("train")
    assert_is("train", 2)
    assert Path("train.data").read_text() == "rows"


def test_the_second_of_two_writers_waits():
    write("a.onnx", "a.bin", 1)
    write("b.onnx", "b.bin", 2)
    held_between_renames = """if True:
        import itertools, sys, time, shapewright as sw
        result, renames = sw.infer("a.onnx"), itertools.count(1)
        def hold(event, _):
            if event == "os.rename" and next(renames) == 2:
                print(flush=True)
                time.sleep(0.5)
        sys.addaudithook(hold)
        result.save("out.onnx")"""
    second = sw.infer("b.onnx")
    with subprocess.Popen([sys.executable, "-c", held_between_renames], stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        second.save("out.onnx")
    assert_is("out.onnx", 2)


def test_a_name_that_ends_in_a_slash_is_a_folder():
    with pytest.raises(sw.UsageError, match="folder"):
        sw.infer(model("(float[1] x) => (y) { y = Relu(x) }")).save("models/")
    assert not Path("models").exists()
