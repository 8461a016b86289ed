"""Conditions, shapes and amounts as a person would write them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from ..dims import Atom, Condition, Dim, Domain, Expr, Facts, Relation, at_most, format_shape, symbol
from ..dims.examples import all_hold, closest
from ..dims.expr import combine, flattened
from ..dims.substitution import map_atoms
from ..errors import TooComplex
from ..graph import Node

_MAX_LISTED = 6
_LONGEST_DIM = 48
_LONGEST_CONDITION = 96
_MAX_SCANNED = 4096
_EXAMPLE_SIZE = 64
_VERBS = {"==": "equals", "!=": "is not", "<=": "is at most"}


class Rule(NamedTuple):
    """The sizes that some dims may have."""

    dims: tuple[str, ...]
    words: str
    conditions: tuple[Condition, ...]
    branch: str = ""
    """The subgraph that asks for it, if a run may never enter that."""

    @property
    def node(self) -> str:
        return self.conditions[0].node if self.conditions else ""


def rules(names: Iterable[str], conditions: Sequence[Condition]) -> list[Rule]:
    """Returns a rule for each of `names`, then rules for the conditions that tie them to other dims."""
    own: dict[str, list[Condition]] = {name: [] for name in names}
    joint = []
    for condition in _without_implied(conditions):
        symbols = condition.symbols
        if len(symbols) > 1 and not symbols.isdisjoint(own):
            joint.append(condition)
        elif len(symbols) == 1 and min(symbols) in own:
            own[min(symbols)].append(condition)
    tied = {name for condition in joint for name in condition.symbols}
    found = [_own_rule(name, asked) for name, asked in own.items() if asked or name not in tied]
    wordless: dict[tuple[str, ...], list[Condition]] = {}
    for condition in joint:
        dims = tuple(sorted(condition.symbols))
        if words := in_words(condition):
            found.append(Rule(dims, words, (condition,)))
        else:
            wordless.setdefault(dims, []).append(condition)
    return found + [
        Rule(dims, _by_example(dims, conditions), tuple(asked)) for dims, asked in wordless.items()
    ]


def _without_implied(conditions: Sequence[Condition]) -> list[Condition]:
    """Drops each condition on several dims that follows from the shorter ones."""
    joint = [condition for condition in conditions if len(condition.symbols) > 1]
    if len(joint) < 2:
        return list(conditions)
    facts, implied = Facts(), set()
    for name in {name for condition in joint for name in condition.symbols}:
        facts.narrow(symbol(name), low=1)
    for condition in sorted(joint, key=lambda condition: (len(condition.options), len(str(condition)))):
        with suppress(TooComplex):
            options = plain_condition(condition).options
            if any(map(facts.decide, options)):
                implied.add(condition)
            elif len(options) == 1:
                facts.assume(options[0])
    return [condition for condition in conditions if condition not in implied]


def _own_rule(name: str, conditions: list[Condition]) -> Rule:
    domain = Domain.of(name, conditions)
    if domain is not None:
        return Rule((name,), _domain_words(domain), tuple(conditions))
    valid = (size for size in range(1, _MAX_SCANNED) if all_hold(conditions, {name: size}))
    first = list(islice(valid, _MAX_LISTED))
    words = f"only some sizes, such as {_numbers(first)}" if first else f"no size below {_MAX_SCANNED}"
    return Rule((name,), words, tuple(conditions))


def _by_example(names: Sequence[str], conditions: Sequence[Condition]) -> str:
    sizes = closest(conditions, dict.fromkeys(names, _EXAMPLE_SIZE))
    example = f", such as {assignments(sizes)}" if all_hold(conditions, sizes) else ""
    return f"only some combinations{example}"


def in_words(condition: Condition) -> str:
    """Returns the condition as a clause, or nothing if it has no form that a person would read."""
    options = plain_condition(condition).options
    sides = {options[0].left, options[0].right} if options else set()
    ones = [option.left for option in options[1:] if option.sign == "==" and option.right == 1]
    if len(options) == 3 and options[0].sign == "==" and set(ones) == sides:
        words = f"{_relation_words(options[0])}, unless one is 1"
    else:
        words = ", or ".join(map(_relation_words, options))
    is_readable = len(words) <= _LONGEST_CONDITION and words.count("min(") + words.count("max(") < 2
    return words if is_readable else ""


def plain_condition(condition: Condition) -> Condition:
    """Returns the same condition, for sizes from 1 up, with limits written as limits."""
    return condition._replace(options=tuple(dict.fromkeys(map(_plain_relation, condition.options))))


def _plain_relation(relation: Relation) -> Relation:
    """Returns `a <= b` for `a == min(a, b)` and for `b == max(a, b)`."""
    left, sign, right = plain(relation.left), relation.sign, plain(relation.right)
    for one, other in (left, right), (right, left):
        least, most = flattened("min", [other]), flattened("max", [other])
        if sign == "==" and len(least) == 2 and one in least:
            return at_most(one, least[1 - least.index(one)])
        if sign == "==" and len(most) == 2 and one in most:
            return at_most(most[1 - most.index(one)], one)
    if sign != "<=" and isinstance(left, int):
        return Relation(right, sign, left)
    return Relation(left, sign, right)


def _relation_words(relation: Relation) -> str:
    left, sign, right = relation
    if sign == "<=" and isinstance(left, int):
        return f"{right} is at least {left}"
    if sign == "==" and right == 0 and isinstance(left, Expr):
        for top, bottom in [atom.args for atoms, _ in left.terms for atom in atoms if atom.kind == "floor"]:
            if left == top % bottom:
                return f"{top} is a multiple of {bottom}"
    return f"{left} {_VERBS[sign]} {right}"


@lru_cache(maxsize=1 << 12)
def plain(dim: Dim) -> Dim:
    """Returns the dim with the larger of two sizes for their broadcast, which differs only at 0."""

    def replace(atom: Atom) -> Dim:
        if atom.kind == "symbol":
            return atom.expr
        return combine("max" if atom.kind == "broadcast" else atom.kind, list(map(plain, atom.args)))

    with suppress(TooComplex):
        return dim if isinstance(dim, int) else Facts().simplify(map_atoms(dim, replace))
    return dim


def dim_text(dim: Dim) -> str:
    """Returns the dim's formula, or "?" if that is too long to read."""
    text = str(plain(dim))
    return text if len(text) <= _LONGEST_DIM or (isinstance(dim, Expr) and dim.name) else "?"


def shape_text(shape: Iterable[Dim] | None) -> str:
    return format_shape(None if shape is None else map(dim_text, shape))


def _domain_words(domain: Domain) -> str:
    low, high, period, remainders, extras = domain
    if not remainders:
        return _numbers(extras) if extras else "no size"
    if high is not None and (high - low) // period * len(remainders) < _MAX_LISTED:
        members = [*extras, *[n for n in range(low, high + 1) if n in domain]]
        return f"only {_numbers(members)}"
    bounded_below = any(n % period in remainders for n in range(1, min(low, period + 1)))
    if high is not None:
        limits = f"from {low} to {high}" if bounded_below else f"at most {high}"
    else:
        limits = f"at least {low}" if bounded_below else ""
    words = ", ".join(filter(None, [_steps(period, remainders), limits])) or "any size"
    return f"{words}; also {_numbers(extras)}" if extras else words


def _steps(period: int, remainders: frozenset[int]) -> str:
    if period == 1:
        return ""
    count, multiple = len(remainders), f"a multiple of {period}"
    if count == 1:
        rest = min(remainders)
        return ("even", "odd")[rest] if period == 2 else f"{multiple} plus {rest}" if rest else multiple
    spread = "1" if count == 2 else f"up to {count - 1}"
    if remainders == set(range(count)):
        return f"{multiple} or {spread} more"
    if remainders == {-n % period for n in range(count)}:
        return f"{multiple} or {spread} less"
    return f"{multiple} plus {_numbers(remainders)}"


def _numbers(numbers: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    parts = [[f"{run[0]} to {run[-1]}"] if len(run) > 2 else list(map(str, run)) for run in runs]
    return listed([text for part in parts for text in part], "or")


def op_name(node: Node) -> str:
    """Returns the op as its own file calls it, which is how `str(node)` begins."""
    return str(node).partition(' "')[0]


def listed(words: Sequence[str], joiner: str = "and") -> str:
    return "".join(words) if len(words) < 2 else f"{', '.join(words[:-1])} {joiner} {words[-1]}"


def first_few(words: Sequence[str], most: int = 3) -> str:
    return listed(words if len(words) <= most else [*words[: most - 1], f"{len(words) - most + 1:,} more"])


def assignments(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def amount(number: int, of_bytes: bool = False) -> str:
    """To three figures, such as `1.25 G` or `48.0 MiB`."""
    step, units = (1024, "B KiB MiB GiB TiB PiB") if of_bytes else (1000, " k M G T P")
    for power, unit in enumerate(units.split(" ")):
        scaled = number / step**power if number.bit_length() < 1000 else float("inf")
        if scaled < 999.5:
            digits = 0 if not power or scaled >= 99.95 else 1 if scaled >= 9.995 else 2
            return f"{scaled:.{digits}f} {unit}".strip()
    return f"over 999 {unit}"
