"""What a check is given, and what it reports."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ..dims import Shape
from ..errors import Refusal
from ..graph import Array, Model, Node
from ..inference import Inference
from ..inference.input_roles import InputRole, input_roles

Sizes: TypeAlias = dict[str, int]
Feeds: TypeAlias = dict[str, Any]
Outputs: TypeAlias = list[Any]
Progress: TypeAlias = Callable[[str], None] | None
Oracle: TypeAlias = Callable[[Feeds], Outputs]

ORIGINAL = "the original"
FREED_MODEL = "the freed model"
"""What a pinned model is compared with after its dims were freed. That is no evidence for the freeing."""
STEP_BEFORE = "the step before"
"""What each later pass of a chain is compared with. That is no evidence for the earlier passes."""
_OWN_MODELS = (STEP_BEFORE, FREED_MODEL)


class _ModelParts(NamedTuple):
    model: Model
    inference: Inference
    file: Path | None = None
    """A file that holds this very model. It is run as it is, which spares writing a copy."""


class InferredModel(_ModelParts):
    """A model, with the inference that set its infos. It is not edited while checks hold it."""

    @cached_property
    def shapes(self) -> dict[str, Shape | None]:
        """The shapes of the inputs that a caller must give."""
        return {value.name: value.info.shape for value in self.model.graph.feeds}

    @cached_property
    def output_names(self) -> list[str]:
        return [port.name for port in self.model.graph.ports]

    @cached_property
    def roles(self) -> dict[str, InputRole]:
        return input_roles(self.model.graph)

    def inputs_of_kind(self, *kinds: str) -> list[str]:
        return [name for name, role in self.roles.items() if role.kind in kinds]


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
    against: str = ORIGINAL
    partial: bool = False
    """Whether it compared only the positions that the original has too."""
    step: int = 0
    """Which pass of a chain it checked."""

    def __str__(self) -> str:
        text = f"{self.kind}{at_sizes(self.sizes)}"
        if self.difference is not None:
            text += f": largest difference {self.difference:.2g}"
            if self.uncovered:
                text += f" (not covering {_some(self.uncovered)})"
        return text


class FreedDim(NamedTuple):
    """A dim that was a number in the original."""

    name: str
    baked: int
    is_batch: bool = False
    can_grow: bool = False
    """Whether the result takes sizes above the baked one."""
    step: int = 0
    """Which pass of a chain freed it."""


@dataclass(frozen=True)
class Verification:
    checks: tuple[Check, ...] = ()
    runtime: str = ""
    skipped: tuple[str, ...] = ()
    """Why a check could not run."""
    notes: tuple[str, ...] = ()
    """What limits the meaning of the checks that ran."""
    freed: tuple[FreedDim, ...] = ()

    @property
    def difference(self) -> float | None:
        return max((c.difference for c in self.checks if c.difference is not None), default=None)

    @property
    def uncovered(self) -> tuple[str, ...]:
        """The outputs whose values no check compared, in some step."""
        steps = dict.fromkeys(check.step for check in self.checks)
        return tuple(dict.fromkeys(name for step in steps for name in _uncovered(self._covering(step))))

    def _covering(self, step: int) -> list[Check]:
        """Returns the checks that say something about a step."""
        return [c for c in self.checks if c.step == step or (c.step > step and c.against not in _OWN_MODELS)]

    @property
    def complete(self) -> bool:
        """Whether nothing was skipped, and the values of every output were compared."""
        return self.difference is not None and not self.uncovered and not self.skipped

    @property
    def verified(self) -> bool:
        """Whether it is complete, and values were compared at the sizes that the request made new."""
        return self.complete and not any(self._missing(dim) for dim in self._freed_dims())

    @property
    def not_compared(self) -> list[str]:
        """What the checks say nothing about, each with the way to have it compared."""
        gaps = list(self.skipped)
        if self.checks and self.difference is None:
            gaps.append("any values; --sample with real inputs and outputs would compare them")
        elif self.uncovered:
            gaps.append(f"the values of {_some(self.uncovered)}; --sample with real inputs may compare them")
        for dim in self._freed_dims():
            gap = self._missing(dim) or self._missing_above(dim)
            if gap:
                gaps.append(f"{gap}; --reference or --sample at such a size would compare them")
        return gaps

    def _freed_dims(self) -> Iterator[FreedDim]:
        batches = {dim.name: dim for dim in self.freed if dim.is_batch}
        yield from ({dim.name: dim for dim in self.freed} | batches).values()

    def _evidence(self, dim: FreedDim) -> list[Check]:
        """Returns the checks that compared values at a new size of the dim."""
        compared = [
            c for c in self._covering(dim.step) if c.difference is not None and c.against != FREED_MODEL
        ]
        return [check for check in compared if check.sizes.get(dim.name, dim.baked) != dim.baked]

    def _largest(self, dim: FreedDim) -> int:
        return max(
            [dim.baked, *[check.sizes[dim.name] for check in self._evidence(dim) if not check.partial]]
        )

    def _missing(self, dim: FreedDim) -> str:
        pins = [c.sizes[dim.name] for c in self.checks if c.against == FREED_MODEL and dim.name in c.sizes]
        if pins and set(pins) == {dim.baked}:
            return ""
        evidence = [check for check in self._evidence(dim) if not check.partial]
        if not evidence:
            return f"values at another {dim.name} than {dim.baked}"
        if _uncovered(evidence):
            return f"the values of {_some(_uncovered(evidence))} at another {dim.name} than {dim.baked}"
        if not dim.is_batch and max(pins, default=0) > self._largest(dim):
            return f"values at {dim.name}={max(pins)}, other than with {FREED_MODEL}"
        return ""

    def _missing_above(self, dim: FreedDim) -> str:
        is_pinned = any(check.against == FREED_MODEL and dim.name in check.sizes for check in self.checks)
        if not dim.can_grow or is_pinned or self._largest(dim) > dim.baked:
            return ""
        if any(check.partial for check in self._evidence(dim)):
            return f"values beyond the first {dim.baked} positions of {dim.name}"
        return f"values at a {dim.name} above {dim.baked}"

    def then(self, later: Verification) -> Verification:
        """Returns the record with that of the next pass, whose original was the result of this one."""
        step = 1 + max([own.step for own in self.checks] + [own.step for own in self.freed], default=0)
        checks = [check._replace(step=check.step + step) for check in later.checks]
        for k, check in enumerate(checks):
            if check.against == ORIGINAL:
                checks[k] = check._replace(
                    kind=check.kind.replace(ORIGINAL, STEP_BEFORE), against=STEP_BEFORE
                )
        freed = [dim._replace(step=dim.step + step) for dim in later.freed]
        return self + replace(later, checks=tuple(checks), freed=tuple(freed))

    def __add__(self, other: Verification) -> Verification:
        runtimes = dict.fromkeys(filter(None, [*self.runtime.split(" and "), *other.runtime.split(" and ")]))
        return Verification(
            self.checks + other.checks,
            " and ".join(runtimes),
            tuple(dict.fromkeys(self.skipped + other.skipped)),
            tuple(dict.fromkeys(self.notes + other.notes)),
            tuple(dict.fromkeys(self.freed + other.freed)),
        )


def _uncovered(checks: Sequence[Check]) -> tuple[str, ...]:
    compared = [check for check in checks if check.difference is not None] or checks
    if not compared:
        return ()
    always = set(compared[0].uncovered).intersection(*[check.uncovered for check in compared])
    return tuple([name for name in compared[0].uncovered if name in always])


def _some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{', '.join(names[:3])} and {len(names) - 3} more"


class CannotCheck(Exception):
    """Ends a check with no verdict. Its text is the reason that is reported."""

    def record(self) -> Verification:
        return Verification(skipped=(str(self),))

    def refusal(self, against: str) -> Refusal:
        """Returns the error for a check that the user asked for."""
        return Refusal(
            f"the result could not be compared with {against}",
            details=[str(self)],
            hint=f"{against} must run here, on inputs that the result takes too",
        )


class CannotLoad(CannotCheck):
    """No runtime here loads the model."""


class CannotRun(CannotCheck):
    """The model loads, and fails on every input that was tried."""


def of_ops(nodes: Iterable[Node], is_wanted: Callable[[Node], object]) -> list[Node]:
    """Returns the nodes that are wanted. That must depend on the op alone, so one node of each is asked."""
    nodes = list(nodes)
    ops = {op for op, node in {node.op: node for node in nodes}.items() if is_wanted(node)}
    return [node for node in nodes if node.op in ops]


def at_sizes(sizes: Mapping[str, int]) -> str:
    spelled = [f"{name}={size}" for name, size in sizes.items()]
    if len(spelled) > 12:
        spelled[10:] = [f"and {len(spelled) - 10:,} more"]
    return " at " + ", ".join(spelled) if spelled else ""


def tell(progress: Progress, text: str) -> None:
    if progress is not None:
        progress(text)
