"""Walks the graph with a symbol for each length and an unknown for each size that may be baked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from ...builder import Builder
from ...dims import Dim, Expr, Shape, equal, example_sizes, product, symbol, symbols_of
from ...errors import ShapeError
from ...graph import Graph, Info, Node, Unknown, Value
from ...inference import Inference
from ...ops import PARAMS, RULES, Op
from ...ops.elementwise import POINTWISE
from ...ops.windows import CONVOLUTIONS, windows
from ..batch.regions import SHAPE_READERS
from ..decisions import Policy
from ..probing import Probe
from .choices import Decisions, Formula, Site
from .equations import Equations
from .hinted import HintedFacts, HintedOp
from .roles import Roles, may_stretch

Edit = Callable[[Builder], object]
Handler = Callable[["SizeSolver", Op], "Sequence[Info] | Info | None"]
_Handler = TypeVar("_Handler", bound=Handler)

HANDLERS: dict[str, Handler] = {}
MAKERS = frozenset(
    [
        "Expand",
        "ConstantOfShape",
        "Tile",
        "Range",
        "Resize",
        "Upsample",
        "Slice",
        "OneHot",
        "AffineGrid",
        "Col2Im",
        "MaxUnpool",
        "CenterCropPad",
        "If",
        "Loop",
        "Scan",
    ]
)
"""Ops that can bring in a length although no input has one."""
_SMALLEST_TELLING = 3
"""Sizes below this coincide too often to mean anything."""


def handles(*ops: str) -> Callable[[_Handler], _Handler]:
    """Registers what an op bakes. The handler returns the outputs' infos, or None for the op's own rule."""

    def register(handler: _Handler) -> _Handler:
        HANDLERS.update(dict.fromkeys(ops, handler))
        return handler

    return register


class Stage(IntEnum):
    """The order in which defaults settle what the equations leave open."""

    WHOLE_SLICES = 0
    RESIZES = 1
    LEARNED = 2
    MINUS_ONE = 3
    POSITIONS = 4
    SPLITS = 5
    UNTIED = 6


class ConstantUse(NamedTuple):
    node: Node
    slot: int
    value: Value
    dims: Shape


class SizeSolver:
    def __init__(
        self, baked: Inference, shapes: Mapping[str, Shape | None], lengths: Mapping[str, int], policy: Policy
    ) -> None:
        """Every value's `info` is that of the baked model, and stays so."""
        self.baked, graph = baked, baked.model.graph
        others = example_sizes(list(baked.facts.order), baked.conditions()) if baked.facts.order else {}
        self.equations = Equations({**others, **lengths})
        self.resolve, self.baked_value = self.equations.resolve, self.equations.baked_value
        self.lengths, self.policy = lengths, policy
        self.ledger = self.decisions = Decisions(self, lengths, policy)
        self.sites: dict[Site, Formula] = {}
        """What each literal that a handler declared stands for. A dim may still need `resolve`."""
        self.probe, self.roles = Probe(baked, others), Roles(graph)
        self.infos: dict[Value, Info] = {}
        """For the values that may differ from the baked ones."""
        self.constants: list[ConstantUse] = []
        self.counting: dict[Value, list[Dim]] = {}
        """The constants that hold positions, with the sizes of the axes that they count along."""
        self.rolls: dict[Node, Dim] = {}
        """For the Concat of a roll by half, where it cuts."""
        self.resized: list[tuple[Dim, Dim]] = []
        """Each axis that a Resize is given a size for, before and after."""
        self.edits: dict[Node, list[Edit]] = defaultdict(list)
        self.explained: set[Node] = set()
        """Nodes whose numbers are accounted for, though they look like a length."""
        sums = [dim for shape in shapes.values() for dim in shape or () if len(getattr(dim, "terms", ())) > 1]
        self.may_be_empty = symbols_of(*sums)
        """A length that is added to another, as a cache is, may well be 0."""
        self.facts = HintedFacts(self.equations, self.may_be_empty)
        self.facts.order.update(dict.fromkeys([*others, *lengths, *baked.facts.opaque], 0))
        self._defaults: list[tuple[Stage, Dim, Callable[[], object], Shape]] = []
        self._reviews: list[Callable[[], object]] = []
        self._results: dict[object, Sequence[Info]] = {}
        for value in graph.inputs:
            if shapes[value.name] != value.info.shape:
                self.infos[value] = value.info._replace(shape=shapes[value.name])
        self.inputs = set(self.infos)

    def default(self, stage: Stage, dim: Dim, settle: Callable[[], object], after: Shape = ()) -> None:
        """`settle` is called if `dim` is still open at that stage, once the dims of `after` are not."""
        self._defaults.append((stage, dim, settle, after))

    def review(self, check: Callable[[], object]) -> None:
        """`check` is called when every size is settled."""
        self._reviews.append(check)

    def varies(self, *dims: Dim) -> bool:
        """Returns whether any of `dims` depends on a length, as far as it is solved."""
        return bool(self.decisions.lengths_in(*dims))

    moves = varies

    def info(self, value: Value) -> Info:
        info = self.infos.get(value)
        if info is None:
            return value.info
        info = self.infos[value] = self._current(info)
        return info

    def _current(self, info: Info) -> Info:
        shape = info.shape and tuple(map(self.equations.current, info.shape))
        return info if shape == info.shape else info._replace(shape=shape)

    def call(self, node: Node, inputs: Sequence[Info | None]) -> Op:
        return HintedOp(node, inputs, self.facts, self.baked.model.opsets.get(node.domain, 1))

    def walk(self, graph: Graph) -> None:
        infos, roles = self.infos, self.roles
        for node in graph.nodes:
            follows = any(value in infos for value in node.inputs)
            if not follows and (node.op == "Constant" or node in roles.sizing or node in roles.weighing):
                continue
            inputs = [None if value is None else self.info(value) for value in node.inputs]
            if self.policy.exports:
                self.policy.exports.fitted_inputs(self, node, inputs)
            follows |= self._open_constants(node, inputs)
            if not follows and node.op not in MAKERS:
                continue
            self.equations.asker = node
            for value, info in zip(node.outputs, self._outputs(node, inputs)):
                if info.shape != value.info.shape or info.items or self._computes(node, value, info):
                    infos[value] = info

    def _computes(self, node: Node, output: Value, info: Info) -> bool:
        """Whether a small value is worked out from the lengths."""
        if info.data == output.info.data:
            return False
        sources = [(self.infos[x], x.info) for x in node.inputs if x is not None and x in self.infos]
        return node.op in SHAPE_READERS or any(new.shape == old.shape for new, old in sources)

    def _outputs(self, node: Node, inputs: list[Info | None]) -> Sequence[Info]:
        handler = None if node in self.roles.sizing else HANDLERS.get(node.op)
        try:
            results = handler and handler(self, self.call(node, inputs))
            if handler and results is None:  # it may have settled an unknown
                inputs = [x and self._current(x) for x in inputs]
            key = (node.op, id(node.attrs), len(node.outputs), *inputs)
            if results is None and (results := self._results.get(key)) is None:
                fresh = len(self.facts.opaque)
                results = RULES[node.op](self.call(node, inputs), *inputs) if node.op in RULES else None
                if results is None:
                    raise Unknown
                if fresh == len(self.facts.opaque):
                    self._results[key] = [results] if isinstance(results, Info) else results
        except (Unknown, ShapeError):
            self.give_up(node, inputs)
            return []
        return [results] if isinstance(results, Info) else results

    def give_up(self, node: Node, inputs: Sequence[Info | None]) -> None:
        """The node stays as it is, so nothing that reaches it may move."""
        dims = [d for x in inputs if x for d in (*(x.shape or ()), *(x.data or ())) if isinstance(d, Expr)]

        def check() -> None:
            if self.varies(*dims):
                why = "has no rule that tells what it does at another size"
                raise self.decisions.refusal(node, why, *dims)

        self.review(check)

    def _open_constants(self, node: Node, inputs: list[Info | None]) -> bool:
        """Gives each axis of a constant operand an unknown of its own. Returns whether there was any."""
        opened = False
        for slot, value in enumerate(node.inputs):
            if value is None or value.const is None or value.const.size < 2 or not may_stretch(node, slot):
                continue
            if node in self.roles.sizing or self.roles.takes_weight(node):
                continue
            if node.output.info.known and any(symbols_of(*x.data or ()) for x in inputs if x):
                continue
            partners = [
                x.shape for v, x in zip(node.inputs, inputs) if x and x.shape and v and v.const is None
            ]
            shape = value.const.shape
            dims = tuple(
                [
                    self._partner(size, axis - len(shape), partners if node.op in POINTWISE else ())
                    for axis, size in enumerate(shape)
                ]
            )
            if dims != shape:
                inputs[slot], opened = Info(value.const.dtype, dims), True
                self.constants.append(ConstantUse(node, slot, value, dims))
        return opened

    def _partner(self, size: int, axis: int, shapes: Sequence[Shape]) -> Dim:
        """Spares an unknown where a broadcast would tie it at once."""
        if size < 2:
            return size
        for shape in shapes:
            if len(shape) >= -axis and self.equations.baked_value(shape[axis]) == size:
                return shape[axis]
        return self.equations.unknown(size)

    def settle(self) -> None:
        """Applies the defaults, the surest first, and then reviews the outcome."""
        is_open = self.equations.is_open
        waiting = sorted(self._defaults, key=lambda default: default[0])
        for stage in (*Stage, None):
            progress = True
            while progress:
                pending, waiting, progress = waiting, [], False
                for default in pending:
                    own, dim, settle, after = default
                    if not is_open(dim):
                        continue
                    if stage is not None and (own > stage or any(map(is_open, after))):
                        waiting.append(default)
                        continue
                    settle()
                    progress = True
            for name in "lookalikes", "fixed_sizes":
                self.__dict__.pop(name, None)
        for dim, node in self.equations.frozen:
            if len(self.decisions.lengths_in(dim)) > 1:
                raise self.decisions.refusal(
                    node, f"takes an axis of {self.equations.baked_value(dim)} and no other", dim
                )
            self.decisions.guard(node, equal(dim, self.equations.baked_value(dim)))
        for check in self._reviews:
            check()

    @cached_property
    def lookalikes(self) -> dict[int, list[Dim]]:
        """By baked size, the dims that are known to move: the lengths first, then the simplest."""
        resolve = self.equations.resolve
        dims = {resolve(dim): None for info in set(self.infos.values()) for dim in info.shape or ()}
        found: dict[int, list[Dim]] = defaultdict(list)
        ordered = sorted(dims, key=lambda dim: (len(str(dim)), str(dim)))
        for dim in dict.fromkeys([*map(symbol, self.decisions.lengths), *ordered]):
            size = self.equations.baked_value(dim)
            if self.varies(dim) and not self.equations.is_open(dim) and size >= _SMALLEST_TELLING:
                found[size].append(dim)
        return dict(found)

    @cached_property
    def fixed_sizes(self) -> set[int]:
        """The sizes of the axes that stay as they are, on tensors that have one that moves."""
        shapes = {info.shape or () for info in self.infos.values()}
        dims = {self.equations.resolve(dim) for shape in shapes for dim in shape}
        return {dim for dim in dims if isinstance(dim, int)}

    @cached_property
    def window_sizes(self) -> set[int]:
        """How far the model's convolutions reach, and by how much its maps are strided."""
        hint, found = self.equations.baked_value, set()
        for node in self.baked.model.graph.walk():
            if node.op in CONVOLUTIONS and node.output in self.infos:
                found |= {hint(window.reach) for window in windows(self.baked.call(node))}
                maps = [hint(dim) for dim in self.info(node.output).dims if self.varies(dim)]
                found |= {
                    length // size for length in self.decisions.lengths.values() for size in maps if size
                }
        return found

    def edit_if(self, node: Node, dims: Sequence[Dim], edit: Edit) -> None:
        """`edit` is made if any of `dims` turns out to move."""
        self.review(lambda: self.edits[node].append(edit) if self.varies(*dims) else None)

    def set_later(self, node: Node, name: str, solved: Mapping[int, Dim]) -> None:
        """Replaces the entries of a setting that were literals by what they were solved to."""
        self.sites.update({Site(node, name, index): dim for index, dim in solved.items()})

        def check() -> None:
            entries = {
                index: self.equations.resolve(dim) for index, dim in solved.items() if self.varies(dim)
            }
            if entries:
                self.edits[node].append(lambda build: set_entries(build, node, name, entries))

        self.review(check)

    def rewrite(self, site: Site, formula: Formula) -> None:
        """Has the result compute `formula` at `site`. With no entry, it fills the whole operand."""
        self.sites[site] = formula
        self.edits[site.node].append(lambda build: self._write(build, site, formula))

    def _write(self, build: Builder, site: Site, formula: Formula) -> None:
        node, operand, entry = site
        if isinstance(formula, Expr):
            formula = self.resolve(formula)
        if isinstance(operand, str):
            param = PARAMS.get(node.op, {}).get(operand)
            if param is not None and isinstance(formula, int | Expr) and entry is not None:
                return set_entries(build, node, operand, {entry: formula})
            if param is None or operand in node.attrs:
                why = f'holds `{formula}` in its attribute "{operand}", which cannot be computed at run time'
                raise self.decisions.refusal(node, why, *map(symbol, self.lengths))
            operand = param.index
        old = node.input(operand)
        dtype, shape = old.info.dtype, old.info.dims
        if isinstance(formula, int | Expr):
            new = build.scalar(formula, dtype)
        elif isinstance(formula, float):
            new = build.cast(build.constant(np.array(formula)), dtype)
        else:
            new = formula.emit(build, dtype)
        count = product(shape)
        if entry is None or count == 1:
            return node.set_input(operand, build.expand(new, shape))
        flat = build.reshape(old, (count,))
        parts = [
            build.slice(flat, 0, 0, entry),
            build.reshape(new, (1,)),
            build.slice(flat, 0, entry + 1, count),
        ]
        whole = build.concat([part for part in parts if part.info.shape != (0,)], 0)
        return node.set_input(operand, build.reshape(whole, shape))


def set_entries(build: Builder, node: Node, name: str, entries: Mapping[int, Dim]) -> None:
    old = build.inference.call(node).dims(name)
    build.set(node, **{name: tuple([entries.get(index, entry) for index, entry in enumerate(old)])})
