"""Finds the part that each input and output of a decoder plays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..dims import Dim, Expr, Shape, format_shape, symbol, symbols_of
from ..errors import Refusal
from ..graph import Graph, Model, Value, downstream, dtypes, upstream
from ..inference import Shapes, allowed_sizes, infer, input_shapes, names_in, substituted
from ..inference.element_flow import ElementFlow
from ..inference.input_roles import InputRole, input_roles
from ..ops import has_trait, inputs_holding
from ..retargeting.ties import following_dims, tied_dims

Roles = Mapping[str, InputRole]


class Cache(NamedTuple):
    past: str
    present: str
    axis: int
    """The axis of the slots."""


@dataclass
class Decoder:
    """The source's ports, by name."""

    tokens: str
    """The ids of the new tokens, or their embeddings."""
    caches: list[Cache]
    shapes: Shapes
    """Of every input, in terms of `batch`, `seq` and `past`."""
    batch: Dim
    seq: Dim
    past: Expr
    mask: str | None = None
    positions: list[str] = field(default_factory=list)
    totals: list[str] = field(default_factory=list)
    """Inputs that only repeat how many keys there are."""

    @property
    def total(self) -> Dim:
        return self.past + self.seq

    def has_keys(self, value: Value) -> bool:
        """Returns whether the value has an axis that grows with the cache."""
        return self.past.name in symbols_of(*value.info.shape or ())


def restore_presents(model: Model) -> Model:
    """Makes each extended cache an output again, where a cut has dropped that. Returns `model`."""
    graph, roles, flow = model.graph, input_roles(model.graph), ElementFlow(model.graph)
    for value in graph.feeds:
        if roles[value.name].kind != "cache" or roles[value.name].output is not None:
            continue
        for node, slot, _ in flow.direct_uses(value):
            states = inputs_holding(node, "state")
            place = states.index(slot) + 1 if slot in states else 0
            if (place or has_trait(node, "joins")) and place < len(node.outputs) and node in graph.nodes:
                graph.add_output(node.outputs[place], node.outputs[place].name)
                graph.ports[-1].declared = value.declared and value.declared._replace(dims=None)
                break
    return model


def require_decoder(graph: Graph, roles: Roles) -> None:
    """Refuses a model with no cache, or with a state that padding would change."""
    for value in graph.feeds:
        role = roles[value.name]
        reader = next((str(node) for node in value.uses if not has_trait(node, "reads_shape")), "")
        if role.kind == "state":
            raise Refusal(
                f'cannot fix the cache: {reader} carries "{value.name}", a state that padding would change',
                node=reader,
                hint="pin the model with --dim instead, and feed it no padding",
            )
        if role.kind == "cache" and role.output is None:
            raise Refusal(
                f'cannot fix the cache: no output returns "{value.name}" with the new entries',
                node=reader,
                hint="export the model again with its present keys and values as outputs",
            )
    if not any(role.kind == "cache" for role in roles.values()):
        raise Refusal(
            "the model has no key-value cache: no input is extended by new keys and then attended to",
            hint="give the export that takes past keys and values, such as decoder_model_merged.onnx",
        )


def later_step_flags(graph: Graph, roles: Roles) -> dict[str, bool]:
    """Returns each flag that chooses between a first and a later step, with its value for a later one."""
    pasts = {value for value in graph.feeds if roles[value.name].kind == "cache"}
    flags = {}
    for node in graph.nodes:
        if node.op != "If":
            continue
        then, otherwise = (not pasts.isdisjoint(node.graphs[f"{side}_branch"].captures()) for side in _SIDES)
        sources = upstream([node.input(0)])
        feeds = [value for value in graph.feeds if value in sources]
        if then != otherwise and len(feeds) == 1 and roles[feeds[0].name].kind == "flag":
            negations = sum(bool(value.producer and value.producer.op == "Not") for value in sources)
            flags[feeds[0].name] = then != bool(negations % 2)
    return flags


_SIDES = ("then", "else")


def tokens_input(graph: Graph, roles: Roles) -> str:
    """Returns the input from which the new keys are made: ids if there are any, else embeddings."""
    shapes = {value.name: (value.declared and value.declared.dims) or () for value in graph.feeds}
    for kind, rank in ("tokens", 2), ("index", 2), ("data", 3):
        found = [name for name, dims in shapes.items() if roles[name].kind == kind and len(dims) == rank]
        embeds = [name for name in found if "embed" in name.lower()]
        if found:
            return (embeds or found)[0]
    raise Refusal(
        "cannot fix the cache: no input holds ids as [batch, seq], or embeddings as [batch, seq, features]",
        hint="export the model again with the batch first",
    )


def unused_name(stem: str, shapes: Shapes) -> Expr:
    taken = names_in(shapes)
    while stem in taken:
        stem += "_"
    return symbol(stem)


def find_decoder(model: Model) -> Decoder:
    """Returns the ports of a decoder that has no flag and names its past. It infers the model."""
    graph, shapes = model.graph, input_shapes(model)
    roles = input_roles(graph)
    tokens, past = tokens_input(graph, roles), unused_name("past", shapes)
    batch, seq = (shapes[tokens] or ())[:2]
    caches = [Cache(n, r.output or "", r.axis or 0) for n, r in roles.items() if r.kind == "cache"]
    decoder = Decoder(tokens, caches, shapes, batch, seq, past)
    for cache in caches:
        shapes[cache.past] = with_size(shapes[cache.past], cache.axis, past)
    for name, role in roles.items():
        rank = len(shapes[name] or ())
        if role.kind == "positions" and rank in (1, 2):
            decoder.positions.append(name)
            shapes[name] = (batch, seq)[-rank:]
        elif role.kind == "positions":
            raise _unusual(name, shapes[name], "positions as [batch, seq]")
        elif role.kind == "total":
            decoder.totals.append(name)
    masks = {name: shapes[name] for name, role in roles.items() if role.kind == "mask"}
    decoder.mask = _own_mask(model, decoder, masks)
    if decoder.mask is not None:
        if len(masks[decoder.mask] or ()) != 2 or roles[decoder.mask].on != 1:
            raise _unusual(
                decoder.mask, masks[decoder.mask], "a mask of ones and zeros as [batch, past + seq]"
            )
        shapes[decoder.mask] = (batch, decoder.total)
    _tie_encoder_mask(decoder, roles)
    decoder.shapes = _with_tied_dims(model, decoder)
    return decoder


def _tie_encoder_mask(decoder: Decoder, roles: Roles) -> None:
    """Gives an encoder's mask the length of its keys, which exporters call by another name."""
    shapes = decoder.shapes
    lengths = {(shapes[name] or ())[r.axis or 0] for name, r in roles.items() if r.kind == "encoder_cache"}
    masks = [name for name, role in roles.items() if role.kind == "mask" and name != decoder.mask]
    if len(lengths) == len(masks) == 1 and isinstance((shape := shapes[masks[0]] or (1,))[-1], Expr):
        shapes[masks[0]] = (*shape[:-1], lengths.pop())


def with_size(shape: Shape | None, axis: int, size: Dim) -> Shape:
    assert shape is not None
    return (*shape[:axis], size, *shape[axis + 1 :])


def _unusual(name: str, shape: Shape | None, wanted: str) -> Refusal:
    return Refusal(
        f'cannot fix the cache: the input "{name}" {format_shape(shape)} does not hold {wanted}',
        hint="export the model again with such an input, or without this one",
    )


def _own_mask(model: Model, decoder: Decoder, masks: Shapes) -> str | None:
    """Returns the mask over the decoder's own keys. An encoder's mask has no tie to the past."""
    graph = model.graph
    others = [v for v in graph.feeds if v.name not in masks and v.name != decoder.tokens]
    pasts = {cache.past for cache in decoder.caches}
    floats = [v for v in others if v.name not in pasts and v.declared and v.declared.dtype in dtypes.FLOATS]
    if len(masks) < 2 and not floats:
        return next(iter(masks), None)
    trial, lengths = dict(decoder.shapes), {}
    for name, shape in masks.items():
        lengths[name] = unused_name("mask", trial)
        trial[name] = (*(shape or ())[:-1], lengths[name])
    conditions = infer(model, trial).facts.conditions.values()
    for name, length in lengths.items():
        if any({length.name, decoder.past.name} <= condition.symbols for condition in conditions):
            return name
    return None


def _with_tied_dims(model: Model, decoder: Decoder) -> Shapes:
    """Spells each other dim in terms of the batch and the lengths, where the graph ties it to them."""
    own = symbols_of(decoder.batch, decoder.seq, decoder.past)
    others = [name for name in names_in(decoder.shapes) if name not in own]
    if not others:
        return decoder.shapes
    inference = infer(model, decoder.shapes)
    values = following_dims(tied_dims(inference), {name: symbol(name) for name in own}, others, ())
    for name in others:
        allowed = allowed_sizes(inference, name)
        if allowed.low == allowed.high and not allowed.extras:
            values[name] = allowed.low
    return substituted(decoder.shapes, values)


def from_tokens(graph: Graph, decoder: Decoder) -> set[Value]:
    """Returns the values that depend on the content of the tokens or of the cache."""
    names = {decoder.tokens, *[cache.past for cache in decoder.caches]}
    return content_of(graph, [value for value in graph.feeds if value.name in names])


def content_of(graph: Graph, starts: list[Value]) -> set[Value]:
    """Returns the values that depend on the elements of `starts`, and not just on their shapes."""
    return downstream(graph, starts, lambda node: not has_trait(node, "reads_shape"))
