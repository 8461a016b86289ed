"""What can be said of a node that no rule settles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..dims import Dim
from ..errors import ShapeError
from ..graph import UNKNOWN, Declared, Info, Model, Tensor, dtypes
from ..onnx_file import declared_type, node_proto
from ..ops import Op, has_trait, info_of

if TYPE_CHECKING:
    import onnx


_MAX_EVALUATED = 1024


def schema_of(op: Op) -> onnx.defs.OpSchema | None:
    domain = op.node.domain
    if domain and not domain.startswith("ai.onnx"):
        return None  # spares the import
    from onnx import defs

    try:
        return defs.get_schema(op.node.op_type, op.opset, domain)
    except defs.SchemaError:
        return None


def by_onnx(op: Op, model: Model) -> list[Info] | None:
    """onnx's own inference for this one node. None if it does not know the op."""
    schema = schema_of(op)
    if schema is None:
        return None
    if op.node.graphs or any(x and (x.container or not x.dtype) for x in op.inputs):
        return [Info(x.dtype) for x in by_annotations(op, ranks=False)]
    from onnx import checker, helper, numpy_helper, shape_inference

    names: dict[Dim, str] = {}
    types, values = {}, {}
    for value, x in zip(op.node.inputs, op.inputs):
        if value is not None and x is not None:
            shape = [
                d if isinstance(d, int) else names.setdefault(d, f"d{len(names)}") for d in x.shape or ()
            ]
            types[value.name] = helper.make_tensor_type_proto(x.dtype, None if x.shape is None else shape)
            if x.data is not None and all(isinstance(entry, int | float) for entry in x.data):
                array = np.array(x.data, dtypes.to_numpy(x.dtype)).reshape(x.shape)  # type: ignore[arg-type]
                values[value.name] = numpy_helper.from_array(array)
    opsets = [helper.make_opsetid(*pair) for pair in model.opsets.items()]
    try:
        found = shape_inference.infer_node_outputs(
            schema, node_proto(op.node), types, values, opset_imports=opsets
        )
    except (shape_inference.InferenceError, checker.ValidationError) as error:
        if all(x is None or x.shape is not None for x in op.inputs):
            raise ShapeError(f"is rejected by onnx: {' '.join(str(error).split())}") from None
        found = {}
    dims: dict[object, Dim] = {name: dim for dim, name in names.items()}

    def info(declared: Declared | None) -> Info:
        if declared is None or declared.dims is None:
            return UNKNOWN if declared is None else Info(declared.dtype, container=declared.container)
        shape = [d if isinstance(d, int) and d >= 0 else dims.get(d) or op.fresh() for d in declared.dims]
        return Info(declared.dtype, tuple(shape), container=declared.container)

    kinds = [found.get(value.name) for value in op.node.outputs]
    return [UNKNOWN if kind is None else info(declared_type(kind.SerializeToString())) for kind in kinds]


def by_evaluation(op: Op, model: Model) -> list[Info] | None:
    """The results of an op whose sizes depend on its inputs' values, when those are small constants."""
    given = [value for value in op.node.inputs if value is not None]
    if not has_trait(op.node, "sized_by_values") or not all(
        v.const and v.const.size <= _MAX_EVALUATED for v in given
    ):
        return None
    from onnx.reference import ReferenceEvaluator

    feeds = {value.name: value.const.array() for value in given if value.const}
    try:
        arrays: Any = ReferenceEvaluator(node_proto(op.node), opsets=model.opsets).run(None, feeds)
    except Exception:  # it raises whatever NumPy does; the rule still gives bounds, or names the fault
        return None
    return [info_of(Tensor.of(array)) for array in arrays] if len(arrays) == op.output_count else None


def by_annotations(op: Op, ranks: bool = True) -> list[Info]:
    """The types and ranks that the file states. Its sizes may be stale, so they are left out."""
    infos = []
    for value in op.node.outputs:
        declared = value.declared or Declared(dtypes.UNDEFINED, None)
        shape = op.unknown_shape(len(declared.dims)) if ranks and declared.dims is not None else None
        infos.append(Info(declared.dtype, shape, container=declared.container))
    return infos
