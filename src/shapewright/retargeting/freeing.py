"""Frees what a request asks for: the lengths first, then each batch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..builder import NeedsOpset, credit_guards, place_guards, record_conditions, repair_legacy, upgraded
from ..dims import Condition, Relation, at_most, symbol
from ..errors import Refusal
from ..graph import Model, Node
from ..inference import Inference, NodeError, Shapes, allowed_sizes, declare, infer, substituted
from ..inference.rows import Rows
from .batch import CannotBatch, free_batch, varies_by_row
from .decisions import Decision, Policy
from .preparing import expose
from .request import Request
from .shortcuts import take_shortcuts
from .traced import is_narrow


class HeldSize(Refusal):
    """A node lets a dim have its baked size only, or next to no other."""

    def __init__(self, name: str, node: str, held: str) -> None:
        self.dims, self.reason = frozenset([name]), f"{node} holds it {held}"
        hint = "it fits only that size; export the model again at the size you need"
        super().__init__(f"cannot free `{name}`: {self.reason}", node=node, hint=hint)


@dataclass
class Freed:
    inference: Inference
    rows: list[Rows] = field(default_factory=list)
    lengths: dict[str, int] = field(default_factory=dict)
    """The baked size of each length."""
    decisions: list[Decision] = field(default_factory=list)
    changes: Counter[str] = field(default_factory=Counter)
    edited: set[str] = field(default_factory=set)
    """The nodes that held a baked size, by the name of their first output."""
    notes: list[str] = field(default_factory=list)

    def note_edits(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node.output.name not in self.edited:
                self.edited.add(node.output.name)
                self.changes[node.op_type] += 1


def free(fresh: Callable[[], Model], request: Request, policy: Policy, kept: list[Condition]) -> Freed:
    """`fresh` gives the model anew for each attempt. The result fails at run time outside `kept` too."""
    opset, loop_ragged, first = 0, False, None
    while True:
        model = fresh()
        notes = [f"the opset was raised from {model.opset} to {opset}, for the new nodes"] if opset else []
        repair_legacy(model, request.baked)
        try:
            freed = _attempt(upgraded(model, opset) if opset else model, request, policy, kept, loop_ragged)
        except NeedsOpset as need:
            if need.version <= opset:
                raise
            opset = need.version
        except CannotBatch as failure:
            first = first or failure
            if not loop_ragged and any(map(varies_by_row, infer(fresh(), request.baked).model.graph.walk())):
                loop_ragged = True
            elif doubtful := [name for name in request.batches if name not in request.sure]:
                request = replace(request, batches=[name for name in request.batches if name != doubtful[0]])
            else:
                raise first from None
        else:
            freed.notes += notes
            return freed


def _attempt(
    model: Model, request: Request, policy: Policy, kept: list[Condition], loop_ragged: bool
) -> Freed:
    batches = {name: request.hints[name] for name in request.batches}
    lengths = {name: size for name, size in request.hints.items() if name not in batches}
    freed = Freed(infer(model, request.baked), lengths=lengths)
    guards = list(kept)
    if lengths:
        from .lengths import free_lengths  # many modules, which a pin or a batch does not need

        found = free_lengths(freed.inference, substituted(request.freed, batches), lengths, policy)
        freed.inference, freed.decisions = found.inference, found.decisions
        freed.note_edits(found.edited)
        guards += found.guards
    take_shortcuts(freed.inference)
    given = [
        guard.options[0] for guard in guards if len(guard.options) == 1 and not guard.symbols & batches.keys()
    ]
    for number, name in enumerate(request.batches):
        shapes = substituted(request.freed, batches)
        inference = freed.inference if not number else _infer_result(model, shapes, given)
        if expose(inference):
            inference = _infer_result(model, shapes, given)
        # The new targets rely on these conditions, and so may no longer check them.
        guards += inference.conditions()
        batch = free_batch(inference, name, batches.pop(name), request.axes(name), loop_ragged, guards)
        given.append(at_most(1, symbol(name)))
        freed.rows.append(batch.rows)
        freed.note_edits(batch.edited)
        if batch.looped:
            more = f" and {len(batch.looped) - 1} more" if len(batch.looped) > 1 else ""
            freed.notes.append(f"a Loop over rows runs {batch.looped[0]}{more}, which cannot take a batch")
    freed.inference = _infer_result(model, request.freed, [])
    if any(len(condition.symbols) > 1 for condition in freed.inference.conditions()):
        # Conditions on several dims often follow from those on each, once they are checked first.
        place_guards(freed.inference, [guard for guard in guards if len(guard.symbols) == 1])
        freed.inference = _infer_result(model, request.freed, [])
        credit_guards(freed.inference, guards)
    if lengths:  # OpenVINO does not stop at the end of a table
        guards += freed.inference.conditions()
    place_guards(freed.inference, guards)
    _require_free(freed, request)
    declare(model, freed.inference.facts.opaque)
    if lengths or kept:
        record_conditions(model, freed.inference.conditions())
    return freed


def _require_free(freed: Freed, request: Request) -> None:
    for name, size in request.hints.items():
        allowed = allowed_sizes(freed.inference, name)
        if not is_narrow(allowed, size) or allowed.extras:
            continue
        asked = next(c for c in freed.inference.conditions() if c.symbols == {name})
        bounds = [d for d in freed.decisions if d.grade == "bounded" and name in d.dims]
        held = f"at {size}" if allowed.low == allowed.high else f"between {allowed.low} and {allowed.high}"
        refusal = HeldSize(name, asked.node, held)
        refusal.details = [f"{d.node} {d.unclear or d.what}" for d in bounds[:3]]
        others = [key for key, shape in request.freed.items() if size in (shape or ()) and size > 1]
        if others:
            refusal.hint = (
                f'if the {size} in "{others[0]}" is the same dim, give that input its new shape too'
            )
        raise refusal


def _infer_result(model: Model, shapes: Shapes, given: list[Relation]) -> Inference:
    try:
        return infer(model, shapes, given)
    except NodeError as error:
        raise Refusal(
            f"the sizes cannot be carried through {error.message}",
            node=error.node,
            details=error.details,
            hint="export the model again with those dims dynamic",
        ) from None
