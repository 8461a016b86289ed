"""onnx's own tests of single nodes, as models with their inputs and expected outputs."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: dict
    expected: list


def _value(given):
    if isinstance(given, onnx.TensorProto):
        return onnx.numpy_helper.to_array(given)
    return given if given is None or isinstance(given, list) else np.asarray(given)


@cache
def node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    cases = []
    for case in collected:
        inputs, outputs = case.data_sets[0]
        feeds = {value.name: _value(given) for value, given in zip(case.model.graph.input, inputs)}
        cases.append(Case(case.name, case.model, feeds, [_value(output) for output in outputs]))
    return cases


def with_constants(case, is_constant):
    """A copy of the model with no stated output shapes, in which the chosen inputs are initializers."""
    proto = onnx.ModelProto()
    proto.CopyFrom(case.model)
    for value in list(proto.graph.input):
        array = case.feeds.get(value.name)
        if value.type.HasField("tensor_type") and is_constant(value.name, array):
            tensor = onnx.numpy_helper.from_array(array, value.name)
            proto.graph.initializer.append(tensor)
            proto.graph.input.remove(value)
    del proto.graph.value_info[:]
    for value in proto.graph.output:
        value.ClearField("type")
    proto.ir_version = max(proto.ir_version, 4)
    return proto
