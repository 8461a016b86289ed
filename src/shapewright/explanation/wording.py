"""Conditions and amounts in words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..dims import Condition, Domain

_MAX_LISTED = 6


class Rule(NamedTuple):
    """The sizes that some dims may have."""

    dims: tuple[str, ...]
    words: str
    conditions: tuple[Condition, ...]

    @property
    def node(self) -> str:
        return self.conditions[0].node if self.conditions else ""


def rules(names: Iterable[str], conditions: Sequence[Condition]) -> list[Rule]:
    """One for each of `names`, then one for each condition that ties one of them to other dims."""
    found, names = [], list(names)
    joint = [c for c in conditions if len(c.symbols) > 1 and not c.symbols.isdisjoint(names)]
    for name in names:
        own = tuple([condition for condition in conditions if condition.symbols == {name}])
        domain = Domain.of(name, own)
        if own or not any(name in condition.symbols for condition in joint):
            found.append(Rule((name,), _words(domain) if domain else " and ".join(map(_whole, own)), own))
    return found + [Rule(tuple(sorted(c.symbols)), str(c), (c,)) for c in joint]


def _whole(condition: Condition) -> str:
    return f"({condition})" if len(condition.options) > 1 else str(condition)


def _words(domain: Domain) -> str:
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
