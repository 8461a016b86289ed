"""What the repairs share: the contract's two inputs, and a builder whose nodes are put in order later."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ..builder import Builder
from ..dims import Shape
from ..graph import Array, Value, dtypes
from ..graph.ordering import sorted_nodes
from ..inference import Inference
from .ports import Decoder

_HIDDEN = -1e9
_HIDDEN_IN_HALF = -3e4
"""Added to a score, these hide it. They are finite, since a row of infinities would give NaN."""


def hiding(dtype: int) -> Array:
    """Returns the number that hides a score of this type."""
    return np.array(_HIDDEN_IN_HALF if dtype == dtypes.FLOAT16 else _HIDDEN).astype(dtypes.to_numpy(dtype))


class Editor:
    """`mask` and `positions` are the contract's inputs. Call `finish` after adding nodes."""

    def __init__(self, inference: Inference, decoder: Decoder, mask: str, positions: str) -> None:
        self.inference, self.decoder, self.graph = inference, decoder, inference.model.graph
        self.build = Builder(inference, self.graph)
        inputs = {value.name: value for value in self.graph.inputs}
        self.mask, self.positions = inputs[mask], inputs[positions]
        self._biases: dict[object, Value] = {}

    def finish(self) -> None:
        self.graph.nodes = sorted_nodes(self.graph.nodes)
        self.inference.model.tidy()

    @cached_property
    def distances(self) -> Value:
        """`[seq, past + seq]`: how many tokens each key lies before each query."""
        build, decoder = self.build, self.decoder
        queries = build.reshape(build.arange(decoder.past, decoder.total), (decoder.seq, 1))
        return build.op("Sub", queries, build.arange(0, decoder.total))

    def padding_bias(self, dtype: int, shape: Shape) -> Value:
        """Returns what hides the unused slots and the padding, in a `shape` that holds the mask's axes."""
        key = (dtype, shape)
        if key not in self._biases:
            build = self.build
            is_real = build.cast(build.reshape(self.mask, shape), dtypes.BOOL)
            self._biases[key] = build.op("Where", is_real, np.zeros_like(hiding(dtype)), hiding(dtype))
        return self._biases[key]

    def causal_bias(self, dtype: int, window: int | None = None) -> Value:
        """Returns what hides later keys as `[seq, past + seq]`. A `window` counts the query's own key."""
        key = (dtype, window)
        if key not in self._biases:
            build = self.build
            hidden = build.op("Less", self.distances, np.array(0))
            if window is not None:
                hidden = build.op("Or", hidden, build.op("Greater", self.distances, np.array(window - 1)))
            self._biases[key] = build.op("Where", hidden, hiding(dtype), np.zeros_like(hiding(dtype)))
        return self._biases[key]
