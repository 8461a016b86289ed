"""Runs and exports a torch module, and leaves it as it was. Nothing else imports torch."""

from __future__ import annotations

import copy
import io
import logging
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from .source import Arrays, Axes, Call, Exporter, as_arrays

torch: Any = import_module("torch")  # so that checking types needs no torch

_OPSETS = (17, 20)
"""For TorchScript: one that most runtimes take, then the last that it writes."""


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """The module as the exporters want it: from tensors to a tuple of tensors."""

    def __init__(self, model: Any, call: Call) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(self.call(self.model, tensors).values())


class TorchModule:
    def __init__(self, module: Any, call: Call, opset: int | None) -> None:
        self._module, self._call, self._opset = module, call, opset
        self._output_names: list[str] = []
        self._buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]

    def exporters(self) -> list[Exporter]:
        return [
            Exporter("torch's TorchScript exporter", self._by_torchscript, True),
            Exporter("torch's dynamo exporter", self._by_dynamo, True, is_quick=False),
        ]

    def run(self, arrays: Arrays) -> Arrays:
        with self._borrowed():
            outputs = as_arrays(self._call(self._module, self._tensors(arrays)))
        self._output_names = self._output_names or list(outputs)
        return outputs

    def _tensors(self, arrays: Arrays) -> tuple[Any, ...]:
        devices = [getattr(example, "device", "cpu") for example in self._call.given.values()]
        return tuple([torch.tensor(array, device=device) for array, device in zip(arrays.values(), devices)])

    def _export(self, arrays: Arrays, path: Path, **options: Any) -> None:
        names = {"input_names": list(arrays), "output_names": self._output_names}
        with self._borrowed(), _silenced():
            flat = _Flat(self._module, self._call).eval()
            torch.onnx.export(flat, self._tensors(arrays), str(path), verbose=False, **names, **options)

    def _by_torchscript(self, arrays: Arrays, axes: Axes, path: Path) -> None:
        write = partial(self._export, arrays, path, dynamo=False, dynamic_axes=dict(axes) or None)
        try:
            write(opset_version=self._opset or _OPSETS[0])
        except torch.onnx.errors.UnsupportedOperatorError:
            if self._opset:
                raise
            write(opset_version=_OPSETS[1])

    def _by_dynamo(self, arrays: Arrays, axes: Axes, path: Path) -> None:
        shapes = tuple([dict.fromkeys(axes.get(name, ()), torch.export.Dim.AUTO) for name in arrays])
        options = {"dynamic_shapes": (shapes,)} if axes else {}  # `forward` takes *tensors
        self._export(arrays, path, dynamo=True, opset_version=self._opset, external_data=False, **options)

    @contextmanager
    def _borrowed(self) -> Iterator[None]:
        """Sets the module up for inference, and then puts back its mode, its buffers and its caches.

        A table that a module keeps for the last size that it saw would otherwise be traced as a constant.
        """
        saved = [(module, dict(vars(module))) for module in self._module.modules()]
        containers = [
            value
            for _, state in saved
            for value in state.values()
            if type(value) in (dict, list, OrderedDict)
        ]
        contents = [copy.copy(value) if value else () for value in containers]
        fast_path = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)  # its fused kernels cannot be exported
        try:
            with torch.no_grad(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._module.eval()
                yield
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_path)
            for module, state in saved:
                if isinstance(module, torch.jit.ScriptModule):  # its mode is held outside Python
                    continue
                vars(module).clear()
                vars(module).update(state)
            for container, content in zip(containers, contents):
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(content)
            for buffer, content in self._buffers:
                if buffer.shape != content.shape or not torch.equal(buffer, content):
                    buffer.data = content.clone()


@contextmanager
def _silenced() -> Iterator[None]:
    """The exporters print whole graphs when they fail, and another route may yet succeed."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
