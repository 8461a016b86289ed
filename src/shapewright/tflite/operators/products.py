"""Matrix products, and the recurrent layers that are one op."""

from __future__ import annotations

import math

from ...dims import product
from ...graph import Value
from ..edit import Edit, updates
from ..view import Call, Unsupported, presents


@presents("FULLY_CONNECTED")
def fully_connected(call: Call) -> Value:
    x, shape, (_, depth) = call.input(0), call.shape(0), call.shape(1)
    if len(call.operator.outputs) > 1:
        raise Unsupported
    if not call.option("keepNumDims") and (len(shape) != 2 or shape[-1] not in (depth, -1)):
        # With -1 for the rows, a larger map would pass for several rows.
        x = call.op("Reshape", x, [-1 if -1 in shape else math.prod(shape) // depth, depth])
    result = call.op("MatMul", x, call.op("Transpose", call.input(1), perm=(1, 0)))
    return call.activated(call.op("Add", result, call.input(2)) if call.has(2) else result)


@updates("FULLY_CONNECTED", covers="Reshape")
def update_fully_connected(edit: Edit) -> None:
    if not getattr(edit.operator.options, "keepNumDims", False):
        rows = edit.call("MatMul").input(0).dims[:-1]
        edit.gives((product(rows), edit.output_shape[-1]))


@presents("BATCH_MATMUL")
def batch_matmul(call: Call) -> Value:
    operands = call.inputs()
    for slot, flag in enumerate(("adjX", "adjY")):
        if call.option(flag):
            *rest, rows, columns = range(len(call.shape(slot)))
            operands[slot] = call.op("Transpose", operands[slot], perm=(*rest, columns, rows))
    return call.op("MatMul", *operands)


def _recurrent(call: Call, op: str, weights: range, recurrences: range) -> Value:
    def joined(slots: range) -> Value:
        parts = [call.input(slot) for slot in slots if call.has(slot)]
        return call.op("Unsqueeze", call.op("Concat", *parts, axis=0), [0])

    is_time_major, hidden = bool(call.option("timeMajor")), call.shape(weights[-1])[0]
    inputs = call.input(0), joined(weights), joined(recurrences)
    steps = call.op(op, *inputs, hidden_size=hidden, layout=int(not is_time_major))
    return call.op("Squeeze", steps, [1 if is_time_major else 2])


@presents("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(call: Call) -> Value:
    """It has the shapes right, and not the order of the gates."""
    steps = _recurrent(call, "LSTM", range(1, 5), range(5, 9))
    if not call.has(16):
        return steps
    return call.op("MatMul", steps, call.op("Transpose", call.input(16), perm=(1, 0)))


@presents("UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(call: Call) -> Value:
    return _recurrent(call, "RNN", range(1, 2), range(2, 3))


@updates("UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN")
def update_states(edit: Edit) -> None:
    """The states are variable tensors, which a runtime fills with zeros and never resizes."""
    rows = edit.input_shape()[int(edit.operator.options.timeMajor)]
    for state in edit.operator.inputs:
        if state is None or not state.is_variable:
            continue
        if state.stated[:1] == (-1,) and not isinstance(rows, int):
            continue
        dims = edit.fixed((rows, *state.shape[1:]), "a state")
        if state.data is not None and dims != state.shape:
            state.data = bytes(len(state.data) // state.shape[0] * dims[0])
        edit.solved.dims[state] = dims
