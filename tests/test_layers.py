"""Imports run one way through the layers."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

from shapewright.ops import PROPERTIES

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


ANALYSES = ["inference", "retargeting", "verification", "explanation", "deployment", "decoders", "exporting"]


def op_names_in(node):
    """The names of ops that one literal lists."""
    if isinstance(node, ast.Dict):
        items = [*node.keys, *[key.elts[0] for key in node.keys if isinstance(key, ast.Tuple) and key.elts]]
    elif isinstance(node, ast.Attribute) and node.attr == "split":
        items = [node.value]
    else:
        items = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else []
    texts = [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]
    return [word for text in texts if set(text.split()) <= PROPERTIES.keys() for word in text.split()]


def reads_part_of_an_op_name(node):
    def is_op(other):
        return isinstance(other, ast.Attribute) and other.attr in ("op", "op_type")

    if isinstance(node, ast.Compare):
        return isinstance(node.ops[0], ast.In | ast.NotIn) and is_op(node.comparators[0])
    return isinstance(node, ast.Attribute) and node.attr in ("startswith", "endswith") and is_op(node.value)


def test_the_analyses_ask_ops_for_their_properties_and_keep_no_lists_of_them():
    found = []
    for path in (path for package in ANALYSES for path in (SOURCE / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if len(op_names_in(node)) > 1 or reads_part_of_an_op_name(node):
                found.append(f"{path.relative_to(SOURCE)}:{node.lineno}")
    assert found == []


def imported_files(path):
    """The files that `path` imports while it loads, or for its annotations."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                named = base / alias.name
                places = [
                    file for stem in (named, base) for file in (stem.with_suffix(".py"), stem / "__init__.py")
                ]
                yield from [place for place in places if place.is_file()][:1]


def test_no_files_import_each_other_in_a_circle():
    paths = [path for path in SOURCE.rglob("*.py") if path != SOURCE / "__init__.py"]
    try:
        TopologicalSorter({path: set(imported_files(path)) - {path} for path in paths}).prepare()
    except CycleError as error:
        pytest.fail(" <- ".join(str(path.relative_to(SOURCE)) for path in error.args[1]))
