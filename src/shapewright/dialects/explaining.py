"""Errors that show the pattern, point at the entry at fault and say what it means."""

from __future__ import annotations

from ..dims import Shape, format_shape
from ..errors import ShapeError
from .grammar import MEANINGS, EntryError, Grammar


def explained(
    error: ShapeError, dialect: str, grammar: Grammar, pattern: Shape, shape: Shape | None
) -> ShapeError:
    """`error`, a bare fact, in its setting."""
    message = f"cannot reshape{'' if shape is None else ' ' + format_shape(shape)}: {error.message}"
    details = [format_shape(pattern)]
    blamed = range(len(pattern))
    if isinstance(error, EntryError):
        blamed = blamed[error.entry : error.entry + 1]
        indent = 1 + sum(len(f"{entry}, ") for entry in pattern[: error.entry])
        details.append(" " * indent + "^" * len(str(pattern[error.entry])))
    owners = _owners(grammar, pattern)
    for entry in dict.fromkeys(pattern[owners[index]] for index in blamed):
        if isinstance(entry, int) and entry in grammar.codes:
            details.append(f"in {dialect}, {entry} {MEANINGS[grammar.codes[entry]]}")
        elif entry == 0 == grammar.least:
            details.append(f"in {dialect}, 0 is the size 0 and copies nothing")
        elif isinstance(error, EntryError):
            codes = (
                f"its codes are {', '.join(map(str, grammar.codes))}" if grammar.codes else "it has no codes"
            )
            details.append(f"in {dialect}, a size is at least {grammar.least}, and {codes}")
    result = EntryError(message, error.entry) if isinstance(error, EntryError) else ShapeError(message)
    result.details = details
    if grammar.reverse:
        result.hint = (
            f"the pattern is read from the right, so a split is written a, b, {grammar.code('split')}"
        )
    return result


def _owners(grammar: Grammar, pattern: Shape) -> dict[int, int]:
    """For each entry, the one that gives it meaning: itself, or the split that it is an operand of."""
    owners: dict[int, int] = {}
    step = -1 if grammar.reverse else 1
    for index in range(len(pattern))[::step]:
        if owners.setdefault(index, index) == index and pattern[index] == grammar.code("split"):
            owners[index + step] = owners[index + 2 * step] = index
    return owners
