"""Times jobs in child processes. This process stays small, since a child's peak memory starts at its own."""

from __future__ import annotations

import json
import os
import resource
import shutil
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import files
from cases import Shapes, specs
from tools import PATIENCE, wants_more

MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
_OWN_LIMIT = 120
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
_COMMAND = str(Path(sysconfig.get_path("scripts"), "shapewright"))


class Timing(NamedTuple):
    call: float = 0.0
    """Seconds in process, imports aside."""
    command: float = 0.0
    peak: int = 0
    """The whole command's, in bytes."""
    in_runtime: float = 0.0
    """The part of `call` that onnxruntime took."""
    cpu: float = 0.0
    """The whole command's processor time."""
    failure: str = ""
    is_cut_off: bool = False
    """Whether the times are only what it had taken when it was stopped."""

    def seconds(self, whole: bool) -> float:
        return self.command if whole else self.call


class Task(NamedTuple):
    job: str
    source: str = ""
    shapes: Shapes | None = None
    options: dict[str, Any] | None = None
    """More arguments of `reshape`."""
    verify: bool = False
    page: bool = False
    least_runs: int = 1
    input_names: tuple[str, ...] = ()
    """For a peer that must be told them."""

    def words(self, target: Path) -> list[str]:
        """The same job on our command line."""
        if self.job == "explain":
            return ["explain", self.source, *["--html", str(target)] * self.page]
        words = [self.job if self.job in ("infer", "simplify") else "reshape", self.source, "-o", str(target)]
        words += [word for spec in specs(self.shapes or {}) for word in ("--input", spec)]
        for name, value in (self.options or {}).items():
            if name == "dims":
                words += [f"--dim={dim}={','.join(map(str, sizes))}" for dim, sizes in value.items()]
            else:
                values = value if isinstance(value, list) else [value]
                words += [f"--{name.replace('_', '-')}={one}" for one in values]
        words += ["--batch"] * (self.job == "batch")
        return words + ["--no-verify"] * (self.job != "infer" and not self.verify)


class _Stopped(Exception):
    def __init__(self, timing: Timing) -> None:
        self.timing = timing


def _cap_memory() -> None:
    """A tool that wants more fails, and the machine does not."""
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY * 3 // 4,) * 2)


def elsewhere(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@dataclass
class Timer:
    work: Path
    repeats: int
    limit: float

    def __post_init__(self) -> None:
        self._folder, self._record = self.work / "output", self.work / "record.json"
        self._checker = ProcessPoolExecutor(1, get_context("spawn"))

    def close(self) -> None:
        self._checker.shutdown()
        shutil.rmtree(self._folder, ignore_errors=True)

    def time(self, tool: str, task: Task) -> Timing:
        try:
            return self._ours(task) if tool == "shapewright" else self._script(tool, task)
        except _Stopped as stopped:
            return stopped.timing

    def help(self) -> Timing:
        return self._best([_COMMAND, "--help"], 1, 3 * self.repeats, _OWN_LIMIT)

    def _ours(self, task: Task) -> Timing:
        whole = self._best(
            [_COMMAND, *task.words(self._target(task))], task.least_runs, self.repeats, _OWN_LIMIT
        )
        if task.job not in ("explain", "tflite"):
            self._check_output(task)
        self._run(self._worker("shapewright", task, self.repeats + 1), _OWN_LIMIT)
        return self._with_record(whole)

    def _script(self, tool: str, task: Task) -> Timing:
        whole = self._best(self._worker(tool, task, 1), task.least_runs, self.repeats, self.limit)
        whole = self._with_record(whole)
        if task.source:
            self._check_output(task)
        if whole.call < PATIENCE:  # or the first call's late imports would weigh on it
            self._run(self._worker(tool, task, self.repeats + 1), _OWN_LIMIT)
        return min(whole, self._with_record(whole))

    def _with_record(self, whole: Timing) -> Timing:
        call, in_runtime = json.loads(self._record.read_text())
        return whole._replace(call=call, in_runtime=in_runtime)

    def _target(self, task: Task) -> Path:
        if task.job == "tflite":
            return self._folder / "model.tflite"
        name = "model-{seq}.onnx" if "dims" in (task.options or {}) else "model.onnx"
        return self._folder / ("page.html" if task.page else name)

    def _check_output(self, task: Task) -> None:
        if not self._checker.submit(files.is_usable, self._folder).result():
            raise _Stopped(Timing(failure="invalid output"))

    def _worker(self, tool: str, task: Task, repeats: int) -> list[str]:
        paths = {"target": str(self._target(task)), "record": str(self._record)}
        settings = {**task._asdict(), **paths, "tool": tool, "repeats": repeats}
        return [sys.executable, str(Path(__file__).with_name("tools.py")), json.dumps(settings)]

    def _best(self, command: list[str], least: int, most: int, limit: float) -> Timing:
        runs: list[Timing] = []
        while wants_more([run.command for run in runs], least, most):
            runs.append(self._run(command, limit))
        return min(runs)

    def _run(self, command: list[str], limit: float) -> Timing:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        self._record.unlink(missing_ok=True)
        # What a stopped tool leaves behind goes with the folder.
        environment = os.environ | {"TMPDIR": str(self._folder)}
        with open(self.work / "log.txt", "a") as log:
            print("$", *command, file=log, flush=True)
            start = time.perf_counter()
            child = subprocess.Popen(
                command,
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd=self._folder,
                env=environment,
                preexec_fn=_cap_memory,
            )
        stopped_at = time.time() + limit
        alarm = threading.Timer(limit, child.kill)
        alarm.start()
        try:
            _, child.returncode, usage = os.wait4(child.pid, 0)
        finally:
            alarm.cancel()
        seconds, peak = time.perf_counter() - start, usage.ru_maxrss * _RSS_UNIT
        cpu = usage.ru_utime + usage.ru_stime
        if child.returncode and seconds >= limit:
            raise _Stopped(Timing(self._call_until(stopped_at), limit, peak, cpu=cpu, is_cut_off=True))
        if child.returncode:
            raise _Stopped(Timing(failure="fails"))
        return Timing(command=seconds, peak=peak, cpu=cpu)

    def _call_until(self, stopped_at: float) -> float:
        """How long the call of a stopped script had run."""
        if not self._record.exists():
            return 0.0
        if self._record.stat().st_size:  # the call had ended, and the script was on its way out
            return self._with_record(Timing()).call
        return max(stopped_at - self._record.stat().st_mtime, 0.0)
