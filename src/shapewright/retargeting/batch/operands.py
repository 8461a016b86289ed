"""The values of a graph while it is given a batch: what each was, and how to bring it to a place."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager

from ...builder import Builder
from ...dims import Dim, Shape
from ...graph import Array, Graph, Info, Node, Value
from ...inference.rows import Place
from ..probing import Probe
from .choosing import Stuck
from .likeness import steps_between_rows
from .moves import Mover
from .places import size_at


class Operands:
    """Values keep their identity, and a batched one gets its new shape as its info."""

    def __init__(self, mover: Mover, places: dict[Value, Place], probe: Probe) -> None:
        self.mover, self.places, self.probe = mover, places, probe
        self.steps: dict[Value, Array] = {}
        """For each value that drifts, by how much each row would exceed the one before."""
        self._originals: dict[Value, Info] = {}
        self._batched: dict[tuple[Info, Place], Info] = {}
        self._moved: MutableMapping[object, Value] = {}

    @property
    def build(self) -> Builder:
        return self.mover.build

    @contextmanager
    def inside(self, graph: Graph) -> Iterator[None]:
        """New nodes go into `graph`, and are not used outside it."""
        outer = self.mover, self._moved
        self.mover = Mover(self.build.inside(graph), self.mover.batch, self.mover.baked)
        self._moved = ChainMap({}, self._moved)
        yield
        self.mover, self._moved = outer

    def original(self, value: Value) -> Info:
        return self._originals.get(value, value.info)

    def mark(self, value: Value) -> None:
        place, info = self.places.get(value), value.info
        if place is not None:
            self._originals[value] = info
            batched = self._batched.get((info, place))
            if batched is None:
                shape = None if info.shape is None else self.mover.shape(info.shape, place)
                batched = self._batched[info, place] = Info(info.dtype, shape, container=info.container)
            value.info = batched

    def stand_in(self, old: Value, new: Value) -> None:
        self.places[new], self._originals[new] = self.places[old], self.original(old)

    def bring(
        self, node: Node, value: Value, place: Place, size: Dim | None = None, broadcasts: bool = False
    ) -> tuple[Value, Array | None]:
        """`value` with the batch at `place`, on an axis of `size`; and the steps by which it drifts."""
        source, info = self.places.get(value), self.original(value)
        if info.container or (source == place and info.shape is None):
            if source is None and not (value.producer and value.producer.op == "SequenceEmpty"):
                raise Stuck(node, f'mixes rows with the sequence "{value.name}"')
            return value, None
        if info.shape is None:
            raise Stuck(node, f'needs the rank of "{value.name}"')
        shape, steps = info.shape, self.steps.get(value)
        stretch = size if size != 1 and size_at(shape, place.axis) == 1 else None
        if source == place and stretch is None:
            return value, steps
        if source is None and (self.mover.baked > 1 or place.ragged):
            steps = steps_between_rows(self.probe, node, value, place, self.mover.baked)
        key = (value, place, stretch, broadcasts)
        if key not in self._moved:
            self._moved[key] = self._convert(value, shape, place, stretch, broadcasts)
        return self._moved[key], steps

    def _convert(self, x: Value, shape: Shape, place: Place, stretch: Dim | None, broadcasts: bool) -> Value:
        mover, source = self.mover, self.places.get(x)
        wide = shape if stretch is None else (*shape[: place.axis], stretch, *shape[place.axis + 1 :])
        if source is not None:
            x = mover.move(x, shape, source, place if stretch is None else Place(place.axis))
            return x if stretch is None else mover.stretch(x, wide, place)
        if place.ragged:
            return x
        if mover.baked > 1:
            x = mover.first_row(x, shape, place)
            if broadcasts and shape[place.axis] == mover.baked:
                return x
        return mover.repeat(x if stretch is None else self.build.expand(x, wide), wide, place)
