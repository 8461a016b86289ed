"""Writes out the turns of each Loop, Scan and SequenceMap whose count is known."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...builder import Builder, NeedsOpset
from ...builder.editing import release
from ...errors import Refusal
from ...graph import Graph, Node, Value, clone_node, dtypes
from ...inference import Inference
from ...inference.branching import only_dim
from ...ops import has_trait
from ...ops.call import normal_axis

MAX_NODES = 50_000
"""The most nodes that unrolling may add to a model."""


class _NotKnown(Exception):
    """The loop cannot be unrolled yet. Its text says why."""


class Unroller:
    """It unrolls the loops of the main graph. One inside another has its turn in the next round."""

    def __init__(self) -> None:
        self.reasons: dict[Node, str] = {}
        """Why each loop stayed in the last round."""
        self._turns: list[tuple[str, int]] = []
        self._added = 0

    def notes(self) -> list[str]:
        notes = [f"{loop} was unrolled into {turns} turns" for loop, turns in self._turns[:3]]
        if len(self._turns) > len(notes):
            notes.append(f"{len(self._turns) - len(notes)} more loops were unrolled")
        return notes

    def unroll(self, inference: Inference) -> bool:
        """Returns whether any loop was unrolled."""
        graph, before = inference.model.graph, len(self._turns)
        self.reasons = {}
        if not any(has_trait(node, "loops") for node in graph.nodes):
            return False
        build = Builder(inference, graph)
        for node in graph.take_nodes():
            if not has_trait(node, "loops") or not self._replaced(build, node):
                build.keep(node, infer=False)
        inference.model.tidy()
        return len(self._turns) > before

    def _replaced(self, build: Builder, node: Node) -> bool:
        mark, added = len(build.graph.nodes), self._added
        try:
            match node.op:
                case "Loop":
                    results, turns = self._loop(build, node)
                case "Scan":
                    results, turns = self._scan(build, node)
                case _:
                    results, turns = self._map(build, node)
        except _NotKnown as reason:
            for scrap in build.graph.nodes[mark:]:
                scrap.unlink()
            del build.graph.nodes[mark:]
            self.reasons[node], self._added = str(reason), added
            return False
        self._turns.append((str(node), turns))
        for old, new in zip(node.outputs, results):
            old.replace_with(new)
        release(node)
        return True

    def _reserve(self, node: Node, turns: int) -> None:
        size = 1 + sum(1 for _ in node.graphs["body"].walk())
        self._added += turns * size
        if self._added > MAX_NODES:
            raise Refusal(
                f"unrolling {node} would take the model past {MAX_NODES:,} added nodes, which is the limit",
                node=str(node),
                details=[f"each turn adds {size} nodes"],
                hint="pin a shorter length, or end the model before the loop with --end",
            )

    def _loop(self, build: Builder, node: Node) -> tuple[list[Value], int]:
        body, counter, flag = node.graphs["body"], node.optional_input(0), node.optional_input(1)
        limit = None if counter is None else _number(counter, "its count depends on data")
        goes_on = flag is None or _number(flag, "whether it runs depends on data")
        is_counted = limit is not None and only_dim(body.outputs[0]) == 1
        if is_counted and goes_on:
            self._reserve(node, max(limit or 0, 0))
        state = [node.input(index) for index in range(2, len(node.inputs))]
        collected: list[list[Value]] = []
        while goes_on and (limit is None or len(collected) < limit):
            if not is_counted:
                self._reserve(node, 1)
            counters = [np.array(len(collected), np.int64), np.array(True)]
            given = [
                build.constant(x.reshape((1,) * len(v.info.shape or ())))
                for x, v in zip(counters, body.inputs)
            ]
            condition, *results = _turn(build, body, [*given, *state], len(collected))
            collected.append(results[len(state) :])
            state = results[: len(state)]
            if len(collected) != limit:
                goes_on = _number(condition, "when it stops depends on data")
        stacks = [
            _stacked(build, [turn[index] for turn in collected], 0, output)
            for index, output in enumerate(node.outputs[len(state) :])
        ]
        return [*state, *stacks], len(collected)

    def _scan(self, build: Builder, node: Node) -> tuple[list[Value], int]:
        if build.model.opset < 9:
            raise NeedsOpset(9, "a Scan without a batch axis")
        op = build.inference.call(node)
        count = op.integer("num_scan_inputs")
        given = [node.input(index) for index in range(len(node.inputs))]
        state, scanned = given[:-count], given[-count:]
        if any(x.info.shape is None for x in scanned):
            raise _NotKnown("the length of its input is not known")
        axes = [normal_axis(a, x.info.rank) for x, a in zip(scanned, op.ints("scan_input_axes", [0] * count))]
        turns = scanned[0].info.dims[axes[0]]
        if not isinstance(turns, int):
            raise _NotKnown("the length of its input depends on data")
        self._reserve(node, turns)
        backwards = op.ints("scan_input_directions", [0] * count)
        collected = []
        for turn in range(turns):
            slices = [
                build.op("Gather", x, build.scalar(turns - 1 - turn if is_backward else turn), axis=axis)
                for x, axis, is_backward in zip(scanned, axes, backwards)
            ]
            results = _turn(build, node.graphs["body"], [*state, *slices], turn)
            collected.append(results[len(state) :])
            state = results[: len(state)]
        outputs = node.outputs[len(state) :]
        zeros = [0] * len(outputs)
        settings = zip(outputs, op.ints("scan_output_axes", zeros), op.ints("scan_output_directions", zeros))
        stacks = [
            _stacked(build, [turn[index] for turn in collected][:: -1 if prepends else 1], axis, output)
            for index, (output, axis, prepends) in enumerate(settings)
        ]
        return [*state, *stacks], turns

    def _map(self, build: Builder, node: Node) -> tuple[list[Value], int]:
        given = [node.input(index) for index in range(len(node.inputs))]
        turns = given[0].info.length
        if not isinstance(turns, int) or not turns:
            raise _NotKnown("the length of its sequence is not known")
        self._reserve(node, turns)
        collected = []
        for turn in range(turns):
            items = [build.op("SequenceAt", x, build.scalar(turn)) if x.info.container else x for x in given]
            collected.append(_turn(build, node.graphs["body"], items, turn))
        return [build.op("SequenceConstruct", *items) for items in zip(*collected)], turns


def _number(value: Value, otherwise: str) -> int:
    number = only_dim(value)
    if not isinstance(number, int):
        raise _NotKnown(otherwise)
    return number


def _turn(build: Builder, body: Graph, given: Sequence[Value], turn: int) -> list[Value]:
    """Adds a copy of `body` that reads `given`. Returns its outputs."""
    twins = dict(zip(body.inputs, given))
    for value in body.initializers:
        assert value.const is not None
        twins[value] = build.constant(value.const, value.name)
    for node in body.nodes:
        copy = clone_node(node, twins)
        for named in (copy, *[inner for graph in copy.graphs.values() for inner in graph.walk()]):
            named.name, named.dirty = named.name and f"{named.name}_turn{turn}", True
        for value in copy.outputs:
            value.rename(value.name and build.model.fresh_name(f"{value.name}_turn{turn}"))
            value.declared = value.origin = None
        build.keep(copy)
    return [twins.get(value, value) for value in body.outputs]


def _stacked(build: Builder, items: Sequence[Value], axis: int, output: Value) -> Value:
    if items:
        return build.concat([build.op("Unsqueeze", item, axes=(axis,)) for item in items], axis)
    if output.info.shape is None:
        raise _NotKnown("it makes no turn, so its results have no shape")
    shape = [dim if isinstance(dim, int) else 0 for dim in output.info.shape]
    return build.constant(np.zeros(shape, dtypes.to_numpy(output.info.dtype)))
