"""What sizes must satisfy, and who asks for it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

from ..errors import ShapeError
from .expr import Dim, symbols_of
from .substitution import evaluate, substitute


class Relation(NamedTuple):
    left: Dim
    sign: Literal["==", "!=", "<="]
    right: Dim

    def holds(self, sizes: Mapping[str, int]) -> bool:
        try:
            gap = evaluate(self.right, sizes) - evaluate(self.left, sizes)
        except ZeroDivisionError:
            return False
        return gap >= 0 if self.sign == "<=" else (gap == 0) == (self.sign == "==")

    def __str__(self) -> str:
        if isinstance(self.left, int):
            return f"{self.right} {self.sign.replace('<', '>')} {self.left}"
        return f"{self.left} {self.sign} {self.right}"


def equal(a: Dim, b: Dim) -> Relation:
    return Relation(a, "==", b)


def unequal(a: Dim, b: Dim) -> Relation:
    return Relation(a, "!=", b)


def at_most(a: Dim, b: Dim) -> Relation:
    return Relation(a, "<=", b)


def multiple(dim: Dim, of: Dim) -> Relation:
    return Relation(dim % of, "==", 0)


@lru_cache(maxsize=1 << 14)
def _symbols(options: tuple[Relation, ...]) -> frozenset[str]:
    return symbols_of(*[side for option in options for side in (option.left, option.right)])


class Condition(NamedTuple):
    """At least one of `options` must hold. `str()` gives a Python expression."""

    options: tuple[Relation, ...]
    node: str = ""
    """The node that asks for it, such as `Concat "up1/cat"`."""

    @property
    def symbols(self) -> frozenset[str]:
        return _symbols(self.options)

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return any(option.holds(sizes) for option in self.options)

    def substituted(self, values: Mapping[str, Dim]) -> Condition:
        options = []
        for left, sign, right in self.options:
            with suppress(ShapeError):  # an option that divides by zero does not hold
                options.append(Relation(substitute(left, values), sign, substitute(right, values)))
        return Condition(tuple(options), self.node)

    def __str__(self) -> str:
        return " or ".join(map(str, self.options)) or "False"


def by_single_symbol(conditions: Iterable[Condition]) -> dict[str, list[Condition]]:
    """Returns the conditions that mention just one symbol, under its name."""
    own: dict[str, list[Condition]] = {}
    for condition in conditions:
        if len(names := condition.symbols) == 1:
            own.setdefault(min(names), []).append(condition)
    return own
