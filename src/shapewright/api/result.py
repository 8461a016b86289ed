"""A model with its shapes, as every function returns it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .. import onnx_file
from ..dims import Condition, Shape
from ..inference import Inference

if TYPE_CHECKING:
    import onnx

    from ..report import Report
    from ..verification import Runner


class Result:
    """It can be passed wherever a model can."""

    def __init__(self, inference: Inference, report: Callable[[Result], Report]) -> None:
        self._inference, self._model, self._report = inference, inference.model, report

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model. The file is replaced whole or not at all."""
        with onnx_file.paused_gc():
            onnx_file.save(self._model, path)

    def to_proto(self) -> onnx.ModelProto:
        return onnx_file.to_proto(self._model)

    @cached_property
    def conditions(self) -> list[Condition]:
        """What the input dims must meet. `str()` of each is a Python expression."""
        return self._inference.conditions()

    @cached_property
    def shapes(self) -> dict[str, Shape | None]:
        """Of every tensor of the main graph, by name. None is an unknown rank."""
        main = self._model.graph
        values = [*main.inputs, *main.initializers, *[value for node in main.nodes for value in node.outputs]]
        return {value.name: value.info.shape for value in values if value.name}

    @cached_property
    def report(self) -> Report:
        return self._report(self)

    def run(self, feeds: Mapping[str, Any] | None = None, /, **named: Any) -> list[Any]:
        """The outputs, in order. Pass a dict for input names that are no Python names."""
        return self._runner({**(feeds or {}), **named})

    @cached_property
    def _runner(self) -> Runner:
        from ..verification import Runner, Subject

        return Runner(Subject(self._model, self._inference))

    def __repr__(self) -> str:
        return str(self.report)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()
