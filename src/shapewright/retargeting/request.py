"""What a request means for each input dim: which are baked, which are a batch, and what is pinned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

from ..dims import Dim, Expr, Shape, evaluate, substitute, symbol, symbols_of
from ..errors import UsageError
from ..graph import Model
from ..inference import (
    Inputs,
    Shapes,
    asked_shapes,
    infer,
    input_shapes,
    names_in,
    substituted,
    unnamed_dim,
    wanted_shapes,
)
from ..inference.dim_names import in_file_names
from ..inference.input_roles import input_roles, is_batch_name, is_length_name
from ..inference.specs import Asked, read_dim
from .baked_names import BakedNames
from .batch import require_signal
from .ties import changed_names, following_dims, following_numbers, tied_dims, unchanged_names

_MAX_SEARCHED = 1 << 16


@dataclass
class Request:
    wanted: Shapes
    """The inputs of the result."""
    freed: Shapes
    """As `wanted`, but with a symbol for each size that must be freed before it is pinned."""
    hints: dict[str, int] = field(default_factory=dict)
    """The baked value of each symbol that must be freed."""
    batches: list[str] = field(default_factory=list)
    sure: set[str] = field(default_factory=set)
    """The batches that were named as such. Any other is a length if its rows turn out to meet."""
    pins: bool = False
    baked_names: dict[str, int] = field(default_factory=dict)
    """The dims that the file names and yet bakes inside, under the file's names."""
    followers: list[str] = field(default_factory=list)
    """The inputs that were left out, and changed since the graph ties them to others."""
    notes: list[str] = field(default_factory=list)

    @property
    def baked(self) -> Shapes:
        """The shapes at which the original is known to be right."""
        return substituted(self.freed, self.hints)

    def axes(self, name: str) -> dict[str, int]:
        """Returns the first axis of each input that has the dim. Call it only once `freed` is complete."""
        return self._axes.get(symbol(name), {})

    @cached_property
    def _axes(self) -> dict[Dim, dict[str, int]]:
        found: dict[Dim, dict[str, int]] = {}
        for key, shape in self.freed.items():
            for axis, dim in enumerate(shape or ()):
                found.setdefault(dim, {}).setdefault(key, axis)
        return found


class Reader:
    """Reads one request. `fresh` gives a new copy of the model, for trials."""

    def __init__(
        self, model: Model, fresh: Callable[[], Model], batch_groups: Callable[[], list[dict[str, int]]]
    ) -> None:
        self._model, self._fresh, self._batch_groups = model, fresh, batch_groups
        self._current = input_shapes(model)

    def read(
        self,
        inputs: Inputs | None,
        batch: bool | int | str | None,
        dims: Mapping[str, Any] | Sequence[str] | None,
        thorough: bool,
        traced_at: Mapping[str, int] | None = None,
        follow_numbers: bool = False,
    ) -> Request:
        """A pin looks for sizes that are baked inside only if the graph suggests one, or if `thorough`.

        If `follow_numbers`, an input that is left out follows in its fixed sizes too.
        """
        asked = asked_shapes(inputs, self._current)
        listed = set(asked)
        marked = {} if batch is None or batch is False else self._mark_batch(asked, batch)
        if dims:
            asked, dims = in_file_names(self._model, asked, dims, self._batch_groups)
        own = wanted_shapes(self._current, asked, dims)
        wanted = self._with_followers(own, listed, follow_numbers)
        baked_names = BakedNames(self._model, self._fresh, self._current, wanted)
        baked_names.accept(traced_at or {})
        baked_names.search(listed, marked, pin_failed=thorough)
        request = Request(wanted, dict(wanted), notes=baked_names.notes, baked_names=baked_names.sizes)
        request.followers = [key for key in wanted if wanted[key] != own[key]]
        baked = self._baked_dims(request, substituted(self._current, baked_names.sizes))
        request.hints = _hints(baked)
        # Asking for the numbers that the file has already is a pin too.
        request.pins |= not names_in(wanted)
        self._choose_batches(request, marked)
        return request

    def _with_followers(self, wanted: Shapes, listed: Collection[str], follow_numbers: bool) -> Shapes:
        """Returns `wanted`, with the inputs that were left out following where the graph ties them."""
        graph, current = self._model.graph, self._current
        if all(value.name in listed for value in graph.feeds):
            return wanted
        changes = changed_names(current, wanted)
        shapes = [current[value.name] or () for value in graph.feeds]
        left_out = [
            name
            for name in unchanged_names(current, wanted, listed)
            if any(shape and symbol(name) not in shape for shape in shapes)
        ]
        if changes and left_out:
            spelled = {dim for value in graph.feeds if value.declared for dim in value.declared.dims or ()}
            named = [name for name in left_out if name in spelled]
            ties = tied_dims(infer(self._model, current))
            wanted = substituted(wanted, following_dims(ties, changes, left_out, named))
        if not any(isinstance(old, int) and old != new for old, new in self._pairs(wanted, listed)):
            return wanted
        wanted = wanted | self._batch_followers(wanted, listed, follow_numbers)
        if follow_numbers:
            lengths = dict(current)
            for key, axis in [item for group in self._batch_groups() for item in group.items()]:
                lengths[key] = _with(lengths[key], axis, (wanted[key] or ())[axis])
            wanted |= following_numbers(graph, lengths, wanted, listed)
        return wanted

    def _pairs(self, wanted: Shapes, keys: Iterable[str]) -> list[tuple[Dim, Dim]]:
        return [pair for key in keys for pair in zip(self._current[key] or (), wanted[key] or ())]

    def _batch_followers(self, wanted: Shapes, listed: Collection[str], everything: bool) -> Shapes:
        """A state follows the batch, or it could not be fed back. Other inputs may be shared by all rows."""
        roles, found = input_roles(self._model.graph), Shapes()
        if not everything and not any(role.output for key, role in roles.items() if key not in listed):
            return found
        for group in self._batch_groups():
            olds = {key: (self._current[key] or ())[axis] for key, axis in group.items()}
            news = {key: (wanted[key] or ())[axis] for key, axis in group.items()}
            changed = {news[key] for key in group if key in listed and news[key] != olds[key]}
            if len(changed) != 1 or is_length_name(str(size := changed.pop())):
                continue
            for key, axis in group.items():
                if key not in listed and news[key] == olds[key] and (everything or roles[key].output):
                    found[key] = _with(wanted[key], axis, size)
        return found

    def _mark_batch(self, asked: dict[str, Asked], batch: bool | int | str) -> dict[str, int]:
        size = None if batch is True else read_dim(batch)
        if size == 0 or (isinstance(size, Expr) and not size.name):
            raise UsageError(f"{batch!r} is no batch", hint="give a number from 1 up, or a name")
        if not self._batch_groups():
            raise UsageError(
                "no input has an axis that could be a batch", hint="give the shapes with --input"
            )
        marked = {}
        for number, group in enumerate(self._batch_groups()):
            olds = [(self._current[key] or ())[axis] for key, axis in group.items()]
            own = next((dim for dim in olds if isinstance(dim, Expr) and is_batch_name(dim.name)), None)
            dim = size if isinstance(size, int) else own if own and size is None else None
            dim = dim or symbol(f"{size or 'batch'}{f'_{number + 1}' if number else ''}")
            for key, axis in group.items():
                shape = asked.get(key) or self._current[key] or ()
                asked[key], marked[key] = (*shape[:axis], dim, *shape[axis + 1 :]), axis
        require_signal(self._model.graph, self._current, marked)
        return marked

    def _baked_dims(self, request: Request, current: Shapes) -> list[tuple[Dim, int, str]]:
        """Each dim to free, with its baked size and its input. Equal changes of size share a symbol."""
        taken = {*names_in(request.wanted), *names_in(self._current)}
        stand_ins: dict[object, Dim] = {}
        baked = []
        for key, wanted in request.wanted.items():
            shape = list(wanted or ())
            request.pins |= current[key] is None and wanted is not None
            for axis, (old, new) in enumerate(zip(current[key] or (), shape)):
                spelled = (self._current[key] or ())[axis]
                request.pins |= isinstance(new, int) and new != spelled
                if isinstance(old, Expr) or old == new:
                    continue
                unnamed = isinstance(new, Expr) and new == unnamed_dim(key, axis, set())
                if isinstance(new, int) or (unnamed and self._is_batch_axis(key, axis)):
                    is_batch = self._is_batch_axis(key, axis)
                    group = (old, new if isinstance(new, int) else None, is_batch)
                    if group not in stand_ins:
                        is_first = is_batch and "batch" not in taken
                        stand_ins[group] = symbol("batch") if is_first else unnamed_dim(key, axis, taken)
                        taken.add(str(stand_ins[group]))
                    shape[axis] = stand_ins[group]
                    if unnamed:
                        request.wanted[key] = _with(request.wanted[key], axis, shape[axis])
                baked.append((shape[axis], old, key))
            request.freed[key] = None if wanted is None else tuple(shape)
        self._free_sums(request)
        return baked

    def _free_sums(self, request: Request) -> None:
        """A dim such as `past + seq` must follow the symbol under which a baked `seq` is freed."""
        if not request.baked_names:
            return
        changes = changed_names(self._current, request.freed)
        for key, shape in self._current.items():
            for axis, old in enumerate(shape or ()):
                if isinstance(old, Expr) and not old.name and old.symbols & request.baked_names.keys():
                    request.freed[key] = _with(request.freed[key], axis, substitute(old, changes))

    def _is_batch_axis(self, key: str, axis: int) -> bool:
        return any(group.get(key) == axis for group in self._batch_groups())

    def _choose_batches(self, request: Request, marked: Mapping[str, int]) -> None:
        mentions = Counter(
            name for shape in request.freed.values() for dim in shape or () for name in symbols_of(dim)
        )
        wanted = set(names_in(request.wanted))
        for name, baked in request.hints.items():
            axes = request.axes(name)
            if mentions[name] > len(axes):
                continue
            is_marked = any(marked.get(key) == axis for key, axis in axes.items())
            stands_in = name not in wanted
            if is_marked or (is_batch_name(name) and not stands_in):
                request.sure.add(name)
            elif (not stands_in and is_length_name(name)) or not all(
                self._is_batch_axis(key, axis) for key, axis in axes.items()
            ):
                continue
            elif baked == 1:
                request.sure.add(name)
            request.batches.append(name)


def _with(shape: Shape | None, axis: int, dim: Dim) -> Shape:
    assert shape is not None
    return (*shape[:axis], dim, *shape[axis + 1 :])


def _hints(baked: list[tuple[Dim, int, str]]) -> dict[str, int]:
    """The value of each symbol at which the dims have their baked sizes."""
    hints: dict[str, int] = {}
    pending = sorted(baked, key=lambda item: not getattr(item[0], "name", ""))
    while pending:
        ready = next((item for item in pending if len(_missing(item[0], hints)) < 2), None)
        dim, size, key = ready or pending[0]
        if ready is None:
            names = " and ".join(_missing(dim, hints))
            raise UsageError(
                f'the fixed size {size} of "{key}" does not tell the values of {names}',
                hint="give each of those names a dim of its own in some input",
            )
        pending.remove(ready)
        for name in _missing(dim, hints):
            rest = substitute(dim, hints)
            fits = (n for n in chain([size], range(_MAX_SEARCHED)) if _value(rest, {name: n}) == size)
            hints[name] = next(fits, size)
        if _value(dim, hints) != size:
            values = ", ".join(f"{name}={hints[name]}" for name in sorted(getattr(dim, "symbols", ())))
            raise UsageError(
                f'"{dim}" cannot stand for the fixed size {size} of "{key}", given {values}',
                hint="dims that differ in the file need different names",
            )
    return hints


def _missing(dim: Dim, hints: Mapping[str, int]) -> list[str]:
    return sorted(name for name in getattr(dim, "symbols", ()) if name not in hints)


def _value(dim: Dim, sizes: Mapping[str, int]) -> int | None:
    try:
        return evaluate(dim, sizes)
    except ZeroDivisionError:
        return None
