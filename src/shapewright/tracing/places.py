"""Tells the user's code from NumPy's, ours and that of other libraries."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from types import FrameType
from typing import Any, NamedTuple

_INTERNAL = frozenset(["numpy", "shapewright"])


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{PurePath(self.file).name}:{self.line}"

    def details(self) -> list[str]:
        source = linecache.getline(self.file, self.line).strip()
        return [f"at {self.file}:{self.line}", *([f"  {source}"] if source else [])]


def package_of(namespace: Mapping[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def is_internal(namespace: Mapping[str, Any]) -> bool:
    return package_of(namespace) in _INTERNAL


def is_users(namespace: Mapping[str, Any], own_package: str) -> bool:
    """Whether these are the globals of a module in `own_package`, or of one that is not installed."""
    package, file = package_of(namespace), str(namespace.get("__file__"))
    if package in _INTERNAL:
        return False
    is_installed = "site-packages" in file or "dist-packages" in file or package in sys.stdlib_module_names
    return package == own_package or not is_installed


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> Place | None:
    """The first frame of the user's, else the first of any library that they called."""
    fallback = None
    for frame, line in frames:
        if is_users(frame.f_globals, ""):
            return Place(frame.f_code.co_filename, line)
        if frame.f_globals.get("__name__") == f"{__package__}.tracer" and fallback:
            break
        if fallback is None and not is_internal(frame.f_globals):
            fallback = Place(frame.f_code.co_filename, line)
    return fallback


def calling_place() -> Place | None:
    return _innermost(traceback.walk_stack(sys._getframe()))


def failing_place(error: BaseException) -> Place | None:
    return _innermost(reversed(list(traceback.walk_tb(error.__traceback__))))
