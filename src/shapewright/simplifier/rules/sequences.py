"""Sequences whose items are known become plain tensors."""

from __future__ import annotations

from ...graph import Node, Unknown, Value
from ..rewrite_builder import RewriteBuilder
from ..table import rewrite

_MAX_ITEMS = 256
_READERS = ("SequenceAt", "SequenceInsert", "SequenceErase", "ConcatFromSequence")


def _items(sequence: Value) -> list[Value]:
    node = sequence.producer
    if node is None or node.op not in ("SequenceConstruct", "SequenceEmpty") or len(node.inputs) > _MAX_ITEMS:
        raise Unknown
    return [node.input(index) for index in range(len(node.inputs))]


def _position(node: Node, default: int) -> int:
    value = node.optional_input(2 if node.op == "SequenceInsert" else 1)
    data = (default,) if value is None or node.op == "ConcatFromSequence" else value.info.data
    if not data or not isinstance(data[0], int):
        raise Unknown
    return data[0]


@rewrite("SequenceAt")
def pick_item(build: RewriteBuilder, node: Node) -> Value | None:
    """[a, b][1] == b"""
    items, index = _items(node.input(0)), _position(node, 0)
    return items[index] if -len(items) <= index < len(items) else None


@rewrite("SequenceInsert", "SequenceErase")
def edit_items(build: RewriteBuilder, node: Node) -> Value | None:
    """[a] + [b] == [a, b]"""
    items, inserts = _items(node.input(0)), node.op == "SequenceInsert"
    index = _position(node, len(items) if inserts else -1)
    if not -len(items) <= index < len(items) + inserts:
        return None
    if inserts:
        items.insert(index, node.input(1))
    else:
        del items[index]
    return build.op("SequenceConstruct", *items) if items else None


@rewrite("ConcatFromSequence")
def concat_items(build: RewriteBuilder, node: Node) -> Value | None:
    """ConcatFromSequence([a, b]) == Concat(a, b)"""
    items, axis = _items(node.input(0)), node.attrs["axis"]
    if node.attrs.get("new_axis"):
        items = [build.op("Unsqueeze", item, axes=(axis,)) for item in items]
    return build.concat(items, axis) if items else None


@rewrite("SplitToSequence")
def split_to_items(build: RewriteBuilder, node: Node) -> Value | None:
    """SplitToSequence(x) == [*Split(x)], where every reader then goes."""
    x, items = node.input(0), node.output.info.items
    if not items or len(items) > _MAX_ITEMS or any(user.op not in _READERS for user in node.output.uses):
        return None
    for user in node.output.uses:
        _position(user, 0)
    axis, is_squeezed = node.attrs.get("axis", 0) % x.info.rank, items[0].rank < x.info.rank
    if is_squeezed:
        parts = [build.op("Gather", x, build.scalar(index), axis=axis) for index in range(len(items))]
    else:
        parts = build.ops("Split", len(items), x, axis=axis, split=tuple([item.dims[axis] for item in items]))
    return build.op("SequenceConstruct", *parts)
