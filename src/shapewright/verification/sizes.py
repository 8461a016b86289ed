"""The sizes that one or two models accept."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..dims import Condition, Dim, Expr, Relation, Shape, equal, evaluate, substitute, symbol, symbols_of
from ..inference.input_roles import is_batch_name
from .records import InferredModel, Sizes
from .size_search import Problem, reduced

_SMALL_SIDE = 12


@dataclass(frozen=True)
class ValidSizes:
    """The sizes that meet the conditions of some models. Each, called a side, has its own dim names."""

    _tags: list[dict[str, Expr]]
    """For each side, the symbol that stands for each of its dims here."""
    _kinds: dict[str, str]
    _conditions: list[Condition]
    _usual: dict[str, int] = field(default_factory=dict)
    _habits: list[list[tuple[Dim, Dim]]] = field(default_factory=list)
    """Sets of equations that real inputs meet, though no condition says so. The likeliest is first."""

    _branch_conditions: list[list[Condition]] = field(default_factory=list)
    """Sets of conditions of the first side, each of which only some of its branches need."""

    @staticmethod
    def of(*subjects: InferredModel, usual: Mapping[str, int] | None = None) -> ValidSizes:
        """Sizes stay near the `usual` ones where those are small, since attention costs their square."""
        space = ValidSizes([], {}, [])
        for side, subject in enumerate(subjects):
            takes_the_same = subject.shapes.keys() == subjects[0].shapes.keys()
            kinds = _kinds(subject.shapes, subjects[0] if takes_the_same else subject)
            tags = {name: symbol(f"{side}:{name}") for name in kinds}
            space._tags.append(tags)
            space._usual.update({tags[name].name: n for name, n in (usual or {}).items() if name in tags})
            space._kinds.update({tags[name].name: kind for name, kind in kinds.items()})
            asked = [c for c in subject.inference.conditions() if c.symbols <= tags.keys()]
            space._conditions.extend([condition.substituted(tags) for condition in asked])
        for asked in _branch_conditions(subjects[0]):
            space._branch_conditions.append([condition.substituted(space._tags[0]) for condition in asked])
        for pairs in _decoder_habits(subjects[0]) or _state_habits(subjects[0]):
            space._habits.append([(space.dim(0, a), space.dim(0, b)) for a, b in pairs])
        return space

    def names(self, side: int) -> list[str]:
        return list(self._tags[side])

    def dim(self, side: int, dim: Dim) -> Dim:
        """Returns a dim of one side, as `where` takes it."""
        return substitute(dim, self._tags[side])

    def where(self, *pairs: tuple[Dim, Dim]) -> ValidSizes:
        """Returns the part in which the two dims of each pair are equal."""
        added = [Condition((equal(a, b),)) for a, b in pairs if a != b]
        return replace(self, _conditions=added + self._conditions)

    def meeting(self, side: int, relation: Relation) -> ValidSizes:
        added = Condition((relation,)).substituted(self._tags[side])
        return replace(self, _conditions=[added, *self._conditions])

    def fixing(self, side: int, sizes: Mapping[str, int]) -> ValidSizes:
        tags = self._tags[side]
        return self.where(*[(tags[name], size) for name, size in sizes.items() if name in tags])

    def lighter(self) -> ValidSizes:
        """Returns the same sizes, searched from smaller images."""
        return replace(
            self, _usual={n: min(self._usual.get(n, _SMALL_SIDE), _SMALL_SIDE) for n in self._kinds}
        )

    def keeping_small(self, names: Collection[str]) -> ValidSizes:
        """Returns the same sizes, with those dims of each side searched from 1 to 3, as a batch is."""
        small = {tags[name].name: "batch" for tags in self._tags for name in names if name in tags}
        return replace(self, _kinds=self._kinds | small)

    def for_branches(self) -> Iterator[ValidSizes]:
        """Yields the parts that are searched by another habit, or that meet what some branches need."""
        for habit in self._habits[1:]:
            yield replace(self, _habits=[habit])
        for asked in self._branch_conditions:
            yield replace(self, _conditions=self._conditions + asked)

    def choose(self, number: int = 0) -> list[Sizes] | None:
        """Returns each side's sizes, if any are found. Each round, by its `number`, aims at other ones."""
        for problem in self._problems:
            found = problem.solve(number, self._usual)
            if found is not None:
                return [{name: found[tag.name] for name, tag in tags.items()} for tags in self._tags]
        return None

    @cached_property
    def _problems(self) -> list[Problem]:
        parts = [*[self.where(*pairs) for pairs in self._habits], self]
        return [reduced(self._kinds, part._conditions) for part in parts]


def _kinds(shapes: Mapping[str, Shape | None], subject: InferredModel) -> dict[str, str]:
    """Returns whether each dim is a "batch", the "side" of an image or a "length", by `subject`'s roles."""
    kinds: dict[str, str] = {}
    for key, shape in shapes.items():
        dims = shape or ()
        has_sides = len(dims) == 4 and sum(isinstance(dim, Expr) for dim in dims[1:]) > 1
        for axis, dim in enumerate(dims):
            for name in sorted(symbols_of(dim)):
                if is_batch_name(name) or (axis == 0 and len(dims) > 1) or subject.roles[key].kind == "state":
                    kinds.setdefault(name, "batch")
                elif has_sides and subject.roles[key].kind not in ("cache", "encoder_cache", "mask"):
                    kinds.setdefault(name, "side")
                else:
                    kinds.setdefault(name, "length")
    return kinds


def _branch_conditions(subject: InferredModel) -> list[list[Condition]]:
    """Returns what the subgraphs of each name, such as "then_branch", need: alone, and with those in them."""
    inference, dims = subject.inference, symbols_of(*[d for s in subject.shapes.values() for d in s or ()])
    found: dict[tuple[str, bool], list[Condition]] = {}
    for node in subject.model.graph.nodes:
        for name, branch in node.graphs.items():
            inner = branch.subgraphs()
            for is_deep, graphs in (False, [branch]), (True, [branch, *inner]):
                scopes = dict.fromkeys(
                    inference.scopes[graph] for graph in graphs if graph in inference.scopes
                )
                asked = [own for scope in scopes for own in scope.facts.conditions.values()]
                found.setdefault((name, is_deep), []).extend([own for own in asked if own.symbols <= dims])
    distinct = {tuple(asked): asked for asked in found.values() if asked}
    return list(distinct.values())


def _state_habits(subject: InferredModel) -> list[list[tuple[Dim, Dim]]]:
    """Returns that a state has the batch of the first input, where one of them could also be broadcast."""
    first = next(iter(subject.shapes.values()), None)
    if not first or isinstance(first[0], int):
        return []
    free = [
        [dim for dim in subject.shapes[name] or () if isinstance(dim, Expr)]
        for name in subject.inputs_of_kind("state")
    ]
    pairs: list[tuple[Dim, Dim]] = [
        (dims[0], first[0]) for dims in free if len(dims) == 1 and dims[0] not in first
    ]
    return [pairs] if pairs else []


def _decoder_habits(subject: InferredModel) -> list[list[tuple[Dim, Dim]]]:
    """Returns how a decoder's sizes go together in a later step, and in a first one that ignores the cache.

    Exporters name each of these dims on its own, and a branch or a fused op hides what ties them.
    """
    if all(isinstance(dim, int) for shape in subject.shapes.values() for dim in shape or ()):
        return []

    def sizes(axis: int | None, *kinds: str) -> list[Dim]:
        found = [
            (subject.shapes[name] or (), subject.roles[name].axis) for name in subject.inputs_of_kind(*kinds)
        ]
        return [shape[axis or own or 0] for shape, own in found if len(shape) > 1]

    pasts, new = sizes(None, "cache"), sizes(1, "tokens") or sizes(1, "data")
    if not pasts or not new:
        return []
    encoded, masks = sizes(None, "encoder_cache"), sizes(-1, "mask")
    encoded += sizes(1, "data") if encoded and sizes(1, "tokens") else []
    own_masks = [dim for dim in masks if dim not in encoded]
    if encoded and len(own_masks) == len(masks):
        own_masks = own_masks[1:]  # the encoder's mask comes first
    encoded += [dim for dim in masks if dim not in own_masks]
    tied = [(dim, group[0]) for group in (pasts, encoded) for dim in group]
    return [[*tied, *[(dim, total) for dim in own_masks]] for total in (pasts[0] + new[0], new[0])]


def size_at(dim: Dim | None, sizes: Mapping[str, int]) -> int | None:
    """Returns the dim at `sizes`, or None if it depends on more than `sizes`."""
    with suppress(KeyError, ZeroDivisionError):
        return None if dim is None else evaluate(dim, sizes)
    return None


def shape_at(shape: Shape | None, sizes: Mapping[str, int]) -> tuple[int, ...] | None:
    known = [size for dim in shape or () if (size := size_at(dim, sizes)) is not None]
    return tuple(known) if shape is not None and len(known) == len(shape) else None
