"""Times shapewright beside its peers, and prints the tables of docs/benchmarks.md."""

from __future__ import annotations

import argparse
import compileall
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import features
import files
import tables
from cases import CASES, WORK, baked_file, dynamic_file
from timing import Task, Timer, elsewhere

import shapewright

_FILE_JOBS = ("infer", "simplify", "pin", "batch", "lengths", "explain", "verify", *features.TITLES)
_OTHER_JOBS = ("trace", "dialect", "help")


def _arguments() -> argparse.Namespace:
    parser, jobs = argparse.ArgumentParser(description=__doc__), _FILE_JOBS + _OTHER_JOBS
    add = parser.add_argument
    add("--jobs", nargs="+", choices=jobs, default=jobs, metavar="JOB", help=", ".join(jobs))
    add("--inputs", nargs="+", choices=CASES, default=list(CASES), metavar="INPUT", help=", ".join(CASES))
    add("--no-peers", action="store_true", help="time shapewright alone")
    add("--repeats", type=int, default=2, help="the best of how many runs (default: 2)")
    add("--limit", type=float, default=8, metavar="SECONDS", help="for a peer's command (default: 8)")
    add("--work", type=Path, default=WORK, metavar="FOLDER", help=f"for up to 12 GB (default: {WORK})")
    add("--update", action="store_true", help="also replace the tables in docs/benchmarks.md")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or arguments.limit <= 0:
        parser.error("--repeats and --limit must be positive")
    is_partial = arguments.no_peers or {*arguments.jobs, *arguments.inputs} != {*jobs, *CASES}
    if arguments.update and is_partial:
        parser.error("--update needs a full run")
    return arguments


def _tasks(work: Path, name: str, jobs: list[str]) -> Iterator[tuple[str, Task]]:
    """What `jobs` need of one input, each under the label by which the tables find it."""
    case, dynamic, baked = CASES[name], str(dynamic_file(work, name)), str(baked_file(work, name))
    for label, task in features.tasks(work, name):
        if label in jobs:
            yield label, task
            yield f"verified {label}", task._replace(verify=True)
    if case.kind == "tflite":
        return
    verifies = "verify" in jobs and case.is_verified
    if "infer" in jobs:
        yield "infer", Task("infer", dynamic)
    if "simplify" in jobs or verifies:
        yield "simplify", Task("simplify", dynamic)
    if "pin" in jobs:
        yield "pin", Task("pin", dynamic, case.pinned)
    if case.is_baked and {"batch", "lengths"} & set(jobs):
        yield "infer baked", Task("infer", baked)
    if case.is_baked and ("batch" in jobs or verifies):
        yield "batch", Task("batch", baked)
    if case.is_baked and "lengths" in jobs:
        yield "lengths", Task("lengths", baked, case.free)
    if "explain" in jobs:
        yield "explain", Task("explain", dynamic)
        yield "page", Task("explain", dynamic, page=True)
    if verifies:
        yield "verified simplify", Task("simplify", dynamic, verify=True)
    if verifies and case.is_baked:
        yield "verified batch", Task("batch", baked, verify=True)


def _measure(arguments: argparse.Namespace, timer: Timer) -> tables.Results:
    results, jobs = tables.Results(), arguments.jobs

    def take(label: str, name: str, tool: str, task: Task) -> None:
        timing = results[label, name, tool] = timer.time(tool, task)
        print(f"{name:8}{label:20}{tool:21}{tables.summary(timing)}", file=sys.stderr)

    for name in arguments.inputs if set(jobs) & set(_FILE_JOBS) else ():
        try:
            elsewhere(files.prepare, timer.work, name)
        except Exception as error:
            print(f"{name} is left out, as it could not be made: {error}", file=sys.stderr)
            continue
        for label, task in _tasks(timer.work, name, jobs):
            peers = (
                (tables.PEERS | features.PEERS).get(label, ())
                if label in jobs and not arguments.no_peers
                else ()
            )
            if CASES[name].kind == "weights" and not task.verify:
                task = task._replace(least_runs=2)  # the first may wait for the system to find memory
            for tool in ("shapewright", *peers):
                take(label, name, tool, task)
    for label in ["trace"] * ("trace" in jobs) + ["dialect_reshape", "numpy_reshape"] * ("dialect" in jobs):
        take(label, "", "library", Task(label))
    if "help" in jobs:
        results["help", "", "shapewright"] = timer.help()
    return results


def main() -> None:
    arguments = _arguments()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # pip compiles what it installs, but an editable copy may have no bytecode.
    compileall.compile_dir(Path(shapewright.__file__).parent, quiet=1)
    work = arguments.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    (work / "log.txt").write_text("")
    timer = Timer(work, arguments.repeats, arguments.limit)
    try:
        text = tables.page(_measure(arguments, timer))
    finally:
        timer.close()
    print(text)
    if arguments.update:
        tables.update("run.py", text)


if __name__ == "__main__":
    main()
