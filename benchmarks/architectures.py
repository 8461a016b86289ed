"""Counts how many library architectures each tool gives other shapes, judged by PyTorch at those shapes."""

from __future__ import annotations

import argparse
import logging
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import tables
import torch
from library import ARCHITECTURES, Architecture, Sizes

import shapewright as sw

Maker = Callable[[Sizes], Path]
"""Gives the file that a tool offers for some sizes."""
VERDICTS = ("right", "bounded", "refused", "fails", "wrong")


class Trial:
    """One architecture, with its static export."""

    def __init__(self, architecture: Architecture, folder: Path) -> None:
        self.architecture, self.module, self.target = architecture, architecture.build(), folder / "out.onnx"
        self.example, self.static = architecture.example(architecture.sizes[0]), folder / "static.onnx"
        self.limits: list[Any] = []
        self._export(self.static, dynamo=False)

    def _export(self, path: Path, **options: object) -> None:
        torch.onnx.export(self.module, (self.example,), path, input_names=["x"], verbose=False, **options)

    def _saved(self, result: sw.Result) -> Maker:
        result.save(self.target)
        self.limits = result.conditions
        return lambda _: self.target

    def shapewright(self, free: list[str]) -> Maker:
        return self._saved(sw.reshape(self.static, {"x": self.architecture.shape(free=free)}))

    def onnxsim(self, _: list[str]) -> Maker:
        from onnxsim import simplify

        def make(sizes: Sizes) -> Path:
            shapes = {"x": self.architecture.shape(sizes)}
            onnx.save(simplify(self._unannotated(), overwrite_input_shapes=shapes)[0], self.target)
            return self.target

        return make

    def onnxslim(self, _: list[str]) -> Maker:
        from onnxslim import slim

        def make(sizes: Sizes) -> Path:
            shape = ",".join(map(str, self.architecture.shape(sizes)))
            onnx.save(slim(self._unannotated(), input_shapes=[f"x:{shape}"]), self.target)
            return self.target

        return make

    def _unannotated(self) -> onnx.ModelProto:
        """The old shapes of the outputs would only stand in a peer's way."""
        model = onnx.load(self.static)
        for output in model.graph.output:
            for dim in output.type.tensor_type.shape.dim:
                dim.Clear()
        return model

    def export(self, free: list[str]) -> Maker:
        return self._saved(
            sw.export(self.module, self.example, inputs={"x": self.architecture.shape(free=free)})
        )

    def torchscript(self, free: list[str]) -> Maker:
        self._export(self.target, dynamo=False, dynamic_axes={"x": self._axes(free)})
        return lambda _: self.target

    def dynamo(self, free: list[str]) -> Maker:
        axes = dict.fromkeys(self._axes(free), torch.export.Dim.AUTO)
        self._export(self.target, dynamo=True, dynamic_shapes=(axes,))
        return lambda _: self.target

    def _axes(self, free: list[str]) -> dict[int, str]:
        return {axis: dim for axis, dim in enumerate(self.architecture.dims) if dim in free}

    def verdict(self, tool: str, samples: list[Sizes]) -> tuple[str, float]:
        """Returns the worst verdict over `samples`, and the CPU time that the tool took before them."""
        baked, start, self.limits = self.architecture.sizes[0], time.process_time(), []
        free = [name for name in baked if any(sizes[name] != baked[name] for sizes in samples)]
        try:
            make = getattr(self, tool)(free)
        except Exception as error:
            print(f"  {tool}: {' '.join(str(error).split())[:200]}", file=sys.stderr)
            return "refused" if isinstance(error, sw.Refusal) else "fails", time.process_time() - start
        seconds = time.process_time() - start
        return max((self._at(make, sizes) for sizes in samples), key=VERDICTS.index), seconds

    def _at(self, make: Maker, sizes: Sizes) -> str:
        x = self.architecture.example(sizes)
        with torch.no_grad():
            expected = self.module(x).numpy()
        try:
            actual = onnxruntime.InferenceSession(make(sizes)).run(None, {"x": x.numpy()})[0]
        except Exception:
            return "fails" if all(condition.holds(sizes) for condition in self.limits) else "bounded"
        tolerance = 1e-3 * np.abs(expected).max()
        return (
            "right"
            if actual.shape == expected.shape and np.allclose(actual, expected, 0, tolerance)
            else "wrong"
        )


def _jobs(architecture: Architecture) -> Iterator[tuple[str, tuple[str, ...], list[Sizes]]]:
    baked, *others = architecture.sizes
    yield "Another batch", ("shapewright", "onnxsim", "onnxslim"), [baked | {"batch": 3}]
    yield "Other lengths", ("shapewright", "onnxsim", "onnxslim"), others
    yield "Dynamic export", ("export", "torchscript", "dynamo"), others


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the architectures with this in their name"
    )
    parser.add_argument("--no-peers", action="store_true", help="try shapewright alone")
    parser.add_argument("--update", action="store_true", help="also replace the table in docs/benchmarks.md")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(4)
    found: dict[tuple[str, str], list[tuple[str, float]]] = defaultdict(list)
    for name, architecture in ARCHITECTURES.items():
        if arguments.only not in name:
            continue
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(architecture, Path(folder))
            for job, tools, samples in _jobs(architecture):
                for tool in tools[:1] if arguments.no_peers else tools:
                    found[job, tool].append(trial.verdict(tool, samples))
                    print(f"{name:24}{job:16}{tool:13}{found[job, tool][-1][0]}", file=sys.stderr)
    rows = []
    for (job, tool), outcomes in found.items():
        counts = Counter(verdict for verdict, _ in outcomes)
        seconds = statistics.median(seconds for _, seconds in outcomes)
        shown = tables.duration(seconds) if job == "Dynamic export" else ""
        rows.append(
            [job, "`sw.export`" if tool == "export" else tool, *[str(counts[v]) for v in VERDICTS], shown]
        )
    text = tables.table(["Job", "Tool", *map(str.capitalize, VERDICTS), "Median CPU time"], rows)
    print(text)
    if arguments.update:
        tables.update("architectures.py", f"{tables.setting('torch timm transformers')}\n\n{text}")


if __name__ == "__main__":
    main()
