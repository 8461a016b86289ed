"""Patterns in one dialect to patterns in another, and shapes back to patterns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..dims import Dim, Expr, Facts, Shape, at_most, format_shape, product, symbol, symbols_of
from .grammar import DIALECTS, Action, EntryError, Grammar, Step, read_steps

_UNKNOWN_COST = 2
"""A -1 costs this many entries more, so that a pattern spells out what it can."""


class Request(NamedTuple):
    """`steps` of `source`, which take `shape` to `sizes` if those are known, wanted in `dialect`."""

    source: Grammar
    steps: list[Step]
    shape: Shape | None
    sizes: Shape | None
    dialect: str
    options: Mapping[str, Any]

    def answer(self, facts: Facts, nonempty: bool) -> tuple[Shape, dict[str, Any]] | None:
        """A pattern and its options. One of constants is preferred, and then one with the same steps."""
        flag, grammars = DIALECTS[self.dialect]
        choices = [value for value in grammars if self.options.get(flag, value) == value]
        found = [(self._respelled(grammars[value], nonempty), value) for value in choices]
        if self.shape is not None and self.sizes is not None:
            found += [(spelled(facts, grammars[value], self.shape, self.sizes), value) for value in choices]
        patterns = [(pattern, value) for pattern, value in found if pattern is not None]
        if not patterns:
            return None
        pattern, value = min(patterns, key=lambda each: bool(symbols_of(*each[0])))
        if self.dialect == "ngraph-v0" and self.shape is not None:
            return pattern, {"input_order": range(len(self.shape))}
        return pattern, {flag: value} if flag else {}

    def _respelled(self, target: Grammar, nonempty: bool) -> Shape | None:
        """The same steps in the codes of `target`, which gives the same result for any input shape."""
        source, actions = self.source, {step.action for step in self.steps}
        if source.reverse != target.reverse and actions - {"size", "infer"}:
            return None
        beside_zero = any(0 in step.operands for step in self.steps) or ("copy" in actions and not nonempty)
        if "infer" in actions and beside_zero and source.infers_beside_zero and not target.infers_beside_zero:
            return None
        entries: list[Dim] = []
        for action, _, operands in self.steps:
            code = target.code(action)
            if action == "size":
                least = operands[0] if isinstance(operands[0], int) else source.least
                if least < target.least:
                    return None
            elif code is None:
                return None
            entries += operands if code is None else (code, *operands)
        pattern = tuple(entries[:: -1 if source.reverse else 1])
        try:
            read_steps(target, pattern)
        except EntryError:
            return None
        return pattern

    def obstacle(self) -> tuple[str, str]:
        """Why there is no answer, and the way out."""
        if self.sizes is None:
            return "no pattern there means the same for every input", "give the input's shape as shape="
        result = f"the result is {format_shape(self.sizes)}"
        varying = ", ".join(str(size) for size in self.sizes if isinstance(size, Expr))
        if not varying:
            why = f"{result}, and {self.dialect} cannot ask for that size 0"
            return why, "choose a dialect, or an option, in which 0 is a size"
        hint = "give numbers for the symbols, or compute the sizes of .infer() at run time"
        if not any(grammar.codes for grammar in DIALECTS[self.dialect].grammars.values()):
            return f"{result}, and {self.dialect} cannot hold a symbol", hint
        return f"{result}, and no constant pattern of {self.dialect} gives {varying}", hint


def without_empties(facts: Facts, shape: Shape) -> Facts:
    """A copy of `facts` in which no symbol of `shape`, and no size that varies, is 0."""
    narrowed = facts.branch()
    for size in (*map(symbol, sorted(symbols_of(*shape))), *shape):
        if facts.upper(size) >= 1:
            narrowed.assume(at_most(1, size))
    return narrowed


def moves_elements(facts: Facts, shape: Shape | None, order: Sequence[int]) -> bool:
    """Whether a transpose to `order` may move more than axes of size 1."""
    long_axes = [axis for axis in order if shape is None or not facts.eq(shape[axis], 1)]
    return long_axes != sorted(long_axes)


class _Move(NamedTuple):
    action: Action
    operands: Shape = ()
    consumed: int = 1
    produced: int = 1


def spelled(facts: Facts, grammar: Grammar, shape: Shape, sizes: Shape) -> Shape | None:
    """The shortest constant pattern that takes `shape` to `sizes`, which hold as many elements.

    It succeeds at all sizes that `facts` allow, 0 included.
    """
    order = -1 if grammar.reverse else 1
    search = _Search(facts, grammar, shape[::order], tuple(_pinned(facts, size) for size in sizes[::order]))
    pattern = search.shortest()
    return None if pattern is None else pattern[::order]


def _pinned(facts: Facts, size: Dim) -> Dim:
    least = facts.lower(size)
    return int(least) if least == facts.upper(size) else size


def _cost(pattern: Shape) -> int:
    return len(pattern) + _UNKNOWN_COST * pattern.count(-1)


class _Search(NamedTuple):
    facts: Facts
    grammar: Grammar
    shape: Shape
    sizes: Shape

    def shortest(self) -> Shape | None:
        rank = len(self.shape)
        # By sizes produced and axes consumed: the best start of a pattern, with its one -1 spent or not.
        best: dict[tuple[int, int, bool], Shape] = {(0, 0, False): ()}
        for slot in range(len(self.sizes) + 1):
            for cursor in range(rank + 1):
                for spent in False, True:
                    if (start := best.get((slot, cursor, spent))) is None:
                        continue
                    for move in self.moves(slot, cursor):
                        spends = move.action == "infer" or (
                            self.grammar.single_unknown and -1 in move.operands
                        )
                        entries = self.entries(move)
                        if entries is not None and not (spent and spends):
                            state = slot + move.produced, min(cursor + move.consumed, rank), spent or spends
                            best[state] = min(best.get(state, start + entries), start + entries, key=_cost)
        complete = [pattern for (slot, _, _), pattern in best.items() if slot == len(self.sizes)]
        return min(complete, key=_cost, default=None)

    def entries(self, move: _Move) -> Shape | None:
        if move.action == "size":
            return move.operands
        code = self.grammar.code(move.action)
        return None if code is None else (code, *move.operands)

    def moves(self, slot: int, cursor: int) -> Iterator[_Move]:
        same, left, wanted = self.facts.eq, self.shape[cursor:], self.sizes[slot:]
        if left and same(left[0], 1):
            yield _Move("skip", produced=0)
        if not wanted:
            return
        if self.is_literal(wanted[0]):
            yield _Move("size", wanted[:1])
        elif left and same(left[0], wanted[0]):
            yield _Move("copy")
        if self.can_infer(slot):
            yield _Move("infer")
        if 1 < len(left) <= len(wanted) and all(map(same, left, wanted)):
            yield _Move("rest", consumed=len(left), produced=len(left))
        if len(left) > 1 and same(left[0] * left[1], wanted[0]):
            yield _Move("merge", consumed=2)
        if left and len(wanted) > 1 and same(left[0], wanted[0] * wanted[1]):
            parts = tuple(part if isinstance(part, int) else -1 for part in wanted[:2])
            if -1 not in parts or any(part not in (-1, 0) for part in parts):
                yield _Move("split", parts, produced=2)

    def is_literal(self, size: Dim) -> bool:
        return isinstance(size, int) and size >= self.grammar.least

    def can_infer(self, slot: int) -> bool:
        others = [(axis, size) for axis, size in enumerate(self.sizes) if axis != slot]
        if all(self.facts.lower(size) >= 1 for _, size in others):
            return True
        if not self.grammar.infers_beside_zero or self.grammar.code("copy") is None:
            return False
        # Only copies may be empty, and the rest must balance without them.
        copies = {axis for axis, size in others if not self.is_literal(size)}
        have = product(size for axis, size in enumerate(self.shape) if axis not in copies)
        want = product(size for axis, size in enumerate(self.sizes) if axis not in copies)
        return bool(self.facts.eq(have, want))
