"""Plain text for terminals. Names from a model stay text."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Control characters are spelled out, so that no name can move the cursor or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(sign) in "WF") for sign in text)


def table(rows: Iterable[Sequence[object]], indent: str = "  ") -> list[str]:
    """Aligned lines. Numbers go to the right."""
    rows = list(rows)
    cells = [[printable(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells)]
    right = [any(isinstance(cell, int) for cell in column) for column in zip(*rows)]
    lines = []
    for row in cells:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths)]
        parts = [
            gap + cell if flush else cell + gap
            for cell, gap, flush, width in zip(row, gaps, right, widths)
            if width
        ]
        lines.append((indent + "  ".join(parts)).rstrip())
    return lines


def shortened(lines: list[str], most: int, indent: str = "  ") -> list[str]:
    rest = len(lines) - most
    return lines if rest < 2 else [*lines[:most], f"{indent}... and {rest:,} more (--json lists all)"]


def section(title: str, lines: list[str], most: int = 12) -> list[str]:
    return [title, *shortened(lines, most)] if lines else []
