"""`--cache`: the pass that turns a decoder with a growing cache into one with a fixed number of slots."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ..builder import Builder, carried, promised
from ..deployment import fix_inputs
from ..deployment.ports import redeclare
from ..deployment.step import finished, listed
from ..dims import Condition, Dim, Expr, Shape, at_most, substitute, symbols_of
from ..errors import Refusal, UsageError
from ..graph import Declared, Info, Model, Value, dtypes
from ..graph.ordering import sorted_nodes
from ..inference import (
    Inference,
    NodeError,
    Shapes,
    explained,
    infer,
    input_shapes,
    names_in,
    start,
    substituted,
)
from ..inference.input_roles import input_roles
from ..inference.specs import read_dim
from ..onnx_file import inline_functions
from ..retargeting import Evidence
from ..retargeting.batch import free_batch
from ..retargeting.preparing import expose
from ..simplifier.pipeline import simplify
from .editor import Editor
from .grouped import GROUPED, repair_grouped
from .limits import lookup_limits, slice_limits
from .masks import add_masks, lacking_masks, make_masks_finite, require_visible_attention
from .ports import Decoder, find_decoder, later_step_flags, require_decoder
from .positions import SlotUses, masks_by_position, require_relative_slots
from .static_exports import freed_decoder

if TYPE_CHECKING:
    from ..verification import Subject, Verification

MASK, POSITIONS = "attention_mask", "position_ids"


@dataclass
class FixedCache:
    inference: Inference
    """Of a model with a fixed cache, whose batch and number of new tokens may still be names."""
    verification: Verification | None
    notes: list[str]
    slots: int
    seq: Dim
    settled: dict[str, Dim | None] = field(default_factory=dict)
    """What became of each dim of the source that the model no longer has. None if its input is gone."""
    limits: Sequence[Condition] = ()

    def remaining(self, dims: Mapping[str, Any]) -> dict[str, Any]:
        """Returns `dims` without those that the cache has settled. Refuses sizes that it rules out."""
        dims = dict(dims)
        own = names_in(input_shapes(self.inference.model))
        if "sequence_length" in dims and "sequence_length" not in own and isinstance(self.seq, Expr):
            dims.setdefault(self.seq.name, dims.pop("sequence_length"))
        asked = {name: read_dim(size) for name, size in dims.items()}
        sizes = {name: size for name, size in asked.items() if isinstance(size, int)}
        for name in [name for name in dims if name in self.settled]:
            value = self.settled[name]
            value = None if value is None else substitute(value, sizes)
            if isinstance(value, int) and name in sizes and value != sizes[name]:
                message = f"--cache {self.slots} makes `{name}` {value}, not {sizes[name]}"
                raise UsageError(message, hint="leave that dim out")
            given = dims.pop(name)
            if isinstance(value, Expr) and value.name:
                dims.setdefault(value.name, given)
        for limit in self.limits:
            if limit.symbols <= sizes.keys() and not limit.holds(sizes):
                raise _too_long(limit, self.slots, sizes.get(str(self.seq), 1))
        return dims


def _too_long(limit: Condition, slots: int, seq: int) -> Refusal:
    return Refusal(
        f"the model cannot take {slots} slots and {seq} more for new tokens: {limit.node} has too few rows",
        node=limit.node,
        details=[f"it needs {limit}"] if limit.symbols else [],
        hint="give a smaller --cache, or fewer new tokens",
    )


def fix_cache(
    reopen: Callable[[], Model], slots: int, output: str, batch: bool | int | str | None, evidence: Evidence
) -> FixedCache:
    """Returns the decoder that `reopen` gives, with a cache of `slots` entries.

    `output` is "full" for presents that are the whole cache, or "new" for the new entries alone.
    `batch` is what the user asks for: at 1, a fused attention can stay.
    """
    if evidence.progress:
        evidence.progress("fixing the cache")
    model = reopen()
    inline_functions(model)
    roles = input_roles(model.graph)
    require_decoder(model.graph, roles)
    named = input_shapes(model)
    freed = freed_decoder(model, reopen, roles, evidence)
    model = freed.inference.model.copy() if freed else model
    flags = later_step_flags(model.graph, roles)
    encoder_presents = {role.output for role in roles.values() if role.kind == "encoder_cache"}
    _drop_outputs(model, encoder_presents)
    model = fix_inputs(model, flags, fold=False).inference.model if flags else model
    try:
        surgeon = _Surgeon(model, slots, output == "new", str(batch) == "1", has_flags=bool(flags))
        fixed = surgeon.fixed(named)
    except NodeError as error:
        raise explained(error, reopen(), None) from None
    if flags:
        fixed.notes.append(f"{listed(list(flags))} is gone, since every call now reads the cache")
    if encoder_presents:
        fixed.notes.append("the encoder's keys and values stay inputs: compute them once for each source")
    if freed:
        fixed.notes += freed.notes
    if evidence.verify:
        from ..verification import Subject
        from .law import Contract, check_cache

        decoder = surgeon.decoder
        source: Subject = (
            evidence.original(decoder.shapes) if not freed else _subject(freed.inference, decoder)
        )
        contract = Contract(slots, output == "new", surgeon.mask, surgeon.positions, surgeon.was_causal)
        result = Subject(fixed.inference.model, fixed.inference)
        fixed.verification = check_cache(source, result, decoder, contract, flags, evidence.progress)
        if freed and freed.verification:
            fixed.verification = freed.verification + fixed.verification
    return fixed


def _subject(freed: Inference, decoder: Decoder) -> Subject:
    from ..verification import Subject

    return Subject(freed.model, infer(freed.model, decoder.shapes))


def _drop_outputs(model: Model, names: set[str | None]) -> None:
    graph = model.graph
    kept = [(value, port) for value, port in zip(graph.outputs, graph.ports) if port.name not in names]
    graph.sink.set_inputs([value for value, _ in kept])
    graph.ports = [port for _, port in kept]


class _Surgeon:
    """Repairs a decoder while its past is still a name, to show what depends on it, and then pins that."""

    def __init__(self, model: Model, slots: int, returns_new: bool, one_row: bool, has_flags: bool) -> None:
        self._model, self._slots, self._returns_new = model, slots, returns_new
        self._one_row, self._has_flags = one_row, has_flags
        promises, in_file = promised(model), input_shapes(model)
        self.decoder = find_decoder(model)
        """As the source is."""
        self._now = replace(self.decoder, shapes=dict(self.decoder.shapes))
        """As the model is at this point of the repairs."""
        self._limits = carried(promises, in_file, self.decoder.shapes)
        self._notes: list[str] = []
        self.mask = self.positions = ""
        self.was_causal = True

    def fixed(self, named: Shapes) -> FixedCache:
        """`named` has the source's input shapes, as its file spells them."""
        batch = self.decoder.batch
        if self._one_row:
            self._take_one_row()
        self._give_inputs()
        editor = self._repaired()
        self._return_presents(editor)
        sizes = {self.decoder.past.name: self._slots}
        distinct = {limit.options: limit for limit in reversed(self._limits)}
        limits = [limit.substituted(sizes) for limit in reversed(distinct.values())]
        for limit in limits:
            if limit.symbols <= symbols_of(self.decoder.seq) and not limit.holds({str(self.decoder.seq): 1}):
                raise _too_long(limit, self._slots, 1)
        shapes = substituted(self._now.shapes, sizes)
        simplify(self._model, shapes)
        shapes = self._without_idle_inputs(shapes)
        if isinstance(batch, Expr) and self._now.batch == 1 and not self._one_row:
            shapes = self._free_batch(batch, shapes, substituted(self._wide_shapes(), sizes))
        names = set(names_in(shapes))
        limits = [limit for limit in limits if limit.symbols and limit.symbols <= names]
        for value in self._model.graph.feeds:
            redeclare(value, shapes[value.name])
        inference = finished(self._model, limits, shapes, fold=False)
        self._model.states_symbols = False
        if self._one_row and isinstance(batch, Expr):
            sizes[batch.name] = 1
        settled = _settled(named, substituted(self.decoder.shapes, sizes), shapes)
        return FixedCache(inference, None, self._notes, self._slots, self.decoder.seq, settled, limits)

    def _take_one_row(self) -> None:
        now = self._now
        if isinstance(now.batch, Expr):
            now.shapes, now.batch = substituted(now.shapes, {now.batch.name: 1}), 1

    def _wide_shapes(self) -> Shapes:
        """Returns the input shapes with the source's batch."""
        decoder = self.decoder
        contract = {self.mask: (decoder.batch, decoder.total), self.positions: (decoder.batch, decoder.seq)}
        return decoder.shapes | contract

    def _give_inputs(self) -> None:
        """Puts the contract's mask and positions in the place of the model's own."""
        model, now, graph = self._model, self._now, self._model.graph
        own = {value.name: value for value in graph.inputs}
        olds = [own[name] for name in (now.mask, *now.positions) if name is not None]
        inference = start(model, now.shapes)
        for old in olds:
            del now.shapes[old.name]
        mask = self._new_input(MASK, own.get(now.mask or ""), (now.batch, now.total))
        matrices = [value for value in olds if value.name in now.positions and value.info.rank == 2]
        positions = self._new_input(POSITIONS, next(iter(matrices), None), (now.batch, now.seq))
        self.mask, self.positions = mask.name, positions.name
        graph.inputs = [value for value in graph.inputs if value not in olds]
        build = Builder(inference, graph)
        for old in olds:
            new = mask if old.name == now.mask else positions
            if old.info.rank == 1:  # it holds slots, which `SlotUses` then tells from positions
                new = build.arange(now.past, now.total)
            old.replace_with(build.cast(new, old.info.dtype))
        graph.nodes = sorted_nodes(graph.nodes)
        gone = [old.name for old in olds if old.name not in now.shapes]
        if gone:
            self._notes.append(f'"{mask.name}" and "{positions.name}" take the place of {listed(gone)}')

    def _new_input(self, name: str, old: Value | None, shape: Shape) -> Value:
        """An encoder's mask may have the name already. The decoder's then keeps its own, or gets another."""
        graph = self._model.graph
        if name in self._now.shapes:
            name = old.name if old else f"decoder_{name}"
        for node in graph.walk():
            for value in node.outputs:
                if value.name == name:
                    value.rename(self._model.fresh_name(f"{name}_inner"))
        self._model.names.add(name)
        value = Value(name)
        value.declared, value.info = Declared(dtypes.INT64, None), Info(dtypes.INT64, shape)
        redeclare(value, shape)
        graph.inputs.insert(len(graph.inputs) if old is None else graph.inputs.index(old), value)
        self._now.shapes[name] = shape
        return value

    def _editor(self) -> Editor:
        """Simplifies the model, so that the repairs meet few forms, and keeps what it asks of the past."""
        now = self._now
        inference = simplify(self._model, now.shapes)
        if limits := list(slice_limits(inference, now)):
            # Within these limits no Slice is cut short, so its result has the sizes of the keys and queries.
            self._limits += limits
            rows = {limit.options[0].right for limit in limits}
            given = [at_most(size, most) for most in rows for size in (now.total, now.past, now.seq)]
            inference = infer(self._model, now.shapes, given)
        return Editor(inference, self._now, self.mask, self.positions)

    def _repaired(self) -> Editor:
        editor, now = self._editor(), self._now
        grouped = [node for node in editor.graph.nodes if node.op == GROUPED and now.has_keys(node.input(3))]
        for node in grouped:
            repair_grouped(editor, node, may_stay=self._one_row)
        if is_compared := masks_by_position(editor):
            slots = editor.build.expand(editor.build.arange(now.past, now.total), (now.batch, now.seq))
            editor.positions.replace_with(slots)
        if grouped or is_compared:
            editor.finish()
            editor = self._editor()
        require_visible_attention(editor.graph, now)
        lengths = symbols_of(now.total)
        self._limits += [c for c in editor.inference.conditions() if now.past.name in c.symbols <= lengths]
        uses = SlotUses(editor)
        if uses.meetings and now.batch != 1:
            self._take_one_row()
            editor = self._editor()
            uses = SlotUses(editor)
        unmasked, acausal = lacking_masks(editor)
        uses.rewire()
        add_masks(editor, unmasked, acausal)
        make_masks_finite(editor)
        editor.finish()
        require_relative_slots(editor)
        self._limits[:0] = lookup_limits(editor)
        if acausal:
            self.was_causal = False
            self._notes.append("the source has no causal mask, so each call now equals its tokens one by one")
        return editor

    def _return_presents(self, editor: Editor) -> None:
        graph, now = editor.graph, self._now
        places = {port.name: index for index, port in enumerate(graph.ports)}
        for cache in now.caches:
            present = graph.outputs[places[cache.present]]
            length = (present.info.shape or ())[cache.axis : cache.axis + 1]
            if length == (now.total,):
                first = now.past if self._returns_new else now.seq
                graph.sink.set_input(
                    places[cache.present], editor.build.slice(present, cache.axis, first, now.total)
                )
            elif length != (now.seq,):
                raise Refusal(
                    f'cannot fix the cache: {present.producer} gives "{cache.present}" neither all entries '
                    "nor just the new ones",
                    node=str(present.producer),
                    hint="export the model again with a cache that keeps every entry",
                )
            elif not self._returns_new:
                past = next(value for value in graph.inputs if value.name == cache.past)
                whole = editor.build.concat([past, present], cache.axis)
                graph.sink.set_input(
                    places[cache.present], editor.build.slice(whole, cache.axis, now.seq, now.total)
                )
        editor.finish()

    def _without_idle_inputs(self, shapes: Shapes) -> Shapes:
        """Drops the inputs that only a first step read, and those that only counted the keys."""
        graph, kept = self._model.graph, {self.mask, self.positions}
        idle = [
            value
            for value in graph.feeds
            if not value.uses
            and value.name not in kept
            and (self._has_flags or value.name in self._now.totals)
        ]
        graph.inputs = [value for value in graph.inputs if value not in idle]
        if idle:
            self._notes.append(
                f"{listed([value.name for value in idle])} is gone, since nothing reads it now"
            )
        return {value.name: shapes[value.name] for value in graph.inputs}

    def _free_batch(self, batch: Expr, narrow: Shapes, wide: Shapes) -> Shapes:
        """Gives the batch back to a model that was repaired at one row."""
        wide = {name: wide[name] for name in narrow}
        axes = {
            name: axis
            for name, shape in wide.items()
            for axis, dim in enumerate(shape or ())
            if batch.name in symbols_of(dim)
        }
        inference = infer(self._model, narrow)
        if expose(inference):
            inference = infer(self._model, narrow)
        looped = free_batch(inference, batch.name, 1, axes).looped
        if looped:
            self._notes.append(f"{looped[0]} cannot take a batch, so it runs in a Loop over rows")
        return wide


def _settled(named: Shapes, meant: Shapes, shapes: Shapes) -> dict[str, Dim | None]:
    """Returns what each of the `named` dims that `shapes` lacks is `meant` to be, if its input is left."""
    left = names_in(shapes)
    found: dict[str, Dim | None] = {}
    for key, shape in named.items():
        for old, new in zip(shape or (), meant.get(key) or ()):
            if isinstance(old, Expr) and old.name and old.name not in left:
                found[old.name] = new if key in shapes else found.get(old.name)
    return dict.fromkeys(name for name in names_in(named) if name not in left) | found
