"""Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count, islice

from ..dims import Condition, Dim, Relation, at_most, equal, symbols_of
from ..errors import TooComplex
from ..graph import Graph, Info, Node, dtypes
from ..ops import Malformed, Op
from ..ops.call import MAX_DATA, normal_axis
from ..ops.merging import merged
from ..ops.sequences import SEQUENCE, member, sequence_of
from .branching import export, forget_scopes, negated, only_dim, truth_of
from .engine import NESTED, Inference
from .failures import NodeError
from .mapping import map_dims

_UNKNOWN_PARTS = -1
"""In `Inference.varying`, for a value whose elements, items or rank change."""


class _Body:
    """A body, inferred with carried infos that are true of every turn."""

    def __init__(self, outer: Inference, graph: Graph, initial: Sequence[Info], first_output: int) -> None:
        self.outer, self.graph, self.initial, self.first_output = outer, graph, initial, first_output
        self.born = len(outer.facts.opaque)
        """Symbols made from here on may differ from turn to turn."""
        self.scope = outer
        self.carried, self.results = list(initial), list[Info]()
        self.conditions: list[Condition] = []
        self.starts: dict[Dim, Dim] = {}
        """The first size of each symbol that stands for a changing one."""

    def run(self, inputs: Callable[[Op, list[Info]], list[Info]], node: Node) -> None:
        """`inputs` gives the body's inputs from the carried values."""
        visited = self.graph in self.outer.varying
        varying = self.outer.varying.setdefault(self.graph, set())
        if visited:
            self.carried = [self._widened(index, x, x, varying) for index, x in enumerate(self.initial)]
        while True:
            self.scope = self.outer.branch(self.graph)
            self.scope.facts.asker = node
            given = inputs(self.scope.call(node), self.carried)
            if len(given) != len(self.graph.inputs) or len(self.graph.outputs) < self.first_output + len(
                self.initial
            ):
                raise Malformed("has a body whose inputs or outputs do not pair up with its own")
            for value, info in zip(self.graph.inputs, given):
                value.info = info
            self.results = self.scope.graph(self.graph)
            self.outer.facts.asker = self.scope.facts.asker = node
            if node.op == "Scan":
                self._require_same_states(self.scope.call(node))
            self.conditions += [c for c in self.scope.facts.conditions.values() if self.is_steady(*c.symbols)]
            pairs = enumerate(zip(self.carried, self.results[self.first_output :]))
            widened = [self._widened(index, before, after, varying) for index, (before, after) in pairs]
            if widened == self.carried:
                return
            self.carried = widened

    def _require_same_states(self, op: Op) -> None:
        for index, (before, after) in enumerate(zip(self.carried, self.results)):
            if before.shape is not None:
                op.same_shape(before.shape, op.shape_of(after, before.rank))
                self.results[index] = Info(before.dtype, before.shape)

    def _widened(self, index: int, before: Info, after: Info, varying: set[tuple[int, int]]) -> Info:
        places = count()

        def merge(a: Dim, b: Dim) -> Dim:
            place = index, next(places)
            if a in self.starts or (place not in varying and self.scope.facts.eq(a, b)):
                return a
            varying.add(place)
            size = self.outer.facts.fresh("loop")
            self.starts[size] = a
            return size

        result = merged(before, after, merge)
        if (result.data, result.extent, result.items) != (before.data, before.extent, before.items):
            varying.add((index, _UNKNOWN_PARTS))
        if (index, _UNKNOWN_PARTS) in varying:
            items = () if result.items == () else None
            return Info(
                result.dtype, result.shape, container=result.container, items=items, length=result.length
            )
        return result

    def is_steady(self, *names: str) -> bool:
        """Whether these symbols mean the same in every turn."""
        opaque = self.outer.facts.opaque
        return set(islice(reversed(opaque), len(opaque) - self.born)).isdisjoint(names)

    def at_turns(self, turn: str, *numbers: Dim) -> list[Condition]:
        """What the body asks of the turn's number, asked of each of `numbers`."""
        asked = [c for c in self.scope.facts.conditions.values() if turn in c.symbols]
        return [
            c.substituted({turn: n}) for c in asked if self.is_steady(*c.symbols - {turn}) for n in numbers
        ]

    def outside(self, info: Info) -> Info:
        """The shape of one turn's value, with a fresh dim for each size that depends on the turn."""

        def steady(dim: Dim) -> Dim:
            return dim if self.is_steady(*symbols_of(dim)) else self.outer.facts.fresh("loop")

        return map_dims(Info(info.dtype, info.shape, container=info.container), steady)

    def final(self, trips: Dim) -> list[Info]:
        """The carried values after `trips` turns."""
        facts = self.outer.facts

        def last(before: Dim, after: Dim) -> Dim:
            if before not in self.starts:
                return before
            with suppress(TooComplex):
                start, step = self.starts[before], after - before
                if self.is_steady(*symbols_of(start, step)):
                    return start + trips * step
                if self.is_steady(*symbols_of(start, after)):
                    return start + facts.min(trips, 1) * (after - start)
            return facts.fresh("loop")

        return [merged(a, b, last) for a, b in zip(self.carried, self.results[self.first_output :])]

    def stacked(self, trips: Dim, axes: Sequence[int] = ()) -> list[Info]:
        """The scan outputs."""
        outputs = []
        for index, result in enumerate(self.results[self.first_output + len(self.initial) :]):
            x = self.outside(result)
            if x.shape is not None:
                axis = normal_axis(axes[index] if axes else 0, x.rank + 1)
                x = x.with_shape(*x.shape[:axis], trips, *x.shape[axis:])
            outputs.append(x)
        return outputs


def loop(inference: Inference, node: Node) -> Sequence[Info]:
    op, facts, graph = inference.call(node), inference.facts, node.graphs["body"]
    counter, flag = node.optional_input(0), node.optional_input(1)
    limit = only_dim(counter)
    most = None if limit is None else facts.max(limit, 0)
    starts = equal(0, 0) if flag is None else truth_of(flag)
    body = _Body(inference, graph, [op.input(index) for index in range(2, len(op.inputs))], 1)
    # onnxruntime passes a vector of one element if the body declares that.
    shapes = [(1,) if value.declared and value.declared.dims else () for value in graph.inputs[:2]]

    turns: list[str] = []

    def inputs(inner: Op, carried: list[Info]) -> list[Info]:
        turn = inner.facts.fresh("turn", None if most is None or most == 0 else most - 1)
        turns.append(turn.name)
        return [Info(dtypes.INT64, shapes[0], (turn,)), Info(dtypes.BOOL, shapes[1], (1,)), *carried]

    skipped: list[Relation] | None = None
    if starts is not None and (most is not None or counter is None):
        skipped = [negated(starts), *([] if most is None else [at_most(most, 0)])]
    try:
        body.run(inputs, node)
    except NodeError as error:
        # A later turn may be what fails, and that may never come.
        if skipped is not None and not body.results:
            if all(facts.decide(relation) is False for relation in skipped):
                raise
            facts.asker = error.at
            facts.require(*skipped)
        forget_scopes(inference, graph)
        return [Info(x.dtype, container=x.container) for x in body.initial]
    if skipped is not None:
        export(inference, body.conditions, *skipped)
    entered = 1 if flag is None else only_dim(flag)
    if most is not None and entered is not None and body.results[0].data == (1,):
        trips = most * entered
        export(inference, body.at_turns(turns[-1], 0, trips - 1), at_most(trips, 0))
    else:
        trips = facts.fresh("trips", most)
    return [*body.final(trips), *body.stacked(trips)]


def scan(inference: Inference, node: Node) -> Sequence[Info]:
    op = inference.call(node)
    batched = op.opset < 9  # every value then has a batch axis first, and the lengths are input 0
    given = [op.input(index) for index in range(batched, len(op.inputs))]
    batch: tuple[Dim, ...] = ()
    if batched:
        batch = given[0].dims[:1]
        given = [x.with_shape(*x.dims[1:]) for x in given]
    states = len(given) - op.positive("num_scan_inputs")
    axes = op.ints("scan_input_axes") or (0,) * (len(given) - states)
    trips: Dim | None = None
    slices = []
    for x, axis in zip(given[states:], axes, strict=True):
        if x.shape is not None:
            axis = normal_axis(axis, x.rank)
            trips = op.equal(x.shape[axis] if trips is None else trips, x.shape[axis], "equal lengths")
            x = x.with_shape(*x.shape[:axis], *x.shape[axis + 1 :])
        slices.append(x)
    trips = op.fresh() if trips is None else trips
    body = _Body(inference, node.graphs["body"], given[:states], 0)
    body.run(lambda _, carried: [*carried, *slices], node)
    export(inference, body.conditions, at_most(trips, 0))
    outputs = [*body.final(trips), *body.stacked(trips, op.ints("scan_output_axes"))]
    return [x.with_shape(*batch, *x.shape) if batched and x.shape is not None else x for x in outputs]


def sequence_map(inference: Inference, node: Node) -> Sequence[Info]:
    op = inference.call(node)
    given = [op.input(index) for index in range(len(op.inputs))]
    lengths = [x.length for x in given if x.container and x.length is not None]
    for other in lengths[1:]:
        op.equal(lengths[0], other, "sequences of one length")
    length = lengths[0] if lengths else None
    body = _Body(inference, node.graphs["body"], (), 0)
    turns = []
    # Each tensor is followed alone, unless that would multiply through nested maps.
    flat = not any(inner.graphs for inner in body.graph.nodes)
    if flat and isinstance(length, int) and all(x.items for x in given if x.container):
        for index in range(min(length, MAX_DATA)):
            items = [x.items[index] if x.items else x for x in given]
            body.run(lambda *_, items=items: items, node)
            turns.append(body.results)
    body.run(lambda inner, _: [member(inner, x) if x.container else x for x in given], node)
    if length is not None:
        export(inference, body.conditions, at_most(length, 0))
    if turns:
        return [sequence_of(op, items[0].dtype, items) for items in zip(*turns)]
    return [body.outside(x)._replace(container=SEQUENCE, length=length) for x in body.results]


NESTED.update(Loop=loop, Scan=scan, SequenceMap=sequence_map)
