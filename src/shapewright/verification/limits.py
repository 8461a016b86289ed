"""Bounds a run in time and memory, and lets Ctrl-C stop it."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from ..graph import Model, Node

_Result = TypeVar("_Result")

LONG = 600.0
"""Seconds for a run that is known to end, or whose inputs are the user's."""
_SHORT = 2.0
_BYTES_A_SECOND = 5e6
_FEW_TRIPS = 100_000
_POLL = 0.05
_GRACE = 2.0


class RunFailure(Exception):
    """A runtime could not load or run a model. Its text is the reason, on one line."""


class OverLimit(RunFailure):
    """A run was stopped, since it took too much time or memory."""


def time_limit(model: Model, weight_bytes: int) -> float:
    """Returns the seconds that a run on made-up inputs may take. They may never end a while loop."""
    is_open_ended = any(node.op == "Loop" and not _has_few_trips(node) for node in model.graph.walk())
    return (_SHORT if is_open_ended else LONG) + weight_bytes / _BYTES_A_SECOND


def _has_few_trips(loop: Node) -> bool:
    count = loop.optional_input(0)
    if count is None or not count.info.known or not count.info.data:
        return False
    trips = count.info.data[0]
    return not isinstance(trips, int) or 0 <= trips <= _FEW_TRIPS


@cache
def machine_memory() -> int:
    """Returns the bytes of memory that the machine, or the container, has."""
    try:
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):  # Windows
        return 16 << 30
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def _memory_in_use() -> int:
    """Returns the bytes that this process holds, or 0 where the system does not say."""
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    try:
        _, resident, mapped = map(int, Path("/proc/self/statm").read_text().split()[:3])
    except (OSError, ValueError):
        return 0
    return (resident - mapped) * os.sysconf("SC_PAGE_SIZE")


class _Budget:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._wall, self._processor = time.monotonic(), time.process_time()
        self._memory = _memory_in_use()
        self._next_look = self._wall + _POLL

    def require_left(self) -> None:
        now = time.monotonic()
        if now < self._next_look:
            return
        self._next_look = now + _POLL / 2
        # Both clocks must run out, so that neither a busy machine nor many cores shorten the limit.
        if min(now - self._wall, time.process_time() - self._processor) > self._seconds:
            raise OverLimit(f"it did not end within {self._seconds:.0f} s")
        if _memory_in_use() - self._memory > machine_memory() // 2:
            raise OverLimit("it took over half of the machine's memory")


def run_bounded(run: Callable[[], _Result], stop: Callable[[], None], seconds: float) -> _Result:
    """Returns `run()`, which native code does in a thread while this one watches. `stop` ends it early."""
    returned: list[_Result] = []
    raised: list[Exception] = []
    done = threading.Event()

    def work() -> None:
        try:
            returned.append(run())
        except Exception as error:
            raised.append(error)
        finally:
            done.set()

    budget = _Budget(seconds)
    threading.Thread(target=work, name="shapewright run", daemon=True).start()
    try:
        while not done.wait(_POLL):
            budget.require_left()
    finally:
        if not done.is_set():
            stop()
            done.wait(_GRACE)
    if raised:
        raise raised.pop()
    return returned[0]


@contextmanager
def bounding_python(seconds: float) -> Iterator[None]:
    """Raises OverLimit inside the Python code that it surrounds, once that is over a limit."""
    budget, before = _Budget(seconds), sys.getprofile()

    def look(*_: Any) -> None:
        budget.require_left()

    if before is None:  # a profiler keeps its place
        sys.setprofile(look)
    try:
        yield
    finally:
        if before is None:
            sys.setprofile(None)
