"""What a check is given, and what it reports."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ..dims import Shape
from ..graph import Array, Model
from ..inference import Inference

Sizes: TypeAlias = dict[str, int]
Feeds: TypeAlias = dict[str, Any]
Outputs: TypeAlias = list[Any]
Progress: TypeAlias = Callable[[str], None] | None


class Subject(NamedTuple):
    """A model, with the inference that set its infos."""

    model: Model
    inference: Inference
    file: Path | None = None
    """A file that holds this very model. It is run as it is, which spares writing a copy."""

    @property
    def shapes(self) -> dict[str, Shape | None]:
        """Of the inputs that a caller must give."""
        return {value.name: value.info.shape for value in self.model.graph.feeds}

    @property
    def output_names(self) -> list[str]:
        return [port.name for port in self.model.graph.ports]


class Sample(NamedTuple):
    """Real inputs, from `load_sample`."""

    inputs: Feeds
    outputs: Mapping[int, Array]
    """By position. It may hold some of them, or none."""


Samples: TypeAlias = Sample | Sequence[Sample] | None


def each_sample(samples: Samples) -> list[Sample]:
    return [samples] if isinstance(samples, Sample) else list(samples or ())


class Check(NamedTuple):
    """One comparison that passed."""

    kind: str
    sizes: Mapping[str, int]
    difference: float | None
    """The largest over all outputs; None if no values were compared."""
    uncovered: tuple[str, ...] = ()
    """The outputs whose values it says nothing about."""

    def __str__(self) -> str:
        found = "" if self.difference is None else f": largest difference {self.difference:.2g}"
        left = f" (not covering {', '.join(self.uncovered)})" if self.uncovered and found else ""
        return f"{self.kind}{at_sizes(self.sizes)}{found}{left}"


@dataclass(frozen=True)
class Verification:
    checks: tuple[Check, ...] = ()
    runtime: str = ""
    skipped: tuple[str, ...] = ()
    """Why a check could not run."""
    notes: tuple[str, ...] = ()
    """What limits the meaning of the checks that ran."""

    @property
    def difference(self) -> float | None:
        return max((c.difference for c in self.checks if c.difference is not None), default=None)

    @property
    def uncovered(self) -> tuple[str, ...]:
        """The outputs whose values no check compared."""
        first = self.checks[0].uncovered if self.checks else ()
        return tuple(name for name in first if all(name in check.uncovered for check in self.checks))

    @property
    def complete(self) -> bool:
        """Whether nothing was skipped, and the values of every output were compared."""
        return bool(self.checks) and not self.uncovered and not self.skipped

    def __add__(self, other: Verification) -> Verification:
        runtimes = dict.fromkeys(filter(None, [*self.runtime.split(" and "), *other.runtime.split(" and ")]))
        return Verification(
            self.checks + other.checks,
            " and ".join(runtimes),
            tuple(dict.fromkeys(self.skipped + other.skipped)),
            tuple(dict.fromkeys(self.notes + other.notes)),
        )


class CannotCheck(Exception):
    """Ends a check with no verdict. Its text is the reason that is reported."""

    def record(self) -> Verification:
        return Verification(skipped=(str(self),))


def at_sizes(sizes: Mapping[str, int]) -> str:
    return " at " + ", ".join(f"{name}={size}" for name, size in sizes.items()) if sizes else ""
