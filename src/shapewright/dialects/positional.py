"""The dialects in which entry i of the pattern gives size i of the result."""

from __future__ import annotations

from collections.abc import Sequence

from ..dims import Dim, Expr, Facts, Shape, at_most, product
from ..errors import ShapeError
from .counting import inferred_size, require_same_count


class EntryError(ShapeError):
    """A fault that one entry of the pattern is to blame for."""

    def __init__(self, message: str, entry: int = 0) -> None:
        super().__init__(message)
        self.entry = entry


def resolve_onnx(facts: Facts, shape: Shape, pattern: Sequence[Dim], allowzero: bool = False) -> Shape:
    """The shape that ONNX's Reshape gives. What it needs is required of `facts`.

    A symbolic entry is a size, so it must not be a value that ONNX reads as a code.
    """
    shape = simple(facts, shape)
    sizes, hole = read_entries(facts, shape, pattern, zero_copies=not allowzero)
    return completed(facts, shape, sizes, hole, entry=hole)


def resolve_ngraph_v1(facts: Facts, shape: Shape, pattern: Sequence[Dim], special_zero: bool) -> Shape:
    """As ONNX, but copied sizes take no part in inferring, so they may be 0."""
    shape = simple(facts, shape)
    sizes, hole = read_entries(facts, shape, pattern, zero_copies=special_zero)
    if hole is None:
        return completed(facts, shape, sizes, None, None)
    copied = {index for index, entry in enumerate(simple(facts, pattern)) if special_zero and entry == 0}
    uncopied = [size for index, size in enumerate(shape) if index not in copied]
    given = [size for index, size in enumerate(sizes) if index != hole and index not in copied]
    try:
        if product(given) == 0:
            require_same_count(facts, uncopied, given)
            sizes[hole] = 1
        else:
            sizes[hole] = inferred_size(facts, uncopied, given)
    except ShapeError as error:
        raise EntryError(error.message, hole) from None
    return tuple(sizes)


def resolve_fixed(facts: Facts, shape: Shape, pattern: Sequence[Dim], least: int) -> Shape:
    """A target of constants, none below `least`."""
    for index, entry in enumerate(pattern):
        if isinstance(entry, Expr):
            raise EntryError(f"the target holds only constants, and {entry} is not one", index)
        if entry < least:
            raise EntryError(f"the target holds only sizes of at least {least}, not {entry}", index)
    require_same_count(facts, simple(facts, shape), pattern)
    return tuple(pattern)


def simple(facts: Facts, dims: Sequence[Dim]) -> Shape:
    return tuple([dim if isinstance(dim, int) else facts.simplify(dim) for dim in dims])


def read_entries(
    facts: Facts, shape: Shape, pattern: Sequence[Dim], zero_copies: bool
) -> tuple[list[Dim], int | None]:
    """The sizes, with -1 left in its place, and that place."""
    sizes, hole = list(simple(facts, pattern)), None
    for index, entry in enumerate(sizes):
        if isinstance(entry, Expr):
            is_own = index < len(shape) and facts.eq(entry, shape[index])
            if not is_own:
                require_size(facts, entry, index, least=int(zero_copies))
        elif entry == 0 and zero_copies:
            if index >= len(shape):
                raise EntryError(f"0 copies axis {index}, but the input has rank {len(shape)}", index)
            sizes[index] = shape[index]
        elif entry == -1:
            if hole is not None:
                raise EntryError("only one size can be inferred, but -1 appears twice", index)
            hole = index
        elif entry < 0:
            raise EntryError(f"{entry} is neither a size nor a code", index)
    return sizes, hole


def require_size(facts: Facts, entry: Dim, index: int, least: int) -> None:
    """A symbolic entry must stay clear of the values that are codes."""
    if facts.lower(entry) < least:
        try:
            facts.require(at_most(least, entry), what="a size in the target shape")
        except ShapeError as error:
            raise EntryError(error.message, index) from None


def completed(facts: Facts, shape: Shape, sizes: list[Dim], hole: int | None, entry: int | None) -> Shape:
    """`sizes` with the one at `hole` inferred, as `entry` of the pattern asked."""
    if hole is None or entry is None:
        require_same_count(facts, shape, sizes)
        return tuple(sizes)
    try:
        sizes[hole] = inferred_size(facts, shape, sizes[:hole] + sizes[hole + 1 :])
    except ShapeError as error:
        raise EntryError(error.message, entry) from None
    return tuple(sizes)
