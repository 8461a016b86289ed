"""The values of tensors that no input's data reaches, at example sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np

from ..builder.evaluation import evaluate as evaluate_node
from ..dims import Condition, Dim, Expr, evaluate, example_sizes, product
from ..graph import Array, Node, Tensor, Value, dtypes
from ..inference import Inference, NodeError
from ..ops import RULES, has_trait

_MAX_ELEMENTS = 1 << 26
_UNKNOWN_SIZE = 3


class Probe:
    def __init__(
        self, inference: Inference, sizes: Mapping[str, int] | None = None, guards: Sequence[Condition] = ()
    ) -> None:
        """Without `sizes`, it picks some that meet the model's conditions and `guards`."""
        self._guards = guards
        self.inference = inference
        self._sizes = None if sizes is None else dict(sizes)
        self._arrays: dict[Value, Array | None] = {}

    def size(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        if self._sizes is None:
            self._sizes = example_sizes(
                list(self.inference.facts.order), [*self.inference.conditions(), *self._guards]
            )
        for name in dim.symbols:
            self._sizes.setdefault(name, _UNKNOWN_SIZE)
        return evaluate(dim, self._sizes)

    def array(self, value: Value) -> Array | None:
        """None if it depends on data, or is too large to compute."""
        pending = [value]
        while pending:
            last = pending[-1]
            if last in self._arrays or self._read(last):
                pending.pop()
                continue
            node = last.producer
            assert node is not None
            missing = [x for x in node.inputs if x is not None and x not in self._arrays]
            if any(self._arrays.get(x, ()) is None for x in node.inputs if x is not None):
                self._arrays[last] = None
            elif missing:
                pending.append(missing[0])
            else:
                self._arrays.update(zip_longest(node.outputs, self._run(node) or ()))
        return self._arrays[value]

    def _run(self, node: Node) -> list[Array] | None:
        scratch = Inference(self.inference.model)
        arrays = [None if x is None else self._arrays[x] for x in node.inputs]
        inputs = [
            None if array is None else Value(f"x{i}", Tensor.of(array)) for i, array in enumerate(arrays)
        ]
        outputs = [Value(f"y{index}") for index in range(len(node.outputs))]
        twin = Node(node.op, inputs, outputs, node.attrs, domain=node.domain)
        for value in filter(None, inputs):
            scratch.constant(value)
        try:
            scratch.node(twin)
        except NodeError:
            return None
        results = evaluate_node(scratch, twin, [None if x is None else x.const for x in inputs])
        return None if results is None else [tensor.array() for tensor in results]

    def _read(self, value: Value) -> bool:
        """Settles `value` if that takes no node."""
        info, node = value.info, value.producer
        array: Array | None = None
        if value.const is not None:
            array = value.const.array()
        elif info.data is not None and all(isinstance(entry, int | Expr) for entry in info.data):
            numbers = [self.size(entry) for entry in info.data]  # type: ignore[arg-type]
            array = np.array(numbers, dtypes.to_numpy(info.dtype)).reshape(info.dims)
        elif (
            node
            and node.op in RULES
            and not has_trait(node, "random")
            and self.size(product(info.shape or ())) <= _MAX_ELEMENTS
        ):
            return False
        self._arrays[value] = array
        return True
