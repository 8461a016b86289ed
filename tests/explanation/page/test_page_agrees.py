"""The page says what the command line says, at seeded sizes."""

import random
from functools import cache

import pytest

import shapewright as sw

pytest.importorskip("selenium")

READ_PAGE = """
const all = (selector, read = (e) => e.textContent, within = document) =>
  [...within.querySelectorAll(selector)].map(read);
return arguments[0].map((sizes) => {
  for (const input of document.querySelectorAll("[data-dim]")) {
    input.value = sizes[input.dataset.dim] ?? input.value;
    input.dispatchEvent(new Event("input"));
  }
  return {
    kind: all(".card", (e) => e.classList[1])[0],
    node: all(".headline .failing-node")[0] ?? null,
    branches: all(".dead-side", (e) => all("b, .failing-node", undefined, e)),
    nearest: Object.fromEntries(
      all(".nearest", (e) => [all(".name", undefined, e)[0], all(".size", undefined, e).map(Number)])),
    closest: all(".closest")[0] ?? null,
    command: all(".command").find((text) => text.includes(".pinned")) ?? null,
    outputs: all("#outputs .entry", (e) => all(".chip", undefined, e).filter((text) => text !== "scalar")),
    costs: all(".number", (e) => e.title).slice(1),
  };
});
"""


@cache
def explained(source, sizes):
    """Kept for the second browser."""
    return sw.explain(source, dims=dict(sizes)).to_dict()


def on_the_command_line(source, sizes):
    said = explained(source, tuple(sizes.items()))
    own = said["size"]
    last = own["after_reshape"] or own
    shown = own if own["works"] else last
    kind = "partly" if own["branches"] else "works"
    kind = "fails" if not shown["works"] else "reshape" if own["after_reshape"] else kind
    changes = [f"{name}={size}" for name, size in (last["closest"] or {}).items() if size != sizes[name]]
    has_advice = kind == "fails" or shown["branches"]
    found = {
        "kind": kind,
        "node": shown["failure"] and shown["failure"]["node"],
        "branches": [[branch["branch"], branch["failure"]["node"]] for branch in shown["branches"]],
        "nearest": last["nearest"] if has_advice else {},
        "closest": f"Use {', '.join(changes)}" if changes and has_advice else None,
        "command": next((step["command"] for step in said["next"] if step["pins"]), None),
    }
    if shown["works"] and None not in shown["outputs"].values():
        shapes = list(shown["outputs"].values())[:12]
        found["outputs"] = [[str(dim) if isinstance(dim, int) else "?" for dim in shape] for shape in shapes]
        found["costs"] = [
            str(said["costs"][key]["value"]) for key in ("multiply_adds", "peak_activation_bytes")
        ]
    return found


def disagreements(page, source, count, largest):
    """Each dim keeps its size, or takes a small one, 0 among them, or any up to `largest`."""
    fields = {name: int(size) for name, size in page.each("[data-dim]", "[e.dataset.dim, e.value]") if size}
    draw = random.Random(0)
    rounds = [
        {
            name: draw.choice([size, draw.randrange(10), *draw.sample(range(largest), 2)])
            for name, size in fields.items()
        }
        for _ in range(count)
    ]
    rounds = [sizes for sizes in rounds if sizes != fields]
    found, kinds = [], set()
    for sizes, seen in zip(rounds, page.script(READ_PAGE, rounds), strict=True):
        said = on_the_command_line(source, sizes)
        kinds.add(said["kind"])
        found += [(sizes, key, seen[key], said[key]) for key in said if seen[key] != said[key]]
    return found, kinds


@pytest.mark.parametrize(
    "name, largest, kinds",
    [
        ("pyramid", 70, {"works", "fails"}),
        ("static_pyramid", 70, {"reshape", "fails"}),
        ("attention", 20, {"reshape"}),
        ("embedder", 30, {"works", "fails"}),
        ("decoder", 40, {"works", "fails"}),
        ("voice", 24, {"works", "partly", "fails"}),
        ("forked", 20, {"works", "fails"}),
        ("joined", 7, {"works", "partly", "fails"}),
        ("looped", 16, {"works", "fails"}),
    ],
)
def test_page_agrees_with_the_command_line(opened, request, name, largest, kinds):
    source = request.getfixturevalue(name).SerializeToString()
    found, seen = disagreements(opened(source), source, 12 if name == "decoder" else 30, largest)
    assert found == [] and seen >= kinds
