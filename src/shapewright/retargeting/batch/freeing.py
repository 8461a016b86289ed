"""Plans and applies the freeing of one batch dim."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ...dims import Condition, multiple, substitute, symbol
from ...graph import Node
from ...inference import Inference, allowed_sizes
from ...inference.mapping import map_dims
from ...inference.rows import Place, Rows
from ..probing import Probe
from .plan import Plan
from .rewrite import Rewrite


class FreedBatch(NamedTuple):
    rows: Rows
    edited: list[Node]
    looped: list[str]
    """The nodes that run once for each row."""


def free_batch(
    inference: Inference,
    name: str,
    baked: int,
    axes: Mapping[str, int],
    cautious: bool = False,
    guards: Sequence[Condition] = (),
) -> FreedBatch:
    """Edits the model, inferred with `baked` rows on the inputs' `axes`, to take `name` rows.

    If `cautious`, NonMaxSuppression and sequences run row by row, as other sizes that depend on data do.
    """
    model, batch = inference.model, symbol(name)
    graph = model.graph
    _show_multiples(inference)
    plan = Plan(inference, {v: Place(axes[v.name]) for v in graph.inputs if v.name in axes}, baked, cautious)
    probe = Probe(inference, guards=guards)
    inference.facts.order.setdefault(name, len(inference.facts.order))
    inference.facts.narrow(batch, low=1)
    rewrite = Rewrite(plan, batch, probe)
    outputs = {port.name: plan.places[port] for port in graph.ports if port in plan.places}
    totals = [port.name for port, value in zip(graph.ports, graph.outputs) if value in rewrite.totals]
    model.tidy()
    rows = Rows(name, baked, dict(axes), outputs, frozenset(rewrite.numbered), frozenset(totals))
    return FreedBatch(rows, rewrite.edited, [str(members[0]) for members in plan.regions.values()])


def _show_multiples(inference: Inference) -> None:
    """Spells an even `h` as `2*(h//2)`, so that plain division finds the rows in `2*(h//2)*w`."""
    periods = {}
    for name in inference.facts.order:
        allowed = allowed_sizes(inference, name)
        if allowed.period > 1 and allowed.remainders == {0} and not allowed.extras:
            periods[name] = allowed.period
            inference.facts.assume(multiple(symbol(name), allowed.period))
    scaled = {name: period * symbol(name) for name, period in periods.items()}
    back = {name: symbol(name) // period for name, period in periods.items()}
    spelled = cache(lambda info: map_dims(info, lambda dim: substitute(substitute(dim, scaled), back)))
    graph = inference.model.graph
    for value in (
        (*graph.inputs, *[value for node in graph.walk() for value in node.outputs]) if periods else ()
    ):
        value.info = spelled(value.info)
