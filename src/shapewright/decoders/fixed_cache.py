"""`--cache`: the pass that turns a decoder with a growing cache into one with a fixed number of slots."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ..builder import carried, promised
from ..deployment import fix_inputs
from ..deployment.ports import redeclare
from ..deployment.step import finished, listed
from ..dims import Condition, Dim, Expr, substitute, symbols_of
from ..errors import Refusal, UsageError
from ..graph import Model
from ..inference import (
    Inference,
    NodeError,
    Shapes,
    explained,
    infer,
    input_shapes,
    names_in,
    substituted,
)
from ..inference.input_roles import input_roles
from ..inference.specs import read_dim
from ..onnx_file import inline_functions
from ..retargeting import Evidence
from ..retargeting.batch import free_batch
from ..retargeting.preparing import expose
from ..simplifier.pipeline import simplify
from .ports import Decoder, find_decoder, later_step_flags, require_decoder, restore_presents
from .repairs import Repairs
from .static_exports import freed_decoder

if TYPE_CHECKING:
    from ..verification import InferredModel, Verification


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
        f"{slots} slots and {seq} more for new tokens are beyond the limit of {limit.node}",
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
    if any(role.kind == "cache" and role.output is None for role in roles.values()):
        reopen, evidence = _with_presents(reopen, evidence)
        roles = input_roles(restore_presents(model).graph)
    require_decoder(model.graph, roles)
    named = input_shapes(model)
    freed = freed_decoder(model, reopen, roles, evidence)
    if evidence.references and not freed:
        raise UsageError("with --cache, a reference serves only to free a static export", hint="leave it out")
    model = freed.inference.model.copy() if freed else model
    flags = later_step_flags(model.graph, roles)
    encoder_presents = {role.output for role in roles.values() if role.kind == "encoder_cache"}
    _drop_outputs(model, encoder_presents)
    model = fix_inputs(model, flags, fold=False).inference.model if flags else model
    try:
        promises, in_file = promised(model), input_shapes(model)
        decoder = find_decoder(model)
        repairs = Repairs(model, decoder, one_row=str(batch) == "1")
        repairs.limits += carried(promises, in_file, decoder.shapes)
        repairs.apply(returns_new=output == "new")
        fixed = _pinned(repairs, decoder, slots, named, drops_idle=bool(flags))
    except NodeError as error:
        raise explained(error, reopen(), None) from None
    if flags:
        fixed.notes.append(f"{listed(list(flags))} is gone, since every call now reads the cache")
    if encoder_presents:
        fixed.notes.append("the encoder's keys and values stay inputs: compute them once for each source")
    if freed:
        fixed.notes += freed.notes
    if evidence.verify:
        from ..verification import InferredModel
        from .law import Contract, check_cache

        if freed:
            source = InferredModel(freed.inference.model, infer(freed.inference.model, decoder.shapes))
        else:
            source = evidence.original(decoder.shapes)
        contract = Contract(slots, output == "new", *repairs.inputs, repairs.was_causal)
        result = InferredModel(fixed.inference.model, fixed.inference)
        fixed.verification = check_cache(
            source, result, decoder, contract, flags, evidence.samples, evidence.progress
        )
        if freed and freed.verification:
            fixed.verification = freed.verification + fixed.verification
    return fixed


def _with_presents(cut: Callable[[], Model], evidence: Evidence) -> tuple[Callable[[], Model], Evidence]:
    """Returns the ways to open and to run the source, with the present outputs that it has lost."""

    def reopen() -> Model:
        return restore_presents(cut())

    def original(shapes: Shapes) -> InferredModel:
        from ..verification import InferredModel

        model = reopen()
        return InferredModel(model, infer(model, shapes))

    return reopen, replace(evidence, original=original)


def _drop_outputs(model: Model, names: set[str | None]) -> None:
    graph = model.graph
    kept = [(value, port) for value, port in zip(graph.outputs, graph.ports) if port.name not in names]
    graph.sink.set_inputs([value for value, _ in kept])
    graph.ports = [port for _, port in kept]


def _pinned(repairs: Repairs, source: Decoder, slots: int, named: Shapes, drops_idle: bool) -> FixedCache:
    """Sets the repaired model's past to `slots`. `named` has the source's inputs, as its file spells them."""
    model, notes, sizes = repairs.model, repairs.notes, {source.past.name: slots}
    distinct = {limit.options: limit for limit in reversed(repairs.limits)}
    limits = [limit.substituted(sizes) for limit in reversed(distinct.values())]
    for limit in limits:
        if limit.symbols <= symbols_of(source.seq) and not limit.holds({str(source.seq): 1}):
            raise _too_long(limit, slots, 1)
    shapes = substituted(repairs.decoder.shapes, sizes)
    simplify(model, shapes)
    idle = [value.name for value in model.graph.feeds if not value.uses and value.name in source.shapes]
    idle = [name for name in idle if name not in repairs.inputs and (drops_idle or name in source.totals)]
    if idle:
        model.graph.inputs = [value for value in model.graph.inputs if value.name not in idle]
        shapes = {name: shape for name, shape in shapes.items() if name not in idle}
        notes.append(f"nothing reads {listed(idle)} any more, so that is no input")
    if isinstance(source.batch, Expr) and repairs.one_row:
        sizes[source.batch.name] = 1
    elif isinstance(source.batch, Expr) and repairs.decoder.batch == 1:
        mask, positions = repairs.inputs
        wide = source.shapes | {mask: (source.batch, source.total), positions: (source.batch, source.seq)}
        wide = substituted({name: wide[name] for name in shapes}, sizes)
        notes += _free_batch(model, source.batch.name, shapes, wide)
        shapes = wide
    limits = [limit for limit in limits if limit.symbols and limit.symbols <= set(names_in(shapes))]
    for value in model.graph.feeds:
        redeclare(value, shapes[value.name])
    inference = finished(model, limits, shapes, fold=False)
    model.states_symbols = False
    settled = _settled(named, substituted(source.shapes, sizes), shapes)
    return FixedCache(inference, None, notes, slots, source.seq, settled, limits)


def _free_batch(model: Model, name: str, narrow: Shapes, wide: Shapes) -> list[str]:
    """Gives the batch back to a model that was repaired at one row. Returns notes."""
    axes = {
        key: axis
        for key, shape in wide.items()
        for axis, dim in enumerate(shape or ())
        if name in symbols_of(dim)
    }
    inference = infer(model, narrow)
    if expose(inference):
        inference = infer(model, narrow)
    looped = free_batch(inference, name, 1, axes).looped
    return [f"{node} cannot take a batch, so it runs in a Loop over rows" for node in looped[:1]]


def _settled(named: Shapes, meant: Shapes, shapes: Shapes) -> dict[str, Dim | None]:
    """Returns what each of the `named` dims that `shapes` lacks is `meant` to be, if its input is left."""
    left = names_in(shapes)
    found: dict[str, Dim | None] = {}
    for key, shape in named.items():
        for old, new in zip(shape or (), meant.get(key) or ()):
            if isinstance(old, Expr) and old.name and old.name not in left:
                found[old.name] = new if key in shapes else found.get(old.name)
    return dict.fromkeys(name for name in names_in(named) if name not in left) | found
