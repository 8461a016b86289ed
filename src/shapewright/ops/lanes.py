"""Lanes: the axes along which an op works independently, and so can carry a batch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ..dims import Dim
from .call import Op

NEW = -1
"""An axis put before the first. -2 lies one further out, with an axis of size 1 between; and so on."""

Edit = Callable[[Dim], Mapping[str, Any]]


class Lane(NamedTuple):
    """Slice k of each output along its axis depends only on slice k of each input along its axis."""

    inputs: tuple[int | None, ...]
    """None, or no entry at all, for an input that every slice shares, such as a weight."""
    outputs: tuple[int, ...]
    broadcasts: Collection[int] = ()
    """The inputs that may have size 1 on this axis, or lack it."""
    edit: Edit | None = None
    """The settings to change, given the first output's new size on this axis."""


LaneRule = Callable[..., Iterable[Lane]]
_LaneRule = TypeVar("_LaneRule", bound=LaneRule)
LANES: dict[str, LaneRule] = {}


def lane_rule(*ops: str) -> Callable[[_LaneRule], _LaneRule]:
    """Registers `rule(op, *inputs) -> lanes`. It runs after inference, so `op.outputs` is set."""

    def register(rule: _LaneRule) -> _LaneRule:
        LANES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def setting(**params: Any) -> Edit:
    """An edit that does not depend on the size."""
    return lambda _: params


def other_axes(
    op: Op, busy: Collection[int], data: Collection[int] = (0,), new: Edit | None = None
) -> Iterator[Lane]:
    """Every axis but `busy`, shared by the `data` inputs and all outputs. With `new`, a new axis too."""
    first = op.inputs[min(data)]
    assert first is not None
    for axis in range(NEW if new else 0, first.rank):
        if axis not in busy:
            inputs = tuple([axis if index in data else None for index in range(len(op.inputs))])
            yield Lane(inputs, (axis,) * op.output_count, edit=new if axis == NEW else None)


def broadcasting(op: Op, data: Collection[int] | None = None, spare: int = 0) -> Iterator[Lane]:
    """The lanes of `data` inputs (default: all) that align at their last axis, but for the `spare` last."""
    ranks = {i: x.rank for i, x in enumerate(op.inputs) if x is not None and (data is None or i in data)}
    rank = max(ranks.values())
    for axis in range(NEW, rank - spare):
        inputs = tuple([axis - rank + ranks[i] if i in ranks else None for i in range(len(op.inputs))])
        yield Lane(inputs, (axis,) * op.output_count, tuple(ranks))


def along(op: Op, inputs: Mapping[int, int], outputs: int | Sequence[int] = 0, **rest: Any) -> Lane:
    """A lane from the axes of some inputs, by index. Those that the node leaves out are skipped."""
    axes = tuple([None if x is None else inputs.get(index) for index, x in enumerate(op.inputs)])
    count = op.output_count
    return Lane(axes, (outputs,) * count if isinstance(outputs, int) else tuple(outputs[:count]), **rest)


def leading(*data: int) -> LaneRule:
    """The rule of an op whose one lane is axis 0 of the `data` inputs and of every output."""
    return lambda op, *_: [along(op, dict.fromkeys(data, 0))]
