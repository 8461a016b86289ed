"""A lane is true if the op on two inputs joined along it gives its two results, joined."""

import numpy as np
import onnx
import pytest
from onnx_cases import node_cases, with_constants
from op_cases import extra_cases
from support import floats, model, run

from shapewright import graph, inference, onnx_file
from shapewright.graph import Unknown
from shapewright.ops import LANES, PARAMS, is_random

# Their values are positions or lengths, which another order would make invalid.
POSITIONAL = {"MaxRoiPool": 1, "RoiAlign": 1}


def other_values(array, axis):
    """Another valid input of the same shape."""
    if array.dtype.kind == "f":
        return np.roll(array, 1)
    return np.flip(array, axis) if axis >= 0 else array


def joined(first, second, axis):
    if axis >= 0:
        return np.concatenate([first, second], axis)
    return np.stack([first, second]).reshape(2, *[1] * (-axis - 1), *first.shape)


def lane_inputs(lane, feeds, names, size, shared):
    """Feeds for each half. A `shared` input that broadcasts is left as it is."""
    first, second, axes = dict(feeds), dict(feeds), {}
    for index, (name, axis) in enumerate(zip(names, lane.inputs)):
        if axis is None:
            continue
        array = feeds[name]
        stretches = axis < 0 or array.shape[axis] == 1
        if index == shared and stretches:
            continue
        if stretches and size != 1:
            array = array.reshape((1,) * -axis + array.shape)
            axis = max(axis, 0)
            array = array.repeat(size, axis)
        first[name], second[name], axes[name] = array, other_values(array, axis), axis
    return first, second, axes


def edited(proto, op, settings):
    result = onnx.ModelProto()
    result.CopyFrom(proto)
    node = result.graph.node[0]
    for name, value in settings.items():
        param = PARAMS.get(op.name, {}).get(name)
        if param and op.opset >= param.since:
            node.input.extend([""] * (param.index + 1 - len(node.input)))
            node.input[param.index] = f"new_{name}"
            array = np.array(value)
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
            like = op.optional(param.index + 1 if name == "starts" else 1) if op.name == "Slice" else None
            array = array.astype(graph.dtypes.to_numpy(like.dtype)) if like else array
            result.graph.initializer.append(onnx.numpy_helper.from_array(array, f"new_{name}"))
        else:
            kept = [attribute for attribute in node.attribute if attribute.name != name]
            del node.attribute[:]
            node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])
    return result


def faults(case):
    """Yields None for each lane that holds, and what is wrong with each other one."""
    node = case.model.graph.node[0]
    name = f"{node.domain}.{node.op_type}".lstrip(".")
    settings = {node.input[p.index] for p in PARAMS.get(name, {}).values() if p.index < len(node.input)}
    settings |= set(node.input[1:2] if name == "Resize" else ())
    proto = with_constants(case, lambda name, _: name in settings)
    loaded = onnx_file.load(proto)
    op = inference.infer(loaded).call(loaded.graph.nodes[0])
    feeds = {value.name: case.feeds[value.name] for value in loaded.graph.feeds}
    for value in proto.graph.input:
        value.type.tensor_type.ClearField("shape")
    try:
        lanes, outputs = list(LANES[name](op, *op.inputs)), run(proto, **feeds)
    except Unknown:
        return
    except Exception as error:
        if type(error).__module__.startswith("onnxruntime") or isinstance(error, RuntimeError):
            return  # onnxruntime lacks this opset or type
        raise
    if is_random(op) or not all(isinstance(y, np.ndarray) and y.size for y in outputs):
        return
    for lane in lanes:
        places = [axis for axis, output in zip(lane.outputs, node.output, strict=True) if output]
        size = 1 if places[0] < 0 else outputs[0].shape[places[0]]
        for shared in [None, *list(lane.broadcasts)[-1:]]:
            first, second, axes = lane_inputs(lane, feeds, node.input, size, shared)
            if node.op_type in POSITIONAL and node.input[1] in axes:
                second[node.input[1]] = np.flip(first[node.input[1]], 0)
            if not axes:
                continue
            both = feeds | {name: joined(first[name], second[name], axis) for name, axis in axes.items()}
            wider = edited(proto, op, lane.edit(2 * size)) if lane.edit else proto
            try:
                halves = zip(run(proto, **first), run(proto, **second), places, strict=True)
                for actual, (a, b, axis) in zip(run(wider, **both), halves):
                    assert_same(actual, joined(a, b, axis))
                yield None
            except Exception as error:
                yield f"{case.name} {lane[:3]}: {' '.join(str(error).split())[-200:]}"


def assert_same(actual, expected):
    assert actual.shape == expected.shape, f"{actual.shape} is not {expected.shape}"
    if actual.dtype.kind == "f":
        tolerance = 1e-2 if actual.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def runnable(case):
    """The case at an opset that onnxruntime has, if it is one node with lanes."""
    nodes = case.model.graph.node
    if len(nodes) != 1 or f"{nodes[0].domain}.{nodes[0].op_type}".lstrip(".") not in LANES:
        return None
    if not all(isinstance(array, np.ndarray) and array.size < 10_000 for array in case.feeds.values()):
        return None
    proto = onnx.ModelProto()
    proto.CopyFrom(case.model)
    proto.ir_version = min(proto.ir_version, 10)
    for opset in proto.opset_import:
        opset.version = min(opset.version, 24)
    return (
        case._replace(model=proto)
        if "gemm_linear" not in case.name and "high_rank" not in case.name
        else None
    )


@pytest.mark.parametrize("cases, least", [(node_cases, 3000), (extra_cases, 200)])
def test_every_lane_holds_in_onnxruntime(cases, least):
    results = [fault for case in filter(None, map(runnable, cases())) for fault in faults(case)]
    assert not any(results), "\n".join(filter(None, results))
    assert len(results) >= least


@pytest.mark.parametrize("stack", [0, 1])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_lanes_lead_through_a_sequence(axis, stack):
    proto = model(f"""(float[2, 3, 4] x) => (float[] y) {{
        parts = SplitToSequence<axis={axis}, keepdims={1 - stack}>(x)
        fewer = SequenceErase(parts)
        y = ConcatFromSequence<axis=1, new_axis={stack}>(fewer)
    }}""")
    loaded = onnx_file.load(proto)
    inferred = inference.infer(loaded)
    places = {place: place for place in range(3)}
    for op in map(inferred.call, loaded.graph.nodes):
        onward = {lane.inputs[0]: lane.outputs[0] for lane in LANES[op.name](op, *op.inputs)}
        places = {start: onward[place] for start, place in places.items() if place in onward}
    for value in proto.graph.input[0], proto.graph.output[0]:
        value.type.tensor_type.ClearField("shape")
    a, b = floats(2, 3, 4), floats(2, 3, 4, seed=1)
    assert places
    for start, end in places.items():
        expected = joined(run(proto, x=a)[0], run(proto, x=b)[0], end)
        assert_same(run(proto, x=joined(a, b, start))[0], expected)
