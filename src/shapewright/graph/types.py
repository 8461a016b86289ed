"""What a file says of a value, and what we know of it."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple, TypeAlias

from ..dims import Dim, Shape, format_shape
from . import dtypes


class Unknown(Exception):
    """A rank or a value that a rule needs is not known. The engine then falls back on less."""


class Scaled(NamedTuple):
    """The float `dim * factor`: a size after a Cast to float and some arithmetic."""

    dim: Dim
    factor: Fraction


Scalar: TypeAlias = "Dim | float | Scaled | None"
"""One element of a small tensor; None if it is unknown."""


class Declared(NamedTuple):
    """An annotation as the file spells it. It may be stale."""

    dtype: int
    dims: tuple[int | str | None, ...] | None
    """None for an unknown rank. An entry is a `dim_value`, a `dim_param`, or None for neither."""
    container: str = ""
    """As in `Info`."""


class Info(NamedTuple):
    """What inference proved of a value. Equal infos mean equal values only if they are `known`."""

    dtype: int = dtypes.UNDEFINED
    shape: Shape | None = None
    """None for an unknown rank. For a container, the shape that all its tensors share."""
    data: tuple[Scalar, ...] | None = None
    """The elements of a small tensor, flat. Booleans are 0, 1 or a dim that is one of them."""
    container: str = ""
    """Empty for a tensor, else "sequence", "optional", "optional sequence" or "other" (such as a map)."""
    items: tuple[Info, ...] | None = None
    """A container's content, if its length is known."""
    extent: tuple[Dim, Dim] | None = None
    """The least and the greatest element of an integer tensor. Both occur, unless it is empty."""
    counting: bool = False
    """Whether the elements count up by one through the `extent`, in flat order."""
    length: Dim | None = None
    """How many tensors a sequence holds."""

    @property
    def known(self) -> bool:
        """Whether every element is known."""
        return self.data is not None and None not in self.data

    @property
    def dims(self) -> Shape:
        """The shape of a value whose rank is known."""
        if self.shape is None:
            raise Unknown
        return self.shape

    @property
    def rank(self) -> int:
        if self.shape is None:
            raise Unknown
        return len(self.shape)

    def with_shape(self, *dims: Dim) -> Info:
        return Info(self.dtype, dims)

    def regrouped(self, shape: Shape) -> Info:
        """The same elements in the same order."""
        data = self.data if self.data is not None and all(type(dim) is int for dim in shape) else None
        return Info(self.dtype, shape, data, "", None, self.extent, self.counting)

    def __str__(self) -> str:
        tensor = f"{dtypes.name_of(self.dtype)}{format_shape(self.shape)}"
        return f"{self.container} of {tensor}" if self.container else tensor


UNKNOWN = Info()
