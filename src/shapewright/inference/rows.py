"""Where the rows of a freed batch lie in a model's inputs and outputs."""

from __future__ import annotations

from typing import NamedTuple

from ..dims import Dim


class BatchPlace(NamedTuple):
    """An axis of `outer * inner` elements a row becomes one of `outer * batch * inner`.

    A negative axis is a new first one: -1 directly before the old axes, -2 with a size-1 axis between.
    """

    axis: int
    outer: Dim = 1
    ragged: bool = False
    """Rows differ in length, as detections do, and follow one another along the axis."""


class Rows(NamedTuple):
    """Row i of each output is the original model on row i of the inputs."""

    name: str
    """The batch's symbol in the result."""
    baked: int
    """The number of rows that the original takes at once."""
    inputs: dict[str, int]
    """The batch axis of each input that has one."""
    outputs: dict[str, BatchPlace]
    """An output that is missing here does not depend on the batch."""
    numbered: frozenset[str] = frozenset()
    """Outputs in which some entries count rows, such as the batch column of NonMaxSuppression."""
    totals: frozenset[str] = frozenset()
    """Outputs that give the length of a ragged axis, and so count all rows together."""
