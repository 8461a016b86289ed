"""Runs a pass as `reshape` does, and checks its law."""

from typing import NamedTuple

import onnx
from numpy.testing import assert_allclose
from support import run

from shapewright import inference, onnx_file
from shapewright.verification import InferredModel


class Done(NamedTuple):
    proto: onnx.ModelProto
    step: object
    verification: object

    def to_proto(self):
        return self.proto


def inferred(proto):
    loaded = onnx_file.load(proto)
    return InferredModel(loaded, inference.infer(loaded))


def apply(function, proto, *args, verify=True, **options):
    step = function(onnx_file.load(proto), *args, **options)
    result = onnx_file.to_proto(step.inference.model)
    onnx.checker.check_model(result, full_check=True)
    verification = None
    if verify:
        verification = step.law(
            inferred(proto), InferredModel(step.inference.model, step.inference), [], None
        )
        assert verification.checks, verification.skipped
    return Done(result, step, verification)


def signature(values):
    """The declared shape of each of a graph's inputs or outputs."""
    return {v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in values}


def assert_same_outputs(result, source, feeds):
    own = {value.name: feeds[value.name] for value in result.proto.graph.input}
    for actual, expected in zip(run(result, **own), run(source, **feeds), strict=True):
        assert actual.shape == expected.shape
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)
