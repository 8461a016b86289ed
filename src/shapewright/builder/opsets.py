"""What old opsets cannot express, and the way to a newer one."""

from __future__ import annotations

from ..errors import Refusal
from ..graph import Declared, Model
from ..onnx_file import inline_functions, load, to_proto

INTRODUCED = {
    "Expand": 8,
    **dict.fromkeys(["ConstantOfShape", "Where", "NonZero", "Scan", "Sign", "Erf", "IsNaN"], 9),
    **dict.fromkeys(["Mod", "Resize", "IsInf"], 10),
    **dict.fromkeys(["Range", "GatherND", "GatherElements", "ScatterND", "ScatterElements", "CumSum"], 11),
    **dict.fromkeys(["Round", "SequenceEmpty", "SequenceInsert", "ConcatFromSequence"], 11),
    **dict.fromkeys(["Einsum", "LessOrEqual", "GreaterOrEqual"], 12),
    **dict.fromkeys(["Trilu", "HardSwish"], 14),
    "CastLike": 15,
    "LayerNormalization": 17,
    "Gelu": 20,
}
"""The first opset of the later ops that we may add to a graph."""

_LARGEST_SETTING = 1024


class NeedsOpset(Refusal):
    """The result cannot be written in the model's opset. `upgraded` gives a model in which it can."""

    def __init__(self, version: int, what: str) -> None:
        super().__init__(
            f"the result needs {what}, which came with opset {version}",
            hint=f"export the model again with opset {version} or later",
        )
        self.version = version


def upgraded(model: Model, version: int) -> Model:
    """A copy of `model` in opset `version`. Its weights pass the converter as inputs, unread."""
    from onnx import version_converter

    result = model.copy()
    inline_functions(result)
    shell = result.copy()
    shell.ir_version = max(shell.ir_version, 4)
    graph = shell.graph
    weights = {v.name: v.const for v in graph.initializers if v.const and v.const.size > _LARGEST_SETTING}
    defaults = {value.name: value.default for value in graph.inputs}
    for value in graph.inputs:
        value.default = None
    for value in graph.initializers:
        if value.name in weights and value.const:
            value.declared, value.const = Declared(value.const.dtype, value.const.shape), None
            value.origin = None
            graph.inputs.append(value)
    graph.initializers = [value for value in graph.initializers if value.const]
    try:
        converted = load(version_converter.convert_version(to_proto(shell), version))
    except Exception as error:  # the converter's C++ raises many kinds
        raise Refusal(
            f"the result needs opset {version}, and onnx cannot convert the model from opset {model.opset}",
            details=[" ".join(str(error).split())[-300:]],
            hint=f"export the model again with opset {version} or later",
        ) from None
    graph = converted.graph
    known = {value.name: value for value in result.graph.inputs}
    for value in graph.inputs:
        value.const, value.default = weights.get(value.name), defaults.get(value.name)
        if value.name in known:
            value.declared, value.origin = known[value.name].declared, known[value.name].origin
    graph.initializers += [value for value in graph.inputs if value.const]
    graph.inputs = [value for value in graph.inputs if not value.const]
    graph.ports, graph.origin = result.graph.ports, result.graph.origin
    result.graph, result.opsets[""] = graph, version
    result.names |= converted.names
    return result
