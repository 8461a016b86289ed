"""Imports run one way through the layers."""

import ast
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src" / "shapewright"
LAYERS = """errors dims dialects graph onnx_file ops inference builder simplifier verification
    retargeting,tracing deployment decoders,tflite exporting report explanation api cli"""
LEVELS = {name: level for level, names in enumerate(LAYERS.split()) for name in names.split(",")}


def imported_layers(path):
    package = ("shapewright", *path.relative_to(SOURCE).parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            names = [[*base, *module, alias.name] for alias in node.names]
        yield from (name[1] for name in names if name[0] == "shapewright" and name[1:2] and name[1] in LEVELS)


def test_each_layer_imports_only_from_earlier_ones():
    upward = []
    for path in SOURCE.rglob("*.py"):
        own = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        if not own.startswith("__"):
            later = [name for name in imported_layers(path) if name != own and LEVELS[name] >= LEVELS[own]]
            upward += [f"{path.relative_to(SOURCE)} imports {name}" for name in later]
    assert upward == []
