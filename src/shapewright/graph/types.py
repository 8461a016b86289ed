"""What a file says of a value, and what we know of it."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple, TypeAlias

from ..dims import Dim, Shape, format_shape
from . import dtypes


class Scaled(NamedTuple):
    """The float `dim * factor`: a size after a Cast to float and some arithmetic."""

    dim: Dim
    factor: Fraction


Scalar: TypeAlias = "Dim | float | Scaled"


class Declared(NamedTuple):
    """An annotation as the file spells it. It may be stale."""

    dtype: int
    dims: tuple[int | str | None, ...] | None
    """None for an unknown rank. An entry is a `dim_value`, a `dim_param`, or None for neither."""
    container: str = ""
    """As in `Info`."""


class Info(NamedTuple):
    """What inference proved of a value. Equal infos do not mean equal values, unless `data` is set."""

    dtype: int = dtypes.UNDEFINED
    shape: Shape | None = None
    """None for an unknown rank. For a container, the shape that all its tensors share."""
    data: tuple[Scalar, ...] | None = None
    """The elements of a small tensor, flat. Booleans are 0, 1 or a dim that is one of them."""
    container: str = ""
    """Empty for a tensor, else "sequence", "optional", "optional sequence" or "other" (such as a map)."""
    items: tuple[Info, ...] | None = None
    """A container's content, if its length is known."""

    @property
    def dims(self) -> Shape:
        """The shape of a value whose rank is known."""
        assert self.shape is not None
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    def with_shape(self, *dims: Dim) -> Info:
        return Info(self.dtype, dims)

    def __str__(self) -> str:
        tensor = f"{dtypes.name_of(self.dtype)}{format_shape(self.shape)}"
        return f"{self.container} of {tensor}" if self.container else tensor


UNKNOWN = Info()
