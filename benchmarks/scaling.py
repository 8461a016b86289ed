"""Times each job on generated models with ten times the nodes, the inputs or the dims."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import generated
import tables
import tools
from cases import GRAPH_WIDTH

import shapewright as sw

_REPEATS = 3
_WRITERS: dict[str, tuple[int, Callable[[Path, int], None]]] = {
    "Nodes, from 5,000": (5000, generated.write_transformer),
    "Inputs, from 100": (100, lambda path, count: generated.write_wide(path, count, own_lengths=False)),
    "Dims, from 100": (100, lambda path, count: generated.write_wide(path, count, own_lengths=True)),
}
_JOBS = {
    "infer": {"job": "infer"},
    "simplify": {"job": "simplify"},
    "simplify, verified": {"job": "simplify", "verify": True},
    "pin": {"job": "pin"},
    "batch": {"job": "batch"},
    "batch, verified": {"job": "batch", "verify": True},
    "lengths": {"job": "lengths"},
    "explain": {"job": "explain"},
    "explain, with its page": {"job": "explain", "page": True},
}


def _calls(folder: Path, write: Callable[[Path, int], None], count: int) -> dict[str, tools.Call]:
    """Returns each job on a model of that size."""
    dynamic, baked = folder / f"dynamic{count}.onnx", folder / f"baked{count}.onnx"
    write(dynamic, count)
    shapes = sw.infer(dynamic).shapes
    free = {name: list(map(str, shapes[name][:2])) + [GRAPH_WIDTH] for name in shapes if name.startswith("x")}
    pinned = {name: [1, 37, GRAPH_WIDTH] for name in free}
    sw.reshape(dynamic, pinned, verify=False).save(baked)
    calls = {}
    for title, settings in _JOBS.items():
        task = SimpleNamespace(**{"verify": False, "page": False, "options": None} | settings)
        task.source = str(baked if task.job in ("batch", "lengths") else dynamic)
        task.shapes = {"pin": pinned, "lengths": free}.get(task.job)
        task.target = str(folder / ("page.html" if task.page else "out.onnx"))
        calls[title] = tools.shapewright(task)
    return calls


def _cpu_time(call: tools.Call) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def _growth(small: tools.Call, large: tools.Call) -> str:
    rounds = [(_cpu_time(small), _cpu_time(large)) for _ in range(_REPEATS)]
    least_small, least_large = map(min, zip(*rounds))
    return f"{least_large / least_small:.1f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="also replace the table in docs/benchmarks.md")
    arguments, rows = parser.parse_args(), {title: [title] for title in _JOBS}
    for heading, (count, write) in _WRITERS.items():
        with tempfile.TemporaryDirectory() as folder:
            small, large = (_calls(Path(folder), write, size) for size in (count, 10 * count))
            for title, row in rows.items():
                row.append(_growth(small[title], large[title]))
                print(heading, title, row[-1], file=sys.stderr)
    text = tables.table(["Job", *_WRITERS], list(rows.values()))
    print(text)
    if arguments.update:
        tables.update("scaling.py", text)


if __name__ == "__main__":
    main()
