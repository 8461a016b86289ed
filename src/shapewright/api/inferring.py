"""`infer`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..dims import symbols_of
from ..inference import Inference, Inputs, asked_shapes, declare, input_shapes, wanted_shapes
from ..onnx_file import paused_gc
from . import tflite
from .result import Result
from .sources import Source, inferred, opened

if TYPE_CHECKING:
    from ..report import Report


def infer(model: Source, inputs: Inputs | None = None) -> Result:
    """The model with a shape for every tensor. `inputs` replaces the input shapes that the file states."""
    if tflite.is_tflite(model):
        return tflite.infer(model, inputs)
    with paused_gc():
        own = opened(model)
        own.states_symbols = True
        current = input_shapes(own)
        inference = inferred(
            model, own, wanted_shapes(current, asked_shapes(inputs, current)) if inputs else None
        )
        declare(own, inference.facts.opaque)
    return Result(inference, lambda result: _report(result, inference))


def unknown_op_notes(inference: Inference) -> list[str]:
    return [
        f"no rule for the op {op}, so the sizes after {nodes[0]} are unknown"
        + f", as after {len(nodes) - 1} more such nodes" * (len(nodes) > 1)
        for op, nodes in inference.unknown_ops.items()
    ]


def _report(result: Result, inference: Inference) -> Report:
    from ..report import Report, ports

    graph, names = inference.model.graph, inference.facts.order.keys()
    infos = [v.info for node in graph.walk() for v in node.outputs if v.name and v.const is None]
    shapes = [info.shape for info in infos if not info.container]
    exact = {shape for shape in set(shapes) if shape is not None and symbols_of(*shape) <= names}
    shown = symbols_of(*[dim for value in graph.outputs for dim in value.info.shape or ()])
    notes = [
        f"{name} is known only at run time, from {node}"
        + (f"; it is at most {most}" if most is not None else "")
        for name, (node, most) in inference.facts.opaque.items()
        if name in shown
    ]
    return Report(
        "infer",
        *ports(graph),
        conditions=result.conditions,
        tensors={"exact": sum(shape in exact for shape in shapes), "all": len(shapes)},
        notes=unknown_op_notes(inference) + notes,
    )
