"""The one emitter: it turns dims into the fewest nodes, and computes each once."""

from __future__ import annotations

import math
from collections.abc import Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from ..dims import Dim, Expr, Facts, Shape
from ..errors import Refusal
from ..graph import Array, Info, Model, Value, dtypes
from .dim_formulas import Formula, formulas
from .dim_sources import Sources, table
from .opsets import NeedsOpset

NEVER = 1 << 20
"""The cost of what cannot be computed."""


_MAX_DEPTH = 40


def is_static(dims: Sequence[object]) -> bool:
    for dim in dims:  # noqa: SIM110 (three times as fast as all())
        if type(dim) is not int:
            return False
    return True


class NodeMaker(Protocol):
    """What the emitter needs of the builder that owns it."""

    model: Model
    facts: Facts

    def op(self, name: str, /, *inputs: Value | Array, **settings: Any) -> Value: ...
    def known_op(self, info: Info, name: str, /, *inputs: Value | Array, **settings: Any) -> Value: ...
    def constant(self, content: Array) -> Value: ...
    def numbers(self, numbers: Shape) -> Value: ...


class Emitter:
    """Values of rank 1 are the common form, since Concat takes them. Scalars are made on request."""

    def __init__(self, build: NodeMaker, outer: Emitter | None) -> None:
        self._build, self._facts, self._opset = build, build.facts, build.model.opset
        self.sources: Sources = Sources(build.facts, outer.sources if outer else None)
        self._vectors: MutableMapping[Shape, Value] = table(outer._vectors if outer else None)
        self._scalars: MutableMapping[Dim, Value] = table(outer._scalars if outer else None)
        self._holders: MutableMapping[Dim, tuple[Shape, ...]] = table(outer._holders if outer else None)
        """The emitted vectors that hold each dim."""
        self._plans: dict[Dim, Formula] = {}
        self.recipes: Mapping[Dim, Formula] = outer.recipes if outer else {}
        """Other ways to some dims, which are taken where they are shorter."""

    def vector(self, dims: Sequence[Dim]) -> Value:
        if is_static(dims):
            return self._build.numbers(tuple(dims))
        return self._vectors.get(tuple(dims)) or self._vector(self._ready(dims))

    def scalar(self, dim: Dim) -> Value:
        return self._compute(self._ready([dim])[0], 0)

    def is_ready(self, dims: Shape) -> bool:
        """Whether `vector(dims)` would add no node."""
        return dims in self._vectors or is_static(dims)

    def cost(self, dims: Sequence[Dim]) -> int:
        """About how many nodes `vector(dims)` would add; `NEVER` or more if it cannot."""
        return self._cost(self._simple(dims))

    def _cost(self, dims: Shape) -> int:
        if self.is_ready(dims):
            return 0
        if self._is_readable(dims) or self._holder(dims):
            return 1
        if len(dims) == 1:
            return self._dim_cost(dims[0])
        return 1 + sum(map(self._cost, dict.fromkeys(self._pieces(dims))))

    def _simple(self, dims: Sequence[Dim]) -> Shape:
        self.sources.update()
        return self._facts.simple_shape(dims)

    def can_emit(self, dim: Dim) -> bool:
        (dim,) = self._simple([dim])
        if self._can(dim, ()):
            return True
        self.sources.refresh()
        return self._can(dim, ())

    def _ready(self, dims: Sequence[Dim]) -> Shape:
        dims = self._simple(dims)
        for dim in dims:
            if not self._at_hand(dim) and not self.can_emit(dim):
                raise Refusal(
                    f"the size {dim} cannot be computed from the tensors that precede its use",
                    hint="give each dim that it names an input axis of its own",
                )
        return dims

    def _at_hand(self, dim: Dim) -> bool:
        return (
            isinstance(dim, int)
            or dim in self._holders
            or dim in self._scalars
            or (dim,) in self.sources.runs
        )

    def _can(self, item: Dim | Formula, solving: tuple[Dim, ...]) -> bool:
        """Records a plan for each dim on the way. A plan never leads back to a dim that it serves."""
        if isinstance(item, Formula):
            return all(self._can(operand, solving) for operand in item.operands)
        if isinstance(item, int) or self._at_hand(item) or item in self._plans:
            return True
        if item in solving or not all(name in self.sources.mentions for name in item.symbols):
            return False
        if sum(isinstance(dim, Expr) and bool(dim.name) for dim in solving) > 3:
            return False
        solving = (*solving, item)
        ways = formulas(self._facts, self.sources, self._at_hand, item)
        plan, recipe = next((way for way in ways if self._can(way, solving)), None), self.recipes.get(item)
        if plan is None:
            return False
        if recipe and len(solving) < _MAX_DEPTH and self._can(recipe, solving):
            plan = min(plan, recipe, key=self._dim_cost)
        self._plans[item] = plan
        return True

    def _dim_cost(self, item: Dim | Formula) -> int:
        seen: set[Dim | Formula] = set()
        waiting, total = [item], 0
        if not self._can(item, ()):
            return NEVER
        while waiting:
            item = waiting.pop()
            if isinstance(item, int) or item in seen or (item,) in self._vectors:
                continue
            seen.add(item)
            total += 1
            if isinstance(item, Formula):
                waiting += item.operands
            elif not self._at_hand(item):
                waiting += self._plans[item].operands
            elif item not in self._holders and not self._is_readable((item,)):
                total += 1
        return total

    def _is_readable(self, dims: Shape) -> bool:
        """Whether one Shape node gives `dims`."""
        return dims in (self.sources.runs if self._opset >= 15 else self.sources.tensors)

    def _holder(self, dims: Shape) -> Shape | None:
        """An emitted vector that has all of `dims`."""
        first, wanted = dims[list(map(type, dims)).index(Expr)], set(dims)
        return next(filter(wanted.issubset, self._holders.get(first, ())), None)

    def _pieces(self, dims: Shape) -> list[Shape]:
        """The cheapest cut of `dims` into parts for a Concat."""
        best: list[tuple[float, list[Shape]]] = [(0, [])]
        for stop in range(1, len(dims) + 1):
            least, cut = math.inf, 0
            for start in range(stop == len(dims), stop):
                part = dims[start:stop]
                if self.is_ready(part):
                    price = 0.0
                elif len(part) == 1:
                    # Single dims are the likeliest to be used again.
                    price = 0.45 * self._cost(part)
                elif self._is_readable(part) or self._holder(part):
                    price = 0.8 + 0.2 * sum(isinstance(dim, int) for dim in part)
                else:
                    continue
                if (total := best[start][0] + price + 0.001) < least:
                    least, cut = total, start
            best.append((least, [*best[cut][1], dims[cut:stop]]))
        return best[-1][1]

    def _vector(self, dims: Shape) -> Value:
        if is_static(dims):
            return self._build.numbers(dims)
        if dims in self._vectors:
            return self._vectors[dims]
        info = Info(dtypes.INT64, (len(dims),), dims)
        add = partial(self._build.known_op, info)
        if dims in self.sources.tensors:
            value = add("Shape", self.sources.tensors[dims])
        elif self._is_readable(dims):
            shape, start = self.sources.runs[dims]
            value = add("Shape", self.sources.tensors[shape], start=start, end=start + len(dims))
        elif held := self._holder(dims):
            value = add("Gather", self._vectors[held], np.array([held.index(d) for d in dims], np.int64))
        elif len(dims) > 1:
            value = add("Concat", *[self._vector(part) for part in self._pieces(dims)], axis=0)
        elif dims in self.sources.runs:
            self._vector(self.sources.runs[dims][0])
            return self._vector(dims)
        elif dims[0] in self._scalars:
            value = add("Unsqueeze", self._scalars[dims[0]], axes=(0,))
        else:
            value = self._compute(self._plans[dims[0]], 1)
        value.info = info
        self._vectors[dims] = value
        for dim in dict.fromkeys(dims):
            if isinstance(dim, Expr):
                self._holders[dim] = (*self._holders.get(dim, ())[:16], dims)
        return value

    def _scalar(self, dim: Expr) -> Value:
        if dim not in self._scalars:
            if dim not in self._holders and (dim,) in self.sources.runs:
                self._vector((dim,) if self._is_readable((dim,)) else self.sources.runs[dim,][0])
            if held := self._holder((dim,)):
                value = self._build.op("Gather", self._vectors[held], np.array(held.index(dim), np.int64))
            elif all(isinstance(x, int) or x in self._scalars for x in self._plans[dim].operands):
                value = self._compute(self._plans[dim], 0)
            else:
                self._vector((dim,))
                return self._scalar(dim)
            value.info = Info(dtypes.INT64, (), (dim,))
            self._scalars[dim] = value
        return self._scalars[dim]

    def _compute(self, item: Dim | Formula, rank: int) -> Value:
        if isinstance(item, int):
            return self._build.constant(np.array([item] if rank else item, np.int64))
        if isinstance(item, Expr):
            return self._vector((item,)) if rank else self._scalar(item)
        if self._opset < 7:
            raise NeedsOpset(7, "arithmetic on sizes")
        operands = [self._compute(operand, rank) for operand in item.operands]
        return self._build.op(item.op, *operands) if item.op == "Where" else self._apply(item.op, *operands)

    def _apply(self, op: str, a: Value, b: Value) -> Value:
        """`op` in the nodes that onnxruntime has for int64 at this opset."""
        add, opset = self._build.op, self._opset
        one, two = np.array(1, np.int64), np.array(2, np.int64)
        if op == "Broadcast":
            if opset >= 9:
                return add("Where", add("Equal", a, one), b, a)
            return add(
                "Add", a, add("Mul", add("Cast", add("Equal", a, one), to=dtypes.INT64), add("Sub", b, a))
            )
        if op in ("Min", "Max") and opset < 12:
            if opset >= 9:
                return add("Where", add("Less" if op == "Min" else "Greater", a, b), a, b)
            gap = add("Abs", add("Sub", a, b))
            return add("Div", add("Sub" if op == "Min" else "Add", add("Add", a, b), gap), two)
        if op == "Mod" and opset < 10:
            shifted = add("Add", add("Sub", a, add("Mul", add("Div", a, b), b)), b)
            return add("Sub", shifted, add("Mul", add("Div", shifted, b), b))
        return add(op, a, b)
