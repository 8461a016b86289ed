"""Pairs the inputs and outputs of two models."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..dims import Dim
from ..errors import Mismatch
from ..graph import Info, Value
from .records import Feeds, InferredModel, Sizes
from .sizes import ValidSizes, shape_at

_SIGNATURE_HINT = "only models with the same inputs and outputs can be compared; `explain` lists them"


class Ports:
    """Pairs them by name, else by position. Raises Mismatch for unlike signatures."""

    def __init__(self, original: InferredModel, result: InferredModel) -> None:
        self.original, self.result = original, result
        ours, theirs = original.model.graph, result.model.graph
        order = _order("inputs", list(original.shapes), list(result.shapes))
        feeds = theirs.feeds
        self.inputs: list[tuple[Value, Value]] = [(a, feeds[i]) for a, i in zip(ours.feeds, order)]
        self.outputs = _order("outputs", original.output_names, result.output_names)
        """For each output of the original, its position in the result."""
        for a, b in self.inputs:
            ranks = {len(value.info.shape) for value in (a, b) if value.info.shape is not None}
            if len(ranks) > 1 or not _same_type(a.info, b.info):
                raise _unlike("input", a.name, a.info, b.info)
        for port, index in zip(ours.ports, self.outputs):
            old, new = port.declared, theirs.ports[index].declared
            if old and new and old.dtype and new.dtype and old.dtype != new.dtype:
                raise _unlike("output", port.name, Info(old.dtype), Info(new.dtype))

    def require_same_numbers(self) -> None:
        for a, b in self.inputs:
            for x, y in zip(a.info.shape or (), b.info.shape or ()):
                if isinstance(x, int) and isinstance(y, int) and x != y:
                    raise _unlike("input", a.name, a.info, b.info)

    def space(self, apart: Collection[tuple[str, int]] = ()) -> ValidSizes:
        """Returns the sizes at which both take the same inputs, but for the (input, axis) pairs `apart`."""
        space = ValidSizes.of(self.original, self.result)
        pairs: list[tuple[Dim, Dim]] = []
        for a, b in self.inputs:
            for axis, (x, y) in enumerate(zip(a.info.shape or (), b.info.shape or ())):
                if (a.name, axis) not in apart:
                    pairs.append((space.dim(0, x), space.dim(1, y)))
        return space.where(*pairs)

    def shapes(self, chosen: Sequence[Sizes]) -> dict[str, tuple[int, ...] | None]:
        """Returns the shapes of the original's inputs. Where it states no rank, the result may."""
        return {
            a.name: shape_at(b.info.shape, chosen[1])
            if a.info.shape is None
            else shape_at(a.info.shape, chosen[0])
            for a, b in self.inputs
        }

    def for_original(self, feeds: Feeds) -> Feeds:
        return {a.name: feeds[b.name] for a, b in self.inputs}

    def for_result(self, feeds: Feeds) -> Feeds:
        names = {a.name: b.name for a, b in self.inputs}
        return {names.get(name, name): content for name, content in feeds.items()}


def _order(what: str, ours: list[str], theirs: list[str]) -> list[int]:
    if len(ours) != len(theirs):
        raise Mismatch(
            f"the models have different {what}",
            hint=_SIGNATURE_HINT,
            details=[f"original: {', '.join(ours) or 'none'}", f"result:   {', '.join(theirs) or 'none'}"],
        )
    # The names that only one of them has pair up in order.
    positions, shared = {name: index for index, name in enumerate(theirs)}, set(ours)
    spare = (index for index, name in enumerate(theirs) if name not in shared)
    return [positions[name] if name in positions else next(spare, index) for index, name in enumerate(ours)]


def _same_type(a: Info, b: Info) -> bool:
    return (a.dtype, a.container) == (b.dtype, b.container)


def _unlike(what: str, name: str, ours: Info, theirs: Info) -> Mismatch:
    return Mismatch(
        f'the models differ in their {what} "{name}"',
        details=[f"original: {ours}", f"result:   {theirs}"],
        hint=_SIGNATURE_HINT,
    )
