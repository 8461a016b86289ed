"""What each input of a model means, judged by where its values go, and only then by its name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

from ..dims import Dim, Shape
from ..graph import Graph, Value, dtypes
from ..ops import full_length, has_trait, indexed_sizes, inputs_holding, needs_positive, table_input
from .element_flow import ElementFlow, Use, keeps_elements, keeps_places
from .mask_values import HIDING, mask_values

Kind = Literal[
    "data",  # none of the others
    "positive",  # a divisor, a size or the like
    "image",
    "tokens",  # ids, looked up in an embedding
    "positions",  # of the tokens, counted along the last axis
    "index",  # into any other table or axis
    "mask",
    "length",  # for each row, how many positions are real
    "total",  # a number that repeats a size of other inputs
    "shape",  # the target of a Reshape
    "flag",
    "rate",  # samples a second
    "cache",  # an attention's earlier keys or values, to which each call appends
    "encoder_cache",  # an encoder's keys or values, beside a cache
    "state",  # anything else that one call returns for the next
]

_BATCH_NAME = re.compile(r"batch|bsz|^(bs|b|nb)(_?size)?(_?\d+)?$", re.IGNORECASE)
_LENGTH_NAME = re.compile(
    r"seq|len|time|frame|token|step|sample|point|past|height|width|^(src|tgt|[hwlst])(_?\d+)?$", re.IGNORECASE
)
_CACHE_NAME = re.compile(r"past|cache|(^|_)kv(_|$)", re.IGNORECASE)
_STATE_NAME = re.compile(r"^[hc]_?(\d*|in)$|state(?!s)|cache|^hidden$|^(prev|past)", re.IGNORECASE)
_BEFORE_OR_AFTER = re.compile(
    r"key_values|past|present|prev|next|new|in(put)?|out(put)?|[\W_]|(?<=[a-z])[n0]$"
)
_MOST_COLOURS = 4
_MOST_TOKEN_TYPES = 16
_NEAR_USES = 40


class InputRole(NamedTuple):
    kind: Kind
    limits: tuple[Dim, ...] = ()
    """Tokens, positions and indices are below each of these, and a length is at most each.

    A total or a shape is these. They are known only in a graph that has been inferred.
    """
    on: float = 1
    """A mask's value where it keeps a position."""
    off: float = 0
    axis: int | None = None
    """The axis of positions in a cache of either kind, and that of the channels in an image."""
    output: str | None = None
    """For a cache or a state, the output that is fed back as this input, if there is one."""


class _Flow(ElementFlow):
    """It also keeps what each of many inputs would search the ports for."""

    @cached_property
    def outputs_by_stem(self) -> dict[str, list[Value]]:
        found: dict[str, list[Value]] = {}
        for port in self.graph.ports:
            found.setdefault(_stem(port), []).append(port)
        return found

    @cached_property
    def first_length(self) -> tuple[Dim, ...]:
        """The likeliest length of the first input that has more than a batch, if there is one."""
        for value in self.graph.feeds:
            if dims := (value.info.shape or ())[1:]:
                return (next((dim for dim in dims if not isinstance(dim, int)), dims[0]),)
        return ()


def is_batch_name(name: str) -> bool:
    """Returns whether the name of a dim says that it is the batch."""
    return bool(_BATCH_NAME.search(name))


def is_length_name(name: str) -> bool:
    """Returns whether the name of a dim says that it is a length."""
    return bool(_LENGTH_NAME.search(name)) and not is_batch_name(name)


def input_roles(graph: Graph) -> dict[str, InputRole]:
    """Returns the role of each input that a caller must give. The graph need not have been inferred."""
    flow = _Flow(graph)
    uses = {value: list(flow.uses(value)) for value in graph.feeds}
    roles = {value: _role(flow, value, uses[value]) for value in graph.feeds}
    roles |= _lookups(flow, {value: uses[value] for value, role in roles.items() if role.kind == "index"})
    if any(role.kind == "cache" for role in roles.values()):
        for value, role in roles.items():
            if role.kind in ("data", "state") and len(_dims(value)) == 4 and _is_attended(flow, value):
                roles[value] = InputRole("encoder_cache", axis=2, output=_named_output(flow, value))
    return {value.name: role for value, role in roles.items()}


def _dtype(value: Value) -> int:
    return value.info.dtype or (value.declared.dtype if value.declared else dtypes.UNDEFINED)


def _dims(value: Value) -> Sequence[Dim | str | None]:
    """Returns the inferred shape, or else the declared one."""
    if value.info.shape is not None:
        return value.info.shape
    if value.const is not None:
        return value.const.shape
    return (value.declared and value.declared.dims) or ()


def _role(flow: _Flow, value: Value, uses: list[Use]) -> InputRole:
    dtype, dims = _dtype(value), _dims(value)
    steers = any(has_trait(use.node, "branches") for use in uses)
    if dtype == dtypes.BOOL and (steers or all(dim == 1 for dim in dims)):
        return InputRole("flag")
    role = _integer_role(flow, value, uses) if dtype in dtypes.INTEGERS else None
    role = role or _fed_back(flow, value, uses) or _mask(flow, value, uses) or _image(flow, value)
    return role or InputRole("positive" if any(needs_positive(u.node, u.slot) for u in uses) else "data")


# Integers


def _integer_role(flow: _Flow, value: Value, uses: list[Use]) -> InputRole | None:
    dims, limits = _dims(value), _index_limits(uses)
    if _is_rotated_by(flow, value, uses) or re.search("position|pos_id", value.name.lower()):
        return InputRole("positions", limits)
    if any(use.holds == "index" for use in uses):
        return InputRole("index", limits)
    if len(dims) < 2 or tuple(dims[1:]) == (1,):
        return next(filter(None, map(_size_role, uses)), None) or _named_size(flow, value.name.lower())
    return None


def _index_limits(uses: list[Use]) -> tuple[Dim, ...]:
    sizes = [size - use.offset for use in uses for size in indexed_sizes(use.node, use.slot)]
    return tuple(dict.fromkeys(sizes))


def _is_rotated_by(flow: _Flow, value: Value, uses: list[Use]) -> bool:
    """Returns whether the input gives the angles of a rotary or sinusoidal embedding."""
    if any(use.holds == "index" and len(inputs_holding(use.node, "table")) == 2 for use in uses):
        return True  # a table of sines and one of cosines

    def passes(use: Use) -> bool:
        return keeps_elements(use) or has_trait(use.node, "scales", "multiplies_matrices")

    near = islice(flow.uses(value, passes), _NEAR_USES)
    return len(_dims(value)) > 1 and any(use.node.op == "Cos" for use in near)


def _lookups(flow: _Flow, indices: dict[Value, list[Use]]) -> dict[Value, InputRole]:
    """Tells tokens from positions among the inputs that look up embeddings: tokens have more rows."""
    rows = {value: _embedding_rows(flow, uses) for value, uses in indices.items()}
    alike: dict[tuple[object, ...], list[int]] = {}
    for value in indices:
        alike.setdefault(tuple(_dims(value)), []).append(rows[value])
    most = {dims: max(counts) for dims, counts in alike.items()}
    roles = {}
    for value, uses in indices.items():
        dims, limits = tuple(_dims(value)), _index_limits(uses)
        if rows[value] and rows[value] == most[dims] and not re.search("type|segment", value.name.lower()):
            roles[value] = InputRole("tokens", limits)
        elif rows[value] > _MOST_TOKEN_TYPES and len(alike[dims]) == 2 and _is_summed(flow, uses):
            roles[value] = InputRole("positions", limits)
    return roles


def _embedding_rows(flow: _Flow, uses: list[Use]) -> int:
    """Returns the number of rows of the largest stored matrix that the uses look up, or 0."""
    rows = [0]
    for use in uses:
        table = use.node.optional_input(table_input(use.node, use.slot)) if use.holds == "index" else None
        if table is None or table in flow.from_inputs:
            continue
        while table.producer is not None and has_trait(table.producer, "casts", "quantizes", "identity"):
            table = table.producer.input(0)
        dims = _dims(table)
        if len(dims) == 2 and isinstance(dims[0], int):
            rows.append(dims[0])
    return max(rows)


def _is_summed(flow: _Flow, uses: list[Use]) -> bool:
    looked_up = [use.node.output for use in uses if use.holds == "index"]
    return any(later.holds == "term" for value in looked_up for later in flow.uses(value))


def _size_role(use: Use) -> InputRole | None:
    """Returns the role of a vector or a scalar that describes the size of something else."""
    node = use.node
    if has_trait(node, "attends") and inputs_holding(node, "size") and use.holds in ("lengths", "size"):
        # Such an op takes the last key's position in each row, and the number of all keys.
        last = next((full_length(node, slot) for slot in inputs_holding(node, "lengths")), None)
        limits = () if last is None else (last + (use.holds == "size") - use.offset,)
        return InputRole("total", limits)
    if use.holds == "lengths":
        full = full_length(node, use.slot)
        return InputRole("length", () if full is None else (full - use.offset,))
    if has_trait(node, "compares") and node.op != "Equal" and use.other is not None:
        positions: Shape = tuple([dim for dim in use.other.info.shape or () if dim != 1])
        return InputRole("length", (positions[-1] - use.offset,)) if positions else None
    if node.op == "Reshape" and use.slot == 1 and node.input(1).producer is None:
        return InputRole("shape", node.input(0).info.shape or ())
    return None


def _named_size(flow: _Flow, name: str) -> InputRole | None:
    if re.search("^sr$|sampl.*rate", name):
        return InputRole("rate")
    return InputRole("length", flow.first_length) if re.search(r"len(s|gths?)?(\b|_)", name) else None


# Caches and states


def _fed_back(flow: _Flow, value: Value, uses: list[Use]) -> InputRole | None:
    """Returns the role of an input that an earlier call returned."""
    rank = len(_dims(value))
    for use in uses:
        node = use.node
        if use.holds == "state":
            # An op returns its states in the order in which it takes them, after its main output.
            place = inputs_holding(node, "state").index(use.slot) + (len(node.outputs) > 1)
            output = _matching_output(flow, value, node.outputs[place : place + 1])
            if has_trait(node, "recurrent"):
                return InputRole("state", output=output)
            return InputRole("cache", axis=rank - 2, output=output)
        if has_trait(node, "joins") and _appends(flow, use):
            output = _matching_output(flow, value, [node.output, node.input(len(node.inputs) - 1)])
            if rank > 2 and (output or _CACHE_NAME.search(value.name)) and _is_attended(flow, node.output):
                return InputRole("cache", axis=_joined_axis(value, use), output=output)
    if _STATE_NAME.search(value.name) and (output := _named_output(flow, value)):
        return InputRole("state", output=output)
    return None


def _appends(flow: _Flow, use: Use) -> bool:
    """Returns whether a Concat puts something that was computed from the inputs after the elements."""
    last = use.node.input(len(use.node.inputs) - 1)
    return use.slot < len(use.node.inputs) - 1 and last.producer is not None and last in flow.from_inputs


def _is_attended(flow: _Flow, value: Value) -> bool:
    """Returns whether the value is the keys or the values of an attention."""
    for node, slot, _ in islice(flow.uses(value, keeps_places), _NEAR_USES):
        if has_trait(node, "attends") and slot > 0:
            return True
        if has_trait(node, "multiplies_matrices") and flow.from_inputs.issuperset(node.inputs[:2]):
            return True
    return False


def _joined_axis(value: Value, use: Use) -> int:
    """Returns the axis of the input along which the Concat extends it."""
    dims, joined = _dims(value), use.node.input(use.slot)
    axis = int(use.node.attrs.get("axis", 1))
    if joined is value:
        return axis % len(dims)
    shape = joined.info.shape or ()
    alike = [k for k, dim in enumerate(dims) if -len(shape) <= axis < len(shape) and dim == shape[axis]]
    return alike[0] if len(alike) == 1 else len(dims) - 2


def _matching_output(flow: _Flow, value: Value, sources: Sequence[Value]) -> str | None:
    """Returns the output that holds the elements of one of `sources`, and could be fed as `value`."""
    for source in sources:
        ports = [port for port in flow.outputs_holding(source) if _could_feed(port, value)]
        if ports:
            return next((port for port in ports if _stem(port) == _stem(value)), ports[0]).name
    return _named_output(flow, value)


def _named_output(flow: _Flow, value: Value) -> str | None:
    ports = flow.outputs_by_stem.get(_stem(value), ())
    return next((port.name for port in ports if _could_feed(port, value)), None)


def _stem(value: Value) -> str:
    """Returns the name without the words that tell an input from its output: `past.0.key` gives `0key`."""
    return _BEFORE_OR_AFTER.sub("", value.name.lower())


def _could_feed(port: Value, value: Value) -> bool:
    declared = port.declared
    if declared is None or declared.dims is None:
        return True
    return declared.dtype == _dtype(value) and len(declared.dims) == len(_dims(value))


# Masks and images


def _mask(flow: _Flow, value: Value, uses: list[Use]) -> InputRole | None:
    name, dtype = value.name.lower(), _dtype(value)
    if len(_dims(value)) < 2:
        return None
    if values := mask_values(flow, value):
        return InputRole("mask", on=values[0], off=values[1])
    if "mask" not in name and dtype != dtypes.BOOL:
        return None
    computing = [use for use in uses if not keeps_elements(use) and use.holds != "like"]
    if dtype in dtypes.FLOATS and computing and all(use.node.op == "Add" for use in computing):
        return InputRole("mask", on=0, off=HIDING)
    return InputRole("mask", on=0, off=1) if "pad" in name else InputRole("mask")


def _image(flow: _Flow, value: Value) -> InputRole | None:
    """Returns the role of an input with two or three sides, if it is convolved or has colours."""
    dims = _dims(value)
    if len(dims) not in (4, 5):
        return None
    near = [use.node for use in islice(flow.uses(value, keeps_places), _NEAR_USES)]
    convolution = next((k for k, node in enumerate(near) if has_trait(node, "convolves")), None)
    first, last = (isinstance(dim, int) and dim <= _MOST_COLOURS for dim in (dims[1], dims[-1]))
    if convolution is None and 3 not in (dims[1], dims[-1]):
        return None
    if convolution is None:
        channels_last = last and not first
    else:
        is_turned = any(has_trait(node, "reorders") for node in near[:convolution])
        channels_last = (is_turned and (last or not first)) or (dims[-1] == 1 and not first)
    return InputRole("image", axis=len(dims) - 1 if channels_last else 1)
