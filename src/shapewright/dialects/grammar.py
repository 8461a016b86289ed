"""What the entries of a pattern mean in each dialect, and a pattern as a list of steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from ..dims import Dim
from ..errors import ShapeError

Action = Literal["size", "infer", "copy", "skip", "rest", "merge", "split"]

MEANINGS: dict[Action, str] = {
    "size": "is that size itself",
    "infer": "stands for the size that keeps the element count",
    "copy": "copies one input size",
    "skip": "drops an input axis of size 1",
    "rest": "copies all remaining input sizes",
    "merge": "multiplies two input sizes into one",
    "split": "splits one input size into two, given by its two operands",
}


class EntryError(ShapeError):
    """A fault that one entry of the pattern is to blame for."""

    def __init__(self, message: str, entry: int = 0) -> None:
        super().__init__(message)
        self.entry = entry


class Grammar(NamedTuple):
    """A dialect with its flag decided."""

    codes: Mapping[int, Action]
    least: int
    """The smallest entry that is a size."""
    reverse: bool = False
    single_unknown: bool = False
    """Whether a split's -1 counts as the pattern's only -1."""
    infers_beside_zero: bool = False

    def code(self, action: Action) -> int | None:
        return next((code for code, meaning in self.codes.items() if meaning == action), None)


class Dialect(NamedTuple):
    flag: str
    """The name of its boolean option, if it has one."""
    grammars: Mapping[bool, Grammar]


_ZERO_IS_A_SIZE = Grammar({-1: "infer"}, least=0)
_ZERO_COPIES = Grammar({0: "copy", -1: "infer"}, least=1)
_NPX = Grammar(
    {-1: "infer", -2: "copy", -3: "skip", -4: "rest", -5: "merge", -6: "split"}, least=0, single_unknown=True
)
_LEGACY = Grammar({0: "copy", -1: "infer", -2: "rest", -3: "merge", -4: "split"}, least=1)

DIALECTS = {
    "numpy": Dialect("", {False: _ZERO_IS_A_SIZE}),
    "onnx": Dialect("allowzero", {False: _ZERO_COPIES, True: _ZERO_IS_A_SIZE}),
    "ngraph-v1": Dialect(
        "special_zero",
        {
            True: _ZERO_COPIES._replace(infers_beside_zero=True),
            False: _ZERO_IS_A_SIZE._replace(infers_beside_zero=True),
        },
    ),
    "ngraph-v0": Dialect("", {False: Grammar({}, least=0)}),
    "loco": Dialect("", {False: Grammar({}, least=1)}),
    "mxnet-npx": Dialect("reverse", {False: _NPX, True: _NPX._replace(reverse=True)}),
    "mxnet-legacy": Dialect("reverse", {False: _LEGACY, True: _LEGACY._replace(reverse=True)}),
}


class Step(NamedTuple):
    action: Action
    entry: int
    """Its place in the pattern as written."""
    operands: tuple[Dim, ...] = ()
    """The size itself, or the two parts of a split."""


def read_steps(grammar: Grammar, pattern: Sequence[Dim]) -> list[Step]:
    """The steps in the order of reading. Raises for every fault that needs no input shape to be seen."""
    unread = list(enumerate(pattern))[:: 1 if grammar.reverse else -1]
    steps, unknowns = [], []
    while unread:
        index, entry = unread.pop()
        if not isinstance(entry, int) and not grammar.codes:
            raise EntryError(f"the target holds only constants, and {entry} is a symbol", index)
        if not isinstance(entry, int) or entry >= grammar.least:
            steps.append(Step("size", index, (entry,)))
        elif entry not in grammar.codes:
            raise EntryError(f"{entry} is neither a size nor a code", index)
        elif grammar.codes[entry] == "split":
            operands = _split_operands(unread, index)
            unknowns += [place for place, part in operands if part == -1 and grammar.single_unknown]
            steps.append(Step("split", index, tuple(part for _, part in operands)))
        else:
            unknowns += [index] if entry == -1 else []
            steps.append(Step(grammar.codes[entry], index))
    if len(unknowns) > 1:
        raise EntryError("only one size can be inferred, but -1 appears twice", unknowns[1])
    return steps


def _split_operands(unread: list[tuple[int, Dim]], index: int) -> list[tuple[int, Dim]]:
    if len(unread) < 2:
        raise EntryError(f"a split takes two operands, but has {len(unread)}", index)
    operands = [unread.pop(), unread.pop()]
    for place, part in operands:
        if isinstance(part, int) and part < -1:
            raise EntryError(f"an operand of a split is a size or -1, not {part}", place)
    if all(part == -1 for _, part in operands):
        raise EntryError("only one operand of a split can be -1", operands[1][0])
    return operands
