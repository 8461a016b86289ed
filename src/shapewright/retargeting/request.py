"""What a request means for each input dim: which are baked, which are a batch, and what is pinned."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from ..dims import Dim, Expr, Shape, evaluate, substitute, symbol
from ..errors import UsageError
from ..graph import Model
from ..inference import (
    Inputs,
    Shapes,
    allowed_sizes,
    asked_shapes,
    infer,
    input_shapes,
    names_in,
    substituted,
    unnamed_dim,
    wanted_shapes,
)
from ..inference.specs import Asked, read_dim
from .batch import batch_axes, hidden_batch, is_batch_name, is_length_name, may_hide_batch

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

    @property
    def baked(self) -> Shapes:
        """The shapes at which the original is known to be right."""
        return substituted(self.freed, self.hints)

    def axes(self, name: str) -> dict[str, int]:
        dim = symbol(name)
        return {key: shape.index(dim) for key, shape in self.freed.items() if shape and dim in shape}


class Reader:
    """Reads one request. `fresh` gives a new copy of the model, for trials."""

    def __init__(self, model: Model, fresh: Callable[[], Model]) -> None:
        self._model, self._fresh = model, fresh
        self._current = input_shapes(model)
        self._groups: list[dict[str, int]] | None = None

    def read(
        self,
        inputs: Inputs | None,
        batch: bool | int | str | None,
        dims: Mapping[str, Any] | Sequence[str] | None,
        thorough: bool,
    ) -> Request:
        """A pin looks for a batch that is baked inside only if the graph suggests one, or if `thorough`."""
        asked = asked_shapes(inputs, self._current)
        named = set(asked)
        marked = {} if batch is None or batch is False else self._mark_batch(asked, batch)
        wanted = wanted_shapes(self._current, asked, dims)
        hidden = self._hidden(wanted, named, marked, thorough)
        request = Request(wanted, dict(wanted))
        baked = self._baked_dims(request, substituted(self._current, hidden))
        request.hints = _hints(baked)
        # Asking for the numbers that the file has already is a pin too.
        request.pins |= not names_in(wanted)
        self._choose_batches(request, marked)
        return request

    def _batch_groups(self) -> list[dict[str, int]]:
        if self._groups is None:
            self._groups = batch_axes(self._model, self._current)
        return self._groups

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
        return marked

    def _hidden(
        self, wanted: Shapes, named: set[str], marked: Mapping[str, int], thorough: bool
    ) -> dict[str, int]:
        """The dims that the file names, but that only work at one size."""
        touched: dict[str, tuple[bool, bool]] = {}
        for key, shape in self._current.items():
            for axis, (old, new) in enumerate(zip(shape or (), wanted[key] or ())):
                if (
                    isinstance(old, Expr)
                    and old.name
                    and (key in named or marked.get(key) == axis or new != old)
                ):
                    is_batch = marked.get(key) == axis or is_batch_name(old.name) or is_batch_name(str(new))
                    touched.setdefault(old.name, (is_batch and new != 1, isinstance(new, Expr)))
        stays_free = any(free for _, free in touched.values())
        suspect = any(is_batch for is_batch, _ in touched.values()) and may_hide_batch(self._model)
        if not touched or not (thorough or stays_free or suspect):
            return {}
        found: dict[str, int] = {}
        shapes = {key: wanted[key] if shape is None else shape for key, shape in self._current.items()}
        inference = infer(self._model, shapes)
        for name in touched:
            allowed = allowed_sizes(inference, name)
            if allowed.high == allowed.low and not allowed.extras:
                found[name] = allowed.low
        for name, (is_batch, free) in touched.items():
            if is_batch and name not in found:
                known = substituted(shapes, found)
                size = hidden_batch(infer(self._model, known), self._fresh, known, name, sure=free)
                found |= {} if size is None else {name: size}
        return found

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
        return baked

    def _is_batch_axis(self, key: str, axis: int) -> bool:
        return any(group.get(key) == axis for group in self._batch_groups())

    def _choose_batches(self, request: Request, marked: Mapping[str, int]) -> None:
        dims = [
            (key, dim) for key, shape in request.freed.items() for dim in shape or () if isinstance(dim, Expr)
        ]
        for name, baked in request.hints.items():
            axes = request.axes(name)
            if sum(name in dim.symbols for _, dim in dims) > len(axes):
                continue
            is_marked = any(marked.get(key) == axis for key, axis in axes.items())
            stands_in = name not in names_in(request.wanted)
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
