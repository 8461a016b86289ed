"""Makes a decoder indifferent to unused slots and padding, and cuts its presents to size.

The past is still a name here, which shows what depends on it.
"""

from __future__ import annotations

from dataclasses import replace

from ..deployment.step import listed
from ..dims import Condition, Expr, at_most, symbols_of
from ..errors import Refusal
from ..graph import Model
from ..inference import infer, start, substituted
from ..simplifier.pipeline import simplify
from .editor import Editor
from .grouped import GROUPED, repair_grouped
from .inputs import give_inputs
from .limits import branch_limits, lookup_limits, slice_limits
from .masks import add_masks, lacking_masks, make_masks_finite, require_visible_attention, widen_causal_masks
from .ports import Cache, Decoder
from .positions import SlotUses, masks_by_position, require_relative_slots


class Repairs:
    """Edits `model` in place. With `one_row`, the result need only take a batch of 1."""

    def __init__(self, model: Model, source: Decoder, one_row: bool) -> None:
        self.model, self.one_row = model, one_row
        self.decoder = replace(source, shapes=dict(source.shapes))
        """The model as it is now. Its batch becomes 1 if positions are rewired."""
        self.limits: list[Condition] = []
        """What the source needs of the past and the new tokens. The repairs hide some of it."""
        self.notes: list[str] = []
        self.was_causal = True
        if one_row:
            self._take_one_row()
        self.inputs = give_inputs(model, self.decoder)
        if gone := [name for name in source.shapes if name not in self.decoder.shapes]:
            self.notes.append(f"the mask and the positions, {listed(self.inputs)}, replace {listed(gone)}")

    def apply(self, returns_new: bool) -> None:
        conditions = self._own_conditions()
        editor, decoder = self._exposed(), self.decoder
        require_visible_attention(editor.graph, decoder)
        self.limits += conditions
        uses = SlotUses(editor)
        if uses.meetings and decoder.batch != 1:
            self._take_one_row()
            editor = self._simplified()
            uses = SlotUses(editor)
        unmasked, acausal = lacking_masks(editor)
        uses.rewire()
        add_masks(editor, unmasked, acausal)
        make_masks_finite(editor)
        for cache in decoder.caches:
            _cut_present(editor, cache, returns_new)
        editor.finish()
        require_relative_slots(editor)
        self.limits += lookup_limits(editor)
        if acausal:
            self.was_causal = False
            self.notes.append("the source has no causal mask, so each call now equals its tokens one by one")

    def _own_conditions(self) -> list[Condition]:
        """Returns what the model needs of the past and the new tokens, before simplifying relies on it."""
        decoder = self.decoder
        inference = start(self.model, decoder.shapes)
        inference.graph(self.model.graph)
        editor = Editor(inference, decoder, *self.inputs)
        if widen_causal_masks(editor):
            editor.finish()
            inference = infer(self.model, decoder.shapes)
        return [c for c in inference.conditions() if c.symbols <= symbols_of(decoder.total)]

    def _take_one_row(self) -> None:
        decoder = self.decoder
        if isinstance(decoder.batch, Expr):
            decoder.shapes, decoder.batch = substituted(decoder.shapes, {decoder.batch.name: 1}), 1

    def _simplified(self) -> Editor:
        """Simplifies the model, so that the repairs meet few forms."""
        decoder = self.decoder
        inference = simplify(self.model, decoder.shapes)
        cuts, branches = list(slice_limits(inference, decoder)), list(branch_limits(inference, decoder))
        self.limits += cuts + branches
        # Within these limits no Slice is cut short, so its result has the sizes of the keys and queries.
        rows = {limit.options[0].right for limit in cuts}
        given = [at_most(size, most) for most in rows for size in (decoder.total, decoder.past, decoder.seq)]
        given += [at_most(1, decoder.seq), *[limit.options[0] for limit in branches]]
        inference = infer(self.model, decoder.shapes, given)
        return Editor(inference, decoder, *self.inputs)

    def _exposed(self) -> Editor:
        """Repairs the fused attentions, and gives slots to a mask that was made from the positions."""
        editor, decoder = self._simplified(), self.decoder
        build, is_compared = editor.build, masks_by_position(editor)
        if is_compared:
            slots = build.expand(build.arange(decoder.past, decoder.total), (decoder.batch, decoder.seq))
            editor.positions.replace_with(slots)
        fused = [node for node in editor.graph.nodes if node.op == GROUPED]
        fused = [node for node in fused if (past := node.optional_input(3)) and decoder.has_keys(past)]
        for node in fused:
            repair_grouped(editor, node, may_stay=self.one_row)
        if not fused and not is_compared:
            return editor
        editor.finish()
        return self._simplified()


def _cut_present(editor: Editor, cache: Cache, returns_new: bool) -> None:
    """Makes a present output the new entries, or else the last slots."""
    graph, build, decoder = editor.graph, editor.build, editor.decoder
    index = next(index for index, port in enumerate(graph.ports) if port.name == cache.present)
    present = graph.outputs[index]
    if present.producer is not None and present.producer.op == "Slice":
        whole = present.producer.input(0)
        if (whole.info.shape or ())[cache.axis : cache.axis + 1] == (decoder.total,):
            present = whole  # a sliding window dropped the old entries, which its mask hides anyway
    length = (present.info.shape or ())[cache.axis : cache.axis + 1]
    if length == (decoder.seq,):
        past = next(value for value in graph.inputs if value.name == cache.past)
        present = build.concat([past, present], cache.axis)
    elif length != (decoder.total,):
        raise Refusal(
            f'cannot fix the cache: {present.producer} gives "{cache.present}" neither all entries '
            "nor just the new ones",
            node=str(present.producer),
            hint="export the model again with a cache that keeps every entry",
        )
    first = decoder.past if returns_new else decoder.seq
    graph.sink.set_input(index, build.slice(present, cache.axis, first, decoder.total))
