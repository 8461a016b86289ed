"""The command's exit status, its JSON and its file."""

import json
import os
from pathlib import Path

import onnx
import pytest

import shapewright as sw
from shapewright.cli import main


def test_failing_size_is_an_answer_and_json_has_the_same_facts(pyramid, saved, capsys):
    path = saved(pyramid)

    assert main(["explain", path, "--dim", "height=33", "--json"]) == 0

    printed = json.loads(capsys.readouterr().out)
    assert printed == {**sw.explain(path, dims={"height": 33}).to_dict(), "output": None}
    assert printed["size"]["works"] is False


@pytest.mark.parametrize(
    "words, message",
    [
        (["--dim", "hieght=3"], 'did you mean "height"'),
        (["--input", "x:1,3,8"], "has 4 dims"),
        (["--dim", "height=8", "--dim", "p2o.DynamicDimension.1=16"], "two different sizes"),
        (["--html", "no/such/folder/page.html"], "create the folder"),
        (["--html", "."], "not a regular file"),
    ],
)
def test_wrong_call_says_why_and_writes_nothing(
    pyramid, saved, tmp_path, monkeypatch, capsys, words, message
):
    monkeypatch.chdir(tmp_path)

    assert main(["explain", saved(pyramid), "--html", "page.html", *words]) == 2

    assert message in capsys.readouterr().err
    assert os.listdir() == ["model.onnx"]


@pytest.mark.parametrize("target", ["model.bin", "weights", "link.html", "other.onnx", "other.tflite"])
def test_page_never_replaces_a_model(pyramid, tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    onnx.save(pyramid, "other.onnx")
    onnx.save(
        pyramid, "model.bin", "protobuf", save_as_external_data=True, location="weights", size_threshold=99
    )
    Path("link.html").symlink_to("model.bin")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    assert main(["explain", "model.bin", "--html", target]) == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_page_replaces_an_older_page(pyramid, saved, tmp_path):
    path, page = saved(pyramid), tmp_path / "page.html"
    page.write_text("old")

    assert main(["explain", path, "--html", str(page)]) == 0
    assert page.read_text(encoding="utf-8") == sw.explain(path).to_html()


def test_notebook_shows_the_summary_as_text(attention, renamed):
    shown = sw.explain(renamed(attention, {"x": "<img src=x>"}))._repr_html_()
    assert "&lt;img src=x&gt;" in shown and "<img" not in shown and "multiply-adds" in shown
