"""The table of rewrites, by the op that each ends at, and the names by which users leave some out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias, TypeVar

from ..builder import GUARDS
from ..errors import UsageError
from ..graph import Node, Value
from .invariants import READ_INVARIANTS
from .residuals import FLATTEN_RESIDUALS
from .rewrite_builder import RewriteBuilder
from .transposes import SINK_TRANSPOSES

Replacement: TypeAlias = "Value | Mapping[Value, Value] | None"
"""What stands for the node's output; or for each of several values; or None, to decline."""
Rewrite: TypeAlias = Callable[[RewriteBuilder, Node], Replacement]
_Rewrite = TypeVar("_Rewrite", bound=Rewrite)

CONSTANT = "Constant"
"""Stands for the op that makes a constant input."""

FOLD_CONSTANTS, MERGE_DUPLICATES = "constants", "duplicates"
"""What can be skipped besides guards and the rewrites of the table."""

FAMILIES: dict[str, list[str]] = {
    FOLD_CONSTANTS: [],
    MERGE_DUPLICATES: [],
    GUARDS: [],
    "layout": [SINK_TRANSPOSES],
    "products": [FLATTEN_RESIDUALS],
    "loops": [READ_INVARIANTS],
}
"""The names of the rewrites in each family."""


class _Entry(NamedTuple):
    name: str
    after: frozenset[str]
    apply: Rewrite


_ENTRIES: dict[str, list[_Entry]] = {}


def rewrite(*ops: str, after: Iterable[str] = ()) -> Callable[[_Rewrite], _Rewrite]:
    """Registers a rewrite by its last op. With `after`, one of those ops must make an input of that one.

    A rewrite declines by returning None, or by asking for a rank or a value that is unknown. Users know it
    by its function's name, and its family by its module's.
    """

    def register(function: _Rewrite) -> _Rewrite:
        entry = _Entry(function.__name__.replace("_", "-"), frozenset(after), function)
        FAMILIES.setdefault(function.__module__.rpartition(".")[2], []).append(entry.name)
        for op in ops:
            _ENTRIES.setdefault(op, []).append(entry)
        return function

    return register


@lru_cache(maxsize=4096)
def candidates(skip: frozenset[str], op: str, *makers: str) -> list[Rewrite]:
    """Returns the rewrites that may apply to a node of `op` whose inputs are made by `makers`."""
    return [
        apply
        for name, after, apply in _ENTRIES.get(op, ())
        if (not after or not after.isdisjoint(makers)) and name not in skip
    ]


def read_skipped(names: str | Iterable[str]) -> frozenset[str]:
    """Returns `names` and the rewrites of each family among them. Commas separate names too."""
    known = [*FAMILIES, *[name for family in FAMILIES.values() for name in family]]
    found: set[str] = set()
    lists = [names] if isinstance(names, str) else names
    for name in [part.strip() for listed in lists for part in str(listed).split(",") if part.strip()]:
        if name not in known:
            raise _wrong_name(name, known)
        found.update([name, *FAMILIES.get(name, ())])
    return frozenset(found)


def _wrong_name(name: str, known: list[str]) -> UsageError:
    from difflib import get_close_matches

    spelled = name.lower().replace("_", "-")
    close = get_close_matches(spelled, known, 3) or [other for other in known if spelled in other][:3]
    guess = "did you mean " + " or ".join(f'"{other}"' for other in close) + "? " if close else ""
    return UsageError(
        f'there is no rewrite named "{name}" to skip',
        hint=f"{guess}the families are {', '.join(sorted(FAMILIES))}; docs/simplify.md lists their rewrites",
    )
