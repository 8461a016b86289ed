"""Walks the graph with a symbol for each length, and an unknown for each literal that may hold one.

Take `x[1, 12, 8]`, whose 12 is to become `n`, and `Add(x, Expand(mean, [1, 12, 8]))`. The Expand's
handler gives its 12 and its 8 an unknown each. The Add's ordinary shape rule then finds the first equal
to `n` and the second to 8, so only the 12 is rewritten. An unknown that no equation reaches is settled
afterwards by its handler's default, which asks the evidence: see `choices.py`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

from ...builder import Builder
from ...dims import Dim, Expr, Shape, equal, example_sizes, symbol, symbols_of
from ...errors import ShapeError
from ...graph import Graph, Info, Node, Unknown, Value
from ...inference import Inference
from ...ops import PARAMS, RULES, Op, has_trait
from ..decisions import Policy
from ..probing import Probe
from .baked_facts import BakedFacts, BakedOp
from .choices import Candidate, Decisions, Formula, Question, Site
from .equations import Equations
from .literals import write
from .roles import Roles
from .unrolled import Border
from .windows import WindowedAttention

Edit = Callable[[Builder], object]
Handler = Callable[["SizeSolver", Op], "Sequence[Info] | Info | None"]
_Handler = TypeVar("_Handler", bound=Handler)

HANDLERS: dict[str, Handler] = {}
_SOURCES: set[str] = set()
TOO_SMALL_TO_TELL = 2
"""Numbers up to this equal a size too often to mean anything."""


def handles(*ops: str, source: bool = False) -> Callable[[_Handler], _Handler]:
    """Registers the handler of `ops`. It returns the outputs' infos, or None for the op's own rule.

    A `source` can bring in a length although none of its inputs has one.
    """

    def register(handler: _Handler) -> _Handler:
        HANDLERS.update(dict.fromkeys(ops, handler))
        _SOURCES.update(ops if source else ())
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
        self,
        baked: Inference,
        shapes: Mapping[str, Shape | None],
        lengths: Mapping[str, int],
        policy: Policy,
        windows: WindowedAttention,
        unrolled: Mapping[Node, Border],
    ) -> None:
        """Every value's `info` is that of the baked model, and stays so."""
        self.baked, self.lengths, self.policy, graph = baked, lengths, policy, baked.model.graph
        others = example_sizes(list(baked.facts.order), baked.conditions()) if baked.facts.order else {}
        self.equations = Equations({**others, **lengths})
        self.resolve, self.baked_value = self.equations.resolve, self.equations.baked_value
        self.decisions = Decisions(self.equations, graph, lengths, policy, self)
        self.probe, self.roles = Probe(baked, others), Roles(graph)
        self.infos = {
            x: x.info._replace(shape=shapes[x.name]) for x in graph.inputs if shapes[x.name] != x.info.shape
        }
        """For the values that may differ from the baked ones."""
        self.inputs = set(self.infos)
        self.sites: dict[Site, Formula] = {}
        """What each literal that a handler declared stands for. A dim may still need `resolve`."""
        self.edits: dict[Node, list[Edit]] = defaultdict(list)
        self.constants: list[ConstantUse] = []
        self.counting: dict[Value, list[Dim]] = {}
        """The constants that hold positions, with the sizes of the axes that they count along."""
        self.explained: set[Node] = set()
        """Nodes whose numbers are accounted for, though they look like a length."""
        self.unsolved: set[Node] = set()
        """Nodes whose handler could not declare their sizes."""
        self.windows, self.unrolled = windows, unrolled
        self.rolls: dict[Node, Dim] = {}
        """For the Concat of each roll, where it cuts."""
        self.padded: dict[Dim, Dim] = {}
        """For each axis whose padding may follow its size, that size."""
        self.resized: list[tuple[Dim, Dim]] = []
        """Each axis that a Resize is given a size for, before and after."""
        self.cuts: dict[object, Shape] = {}
        """The shapes that Reshapes have given, for the layers that repeat them."""
        self.skewed: set[Value] = set()
        """The padded tables of relative positions, viewed with their last two sizes exchanged."""
        self.window_counts: dict[int, set[int]] = defaultdict(set)
        """For each baked size of a window, how many windows it makes of the maps that are cut into it."""
        sums = [dim for shape in shapes.values() for dim in shape or () if len(getattr(dim, "terms", ())) > 1]
        self.may_be_empty = symbols_of(*sums)
        """A length that is added to another, as a cache is, may well be 0."""
        self.facts = BakedFacts(self.equations, self.may_be_empty)
        self.facts.order.update(dict.fromkeys([*others, *lengths, *baked.facts.opaque], 0))
        self._defaults: list[tuple[Stage, Dim, Callable[[], object], Shape]] = []
        self._reviews: list[Callable[[], object]] = []
        self._results: dict[object, Sequence[Info]] = {}
        self._written: dict[tuple[Node, int | str], dict[int | None, Formula]] = {}
        self._lookalikes: dict[int, list[Dim]] | None = None

    def varies(self, *dims: Dim) -> bool:
        """Returns whether any of `dims` depends on a length, as far as it is solved."""
        return bool(self.decisions.lengths_in(*dims))

    def info(self, value: Value) -> Info:
        info = self.infos.get(value)
        if info is None:
            return value.info
        if info.shape and self.equations.current_shape(info.shape) != info.shape:
            info = self.infos[value] = self._current(info)
        return info

    def shape(self, value: Value) -> Shape:
        return self.info(value).shape or ()

    def _current(self, info: Info) -> Info:
        shape = info.shape and self.equations.current_shape(info.shape)
        return info if shape == info.shape else info._replace(shape=shape)

    def call(self, node: Node, inputs: Sequence[Info | None]) -> Op:
        return BakedOp(node, inputs, self.facts, self.baked.model.opsets.get(node.domain, 1))

    def by_rule(self, node: Node, inputs: Sequence[Info | None]) -> Sequence[Info]:
        """Returns the outputs' infos by the op's own shape rule, which adds its needs to the equations."""
        key = (node.op, id(node.attrs), len(node.outputs), *inputs)
        if key in self._results:
            return self._results[key]
        if node.op not in RULES:
            raise Unknown
        fresh = len(self.facts.opaque)
        found = RULES[node.op](self.call(node, inputs), *inputs)
        results = [found] if isinstance(found, Info) else found
        if fresh == len(self.facts.opaque):
            self._results[key] = results
        return results

    def walk(self, graph: Graph) -> None:
        infos, roles = self.infos, self.roles
        for node in graph.nodes:
            follows = any(value in infos for value in node.inputs)
            if not follows and (node.op == "Constant" or node in roles.sizing or node in roles.weighing):
                continue
            inputs = [None if value is None else self.info(value) for value in node.inputs]
            follows |= self._open_constants(node, inputs)
            if not follows and node.op not in _SOURCES:
                continue
            self.equations.asker = node
            for value, info in zip(node.outputs, self._outputs(node, inputs)):
                if info.shape != value.info.shape or info.items or self._computes(node, value, info):
                    infos[value] = info

    def _computes(self, node: Node, output: Value, info: Info) -> bool:
        """Returns whether a small value is worked out from the lengths."""
        if info.data == output.info.data:
            return False
        sources = [(self.infos[x], x.info) for x in node.inputs if x is not None and x in self.infos]
        return has_trait(node, "reads_shape") or any(new.shape == old.shape for new, old in sources)

    def _outputs(self, node: Node, inputs: list[Info | None]) -> Sequence[Info]:
        handler = None if node in self.roles.sizing else HANDLERS.get(node.op)
        try:
            if handler is None:
                return self.by_rule(node, inputs)
            results = handler(self, self.call(node, inputs))
            if results is None:  # it may have settled an unknown
                return self.by_rule(node, [x and self._current(x) for x in inputs])
        except (Unknown, ShapeError):
            self.give_up(node, *[dim for x in inputs if x for dim in (*(x.shape or ()), *(x.data or ()))])
            return []
        return [results] if isinstance(results, Info) else results

    def give_up(self, node: Node, *sizes: object) -> None:
        """Leaves the node as it is, and so refuses if one of `sizes` turns out to vary."""
        dims = [dim for dim in sizes if isinstance(dim, Expr)]
        self.unsolved.add(node)

        def check() -> None:
            if self.varies(*dims):
                raise self.decisions.refusal(
                    node, "has no rule that tells what it does at another size", *dims
                )

        self.review(check)

    def _open_constants(self, node: Node, inputs: list[Info | None]) -> bool:
        """Gives each axis of a constant operand an unknown of its own. Returns whether there was any."""
        opened = False
        for slot, value in enumerate(node.inputs):
            if (
                value is None
                or value.const is None
                or value.const.size < 2
                or not self.roles.may_stretch(node, slot)
            ):
                continue
            if node.output.info.known and any(symbols_of(*x.data or ()) for x in inputs if x):
                continue
            partners = []
            if has_trait(node, "elementwise"):
                partners = [
                    x.shape for v, x in zip(node.inputs, inputs) if x and x.shape and v and v.const is None
                ]
            shape = value.const.shape
            dims = tuple(
                [self._partner(size, axis, partners) for axis, size in enumerate(shape, -len(shape))]
            )
            if dims != shape:
                inputs[slot], opened = Info(value.const.dtype, dims), True
                self.constants.append(ConstantUse(node, slot, value, dims))
        return opened

    def _partner(self, size: int, axis: int, shapes: Sequence[Shape]) -> Dim:
        """Returns the dim that a broadcast would tie the axis to at once, or else an unknown."""
        if size < 2:
            return size
        for shape in shapes:
            if len(shape) >= -axis and self.baked_value(shape[axis]) == size:
                return shape[axis]
        return self.equations.unknown(size)

    def default(self, stage: Stage, dim: Dim, settle: Callable[[], object], after: Shape = ()) -> None:
        """Has `settle` called if `dim` is still open at that stage, once the dims of `after` are not."""
        self._defaults.append((stage, dim, settle, after))

    def review(self, check: Callable[[], object]) -> None:
        """Has `check` called when every size is settled."""
        self._reviews.append(check)

    def settle(self) -> None:
        """Applies the defaults, the surest first, and then reviews the outcome."""
        is_open = self.equations.is_open
        waiting = sorted(self._defaults, key=lambda default: default[0])
        for stage in (*Stage, None):
            progress = True
            while progress:
                pending, waiting, progress, self._lookalikes = waiting, [], False, None
                for default in pending:
                    own, dim, settle, after = default
                    if not is_open(dim):
                        continue
                    if stage is not None and (own > stage or any(map(is_open, after))):
                        waiting.append(default)
                        continue
                    settle()
                    progress = True
        for dim, node in self.equations.frozen:
            if len(self.decisions.lengths_in(dim)) > 1:
                raise self.decisions.refusal(
                    node, f"takes an axis of {self.baked_value(dim)} and no other", dim
                )
            self.decisions.guard(node, equal(dim, self.baked_value(dim)))
        for check in self._reviews:
            check()

    @property
    def lookalikes(self) -> dict[int, list[Dim]]:
        """By baked size, the dims that are known to vary: the lengths first, then the simplest."""
        if self._lookalikes is None:
            dims = {self.resolve(dim) for info in set(self.infos.values()) for dim in info.shape or ()}
            varying = [dim for dim in dims if self.varies(dim) and not self.equations.is_open(dim)]
            varying.sort(key=lambda dim: (len(str(dim)), str(dim)))
            self._lookalikes = {}
            for dim in dict.fromkeys([*map(symbol, self.lengths), *varying]):
                if self.baked_value(dim) > TOO_SMALL_TO_TELL:
                    self._lookalikes.setdefault(self.baked_value(dim), []).append(dim)
        return self._lookalikes

    @cached_property
    def fixed_sizes(self) -> set[int]:
        """The sizes of the axes that stay as they are, on tensors that have one that varies."""
        shapes = {info.shape or () for info in self.infos.values()}
        return {size for shape in shapes for size in map(self.resolve, shape) if isinstance(size, int)}

    def is_from(self, exporter: str) -> bool:
        return self.baked.model.producer == exporter

    def differs(self, site: Site) -> bool:
        """Returns whether another export holds another number at `site`."""
        return self.policy.exports is not None and self.policy.exports.differs(self, site)

    def ask(
        self, site: Site, kind: str, unclear: str, candidates: Sequence[Candidate], *dims: Dim, **options: Any
    ) -> Candidate:
        """Returns the candidate that the evidence chooses. `options` are further fields of the `Question`."""
        return self.decisions.choose(Question(site, kind, unclear, candidates, dims, **options)).candidate

    def ask_size(
        self, site: Site, kind: str, unclear: str, candidates: Sequence[Candidate], *dims: Dim, **options: Any
    ) -> Dim:
        """Returns the size that `site` stands for. Other exports may show one that is no candidate."""
        formula = self.ask(site, kind, unclear, candidates, *dims, any_formula=True, **options).formula
        if not isinstance(formula, int | Expr):
            raise self.decisions.refusal(site.node, f"holds `{formula}`, which is no whole size", *dims)
        return formula

    def declare(self, site: Site, dim: Dim) -> None:
        """Says that `site` holds `dim`. It is rewritten if that turns out to vary."""
        self.sites[site] = dim
        self.review(lambda: self.rewrite(site, dim) if self.varies(dim) else None)

    def rewrite(self, site: Site, formula: Formula) -> None:
        """Has the result compute `formula` at `site`."""
        node, operand, entry = site
        if isinstance(operand, str) and not (
            operand in PARAMS.get(node.op, ()) and isinstance(formula, int | Expr)
        ):
            why = f'holds `{formula}` in its attribute "{operand}", which cannot be computed at run time'
            raise self.decisions.refusal(node, why, *map(symbol, self.lengths))
        if (node, operand) not in self._written:
            entries = self._written[node, operand] = {}
            self.edits[node].append(partial(write, node=node, operand=operand, entries=entries))
        self.sites[site] = self._written[node, operand][entry] = (
            self.resolve(formula) if isinstance(formula, Expr) else formula
        )

    def edit_if(self, node: Node, dims: Sequence[Dim], edit: Edit) -> None:
        """Has `edit` made if any of `dims` turns out to vary."""
        self.review(lambda: self.edits[node].append(edit) if self.varies(*dims) else None)
