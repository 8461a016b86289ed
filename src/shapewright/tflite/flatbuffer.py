"""Reads the tables and vectors of a flatbuffer, and checks that each lies inside it."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

from .schema import OFFSET, Layout


class Damaged(Exception):
    """The bytes are no model. Its text says why."""


@dataclass(slots=True)
class Table:
    """A table as the file has it."""

    position: int
    fields: dict[str, int]
    """The fields that are present: a number, or the position that an offset leads to."""
    places: dict[str, int]
    """Where each of them is stored."""
    has_unknown_fields: bool

    def get(self, name: str) -> int:
        return self.fields.get(name, 0)


class Reader:
    def __init__(self, content: Any) -> None:
        self.content, self.size = content, len(content)
        self.end = 0
        """The end of the last thing that was read or located."""
        self.shared: set[int] = set()
        """The tables and vectors that more than one offset leads to."""
        self._seen: set[int] = set()
        # Offsets may lead to one place again and again, which would make a small file take hours.
        self._budget = 4 * self.size + 4096

    def require(self, position: int, size: int) -> None:
        if position < 0 or position + size > self.size:
            raise Damaged(f"it ends at byte {self.size:,}, but refers to byte {position + size:,}")
        self.end = max(self.end, position + size)

    def numbers(self, code: str, position: int, count: int = 1) -> tuple[Any, ...]:
        size = count * struct.calcsize(code)
        self.require(position, size)
        self._budget -= size
        if self._budget < 0:
            raise Damaged("its offsets lead to the same bytes again and again")
        return struct.unpack_from(f"<{count}{code}", self.content, position)

    def target(self, position: int) -> int:
        """Returns the position that the offset at `position` leads to."""
        found: int = position + self.numbers("I", position)[0]
        self.require(found, 4)
        (self.shared if found in self._seen else self._seen).add(found)
        return found

    def table(self, position: int, layout: Layout) -> Table:
        index = position - self.numbers("i", position)[0]
        index_size, own_size = self.numbers("H", index, 2)
        if index_size < 4 or index_size % 2:
            raise Damaged(f"the table at byte {position:,} has no valid list of fields")
        self.require(position, own_size)
        slots = self.numbers("H", index + 4, index_size // 2 - 2)
        places = {name: position + slot for name, slot in zip(layout, slots) if slot}
        fields = {
            name: self.target(place) if layout[name] == OFFSET else self.numbers(layout[name], place)[0]
            for name, place in places.items()
        }
        return Table(position, fields, places, any(slots[len(layout) :]))

    def extent(self, table: Table, name: str, item_size: int = 1) -> tuple[int, int]:
        """Returns where a vector's items start, and how many it has. One that is absent has none."""
        if name not in table.fields:
            return 0, 0
        start, count = table.fields[name] + 4, self.numbers("I", table.fields[name])[0]
        self.require(start, count * item_size)
        return start, count

    def vector(self, table: Table, name: str, code: str) -> tuple[Any, ...]:
        return self.numbers(code, *self.extent(table, name, struct.calcsize(code)))

    def raw(self, table: Table, name: str) -> bytes:
        content: bytes = self.vector(table, name, "s")[0]
        return content

    def text(self, table: Table, name: str) -> str:
        return self.raw(table, name).decode(errors="replace")

    def tables(self, table: Table, name: str, layout: Layout) -> list[Table]:
        start, count = self.extent(table, name, 4)
        return [self.table(self.target(start + 4 * index), layout) for index in range(count)]
