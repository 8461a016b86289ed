"""Patterns to shapes. A cursor moves over the input; in most dialects it keeps pace with the entries."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from ..dims import Dim, Expr, Facts, Shape, at_most, divide_exactly, equal, product
from ..errors import ShapeError
from .counting import inferred_size, require_same_count
from .grammar import DIALECTS, EntryError, Grammar, Step, read_steps

_ONNX = DIALECTS["onnx"].grammars


def resolve_onnx(facts: Facts, shape: Shape, pattern: Sequence[Dim], allowzero: bool = False) -> Shape:
    """The shape that ONNX's Reshape gives. What it needs is required of `facts`.

    A symbolic entry is a size, so it must not take a value that ONNX reads as a code.
    """
    shape, pattern = tuple(shape), tuple(pattern)
    if Expr not in map(type, shape + pattern):
        return _resolve_numbers(shape, pattern, bool(allowzero))
    return resolve(facts, _ONNX[bool(allowzero)], shape, pattern)


@lru_cache(maxsize=1 << 10)
def _resolve_numbers(shape: Shape, pattern: Shape, allowzero: bool) -> Shape:
    return resolve(Facts(), _ONNX[allowzero], shape, pattern)


def resolve(facts: Facts, grammar: Grammar, shape: Shape, pattern: Sequence[Dim]) -> Shape:
    order = -1 if grammar.reverse else 1
    walk = _Walk(facts, grammar, list(facts.simple_shape(shape[::order])))
    for step in read_steps(grammar, facts.simple_shape(pattern)):
        try:
            walk.take(step)
        except ShapeError as error:
            raise EntryError(error.message, step.entry) from None
    return tuple(walk.finish()[::order])


class _Walk:
    def __init__(self, facts: Facts, grammar: Grammar, shape: list[Dim]) -> None:
        self.facts, self.grammar, self.shape = facts, grammar, shape
        self.cursor = 0
        self.sizes: list[Dim] = []
        self.copied: list[int] = []
        self.hole: tuple[int, Step] | None = None
        """Where in `sizes` the inferred size belongs, and the step that asked for it."""

    def take(self, step: Step) -> None:
        match step.action:
            case "size":
                self.sizes.append(self.literal(step.operands[0]))
                self.cursor += 1
            case "infer":
                self.hole = len(self.sizes), step
                self.sizes.append(-1)
                self.cursor += 1
            case "copy":
                self.copied.append(self.cursor)
                self.sizes += self.consume(1, "copy")
            case "skip":
                self.facts.require(equal(self.consume(1, "skip")[0], 1), what="the skipped size to be 1")
            case "rest":
                self.sizes += self.shape[self.cursor :]
                self.cursor = max(self.cursor, len(self.shape))
            case "merge":
                self.sizes.append(product(self.consume(2, "merge")))
            case "split":
                self.sizes += self.split(self.consume(1, "split"), *step.operands)

    def consume(self, count: int, verb: str) -> list[Dim]:
        start, self.cursor = self.cursor, self.cursor + count
        if self.cursor > len(self.shape):
            axis = -self.cursor if self.grammar.reverse else self.cursor - 1
            raise ShapeError(f"there is no axis {axis} to {verb}, as the input has rank {len(self.shape)}")
        return self.shape[start : self.cursor]

    def literal(self, size: Dim) -> Dim:
        if isinstance(size, int):
            return size
        # Read as "copy" when it is 0, a multiple of the input's own size would still give 0.
        own = self.shape[self.cursor] if self.cursor < len(self.shape) else 1
        if size == own or self.facts.lower(size) >= self.grammar.least:
            return size
        times = divide_exactly(size, own) if isinstance(own, Expr) else None
        if not (isinstance(times, int) and times > 0) and not (own != 1 and self.facts.eq(size, own)):
            self.require_size(size, self.grammar.least)
        return size

    def require_size(self, size: Dim, least: int) -> None:
        if self.facts.lower(size) < least:
            self.facts.require(at_most(least, size), what="a size in the target shape")

    def split(self, whole: list[Dim], first: Dim, second: Dim) -> list[Dim]:
        given = [part for part in (first, second) if part != -1]
        for part in given:
            self.require_size(part, 0)
        if len(given) == 2:
            require_same_count(self.facts, whole, given)
            return given
        return [inferred_size(self.facts, whole, given) if part == -1 else part for part in (first, second)]

    def finish(self) -> list[Dim]:
        if self.hole is None:
            require_same_count(self.facts, self.shape, self.sizes)
            return self.sizes
        slot, step = self.hole
        try:
            self.sizes[slot] = self.infer(slot)
        except ShapeError as error:
            raise EntryError(error.message, step.entry) from None
        return self.sizes

    def infer(self, slot: int) -> Dim:
        if not self.grammar.infers_beside_zero:
            return inferred_size(self.facts, self.shape, self.sizes[:slot] + self.sizes[slot + 1 :])
        # nGraph leaves copied sizes out on both sides, and picks 1 where any size would fit.
        have = [size for axis, size in enumerate(self.shape) if axis not in self.copied]
        others = [size for axis, size in enumerate(self.sizes) if axis != slot and axis not in self.copied]
        if 0 not in others:
            return inferred_size(self.facts, have, others)
        require_same_count(self.facts, have, others)
        return 1
