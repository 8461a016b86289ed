"""NumPy's arrays share memory and change, where ONNX's values do neither. This keeps the two in step."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from ..graph import Array, Value
from .places import calling_place
from .tape import tape, untraceable


class Layout(IntEnum):
    """What is certain of an array's strides in NumPy. They decide whether a reshape is a view."""

    DENSE = 0
    GAPPED = 1
    """The axes are in C order, but not every element between them belongs to it."""
    ANY = 2


def layout_of(real: Array) -> Layout:
    return Layout.DENSE if real.flags.c_contiguous else Layout.ANY


class Lens(NamedTuple):
    """How a view gets its elements from its base, and puts new ones back."""

    read: Callable[[Value], Value]
    write: Callable[[Value, Value], Value] | None
    """From the base and the view's new elements to the new base. None for a read-only view."""
    key: object = None
    """Equal for lenses that pick the same elements."""


class Memory:
    """What an array and its views share."""

    __slots__ = ("_doubt", "_rivals", "array", "is_lent", "value", "version")

    def __init__(self, value: Value | None, array: Array | None = None) -> None:
        self.value, self.version = value, 0
        self.array = array
        """The real array, until something traced is written to it."""
        self.is_lent = False
        """Whether code that is not traced has been given the real array."""
        self._rivals: list[Memory] | None = None
        self._doubt = ""

    def may_overlap(self, copy: Memory) -> None:
        """NumPy might have made `copy` a view. A write to either then makes the other unreadable."""
        if not self.is_lent:
            self.leave_numpy()  # so that every write is seen
        self._rivals = copy._rivals = self._rivals or [self]
        self._rivals.append(copy)

    def check(self) -> None:
        if self._doubt:
            raise untraceable(
                f"cannot tell whether the write at {self._doubt} changed this array: one of the two is a "
                "reshape that NumPy makes a view at some strides and a copy at others",
                "call .copy() before the reshape, or write without changing the array in place",
            )

    def leave_numpy(self) -> None:
        if self.array is None:
            return
        if self.is_lent:
            raise untraceable(
                "cannot write traced values to an array that code outside the trace may still refer to",
                "write to a .copy() of it",
            )
        self.value, self.array, self.version = tape().constant(self.array), None, self.version + 1

    def write(self, value: Value) -> None:
        self.value, self.version = value, self.version + 1
        place = str(calling_place()) if self._rivals else ""
        for rival in self._rivals or ():
            if rival is not self:
                rival._doubt = rival._doubt or place
