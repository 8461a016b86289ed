"""LSTM, GRU and RNN."""

from __future__ import annotations

from ..dims import Dim, product
from ..graph import Info
from .call import Op
from .lanes import Lane, along, lane_rule
from .properties import describe_op
from .registry import cost_rule, shape_rule

_QUANTIZED = "com.microsoft.DynamicQuantizeLSTM"
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4, _QUANTIZED: 4}
INITIAL_STATES = 5, 6
"""Their places among the inputs. One that is left out is zero."""


def _hidden(op: Op) -> Dim:
    return op.integer("hidden_size") if op.has("hidden_size") else op.shape_of(op.input(2), 3)[2]


def _directions(op: Op) -> int:
    return 2 if op.attr("direction") == "bidirectional" else 1


_INPUTS = "data weight weight weight lengths state state weight..."
describe_op(*GATES, traits="recurrent", inputs=_INPUTS)
describe_op(_QUANTIZED, traits="recurrent scales_by_all_values", inputs=_INPUTS)


@shape_rule(*GATES)
def recurrent(op: Op, x: Info, weight: Info, *_: Info | None) -> list[Info]:
    batch_first, hidden, directions = op.attr("layout"), _hidden(op), _directions(op)
    steps, batch, features = op.shape_of(x, 3)
    if batch_first:
        steps, batch = batch, steps
    op.equal(
        features,
        op.shape_of(weight, 3)[1 if op.name == _QUANTIZED else 2],
        "as many features as its weight takes",
    )
    if (lengths := op.optional(4)) is not None:
        batch = op.equal(batch, op.shape_of(lengths, 1)[0], "one length for each row")
    state = (batch, directions, hidden) if batch_first else (directions, batch, hidden)
    for index in INITIAL_STATES:
        if (initial := op.optional(index)) is not None:
            state = op.same_shape(state, op.shape_of(initial, 3))  # type: ignore[assignment]
    every = (state[0], steps, *state[1:]) if batch_first else (steps, *state)
    return [Info(x.dtype, every), Info(x.dtype, state), Info(x.dtype, state)]


@lane_rule("RNN", "GRU", "LSTM")
def recurrent_lanes(op: Op, *_: Info | None) -> list[Lane]:
    axis = 0 if op.attr("layout") else 1
    return [along(op, {0: axis, 4: 0, 5: axis, 6: axis}, (2 * axis, axis, axis))]


@cost_rule(*GATES)
def recurrent_cost(op: Op, x: Info, *_: Info | None) -> Dim:
    hidden = _hidden(op)
    return product(x.dims[:2]) * _directions(op) * GATES[op.name] * hidden * (x.dims[2] + hidden)
