"""Reads options of the form NAME=VALUE, from the command line or from Python."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ..errors import UsageError
from ..inference.specs import unknown_name

Assignments: TypeAlias = "Mapping[str, Any] | Sequence[str] | str"
"""Values by name, or one or more texts such as `sr=16000`."""


def texts(given: Iterable[str] | str | None, option: str) -> list[str]:
    """Returns one text or several as a list."""
    items = [] if given is None else [given] if isinstance(given, str) else given
    if isinstance(items, Iterable):
        found = list(items)
        if all(isinstance(item, str) for item in found):
            return found
    raise UsageError(f"cannot read {given!r} for {option}", hint="give a text or a list of texts")


def assignments(given: Assignments, names: Collection[str], kind: str, example: str) -> dict[str, Any]:
    """Returns the value for each name. `kind` says what the `names` are, and `example` shows the option."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        option = example.split()[0]
        pairs = [_assignment(text, names, example) for text in dict.fromkeys(texts(given, option))]
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name not in names:
            raise unknown_name(kind, name, names)
        if name in found:
            raise UsageError(f'the {kind} "{name}" is given twice', hint="give it once")
        found[name] = value
    return found


def _assignment(text: str, names: Collection[str], example: str) -> tuple[str, str]:
    """A name may hold any sign, so the model's own names show where it ends."""
    splits = [
        (text[:index].strip(), text[index + 1 :].strip())
        for separator in "=:"
        for index in reversed(range(len(text)))
        if text[index] == separator
    ]
    known = [(name, value) for name, value in splits if name in names]
    if text.strip() in names or not splits or not (known or splits)[0][1]:
        raise UsageError(f"{text!r} gives no value", hint=f"write it as {example}")
    return (known or splits)[0]
