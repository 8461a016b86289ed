"""Timings as Markdown, each ratio beside its target."""

from __future__ import annotations

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from cases import CASES, RESHAPES
from timing import MEMORY, Timing

Results = dict[tuple[str, str, str], Timing]
"""By job, input and tool."""

PEERS = {
    "infer": ("symbolic_shape_infer", "onnx-shape-inference"),
    "simplify": ("onnxsim", "onnxslim", "onnxscript"),
    "pin": ("onnxsim", "onnxslim"),
}
_PACKAGES = "shapewright numpy onnx onnxruntime onnxsim onnxslim onnxscript onnx-shape-inference"
_PUBLISHED_TARGETS = {"infer": 5, "simplify": 3, "pin": 3}
_MB = 10**6


def _speedup_target(job: str, name: str, whole: bool) -> int:
    if whole:
        return 1 if CASES[name].kind == "tiny" else 2
    return 3 if job == "infer" and CASES[name].kind == "graph" else 2


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 10 else 1}f}"


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{_number(seconds)} s"
    return f"{_number(seconds * 1e3)} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} µs"


def _cell(timing: Timing, whole: bool) -> str:
    time = "over " * timing.is_cut_off + _duration(timing.seconds(whole))
    return timing.failure or (f"{time}, {timing.peak / _MB:,.0f} MB" if whole else time)


def summary(timing: Timing) -> str:
    return f"{_cell(timing, False):16}{_cell(timing, True)}"


def _is_timed(*timings: Timing) -> bool:
    return not any(timing.failure or timing.is_cut_off for timing in timings)


class _Page:
    def __init__(self, results: Results) -> None:
        self._results = results
        self.blocks: list[str] = []
        self.misses: list[str] = []

    def _ours(self, job: str) -> dict[str, Timing]:
        found = {name: self._results.get((job, name, "shapewright")) for name in CASES}
        return {name: timing for name, timing in found.items() if timing}

    def _table(self, title: str, head: list[str], rows: list[list[str]]) -> None:
        if rows:
            lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
            lines.insert(1, "|---" + "|--:" * (len(head) - 1) + "|")
            self.blocks += f"### {title}", "\n".join(lines)

    def _judged(self, shown: str, is_met: bool, what: str, target: str) -> str:
        if not is_met:
            self.misses.append(f"{what}: {shown}, against a target of {target}.")
        return shown if is_met else f"**{shown}**"

    def _at_most(self, ratio: float, target: float, what: str) -> str:
        return self._judged(f"{ratio:.1f}x", ratio <= target, what, f"at most {target}x")

    def _speedup(self, pairs: list[tuple[Timing, Timing]], whole: bool, target: int, what: str) -> list[str]:
        """Of the total time. Each pair is our timing and the fastest peer's."""
        if not pairs:
            return ["", f"{target}x"]
        ours, peers = (sum(timing.seconds(whole) for timing in side) for side in zip(*pairs))
        shown = f"{'over ' * any(peer.is_cut_off for _, peer in pairs)}{_number(peers / ours)}x"
        return [self._judged(shown, peers / ours >= target, what, f"{target}x"), f"{target}x"]

    def beside_peers(self, job: str, whole: bool) -> None:
        title, rows, published = f"{job}, {'as a command' if whole else 'in process'}", [], []
        for name, ours in self._ours(job).items():
            case, peers = CASES[name], [self._results.get((job, name, peer)) for peer in PEERS[job]]
            usable = [peer for peer in peers if peer and not peer.failure and _is_timed(ours)]
            pairs = [(ours, min(usable, key=lambda peer: peer.seconds(whole)))] if usable else []
            published += pairs * (case.kind == "published")
            cells = [_cell(timing, whole) if timing else "" for timing in (ours, *peers)]
            cells += self._speedup(pairs, whole, _speedup_target(job, name, whole), f"{title}, {case.title}")
            rows.append([case.title, *cells])
        if len(published) > 1 and not whole:
            cells = self._speedup(published, whole, _PUBLISHED_TARGETS[job], f"{title}, published models")
            rows.append(["Published models together", "", *[""] * len(PEERS[job]), *cells])
        self._table(title, ["Input", "shapewright", *PEERS[job], "Speed-up", "Target"], rows)

    def freeing(self, job: str, title: str) -> None:
        rows = []
        for name, infer in self._ours("infer baked").items():
            if freed := self._ours(job).get(name):
                what = f"{title}, {CASES[name].title}, over `infer`"
                ratio = self._at_most(freed.call / infer.call, 4, what) if _is_timed(freed, infer) else ""
                cells = _cell(freed, True), _cell(freed, False), _cell(infer, False)
                rows.append([CASES[name].title, *cells, ratio])
        head = ["Input, pinned", "Command", "In process", "`infer` of that file", "Ratio (at most 4x)"]
        self._table(title, head, rows)

    def explaining(self) -> None:
        rows = []
        for name, text in self._ours("explain").items():
            timings = text, self._ours("page")[name]
            rows.append([CASES[name].title, *[_cell(t, whole) for t in timings for whole in (False, True)]])
        head = ["Input", "Text, in process", "Text, command", "Page, in process", "Page, command"]
        self._table("explain", head, rows)

    def verifying(self) -> None:
        rows = []
        for job in "simplify", "batch":
            for name, verified in self._ours(f"verified {job}").items():
                bare, what, cells = self._ours(job)[name], f"{job}, {CASES[name].title}", ["", "", ""]
                if _is_timed(bare, verified) and verified.in_runtime:
                    added, runs = verified.call - bare.call, verified.in_runtime
                    ratio = self._at_most(added / runs, 1.5, f"Verifying {what}, over its runs")
                    cells = [_duration(added), _duration(runs), ratio]
                rows.append([what, _cell(verified, True), _cell(verified, False), *cells])
        head = ["Job", "Command", "In process", "Added by verifying", "Bare runs", "Ratio (at most 1.5x)"]
        self._table("Default verification", head, rows)

    def scaling(self) -> None:
        rows = []
        for job in "infer", "simplify", "pin", "batch", "lengths", "explain", "page":
            ours, growth, peak = self._ours(job), "", ""
            if {"5k", "50k"} <= ours.keys() and _is_timed(ours["5k"], ours["50k"]):
                growth = self._at_most(ours["50k"].call / ours["5k"].call, 12, f"{job}, ten times the nodes")
            if peaks := [timing.peak / _MB for name, timing in ours.items() if CASES[name].kind == "weights"]:
                peak = self._judged(f"{max(peaks):,.0f} MB", max(peaks) < 200, f"{job}, memory", "200 MB")
            rows += [[job, growth, peak]] * bool(growth or peak)
        head = ["Job", "Ten times the nodes (at most 12x)", "Peak on 1 and 3 GiB (under 200 MB)"]
        self._table("Scaling", head, rows)

    def others(self) -> None:
        rows, find = [], self._results.get
        if shown := find(("help", "", "shapewright")):
            cell = self._judged(_duration(shown.command), shown.command < 0.1, "`--help`", "0.1 s")
            rows.append(["`shapewright --help`", cell, "under 0.1 s"])
        if traced := find(("trace", "", "library")):
            cell = self._judged(_cell(traced, False), traced.call < 0.3, "`trace`", "0.3 s")
            rows.append(["`trace` of a 12-layer transformer, in process", cell, "under 0.3 s"])
            rows.append(["The same as a script", _cell(traced, True), ""])
        pair = [find((f"{kind}_reshape", "", "library")) for kind in ("dialect", "numpy")]
        if all(pair) and _is_timed(*pair):
            dialect, numpy = (timing.call / RESHAPES for timing in pair)
            ratio = self._at_most(dialect / numpy, 3, "A dialect reshape, over `numpy.reshape`")
            cell = f"{_duration(dialect)}, {ratio} `numpy.reshape`"
            rows.append(["A repeated dialect reshape", cell, "at most 3x"])
        self._table("Other jobs", ["Job", "Time", "Target"], rows)

    def failures(self) -> None:
        for (job, name, tool), timing in self._results.items():
            if tool in ("shapewright", "library") and not _is_timed(timing):
                self.misses.append(f"{job}{name and f', {CASES[name].title}'}: {_cell(timing, True)}.")


def _setting() -> str:
    processor, versions = platform.processor() or platform.machine(), []
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    for package in _PACKAGES.split():
        with suppress(PackageNotFoundError):
            versions.append(f"{package} {version(package)}")
    machine = f"{processor}, {os.cpu_count()} cores, {MEMORY / 2**30:.0f} GiB, {platform.system()}"
    return f"Measured on {machine}, Python {platform.python_version()}.\n{', '.join(versions)}."


def page(results: Results) -> str:
    made = _Page(results)
    for job in PEERS:
        made.beside_peers(job, whole=False)
        made.beside_peers(job, whole=True)
    made.freeing("batch", "Freeing the batch")
    made.freeing("lengths", "Freeing the batch and the lengths")
    made.explaining()
    made.verifying()
    made.scaling()
    made.others()
    made.failures()
    misses = "\n".join(f"- {miss}" for miss in made.misses) or "None."
    return "\n\n".join([_setting(), *made.blocks, "### Missed targets", misses])
