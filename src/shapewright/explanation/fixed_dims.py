"""Whether each fixed dim can be freed. The answer comes from the passes that `reshape` runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from ..dims import Condition, Dim, Domain, Expr, substitute, symbol, symbols_of
from ..dims.examples import all_hold, closest
from ..errors import ShapewrightError
from ..inference import Inference, Shapes, infer, names_in, substituted
from ..inference.dim_names import LENGTHS, SEQUENCES, Axis, DimNames
from ..inference.input_roles import is_batch_name
from ..report.words import rules
from ..retargeting import Freed, Request, Unclear
from ..retargeting.batch import folding_node
from ..retargeting.freeing import HeldSize
from ..retargeting.traced import traced_sizes
from .run_order import RunOrder
from .valid_sizes import safe_conditions

Status = Literal["free", "bounded", "confirmable", "unclear", "blocked", "untried"]

CERTAIN: tuple[Status, ...] = ("free", "bounded")
LIKELY: tuple[Status, ...] = (*CERTAIN, "confirmable")

_MAX_TRIALS = 10
_NODE_BUDGET = 30_000
"""Over all trials, so that a large model has only its batch and its lengths tried."""
_MAX_SHIFT = 512
_MAX_SPELLED_INPUTS = 3


class Options(NamedTuple):
    """What `reshape` is asked for."""

    batch: bool = False
    inputs: tuple[str, ...] = ()
    dims: tuple[str, ...] = ()
    assume: bool = False

    def words(self) -> list[str]:
        words = ["--batch"] if self.batch else []
        for flag, texts in ("--dim", self.dims), ("--input", self.inputs):
            for text in texts:
                words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
        return [*words, "--assume"] if self.assume else words


Attempt = Callable[[Options], tuple[Request, Freed | None]]
"""Frees a copy of the model, without running it. None if nothing is baked."""


def input_spec(key: str, shape: Sequence[Dim] | None) -> str:
    """Returns an input's shape as `--input` takes it. `?` keeps a free dim whose name cannot be typed."""
    texts = [str(dim) if all(map(str.isidentifier, symbols_of(dim))) else "?" for dim in shape or ()]
    return f"{key}:{','.join(texts).replace(' ', '')}"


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


class FixedDimTrials:
    """Tries the batch, then the lengths together, then each other dim."""

    def __init__(self, names: DimNames, attempt: Attempt, nodes: int, asked: Collection[str]) -> None:
        """The dims that are `asked` about are tried however large the model is."""
        self._names, self._attempt, self._asked = names, attempt, asked
        self._trials: dict[Options, Trial | ShapewrightError | None] = {}
        self.is_large = nodes > _NODE_BUDGET // 2
        self._most = min(_MAX_TRIALS, _NODE_BUDGET // (nodes + 1))
        self._sizes = names.baked | traced_sizes(names.inference, names_in(names.own))
        self.dims: dict[str, FixedDim] = {}
        self.edited: dict[str, list[str]] = {}
        """The dims that each node bakes, by the name of its first output."""

        roles = names.roles
        batches = [name for name, role in roles.items() if role == "batch"]
        lengths = [name for name in self._sizes if roles.get(name) in LENGTHS]
        if any(self._sizes.get(name) == 0 for name in batches):  # no row shows how rows are treated
            self.dims |= {name: self._bare(name, "untried") for name in batches if name in self._sizes}
        elif self.is_large:
            self._try_once([*[name for name in batches if name in self._sizes], *lengths], batches)
        else:
            self._try(batches, needed=True)
        if self.dims.keys().isdisjoint(lengths):
            self._try(lengths, needed=not self.is_large or not set(lengths).isdisjoint(asked))
        rest = [name for name in self._sizes if roles.get(name) != "batch"]
        for name in sorted(rest, key=lambda name: name not in asked):
            if name not in self.dims:
                self._try([name], needed=name in asked)
        self.dims = {name: self.dims[name] for name in names_in(names.named) if name in self.dims}

    def together(self, statuses: Collection[Status], with_asked: bool) -> Trial | None:
        """Returns the trial that frees the batch and the lengths at once, as far as that works."""
        able = [dim for dim in self.dims.values() if dim.status in statuses]
        able = [dim for dim in able if (with_asked and dim.name in self._asked) or self._is_offered(dim)]
        groups = list(dict.fromkeys([dim.together or (dim.name,) for dim in able]))
        for names in ([dim.name for dim in able], *sorted(groups, key=len, reverse=True)):
            trial = self._trial(names) if names else None
            if not isinstance(trial, Trial) or trial.options.assume:
                continue
            if all(self._judged(name, trial).status in statuses for name in trial.baked):
                return trial
        return None

    def allows(self, options: Options) -> bool:
        """Returns whether `reshape` gets as far as its runs with these options."""
        try:
            _, freed = self._attempt(options)
        except ShapewrightError:
            return False
        return freed is None or all(d.self_check or not d.is_open for d in freed.decisions)

    def _try(self, names: list[str], needed: bool = False, or_apart: bool = True) -> None:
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
        apart = or_apart and self._names.roles.get(names[0]) != "batch" and len(names) > 1
        if apart and any(dim.status not in LIKELY for dim in found):
            for name in names:
                self._try([name], needed=name in self._asked)
            # What is only unclear when freed together may be impossible alone.
            alone = {name for name, dim in self.dims.items() if dim.status in LIKELY}
            if len(alone.intersection(names)) > 1:
                self.dims |= {name: self.dims[name]._replace(alone=True) for name in names if name in alone}
            found = [dim for dim in found if dim.status == "unclear" and dim.name not in alone]
        self.dims |= {dim.name: dim for dim in found}
        marked = [dim.name for dim in found if dim.status in LIKELY or self._is_usual(dim.name)]
        if isinstance(trial, Trial) and marked:
            for output in trial.freed.edited:
                self.edited.setdefault(output, []).extend(marked)

    def _try_once(self, usual: list[str], batches: list[str]) -> None:
        """Frees a large model's batch and lengths in one trial, and the batch alone only if that fails."""
        self._try(usual, needed=True, or_apart=False)
        if any(self.dims[name].status not in LIKELY for name in usual if name in self.dims):
            self.dims, self.edited = {}, {}
        baked_inside = self._sizes.keys() & batches or folding_node(self._names.inference.model)
        if baked_inside and self.dims.keys().isdisjoint(batches):
            self._try(batches, needed=True)

    def _is_offered(self, dim: FixedDim) -> bool:
        return dim.named or self._is_usual(dim.name)

    def _is_usual(self, name: str) -> bool:
        return self._names.roles.get(name) in ("batch", *LENGTHS)

    def _options(self, freed: Collection[str]) -> Options:
        names = self._names
        batches = [name for name in freed if names.roles.get(name) == "batch"]
        if len(batches) == len(freed) and names.batches_alike:
            return Options(batch=True)
        keys = [key for key in names.feeds if not symbols_of(*names.named[key] or ()).isdisjoint(freed)]
        spelled = {str(ours): symbol(theirs) for theirs, ours in names.aliases.items()}
        marked = names.batches_alike and not all(is_batch_name(str(spelled.get(n, n))) for n in batches)
        if len(keys) > _MAX_SPELLED_INPUTS and names.baked.keys() >= set(freed):
            return Options(marked, dims=tuple([f"{name}={name}" for name in freed]))
        others = {name: size for name, size in names.baked.items() if name not in freed}
        shapes = substituted(substituted(names.named, others), spelled)
        return Options(marked, tuple([input_spec(key, shapes[key]) for key in keys]))

    def _trial(self, names: Collection[str]) -> Trial | ShapewrightError | None:
        options = self._options(names)
        if options not in self._trials:
            try:
                self._trials[options] = self._tried(options)
            except ShapewrightError as error:
                self._trials[options] = error.with_traceback(None)  # which would keep a model in memory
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
            pairs = list(zip(shape or (), self._names.named[key] or ()))
            for theirs, ours in pairs:
                size = substitute(theirs, request.hints)
                is_freed = isinstance(theirs, Expr) and isinstance(ours, Expr) and ours.name
                if is_freed and isinstance(size, int):
                    baked[str(ours)] = size
            shapes[key] = shape and tuple([dim if isinstance(dim, int) else ours for dim, ours in pairs])
        shapes = substituted(shapes, {n: size for n, size in self._names.baked.items() if n not in baked})
        inference = freed.inference if shapes == request.freed else infer(freed.inference.model, shapes)
        typical = {name: self._names.typical(name) for name in names_in(shapes)}
        return Trial(options, freed, inference, shapes, safe_conditions(inference, typical | baked), baked)

    def _bare(self, name: str, status: Status) -> FixedDim:
        names = self._names
        return FixedDim(name, self._sizes[name], names.axes(name), status, name not in names.baked)

    def _refused(self, name: str, error: ShapewrightError) -> FixedDim:
        why = error.reason if isinstance(error, Unclear | HeldSize) else error.message
        if not error.node:
            why = "the sizes that follow from it cannot be rebuilt"
        return self._bare(name, "blocked")._replace(node=error.node, why=why, hint=error.hint)

    def _binding(self, name: str, asked: list[Condition], trial: Trial) -> list[Condition]:
        """Drops the conditions that also name a dim that was free already, and hold wherever it is valid."""
        typical = {other: self._names.typical(other) for other in names_in(trial.shapes)}
        sizes = closest(trial.conditions, typical | trial.baked, trial.baked)

        def always_holds(condition: Condition) -> bool:
            return all(condition.holds(sizes | {name: size}) for size in range(1, _MAX_SHIFT))

        return [c for c in asked if c.symbols <= trial.baked.keys() or not always_holds(c)]

    def _judged(self, name: str, trial: Trial) -> FixedDim:
        asked = [condition for condition in trial.conditions if name in condition.symbols]
        if asked and not _can_move(name, trial.conditions, trial.baked):
            blocker = next((c for c in asked if not _can_move(name, [c], trial.baked)), asked[0])
            why = f"{blocker.node} holds it at {trial.baked[name]}"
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
        guess = min(guesses, key=lambda decision: decision.self_check)
        is_confirmable = guess.self_check and not trial.options.assume and self._can_hide(name, trial)
        unclear = Unclear(guess)
        return dim._replace(
            status="confirmable" if is_confirmable else "unclear",
            node=guess.node,
            why=unclear.reason,
            hint=unclear.hint,
        )

    def _can_hide(self, name: str, trial: Trial) -> bool:
        """Returns whether a mask or causal attention hides positions along a dim, as a check needs."""
        names = self._names
        for key, role in names.inputs.items():
            if role.kind in ("mask", "cache") and name in symbols_of(*trial.shapes[key] or ()):
                return True
        if names.roles.get(name) not in SEQUENCES:
            return False
        # A causal mask has an entry for each pair of positions, and no input's values reach it.
        order = RunOrder(trial.inference)
        shapes = [v.info.shape or () for node in order.nodes for v in node.outputs if v not in order.data]
        return any(len(shape) > 1 and all(name in symbols_of(dim) for dim in shape[-2:]) for shape in shapes)


def _can_move(name: str, conditions: Sequence[Condition], baked: Mapping[str, int]) -> bool:
    """Returns whether another size meets `conditions`, by itself or in step with the dims freed with it."""
    size, others = baked[name], {other: value for other, value in baked.items() if other != name}
    asked = [c for c in conditions if name in c.symbols and c.symbols <= baked.keys()]
    domain = Domain.of(name, [condition.substituted(others) for condition in asked])
    # Most ops also broadcast a size of 1, which is no freedom.
    if domain is None or any(near > 1 or size <= 2 for near in domain.neighbours(size)):
        return True
    tied = frozenset[str]().union(*[condition.symbols for condition in asked])
    shifts = [shift for shift in range(-_MAX_SHIFT, _MAX_SHIFT + 1) if shift and size + shift > 1]
    moves = ({**baked, **{other: max(1, baked[other] + shift) for other in tied}} for shift in shifts)
    return len(tied) > 1 and any(all_hold(conditions, sizes) for sizes in moves)
