"""Gives a decoder the two inputs that every fixed cache has: its mask and its positions."""

from __future__ import annotations

from typing import NamedTuple

from ..builder import Builder
from ..deployment.ports import redeclare
from ..dims import Shape
from ..graph import Declared, Info, Model, Value, dtypes
from ..graph.ordering import sorted_nodes
from ..inference import start
from .ports import Decoder


class ContractInputs(NamedTuple):
    mask: str = "attention_mask"
    positions: str = "position_ids"


def give_inputs(model: Model, decoder: Decoder) -> ContractInputs:
    """Puts them in the place of the model's own, in `decoder.shapes` too, and returns their names."""
    graph, names = model.graph, ContractInputs()
    inference = start(model, decoder.shapes)
    olds = [value for value in graph.inputs if value.name in (decoder.mask, *decoder.positions)]
    for old in olds:
        del decoder.shapes[old.name]
    old_mask = next((old for old in olds if old.name == decoder.mask), None)
    old_positions = next((old for old in olds if old is not old_mask and old.info.rank == 2), None)
    mask = _new_input(model, decoder, names.mask, old_mask, (decoder.batch, decoder.total))
    positions = _new_input(model, decoder, names.positions, old_positions, (decoder.batch, decoder.seq))
    graph.inputs = [value for value in graph.inputs if value not in olds]
    build = Builder(inference, graph)
    for old in olds:
        new = mask if old is old_mask else positions
        if old.info.rank == 1:  # it holds slots, whose uses as positions are rewired later
            new = build.arange(decoder.past, decoder.total)
        old.replace_with(build.cast(new, old.info.dtype))
    graph.nodes = sorted_nodes(graph.nodes)
    return ContractInputs(mask.name, positions.name)


def _new_input(model: Model, decoder: Decoder, name: str, old: Value | None, shape: Shape) -> Value:
    """An encoder's mask may have the name already. The decoder's then keeps its own, or gets another."""
    graph = model.graph
    if name in decoder.shapes:
        name = old.name if old else f"decoder_{name}"
    for value in (*graph.initializers, *[value for node in graph.walk() for value in node.outputs]):
        if value.name == name:
            value.rename(model.fresh_name(f"{name}_inner"))
    model.names.add(name)
    value = Value(name)
    value.declared, value.info = Declared(dtypes.INT64, None), Info(dtypes.INT64, shape)
    redeclare(value, shape)
    graph.inputs.insert(len(graph.inputs) if old is None else graph.inputs.index(old), value)
    decoder.shapes[name] = shape
    return value
