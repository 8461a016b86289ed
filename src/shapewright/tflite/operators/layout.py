"""Ops that regroup, join, split, pad or repeat."""

from __future__ import annotations

from collections.abc import Sequence

from ...dims import Dim, divide_exactly
from ...graph import Value, dtypes
from ...ops.slicing import TO_THE_END
from ..edit import Edit, numbers, updates
from ..view import Call, Unsupported, presents, real_type


def _has_target(call: Call | Edit) -> bool:
    """Returns whether a RESHAPE takes its target from its second input, and not from its options."""
    target = [*call.operator.inputs, None][1]
    return target is not None and len(target.shape) == 1 and target.type == "int32"


def _swaps_axes(before: Sequence[Dim], after: Sequence[Dim]) -> bool:
    return len(before) > 2 and before[0] != before[1] and (before[1], before[0], *before[2:]) == tuple(after)


@presents("RESHAPE")
def reshape(call: Call) -> Value:
    before, after = call.shape(0), call.operator.output.stated
    is_literal = not _has_target(call) or call.is_constant(1)
    if is_literal and _swaps_axes(before, after) and 1 in before[:2] and -1 not in before:
        # The converter writes a Transpose of the batch and the time so, if the batch is 1.
        return call.op("Transpose", call.input(0), perm=(1, 0, *range(2, len(before))))
    if _has_target(call):
        return call.op("Reshape", call.input(0), call.sizes(1))
    target = call.options.newShape or []
    return call.op("Reshape", call.input(0), [] if target == [0] else target)


@updates("RESHAPE", covers="Reshape Transpose")
def update_reshape(edit: Edit) -> None:
    x, before, after = edit.operator.input(0), edit.input_shape(), edit.output_shape
    if edit.solved.view.parts[edit.operator].nodes[-1].op == "Transpose":
        order = edit.call("Transpose").attr("perm")
        moved = [axis for axis in order if before[axis] != 1]
        if moved != sorted(moved):
            return edit.become("TRANSPOSE", [x, edit.emit.vector(order)])
    stored = getattr(edit.operator.options, "newShape", None)
    target = edit.entries(1) if _has_target(edit) else stored
    if _has_target(edit) and edit.operator.input(1).data is None and not edit.is_edited():
        target = None if target is None else numbers(target)
    elif not _gives(target, after):
        edit.set_input(1, edit.emit.target(after))
        target = edit.entries(1)
    if stored and not _gives(stored, after):
        edit.set_options(newShape=target and list(target))
    return None


def _gives(target: Sequence[Dim | None] | None, dims: Sequence[Dim]) -> bool:
    return target is not None and len(target) == len(dims) and all(a in (b, -1) for a, b in zip(target, dims))


@presents("EXPAND_DIMS")
def expand_dims(call: Call) -> Value:
    return call.op("Unsqueeze", call.input(0), call.ints(1))


@presents("SQUEEZE")
def squeeze(call: Call) -> Value:
    axes = call.option("squeezeDims") or [axis for axis, size in enumerate(call.shape(0)) if size == 1]
    return call.op("Squeeze", call.input(0), axes) if axes else call.op("Identity", call.input(0))


@updates("EXPAND_DIMS", "SQUEEZE", covers="Unsqueeze Squeeze")
def update_regrouping(edit: Edit) -> None:
    op, dims = edit.operator, edit.output_shape
    drops_all_ones = op.kind == "SQUEEZE" and not getattr(op.options, "squeezeDims", ())
    may_drop_more = drops_all_ones and any(dim == 1 or not isinstance(dim, int) for dim in dims)
    if edit.is_edited() or may_drop_more:
        edit.become("RESHAPE", [op.input(0), edit.emit.target(dims)])


@presents("TRANSPOSE")
def transpose(call: Call) -> Value:
    order = call.ints(1)
    return call.op("Transpose", call.input(0), perm=tuple([axis % len(order) for axis in order]))


@updates("TRANSPOSE", covers="Transpose")
def update_transpose(edit: Edit) -> None:
    if edit.is_edited():
        edit.set_sizes(1, edit.call("Transpose").attr("perm"))


@presents("CONCATENATION")
def concatenation(call: Call) -> Value:
    return call.activated(call.op("Concat", *call.inputs(), axis=call.option("axis")))


@updates("CONCATENATION", covers="Concat")
def update_concatenation(edit: Edit) -> None:
    if edit.is_edited():
        edit.set_options(axis=edit.call("Concat").attr("axis"))


@presents("PACK")
def pack(call: Call) -> Value:
    axis = call.option("axis")
    return call.op("Concat", *[call.op("Unsqueeze", x, [axis]) for x in call.inputs()], axis=axis)


@presents("UNPACK")
def unpack(call: Call) -> list[Value]:
    axis, count = call.option("axis"), len(call.operator.outputs)
    parts = call.node("Split", [call.input(0)], count, axis=axis, num_outputs=count).outputs
    return [call.op("Squeeze", part, [axis]) for part in parts]


@presents("SPLIT")
def split(call: Call) -> Sequence[Value]:
    count = len(call.operator.outputs)
    return call.node("Split", [call.input(1)], count, axis=call.ints(0)[0], num_outputs=count).outputs


@updates("SPLIT", covers="Split")
def update_split(edit: Edit) -> None:
    if len({edit.solved.shape(part) for part in edit.operator.outputs}) > 1:
        raise edit.refusal("would have to split an axis into parts of different sizes")
    edit.set_sizes(0, edit.call("Split").ints("axis"), edit.input_shape(0))


@presents("SPLIT_V")
def split_v(call: Call) -> Sequence[Value]:
    x, sizes, axis = call.input(0), call.entries(1), call.ints(2)[0]
    if -1 in sizes:
        others = sum(call.ints(1)) + 1
        sizes[sizes.index(-1)] = call.size_op("Sub", call.size_of(x, axis), [others])
    return call.node("Split", [x, call.vector(sizes)], len(sizes), axis=axis).outputs


@updates("SPLIT_V", covers="Split")
def update_split_v(edit: Edit) -> None:
    if edit.is_edited():
        axis = edit.call("Split").integer("axis")
        edit.set_sizes(1, [edit.solved.shape(part)[axis] for part in edit.operator.outputs])
        edit.set_sizes(2, [axis], edit.input_shape(2))


@presents("PAD", "PADV2", "MIRROR_PAD")
def pad(call: Call) -> Value:
    if call.is_constant(1):
        flat = call.ints(1)
        pads = call.vector([*flat[::2], *flat[1::2]])
    else:
        pads = call.size_op("Reshape", call.size_op("Transpose", call.sizes(1), perm=(1, 0)), [-1])
    if call.operator.kind == "MIRROR_PAD":  # the symmetric mode is "edge" only for a padding of 1
        return call.op("Pad", call.input(0), pads, mode="edge" if call.option("mode") else "reflect")
    return call.op("Pad", call.input(0), pads, *filter(None, [call.optional(2)]))


@updates("PAD", "PADV2", "MIRROR_PAD", covers="Pad")
def update_pad(edit: Edit) -> None:
    if not edit.is_edited():
        return
    solved = edit.call("Pad")
    rank, pads = solved.input(0).rank, solved.sizes("pads")
    axes = solved.axes(rank, range(rank))
    amounts = dict(zip(axes, zip(pads, pads[len(axes) :])))
    edit.set_sizes(1, [size for axis in range(rank) for size in amounts.get(axis, (0, 0))], (rank, 2))


@presents("TILE")
def tile(call: Call) -> Value:
    return call.op("Tile", call.input(0), call.sizes(1))


@updates("TILE", covers="Tile")
def update_tile(edit: Edit) -> None:
    if edit.is_edited():
        edit.set_sizes(
            1, [divide_exactly(new, old) for new, old in zip(edit.output_shape, edit.input_shape())]
        )


@presents("BROADCAST_TO")
def broadcast_to(call: Call) -> Value:
    return call.op("Expand", call.input(0), call.sizes(1))


@presents("FILL")
def fill(call: Call) -> Value:
    return call.op("Expand", call.input(1), call.sizes(0))


@updates("BROADCAST_TO", "FILL", covers="Expand")
def update_broadcast(edit: Edit) -> None:
    slot = int(edit.operator.kind != "FILL")
    if edit.is_edited() or edit.operator.input(slot).data is not None:
        edit.set_sizes(slot, edit.output_shape)


@presents("SHAPE")
def shape(call: Call) -> Value:
    return call.op("Cast", call.op("Shape", call.input(0)), to=call.operator.output.dtype)


@presents("RANK")
def rank(call: Call) -> Value:
    return call.op("Cast", len(call.shape(0)), to=dtypes.INT32)


@presents("BROADCAST_ARGS")
def broadcast_args(call: Call) -> Value:
    both = call.op("Expand", call.op("ConstantOfShape", call.sizes(0)), call.sizes(1))
    return call.op("Cast", call.op("Shape", both), to=call.operator.output.dtype)


@presents("RANGE")
def range_(call: Call) -> Value:
    return call.op("Range", *call.inputs())


@presents("REVERSE_V2")
def reverse(call: Call) -> Value:
    axes = call.ints(1)
    count = len(axes)
    return call.op("Slice", call.input(0), [-1] * count, [-TO_THE_END] * count, axes, [-1] * count)


@presents("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")
def random(call: Call) -> Value:
    if real_type(call.operator.output) not in dtypes.FLOATS:
        raise Unsupported
    op = "RandomUniformLike" if call.operator.kind == "RANDOM_UNIFORM" else "RandomNormalLike"
    return call.op(op, call.op("ConstantOfShape", call.sizes(0)))
