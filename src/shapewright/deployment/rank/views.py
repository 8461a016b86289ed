"""Holds each tensor in whatever row-major shapes its users ask for, so that a Reshape is only a new name."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ...builder import Builder
from ...graph import Node, Value, dtypes
from ...ops import Op, has_trait
from .groupings import FREE, Grouping, Kinds, Sizes, group_axes, merged, plain_view, refined, transpose_moves


class TooManyAxes(Exception):
    """The node at hand cannot be written with fewer axes. Its text says why."""


class Held(NamedTuple):
    """A tensor of `shape`, which the new graph has only in the shapes of `views`."""

    shape: Sizes
    views: dict[Sizes, Value]
    """Shared by all tensors with the same elements in the same order."""

    @staticmethod
    def of(value: Value, shape: Sequence[int] | None = None) -> Held:
        own = sizes_of(value)
        return Held(own if shape is None else tuple(shape), {own: value})

    @property
    def first(self) -> Value:
        return next(iter(self.views.values()))

    def reshaped(self, shape: Sequence[int]) -> Held:
        return Held(tuple(shape), self.views)

    def resized(self, sizes: Mapping[int, int]) -> Sizes:
        """Returns its shape, with new `sizes` on some axes."""
        return tuple([sizes.get(axis, size) for axis, size in enumerate(self.shape)])


def has_sizes(value: Value) -> bool:
    shape = value.info.shape
    return shape is not None and not value.info.container and all(type(dim) is int for dim in shape)


def sizes_of(value: Value) -> Sizes:
    if not has_sizes(value):
        raise TooManyAxes(f'"{value.name}" is {value.info}, and not a tensor of a fixed shape')
    return cast(Sizes, value.info.shape)


def kinds_of(rank: int, busy: Sequence[int], together: bool = False) -> Kinds:
    """The `busy` axes stay apart from the others, and from each other unless they work `together`."""
    return tuple([FREE if axis not in busy else "busy" if together else axis for axis in range(rank)])


def dequantizer(value: Value) -> Node | None:
    """Returns the node that makes `value`, if that dequantizes it by one scale."""
    node = value.producer
    if node is None or node.op_type != "DequantizeLinear" or not has_sizes(node.input(1)):
        return None
    return node if math.prod(sizes_of(node.input(1))) == 1 else None


class Views:
    """Adds nodes of at most `rank` axes to one graph."""

    def __init__(self, build: Builder, rank: int, outer: Views | None = None) -> None:
        self.build, self.rank, self._outer = build, rank, outer
        self._held: dict[Value, Held] = {}
        self._unnamed: set[Value] = set()
        """New values that may still take the name of an old one."""

    def call(self, node: Node) -> Op:
        return self.build.inference.call(node)

    def is_replaced(self, value: Value) -> bool:
        """Returns whether the new graph lacks `value` itself."""
        if value in self._held:
            return self._held[value].first is not value
        return self._outer is not None and self._outer.is_replaced(value)

    def held(self, value: Value) -> Held:
        if value not in self._held:
            if self._outer is not None and self.is_replaced(value):
                shape, views = self._outer.held(value)
                self._held[value] = Held(shape, dict(views))  # what a subgraph adds stays inside it
            else:
                self._held[value] = Held.of(value)
        return self._held[value]

    def hold(self, value: Value, held: Held) -> None:
        self._held[value] = held.reshaped(sizes_of(value))

    def operand(self, node: Node, index: int) -> Held:
        return self.held(node.input(index))

    def own_shape(self, value: Value) -> Value:
        """Returns what stands for `value`, in its own shape and if possible under its own name."""
        if not self.is_replaced(value):
            return value
        view = self.view(self.held(value), sizes_of(value))
        if view in self._unnamed and self._outer is None:
            self._unnamed.remove(view)
            view.rename(value.name)
        return view

    def view(self, x: Held, shape: Sequence[int]) -> Value:
        shape = tuple(shape)
        if shape not in x.views:
            node = dequantizer(x.first)
            if node is not None and node.input(0).const is not None:
                x.views[shape] = self._copy(
                    node, [self.build.reshape(node.input(0), shape), *node.inputs[1:]]
                )[0]
            else:
                x.views[shape] = self.requantized(self.build.reshape(x.first, shape), x.first)
            if x.first.const is None:
                self._unnamed.add(x.views[shape])
        return x.views[shape]

    def any_view(self, x: Held) -> Value:
        low = [shape for shape in x.views if len(shape) <= self.rank]
        return self.view(x, low[-1] if low else plain_view(x.shape, self.rank))

    def requantized(self, moved: Value, source: Value) -> Value:
        """Puts a Q/DQ pair after elements that were moved from a dequantized `source`, which changes none."""
        node = dequantizer(source)
        if node is None or node.input(0).info.dtype == dtypes.INT32:  # nothing quantizes to int32
            return moved
        zero = node.optional_input(2)
        if zero is None and node.input(0).info.dtype != dtypes.UINT8:
            zero = self.build.constant(
                np.zeros(sizes_of(node.input(1)), dtypes.to_numpy(node.input(0).info.dtype))
            )
        parameters = [node.input(1), zero]
        quantized = self.build.op(node.op.replace("Dequantize", "Quantize"), moved, *parameters)
        return self.build.op(node.op, quantized, *parameters, output_dtype=node.attrs.get("output_dtype"))

    def _copy(self, node: Node, inputs: Sequence[Value | None], **settings: Any) -> list[Value]:
        model = self.build.model
        outputs = [Value(old.name and model.fresh_name(f"{old.name}_view")) for old in node.outputs]
        copy = Node(node.op, inputs, outputs, node.attrs, domain=node.domain)
        copy.name, node.name = node.name, ""  # names are unique, so only the first copy has it
        copy.origin = node.origin
        self.build.set(copy, **settings)
        self.build.keep(copy)
        self._unnamed.update(outputs)
        return outputs

    def like(self, node: Node, operands: Mapping[int, Value], **settings: Any) -> list[Held]:
        """Adds a copy of `node` with some other `operands` and `settings`. Returns its outputs."""
        inputs = [
            operands[index] if index in operands else value and self.own_shape(value)
            for index, value in enumerate(node.inputs)
        ]
        outputs = self._copy(node, inputs, **settings)
        if any(
            value is not None and len(value.info.shape or ()) > self.rank for value in (*inputs, *outputs)
        ):
            raise TooManyAxes("it needs them all")
        return [Held.of(value) if value.name else Held((), {}) for value in outputs]

    def fits(self, shapes: Sequence[Sizes], kinds: Kinds) -> bool:
        """Returns whether tensors of `shapes` can have few enough axes as they are."""
        grouping = group_axes(shapes, kinds, self.rank)
        return grouping is not None and grouping.shapes == tuple(shapes)

    def fitted(self, operands: Sequence[Held], kinds: Kinds) -> tuple[list[Value], Grouping]:
        """Returns views of operands that align at their last axis, and how their axes were merged."""
        shapes = [(1,) * (len(kinds) - len(x.shape)) + x.shape for x in operands]
        held = [self._at_hand(x) for x in operands]
        grouping = group_axes(shapes, kinds, self.rank, held)
        if grouping is None:
            raise TooManyAxes("too many of them play a part of their own in it")
        largest = max(range(len(operands)), key=lambda index: math.prod(shapes[index]))
        values = []
        for index, (x, own, shape) in enumerate(zip(operands, shapes, grouping.shapes)):
            padding = 0 if index == largest else len(own) - len(x.shape)
            x = x if own == shape else self.expanded(x.reshaped(own), shape)
            view = merged(shape, grouping.groups)
            for group in grouping.groups:  # the axes that an operand lacked are not added
                if group.stop <= padding and view[0] == 1:
                    view = view[1:]
            values.append(self.view(x, view))
        return values, grouping

    def _at_hand(self, x: Held) -> list[Sizes]:
        return [] if x.first.const is not None else list(x.views)

    def in_steps(
        self, x: Held, sizes: Mapping[int, int], add: Callable[[Value, dict[int, int]], Held]
    ) -> Held:
        """Changes some axes of `x` to `sizes`, as many at a time as the rank allows.

        `add(view, places)` adds the node for one step. `places` says where the step's axes are in `view`.
        """
        waiting = sorted(sizes)
        while waiting:
            count = len(waiting)
            while not self.fits([x.shape], kinds_of(len(x.shape), waiting[:count])):
                count -= 1
            axes, waiting = waiting[:count], waiting[count:]
            (view,), grouping = self.fitted([x], kinds_of(len(x.shape), axes))
            result = add(view, {axis: grouping.place(axis) for axis in axes})
            maker = result.first.producer
            if maker is not None and has_trait(maker, "cuts", "repeats"):
                result = Held.of(self.requantized(result.first, view))
            x = result.reshaped(x.resized({axis: sizes[axis] for axis in axes}))
        return x

    def expanded(self, x: Held, shape: Sizes) -> Held:
        """Broadcasts `x` to `shape`, of the same rank."""
        free = kinds_of(len(shape), ())
        while x.shape != shape:
            axes = [axis for axis, size in enumerate(shape) if size != x.shape[axis]]
            while not self.fits([x.shape, x.resized({axis: shape[axis] for axis in axes})], free):
                axes.pop(0)
            target = x.resized({axis: shape[axis] for axis in axes})
            grouping = group_axes([x.shape, target], free, self.rank, [self._at_hand(x)])
            assert grouping is not None
            view = self.view(x, merged(x.shape, grouping.groups))
            result = self.build.op("Expand", view, shape=merged(target, grouping.groups))
            x = Held.of(self.requantized(result, view), target)
        return x

    def transposed(self, x: Held, perm: Sequence[int]) -> Held:
        shape = tuple([x.shape[axis] for axis in perm])
        for move in transpose_moves(x.shape, tuple(perm), self.rank) if math.prod(shape) else []:
            finer = [refined(move, held) for held in self._at_hand(x) if len(held) <= self.rank]
            chosen = next(filter(None, finer), move)
            view = self.view(x, chosen.shape)
            x = Held.of(self.requantized(self.build.transpose(view, chosen.perm), view))
        return x.reshaped(shape)
