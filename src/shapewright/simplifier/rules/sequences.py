"""Sequences whose items are known become plain tensors."""

from __future__ import annotations

from ...builder.editing import made_by
from ...graph import Node, Unknown, Value
from ..rewrite_builder import RewriteBuilder
from ..table import rewrite

_MAX_ITEMS = 256
_READERS = ("SequenceAt", "SequenceInsert", "SequenceErase", "ConcatFromSequence")


def _items(sequence: Value) -> list[Value]:
    appended = []
    while (node := sequence.producer) and node.op == "SequenceInsert" and node.optional_input(2) is None:
        appended.append(node.input(1))
        sequence = node.input(0)
    if node is None or node.op not in ("SequenceConstruct", "SequenceEmpty"):
        raise Unknown
    return [*map(node.input, range(len(node.inputs))), *reversed(appended)]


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


@rewrite("SequenceAt", after=["SplitToSequence"])
def pick_from_split(build: RewriteBuilder, node: Node) -> Value | None:
    """SplitToSequence(x)[i] == x[i], where the parts are too many or unknown in number."""
    split = made_by(node.input(0), "SplitToSequence")
    if split is None or split.output.info.items is not None:
        return None
    x, parts, index = split.input(0), split.optional_input(1), _position(node, 0)
    if parts is not None and (parts.info.rank or parts.info.data != (1,)):
        return None
    indices = build.scalar(index) if node.output.info.rank < x.info.rank else build.numbers((index,))
    return build.op("Gather", x, indices, axis=split.attrs.get("axis", 0))


@rewrite("SequenceInsert", "SequenceErase")
def edit_items(build: RewriteBuilder, node: Node) -> Value | None:
    """[a] + [b] == [a, b]"""
    inserts = node.op == "SequenceInsert"
    if inserts and node.optional_input(2) is None and all(user.op in _READERS for user in node.output.uses):
        return None  # its readers see through it, so a long chain takes linear time
    items = _items(node.input(0))
    index = _position(node, len(items) if inserts else -1)
    if len(items) > _MAX_ITEMS or not -len(items) <= index < len(items) + inserts:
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
