"""Closed, full and odd streams end in no traceback."""

import os
import subprocess
import sys

import onnx
import pytest
from support import floats, model, run

from shapewright.cli import main

COMMAND = [sys.executable, "-m", "shapewright"]
posix_only = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a shell and /dev")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model("(float[b,4] x) => (float[b,4] y) { y = Neg(x) }"), "m.onnx")


@posix_only
@pytest.mark.parametrize("redirect, status", [(">&-", 0), ("2>&-", 0), (">/dev/full", 2)])
def test_a_stream_that_cannot_be_written(redirect, status):
    done = subprocess.run(
        ["sh", "-c", f'"$@" {redirect}', "sh", *COMMAND, "infer", "m.onnx"], capture_output=True
    )
    assert done.returncode == status and b"Traceback" not in done.stderr


@posix_only
def test_a_model_goes_down_a_pipe_without_its_summary():
    done = subprocess.run([*COMMAND, "infer", "m.onnx", "-o", "/dev/stdout"], capture_output=True)
    assert (run(onnx.load_from_string(done.stdout), x=floats(2, 4))[0] == -floats(2, 4)).all()
    assert b"exact shapes" in done.stderr


def test_a_terminal_that_has_no_size(monkeypatch):
    """On Windows, NUL says that it is a terminal."""
    with open(os.devnull, "w") as null:
        null.isatty = lambda: True
        monkeypatch.setattr(sys, "stderr", null)
        assert main(["infer", "m.onnx", "-o", "out.onnx"]) == 0


def test_false_is_no_name_for_the_batch():
    assert main(["reshape", "m.onnx", "--batch", "False", "-o", "out.onnx"]) == 2


def test_an_openvino_file_is_named_as_one(tmp_path, capsys):
    (tmp_path / "m.xml").write_text('<?xml version="1.0"?>\n<net name="m" version="11">\n</net>\n')
    assert main(["infer", "m.xml"]) == 2 and "OpenVINO" in capsys.readouterr().err
