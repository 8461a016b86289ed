"""Times the models that each tool writes, in onnxruntime with its optimiser on."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import files
import numpy as np
import onnxruntime
import tables
import tools
from cases import CASES, WORK, dynamic_file

import shapewright as sw

_INPUTS = ("tiny", "ppocr", "minilm", "decoder")
_SECONDS = 3.0


def _session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _best_times(paths: dict[str, Path], shapes: dict[str, list[int | str]]) -> dict[str, float]:
    """Returns each model's shortest run. They take turns, so that all meet the same noise."""
    sessions = {name: _session(path) for name, path in paths.items()}
    ports, random = next(iter(sessions.values())).get_inputs(), np.random.default_rng(0)
    feeds = {
        port.name: random.random(shapes[port.name], np.float32)
        if port.type == "tensor(float)"
        else np.ones(shapes[port.name], np.int64)
        for port in ports
    }
    best, end = dict.fromkeys(sessions, float("inf")), time.perf_counter() + _SECONDS
    while time.perf_counter() < end:
        for name, session in sessions.items():
            start = time.perf_counter()
            session.run(None, feeds)
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def _row(work: Path, name: str, folder: Path) -> list[str]:
    case, source = CASES[name], dynamic_file(work, name)
    paths = {"source": source} | {tool: folder / f"{tool}.onnx" for tool in ("ours", "onnxsim", "onnxslim")}
    sw.simplify(source, verify=False).save(paths["ours"])
    for peer in "onnxsim", "onnxslim":
        task = SimpleNamespace(job="simplify", source=str(source), target=str(paths[peer]), shapes=None)
        tools.TOOLS[peer](task)()
    paths["pinned"] = folder / "pinned.onnx"
    sw.reshape(source, case.pinned, verify=False).save(paths["pinned"])
    if case.is_baked:
        paths["freed"] = folder / "freed.onnx"
        sw.reshape(paths["pinned"], case.free, verify=False).save(paths["freed"])
    best = _best_times(paths, case.pinned)
    ratios = [
        f"{best[key] / best['source']:.2f}" if key in best else ""
        for key in ("ours", "onnxsim", "onnxslim", "pinned", "freed")
    ]
    return [case.title, tables.duration(best["source"]), *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=WORK, metavar="FOLDER", help="keeps the inputs")
    parser.add_argument("--update", action="store_true", help="also replace the table in docs/benchmarks.md")
    arguments, rows = parser.parse_args(), []
    for name in _INPUTS:
        files.prepare(arguments.work, name)
        with tempfile.TemporaryDirectory() as folder:
            rows.append(_row(arguments.work, name, Path(folder)))
        print(*rows[-1], file=sys.stderr)
    text = tables.table(
        ["Input", "Source", "`simplify`", "onnxsim", "onnxslim", "Pinned", "Pinned, then freed"], rows
    )
    print(text)
    if arguments.update:
        tables.update("latency.py", text)


if __name__ == "__main__":
    main()
