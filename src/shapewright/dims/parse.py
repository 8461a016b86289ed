"""Reads a dim from text such as `past + seq` or `(height + 31)//32`. Nothing is evaluated as code."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable

from ..errors import ShapeError, UsageError
from .expr import Dim, combine, symbol

MAX_LENGTH = 1000
MAX_NESTING = 64
MAX_SIZE = (1 << 63) - 1

_TOKEN = re.compile(r"[\w.]+|//|\S")
_SUMS: dict[str, Callable[[Dim, Dim], Dim]] = {"+": operator.add, "-": operator.sub}
_PRODUCTS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}


def parse_dim(text: str) -> Dim:
    if len(text) > MAX_LENGTH:
        raise UsageError(f"a dim is longer than {MAX_LENGTH} characters")
    if text.isascii() and text.isidentifier():  # most are plain names
        return symbol(text)
    parser = _Parser(text)
    try:
        dim = parser.sum(0)
    except (ZeroDivisionError, ShapeError):
        raise parser.error("it divides by zero") from None
    if parser.tokens:
        raise parser.error(f"unexpected {parser.tokens[-1]!r}")
    return parser.in_range(dim)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[str] = _TOKEN.findall(text)[::-1]

    def error(self, why: str) -> UsageError:
        return UsageError(
            f"cannot read the dim {self.text!r}: {why}",
            hint="a dim is a whole number, a name, or an expression of them with + - * // % min max",
        )

    def in_range(self, dim: Dim) -> Dim:
        if isinstance(dim, int) and abs(dim) > MAX_SIZE:
            raise self.error("a number does not fit in 64 bits")
        return dim

    def take(self, *wanted: str) -> str:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in wanted else ""

    def sum(self, depth: int) -> Dim:
        dim = self.product(depth)
        while sign := self.take(*_SUMS):
            dim = _SUMS[sign](dim, self.product(depth))
        return dim

    def product(self, depth: int) -> Dim:
        dim = self.factor(depth)
        while sign := self.take(*_PRODUCTS):
            dim = _PRODUCTS[sign](dim, self.factor(depth))
        return dim

    def factor(self, depth: int) -> Dim:
        if depth > MAX_NESTING:
            raise self.error(f"it nests more than {MAX_NESTING} deep")
        if not self.tokens:
            raise self.error("it ends too soon")
        token = self.tokens.pop()
        if token == "-":
            return -self.factor(depth + 1)
        if token == "(":
            return self.closed([self.sum(depth + 1)])[0]
        if token in ("min", "max") and self.take("("):
            args = [self.sum(depth + 1)]
            while self.take(","):
                args.append(self.sum(depth + 1))
            return combine("min" if token == "min" else "max", self.closed(args))
        if token.isdecimal():
            return self.in_range(int(token))
        if (token[0] + token[1:].replace(".", "_")).isidentifier():
            return symbol(token)
        raise self.error(f"unexpected {token!r}")

    def closed(self, dims: list[Dim]) -> list[Dim]:
        if not self.take(")"):
            raise self.error("a bracket is not closed")
        return dims
