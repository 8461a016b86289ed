"""Each rewrite has a name, by which it or its family is left out."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import floats, model, ops

import shapewright as sw
from shapewright.simplifier import FAMILIES

SOURCE = model(
    """(float[1,2,4,4] x) => (float[1,2,4,4] y) {
        w = Neg(weight)  c = Conv(x, w)  m = Mul(c, scale)  t = Transpose<perm=[0,2,3,1]>(m)
        a = Sin(t)  b = Sin(t)  s = Add(a, b)  r = Add(s, t)  y = Transpose<perm=[0,3,1,2]>(r) }""",
    weight=floats(2, 2, 1, 1), scale=np.float32(3),
)  # fmt: skip


@pytest.mark.parametrize(
    ("skip", "expected"),
    [
        ([], "Conv Sin Add Add"),
        ("fold-into-layer", "Conv Mul Sin Add Add"),
        (["weights"], "Conv Mul Sin Add Add"),
        ("constants", "Neg Conv Mul Sin Add Add"),
        ("duplicates, weights", "Conv Mul Sin Sin Add Add"),
        ("sink-transposes", "Conv Transpose Sin Add Add Transpose"),
        ("layout", "Conv Transpose Sin Add Add Transpose"),
    ],
)
def test_a_skipped_rewrite_is_left_out(skip, expected):
    assert " ".join(ops(sw.simplify(SOURCE, skip=skip, verify=False))) == expected


def test_a_wrong_name_gets_the_nearest():
    with pytest.raises(sw.UsageError, match='did you mean "fold-into-layer"'):
        sw.simplify(SOURCE, skip="fold_into_layers")


def test_the_manual_names_every_rewrite_in_its_family():
    page = (Path(__file__).parents[2] / "docs" / "simplify.md").read_text(encoding="utf-8")
    for family, names in FAMILIES.items():
        section = re.search(rf"^### `{family}`\n(.*?)^#", page, re.MULTILINE | re.DOTALL)
        assert section and set(re.findall(r"^\| `([a-z-]+)` \|", section[1], re.MULTILINE)) == set(names)
