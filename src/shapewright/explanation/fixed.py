"""Whether each fixed dim can be freed. The answer comes from the passes that `reshape` runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from ..dims import Condition, Domain, Expr, substitute, symbol, symbols_of
from ..errors import ShapewrightError
from ..inference import Inference, Shapes, infer, names_in, substituted
from ..retargeting import Freed, Request, Unclear
from ..retargeting.batch import is_batch_name
from .asking import all_hold, closest
from .commands import Options, specs
from .naming import LENGTHS, SEQUENCES, Axis, Naming
from .wording import rules

Attempt = Callable[[Options], tuple[Request, Freed | None]]
"""Frees a copy of the model, without running it. None if nothing is baked."""
Status = Literal["free", "bounded", "confirmable", "unclear", "blocked", "untried"]

CERTAIN: tuple[Status, ...] = ("free", "bounded")
LIKELY: tuple[Status, ...] = (*CERTAIN, "confirmable")

_MAX_TRIALS = 24
_MIN_TRIALS = 2
_NODE_BUDGET = 60_000
"""Over all trials, so that a large model has only its batch and its lengths tried."""
_MAX_SHIFT = 512


class FixedDim(NamedTuple):
    name: str
    size: int
    axes: list[Axis]
    status: Status
    named: bool = False
    """Whether the file names it, and yet bakes it inside."""
    constants: Mapping[str, int] = {}
    """How many constants bake it, or a dim that is freed `together` with it, by kind."""
    together: tuple[str, ...] = ()
    alone: bool = False
    """Whether it was freed only by itself, since the lengths cannot all be freed at once."""
    accepts: str = ""
    """The sizes that it can have once it is freed."""
    node: str = ""
    why: str = ""
    """What blocks it, or what is unclear."""
    hint: str = ""


class Trial(NamedTuple):
    """A model with some dims freed, in our names for them."""

    options: Options
    freed: Freed
    inference: Inference
    shapes: Shapes
    conditions: list[Condition]
    baked: dict[str, int]


class Survey:
    def __init__(self, naming: Naming, own: Sequence[Condition], attempt: Attempt, nodes: int) -> None:
        self._naming, self._attempt = naming, attempt
        self._trials: dict[Options, Trial | ShapewrightError | None] = {}
        self._most = max(_MIN_TRIALS, min(_MAX_TRIALS, _NODE_BUDGET // (nodes + 1)))
        self._sizes = naming.baked | _held(names_in(naming.own), own)
        self.dims: dict[str, FixedDim] = {}
        self.edited: dict[str, list[str]] = {}
        """The dims that each node bakes, by the name of its first output."""

    def run(self, asked: Collection[str]) -> None:
        """The dims that are `asked` about come before those that are seldom freed."""
        roles = self._naming.roles
        self._try([name for name, role in roles.items() if role == "batch"])
        rest = [name for name in self._sizes if roles.get(name) != "batch"]
        self._try([name for name in rest if roles.get(name) in LENGTHS], needed=True)
        for name in sorted(rest, key=lambda name: name not in asked):
            if name not in self.dims:
                self._try([name], needed=name in asked)
        order = names_in(self._naming.named)
        self.dims = {name: self.dims[name] for name in order if name in self.dims}

    def together(self, statuses: Collection[Status], asked: Collection[str]) -> Trial | None:
        """The batch, the lengths and the dims `asked` about, freed at once as far as that works."""
        able = [dim for dim in self.dims.values() if dim.status in statuses]
        able = [dim for dim in able if dim.name in asked or self._is_worth_offering(dim)]
        groups = list(dict.fromkeys([(dim.name,) if not dim.together else dim.together for dim in able]))
        for names in ([dim.name for dim in able], *sorted(groups, key=len, reverse=True)):
            trial = self._trial(names) if names else None
            if not isinstance(trial, Trial) or trial.options.assume:
                continue
            if all(self._judged(name, trial).status in statuses for name in trial.baked):
                return trial
        return None

    def allows(self, options: Options) -> bool:
        """Whether `reshape` gets as far as its runs with these options."""
        try:
            _, freed = self._attempt(options)
        except ShapewrightError:
            return False
        return freed is None or all(d.grade != "guess" or d.kind == "table" for d in freed.decisions)

    def _try(self, names: list[str], needed: bool = False) -> None:
        if not names:
            return
        if len(self._trials) >= self._most and not needed:
            self.dims |= {name: self._bare(name, "untried") for name in names if name in self._sizes}
            return
        trial = self._trial(names)
        if isinstance(trial, Trial):
            self._sizes |= trial.baked
            found = [self._judged(name, trial) for name in trial.baked]
        elif trial is not None:
            found = [self._refused(name, trial) for name in names if name in self._sizes]
        else:
            return
        apart = self._naming.roles.get(names[0]) != "batch" and len(names) > 1
        if apart and any(dim.status not in LIKELY for dim in found):
            for name in names:
                self._try([name])
            # What is only unclear when freed together may be impossible alone.
            alone = {name for name, dim in self.dims.items() if dim.status in LIKELY}
            if len(alone.intersection(names)) > 1:
                self.dims |= {name: self.dims[name]._replace(alone=True) for name in names if name in alone}
            found = [dim for dim in found if dim.status == "unclear" and dim.name not in alone]
        self.dims |= {dim.name: dim for dim in found}
        if isinstance(trial, Trial) and found:
            marked = [dim.name for dim in found if dim.status in LIKELY or self._is_usual(dim.name)]
            for output in trial.freed.edited if marked else ():
                self.edited.setdefault(output, []).extend(marked)

    def _is_worth_offering(self, dim: FixedDim) -> bool:
        if dim.status == "confirmable":  # it takes a mask or a causal model, which images seldom have
            return self._naming.roles.get(dim.name) in SEQUENCES
        return dim.named or self._is_usual(dim.name)

    def _is_usual(self, name: str) -> bool:
        return self._naming.roles.get(name) in ("batch", *LENGTHS)

    def _options(self, names: Collection[str]) -> Options:
        naming = self._naming
        batches = [name for name in names if naming.roles.get(name) == "batch"]
        if len(batches) == len(names) and naming.batches_alike:
            return Options(batch=True)
        others = {name: size for name, size in naming.baked.items() if name not in names}
        spelled = {str(ours): symbol(theirs) for theirs, ours in naming.aliases.items()}
        shapes = substituted(substituted(naming.named, others), spelled)
        keys = [key for key in naming.feeds if not symbols_of(*naming.named[key] or ()).isdisjoint(names)]
        marked = naming.batches_alike and not all(is_batch_name(str(spelled.get(n, n))) for n in batches)
        return Options(marked, specs(naming, shapes, keys))

    def _trial(self, names: Collection[str]) -> Trial | ShapewrightError | None:
        options = self._options(names)
        if options not in self._trials:
            try:
                self._trials[options] = self._tried(options)
            except ShapewrightError as error:
                self._trials[options] = error
        return self._trials[options]

    def _tried(self, options: Options) -> Trial | None:
        try:
            request, freed = self._attempt(options)
        except Unclear as unclear:
            if options.assume or not unclear.guessable:
                raise
            # Something that no guess can help may lie behind it.
            return self._tried(options._replace(assume=True))
        return None if freed is None else self._in_our_names(options, request, freed)

    def _in_our_names(self, options: Options, request: Request, freed: Freed) -> Trial:
        shapes: Shapes = {}
        baked: dict[str, int] = {}
        for key, shape in request.freed.items():
            pairs = list(zip(shape or (), self._naming.named[key] or ()))
            for theirs, ours in pairs:
                size = substitute(theirs, request.hints)
                if (
                    isinstance(theirs, Expr)
                    and isinstance(size, int)
                    and isinstance(ours, Expr)
                    and ours.name
                ):
                    baked[str(ours)] = size
            shapes[key] = shape and tuple([dim if isinstance(dim, int) else ours for dim, ours in pairs])
        shapes = substituted(shapes, {n: size for n, size in self._naming.baked.items() if n not in baked})
        inference = freed.inference if shapes == request.freed else infer(freed.inference.model, shapes)
        return Trial(options, freed, inference, shapes, inference.conditions(), baked)

    def _bare(self, name: str, status: Status) -> FixedDim:
        naming = self._naming
        return FixedDim(name, self._sizes[name], naming.axes(name), status, name not in naming.baked)

    def _refused(self, name: str, error: ShapewrightError) -> FixedDim:
        why = error.message.partition(": ")[2] if error.message.startswith("cannot free") else error.message
        return self._bare(name, "blocked")._replace(node=error.node, why=why, hint=error.hint)

    def _binding(self, name: str, asked: list[Condition], trial: Trial) -> list[Condition]:
        """Without those that mention dims which were free already, and hold whenever those are valid."""
        typical = {other: self._naming.typical(other) for other in names_in(trial.shapes)}
        sizes = closest(trial.conditions, typical | trial.baked, trial.baked)
        probes = [sizes | {name: size} for size in range(1, _MAX_SHIFT)]
        return [c for c in asked if c.symbols <= trial.baked.keys() or not all(map(c.holds, probes))]

    def _judged(self, name: str, trial: Trial) -> FixedDim:
        asked = [condition for condition in trial.conditions if name in condition.symbols]
        if not _can_move(name, trial.conditions, trial.baked):
            blocker = next((c for c in asked if not _can_move(name, [c], trial.baked)), asked[0])
            why = f"{blocker.node} needs {blocker}"
            return self._bare(name, "blocked")._replace(node=blocker.node, why=why)
        found = rules([name], self._binding(name, asked, trial))
        limited = any(
            len(rule.dims) > 1 or (domain := Domain.of(name, rule.conditions)) is None or domain.high
            for rule in found
        )
        dim = self._bare(name, "bounded" if limited else "free")._replace(
            constants=dict(trial.freed.changes.most_common()),
            together=tuple(trial.baked) if len(trial.baked) > 1 else (),
            accepts="; ".join(rule.words for rule in found),
            node=found[0].node,
        )
        others = trial.baked.keys() - {name}
        guesses = [
            d for d in trial.freed.decisions if d.grade == "guess" and not (d.dims and d.dims <= others)
        ]
        if not guesses:
            return dim
        guess = min(guesses, key=lambda decision: decision.kind == "table")
        return dim._replace(
            status="confirmable" if guess.kind == "table" and not trial.options.assume else "unclear",
            node=guess.node,
            why=f"{guess.node} {guess.unclear}",
            hint=Unclear(guess).hint,
        )


def _held(names: Sequence[str], conditions: Sequence[Condition]) -> dict[str, int]:
    """The free dims that work at one size only."""
    domains = {name: Domain.of(name, [c for c in conditions if c.symbols == {name}]) for name in names}
    return {name: d.low for name, d in domains.items() if d and d.low == d.high and not d.extras}


def _can_move(name: str, conditions: Sequence[Condition], baked: Mapping[str, int]) -> bool:
    """Whether another size meets `conditions`, by itself or in step with the dims freed with it."""
    size, others = baked[name], {other: value for other, value in baked.items() if other != name}
    asked = [c for c in conditions if name in c.symbols and c.symbols <= baked.keys()]
    domain = Domain.of(name, [condition.substituted(others) for condition in asked])
    # Most ops also broadcast a size of 1, which is no freedom.
    if domain is None or any(near > 1 or 2 >= size > near for near in domain.neighbours(size)):
        return True
    tied = frozenset[str]().union(*[condition.symbols for condition in asked])
    shifts = [shift for shift in range(-_MAX_SHIFT, _MAX_SHIFT + 1) if shift and size + shift > 1]
    moves = ({**baked, **{other: max(1, baked[other] + shift) for other in tied}} for shift in shifts)
    return len(tied) > 1 and any(all_hold(conditions, sizes) for sizes in moves)
