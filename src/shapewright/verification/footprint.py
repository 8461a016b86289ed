"""Tells from the inferred shapes what a run would cost."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from ..dims import Dim, Shape
from ..errors import ShapewrightError
from ..graph import Info, Node, Unknown, dtypes
from ..ops import MULTIPLY_ADDS
from .limits import machine_memory
from .records import CannotCheck, InferredModel, at_sizes
from .sizes import shape_at, size_at

_HEAVY_ELEMENTS = 1 << 23


class Footprint:
    def __init__(self, subject: InferredModel) -> None:
        self._subject, graph = subject, subject.model.graph
        self._tensors: dict[tuple[int, Shape | None], Node | str] = {
            (value.info.dtype, value.info.shape): node for node in graph.walk() for value in node.outputs
        }
        self._tensors |= {(v.info.dtype, v.info.shape): f'the input "{v.name}"' for v in graph.feeds}

    def is_heavy(self, sizes: Mapping[str, int]) -> bool:
        """Returns whether some tensor is large, and would be smaller at other sizes."""
        shapes = [shape for _, shape in self._tensors if not all(isinstance(dim, int) for dim in shape or ())]
        return any(math.prod(shape_at(shape, sizes) or ()) > _HEAVY_ELEMENTS for shape in shapes)

    def multiply_adds(self, sizes: Mapping[str, int]) -> int:
        return sum(count * (size_at(work, sizes) or 0) for work, count in self._work.items())

    @cached_property
    def _work(self) -> Counter[Dim]:
        """How many nodes there are with each number of multiply-adds."""
        found: Counter[Dim] = Counter()
        for node in self._subject.model.graph.walk():
            if node.op in MULTIPLY_ADDS:
                with suppress(Unknown, ShapewrightError):
                    op = self._subject.inference.call(node)
                    found[MULTIPLY_ADDS[node.op](op, *op.inputs)] += 1
        return found

    def require_room(self, sizes: Mapping[str, int]) -> None:
        limit = machine_memory() // 6  # an op holds its inputs and its output at once, in half of the memory
        for (dtype, shape), maker in self._tensors.items():
            dims = shape_at(shape, sizes) or ()
            needed = math.prod(dims) * dtypes.BITS.get(dtype, 32) // 8
            if needed > limit:
                raise CannotCheck(
                    f"a run{at_sizes(sizes)} would not fit in memory: {maker} holds "
                    f"{Info(dtype, dims)}, which takes {needed / 1e9:,.0f} GB"
                )
