"""Tests on the original alone whether some positions of its inputs can be left out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..graph import Array, Graph, Value
from .differences import Difference, Pair, is_telling
from .records import Feeds
from .roles import Role

_STRICTER = 20  # masking is exact, so even a faint dependence counts


class Law(NamedTuple):
    """How a short input lies in a longer one whose added positions should not matter."""

    kind: str
    masks: Mapping[str, Role]
    """The inputs that hide the added positions."""
    leading: bool = False
    """Whether the added positions come first."""
    causal: bool = False
    """Whether the model hides them by itself."""

    def _kept(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        return tuple(slice(-size, None) if self.leading and size else slice(size) for size in shape)

    def cut(self, array: Array, shape: tuple[int, ...]) -> Array:
        return np.asarray(array[self._kept(shape)])

    def extended(self, short: Feeds, filler: Feeds) -> Feeds:
        """`short` at the sizes of `filler`, which supplies the added positions."""
        feeds = dict(short)
        for name, array in short.items():
            if isinstance(array, np.ndarray) and array.shape != filler[name].shape:
                feeds[name] = filler[name].copy()
                if name in self.masks:
                    feeds[name][...] = self.masks[name].off
                feeds[name][self._kept(array.shape)] = array
        return feeds

    def evidence(self, runs: list[Any], shape: tuple[int, ...], tolerance: float) -> Evidence:
        """`runs` are one output: as it is, with other added positions, and last with other kept ones."""

        def same(a: Array, b: Array) -> bool:
            return a.shape == b.shape and Difference(Pair("", a, b), tolerance / _STRICTER).within()

        if not all(isinstance(run, np.ndarray) and run.shape == runs[0].shape for run in runs):
            return Evidence()
        base, *refilled, changed = runs
        if base.ndim != len(shape) or (kept := self.cut(base, shape)).shape != shape:
            return Evidence()
        rest = changed.copy()
        rest[self._kept(shape)] = kept
        return Evidence(
            ignores_added=all(same(kept, self.cut(run, shape)) for run in refilled),
            heeds_kept=is_telling(kept) and not same(kept, self.cut(changed, shape)),
            mixes=not same(base, rest),
        )


class Evidence(NamedTuple):
    """How one output of the original responds to changes of the input."""

    ignores_added: bool = False
    heeds_kept: bool = False
    mixes: bool = False
    """Whether the kept positions of the input reach the added positions of the output."""


def reached(graph: Graph, inputs: list[Value]) -> set[Value]:
    """The values that depend on `inputs`."""
    found = set(inputs)
    for node in graph.nodes:
        captured = [value for inner in node.graphs.values() for value in inner.captures()]
        if not found.isdisjoint([*node.inputs, *captured]):
            found.update(node.outputs)
    return found
