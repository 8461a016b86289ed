"""A model with its shapes, as every function returns it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import onnx_file
from ..dims import Condition, Shape
from ..errors import UsageError
from ..graph import Model
from ..inference import Inference, infer
from .variants import paths_for

if TYPE_CHECKING:
    import onnx

    from ..report import Report
    from ..verification import Runner


class Result:
    """It can be passed wherever a model can."""

    def __init__(self, inference: Inference, report: Callable[[Result], Report] | None = None) -> None:
        self._inference, self._report = inference, report

    @property
    def _model(self) -> Model:
        return self._inference.model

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
        return {value.name: value.info.shape for value in main.own_values() if value.name}

    @cached_property
    def report(self) -> Report:
        assert self._report is not None, "only a step on the way has none"
        return self._report(self)

    def run(self, feeds: Mapping[str, Any] | None = None, /, **named: Any) -> list[Any]:
        """The outputs, in order. Pass a dict for input names that are no Python names."""
        return self._runner({**(feeds or {}), **named})

    @cached_property
    def _runner(self) -> Runner:
        from ..verification import InferredModel, Runner

        return Runner(InferredModel(self._model, self._inference))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles it with its weights, since the file that holds them may be gone when it is read."""
        known = {"conditions": self.conditions, "shapes": self.shapes, "report": self.report}
        return _unpickled, (onnx_file.to_bytes(self._model), self._model.states_symbols), known

    def __repr__(self) -> str:
        return str(self.report)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def _unpickled(content: bytes, states_symbols: bool) -> Result:
    model = onnx_file.load(content)
    model.states_symbols = states_symbols
    return Result(infer(model))


class Results(Result):
    """One `Result` for each of several sizes. Index it or iterate over it, and `save` writes them all."""

    def __init__(self, results: Sequence[Result], sizes: Sequence[Mapping[str, Any]]) -> None:
        self._results = list(results)
        self.sizes = [dict(one) for one in sizes]
        """For each model, the sizes that were asked for."""

    def __getattr__(self, name: str) -> Any:
        if name in ("_inference", "_report"):
            raise UsageError(
                f"this result holds {len(self)} models", hint="take one of them, as in results[0]"
            )
        raise AttributeError(name)

    def __len__(self) -> int:
        return len(self._results)

    def __getitem__(self, index: int) -> Result:
        return self._results[index]

    def __iter__(self) -> Iterator[Result]:
        return iter(self._results)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes each model to `path`, with its size in place of `{name}`. They share one data file."""
        paths = [Path(one) for one in paths_for(path, self.sizes)]
        with onnx_file.paused_gc():
            if len({one.parent for one in paths}) > 1:  # data must lie in its model's folder
                for result, one in zip(self, paths):
                    result.save(one)
            else:
                stem = re.sub(r"[-_.]?\{[^{}]*\}", "", Path(path).name).lstrip("-_")
                stem = stem if stem[:1].isalnum() else f"shared{stem}"
                onnx_file.save_together([result._model for result in self], paths, stem)

    def __reduce__(self) -> tuple[Any, ...]:
        return Results, (self._results, self.sizes)

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self))

    def _repr_html_(self) -> str:
        return "".join(result._repr_html_() for result in self)
