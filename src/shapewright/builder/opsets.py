"""What old opsets cannot express, and the way to a newer one."""

from __future__ import annotations

import numpy as np

from ..errors import Refusal
from ..graph import Declared, Graph, Model, Node, Tensor, Value, dtypes
from ..inference import infer
from ..onnx_file import inline_functions, load, to_proto
from ..ops.resampling import RESIZES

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
_FLOAT_SETTINGS = {"Pad": {"value": 2}, "Clip": {"min": 1, "max": 2}}
"""The attributes that became inputs in opset 11, by place. onnx's converter makes them all float32."""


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
    reaches_11 = model.opset < 11 <= version
    if reaches_11:
        _take_settings_out(shell)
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
    result.names |= converted.names
    if reaches_11:
        _put_settings_back(result, graph)
    result.graph, result.opsets[""] = graph, version
    return result


def _take_settings_out(shell: Model) -> None:
    for node in shell.graph.walk():
        if node.op in _FLOAT_SETTINGS:
            node.set_attrs(**dict.fromkeys(_FLOAT_SETTINGS[node.op]))
        if node.op == "Pad":
            node.set_attrs(mode="edge")  # which needs no value


def _put_settings_back(old: Model, converted: Graph) -> None:
    """Gives each node of `converted` what opset 11 needs for it to mean what it does in `old`."""
    before, after = (
        [node for node in graph.walk() if node.op in _FLOAT_SETTINGS or node.op in RESIZES]
        for graph in (old.graph, converted)
    )
    if not before:
        return
    infer(old, dict.fromkeys(value.name for value in old.graph.feeds))
    for source, node in zip(before, after, strict=True):
        if source.op in RESIZES:
            node.set_attrs(coordinate_transformation_mode="asymmetric", nearest_mode=_nearest_mode(source))
            continue
        node.set_attrs(mode=source.attrs.get("mode"))
        for name, index in _FLOAT_SETTINGS[source.op].items():
            if name in source.attrs:
                with np.errstate(over="ignore"):
                    dtype = dtypes.to_numpy(source.input(0).info.dtype or dtypes.FLOAT)
                    setting = Value(old.fresh_name(name), Tensor.of(np.array(source.attrs[name], dtype)))
                converted.initializers.append(setting)
                node.set_input(index, setting)


def _nearest_mode(resize: Node) -> str:
    """Before opset 11, onnxruntime rounded a position up on an axis that shrinks, and down on any other."""
    if resize.op == "Upsample" or resize.attrs.get("mode", "nearest") != "nearest":
        return "floor"
    scales = [scale for scale in resize.input(1).info.data or [None] if scale != 1]
    grows = {scale > 1 if isinstance(scale, float) else None for scale in scales}
    if len(grows) > 1 or None in grows:
        raise Refusal(
            f"the result needs opset 11, in which {resize} cannot round as it does now",
            node=str(resize),
            hint="export the model again with opset 11 or later",
        )
    return "ceil" if False in grows else "floor"
