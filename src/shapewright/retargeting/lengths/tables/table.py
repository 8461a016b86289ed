"""A constant whose axes follow the lengths, and the ways to make it anew."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

from ....builder import Builder
from ....dims import Dim, Relation, Shape, at_most, divide_exactly, evaluate
from ....graph import Array, Node, Value, dtypes
from ....ops import has_trait
from .. import patterns
from ..choices import Candidate, Question, Site
from ..solver import SizeSolver

Emit: TypeAlias = Callable[[Builder], Value]
"""Adds the nodes that compute a table. The result may have size 1 on axes along which it is uniform."""


class Option(NamedTuple):
    """One way to make a table at other sizes."""

    rule: str
    what: str
    emit: Emit
    needs: Sequence[Relation] = ()


@dataclass(frozen=True)
class Table:
    solver: SizeSolver
    site: Site
    value: Value
    array: Array
    dims: Shape
    sizes: Mapping[str, int]
    """The lengths at which it is `array`."""
    sides: frozenset[str]
    """The lengths that are sides of an image."""
    is_flattened: bool = False
    """Whether the file holds some of these axes as one."""
    is_piece: bool = False
    """Whether the file holds it joined to others, as the levels of a pyramid are."""
    shown_end: str = ""
    """If `array` is from a longer export: the end of it that the model's own table is."""

    @property
    def node(self) -> Node:
        return self.site.node

    @cached_property
    def shape(self) -> Shape:
        return tuple(map(self.solver.resolve, self.dims))

    @cached_property
    def axes(self) -> dict[int, Dim]:
        """The axes that follow a length, and along which it is not uniform."""
        free = {axis: dim for axis, dim in enumerate(self.shape) if self.solver.varies(dim)}
        return {axis: dim for axis, dim in free.items() if not patterns.is_uniform(self.array, axis)}

    @cached_property
    def least(self) -> Array:
        """The array, with size 1 on the other axes that follow a length."""
        free = {axis for axis, dim in enumerate(self.shape) if self.solver.varies(dim)}
        return patterns.part(self.array, free - self.axes.keys())

    @property
    def limits(self) -> dict[Dim, int]:
        return {dim: self.array.shape[axis] for axis, dim in self.axes.items()}

    @property
    def is_on_map(self) -> bool:
        """Whether its positions are those of an image, and not of a sequence."""
        names = self.solver.decisions.lengths_in(*self.shape)
        return bool(names) and names <= self.sides

    def size(self, dim: Dim) -> int:
        return evaluate(self.solver.resolve(dim), self.sizes)

    def viewed(self, dims: Sequence[Dim]) -> Table:
        array = self.array.reshape([self.size(dim) for dim in dims])
        return replace(self, array=array, dims=tuple(dims), is_flattened=True)

    def takes(self, what: str) -> str:
        return f'takes "{self.value.name}", {what}'

    def forced(self, what: str) -> None:
        self.solver.decisions.note("forced", self.node, what, *self.shape)

    def may_extend(self, kind: str, what: str, limits: Mapping[Dim, int] | None = None) -> bool:
        return self.solver.decisions.may_extend(kind, self.node, self.takes(what), limits or self.limits)

    def refusal(self, what: str) -> Exception:
        return self.solver.decisions.refusal(self.node, self.takes(what), *self.axes.values() or self.shape)

    def choose(self, kind: str, what: str, options: Sequence[Option], **known: Any) -> Emit:
        """Returns the option that the evidence picks. The likeliest is first; `known` goes to `Question`."""
        decisions, by_rule = self.solver.decisions, {option.rule: option for option in options}
        candidates = [Candidate(option.rule, option.what) for option in by_rule.values()]
        dims = tuple(self.axes.values()) or self.shape
        question = Question(self.site, kind, self.takes(what), candidates, dims, **known)
        return self.take(by_rule[decisions.choose(question).candidate.rule])

    def take(self, chosen: Option) -> Emit:
        for relation in chosen.needs:
            self.solver.decisions.guard(self.node, relation)
        return chosen.emit

    def cut(self, end: str) -> Option:
        """Returns the option to keep its "first", "last" or "middle" entries."""
        spare = {axis: self.array.shape[axis] - dim for axis, dim in self.axes.items()}
        starts = {axis: {"first": 0, "last": gap, "middle": gap // 2}[end] for axis, gap in spare.items()}
        needs = [at_most(dim, size) for dim, size in self.limits.items()]
        return Option(end, f"keeps the table's {end} entries", partial(self._sliced, starts), needs)

    def _sliced(self, starts: Mapping[int, Dim], build: Builder) -> Value:
        x = build.constant(self.least, "table")
        for axis, start in starts.items():
            if start == 0:
                x = build.slice(x, axis, 0, self.axes[axis])
            else:  # the size of a Slice would depend on whether its start is negative
                x = build.op("Gather", x, build.arange(start, start + self.axes[axis]), axis=axis)
        return x

    @property
    def holds_distances(self) -> bool:
        """Whether its one axis has 2n - 1 entries, for the distances between n positions, around 0."""
        if len(self.axes) > 1 or self.is_on_map or has_trait(self.node, "adds"):
            return False
        count = divide_exactly(next(iter(self.axes.values())) + 1, 2)
        return count is not None and any(count in dims for dims in self.solver.lookalikes.values())

    def spread(self, x: Value, build: Builder) -> Value:
        """Returns `x` at the table's shape. An axis that was cut has its size, though unproved as yet."""
        own = (1,) * (len(self.shape) - x.info.rank) + x.info.dims
        shape = (1,) * (len(own) - len(self.shape)) + self.shape
        return build.expand(x, [size if dim == 1 else 1 for dim, size in zip(own, shape)])


def positions(build: Builder, start: Dim, count: Dim, axis: int, rank: int) -> Value:
    """Emits `count` integers from `start`, along one axis of `rank`."""
    return build.reshape(build.arange(start, start + count), (count, *[1] * (rank - axis - 1)))


def floats(build: Builder, x: Value) -> Value:
    return build.cast(x, dtypes.FLOAT)
