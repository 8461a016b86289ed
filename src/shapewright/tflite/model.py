"""A file with its ONNX view and its shapes."""

from __future__ import annotations

import os
from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..dims import Shape
from ..graph import Model, dtypes, wire
from ..graph import Tensor as Constant
from ..graph.spans import SourceFile, readers_of
from ..inference import Inference, NodeError, Shapes, declare, explained, infer, input_shapes
from ..onnx_file import output_path, reporting_failures, write_whole
from .file import LiteFile
from .reading import load
from .view import View
from .writing import encode

if TYPE_CHECKING:
    from ..verification import InferredModel


class LiteModel:
    """`shapes` replaces the input shapes that the file states, as to name its free dims."""

    def __init__(self, file: LiteFile, shapes: Shapes | None = None) -> None:
        self.file, self.view = file, View(file)
        own = input_shapes(self.view.model)
        self.input_shapes = {name: (shapes or {}).get(name, shape) for name, shape in own.items()}

    @staticmethod
    def open(source: str | os.PathLike[str] | bytes) -> LiteModel:
        return LiteModel(load(source))

    def infer(self, model: Model, shapes: Shapes) -> Inference:
        """Infers a copy of the view, and says whether a failure is the file's fault or that of `shapes`."""
        try:
            return infer(model, shapes)
        except NodeError as error:
            raise explained(error, self.view.model.copy(), shapes) from None

    def without_states(self) -> Model:
        """Returns a copy of the view that has only the inputs and the outputs of the file."""
        model, view = self.view.model.copy(), self.view
        graph, count = model.graph, len(view.output_names)
        for state in graph.inputs[len(view.input_names) :]:
            assert state.declared is not None
            dims = self.input_shapes[state.name] or ()
            shape = tuple([dim if isinstance(dim, int) else 1 for dim in dims])
            state.const = Constant.of(np.zeros(shape, dtypes.to_numpy(state.declared.dtype)))
            graph.initializers.append(state)
        del graph.inputs[len(view.input_names) :], graph.ports[count:]
        graph.sink.set_inputs(graph.outputs[:count])
        return model

    @cached_property
    def inference(self) -> Inference:
        model = self.without_states()
        inference = self.infer(model, {name: self.input_shapes[name] for name in self.view.input_names})
        stated = [port.declared for port in model.graph.ports]
        declare(model, inference.facts.opaque)
        for port, old, tensor in zip(model.graph.ports, stated, self.file.main.outputs):
            if inference.unknown_ops and -1 not in tensor.stated:  # the file knows more than inference
                port.declared = old
        return inference

    @cached_property
    def subject(self) -> InferredModel:
        """What inputs are made for. Its graph is never run."""
        from ..verification import InferredModel

        return InferredModel(self.inference.model, self.inference)

    def tensor_shapes(self) -> dict[str, Shape | None]:
        """Returns the shape of each tensor of the main graph, under the file's name for it."""
        graph, values = self.inference.model.graph, self.view.values
        made = [value for node in graph.nodes for value in node.outputs]
        shapes = {value.name: value.info.shape for value in (*graph.inputs, *made)}
        return {
            tensor.name: shapes.get(values[tensor].name, tensor.shape) if tensor in values else tensor.shape
            for tensor in self.file.main.tensors
        }

    def op_counts(self) -> Counter[str]:
        return Counter([op.kind for op in self.file.operators()])

    def to_bytes(self) -> bytes:
        return wire.joined(encode(self.file))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file whole or not at all."""
        source = self.file.content.source
        if isinstance(source, SourceFile):
            source.check()
        with reporting_failures(path):
            target = output_path(path)
            write_whole(encode(self.file), target, durable=source in readers_of(target))
