"""Sequences and optionals.

In a sequence's shape, a dim with an opaque symbol may stand for another size in each tensor.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

from ..dims import Dim, Expr
from ..errors import ShapeError
from ..graph import Info, dtypes
from ..onnx_file import declared_type
from .call import MAX_DATA, Op
from .joining import concat
from .lanes import NEW, Lane, along, lane_rule, setting
from .merging import merged
from .properties import describe_op
from .registry import Param, shape_rule

SEQUENCE = "sequence"


def _shared(op: Op, a: Info, b: Info) -> Info:
    def merge(x: Dim, y: Dim) -> Dim:
        return x if x == y else x if _varies(op, x) else op.fresh()

    return merged(a, b, merge)


def _varies(op: Op, dim: Dim) -> bool:
    return isinstance(dim, Expr) and not op.facts.opaque.keys().isdisjoint(dim.symbols)


def sequence_of(op: Op, dtype: int, items: Sequence[Info]) -> Info:
    common = reduce(lambda a, b: _shared(op, a, b), items) if items else Info(dtype)
    kept = tuple(items) if len(items) <= MAX_DATA else None
    return Info(dtype or common.dtype, common.shape, container=SEQUENCE, items=kept, length=len(items))


def member(op: Op, sequence: Info) -> Info:
    """Any one of its tensors."""
    if sequence.shape is None:
        return Info(sequence.dtype)
    return sequence.with_shape(*[op.fresh() if _varies(op, dim) else dim for dim in sequence.shape])


def _position(op: Op, sequence: Info, default: int, spare: int = 0) -> int | None:
    """Where the position points, if both it and the tensors are known."""
    (position,) = op.sizes("position", (default,))
    if position is not None and sequence.length is not None:
        op.at_most(position + 1, sequence.length + spare, "a position inside the sequence")
        op.at_most(-sequence.length, position, "a position inside the sequence")
    return position if isinstance(position, int) and sequence.items is not None else None


describe_op(
    "SequenceEmpty", "SequenceConstruct", "ConcatFromSequence", traits="on_sequences", inputs="data..."
)
describe_op("SequenceInsert", traits="on_sequences", inputs="data data position")
describe_op("SequenceErase", "SequenceAt", traits="on_sequences", inputs="data position")
describe_op("SequenceLength", traits="on_sequences")
describe_op("SplitToSequence", traits="on_sequences", inputs="data size")


@shape_rule("SequenceEmpty")
def empty(op: Op) -> Info:
    return sequence_of(op, op.integer("dtype", dtypes.FLOAT), ())


@shape_rule("SequenceConstruct")
def construct(op: Op, *items: Info) -> Info:
    return sequence_of(op, items[0].dtype, items)


@shape_rule("SequenceInsert", position=Param(2))
def insert(op: Op, sequence: Info, item: Info, _: Info | None = None) -> Info:
    items = sequence.items or ()
    position = _position(op, sequence, len(items), spare=1)
    if position is not None:
        return sequence_of(op, item.dtype, (*items[:position], item, *items[position:]))
    shape = item.shape if sequence.items == () else _shared(op, Info(shape=sequence.shape), item).shape
    length = None if sequence.length is None else sequence.length + 1
    return Info(item.dtype, shape, container=SEQUENCE, length=length)


@shape_rule("SequenceErase", position=Param(1))
def erase(op: Op, sequence: Info, _: Info | None = None) -> Info:
    position = _position(op, sequence, -1)
    if position is None:
        length = None if sequence.length is None else sequence.length - 1
        return sequence._replace(container=SEQUENCE, items=None, length=length)
    items = list(sequence.items or ())
    del items[position]
    return sequence_of(op, sequence.dtype, items)


@shape_rule("SequenceAt", position=Param(1))
def at(op: Op, sequence: Info, _: Info) -> Info:
    position = _position(op, sequence, 0)
    return member(op, sequence) if position is None or not sequence.items else sequence.items[position]


@shape_rule("SequenceLength")
def length_of(op: Op, sequence: Info) -> Info:
    return Info(dtypes.INT64, (), (sequence.length,))


@shape_rule("SplitToSequence", split=Param(1))
def split(op: Op, x: Info, parts: Info | None = None) -> Info:
    if x.shape is None:
        return Info(x.dtype, container=SEQUENCE)
    axis = op.axis(x.rank)
    whole, before, after = x.dims[axis], x.dims[:axis], x.dims[axis + 1 :]

    def repeated(middle: tuple[Dim, ...], count: Dim | None) -> Info:
        item = x.with_shape(*before, *middle, *after)
        items = (item,) * count if isinstance(count, int) and count <= MAX_DATA else None
        return Info(x.dtype, item.shape, container=SEQUENCE, items=items, length=count)

    if parts is None:
        return repeated((1,) if op.attr("keepdims", 1) else (), whole)
    if parts.shape is None or (parts.rank and not isinstance(parts.dims[0], int)):
        return repeated((op.fresh(whole),), parts.shape[0] if parts.shape else None)
    if parts.rank:
        sizes = list(op.requested("split"))
        op.equal(whole, sum(sizes), "parts that add up to the axis")
    elif (step := op.sizes("split")[0]) is None:
        return repeated((op.fresh(whole),), None)
    else:
        op.at_most(1, step, "a positive size for the parts")
        count = op.facts.simplify((whole + step - 1) // step)
        if op.facts.eq(whole % step, 0):
            return repeated((step,), op.facts.simplify(whole // step))
        if not isinstance(count, int) or count > MAX_DATA:
            return repeated((op.fresh(step),), count)
        sizes = [op.facts.min(step, whole - step * index) for index in range(count)]
    return sequence_of(op, x.dtype, [x.with_shape(*before, size, *after) for size in sizes])


@shape_rule("ConcatFromSequence", same_type=True)
def join(op: Op, sequence: Info) -> Info:
    if sequence.length is not None:
        op.at_most(1, sequence.length, "a sequence that is not empty")
    items, stacks = sequence.items, bool(op.attr("new_axis"))
    if items and not stacks:
        return concat(op, *items)
    if items:
        axis = op.axis(items[0].rank + 1)
        return concat(op, *[x.regrouped((*x.dims[:axis], 1, *x.dims[axis:])) for x in items])
    dims = list(member(op, sequence).dims)
    axis = op.axis(len(dims) + stacks)
    if stacks:
        dims.insert(axis, 1)
    regular = sequence.length is not None and not _varies(op, dims[axis])
    dims[axis] = dims[axis] * (sequence.length or 0) if regular else op.fresh()
    return sequence.with_shape(*dims)


@lane_rule("SequenceConstruct", "SequenceInsert", "SequenceErase", "SequenceAt")
def member_lanes(op: Op, *inputs: Info | None) -> list[Lane]:
    count = len(inputs) if op.name == "SequenceConstruct" else 2 if op.name == "SequenceInsert" else 1
    rank = op.outputs[0].rank
    return [along(op, dict.fromkeys(range(count), axis), axis) for axis in range(NEW, rank)]


@lane_rule("SplitToSequence", "ConcatFromSequence")
def regrouping_lanes(op: Op, x: Info, *_: Info | None) -> Iterator[Lane]:
    change = op.outputs[0].rank - x.rank
    busy = op.axis(x.rank + max(change, 0))
    yield along(op, {0: NEW}, NEW, edit=setting(axis=busy + 1))
    for axis in range(x.rank):
        if axis != busy or change > 0:
            yield along(op, {0: axis}, axis + change * (axis >= busy))


describe_op("Optional", "OptionalHasElement", "OptionalGetElement")


@shape_rule("Optional")
def optional(op: Op, x: Info | None = None) -> Info:
    if x is not None:
        return Info(x.dtype, x.shape, container=f"optional {x.container}".strip(), items=(x,))
    held = declared_type(op.attr("type").message)
    assert held is not None
    shape = (
        None
        if held.dims is None
        else tuple([d if isinstance(d, int) and d >= 0 else op.fresh() for d in held.dims])
    )
    return Info(held.dtype, shape, container=f"optional {held.container}".strip(), items=())


@shape_rule("OptionalHasElement")
def has_element(op: Op, x: Info | None = None) -> Info:
    if x is None or (x.dtype and not x.container.startswith("optional")):
        return Info(dtypes.BOOL, (), (int(x is not None),))
    return Info(dtypes.BOOL, (), None if x.items is None else (len(x.items),))


@shape_rule("OptionalGetElement")
def get_element(op: Op, x: Info) -> Info:
    if not x.container.startswith("optional"):
        return x
    if x.items == ():
        raise ShapeError("needs an optional that holds a value")
    return (
        x.items[0]
        if x.items
        else Info(x.dtype, x.shape, container=x.container.removeprefix("optional").strip())
    )
