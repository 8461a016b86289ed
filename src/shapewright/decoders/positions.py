"""Makes a decoder take each token's position from `position_ids`, where it counted from the cache's length.

With unused slots first, a token's slot is its position plus the row's padding. A difference of two slots
is right as it is, so a causal mask, a window or a relative bias needs no edit: all of these have an axis
of keys. A use with no such axis, like the lookup of an embedding, needs the position itself.

The edits are made at batch 1, where positions have the shape that the slots had.
"""

from __future__ import annotations

from ..dims import Dim, Expr, product, symbols_of
from ..errors import Refusal
from ..graph import Node, Scaled, Value, clone_node, downstream, dtypes, upstream
from ..inference.element_flow import Use
from ..ops import has_trait, input_holds
from .editor import Editor
from .ports import content_of, from_tokens


class SlotUses:
    """The values that are computed from the new tokens' slots alone, and where they meet the tokens."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self._decoder = editor, editor.decoder
        self._by_tokens = from_tokens(editor.graph, editor.decoder)
        self._by_mask = content_of(editor.graph, [editor.mask])
        self._sources: set[Value] = set()
        self._reached: set[Value] = set()
        self.meetings: list[Use] = []
        """Each use by a node that reads the tokens too."""
        for node in editor.graph.nodes:
            self._visit(node)

    def _visit(self, node: Node) -> None:
        slots = [slot for slot, value in enumerate(node.inputs) if self._carries_slots(node, slot, value)]
        output = node.output
        if output in self._by_tokens:
            self.meetings += [Use(node, slot) for slot in slots]
        elif self._decoder.has_keys(output) or output.info.known:
            return
        elif self._first_slot(output) is not None and self._reached.isdisjoint(node.inputs):
            self._sources.add(output)
            self._reached.add(output)
        elif slots:
            self._reached.update(node.outputs)
        elif output not in self._by_mask and self._is_placed_by_past(node):
            self._sources.update(node.outputs)
            self._reached.update(node.outputs)

    def _carries_slots(self, node: Node, slot: int, value: Value | None) -> bool:
        if value is None or input_holds(node, slot) in ("size", "position", "like", "lengths"):
            return False
        return value in self._reached or self._holds_past(value)

    def _holds_past(self, value: Value) -> bool:
        """Returns whether the value is a few numbers that are computed from the cache's length."""
        sizes = [entry.dim if isinstance(entry, Scaled) else entry for entry in value.info.data or ()]
        return self._decoder.past.name in symbols_of(*sizes)

    def _is_placed_by_past(self, node: Node) -> bool:
        """Returns whether the node cuts or makes a stretch whose place depends on the cache's length."""
        inputs = [value for value in node.inputs if value is not None]
        if has_trait(node, "cuts") and self._decoder.has_keys(inputs[0]):
            return True
        return any(self._holds_past(x) and input_holds(node, k) == "position" for k, x in enumerate(inputs))

    def _offset(self, start: object) -> int | None:
        """Returns by how much `start` exceeds the cache's length, if that is a number."""
        if isinstance(start, Scaled) and start.factor == 1:
            start = start.dim
        gap = start - self._decoder.past if isinstance(start, Expr) else None
        return gap if isinstance(gap, int) else None

    def _first_slot(self, value: Value) -> int | None:
        """For a value that counts the new tokens' slots, returns what it adds to each."""
        info, node = value.info, value.producer
        if info.shape is None or product(info.shape) != self._decoder.seq:
            return None
        if node is not None and has_trait(node, "counts") and node.input(2).info.data == (1,):
            return self._offset((node.input(0).info.data or [None])[0])
        return self._offset(info.extent[0]) if info.counting and info.extent else None

    def rewire(self) -> None:
        """Gives the meetings copies of their operands that are computed from the positions."""
        needed = upstream([use.node.input(use.slot) for use in self.meetings], self._is_between)
        twins: dict[Value, Value] = {}
        for node in list(self._editor.graph.nodes):
            outputs = [value for value in node.outputs if value in needed and value in self._reached]
            if outputs and outputs[0] in self._sources:
                twins[outputs[0]] = self._from_positions(node)
            elif outputs:
                self._copy(node, twins)
        for node, slot, _ in self.meetings:
            value = node.input(slot)
            node.set_input(slot, twins[value] if value in twins else self._from_count(node, slot))

    def _is_between(self, node: Node) -> bool:
        return node.output in self._reached and node.output not in self._sources

    def _copy(self, node: Node, twins: dict[Value, Value]) -> None:
        copy = clone_node(node, twins)
        copy.name = node.name and f"{node.name}_by_position"
        for value in copy.outputs:
            value.rename(value.name and self._editor.build.model.fresh_name(value.name))
        for slot, operand in enumerate(node.inputs):
            if operand not in twins and self._carries_slots(node, slot, operand):
                copy.set_input(slot, self._from_count(node, slot))
        self._editor.build.graph.nodes.append(copy)

    def _positions(self, offset: int) -> Value:
        build = self._editor.build
        positions = build.reshape(self._editor.positions, (self._decoder.seq,))
        return build.op("Add", positions, build.scalar(offset)) if offset else positions

    def _from_positions(self, node: Node) -> Value:
        """Returns what a count of slots, or a stretch of a table at those slots, is at the positions."""
        build, info = self._editor.build, node.output.info
        offset = self._first_slot(node.output)
        if offset is not None:
            return build.cast(build.reshape(self._positions(offset), info.dims), info.dtype)
        if node.op == "Slice":
            table, op = node.input(0), self._editor.inference.call(node)
            starts, ends = op.sizes("starts"), op.sizes("ends")
            axes = op.axes(table.info.rank, range(len(starts)))
            is_plain = set(op.sizes("steps", (1,))) == {1}
            for index, axis in enumerate(axes):
                size, start = table.info.dims[axis], starts[index]
                offset = self._offset(start)
                if offset is None and start is not None:
                    offset = self._offset(size + start)  # it counts from the end
                if offset is not None and is_plain and self._takes_new_tokens(node, axis, start, ends[index]):
                    for other, first, last in zip(axes, starts, ends):
                        if other != axis and first is not None and last is not None:
                            table = build.slice(table, other, first, last)
                    return build.op("Gather", table, self._positions(offset), axis=axis)
        raise _counts_slots(node)

    def _takes_new_tokens(self, node: Node, axis: int, start: Dim | None, end: Dim | None) -> bool:
        span = None if start is None or end is None else end - start
        return self._decoder.seq in (span, node.output.info.dims[axis])

    def _from_count(self, node: Node, slot: int) -> Value:
        """Returns what stands for the cache's length where a node takes that number itself."""
        editor, build, info = self._editor, self._editor.build, node.input(slot).info
        offset = self._offset(info.data[0]) if info.data and len(info.data) == 1 else None
        if offset is None:
            raise _counts_slots(node)
        if self._decoder.seq == 1:
            return build.cast(build.reshape(self._positions(offset), info.dims), info.dtype)
        if input_holds(node, slot) == "index":  # a rotary op takes the first position, or all of them
            return build.reshape(self._positions(offset), (1, self._decoder.seq))
        counts = [value.producer for value in upstream([node.output], _is_pointwise) if value.producer]
        counts = [count for count in counts if has_trait(count, "accumulates")]
        if input_holds(node, slot) != "term" or len(counts) != 1:
            raise _counts_slots(node)
        # The tokens are counted on from the cache's length, so padding must count for nothing in either.
        counted, past = counts[0].input(0), self._decoder.past
        is_real = build.cast(build.slice(editor.mask, 1, past, self._decoder.total), counted.info.dtype)
        counts[0].set_input(0, build.op("Mul", counted, build.reshape(is_real, counted.info.dims)))
        used = build.op("ReduceSum", build.slice(editor.mask, 1, 0, past), axes=(1,), keepdims=0)
        return build.cast(build.reshape(build.op("Add", used, build.scalar(offset)), info.dims), info.dtype)


def _is_pointwise(node: Node) -> bool:
    return has_trait(node, "elementwise", "casts")


def _counts_slots(node: Node, why: str = "computes with the cache's length") -> Refusal:
    return Refusal(
        f"cannot fix the cache: {node} {why}, so unused slots would change its result",
        node=str(node),
        hint="export the model again with that taken from position_ids",
    )


def require_relative_slots(editor: Editor) -> None:
    """Refuses a key's slot that is rounded or turned into an angle, as in attention by fixed chunks."""
    graph, decoder = editor.graph, editor.decoder
    by_tokens, by_mask = from_tokens(graph, decoder), content_of(graph, [editor.mask])
    bent: dict[Value, Node | None] = {}
    """For each value that holds slots, the first node that did more than scale or shift them."""
    for node in graph.nodes:
        uses = [Use(node, slot) for slot, value in enumerate(node.inputs) if value in bent]
        uses = [use for use in uses if use.holds != "table"]  # its rows are looked up by position
        culprit = next((found for use in uses if (found := bent[node.input(use.slot)])), None)
        is_difference = len(uses) > 1 and (node.op == "Sub" or has_trait(node, "compares"))
        if culprit is not None and (is_difference or node.output in by_tokens):
            raise _counts_slots(culprit, "computes with the slot of each key")
        if has_trait(node, "counts") and decoder.past.name in symbols_of(*node.input(1).info.data or ()):
            bent[node.output] = None
        elif uses and not is_difference and node.output not in by_tokens and node.output not in by_mask:
            bent.update(dict.fromkeys(node.outputs, culprit or (node if _bends(node) else None)))


def _bends(node: Node) -> bool:
    floors = node.op == "Div" and node.output.info.dtype in dtypes.INTEGERS
    return floors or has_trait(node, "rounds") or node.op == "Cos"


def masks_by_position(editor: Editor) -> bool:
    """Returns whether the positions are set against the keys' slots, as in a causal mask."""
    graph, decoder = editor.graph, editor.decoder
    by_tokens = from_tokens(graph, decoder)
    reached = downstream(
        graph,
        [editor.positions],
        lambda node: node.output not in by_tokens and not has_trait(node, "reads_shape", "gathers"),
    )
    return any(decoder.has_keys(value) for value in reached)
