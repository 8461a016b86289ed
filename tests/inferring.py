"""Inference of a small model, and onnxruntime's opinion of it."""

from itertools import product

import numpy as np
from support import model, run

from shapewright import graph, inference, onnx_file
from shapewright.dims import evaluate, format_shape, symbols_of


class Inferred:
    def __init__(self, text, **options):
        self.proto = model(text, **options)
        for output in self.proto.graph.output:
            output.type.tensor_type.ClearField("shape")
        self.model = onnx_file.load(self.proto)
        self.inference = inference.infer(self.model)
        self.values = {value.name: value for node in self.model.graph.walk() for value in node.outputs}
        self.conditions = [str(condition) for condition in self.inference.conditions()]

    def shape(self, name="y"):
        return format_shape(self.values[name].info.shape)

    def check(self, **ranges):
        """At every mix of sizes, the conditions hold just if the model runs, and its shapes are true."""
        for sizes in (dict(zip(ranges, mix)) for mix in product(*ranges.values())):
            feeds = {}
            for value in self.model.graph.feeds:
                shape = [evaluate(dim, sizes) for dim in value.info.shape]
                feeds[value.name] = np.ones(shape, graph.dtypes.to_numpy(value.info.dtype))
            try:
                arrays = run(self.proto, **feeds)
            except Exception as error:
                arrays, why = None, error
            holds = all(condition.holds(sizes) for condition in self.inference.conditions())
            assert holds == (arrays is not None), f"at {sizes}: {self.conditions}; {arrays or why}"
            for value, array in zip(self.model.graph.outputs, arrays or ()):
                for dim, size in zip(value.info.shape, array.shape, strict=True):
                    assert not symbols_of(dim) <= sizes.keys() or evaluate(dim, sizes) == size, sizes
        return self
