"""Timings as Markdown."""

from __future__ import annotations

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import features
from cases import CASES, RESHAPES
from timing import MEMORY, Timing

Results = dict[tuple[str, str, str], Timing]
"""By job, input and tool."""

PEERS = {
    "infer": ("symbolic_shape_infer", "onnx-shape-inference"),
    "simplify": ("onnxsim", "onnxslim", "onnxscript"),
    "pin": ("onnxsim", "onnxslim"),
}
_PACKAGES = "shapewright numpy onnx onnxruntime onnxsim onnxslim onnxscript"
_PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
_MB = 10**6


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 10 else 1}f}"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{_number(seconds)} s"
    return f"{_number(seconds * 1e3)} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.2f} µs"


def table(head: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    lines.insert(1, "|---" + "|--:" * (len(head) - 1) + "|")
    return "\n".join(lines)


def setting(packages: str) -> str:
    """Returns the machine, and the versions of the usual packages and of `packages`."""
    processor, versions = platform.processor() or platform.machine(), []
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    for package in f"{_PACKAGES} {packages}".split():
        with suppress(PackageNotFoundError):
            versions.append(f"{package} {version(package)}")
    machine = f"{processor}, {os.cpu_count()} cores, {MEMORY / 2**30:.0f} GiB, {platform.system()}"
    return f"Measured on {machine}, Python {platform.python_version()}.\n{', '.join(versions)}."


def update(script: str, text: str) -> None:
    """Replaces the part of docs/benchmarks.md that `script` writes."""
    old, mark = _PAGE.read_text(encoding="utf-8"), f"<!-- written by benchmarks/{script} --update -->"
    start = old.index(mark) + len(mark)
    _PAGE.write_text(
        f"{old[:start]}\n\n{text}\n\n{old[old.index('<!-- end -->', start) :]}", encoding="utf-8"
    )


def _cell(timing: Timing | None, whole: bool) -> str:
    if timing is None or timing.failure:
        return timing.failure if timing else ""
    time = f"over {duration(timing.seconds(whole))}" if timing.is_cut_off else duration(timing.seconds(whole))
    return f"{time}, {timing.peak / _MB:,.0f} MB" if whole else time


def summary(timing: Timing) -> str:
    return f"{_cell(timing, False):16}{_cell(timing, True)}"


def _is_timed(*timings: Timing | None) -> bool:
    return all(timing and not timing.failure and not timing.is_cut_off for timing in timings)


def _ratio(top: Timing | None, bottom: Timing | None, whole: bool = False) -> str:
    if top is None or top.failure or not _is_timed(bottom):
        return ""
    ratio = f"{_number(top.seconds(whole) / bottom.seconds(whole))}x"
    return f"over {ratio}" if top.is_cut_off else ratio


class _Page:
    def __init__(self, results: Results) -> None:
        self._results = results
        self.blocks: list[str] = []

    def _ours(self, job: str) -> dict[str, Timing]:
        found = {name: self._results.get((job, name, "shapewright")) for name in CASES}
        return {name: timing for name, timing in found.items() if timing}

    def _fastest(self, job: str, name: str, whole: bool) -> tuple[str, Timing | None]:
        peers = {
            tool: timing
            for (own_job, own_name, tool), timing in self._results.items()
            if (own_job, own_name) == (job, name) and tool != "shapewright" and not timing.failure
        }
        return min(peers.items(), key=lambda peer: peer[1].seconds(whole), default=("", None))

    def _table(self, title: str, head: list[str], rows: list[list[str]]) -> None:
        if rows:
            self.blocks += f"### {title}", table(head, rows)

    def beside_peers(self, job: str, whole: bool) -> None:
        rows = []
        for name, ours in self._ours(job).items():
            cells = [_cell(self._results.get((job, name, peer)), whole) for peer in PEERS[job]]
            speedup = _ratio(self._fastest(job, name, whole)[1], ours, whole)
            rows.append([CASES[name].title, _cell(ours, whole), *cells, speedup])
        title = f"{job}, {'as a command' if whole else 'in process'}"
        self._table(title, ["Input", "shapewright", *PEERS[job], "Speed-up"], rows)

    def beside_infer(self, job: str, title: str, infer_job: str) -> None:
        rows = []
        for name, ours in self._ours(job).items():
            ratio = _ratio(ours, self._ours(infer_job).get(name))
            rows.append([CASES[name].title, _cell(ours, True), _cell(ours, False), ratio])
        self._table(title, ["Input", "Command", "In process", "Over `infer` of that file"], rows)

    def verifying(self) -> None:
        rows = []
        for job in "simplify", "batch":
            for name, verified in self._ours(f"verified {job}").items():
                peer, share = self._results.get((job, name, "onnxsim")), ""
                if peer and not peer.failure and _is_timed(verified):
                    share = f"{'under ' if peer.is_cut_off else ''}{verified.cpu / peer.cpu:.2f}"
                cells = _cell(verified, True), _cell(verified, False), duration(verified.in_runtime), share
                rows.append([f"{job}, {CASES[name].title}", *cells])
        head = [
            "Job",
            "Command",
            "In process",
            "Of that in onnxruntime",
            "CPU time over unverified onnxsim's",
        ]
        self._table("With verification", head, rows)

    def features(self) -> None:
        rows = []
        for job, title in features.TITLES.items():
            for name, ours in self._ours(job).items():
                tool, peer = self._fastest(job, name, whole=True)
                verified = self._results.get((f"verified {job}", name, "shapewright"))
                own = _cell(ours, False), _cell(ours, True), _cell(verified, True)
                beside = f"{tool}: {_cell(peer, True)}" if peer else ""
                rows.append([f"{title}, {CASES[name].title}", *own, beside, _ratio(peer, ours, whole=True)])
        head = ["Job", "In process", "Command", "Verified command", "Fastest peer's command", "Speed-up"]
        self._table("Other options", head, rows)

    def others(self) -> None:
        rows, find = [], self._results.get
        if shown := find(("help", "", "shapewright")):
            rows.append(["`shapewright --help`", duration(shown.command)])
        if traced := find(("trace", "", "library")):
            rows.append(["`trace` of a 12-layer transformer, in process", _cell(traced, False)])
            rows.append(["The same as a script", _cell(traced, True)])
        dialect, numpy = (find((f"{kind}_reshape", "", "library")) for kind in ("dialect", "numpy"))
        if _is_timed(dialect, numpy):
            each = f"{duration(dialect.call / RESHAPES)}, {_ratio(dialect, numpy)} `numpy.reshape`"
            rows.append(["A repeated dialect reshape", each])
        self._table("Other jobs", ["Job", "Time"], rows)


def page(results: Results) -> str:
    made = _Page(results)
    for job in PEERS:
        made.beside_peers(job, whole=False)
        made.beside_peers(job, whole=True)
    made.verifying()
    made.beside_infer("batch", "Freeing the batch of a pinned copy", "infer baked")
    made.beside_infer("lengths", "Freeing the batch and the lengths", "infer baked")
    made.beside_infer("explain", "explain", "infer")
    made.beside_infer("page", "explain, with its page", "infer")
    made.features()
    made.others()
    return "\n\n".join([setting("onnx-shape-inference"), *made.blocks])
