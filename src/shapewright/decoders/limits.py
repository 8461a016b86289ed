"""How many slots and new tokens a decoder can take."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from ..dims import Condition, Expr, at_most, symbols_of
from ..inference import Inference
from ..inference.branching import negated, truth_of
from ..inference.element_flow import ElementFlow, Use, keeps_places
from ..ops import has_trait, indexed_sizes
from .editor import Editor
from .ports import Decoder, content_of, from_tokens

_NEAR_USES = 200


def slice_limits(inference: Inference, decoder: Decoder) -> Iterator[Condition]:
    """Yields, for each fixed axis that is cut by the number of keys, that it has an entry for each."""
    for node in inference.model.graph.nodes:
        if node.op != "Slice" or node.input(0).info.shape is None:
            continue
        op, shape = inference.call(node), node.input(0).info.dims
        starts, ends = op.sizes("starts"), op.sizes("ends")
        for axis, start, end in zip(op.axes(len(shape), range(len(starts))), starts, ends):
            if isinstance(shape[axis], int) and decoder.past.name in symbols_of(start, end):
                offset = end - decoder.total if isinstance(end, Expr) else 0
                rows = shape[axis] - (offset if isinstance(offset, int) else 0)
                yield Condition((at_most(decoder.total, rows),), str(node))


def branch_limits(inference: Inference, decoder: Decoder) -> Iterator[Condition]:
    """Yields, for each If that switches at some length, that the slots stay on its short side.

    Long-context models switch their rotary tables so. Unused slots must not count towards that.
    """
    for node in inference.model.graph.nodes:
        truth = truth_of(node.input(0)) if node.op == "If" else None
        if truth is None or truth.sign != "<=":
            continue
        names = symbols_of(truth.left, truth.right)
        if decoder.past.name in names and names <= symbols_of(decoder.total):
            short = [truth.holds({decoder.past.name: past, str(decoder.seq): 1}) for past in (0, 1)]
            if short[0] == short[1]:
                yield Condition((truth if short[0] else negated(truth),), str(node))


def lookup_limits(editor: Editor) -> Iterator[Condition]:
    """Yields, for each stored table that a position looks up, that it has a row for every slot."""
    graph, decoder = editor.graph, editor.decoder
    by_tokens, by_mask = from_tokens(graph, decoder), content_of(graph, [editor.mask])
    last_entries = {editor.positions: decoder.total - 1}
    for node in graph.nodes:
        if has_trait(node, "accumulates") and node.inputs[0] in by_mask and node.output not in by_tokens:
            last_entries[node.output] = decoder.total
    for start, last in last_entries.items():
        for use in islice(ElementFlow(graph).uses(start, _keeps_counts), _NEAR_USES):
            for rows in indexed_sizes(use.node, use.slot):
                if isinstance(rows, int):
                    yield Condition((at_most(last + use.offset, rows - 1),), str(use.node))


def _keeps_counts(use: Use) -> bool:
    """A product with the mask leaves each real token's count as it is."""
    return keeps_places(use) and (use.holds != "factor" or (use.other is not None and not use.other.const))
