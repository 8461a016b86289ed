"""Runs a pass as `reshape` does, and checks its law."""

from typing import NamedTuple

import onnx

from shapewright import inference, onnx_file
from shapewright.verification import Subject


class Done(NamedTuple):
    proto: onnx.ModelProto
    step: object
    verification: object

    def to_proto(self):
        return self.proto


def inferred(proto):
    loaded = onnx_file.load(proto)
    return Subject(loaded, inference.infer(loaded))


def apply(function, proto, *args, verify=True, **options):
    step = function(onnx_file.load(proto), *args, **options)
    result = onnx_file.to_proto(step.inference.model)
    onnx.checker.check_model(result, full_check=True)
    verification = None
    if verify:
        verification = step.law(inferred(proto), Subject(step.inference.model, step.inference), [], None)
        assert verification.checks, verification.skipped
    return Done(result, step, verification)


def signature(values):
    """The declared shape of each of a graph's inputs or outputs."""
    return {v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in values}
