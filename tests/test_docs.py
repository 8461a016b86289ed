"""The commands and the code in the docs run as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from shapewright.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs" / "interface.md", *sorted((ROOT / "docs" / "how-to").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    for sign, package in ("import torch", "torch"), (".tflite", "ai_edge_litert"):
        if any(sign in text for _, text in blocks):
            pytest.importorskip(package)
    names = {}
    for language, text in blocks:
        if language == "python":
            exec(text, names)
            continue
        for command in re.findall(r"shapewright ([^&\n]+)", text.replace("\\\n", " ")):
            words = shlex.split(command)
            assert main(words) == 0, command
            if "-o" in words:
                assert list(Path().glob(re.sub(r"\{.*?\}", "*", words[words.index("-o") + 1])))


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
